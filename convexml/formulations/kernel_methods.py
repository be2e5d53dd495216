"""Ridge regression and the SVM in a kernel's feature space, with one variable α for each row."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import qr

from convexml.expressions.leaves import Data, Gram
from convexml.formulations.active_set import NEARLY_ZERO, ROUNDING, Step, independent, minimum
from convexml.formulations.margins import Optimum, support_vectors, within_caps
from convexml.formulations.parts import (
    Sample,
    Solution,
    equals,
    labelled,
    parameter,
    targets,
    weighted,
)
from convexml.formulations.textbook import EPS, regress
from convexml.inputs.tables import Table
from convexml.kernels import RBF, Kernel, KernelMatrix
from convexml.models import KernelClassifier, KernelModel
from convexml.problem import Problem, Values
from convexml.runtime.memory import fits

_DEFAULT_KERNEL = RBF(1.0)

# Of Φ, whose QR factors then take seconds.
_MOST_MONOMIALS, _MOST_ENTRIES = 10**5, 2 * 10**7

_NOT_SEPARABLE = (
    "The classes are not separable with this kernel, to within rounding: the rows whose alpha "
    "grows overlap. Use a finite C, whose soft margin lets rows cross at that price."
)


def kernel_ridge(
    X: Any, y: Any, kernel: Kernel = _DEFAULT_KERNEL, lam: float = 1.0, *, weights: Any = None
) -> Problem:
    """minimize ‖Kα − y‖² + λ αᵀKα, where Kᵢⱼ = k(xᵢ, xⱼ).

    Where a linear or polynomial K is so large that Kα would cancel its digits, the same problem
    is written with K = LLᵀ and v = Lᵀα.

    Args:
        X, y: the features, with a point x in each row, and a target for each row.
        kernel: the function k, from `convexml.kernels`. With "precomputed", X is K itself.
        lam: λ ≥ 0, the strength of the penalty.
        weights: a multiple of each row's loss.

    Returns:
        A Problem in α, which is named `alpha` and has an entry for each row. `lam` is a Parameter.

    Raises:
        ValueError: if the data or a setting are malformed, or K is not positive semidefinite.

    >>> import convexml as cm
    >>> cm.solve(cm.kernel_ridge([[1, 0], [0, 1]], [2, 4], "precomputed"))["alpha"].round(3)
    array([1., 2.])
    """
    data = targets(X, y, False, weights)
    K, y = _gram(kernel, data), Data(data.y, "y")
    alpha, penalty = cp.Variable(y.shape, name="alpha"), parameter("lam", lam)
    # Kα errs by ε·K·s/λ of the residuals. This weight allows eight digits of that.
    weight = data.s.max() / (100 * penalty.value) if penalty.value else np.inf
    if penalty.value is not None:
        K.matrix.expand_if_large(weight, most=min(_MOST_MONOMIALS, _MOST_ENTRIES // y.size))
    if K.matrix.features is None:
        objective = cp.Minimize(cp.sum_squares(K @ alpha - y) + penalty * cp.quad_form(alpha, K))
        info = data.info(_ridge_form, _ridge_fitted, _ridge_model, given=(K.matrix,))
        return Problem(weighted(objective, data)).with_info(info)
    L, v, link, Q = _factored(K.matrix.features, alpha)
    objective = cp.Minimize(cp.sum_squares(L @ v - y) + penalty * cp.sum_squares(v))
    parts = _factored_ridge_form, _factored_fitted, _factored_ridge_model
    info = data.info(*parts, given=(K.matrix, Q))
    return Problem(weighted(objective, data), [link]).with_info(info)


def _ridge_form(data: Sample, K: KernelMatrix, values: Values) -> Solution | None:
    """α = (SK + λI)⁻¹Sy."""
    rows, lam = np.flatnonzero(data.s), values["lam"]
    if not fits(32 * len(rows) ** 2):
        return None
    system, alpha = K.block(rows, rows) + np.diag(lam / data.s[rows]), np.zeros(len(data.y))
    if lam > 1e-13 * system.trace():
        alpha[rows] = np.linalg.solve(system, data.y[rows])
    else:
        root = np.sqrt(data.s[rows])
        alpha[rows] = root * np.linalg.lstsq(root[:, None] * system * root, root * data.y[rows])[0]
    return {"alpha": alpha}


def _ridge_fitted(data: Sample, K: KernelMatrix, values: Values) -> np.ndarray:
    return K.matvec(values["alpha"])[data.s > 0]


def _ridge_model(data: Sample, K: KernelMatrix, values: Values) -> KernelModel:
    alpha, ignored = np.array(values["alpha"]), data.s == 0
    if alpha[ignored].any():
        # Where K is singular, a solver may put on these rows what the others can carry as well.
        rows, fitted = np.flatnonzero(~ignored), K.matvec(alpha * ignored)
        alpha[rows] += np.linalg.lstsq(K.block(rows, rows), fitted[rows])[0]
        alpha[ignored] = 0
    return KernelModel(**_expansion(data, K, alpha))


def _factored(
    Phi: np.ndarray, alpha: cp.Variable
) -> tuple[Data, cp.Variable, cp.Constraint, np.ndarray]:
    """L, a variable v, the constraint v = Lᵀα, and an orthonormal Q, such that Φ = LQᵀ.

    Then Kα = Lv and αᵀKα = ‖v‖², and the coefficients of the monomials are Qv.
    """
    # With its largest rows first and its columns pivoted, QR keeps the digits of the small rows.
    order = np.argsort(-np.abs(Phi).max(axis=0))
    Q, R, pivots = qr(Phi.T[order], mode="economic", pivoting=True)
    Q, L = Q[np.argsort(order)], R.T[np.argsort(pivots)]
    # No α in floating point gives all the digits of v. So the equation is written as Uᵀα = Bv,
    # with U orthonormal, from which v cannot be eliminated.
    scale = np.linalg.norm(L, axis=0)
    scale[scale == 0] = 1
    U, sigma, Vt = np.linalg.svd(L / scale, full_matrices=False)
    kept = sigma >= ROUNDING * sigma[0]
    v, B = cp.Variable(L.shape[1], name="v"), Vt[kept] / sigma[kept, None] / scale
    link = (Data(U[:, kept].T, "U") @ alpha == Data(B, "B") @ v).set_label("expansion")
    return Data(L, "L"), v, link, Q


def _factored_ridge_form(data: Sample, K: Any, Q: np.ndarray, values: Values) -> Solution:
    """w = (ΦᵀSΦ + λI)⁺ΦᵀSy on the monomials Φ, and α = S(y − Φw) / λ."""
    w, _ = regress(K.features, data.y, data.s, False, ridge=values["lam"])
    return {"alpha": _textbook_alpha(data, K.features, w, values["lam"]), "v": Q.T @ w}


def _textbook_alpha(data: Sample, Phi: np.ndarray, w: np.ndarray, lam: Any) -> np.ndarray:
    if lam:
        return data.s * (data.y - Phi @ w) / lam
    root, scale = np.sqrt(data.s), np.maximum(np.abs(Phi).max(axis=0), np.finfo(float).tiny)
    return root * np.linalg.lstsq(Phi.T * root / scale[:, None], w / scale)[0]


def _factored_fitted(data: Sample, K: Any, Q: np.ndarray, values: Values) -> np.ndarray:
    return (K.features @ (Q @ values["v"]))[data.s > 0]


def _factored_ridge_model(data: Sample, K: Any, Q: np.ndarray, values: Values) -> KernelModel:
    """Many α give one fit. The textbook's is kept, unless a constraint has moved the fit."""
    Phi, w = K.features, Q @ values["v"]
    alpha = _textbook_alpha(data, Phi, w, values["lam"])
    terms = np.abs(alpha) @ np.abs(Phi) + np.abs(w)
    alpha = alpha if (np.abs(alpha @ Phi - w) <= 1e-3 * terms).all() else values["alpha"]
    return KernelModel(**_expansion(data, K, alpha), monomial_coef=w)


def kernel_svm(
    X: Any,
    y: Any,
    kernel: Kernel = _DEFAULT_KERNEL,
    C: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
) -> Problem:
    """maximize Σα − ½ (t∘α)ᵀK(t∘α)  subject to  0 ≤ α ≤ C, tᵀα = 0, where Kᵢⱼ = k(xᵢ, xⱼ).

    t is +1 for the label that sorts last and −1 for the other, and α has an entry for each row.

    Args:
        X, y: the features, with a point x in each row, and labels of two classes.
        kernel: the function k, from `convexml.kernels`. With "precomputed", X is K itself.
        C: the positive cost of a unit of slack. `inf` gives the hard margin.
        intercept: whether the classifier has a constant term. Without one, tᵀα is free.
        weights: a multiple of each row's cap C.

    Returns:
        A Problem in `alpha`, with the Parameter `C`.

    Raises:
        ValueError: as for `soft_margin_svm`, or if K is not positive semidefinite.

    >>> import convexml as cm
    >>> cm.solve(cm.kernel_svm([0, 1, 2], [0, 1, 0], RBF(0.5), C=10)).model.predict([0, 1, 2])
    array([0, 1, 0])
    """
    data = labelled(X, y, intercept, weights)
    K, t = _gram(kernel, data), Data(data.y, "t")
    K.matrix.expand_if_large(min(C, 1e3) if isinstance(C, Real) and C > 0 else 1.0)
    alpha = cp.Variable(t.shape, name="alpha")
    objective = cp.Maximize(cp.sum(alpha) - 0.5 * cp.quad_form(cp.multiply(t, alpha), K))
    constraints = [(alpha >= 0).set_label("nonnegative")]
    if not equals(C, "C", np.inf, positive=True, infinite=True):
        C = parameter("C", C)
        cap = C if weights is None else C * Data(data.weights, "s", nonneg=True)
        constraints.append((alpha <= cap).set_label("cap"))
    elif not data.s.all():
        constraints.append((alpha[np.flatnonzero(data.s == 0)] <= 0).set_label("cap"))
    if intercept:
        constraints.append((t @ alpha == 0).set_label("balance"))
    parts = _svm_form, _svm_fitted, _svm_model
    info = data.info(*parts, given=(K.matrix,), unbounded=_NOT_SEPARABLE)
    return Problem(objective, constraints).with_info(info)


def _svm_form(data: Sample, K: KernelMatrix, values: Values) -> Solution | None:
    """With the other α at their bounds, the free ones solve K(t∘α) + b = t and tᵀα = 0.

    They must come out within their bounds, with m ≥ 1 where α = 0, and m ≤ 1 where α = Cs.
    """
    if K.features is not None:
        primal = _on_monomials(data, K.features, values, np.zeros(K.features.shape[1]))
        return None if primal is None else {"alpha": primal[1]}
    t, counted = data.y, data.s > 0
    unit = max(K.block(row, row).item() for row in np.flatnonzero(counted)[:20, None]) or 1.0
    margins = _Margins(K, t, data.intercept * unit, unit)

    def solve(cap: np.ndarray) -> Optimum:
        solved, active = np.clip(values["alpha"], 0, cap), np.zeros(len(t), bool)
        free = np.flatnonzero(np.minimum(solved, cap - solved) > NEARLY_ZERO * solved.max())
        if len(free) > 3000:
            return None
        active[free[independent(margins.system(free)[:-1])]] = True
        z = np.append(t * solved, _intercept(data, K.matvec(t * solved)) / unit)
        return minimum(margins, -cap, 0 * cap, z, active, 10 * (len(t) ** 2 + len(free) ** 3))

    found = within_caps(solve, data.s, values, np.abs(values["alpha"]).sum() + 1 / unit)
    return None if found is None else {"alpha": np.abs(found[1])}


@dataclass
class _Margins:
    """½ βᵀKβ, with the rows t ∘ (Kβ + b) − 1. z holds β, and then b over `border`.

    `unit` is the size of K's entries. `border` is that too, or 0 if there is no intercept.
    """

    K: KernelMatrix
    t: np.ndarray
    border: float
    unit: float

    def system(self, rows: np.ndarray) -> np.ndarray:
        """The matrix of Kβ + b on these rows, and of Σβ."""
        system = np.pad(self.K.block(rows, rows), (0, 1), constant_values=self.border)
        system[-1, -1] = 0
        return system

    def rows(self, z: np.ndarray) -> tuple[np.ndarray, float]:
        margins, rounding = self.change(z)
        return margins - 1, rounding + ROUNDING

    def change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        scores = self.K.matvec(direction[:-1]) + self.border * direction[-1]
        return self.t * scores, ROUNDING * self.unit * float(np.linalg.norm(direction))

    def placed(self, z: np.ndarray, active: np.ndarray) -> np.ndarray:
        return self._corrected(z, active, self.rows(z)[0], 0.0)

    def step(self, z: np.ndarray, active: np.ndarray, slopes: np.ndarray) -> Step:
        target = np.append(np.where(active, z[:-1], -self.t * slopes), z[-1])
        imbalance, rounding = target[:-1].sum(), ROUNDING * np.abs(target[:-1]).sum()
        if self.border and not active.any() and abs(imbalance) > rounding:
            return Step(np.append(0 * slopes, imbalance), self.border * imbalance**2)
        direction = self._corrected(target - z, active, self.change(target - z)[0], imbalance)
        descent = max(direction[:-1] @ self.K.matvec(direction[:-1]), 0)
        return Step(direction, descent, -(self.t * (z + direction)[:-1])[active], rounding)

    def _corrected(
        self, z: np.ndarray, active: np.ndarray, r: np.ndarray, imbalance: float
    ) -> np.ndarray:
        """z with b and the active β changed to take r off those rows and `imbalance` off Σβ."""
        rows, z = np.flatnonzero(active), z.copy()
        errors = np.append((self.t * r)[rows], self.border * imbalance)
        z[np.append(rows, -1)] -= np.linalg.lstsq(self.system(rows), errors, EPS)[0]
        return z


def _on_monomials(data: Sample, Phi: np.ndarray, values: Values, w: np.ndarray) -> Optimum:
    """The w and α of the linear SVM on Φ, starting from this w."""
    linear, alpha = replace(data, table=Table(Phi)).counted(), np.zeros(len(data.y))
    found = support_vectors(linear, {**values, **linear.solution(w, _intercept(data, Phi @ w))})
    if found is None:
        return None
    alpha[data.s > 0] = found[1]
    return found[0]["w"], alpha


def _monomial_coef(data: Sample, Phi: np.ndarray, values: Values) -> np.ndarray:
    """w = Φᵀ(t∘α). Where that sum cancels its digits, the margins of the rows give them back.

    Their w is kept only if it is that sum, to within α's error. An added constraint or an inexact
    solver may rule it out.
    """
    alpha = values["alpha"] * (data.s > 0)
    w, terms = (data.y * alpha) @ Phi, np.abs(alpha) @ np.abs(Phi)
    if EPS * (np.abs(Phi) @ terms).max() <= EPS**0.5:
        return w
    cap = values["C"] * data.s if "C" in values else np.inf
    free = np.minimum(alpha, cap - alpha) > NEARLY_ZERO * alpha.max()
    scale = np.abs(Phi).max(axis=0) + ~Phi.any(axis=0)
    system = np.pad(Phi[free] / scale, ((0, 0), (0, 1)), constant_values=data.intercept)
    start = w + np.linalg.lstsq(system, (data.y - Phi @ w)[free])[0][:-1] / scale
    found = _on_monomials(data, Phi, values, start)
    return found[0] if found and (np.abs(found[0] - w) <= 1e-3 * (terms + np.abs(w))).all() else w


def _svm_fitted(data: Sample, K: KernelMatrix, values: Values) -> np.ndarray:
    return K.matvec(data.y * values["alpha"])


def _svm_model(data: Sample, K: KernelMatrix, values: Values) -> KernelClassifier:
    t, alpha = data.y, values["alpha"] * (data.s > 0)
    w = None if K.features is None else _monomial_coef(data, K.features, values)
    scores = K.matvec(t * alpha) if w is None else K.features @ w
    # An inexact solver leaves traces of α on rows beyond the margin. Either α or the distance
    # beyond is really zero, so take the smaller one to be, unless the scores would show it.
    beyond = t * (scores + _intercept(data, scores)) - 1
    kept = alpha * (alpha > alpha.max() * np.clip(beyond, 1e-14, 1e-3))
    kept_scores = K.matvec(t * kept) if w is None else scores
    if np.abs(kept_scores - scores).max() <= 1e-3:
        alpha, scores = kept, kept_scores
    return KernelClassifier(
        **_expansion(data, K, t * alpha),
        intercept=_intercept(data, scores),
        classes=data.classes,
        norm=float(np.sqrt(max((t * alpha) @ scores, 0) if w is None else w @ w)),
        monomial_coef=w,
    )


def _intercept(data: Sample, scores: np.ndarray) -> float:
    """The b that minimises Σ s max(0, 1 − t(scores + b)); of an interval of them, the middle.

    The slope in b starts at minus the weight of the positive class, and rises by each row's
    weight at that row's kink. So b is a quantile of the kinks, and no α has to be called free.
    """
    if not data.intercept:
        return 0.0
    counted = data.s > 0
    kinks, s = (data.y - scores)[counted], data.s[counted]
    order = np.argsort(kinks)
    slopes = np.cumsum(s[order]) - data.s[data.y > 0].sum()
    ends = np.searchsorted(slopes[:-1], [-1e-12 * s.sum(), 1e-12 * s.sum()])
    return float(kinks[order[ends]].mean())


def _gram(kernel: Kernel, data: Sample) -> Gram:
    matrix = KernelMatrix(kernel, data.table.values)
    matrix.require_psd()
    return Gram(matrix)


def _expansion(data: Sample, K: KernelMatrix, beta: np.ndarray) -> dict[str, Any]:
    """The fields of a kernel model, which keeps only the rows where β is not zero."""
    support = np.flatnonzero(beta)
    return {
        "kernel": K.kernel,
        "support": support,
        "support_vectors": None if isinstance(K.kernel, str) else data.table.values[support],
        "dual_coef": beta[support],
        "n_features": data.table.shape[1],
        "features": data.table.names,
    }
