"""Least squares with and without penalties, and the regressions that resist outliers."""

from functools import partial
from typing import Any

import numpy as np

from convexml.closed_forms.active_set import (
    ROUNDING,
    Coordinates,
    Residuals,
    best_length,
    minimum,
    null_space,
    pruned,
)
from convexml.closed_forms.data_set import DataSet, Solution
from convexml.closed_forms.linear_algebra import EPS, Standardised, affordable, centred, regress
from convexml.inputs.tables import Matrix, dense
from convexml.problem import Values


def projection_closed_form(x: np.ndarray, A: Matrix, values: Values) -> Solution | None:
    """c = (AᵀA)⁺Aᵀx, and p = Ac."""
    if not affordable(A):
        return None
    c, _ = regress(dense(A), x, np.ones(len(x)), intercept=False)
    return {"p": A @ c, "c": c}


def least_norm_closed_form(A: Matrix, y: np.ndarray, values: Values) -> Solution | None:
    """x = Aᵀ(AAᵀ)⁺y, with each equation scaled to length 1."""
    if not affordable(A):
        return None
    A = dense(A)
    length = np.linalg.norm(A, axis=1)
    length[length == 0] = 1
    return {"x": regress(A / length[:, None], y / length, np.ones(len(y)), intercept=False)[0]}


def ridge_closed_form(data: DataSet, values: Values) -> Solution | None:
    """w = (XᵀSX + λI)⁺XᵀSy on centred data, and b = ȳ − x̄ᵀw."""
    if not affordable(data.table.values):
        return None
    X, lam = dense(data.table.values), values.get("lam", 0.0)
    return data.solution(*regress(X, data.y, data.s, data.intercept, ridge=lam * data.f))


def lasso_closed_form(data: DataSet, values: Values, l1_name: str = "l1") -> Solution | None:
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


def quantile_closed_form(data: DataSet, values: Values) -> Solution | None:
    """The fit passes through the rows whose residual is zero: Xw + b = y on those.

    Slopes from −τs to (1 − τ)s on them must balance the slopes of the rows above and below.
    """
    if not affordable(data.table.values):
        return None
    data, tau = data.counted(), values.get("tau", 0.5)
    model = Standardised(data)
    rows = Residuals(model.A, data.y, np.zeros(model.A.shape[1]))
    found = rows.minimum(-tau * data.s, (1 - tau) * data.s, model.z(values))
    return None if found is None else model.solution(found[0])


def huber_closed_form(data: DataSet, values: Values) -> Solution | None:
    """Least squares on the rows with |r| ≤ δ, while each other row pulls with force 2δ sign r.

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
        pull, N = 2 * delta * s * np.sign(r) * ~inside, null_space(A[inside])
        direction = -N @ (N.T @ (pull @ A))
        if np.abs(direction).max() <= ROUNDING * np.abs(pull).sum():
            fit, _ = regress(A, y, s * inside, False, row_slope=pull, near=z)
            after = A @ fit - y
            astray = np.where(inside, np.abs(after) - delta, delta - np.sign(r) * after)
            if (astray <= 2 * rounding).all():
                return model.solution(fit)
            direction = fit - z
        z = z + best_length(partial(_huber_slope, r, A @ direction, s, delta)) * direction
    return None


def _huber_slope(r: np.ndarray, change: np.ndarray, s: np.ndarray, delta: Any, t: float) -> float:
    return s @ (change * np.clip(r + t * change, -delta, delta))
