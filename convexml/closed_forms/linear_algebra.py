"""The linear algebra of the closed forms, in plain NumPy. No solver shares it."""

from typing import Any

import numpy as np

from convexml.closed_forms.data_set import DataSet, Solution
from convexml.inputs.tables import Matrix, dense
from convexml.problem import Values
from convexml.runtime.memory import fits

EPS = float(np.finfo(float).eps)


def affordable(X: Matrix) -> bool:
    """Whether there is room for the few dense copies of X that a closed form makes."""
    return fits(48 * X.shape[0] * X.shape[1])


def centred(X: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """X less its weighted mean, and that mean. A second pass removes the first one's rounding."""
    mean = s @ X / s.sum()
    X = X - mean
    rest = s @ X / s.sum()
    return X - rest, mean + rest


def regress(
    X: np.ndarray,
    y: np.ndarray,
    s: np.ndarray,
    intercept: bool,
    *,
    ridge: Any = 0.0,
    slope: Any = 0.0,
    row_slope: np.ndarray | None = None,
    near: Any = 0.0,
) -> tuple[np.ndarray, float]:
    """The w and b that minimise Σ s (p − y)² + Σ ridge w² + slopeᵀw + row_slopeᵀp, p = Xw + b.

    On centred data, w = (XᵀSX + diag(ridge))⁺ (XᵀSy − ½ slope − ½ Xᵀ row_slope).
    Of several minimisers it is the w nearest to `near`.
    """
    d, root = X.shape[1], np.sqrt(s)
    ridge, slope = np.broadcast_to(ridge, d), np.broadcast_to(slope, d)
    size = np.linalg.norm(root[:, None] * X, axis=0)
    x_mean, y_mean = np.zeros(d), np.zeros(())
    if intercept:
        (X, x_mean), (y, y_mean) = centred(X, s), centred(y, s)
    if row_slope is not None:
        slope = slope + row_slope @ X
        y_mean = y_mean - intercept * row_slope.sum() / (2 * s.sum())
    A, c = (root[:, None] * X)[s > 0], (root * y)[s > 0]
    if d > max(len(A), 500) and ridge.all() and not slope.any():
        # Wide data: w = R⁻¹Aᵀ(AR⁻¹Aᵀ + I)⁻¹c needs no d × d matrix.
        U, sigma, Vt = np.linalg.svd(A / np.sqrt(ridge), full_matrices=False)
        w = Vt.T @ (sigma / (sigma**2 + 1) * (U.T @ c)) / np.sqrt(ridge)
    else:
        if ridge.any():
            A, c = np.vstack([A, np.diag(np.sqrt(ridge))]), np.append(c, np.zeros(d))
        w = _pseudo_solve(A, c, slope / 2, size, np.broadcast_to(near, d))
    return w, float(y_mean - x_mean @ w)


def _pseudo_solve(
    A: np.ndarray, c: np.ndarray, g: np.ndarray, size: np.ndarray, near: np.ndarray
) -> np.ndarray:
    """The solution of AᵀAw = Aᵀc − g that is nearest to `near`, by the SVD of scaled columns.

    The data's rounding is relative to `size`, the columns' norms before they were centred, so
    that is what decides the rank.
    """
    w, scale = np.array(near, dtype=float), np.linalg.norm(A, axis=0)
    live = scale > 4 * EPS * size
    if not live.any():
        return w
    scale, g, near = scale[live], g[live], near[live]
    U, sigma, Vt = np.linalg.svd(A[:, live] / scale, full_matrices=False)
    noise = 4 * EPS * (np.abs(Vt) @ (size[live] / scale) + np.sqrt(max(A.shape)) * sigma[0])
    kept = sigma > noise
    V, sigma = Vt[kept].T, sigma[kept]
    found = V @ ((U.T @ c)[kept] / sigma - V.T @ (g / scale) / sigma**2) / scale
    if len(Vt) < len(scale):
        order = np.argsort(-scale)  # QR is accurate on graded rows if the largest come first.
        Q = np.linalg.qr((scale[:, None] * V)[order]).Q[np.argsort(order)]
        found = near + Q @ (Q.T @ (found - near))
    elif not kept.all():
        # Rounding in a null vector would be magnified in a column of small units.
        null = Vt[~kept].T * (np.abs(Vt[~kept]).max(axis=0) > 1e-12)[:, None] / scale[:, None]
        found = found - null @ np.linalg.lstsq(null, found - near)[0]
    w[live] = found
    return w


class Standardised:
    """The same linear model on centred columns of size 1: Xw + b = Az."""

    def __init__(self, data: DataSet) -> None:
        X = dense(data.table.values)
        self.data, self.mean = data, np.zeros(X.shape[1])
        size = np.abs(X).max(axis=0)
        if data.intercept:
            X, self.mean = centred(X, data.s)
        spread = np.abs(X).max(axis=0)
        varies = spread > 4 * EPS * size
        self.scale = np.where(varies, spread, 1.0)
        self.A = np.hstack([X * varies / self.scale, np.ones((len(X), int(data.intercept)))])

    def padded(self, per_feature: np.ndarray) -> np.ndarray:
        """One entry for each entry of z: the intercept's is zero."""
        return np.append(per_feature, np.zeros(int(self.data.intercept)))

    def z(self, values: Values) -> np.ndarray:
        """z from w and b."""
        w = values["w"]
        z = (w.T * self.scale).T
        return np.concatenate([z, [values["b"] + self.mean @ w]]) if self.data.intercept else z

    def solution(self, z: np.ndarray) -> Solution:
        """w and b from z."""
        w = (z[: len(self.scale)].T / self.scale).T
        return self.data.solution(w, z[-1] - self.mean @ w)
