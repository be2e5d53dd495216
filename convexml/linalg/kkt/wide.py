"""The system as one dense matrix over the rows: for data with more columns than rows."""

from dataclasses import dataclass

import numpy as np

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature
from convexml.linalg.kkt.base import Factor, Pair
from convexml.linalg.kkt.dense import DenseSystem
from convexml.linalg.kkt.inverse import Inverse, Root, exact_inverse, rough_inverse
from convexml.linalg.kkt.rows import RowSystem, Saddle
from convexml.linalg.spectral import safe_roots, truncated_svd

_WIDEST_DENSE = 1500


@dataclass(eq=False)
class WideSystem(RowSystem):
    """Eliminates Δz, which leaves soft + B diag(1/h) Bᵀ. Columns with no h are solved for last."""

    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        saddle = self.saddle(curvatures)
        h, squares = saddle.h, storage.squares_matvec(saddle.rows.T, saddle.scale**2)
        data = storage.squares_matvec(saddle.rows.T, saddle.scale**2 * saddle.soft)
        flat = h <= 1e-8 * data
        if np.count_nonzero(flat) > len(saddle.soft):
            # Dividing by an h that is lost beside the data would leave only rounding.
            if exact and len(h) <= _WIDEST_DENSE and ((h > 0) & (h < 1e-13 * data)).any():
                dense = DenseSystem(self.curved, self.equalities, self.free, self.width)
                return dense.factor(curvatures)
            flat = h == 0
        inverse_h = 1 / np.where(flat, np.inf, h)
        # Counting the flat columns in as well changes no solution, and keeps the matrix regular.
        extra = flat * (np.median((inverse_h * squares)[~flat]) if (~flat).any() else 1.0)
        extra = np.minimum(extra, 1.0) / np.where(squares > 0, squares, 1) * (saddle.equalities > 0)
        inverse = _row_inverse(saddle, inverse_h + extra, exact)
        block = storage.to_dense(saddle.rows[:, np.flatnonzero(flat)]) * saddle.scale[:, None]
        T = _inverse_root(inverse.whitened(block), h[flat]) if flat.any() else np.zeros((0, 0))

        def approximate(g: np.ndarray, e: np.ndarray) -> Pair:
            y = inverse.solve(e - saddle.matvec((inverse_h + extra) * g))
            moves = T @ ((-g[flat] - y @ block) @ T)
            y += inverse.solve(block @ moves)
            step = -inverse_h * (g + saddle.rmatvec(y))
            step[flat] = moves
            return step, y

        solve = self.refined(saddle, approximate, 1 if exact else 2)
        return Factor(solve, 1e-3, exact, singular=T.shape[1] < len(T))


def _row_inverse(saddle: Saddle, inverse_h: np.ndarray, exact: bool) -> Inverse:
    S = storage.weighted_gram([saddle.rows.T], inverse_h) * saddle.scale * saddle.scale[:, None]
    S.flat[:: len(S) + 1] += saddle.soft
    if not exact and len(S):
        return rough_inverse(S, S.diagonal())
    root = Root(
        lambda y: np.concatenate([saddle.soft * y, np.sqrt(inverse_h) * saddle.rmatvec(y)]),
        lambda y: saddle.soft * y + saddle.matvec(inverse_h * saddle.rmatvec(y)),
    )
    return exact_inverse(S, S.diagonal(), np.zeros(len(S)), root)


def _inverse_root(W: np.ndarray, h: np.ndarray) -> np.ndarray:
    """T for which TTᵀ is a generalised inverse of WᵀW + diag(h)."""
    W = np.concatenate([W, np.diag(np.sqrt(h))]) if h.any() else W
    scale = safe_roots((W * W).sum(axis=0))
    _, sizes, V = truncated_svd(W / scale)
    return V.T / sizes / scale[:, None]
