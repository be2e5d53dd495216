"""The directions d along which a Structure never rises, as a cone Gd ≤ 0."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from convexml.certificate.attainment import is_tilted, unconfined
from convexml.diagnosis.programs import rows_of
from convexml.functions import Slopes
from convexml.structure import Structure


@dataclass
class Cone:
    """Gd ≤ 0. The first entries of d are the Structure's `columns`, and the rest are auxiliary.

    Attributes:
        gains: the rows which, if negative, make a loss fall for ever.
        examples: for each row, the row of the data that it comes from.
    """

    G: sp.csr_array
    gains: np.ndarray
    examples: np.ndarray
    columns: np.ndarray


def cone_of(structure: Structure) -> Cone:
    """The cone. It is exact, except that a Euclidean norm is held still even if tilted."""
    tilted = is_tilted(structure)
    columns = unconfined(structure, tilted)
    rows = _Rows(structure.linear[columns], tilted)
    for term in structure.terms if len(columns) else []:
        A, f = rows_of(term.matrix, columns), term.function.slopes(term.height)
        if not A.nnz:
            continue
        if f.totals is not None:
            rows.add_simplex(A, f, term.function.asymptotic)
        elif f.span is None and f.radii is None:
            rows.add_box(A, f, term.function.asymptotic)
        else:
            A = A if f.span is None else sp.csr_array(f.span.dense()) @ A
            rows.add(A)
            rows.add(-A)
    return rows.cone(columns)


@dataclass
class _Rows:
    """A cone in the making. `slope` is the objective's, and grows with each auxiliary variable.

    If `tilted`, terms can pay for each other, and the slope is the cone's last row.
    """

    slope: np.ndarray
    tilted: bool
    blocks: list[sp.csr_array] = field(default_factory=list)
    gains: list[np.ndarray] = field(default_factory=list)
    examples: list[np.ndarray] = field(default_factory=list)

    def add(
        self, A: sp.csr_array, gains: np.ndarray | bool = False, examples: np.ndarray | int = -1
    ) -> None:
        self.blocks.append(sp.csr_array(A))
        self.gains.append(np.broadcast_to(gains, A.shape[0]))
        self.examples.append(np.broadcast_to(examples, A.shape[0]))

    def add_box(self, A: sp.csr_array, f: Slopes, asymptotic: bool) -> None:
        """Far away, a row costs max(lo·r, hi·r)."""
        paid = np.isfinite(f.lo) & np.isfinite(f.hi) & self.tilted
        if self.tilted:
            base = np.where(np.isfinite(f.lo), f.lo, np.where(np.isfinite(f.hi), f.hi, 0))
            self.slope[: A.shape[1]] += A.T @ base
            capped = f.hi == np.inf, f.lo == -np.inf
        else:
            capped = f.hi > 0, f.lo < 0
        for sign, mine, other in ((1, *capped), (-1, *capped[::-1])):
            rows = np.flatnonzero(mine)
            self.add(sign * A[rows], ~other[rows] & asymptotic, rows)
        if len(rows := np.flatnonzero(paid)):
            both = sp.vstack([A[rows], sp.csr_array((len(rows), A.shape[1]))], format="csr")
            tops = np.tile(np.arange(len(rows)), 2)
            self._add_below(both, tops, (f.hi - f.lo)[rows], asymptotic, rows[tops])

    def add_simplex(self, A: sp.csr_array, f: Slopes, asymptotic: bool) -> None:
        """Far away, a group costs loᵀr + total · max r."""
        blocks = f.groups
        assert f.totals is not None
        if self.tilted:
            self.slope[: A.shape[1]] += A.T @ f.lo
            self._add_below(A, blocks, f.totals, asymptotic, blocks)
            return
        # That is zero only if every class with a share of the label has the top score.
        leaders = np.lexsort((f.lo, blocks))[np.cumsum(sizes := np.bincount(blocks)) - sizes][
            blocks
        ]
        rows = np.flatnonzero(leaders != np.arange(len(blocks)))
        behind, shared = A[rows] - A[leaders[rows]], f.lo[rows] < 0
        self.add(behind, ~shared & asymptotic, blocks[rows])
        self.add(-behind[np.flatnonzero(shared)])

    def _add_below(
        self, A: sp.csr_array, tops: np.ndarray, cost: np.ndarray, gains: bool, examples: np.ndarray
    ) -> None:
        """Add new variables u at this cost, and the rows Ad ≤ u[tops]."""
        height, start = A.shape[0], len(self.slope)
        self.slope = np.concatenate([self.slope, cost])
        shape = (height, len(self.slope))
        u = sp.csr_array((np.ones(height), (np.arange(height), start + tops)), shape)
        self.add(self._widened(A) - u, gains, examples)

    def _widened(self, A: sp.csr_array) -> sp.csr_array:
        return sp.csr_array((A.data, A.indices, A.indptr), (A.shape[0], len(self.slope)))

    def cone(self, columns: np.ndarray) -> Cone:
        self.add(sp.csr_array(self.slope[None]))
        G = sp.vstack([self._widened(block) for block in self.blocks], format="csr")
        parts = np.concatenate(self.gains), np.concatenate(self.examples)
        return Cone(G, *parts, columns)
