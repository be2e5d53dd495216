"""A mixed-integer cone program, and the sound ways to tighten it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from convexml.solvers.cone_program import ConeProgram
from convexml.structure.core import EPSILON

ROUNDING = 16 * EPSILON
"""The relative error of a sum: √n roundings for a few hundred terms, the data's own included."""

_ROUNDS = 20
"""Propagation may converge only in the limit, and it is sound to stop at any round."""


@dataclass(frozen=True)
class Program:
    """A cone program plus `offset`, in the box lo ≤ x ≤ hi, with some entries of x `integer`.

    The last `counts` entries are sums of other integers, which the first `counts` rows define.
    """

    cone: ConeProgram
    offset: float
    integer: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    counts: int = 0

    @property
    def binary(self) -> np.ndarray:
        """The integers that the box allows two values at most."""
        return self.integer & ~(self.hi - self.lo > 1)

    @property
    def free(self) -> np.ndarray:
        """The integers that the box does not fix."""
        return self.integer & (self.lo < self.hi)

    @property
    def free_counts(self) -> np.ndarray:
        """The counts that the box does not fix."""
        return self.free & (np.arange(len(self.lo))[::-1] < self.counts)

    def without_idle(self, box: Program) -> Program:
        """The program with each integer that nothing but its `box` holds at its cheapest value."""
        A, c = self.cone.A, self.cone.c
        joint = (np.diff(A.indptr) > 1) | (np.arange(A.shape[0]) >= self.cone.cones.linear)
        idle = self.integer & (self.cone.P.diagonal() == 0)
        idle[A[joint].indices] = False
        best = np.select([c > 0, c < 0], [box.lo, box.hi], np.clip(0, box.lo, box.hi))
        idle &= np.isfinite(best)
        return self.within(best, best, idle)

    def within(self, lo: ArrayLike, hi: ArrayLike, where: ArrayLike = True) -> Program:
        """The program on the part of its box that lies in another, along some columns."""
        lo, hi = np.where(where, lo, -np.inf), np.where(where, hi, np.inf)
        return replace(self, lo=np.maximum(self.lo, lo), hi=np.minimum(self.hi, hi))

    def inequalities(self) -> Rows:
        """The linear rows, each equation as two, and the signs that second-order cones imply."""
        A, b, cones = self.cone.A, self.cone.b, self.cone.cones
        heads = cones.starts[cones.linear : cones.linear + len(cones.soc)]
        rows = np.r_[: cones.linear, heads]
        stacked = sp.vstack([A[rows], -A[: cones.zero]], format="csr")
        return Rows(stacked, np.r_[b[rows], -b[: cones.zero]])

    def propagated(self, rows: Rows, rounding: float = ROUNDING) -> Program | None:
        """The program in the smaller box that these rows imply, or None if that is empty."""
        lo, hi, j, a = self.lo, self.hi, rows.column, rows.A.data
        for _ in range(_ROUNDS):
            least = a * np.where(a > 0, lo[j], hi[j])
            endless = np.isinf(least)
            least[endless] = 0
            error = rounding * (np.abs(rows.b) + rows.sum(np.abs(least)))
            slack, count = rows.b - rows.sum(least) + error, rows.sum(endless)
            if (slack[count == 0] < 0).any():
                return None
            limit, known = (slack[rows.row] + least) / a, count[rows.row] == endless
            low, high = lo.copy(), hi.copy()
            np.minimum.at(high, j[known & (a > 0)], limit[known & (a > 0)])
            np.maximum.at(low, j[known & (a < 0)], limit[known & (a < 0)])
            np.ceil(low, out=low, where=self.integer)
            np.floor(high, out=high, where=self.integer)
            if (low > high).any():
                return None
            stalled = np.array_equal(np.isinf([lo, hi]), np.isinf([low, high]))
            stalled = stalled and not (high - low < 0.9 * (hi - lo)).any()
            lo, hi = low, high
            if stalled:
                break
        return replace(self, lo=lo, hi=hi)

    def without_big_m(self, unit: np.ndarray) -> tuple[Program, np.ndarray]:
        """The same points, with each needlessly large coefficient of an integer made smaller.

        If aᵀx ≤ b can be broken by at most e in the box, then one step of an integer with |aⱼ| ≥ e
        away from its worst bound satisfies it, and would with |aⱼ| = e too. Also gives the columns
        on whose bounds that rests.
        """
        rows = Rows(self.cone.A.copy(), self.cone.b)
        i, j, a = rows.row, rows.column, rows.A.data
        worst = np.where(a > 0, self.hi[j], self.lo[j])
        error = ROUNDING * (np.abs(rows.b) + rows.sum(np.abs(a * worst)))
        # Twice what is needed, and no less than the row's other terms, keeps clear of rounding.
        enough = 2 * (rows.sum(a * worst) - rows.b + error)
        enough = np.maximum(enough, -rows.largest(-np.abs(a) * unit[j], -np.inf))[i]
        big = self.free[j] & (np.abs(a) > 2 * enough) & self.cone.cones.inequalities[i]
        taken = np.where(big, a * worst, 0)
        # Whole numbers add up exactly, as does one term that is its own coefficient.
        exact = (rows.sum(taken % 1) == 0) & (rows.sum(np.abs(taken)) < 2.0**53)
        exact |= rows.sum(np.where(big, np.abs(worst), 0)) <= 1
        b = rows.b - rows.sum(taken)
        a[big] = np.copysign(enough, a)[big]
        given = np.where(big, a * worst, 0)
        moved = np.abs(b) + rows.sum(np.abs(given)) + ~exact * rows.sum(np.abs(taken))
        b += rows.sum(given) + ROUNDING * moved * (rows.sum(np.abs(taken)) > 0)
        used = np.bincount(j, rows.sum(big)[i], len(unit)) > 0
        return replace(self, cone=replace(self.cone, A=rows.A, b=b)), used


@dataclass(frozen=True)
class Rows:
    """Ax ≤ b, with reductions over the stored entries of each row."""

    A: sp.csr_array
    b: np.ndarray

    @cached_property
    def row(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.b)), np.diff(self.A.indptr))

    @property
    def column(self) -> np.ndarray:
        """The column of each entry."""
        return self.A.indices

    def sum(self, entries: np.ndarray) -> np.ndarray:
        """The sum in each row."""
        return np.bincount(self.row, entries, len(self.b)).astype(float)

    def largest(self, entries: np.ndarray, least: float = 0.0) -> np.ndarray:
        """The maximum in each row."""
        found = np.full(len(self.b), least)
        np.maximum.at(found, self.row, entries)
        return found

    def plus(self, a: np.ndarray, b: float) -> Rows:
        """These rows and aᵀx ≤ b."""
        return Rows(sp.vstack([self.A, sp.csr_array(a[None])], format="csr"), np.r_[self.b, b])
