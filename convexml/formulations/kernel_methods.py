"""Ridge regression and the SVM in a kernel's feature space, with one variable α for each row."""

from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import qr

from convexml.closed_forms import kernel_methods as forms
from convexml.closed_forms.active_set import ROUNDING
from convexml.closed_forms.data_set import DataSet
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
    alpha, lam = cp.Variable(y.shape, name="alpha"), parameter("lam", lam)
    if _needs_monomials(K, data, lam):
        return _factored_ridge(data, K, alpha, y, lam)
    objective = cp.Minimize(cp.sum_squares(K @ alpha - y) + lam * cp.quad_form(alpha, K))
    parts = forms.kernel_ridge_closed_form, forms.kernel_ridge_fitted, forms.kernel_ridge_model
    return Problem(weighted(objective, data)).with_info(data.info(*parts, given=(K.matrix,)))


def _needs_monomials(K: Gram, data: DataSet, lam: Any) -> bool:
    """Expand K into ΦΦᵀ if Kα, which errs by ε·K·s/λ of the residuals, keeps under 8 digits."""
    if lam.value is not None:
        weight = data.s.max() / (100 * lam.value) if lam.value else np.inf
        K.matrix.expand_if_large(weight, most=min(_MOST_MONOMIALS, _MOST_ENTRIES // len(data.y)))
    return K.matrix.features is not None


def _factored_ridge(data: DataSet, K: Any, alpha: cp.Variable, y: Data, lam: Any) -> Problem:
    """minimize ‖Lv − y‖² + λ‖v‖²  subject to  v = Lᵀα, where Φ = LQᵀ and Q is orthonormal.

    Then Kα = Lv and αᵀKα = ‖v‖², and the coefficients of the monomials Φ are Qv.
    """
    # With its largest rows first and its columns pivoted, QR keeps the digits of the small rows.
    order = np.argsort(-np.abs(K.matrix.features).max(axis=0))
    Q, R, pivots = qr(K.matrix.features.T[order], mode="economic", pivoting=True)
    Q, L = Q[np.argsort(order)], R.T[np.argsort(pivots)]
    # No α in floating point gives all the digits of v. So the equation is written as Uᵀα = Bv,
    # with U orthonormal, from which v cannot be eliminated.
    scale = np.linalg.norm(L, axis=0)
    scale[scale == 0] = 1
    U, sigma, Vt = np.linalg.svd(L / scale, full_matrices=False)
    kept = sigma >= ROUNDING * sigma[0]
    v, B = cp.Variable(L.shape[1], name="v"), Vt[kept] / sigma[kept, None] / scale
    link = (Data(U[:, kept].T, "U") @ alpha == Data(B, "B") @ v).set_label("expansion")
    objective = cp.Minimize(cp.sum_squares(Data(L, "L") @ v - y) + lam * cp.sum_squares(v))
    parts = forms.factored_ridge_closed_form, forms.factored_fitted, forms.factored_model
    info = data.info(*parts, given=(K.matrix, Q))
    return Problem(weighted(objective, data), [link]).with_info(info)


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
    >>> cm.solve(cm.kernel_svm([0, 1, 2], [0, 1, 0], C=10)).model.predict([0, 1, 2])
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
    parts = forms.kernel_svm_closed_form, forms.kernel_svm_fitted, forms.kernel_svm_model
    info = data.info(*parts, given=(K.matrix,), unbounded=_NOT_SEPARABLE)
    return Problem(objective, constraints).with_info(info)


def _gram(kernel: Kernel, data: DataSet) -> Gram:
    matrix = KernelMatrix(kernel, data.table.values)
    matrix.require_psd()
    return Gram(matrix)
