"""Least squares with and without penalties, and the regressions that resist outliers."""

from functools import partial
from typing import Any

import numpy as np

from convexml.closed_forms.active_set import (
    ROUNDING,
    Coordinates,
    Residuals,
    minimum,
    null_space,
    pruned,
    ridge_root,
)
from convexml.closed_forms.data_set import DataSet, Solution
from convexml.closed_forms.linear_algebra import (
    EPS,
    Standardised,
    affordable,
    centred,
    solve_normal_equations,
)
from convexml.inputs.tables import Matrix, dense
from convexml.problem import Values


def projection_closed_form(x: np.ndarray, A: Matrix, values: Values) -> Solution | None:
    """c = (AᵀA)⁺Aᵀx, and p = Ac."""
    if not affordable(A):
        return None
    c = solve_normal_equations(dense(A), x, s=1)
    return {"p": A @ c, "c": c}


def least_norm_closed_form(A: Matrix, y: np.ndarray, values: Values) -> Solution | None:
    """x = Aᵀ(AAᵀ)⁺y, which is (AᵀA)⁺Aᵀy. Each equation is first scaled to length 1."""
    if not affordable(A):
        return None
    A = dense(A)
    length = np.linalg.norm(A, axis=1)
    length[length == 0] = 1
    return {"x": solve_normal_equations(A / length[:, None], y / length, s=1)}


def ridge_closed_form(data: DataSet, values: Values) -> Solution | None:
    """w = (XᵀSX + λF)⁺XᵀSy on centred data, and b = ȳ − x̄ᵀw. Least squares has λ = 0."""
    if not affordable(data.table.values):
        return None
    X, x_mean = centred(dense(data.table.values), data)
    y, y_mean = centred(data.y, data)
    w = solve_normal_equations(X, y, data.s, ridge=values.get("lam", 0.0) * data.f, mean=x_mean)
    return data.solution(w, b=y_mean - x_mean @ w)


def lasso_closed_form(data: DataSet, values: Values, l1_name: str = "l1") -> Solution | None:
    """On the nonzero coefficients, w = (XᵀSX + l2 F)⁺(XᵀSy − ½ l1 F sign w); the rest are 0.

    The data are centred, and b = ȳ − x̄ᵀw. The lasso has l1 = λ and l2 = 0. The signs must come
    out as they went in, and the rest must have |2XᵀSr| ≤ l1 f.
    """
    if not affordable(data.table.values):
        return None
    data = data.counted()
    X, x_mean = centred(dense(data.table.values), data)
    y, y_mean = centred(data.y, data)
    l1, l2 = values[l1_name] * data.f, values.get("l2", 0.0) * data.f
    near = _lasso_signs(X, y, data.s, l1, l2, values["w"], x_mean) if l1.any() else values["w"]
    if near is None:
        return None
    on, w, g = (near != 0) | (l1 == 0), np.zeros(len(near)), l1 / 2 * np.sign(near)
    w[on] = solve_normal_equations(X[:, on], y, data.s, l2[on], g[on], near[on], x_mean[on])
    return data.solution(w, b=y_mean - x_mean @ w)


def _lasso_signs(
    X: np.ndarray, y: np.ndarray, s: np.ndarray, l1: Any, l2: Any, w: np.ndarray, mean: np.ndarray
) -> np.ndarray | None:
    """A point with the optimum's signs and zeros, reached from w by correcting its own."""
    size = np.sqrt(s @ X**2)
    size *= size > 4 * EPS * np.hypot(size, np.sqrt(s.sum()) * mean)  # Else it is constant.
    A, c = np.sqrt(s)[:, None] * X * (size > 0), np.sqrt(s) * y

    def gradient(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (A @ w - c) @ A + l2 * w, size * (size @ np.abs(w) + np.linalg.norm(c))

    w = pruned(w, np.abs(w) * size, lambda w: np.sum((A @ w - c) ** 2) + l1 @ abs(w) + l2 @ w**2)
    half, cost = Coordinates(gradient, partial(ridge_root, A, l2)), 10 * A.size * min(A.shape)
    found = minimum(half, -l1 / 2, l1 / 2, w, (w == 0) & (l1 > 0), cost)
    return None if found is None else found[0]


def quantile_closed_form(data: DataSet, values: Values) -> Solution | None:
    """Xw + b = y on the rows that the fit passes through. The median has τ = ½.

    Multipliers from −τs to (1 − τ)s on them must balance the slopes of the rows above and below.
    """
    if not affordable(data.table.values):
        return None
    data, tau = data.counted(), values.get("tau", 0.5)
    model = Standardised(data)
    rows = Residuals(model.A, data.y, np.zeros(model.A.shape[1]))
    found = rows.minimum(-tau * data.s, (1 - tau) * data.s, model.z(values))
    return None if found is None else model.solution(found[0])


def huber_closed_form(data: DataSet, values: Values) -> Solution | None:
    """Least squares on the rows with |r| ≤ δ: XᵀSr on those cancels δ XᵀS sign r on the others.

    The fit must leave each row where it was taken to be. If not, the rows are sorted again at the
    best point on the way to it.
    """
    if not affordable(data.table.values):
        return None
    data, delta = data.counted(), values["delta"]
    model = Standardised(data)
    A, y, s, z = model.A, data.y, data.s, model.z(values)
    # Each round lowers the loss, and one whose rows leave the fit undetermined brings in another.
    for _ in range(100 + 10 * len(z)):
        r = A @ z - y
        rounding = ROUNDING * (np.abs(z).sum() + np.abs(y))
        inside = np.abs(r) <= delta + rounding
        slopes, N = delta * s * np.sign(r) * ~inside, null_space(A[inside])
        direction = -N @ (N.T @ (2 * slopes @ A))
        if np.abs(direction).max() <= 2 * ROUNDING * np.abs(slopes).sum():
            fit = solve_normal_equations(A, y, s * inside, g=slopes @ A, near=z)
            after = A @ fit - y
            astray = np.where(inside, np.abs(after) - delta, delta - np.sign(r) * after)
            if (astray <= 2 * rounding).all():
                return model.solution(fit)
            direction = fit - z
        z = z + _huber_line_search(r, A @ direction, s, delta) * direction
    return None


def _huber_line_search(r: np.ndarray, change: np.ndarray, s: np.ndarray, delta: Any) -> float:
    """The t > 0 at which the loss of r + t·change is least: doubled, then bisected to 53 bits."""

    def is_falling(t: float) -> bool:
        return s @ (change * np.clip(r + t * change, -delta, delta)) < 0

    low, high = 0.0, 1.0
    while is_falling(high) and high < 1 / EPS**2:
        low, high = high, 2 * high
    for _ in range(53):
        middle = (low + high) / 2
        low, high = (middle, high) if is_falling(middle) else (low, middle)
    return high
