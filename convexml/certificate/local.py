"""The local tests: each variable's share of the gap, against scales that nothing else inflates.

A row's gap over its length is an error in its multiplier, and these add up in each column as the
multipliers do. The sum is held to the column's terms, which no other variable enters. Each term's
part of it is also held to how far that term's own multipliers can move, which no other term enters.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.certificate.scales import COLUMN_ROUNDING, EVERY, Columns, Rows, Scales
from convexml.functions.base import worst_ratio
from convexml.linalg import storage
from convexml.structure import Structure, Term


def is_narrow(structure: Structure) -> bool:
    """Whether factoring over all the variables costs no more than a call does."""
    return structure.width**2 <= storage.SMALL


def sharpest(structure: Structure, tol: float) -> float:
    """The local error that is worth solving again for: tol², if that is cheap, and else tol.

    The gap of a smooth term is the square of the error in its variables.
    """
    entries = sum(term.matrix.entries for term in structure.terms)
    cheap = entries <= storage.SMALL and is_narrow(structure)
    return min(tol, max(tol**2, COLUMN_ROUNDING)) if cheap else tol


@dataclass
class LocalTests:
    """The tests of a point with these `residuals`, whose multipliers `a` leave these `gaps`.

    `resolution` is how far the rounding of its data can move the objective. A `foreign` point is
    not the one at which the scales were taken, and its rows count as on a breakpoint if they are
    within `tol` of their length from it.
    """

    scales: Scales
    residuals: list[np.ndarray]
    a: list[np.ndarray]
    gaps: list[np.ndarray]
    tol: float
    resolution: float
    foreign: bool = False

    def error(self, by_term: bool) -> float:
        """The worst error. `by_term` tests nonsmooth terms too, which takes an exact solve."""
        aim = self.tol if self.foreign else sharpest(self.scales.structure, self.tol)
        error, load = 0.0, np.zeros(self.scales.structure.width)
        for k, whole in enumerate(self.scales.structure.terms):
            alone = by_term or whole.function.smooth
            least = min(aim, self.tol**2) if alone else aim
            if found := self._suspects(k, 0.0 if self.foreign else least):
                term, rows, gap = found
                length = self.scales.rows(term)
                own = term.matrix.column_sizes(gap / np.where(length, length, np.inf))
                load += own
                if alone and gap.sum() > self.resolution:
                    error = max(error, self._of_term(k, term, rows, gap, own))
        if not load.any():
            return 0.0
        if not np.isfinite(load).all():
            return math.inf
        if (summed := self._of_columns(load, self._sampled)) > aim:
            summed = self._of_columns(load, self._columns)
        return max(error, summed)

    @cached_property
    def _sampled(self) -> Columns:
        return self.scales.columns(self.a, ranges=True, sampled=True)

    @cached_property
    def _columns(self) -> Columns:
        return self.scales.columns(self.a, ranges=True, sampled=False)

    def _of_columns(self, load: np.ndarray, columns: Columns) -> float:
        return worst_ratio(load - COLUMN_ROUNDING * columns.summed, columns.driving(self.tol))

    def _suspects(self, k: int, least: float) -> tuple[Term, Rows, np.ndarray] | None:
        """Rows of a term, with the gaps that are neither rounding nor `least` of their value."""
        scales, play = self.scales, self.tol * self.foreign
        whole, r, a, gap = scales.structure.terms[k], self.residuals[k], self.a[k], self.gaps[k]
        f = whole.function
        # An equation's gap is its violation, and our own points may have none beyond rounding.
        if (f.constraint and f.quadratic and not self.foreign) or not gap.any():
            return None
        work = np.abs(f.as_gradient(a) * (1 if f.asymptotic else f.centred(r)))
        if not (suspect := gap > least * f.pooled(work)).any():
            return None
        term, rows = _only(whole, suspect)
        f, r, a, suspect = term.function, r[rows], a[rows], suspect[rows]
        if not (play or (suspect * f.gap(r, a, scales.rounding(term))).any()):
            return None
        roundoff = scales.rounding(term, vanishing=True) + play * scales.rows(term)
        return term, rows, suspect * f.gap(r, a, roundoff)

    def _of_term(self, k: int, term: Term, rows: Rows, gap: np.ndarray, load: np.ndarray) -> float:
        """How far one term's rows are from where their multipliers put them, on the scale of tol.

        At a breakpoint the ratio below is a distance over a length, which may be √tol, as an
        interior-point method leaves it. On a curve it is the square of that, and a term that is a
        hundredth of the objective may have all of the gap.
        """
        whole, f = self.scales.structure.terms[k], term.function
        if f.equality or f.conic:
            return 0.0
        allowed = self.tol**0.5 if term.function.polyhedral else 100 * self.tol
        # A multiplier from an exact solve is good to tol², for condition numbers up to tol² / ε.
        noise = COLUMN_ROUNDING if f.smooth else max(self.tol**2, COLUMN_ROUNDING)
        # Some of the rows give a lower bound on the scales, which is often enough.
        sizes = self._ranges(k, term, rows, gap)
        if (ratio := worst_ratio(load - noise * self._sampled.summed, sizes)) > allowed:
            every = np.zeros(whole.height)
            every[rows] = gap
            sizes = self._ranges(k, whole, EVERY, every)
            ratio = worst_ratio(load - noise * self._columns.summed, sizes)
        return ratio * self.tol / allowed

    def _ranges(self, k: int, term: Term, rows: Rows, gap: np.ndarray) -> np.ndarray:
        """How far the multipliers of some rows of a term can move, added up in each column."""
        f, a = term.function, self.a[k][rows]
        if not term.function.polyhedral:
            ranges = f.slope_range(self.scales.residuals[k][rows], a, self.scales.rows(term))
            return term.matrix.column_sizes(ranges)
        slopes = f.slopes(term.height)
        distance = np.abs(self.residuals[k][rows])
        crossed = np.divide(gap, distance, out=np.zeros(len(gap)), where=gap > 0)
        return term.matrix.column_sizes(
            np.maximum(np.minimum(slopes.hi - a, a - slopes.lo), crossed)
        )


def _only(term: Term, wanted: np.ndarray) -> tuple[Term, Rows]:
    """The term on fewer rows, among which are those wanted, if that saves a long pass."""
    block = term.function.block
    if not term.function.separable or term.matrix.entries < storage.SMALL or wanted.mean() > 0.3:
        return term, EVERY
    rows = np.flatnonzero(wanted.reshape(-1, block).any(axis=1).repeat(block))
    return term.take(rows), rows
