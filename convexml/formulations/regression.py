"""Least squares, alone and with penalties."""

from functools import partial
from typing import Any

import cvxpy as cp

from convexml.closed_forms.data_set import DataSet
from convexml.closed_forms.regression import lasso_closed_form, ridge_closed_form
from convexml.formulations.parts import constants, parameter, targets, variables, weighted
from convexml.problem import Problem


def least_squares(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize ‖Xw + b − y‖². Of several minimisers, the one of least ‖w‖.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        intercept: whether to fit the constant b.
        weights: a multiple of each row's loss.

    Returns:
        A Problem in w and b.

    Raises:
        ValueError: if the data are malformed or not finite.

    >>> import convexml as cm
    >>> cm.solve(cm.least_squares([0, 1, 2], [1, 3, 5]))["w"].round(3)
    array([2.])
    """
    data = targets(X, y, intercept, weights)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    objective = cp.Minimize(cp.sum_squares(X @ w + b - y))
    return Problem(weighted(objective, data)).with_info(data.info(ridge_closed_form))


def ridge(
    X: Any,
    y: Any,
    lam: float | None = None,
    *,
    radius: float | None = None,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ‖Xw + b − y‖² + λ‖w‖², or the first term subject to ‖w‖ ≤ radius.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        lam, radius: λ ≥ 0 or the bound on ‖w‖, but not both. With neither, λ = 1.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's loss, and of each feature's penalty.

    Returns:
        A Problem in w and b, with the Parameter `lam` or `radius`.

    Raises:
        ValueError: if the data are malformed or not finite, or a setting is out of range.

    >>> import convexml as cm
    >>> cm.solve(cm.ridge([0, 1, 2], [1, 3, 5], lam=2))["w"].round(3)
    array([1.])
    """
    data = targets(X, y, intercept, weights, factors)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    if radius is not None:
        return _within_radius(data, X @ w + b - y, w, 2, lam, radius)
    lam = parameter("lam", 1.0 if lam is None else lam)
    objective = cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.sum_squares(w))
    return Problem(weighted(objective, data)).with_info(data.info(ridge_closed_form))


def lasso(
    X: Any,
    y: Any,
    lam: float | None = None,
    *,
    radius: float | None = None,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ‖Xw + b − y‖² + λ‖w‖₁, or the first term subject to ‖w‖₁ ≤ radius.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        lam, radius: λ ≥ 0 or the bound on ‖w‖₁, but not both. With neither, λ = 1.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's loss, and of each feature's penalty.

    Returns:
        A Problem in w and b, with the Parameter `lam` or `radius`.

    Raises:
        ValueError: if the data are malformed or not finite, or a setting is out of range.

    >>> import convexml as cm
    >>> cm.solve(cm.lasso([0, 1, 2], [1, 3, 5], lam=2))["w"].round(3)
    array([1.5])
    """
    data = targets(X, y, intercept, weights, factors)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    if radius is not None:
        return _within_radius(data, X @ w + b - y, w, 1, lam, radius)
    lam = parameter("lam", 1.0 if lam is None else lam)
    objective = cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.norm1(w))
    info = data.info(partial(lasso_closed_form, l1_name="lam"))
    return Problem(weighted(objective, data)).with_info(info)


def elastic_net(
    X: Any,
    y: Any,
    l1: float = 1.0,
    l2: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ‖Xw + b − y‖² + l1‖w‖₁ + l2‖w‖².

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        l1, l2: the nonnegative strengths of the two penalties.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's loss, and of each feature's penalty.

    Returns:
        A Problem in w and b, with the Parameters `l1` and `l2`.

    Raises:
        ValueError: if the data are malformed or not finite, or a setting is out of range.

    >>> import convexml as cm
    >>> cm.solve(cm.elastic_net([0, 1, 2], [1, 3, 5], l1=2, l2=2))["w"].round(3)
    array([0.75])
    """
    data = targets(X, y, intercept, weights, factors)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    l1, l2 = parameter("l1", l1), parameter("l2", l2)
    objective = cp.sum_squares(X @ w + b - y) + l1 * cp.norm1(w) + l2 * cp.sum_squares(w)
    return Problem(cp.Minimize(weighted(objective, data))).with_info(data.info(lasso_closed_form))


def _within_radius(data: DataSet, r: Any, w: Any, p: int, lam: Any, radius: float) -> Problem:
    """minimize ‖r‖²  subject to  ‖w‖ₚ ≤ radius."""
    if lam is not None:
        raise ValueError("Give lam for a penalty or radius for a constraint, not both.")
    objective = cp.Minimize(cp.sum_squares(r))
    budget = (weighted(cp.norm(w, p), data, p) <= parameter("radius", radius)).set_label("budget")
    return Problem(weighted(objective, data), [budget]).with_info(data.info(None))
