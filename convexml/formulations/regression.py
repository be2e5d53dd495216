"""Least squares, alone and with penalties."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.active_set import Coordinates, minimum, pruned
from convexml.formulations.parts import Sample, Solution, parameter, targets
from convexml.formulations.textbook import EPS, affordable, centred, regress
from convexml.inputs.tables import dense
from convexml.problem import Problem, Values


def least_squares(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ s r², where r = Xw + b − y. Of several minimisers, the one of least ‖w‖.

    >>> least_squares([[0, 1], [1, 0], [2, 2]], [1, 2, 3])["w"].shape
    (2,)
    """
    data = targets(X, y, intercept, weights)
    _, r = data.residuals()
    return Problem(cp.Minimize(data.squares(r))).with_info(data.info(_ridge_form))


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
    """minimize Σ s r² + λ‖w‖², or Σ s r² subject to ‖w‖ ≤ radius. With neither given, λ = 1.

    >>> float(ridge([0, 1, 2], [1, 2, 3], lam=0.5)["lam"].value)
    0.5
    """
    data = targets(X, y, intercept, weights, factors)
    w, r = data.residuals()
    if radius is not None:
        return _within_radius(data, r, data.norm2(w), lam, radius)
    objective = data.squares(r) + _lam(lam) * data.norm2_squared(w)
    return Problem(cp.Minimize(objective)).with_info(data.info(_ridge_form))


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
    """minimize Σ s r² + λ‖w‖₁, or Σ s r² subject to ‖w‖₁ ≤ radius. With neither given, λ = 1.

    >>> len(lasso([0, 1, 2], [1, 2, 3], radius=0.5).constraints)
    1
    """
    data = targets(X, y, intercept, weights, factors)
    w, r = data.residuals()
    if radius is not None:
        return _within_radius(data, r, data.norm1(w), lam, radius)
    objective = data.squares(r) + _lam(lam) * data.norm1(w)
    return Problem(cp.Minimize(objective)).with_info(
        data.info(partial(_sparse_form, l1_name="lam"))
    )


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
    """minimize Σ s r² + l1‖w‖₁ + l2‖w‖².

    >>> float(elastic_net([0, 1, 2], [1, 2, 3], l1=2, l2=3)["l2"].value)
    3.0
    """
    data = targets(X, y, intercept, weights, factors)
    w, r = data.residuals()
    objective = (
        data.squares(r)
        + parameter("l1", l1) * data.norm1(w)
        + parameter("l2", l2) * data.norm2_squared(w)
    )
    return Problem(cp.Minimize(objective)).with_info(data.info(_sparse_form))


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


def _lam(lam: float | None) -> cp.Parameter:
    return parameter("lam", 1.0 if lam is None else lam)


def _within_radius(
    data: Sample, r: cp.Expression, norm: cp.Expression, lam: float | None, radius: float
) -> Problem:
    if lam is not None:
        raise ValueError("Give lam for a penalty or radius for a constraint, not both.")
    budget = (norm <= parameter("radius", radius)).set_label("budget")
    return Problem(cp.Minimize(data.squares(r)), [budget]).with_info(data.info(None))
