"""The system as one sparse matrix over variables and rows: for differences, graphs and chains."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature
from convexml.linalg.fill import elimination_cost
from convexml.linalg.kkt.base import Factor, Pair
from convexml.linalg.kkt.rows import RowSystem
from convexml.linalg.spectral import safe_roots
from convexml.linalg.storage import Storage

_ERROR = 1e-3
_SHIFT = 1e-14
_WIDEST_BAND = 40
_WORTH_COUNTING = 3e7
"""Fewer operations than this take no longer than counting them does."""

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
        self._in_profile = float(np.sum((profile + np.count_nonzero(full)) ** 2))

    def operations(self, limit: float) -> float:
        """What a factor costs. The profile's bound is quick, and will do if it is under `limit`."""
        if self._in_profile <= limit or limit < _WORTH_COUNTING:
            return self._in_profile
        graph = sp.csr_array((np.ones(len(self.i)), (self.i, self.j)))
        return min(self._in_profile, elimination_cost(graph, limit))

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
    """The quickest factor whose trial solve is accurate. The more it pivots, the more fills in."""
    x, sizes = np.cos(np.arange(K.shape[0])), abs(K).sum(axis=1)
    # Pivoting on a full row fills the whole factor, so then it is first kept to a minimum.
    has_full_row = np.diff(K.indptr).max() > 10 * K.shape[0] ** 0.5
    sparing = partial(splu, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=1e-8)
    for factor in [qdldl.Solver, *[sparing] * int(has_full_row)]:
        with suppress(RuntimeError):
            error = (solve := factor(K).solve)(K @ x) - x
            # Refinement needs a forward error within the factor's, and half the digits of each row.
            if np.abs(error).max() <= _ERROR and (np.abs(K @ error) <= 1e-8 * sizes).all():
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
        diagonal = np.concatenate([np.maximum(saddle.h / size, _SHIFT), -saddle.soft - is_equality])
        entries = pattern.entries * saddle.scale[pattern.row] * unit[pattern.column]
        inverse, count = pattern.factor(diagonal, entries), len(unit)

        def approximate(g: np.ndarray, e: np.ndarray) -> Pair:
            both = inverse(np.concatenate([-unit * g, -e]))
            return unit * both[:count], both[count:]

        regular = not saddle.equalities and bool((saddle.h > 0).all())
        solve = self.refined(saddle, approximate, 0 if regular else 2)
        # Only the shift holds a direction that nothing sees, so any pull sends it very far.
        probe = np.cos(np.arange(len(diagonal))) * (np.arange(len(diagonal)) < count)
        singular = exact and not regular and np.abs(inverse(probe)[:count]).max() > 1e-3 / _SHIFT
        return Factor(solve, _ERROR, regular, bool(singular))
