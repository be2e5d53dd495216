"""Second opinions on the sweep's cases, which use nothing of convexml.

Each problem is written again in standard units and solved by Clarabel, HiGHS or NumPy. That rival
point is made feasible, and both points are scored on the original data. An answer is wrong if it
breaks a constraint, or loses to the rival by more than the tolerance and the data's rounding, or if
its fitted values are unique and stand apart from those of a better rival.
"""

import warnings
from fractions import Fraction

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

from tests.sweep.cases import CLASSIFIERS, KERNEL_METHODS

TOL, BLUR = 2e-6, 16 * np.finfo(float).eps

ACCURACY = 1e-4
"""The relative error allowed in variables: the root of 1e-8, the gap that solvers aim at."""

TIGHT = {
    prefix + name: tolerance
    for prefix, tolerance in (("tol_", 1e-12), ("reduced_tol_", 1e-9))
    for name in ("gap_abs", "gap_rel", "feas")
}
"""Clarabel's settings for a reference. An answer that it calls inaccurate is still good to 1e-9."""


class WrongError(Exception):
    """The evidence contradicts convexml."""


def confirms(case, outcome):
    """Whether a second opinion agrees with a Result, "infeasible" or "unbounded".

    False means that the rival did worse, or found nothing. Raises `WrongError` if it did better.
    """
    checks = dict.fromkeys(KERNEL_METHODS, _kernel_method)
    checks |= {"pca": _pca, "kmeans_relaxation": _kmeans, "least_norm": _least_norm}
    with warnings.catch_warnings(action="ignore"):
        if case.method not in checks:
            return _Linear(case).confirms(outcome)
        require(case.method == "least_norm" or not isinstance(outcome, str), "an optimum exists")
        return checks[case.method](case, outcome)


def require(holds, otherwise):
    if not holds:
        raise WrongError(otherwise)


def _compared(ours, theirs, noise):
    allowed = TOL * abs(theirs) + noise
    require(ours <= theirs + allowed, f"{ours:.9g} loses to {theirs:.9g} ± {noise:.1g}")
    return bool(theirs <= ours + 10 * allowed)


def _same_fit(ours, theirs, size, roundoff=0.0):
    """Requires fitted values to match those of a better point, where the best ones are unique."""
    distance = np.abs(ours - theirs).max()
    require(distance <= ACCURACY * size + roundoff, f"the fit is off by {distance / size:.1g}")


def _solved(objective, constraints, solver=cp.CLARABEL, **settings):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem.solve(solver, canon_backend=cp.CPP_CANON_BACKEND, **settings)
    except cp.SolverError:
        return False
    return problem.status in cp.settings.SOLUTION_PRESENT


def _or_one(sizes):
    return np.where(sizes > 0, sizes, 1.0)


def _weights(case):
    return case.options.get("weights", np.ones(len(case.X))) * 1.0


class _Linear:
    """A model Xw + b. A point is (w, c), where c is the first row's score less its target."""

    def __init__(self, case):
        self.method, self.options, self.limits = case.method, case.options, dict(case.constraints)
        if "radius" in case.options:
            name = "diamond" if case.method == "lasso" else "ball"
            self.limits[name] = min(case.options["radius"], self.limits.get(name, np.inf))
        kept = _weights(case) > 0
        self.s, self.X, self.labels = _weights(case)[kept], case.X[kept], case.y[kept]
        self.classifies = self.method in [*CLASSIFIERS, "fisher"]
        self.y = self.labels * (0.0 if self.classifies else 1.0)
        self.t = 2.0 * self.labels - 1
        self.columns = (3,) if self.classifies and self.labels.max() > 1 else ()
        self.free = case.options.get("intercept", self.method not in ("projection", "fisher"))
        self.A, self.target = self.X - self.X[0], self.y - self.y[0]
        if self.method == "fisher":
            groups = [self.labels == k for k in (0, 1)]
            means = np.array([np.average(self.A[g], 0, self.s[g]) for g in groups])
            self.delta, self.within = means[1] - means[0], self.A - means[self.labels]
        self.unit = float(_or_one(np.abs(self.target if self.free else self.y).max()))
        centred = self.free or self.method == "fisher"
        self.spread = _or_one(np.abs(self.A if centred else self.X).max(axis=0))

    def first_residual(self, w, b):
        """Exactly, since offsets cancel in it."""
        if self.columns:
            return np.array([self._exact(*pair) for pair in zip(w.T, b, strict=True)])
        return self._exact(w, b)

    def _exact(self, w, b):
        pairs = zip([*self.X[0], 1.0, -1.0], [*w, float(b), self.y[0]], strict=True)
        return float(sum(Fraction(x) * Fraction(v) for x, v in pairs))

    def loss(self, r, unit=1.0):
        """Each row's loss at the residual unit · r, as an expression and a factor."""
        method, options = self.method, self.options
        if self.columns:
            own = cp.sum(cp.multiply(np.eye(3)[self.labels], r), axis=1)
            return cp.log_sum_exp(r, axis=1) - own, 1.0
        if method == "logistic":
            return cp.logistic(cp.multiply(-self.t, r)), 1.0
        if method in CLASSIFIERS:
            price = options.get("C", options.get("gamma", method == "slack_lp"))
            return cp.pos(1 - cp.multiply(self.t, r)), float(price)
        if method == "huber":
            return cp.huber(r, options["delta"] / unit), unit**2
        if method == "quantile":
            return cp.maximum(-options["tau"] * r, (1 - options["tau"]) * r), unit
        return (cp.abs(r), unit) if method == "least_absolute" else (cp.square(r), unit**2)

    @property
    def penalties(self):
        """The multiples of ‖w‖₁, ‖w‖² and ‖w‖."""
        method, get = self.method, self.options.get
        l1 = get("l1", get("lam", 0) * (method == "lasso"))
        l2 = get("l2", get("lam", 0) * (method == "ridge")) + 0.5 * method.endswith("margin_svm")
        return l1, l2, float(method == "norm_svm")

    def residuals(self, w, c):
        if self.method == "fisher":
            return self.within @ w
        return self.A @ w + c - (0 if self.columns else self.target)

    def roundoff(self, w):
        """How far the rounding of the data and of b can move a residual."""
        return BLUR * ((np.abs(self.X) @ np.abs(w)).max() + np.abs(self.y).max())

    def score(self, w, c):
        """The objective, and how far rounding can move it."""
        r, (l1, l2, norm) = self.residuals(w, c), self.penalties
        move = self.roundoff(w) * (np.eye(3)[self.labels] if self.columns else 1)
        losses = [self.loss(cp.Constant(r + side * move)) for side in (0, 1, -1)]
        here, up, down = (factor * loss.value for loss, factor in losses)
        penalty = l1 * np.abs(w).sum() + l2 * (w * w).sum() + norm * np.linalg.norm(w)
        noise = self.s @ (np.maximum(up, down) - here).clip(0)
        if self.method == "fisher":  # The problem is stated in the scatter, which is rounded.
            noise += BLUR * self.s @ (np.abs(self.within) @ np.abs(w)) ** 2
        if self.columns:  # cvxpy's log-sum-exp loses what is small beside the scores.
            noise += BLUR * self.s @ (1 + np.abs(r).max(axis=1))
        return self.s @ here + penalty, noise

    def violation(self, w, c):
        """The worst breach of a constraint, relative to the sizes in it."""
        # An optimum at zero has no size, so the least natural one of a coefficient stands in.
        size = max(np.abs(w).max(), self.unit / self.spread.max())
        forms = {
            "signs": lambda _: -w.min() / size,
            "box": lambda ends: (np.abs(w) / ends).max() - 1,
            "sum": lambda total: abs(w.sum() - total) / (np.abs(w).sum() + total),
            "order": lambda _: -np.diff(w).min() / size,
            "ball": lambda radius: np.linalg.norm(w) / radius - 1,
            "diamond": lambda radius: np.abs(w).sum() / radius - 1,
        }
        found = [forms[name](value) for name, value in self.limits.items()]
        if self.method == "hard_margin_svm":
            r = self.residuals(w, c)
            found.append(((1 - self.t * r).max() - self.roundoff(w)) / max(np.abs(r).max(), 1))
        if self.method == "fisher":
            found.append(abs(self.delta @ w - 1) - self.roundoff(w))
        return max(found, default=0.0)

    def written(self, units, cone=False):
        """v = w / units, the scaled residuals, and the constraints or their recession cone."""
        v, c = cp.Variable((len(units), *self.columns)), cp.Variable((1, *self.columns))
        if self.method == "fisher":
            r = self.within * units @ v
        else:
            A, y = (self.A, self.target) if self.free else (self.X, self.y)
            r = A * (units / self.unit) @ v + np.full((len(y), 1), float(self.free)) @ c
            r = r if self.classifies else r - y / self.unit
        level, top, steps = float(not cone), units.max(), np.diff(np.diag(units), axis=0)
        forms = {
            "signs": lambda _: v >= 0,
            "box": lambda ends: cp.abs(v) <= level * ends / units,
            "sum": lambda total: units / top @ v == level * total / top,
            "order": lambda _: steps / np.abs(steps).max(axis=1)[:, None] @ v >= 0,
            "ball": lambda size: v == 0 if cone else cp.norm(cp.multiply(units / size, v)) <= 1,
            "diamond": lambda size: units / size @ cp.abs(v) <= level,
        }
        constraints = [forms[name](value) for name, value in self.limits.items()]
        if self.method == "hard_margin_svm":
            constraints.append(cp.multiply(self.t, r) >= 1 + 1e-7)
        if self.method == "fisher":
            constraints.append(self.delta * units @ v == 1)
        return v, c, r, constraints

    def rival(self, units, size, tilt=None):
        """A feasible point from Clarabel, or None. `size` is about that of the objective.

        `tilt` holds slopes in the residuals, which are taken off the objective.
        """
        v, c, r, constraints = self.written(units)
        (loss, factor), (l1, l2, norm) = self.loss(r, self.unit), self.penalties
        u = cp.multiply(units[:, None] if self.columns else units, v)
        parts = [(factor, self.s @ loss), (1, l1 and cp.sum(cp.abs(l1 / size * u)) * size)]
        objective = sum(weight / size * part for weight, part in parts if weight)
        objective += l2 and cp.sum_squares((l2 / size) ** 0.5 * u)
        objective += norm and cp.norm(u / size)
        if tilt is not None:
            objective -= cp.sum(cp.multiply(tilt * self.unit / size, r))
        if not _solved(objective, constraints, **({} if tilt is None else TIGHT)):
            return None
        w = self.mended(u.value, units)
        first = c.value[0] * self.unit if self.free else self.first_residual(w, 0 * w[0])
        return (w, first) if self.violation(w, first) <= 1e-12 else None

    def mended(self, w, units):
        """w, moved onto the constraints that the solver met only to its tolerance."""
        limits = self.limits
        w = w.clip(0) if "signs" in limits else w
        w = w.clip(-limits["box"], limits["box"]) if "box" in limits else w
        w = np.maximum.accumulate(w) if "order" in limits else w
        for name, order in (("ball", 2), ("diamond", 1)):
            if name in limits:
                w = w / max(np.linalg.norm(w, order) / limits[name], 1)
        if "sum" in limits:
            w[np.abs(w).argmax()] += limits["sum"] - w.sum()
        return w / (self.delta @ w) if self.method == "fisher" else w

    def separates(self):
        """Whether some direction raises a margin and lowers none. The program gives 0 or ≥ 1."""
        if self.method != "logistic" or any(self.penalties):
            return False
        v, _, r, constraints = self.written(1 / self.spread, cone=True)
        if self.columns:
            own = cp.sum(cp.multiply(np.eye(3)[self.labels], r), axis=1, keepdims=True)
        margins = own @ np.ones((1, 3)) - r if self.columns else cp.multiply(self.t, r)
        if not _solved(-cp.sum(margins), [*constraints, margins >= 0, margins <= 1], cp.HIGHS):
            return None
        w = (v.value.T / self.spread).T
        if margins.value.max() < 0.5:
            return False
        # HiGHS drops tiny entries, and rounding alone can part the classes.
        broken = "sum" in self.limits and abs(w.sum()) > 1e-15 * np.abs(w).sum()
        broken |= "order" in self.limits and np.diff(w).min() < 0
        return None if broken or self.roundoff(w) > 1e-4 or margins.value.min() < -1e-11 else True

    def confirms(self, outcome):
        natural, apart = self.unit / self.spread, self.separates()
        if outcome == "unbounded":
            require(apart is not False, "no direction separates the classes")
            return bool(apart)
        if outcome == "infeasible":
            require(self.limits or self.method in ("hard_margin_svm", "fisher"), "unconstrained")
            v, c, _, constraints = self.written(natural)
            if not _solved(0, constraints):
                return True
            w = self.mended(v.value * natural, natural)
            first = self.first_residual(w, 0) if c.value is None or not self.free else c.value[0]
            require(self.violation(w, first) > 1e-12 or self.roundoff(w) > 1e-3, "a point exists")
            return False
        require(not apart, "the classes are separable")
        w = outcome["c" if self.method == "projection" else "w"]
        b = outcome["b"] if self.free else 0 * w[0]
        c = self.first_residual(w, b)
        require(self.violation(w, c) <= TOL, f"breaks a constraint by {self.violation(w, c):.1g}")
        ours, noise = self.score(w, c)
        _compared(abs(outcome.value - ours), 0, TOL * ours + noise)
        if ours <= noise and self.roundoff(w) < 1e-6 * self.unit:
            return True
        # Our answer suggests units for a second try. They cannot make a wrong answer pass.
        for units in (natural, np.minimum(natural, np.abs(w).max() or np.inf)):
            if (point := self.rival(units, ours or 1.0)) and _compared(ours, *self.score(*point)):
                self.compare_fits((w, c), point, units)
                return True
        return False

    def fit(self, w, c):
        """The residuals, less the shift of all classes' scores to which softmax is blind."""
        r = self.residuals(w, c)
        return r - r.mean(axis=1, keepdims=True) if self.columns else r

    def compare_fits(self, answer, rival, units):
        """Requires the fit of a better rival, unless the best fit is not unique."""
        (ours, noise), (theirs, more) = self.score(*answer), self.score(*rival)
        fit, best = self.fit(*answer), self.fit(*rival)
        size, step, lead = max(self.unit, np.abs(best).max()), fit - best, ours - theirs
        # The tilt below must be as large as the gap that Clarabel may leave.
        if lead <= noise + more + 1e-8 * ours or np.abs(step).max() <= ACCURACY * size:
            return
        # A tenth of the lead, as a reward for moving to our fit, carries the rival across a flat
        # optimum. It moves the minimiser of a quadratic by a twentieth of the way.
        tilted = self.rival(units, ours, lead / 10 * step / (step * step).sum())
        if tilted and np.abs(self.fit(*tilted) - best).max() < np.abs(step).max() / 4:
            _same_fit(fit, best, size, self.roundoff(answer[0]) + self.roundoff(rival[0]))


def _least_norm(case, outcome):
    A, y = case.X, case.y
    norms = _or_one(np.linalg.norm(A, axis=0))

    def misfit(x):
        return np.abs(A @ x - y).max() / ((np.abs(A) @ np.abs(x) + np.abs(y)).max() or 1.0)

    points = [np.linalg.lstsq(A / unit, y, 1e-13)[0] / unit for unit in (1.0, norms)]
    exact = [x for x in points if misfit(x) <= BLUR]
    if isinstance(outcome, str):
        sound = [x for x in exact if np.abs(A @ x - y).max() <= 1e-10 * np.ptp(y)]
        require(outcome == "infeasible" and not sound, "a solution exists")
        return not exact
    x = outcome["x"]
    require(misfit(x) <= TOL, f"breaks an equation by {misfit(x):.1g}")
    # Equations that are met to rounding fix x only to that times their condition number.
    values = np.linalg.svd(A / norms, compute_uv=False)
    condition = values[0] / values[values >= 1e-13 * values[0]].min() if values[0] else 1.0
    slack = 1e-13 * np.abs(y).max() / norms * condition
    return any([_compared(x @ x, z @ z, (2 * np.abs(z) + slack) @ slack) for z in exact])  # noqa: C419


def _kernel_method(case, result):
    kernel, X, s, alpha = case.options["kernel"], case.X, _weights(case), result["alpha"]
    if len(alpha) < len(X):
        X, y, s = X[s > 0], case.y[s > 0], s[s > 0]
    else:
        y = case.y
    K = {
        "RBF": lambda: np.exp(-kernel.gamma * cdist(X, X, "sqeuclidean")),
        "Polynomial": lambda: (kernel.gamma * X @ X.T + kernel.c) ** kernel.degree,
        "Linear": lambda: X @ X.T,
    }[type(kernel).__name__]()
    if case.method == "kernel_ridge":
        lam = case.options["lam"]
        rival = np.linalg.solve(s[:, None] * K + lam * np.eye(len(s)), s * y)
        ours, theirs = (s @ (K @ a - y) ** 2 + lam * a @ K @ a for a in (alpha, rival))
        if theirs < ours:
            roundoff = BLUR * (np.abs(K) @ np.abs(rival)).max()
            _same_fit(K @ alpha, K @ rival, np.abs(y).max(), roundoff)
        return _compared(ours, theirs, 0.0)
    t, C = 2.0 * y - 1, case.options["C"]
    breach = max(-alpha.min(), (alpha - C * s).max(), abs(t @ alpha) / len(t))
    require(breach <= TOL * alpha.max(), "breaks a constraint")
    values, vectors = np.linalg.eigh(C * K)
    root, a = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-13].T, cp.Variable(len(t))
    curve = cp.sum_squares(root * t @ a) / 2 if len(root) else 0
    if not _solved(curve - cp.sum(a), [a >= 0, a <= s, t @ a == 0]):
        return False
    rival = C * a.value.clip(0, s)
    totals = np.bincount(y, rival)
    rival *= (totals.min() / totals)[y]
    ours, theirs = ((t * a) @ K @ (t * a) / 2 - a.sum() for a in (alpha, rival))
    if theirs < ours:
        scores = K @ (t * rival)
        _same_fit(K @ (t * alpha), scores, max(np.abs(scores).max(), 1))
    return _compared(ours, theirs, 0.0)


def _pca(case, result):
    P, k, s, X = result["P"], case.options["k"], _weights(case), case.X - case.X[0]
    X = X - np.average(X, 0, s)
    scatter, values = X.T * s @ X, np.linalg.eigvalsh(P)
    breach = max(-values[0], values[-1] - 1, abs(values.sum() / k - 1))
    require(breach <= 10 * TOL, f"breaks a constraint by {breach:.1g}")
    variances, axes = np.linalg.eigh(scatter)
    # The projector is unique, and well conditioned, if a gap follows the k-th variance.
    if k < len(P) and variances[-k] - variances[-k - 1] > 0.1 * variances[-1]:
        _same_fit(P, axes[:, -k:] @ axes[:, -k:].T, 1.0)
    return _compared(-np.sum(scatter * P), -variances[-k:].sum(), 0.0)


def _kmeans(case, result):
    Z, k, D = result["Z"], case.options["k"], cdist(case.X, case.X, "sqeuclidean")
    D /= D.max() or 1.0
    breaches = [-np.linalg.eigvalsh(Z)[0], -Z.min(), *np.abs(Z.sum(1) - 1), abs(Z.trace() / k - 1)]
    require(max(breaches) <= 10 * TOL, f"breaks a constraint by {max(breaches):.1g}")
    V = cp.Variable(Z.shape, PSD=True)
    if not _solved(cp.sum(cp.multiply(D, V)), [V >= 0, cp.sum(V, axis=1) == 1, cp.trace(V) == k]):
        return False
    return _compared(np.sum(D * Z), np.sum(D * V.value), 1e-7)
