"""Least squares, alone and with penalties."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.active_set import Coordinates, minimum, pruned
from convexml.formulations.parts import (
    Sample,
    Solution,
    constants,
    parameter,
    targets,
    variables,
    weighted,
)
from convexml.formulations.textbook import EPS, affordable, centred, regress
from convexml.inputs.tables import dense
from convexml.problem import Problem, Values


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
    return Problem(weighted(objective, data)).with_info(data.info(_ridge_form))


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
    return Problem(weighted(objective, data)).with_info(data.info(_ridge_form))


def _ridge_form(data: Sample, values: Values) -> Solution | None:
    """w = (XᵀSX + λI)⁺XᵀSy on centred data, and b = ȳ − x̄ᵀw."""
    if not affordable(data.table.values):
        return None
    X, lam = dense(data.table.values), values.get("lam", 0.0)
    return data.solution(*regress(X, data.y, data.s, data.intercept, ridge=lam * data.f))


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
    info = data.info(partial(_sparse_form, l1_name="lam"))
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
    return Problem(cp.Minimize(weighted(objective, data))).with_info(data.info(_sparse_form))


def _sparse_form(data: Sample, values: Values, l1_name: str = "l1") -> Solution | None:
    """On the nonzero coefficients, w = (XᵀSX + l2 I)⁺(XᵀSy − ½ l1 sign w); the rest are 0.

    The signs must come out as they went in, and the rest must have |2XᵀSr| ≤ l1.
    """
    if not affordable(data.table.values):
        return None
    data = data.counted()
    X, y, s = dense(data.table.values), data.y, data.s
    l1, l2 = values[l1_name] * data.f, values.get("l2", 0.0) * data.f
    Xc, yc = (centred(X, s)[0], centred(y, s)[0]) if data.intercept else (X, y)
    size = np.sqrt(s @ Xc**2)
    size *= size > 4 * EPS * np.sqrt(s @ X**2)
    A, c = np.sqrt(s)[:, None] * Xc * (size > 0), np.sqrt(s) * yc

    def gradient(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = size * (size @ np.abs(w) + np.linalg.norm(c))
        return (A @ w - c) @ A + l2 * w, terms

    def root(free: np.ndarray) -> np.ndarray:
        return np.vstack([A[:, free], np.diag(np.sqrt(l2[free]))[l2[free] > 0]])

    def objective(w: np.ndarray) -> float:
        return np.sum((A @ w - c) ** 2) + l1 @ np.abs(w) + l2 @ w**2

    w = values["w"]
    if l1.any():
        w = pruned(w, np.abs(w) * size, objective)
        half, cost = Coordinates(gradient, root), 10 * A.size * min(A.shape)
        if (found := minimum(half, -l1 / 2, l1 / 2, w, (w == 0) & (l1 > 0), cost)) is None:
            return None
        w = found[0]
    on, exact = (w != 0) | (l1 == 0), np.zeros(len(w))
    slope = (l1 * np.sign(w))[on]
    exact[on], b = regress(X[:, on], y, s, data.intercept, ridge=l2[on], slope=slope, near=w[on])
    return data.solution(exact, b)


def _within_radius(data: Sample, r: Any, w: Any, p: int, lam: Any, radius: float) -> Problem:
    """minimize ‖r‖²  subject to  ‖w‖ₚ ≤ radius."""
    if lam is not None:
        raise ValueError("Give lam for a penalty or radius for a constraint, not both.")
    objective = cp.Minimize(cp.sum_squares(r))
    budget = (weighted(cp.norm(w, p), data, p) <= parameter("radius", radius)).set_label("budget")
    return Problem(weighted(objective, data), [budget]).with_info(data.info(None))
