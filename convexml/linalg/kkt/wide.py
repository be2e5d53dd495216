"""The system as one dense matrix over the rows: for data with more columns than rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature
from convexml.linalg.kkt.base import Factor
from convexml.linalg.kkt.dense import DenseSystem
from convexml.linalg.kkt.inverse import Inverse, Root, exact_inverse, rough_inverse, safe_roots
from convexml.linalg.kkt.rows import RowSystem, Saddle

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
                return DenseSystem(self.curved, self.equalities, self.free, self.width).factor(
                    curvatures
                )
            flat = h == 0
        inverse_h = 1 / np.where(flat, np.inf, h)
        # Counting the flat columns in as well changes no solution, and keeps the matrix regular.
        extra = flat * (np.median((inverse_h * squares)[~flat]) if (~flat).any() else 1.0)
        extra = np.minimum(extra, 1.0) / np.where(squares > 0, squares, 1) * (saddle.equalities > 0)
        inverse = _row_inverse(saddle, inverse_h + extra, exact)
        last = _Flat(saddle, np.flatnonzero(flat), inverse)

        def approximate(g: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            y = inverse.solve(e - saddle.matvec((inverse_h + extra) * g))
            moves = last.solve(-g[last.columns] - y @ last.block)
            y += inverse.solve(last.block @ moves)
            step = -inverse_h * (g + saddle.rmatvec(y))
            step[last.columns] = moves
            return step, y

        solve = self.refined(saddle, approximate, 1 if exact else 2)
        return Factor(solve, 1e-3, exact, last.singular)


def _row_inverse(saddle: Saddle, inverse_h: np.ndarray, exact: bool) -> Inverse:
    S = storage.weighted_gram([saddle.rows.T], inverse_h) * saddle.scale * saddle.scale[:, None]
    S.flat[:: len(S) + 1] += saddle.soft
    if not exact and len(S):
        return rough_inverse(S, S.diagonal())
    root, count = np.sqrt(inverse_h), len(S)
    products = Root(
        lambda y: np.concatenate([saddle.soft * y, root * saddle.rmatvec(y)]),
        lambda v: saddle.soft * v[:count] + saddle.matvec(root * v[count:]),
    )
    return exact_inverse(S, S.diagonal(), np.zeros(count), products)


class _Flat:
    """Solves (BᵀS⁻¹B + diag(h)) x = v on a few columns, or on many that have no h."""

    def __init__(self, saddle: Saddle, columns: np.ndarray, inverse: Inverse) -> None:
        self.columns = columns
        self.block = storage.to_dense(saddle.rows[:, columns]) * saddle.scale[:, None]
        self._T, self.singular = np.zeros((0, 0)), False
        if len(columns):
            W, h = inverse.whitened(self.block), saddle.h[columns]
            W = np.concatenate([W, np.diag(np.sqrt(h))]) if h.any() else W
            scale = safe_roots((W * W).sum(axis=0))
            _, sizes, V = np.linalg.svd(W / scale, full_matrices=False)
            real = sizes > 1e-14 * sizes.max(initial=1.0)
            self._T = V[real].T / sizes[real] / scale[:, None]
            self.singular = int(real.sum()) < len(columns)

    def solve(self, v: np.ndarray) -> np.ndarray:
        return self._T @ (v @ self._T)
