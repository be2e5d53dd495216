"""The linear algebra of the closed forms, in plain NumPy. No solver shares it."""

from typing import Any

import numpy as np

from convexml.closed_forms.data_set import DataSet, Solution
from convexml.inputs.tables import Matrix, dense
from convexml.problem import Values
from convexml.runtime.memory import fits

EPS = float(np.finfo(float).eps)


MOST_UNKNOWNS = 3000
"""In a dense system that is solved at every step. Its n³ operations then take seconds."""


def affordable(X: Matrix) -> bool:
    """Whether there is room for the few dense copies of X that a closed form makes."""
    return fits(48 * X.shape[0] * X.shape[1])


def centred(X: np.ndarray, data: DataSet) -> tuple[np.ndarray, np.ndarray]:
    """X less its weighted mean, and that mean. Without an intercept the mean is taken as 0."""
    if not data.intercept:
        return X, np.zeros(X.shape[1:])
    s = data.s
    mean = s @ X / s.sum()
    X = X - mean
    rest = s @ X / s.sum()  # The rounding of the first pass.
    return X - rest, mean + rest


def solve_normal_equations(
    X: np.ndarray, y: np.ndarray, s: Any, ridge: Any = 0, g: Any = 0, near: Any = 0, mean: Any = 0
) -> np.ndarray:
    """w = (XᵀSX + diag(ridge))⁺(XᵀSy − g); of several solutions, the one nearest to `near`.

    It uses the SVD of A = √S X, since forming XᵀSX would lose half of the digits. The rounding of
    X is relative to its size before its `mean` was taken off, so that is what decides the rank.
    """
    d, s = X.shape[1], np.broadcast_to(s, len(y))
    ridge, g, w = (np.full(d, given, float) for given in (ridge, g, near))
    A, c = (np.sqrt(s)[:, None] * X)[s > 0], (np.sqrt(s) * y)[s > 0]
    size = np.hypot(np.linalg.norm(A, axis=0), np.sqrt(s.sum()) * mean)
    if d > max(len(A), 500) and ridge.all() and not g.any():
        # Wide data: w = R⁻¹Aᵀ(AR⁻¹Aᵀ + I)⁻¹c, with R = diag(ridge), needs no d × d matrix.
        U, sigma, Vt = np.linalg.svd(A / np.sqrt(ridge), full_matrices=False)
        return Vt.T @ (sigma / (sigma**2 + 1) * (U.T @ c)) / np.sqrt(ridge)
    if ridge.any():
        A, c = np.vstack([A, np.diag(np.sqrt(ridge))]), np.append(c, np.zeros(d))
    if (varies := np.linalg.norm(A, axis=0) > 4 * EPS * size).any():
        w[varies] = _pseudo_solve(A[:, varies], c, g[varies], size[varies], w[varies])
    return w


def _pseudo_solve(
    A: np.ndarray, c: np.ndarray, g: np.ndarray, size: np.ndarray, near: np.ndarray
) -> np.ndarray:
    """w = V(Σ⁻¹Uᵀc − Σ⁻²Vᵀg) for A = UΣVᵀ in columns of length 1, moved as near as can be."""
    scale = np.linalg.norm(A, axis=0)
    U, sigma, Vt = np.linalg.svd(A / scale, full_matrices=False)
    # A singular value is uncertain by the rounding of the data along its vector, and of the SVD.
    kept = sigma > 4 * EPS * (np.abs(Vt) @ (size / scale) + np.sqrt(max(A.shape)) * sigma[0])
    V, sigma = Vt[kept].T, sigma[kept]
    w = V @ ((U.T @ c)[kept] / sigma - V.T @ (g / scale) / sigma**2) / scale
    if len(Vt) < len(scale):
        order = np.argsort(-scale)  # QR is accurate on graded rows if the largest come first.
        Q = np.linalg.qr((scale[:, None] * V)[order]).Q[np.argsort(order)]
        return near + Q @ (Q.T @ (w - near))
    if kept.all():
        return w
    # Rounding in a null vector would be magnified in a column of small units.
    null = Vt[~kept].T * (np.abs(Vt[~kept]).max(axis=0) > 1e-12)[:, None] / scale[:, None]
    return w - null @ np.linalg.lstsq(null, w - near)[0]


def scaled_eigenpairs(
    M: np.ndarray, noise: float | None = None, fallback: Any = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of M scaled to a unit diagonal, and that scale.

    Eigenvalues below `noise` times the largest are set to 0. By default that is a few roundings
    for each row of M. `fallback` stands in for a zero on the diagonal.
    """
    diagonal = np.where(M.diagonal() > 0, M.diagonal(), fallback)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    values, vectors = np.linalg.eigh(M / np.outer(scale, scale))
    cutoff = (noise or 8 * len(M) * EPS) * values.max(initial=0)
    return np.where(values > cutoff, values, 0), vectors, scale


class Standardised:
    """The same linear model on centred columns of size 1: Xw + b = Az."""

    def __init__(self, data: DataSet) -> None:
        X = dense(data.table.values)
        self.data, size = data, np.abs(X).max(axis=0)
        X, self.mean = centred(X, data)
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
