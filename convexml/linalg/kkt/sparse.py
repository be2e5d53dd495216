"""The system as one sparse matrix over variables and rows: for differences, graphs and chains."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature
from convexml.linalg.kkt.base import Factor, Pair
from convexml.linalg.kkt.rows import RowSystem
from convexml.linalg.spectral import safe_roots
from convexml.linalg.storage import Storage

_ERROR = 1e-3
_WIDEST_BAND = 40
_STIFF = 1e7
"""An equality is factored as a square whose root is this much larger than its neighbours'."""


class Pattern:
    """The nonzeros of [D Bᵀ; B D], and an order that brings them near the diagonal."""

    def __init__(self, rows: Storage) -> None:
        self.rows, block = rows, sp.coo_array(rows)
        self.entries, self.row, self.column = block.data, block.row, block.col
        self.size = sum(block.shape)
        i, j, diagonal = block.row + block.shape[1], block.col, np.arange(self.size)
        self.i, self.j = np.concatenate([diagonal, i, j]), np.concatenate([diagonal, j, i])
        # A few full rows or columns spoil a band, but a sparse factor just leaves them for last.
        full = np.bincount(self.i) > 10 * self.size**0.5
        thin = ~(full[self.i] | full[self.j])
        ones, shape = np.ones(np.count_nonzero(thin)), (self.size, self.size)
        graph = sp.csr_array((ones, (self.i[thin], self.j[thin])), shape)
        self.order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        self.place = np.argsort(self.order)
        profile = np.zeros(self.size)
        np.maximum.at(profile, self.i[thin], 1.0 * (self.place[self.i] - self.place[self.j])[thin])
        self.band = None if full.any() or profile.max() > _WIDEST_BAND else int(profile.max())
        self.operations = float(np.sum((profile + np.count_nonzero(full)) ** 2))

    def factor(self, diagonal: np.ndarray, entries: np.ndarray) -> Callable[..., np.ndarray]:
        """A solve. On a band, LAPACK's LU is about as fast as QDLDL, and it pivots."""
        values, band = np.concatenate([diagonal, entries, entries]), self.band
        if band is None:
            return _factored(sp.csc_array((values, (self.i, self.j)), (self.size, self.size)))
        i, j = self.place[self.i], self.place[self.j]
        packed = np.zeros((3 * band + 1, self.size), order="F")
        packed[2 * band + i - j, j] = values
        lu, pivots, _ = lapack.dgbtrf(packed, band, band, overwrite_ab=True)
        return lambda v: lapack.dgbtrs(lu, band, band, v[self.order], pivots)[0][self.place]


def _factored(K: sp.csc_array) -> Callable[..., np.ndarray]:
    """QDLDL where a trial solve is accurate without pivots, since SuperLU is ten times slower."""
    with suppress(RuntimeError):
        solve, x = qdldl.Solver(K).solve, np.cos(np.arange(K.shape[0]))
        error = solve(K @ x) - x
        # Refinement needs a forward error within the factor's, and half the digits of each row.
        if np.abs(error).max() <= _ERROR and (np.abs(K @ error) <= 1e-8 * abs(K).sum(axis=1)).all():
            return solve
    try:
        return splu(K, diag_pivot_thresh=0.1).solve
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error


@dataclass(eq=False)
class SparseSystem(RowSystem):
    """Factors the whole saddle, which unlike AᵀDA survives weights of very different sizes."""

    _pattern: Pattern | None = None

    def _stacked(self, blocks: list[Storage]) -> Storage:
        return sp.csr_array(storage.on_top(blocks))

    def pattern(self, rows: Storage) -> Pattern:
        """The pattern of these rows, which is found once if they stay the same."""
        if self._pattern is None or self._pattern.rows is not rows:
            self._pattern = Pattern(rows)
        return self._pattern

    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        saddle = self.saddle(curvatures)
        pattern, is_equality = self.pattern(saddle.rows), saddle.soft == 0
        squares = storage.squares_matvec(saddle.rows.T, saddle.scale**2 * ~is_equality)
        size = np.where(saddle.h > 0, saddle.h, squares)
        size = np.where(size > 0, size, 1e-6 * (np.median(size[size > 0]) if size.any() else 1))
        unit = size**-0.5
        if saddle.equalities:
            norms = safe_roots(storage.squares_matvec(saddle.rows, unit**2))
            saddle.scale[is_equality] = _STIFF / norms[is_equality]
        diagonal = np.concatenate([np.maximum(saddle.h / size, 1e-14), -saddle.soft - is_equality])
        entries = pattern.entries * saddle.scale[pattern.row] * unit[pattern.column]
        inverse, count = pattern.factor(diagonal, entries), len(unit)

        def approximate(g: np.ndarray, e: np.ndarray) -> Pair:
            both = inverse(np.concatenate([-unit * g, -e]))
            return unit * both[:count], both[count:]

        regular = not saddle.equalities and bool((saddle.h > 0).all())
        solve = self.refined(saddle, approximate, 0 if regular else 2)
        return Factor(solve, _ERROR, regular)
