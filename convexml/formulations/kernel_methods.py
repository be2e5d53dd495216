"""Ridge regression and the SVM in a kernel's feature space, with one variable α for each row."""

from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import qr

from convexml.closed_forms.active_set import ROUNDING
from convexml.closed_forms.data_set import DataSet
from convexml.closed_forms.kernel_methods import (
    factored_ridge_closed_form,
    factored_ridge_fitted,
    factored_ridge_model,
    kernel_ridge_closed_form,
    kernel_ridge_fitted,
    kernel_ridge_model,
    kernel_svm_closed_form,
    kernel_svm_fitted,
    kernel_svm_model,
)
from convexml.expressions.leaves import Data, Gram
from convexml.formulations.parts import equals, labelled, parameter, targets, weighted
from convexml.kernels import RBF, Kernel, KernelMatrix
from convexml.problem import Problem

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
        info = data.info(
            kernel_ridge_closed_form, kernel_ridge_fitted, kernel_ridge_model, given=(K.matrix,)
        )
        return Problem(weighted(objective, data)).with_info(info)
    L, v, link, Q = _factored(K.matrix.features, alpha)
    objective = cp.Minimize(cp.sum_squares(L @ v - y) + penalty * cp.sum_squares(v))
    parts = factored_ridge_closed_form, factored_ridge_fitted, factored_ridge_model
    info = data.info(*parts, given=(K.matrix, Q))
    return Problem(weighted(objective, data), [link]).with_info(info)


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
    parts = kernel_svm_closed_form, kernel_svm_fitted, kernel_svm_model
    info = data.info(*parts, given=(K.matrix,), unbounded=_NOT_SEPARABLE)
    return Problem(objective, constraints).with_info(info)


def _gram(kernel: Kernel, data: DataSet) -> Gram:
    matrix = KernelMatrix(kernel, data.table.values)
    matrix.require_psd()
    return Gram(matrix)
