"""Regressions whose loss grows only linearly, so that outliers cannot dominate."""

from typing import Any

import cvxpy as cp

from convexml.closed_forms.regression import huber_closed_form, quantile_closed_form
from convexml.formulations.parts import constants, equals, parameter, targets, variables, weighted
from convexml.problem import Problem


def least_absolute(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ |Xw + b − y|, which fits the conditional median.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        intercept: whether to fit the constant b.
        weights: a multiple of each row's loss.

    Returns:
        A Problem in w and b.

    Raises:
        ValueError: if the data are malformed or not finite.

    >>> import convexml as cm
    >>> cm.solve(cm.least_absolute([0, 1, 2, 3, 4], [1, 3, 50, 7, 9]))["w"].round(3)
    array([2.])
    """
    data = targets(X, y, intercept, weights)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    objective = cp.Minimize(cp.sum(cp.abs(X @ w + b - y)))
    return Problem(weighted(objective, data)).with_info(data.info(quantile_closed_form))


def quantile(
    X: Any,
    y: Any,
    tau: float = 0.5,
    *,
    l1: float = 0.0,
    intercept: bool = True,
    weights: Any = None,
) -> Problem:
    """minimize Σ max(−τr, (1 − τ)r) + l1‖w‖₁, where r = Xw + b − y.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        tau: τ, between 0 and 1: the share of the residuals r that are to be positive.
        l1: the strength of the penalty, which is left out if that is 0.
        intercept: whether to fit the constant b.
        weights: a multiple of each row's loss.

    Returns:
        A Problem in w and b, with the Parameter `tau`, and `l1` if there is a penalty.

    Raises:
        ValueError: if the data are malformed or not finite, or a setting is out of range.

    >>> import convexml as cm
    >>> cm.solve(cm.quantile([0, 0, 1, 1], [0, 1, 0, 4], tau=0.9))["w"].round(3)
    array([3.])
    """
    level = parameter("tau", tau, positive=True)
    if tau >= 1:
        raise ValueError(f"tau must lie strictly between 0 and 1, but is {tau:g}.")
    data = targets(X, y, intercept, weights)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    r = X @ w + b - y
    objective = cp.Minimize(cp.sum(cp.maximum(-level * r, (1 - level) * r)))
    problem = Problem(weighted(objective, data)).with_info(data.info(quantile_closed_form))
    return problem if equals(l1, "l1", 0) else problem.plus(parameter("l1", l1) * cp.norm1(w))


def huber(
    X: Any, y: Any, delta: float = 1.0, *, intercept: bool = True, weights: Any = None
) -> Problem:
    """minimize Σ h(Xw + b − y), where h(r) = r² up to |r| = δ, and 2δ|r| − δ² beyond.

    Args:
        X, y: the features, with a column for each coefficient in w, and a target for each row.
        delta: δ > 0, the residual r at which the loss h turns linear, in the units of y.
        intercept: whether to fit the constant b.
        weights: a multiple of each row's loss.

    Returns:
        A Problem in w and b, with the Parameter `delta`.

    Raises:
        ValueError: if the data are malformed or not finite, or a setting is out of range.

    >>> import convexml as cm
    >>> cm.solve(cm.huber([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], delta=2))["w"].round(3)
    array([2.])
    """
    data = targets(X, y, intercept, weights)
    X, y = constants(data)
    w, b = variables(data.table, intercept)
    delta = parameter("delta", delta, positive=True)
    objective = cp.Minimize(cp.sum(cp.huber(X @ w + b - y, delta)))
    return Problem(weighted(objective, data)).with_info(data.info(huber_closed_form))
