"""Ridge regression and the SVM in a kernel's feature space, with one variable α for each row."""

from functools import partial
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.parts import (
    Sample,
    Solution,
    equals,
    labelled,
    parameter,
    setting,
    targets,
)
from convexml.formulations.textbook import best_active_set
from convexml.kernels import RBF, Kernel, KernelMatrix
from convexml.leaves import Data, Gram
from convexml.limits import fits
from convexml.models import KernelClassifier, KernelModel
from convexml.notes import Notes, Values
from convexml.problem import Problem

_DEFAULT_KERNEL = RBF(1.0)

_NOT_SEPARABLE = (
    "The classes are not separable with this kernel, to within rounding: the rows whose alpha "
    "grows overlap. Use a finite C, whose soft margin lets rows cross at that price."
)


def kernel_ridge(
    X: Any, y: Any, kernel: Kernel = _DEFAULT_KERNEL, lam: float = 1.0, *, weights: Any = None
) -> Problem:
    """minimize Σ s (Kα − y)² + λ αᵀKα, where Kᵢⱼ = k(xᵢ, xⱼ).

    With `kernel="precomputed"`, X is K itself.

    >>> kernel_ridge([0, 1, 2], [0, 1, 0], kernel=RBF(0.5), lam=0.1)["alpha"].shape
    (3,)
    """
    data = targets(X, y, False, weights)
    K, alpha = _gram(kernel, data), cp.Variable(len(data.y), name="alpha")
    loss = data.squares(K @ alpha - Data(data.y, "y"))
    problem = Problem(cp.Minimize(loss + parameter("lam", lam) * cp.quad_form(alpha, K)))
    parts = (_ridge_form, _ridge_fitted, _ridge_model)
    return problem.noted(Notes(*(partial(part, data, K.matrix) for part in parts)))  # type: ignore[arg-type]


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
    return K.times(values["alpha"])[data.s > 0]


def _ridge_model(data: Sample, K: KernelMatrix, values: Values) -> KernelModel:
    alpha, ignored = np.array(values["alpha"]), data.s == 0
    if alpha[ignored].any():
        # Where K is singular, a solver may put on these rows what the others can carry as well.
        rows, fitted = np.flatnonzero(~ignored), K.times(alpha * ignored)
        alpha[rows] += np.linalg.lstsq(K.block(rows, rows), fitted[rows])[0]
        alpha[ignored] = 0
    return KernelModel(**_expansion(data, K, alpha))


def kernel_svm(
    X: Any,
    y: Any,
    kernel: Kernel = _DEFAULT_KERNEL,
    C: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
) -> Problem:
    """maximize Σα − ½ (t∘α)ᵀK(t∘α)  subject to  0 ≤ α ≤ Cs, tᵀα = 0.

    `C=inf` is the hard margin. Without an intercept, tᵀα is free. With `kernel="precomputed"`,
    X is K itself.

    >>> [c.label for c in kernel_svm([0, 1, 2], [0, 1, 0], kernel=RBF(0.5), C=10).constraints]
    ['nonnegative', 'cap', 'balance']
    """
    data = labelled(X, y, intercept, weights)
    K, t, alpha = _gram(kernel, data), Data(data.y, "t"), cp.Variable(len(data.y), name="alpha")
    K.matrix.expand_if_large(min(C, 1e3) if isinstance(C, Real) and C > 0 else 1.0)
    objective = cp.sum(alpha) - 0.5 * cp.quad_form(cp.multiply(t, alpha), K)
    constraints = [(alpha >= 0).set_label("nonnegative"), *_cap(data, alpha, C)]
    if intercept:
        constraints.append((t @ alpha == 0).set_label("balance"))
    form, fitted, model = (partial(f, data, K.matrix) for f in (_svm_form, _svm_fitted, _svm_model))
    notes = Notes(form, fitted, model, unbounded=_NOT_SEPARABLE)  # type: ignore[arg-type]
    return Problem(cp.Maximize(objective), constraints).noted(notes)


def _cap(data: Sample, alpha: cp.Variable, C: float) -> list[cp.Constraint]:
    """α ≤ Cs, of which an infinite C leaves only α ≤ 0 on the rows of weight zero."""
    if equals(setting(C, "C", positive=True, infinite=True), np.inf):
        ignored = np.flatnonzero(data.s == 0)
        return [(alpha[ignored] <= 0).set_label("cap")] if len(ignored) else []
    cap = parameter("C", C)
    if data.weights is not None:
        cap = cap * Data(data.weights, "s", nonneg=True)
    return [(alpha <= cap).set_label("cap")]


def _svm_form(data: Sample, K: KernelMatrix, values: Values) -> Solution | None:
    """With the other α at their bounds, the free ones solve K(t∘α) + b = t and tᵀα = 0."""
    t, solved = data.y, values["alpha"]
    cap = values["C"] * data.s if "C" in values else np.where(data.s > 0, np.inf, 0)
    size = solved.max()

    def read(zero: float) -> np.ndarray:
        """0 at the lower bound, 1 between the bounds, 2 at the upper one."""
        above, below = solved, cap - solved
        return np.where(np.minimum(above, below) > zero * size, 1, 2 * (below < above))

    def solve(place: np.ndarray) -> np.ndarray | None:
        alpha, free = np.choose(place, [0, solved, cap]), np.flatnonzero(place == 1)
        if len(free) > 3000:
            return None
        system, rest = K.block(free, free), (t - K.times(t * alpha))[free]
        if data.intercept:
            unit = system.max(initial=0) or 1.0
            system = np.pad(system, (0, 1), constant_values=unit)
            system[-1, -1], rest = 0, np.append(rest, -unit * t @ alpha)
        alpha[free] += t[free] * np.linalg.lstsq(system, rest)[0][: len(free)]
        excess = max(-alpha.min(), (alpha - cap).max(), data.intercept * abs(t @ alpha))
        return alpha if excess <= 1e-10 * size else None

    alpha = best_active_set(read, solve, lambda a: 0.5 * (t * a) @ K.times(t * a) - a.sum())
    return None if alpha is None else {"alpha": alpha}


def _svm_fitted(data: Sample, K: KernelMatrix, values: Values) -> np.ndarray:
    return K.times(data.y * values["alpha"])


def _svm_model(data: Sample, K: KernelMatrix, values: Values) -> KernelClassifier:
    t, alpha = data.y, values["alpha"] * (data.s > 0)
    scores = K.times(t * alpha)
    # An inexact solver leaves traces of α on rows beyond the margin. Either α or the distance
    # beyond is really zero, so take the smaller one to be, unless the scores would show it.
    beyond = t * (scores + _intercept(data, scores)) - 1
    kept = alpha * (alpha > alpha.max() * np.clip(beyond, 1e-14, 1e-3))
    kept_scores = K.times(t * kept)
    if np.abs(kept_scores - scores).max() <= 1e-3:
        alpha, scores = kept, kept_scores
    return KernelClassifier(
        **_expansion(data, K, t * alpha),
        intercept=_intercept(data, scores),
        classes=data.classes,
        norm=float(np.sqrt(max((t * alpha) @ scores, 0))),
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
