"""What an error is measured against: each row's and each column's own terms, and their rounding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from convexml.functions.base import TINY
from convexml.linalg import storage
from convexml.linalg.operators import Design, Selection
from convexml.structure import Structure, Term
from convexml.structure.core import EPSILON, ROUNDING, TRACE

COLUMN_ROUNDING = 64 * EPSILON
"""A sum of n terms is off by about √n·ε of their magnitudes, and BLAS adds up runs of n ≤ 64²."""

LEGIBLE = 1e-6 / ROUNDING
"""Past this multiple of a constant, rounding alone would excuse an error of 1e-6 in it."""

_NEARBY = 10
"""A variable's length is within one digit of the distance to the breakpoints around it."""

Rows = np.ndarray | slice
EVERY = slice(None)


class Scales:
    """The scales of a Structure at the point z, where the multipliers are about `hint`.

    None of them grows with an offset, an outlier, a far bound or an unrelated variable.
    """

    def __init__(
        self,
        structure: Structure,
        z: np.ndarray,
        residuals: list[np.ndarray],
        hint: list[np.ndarray],
    ) -> None:
        self.structure, self.z, self.residuals, self.hint = structure, z, residuals, hint
        self.unscaled: list[Term] = []
        """Terms that vanish at z, which leaves only their own units to tell what is small."""

    @cached_property
    def _sample(self) -> list[tuple[Term, Rows]]:
        return [_few(term) for term in self.structure.terms]

    @cached_property
    def lengths(self) -> np.ndarray:
        """For each variable, the size of a move that matters.

        That is the size of z, unless breakpoints lie much closer, as they do around a timestamp.
        Where no inactive row is near, the constants of the active rows stand in for them.
        """
        rows = zip(self._sample, self.residuals, self.hint, strict=True)
        pairs = [self._distances(term, r[some], a[some]) for (term, some), r, a in rows]
        nearby = self._nearest([inactive for inactive, _ in pairs])
        if (far := nearby > _NEARBY * np.abs(self.z)).any():
            nearby = np.where(far, np.minimum(nearby, self._nearest([c for _, c in pairs])), nearby)
        return np.minimum(self._sizes, _NEARBY * nearby)

    @cached_property
    def _positive_lengths(self) -> np.ndarray:
        """The lengths, cut so that no variable passes for zero where a row needs it to be more.

        Otherwise t = 1e-18 would meet both exp(x) ≤ t and, to rounding, t ≤ 0.
        """
        lengths = self.lengths
        for term, r in zip(self.structure.terms, self.residuals, strict=True):
            if term.function.conic or term.function.has_domain:
                rows = term.function.positive_rows(np.abs(r) > self.rows(term) / _NEARBY**3)
                nearness = term.matrix.column_sizes(rows / np.maximum(r, TINY**2))
                lengths = lengths * (nearness < 1 / TINY)
                lengths = np.minimum(lengths, LEGIBLE**0.5 / (nearness + TINY))
        return lengths

    def violation_scale(self, term: Term) -> np.ndarray:
        """What the violation of each row is relative to."""
        return self.rows(term, self._positive_lengths)

    def tied_lengths(self) -> np.ndarray:
        """The lengths, where none is far more than the rest of an active constraint can follow."""
        lengths, every = self.lengths.copy(), np.arange(self.structure.width)
        for term, r in zip(self.structure.terms, self.residuals, strict=True):
            if term.function.constraint and term.function.separable:
                rows = np.flatnonzero(np.abs(r) <= self.rounding(term, vanishing=True))
                if not len(rows) or isinstance(term.matrix, Selection):
                    continue
                A = abs(sp.coo_array(term.matrix.take(rows).explicit(every)))
                moves = A.data * self.lengths[A.col]
                rest = np.bincount(A.row, moves)[A.row] - moves
                alone = (moves > _NEARBY**3 * rest) & (rest > 0)
                np.minimum.at(lengths, A.col[alone], _NEARBY * rest[alone] / A.data[alone])
        return lengths

    def _nearest(self, distances: list[np.ndarray]) -> np.ndarray:
        """The rows' distances along each variable, averaged with the weights 1 / distance²."""
        first, second = np.zeros((2, self.structure.width))
        for (term, _), distance in zip(self._sample, distances, strict=True):
            first += term.matrix.column_sizes(1 / distance)
            second += term.matrix.column_squares(distance**-2)
        return np.divide(first, second, out=np.full(len(first), np.inf), where=second > 0)

    def _distances(self, term: Term, r: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each inactive row is from its breakpoint, and each active row's constant.

        Both are infinite on the other rows, and on rows that say nothing of scale.
        """
        function, nothing = term.function, np.full(len(r), np.inf)
        if (bend := function.unit(len(r))) is not None:
            return np.full(len(r), bend), nothing
        offset, unit, distance = np.abs(term.offset), self._unit(term), function.distance(r)
        own = term.matrix.row_sizes(np.abs(self.z)) + offset
        r, norms = function.centred(r), term.row_norms(1 / self.structure.scales)
        if term.unexplained > ROUNDING * own.max():
            return np.maximum(distance, term.unexplained), nothing
        inactive = (distance > term.roundoff(self.z, own) + TRACE * unit) & (norms > 0)
        if not (function.smooth or function.conic):
            # An inactive row's multiplier is its gradient, which leaves a gap of second order.
            # Multipliers that call every row active, or more than there are variables, are rough.
            agree = function.gap(r, a, 0 * r) <= 1e-3 * function.pooled(np.abs(a * r))
            doubted = np.count_nonzero(inactive & ~agree)
            if (inactive & agree).any() and doubted <= self.structure.width:
                inactive &= agree
        constants = np.where(offset > TRACE * unit, _constants(term, unit), np.inf)
        if not inactive.any():
            return nothing, constants
        # Offsets on some rows spoil the first measure, and mixed units the second.
        measures = own, norms
        shares = [(distance / (size + 1e-150))[inactive] for size in measures]
        usual = np.minimum(*(size * _quartile(s) for size, s in zip(measures, shares, strict=True)))
        widest = np.maximum(*(size * s.max() for size, s in zip(measures, shares, strict=True)))
        distance = np.where(inactive, np.maximum(distance, usual), np.inf)
        # A row with no constant may be small by symmetry or decay, so it takes its term's scale.
        distance = np.where(constants < np.inf, distance, widest + 1e-150)
        return distance, np.minimum(constants, np.maximum(usual, unit))

    def _unit(self, term: Term) -> np.ndarray:
        """A size for each row that is large neither beside z nor in the user's own units."""
        return np.minimum(term.row_norms(np.minimum(self._sizes, 1.0)), 1.0) + 1e-150

    @cached_property
    def _sizes(self) -> np.ndarray:
        structure, shares = self.structure, self.structure.shares(self.z)
        return (
            shares if self.z.any() else np.maximum(shares, structure.least_size / structure.scales)
        )

    def rows(self, term: Term, lengths: np.ndarray | None = None) -> np.ndarray:
        """How far each row moves when each variable moves by its length."""
        lengths = self.lengths if lengths is None else lengths
        length = term.function.pooled(term.matrix.row_norms(lengths))
        return (
            np.minimum(length, 1.0)
            if any(term.matrix is t.matrix for t in self.unscaled)
            else length
        )

    def legible(self, size: np.ndarray, multiple: np.ndarray | float) -> np.ndarray:
        """Sizes of the variables, cut to a multiple of what the problem's data call for.

        Without this, a point that has run away would have any error excused as its rounding.
        """
        unit = multiple / self.structure.scales
        if (size <= unit * self._size_of_constants).all():
            return size
        wanted = max(self._size_of_constants, self._size_of_costs)
        return np.minimum(size, unit * wanted) if wanted else size

    def has_run_away(self, rounding: float) -> bool:
        """Whether z lies so far out that the objective's `rounding` is its own doing.

        Offsets in the data take most of the digits, so a fit has then gone too far as soon as its
        rounding exceeds all that there was to gain.
        """
        z, terms = np.abs(self.z), self.structure.terms
        hides_all = rounding > sum(abs(term.function.value(term.offset)) for term in terms)
        multiple = LEGIBLE / self._cancellation if hides_all else LEGIBLE
        return bool((self.legible(z, multiple) < z).any())

    @cached_property
    def _size_of_constants(self) -> float:
        """The largest of scales ∘ z at which z would balance the constant of some row."""
        largest, unit = 0.0, 1 / self.structure.scales
        for term, _ in self._sample:
            if (offset := np.abs(term.offset) + term.function.asymptotic).any():
                norms = term.row_norms(unit)
                largest = max(largest, (offset / np.where(norms, norms, np.inf)).max())
        return largest

    @cached_property
    def _size_of_costs(self) -> float:
        """The largest of scales ∘ z to which a linear cost alone would drive a curved variable."""
        structure, curvature = self.structure, np.zeros(self.structure.width)
        for term in structure.terms:
            if term.function.quadratic and term.function.smooth:
                length, zeros = term.matrix.row_sizes(1 / structure.scales), np.zeros(term.height)
                slopes = term.function.slope_range(zeros, zeros, length)
                curvature += term.matrix.column_sizes(slopes)
        return float((np.abs(structure.linear) / np.where(curvature, curvature, np.inf)).max())

    def rounding(self, term: Term, vanishing: bool = False) -> np.ndarray:
        """The rounding error in each row.

        A variable that is zero at the optimum still carries the rounding of the rows that define
        it. `vanishing` allows for that, by taking no variable as smaller than its length.
        """
        size = np.maximum(np.abs(self.z), self._positive_lengths) if vanishing else np.abs(self.z)
        size = self.legible(size, LEGIBLE / self._cancellation)
        roundoff = term.roundoff(size, term.matrix.row_sizes(size) + np.abs(term.offset))
        offset = np.abs(term.offset)
        return roundoff + offset * (offset <= TRACE * self._unit(term)) if vanishing else roundoff

    @cached_property
    def _cancellation(self) -> np.ndarray:
        """By how much centring shrank each column, up to what leaves z one digit of room."""
        structure, removed = self.structure, np.zeros(self.structure.width)
        for term in structure.terms:
            if isinstance(term.matrix, Design) and term.matrix.removed is not None:
                removed += term.matrix.removed_squares(np.full(term.height, 1 / term.height))
        return np.minimum(1 + np.sqrt(removed) / structure.scales, LEGIBLE / _NEARBY)

    def columns(self, a: list[np.ndarray], *, ranges: bool, sampled: bool) -> Columns:
        """|A|ᵀ|a| + |q|: what is added up in each column of the optimality conditions.

        Multipliers that vanish at the optimum give no scale, so `ranges` adds how far each varies
        over its row's length. If `sampled`, large terms give only a few rows, for a lower bound.
        """
        structure = self.structure
        objective, constraints = np.abs(structure.linear), np.zeros(structure.width)
        curved = np.zeros(structure.width)
        parts = self._sample if sampled else [(term, EVERY) for term in structure.terms]
        for (term, rows), r, some in zip(parts, self.residuals, a, strict=True):
            function, r, some = term.function, r[rows], some[rows]
            size = np.abs(function.as_gradient(some))
            if ranges and not (function.constraint or term.function.polyhedral):
                moves = function.slope_range(r, some, self.rows(term))
                # A multiplier carries the rounding of the largest in its term.
                shared = np.minimum(moves, size.max())
                curved += self._column_sizes(term, moves - shared, sampled)
                size += shared
            if ranges:
                size += function.slope_range(r, some, np.zeros(len(r)))
            total = constraints if function.constraint else objective
            total += self._column_sizes(term, size, sampled)
        return Columns(
            objective, curved, constraints, self._column_unit, ranges, partial(self._blocks, a)
        )

    @cached_property
    def _column_unit(self) -> np.ndarray:
        """What makes columns comparable. Cones tie sizes together in ways that no matrix shows."""
        conic = any(term.function.conic for term in self.structure.terms)
        return 1 / np.maximum(self.lengths, TINY) if conic else self.structure.scales

    def _blocks(self, a: list[np.ndarray]) -> np.ndarray:
        """A label for each variable, which those share that active constraints tie together."""
        every, links = np.arange(self.structure.width), []
        for term, r, some in zip(self.structure.terms, self.residuals, a, strict=True):
            if not (term.function.constraint and some.any()):
                continue
            if not term.function.separable:
                links.append(term.matrix.column_sizes(np.ones(len(r)))[None])
            elif len(rows := np.flatnonzero(np.abs(r) <= self.rounding(term, vanishing=True))):
                links.append(term.matrix.take(rows).explicit(every))
        rows = sp.vstack([sp.csr_array((1, len(every))), *map(sp.csr_array, links)]) != 0
        return connected_components(sp.block_array([[None, rows.T], [rows, None]]))[1][every]

    @staticmethod
    def _column_sizes(term: Term, size: np.ndarray, sampled: bool) -> np.ndarray:
        sizes = term.matrix.column_sizes(size)
        if not sampled and isinstance(term.matrix, Design):
            sizes += np.sqrt(term.matrix.removed_squares(size**2))
        return sizes


@dataclass
class Columns:
    """The size of the terms in each column.

    Attributes:
        terms, constraints: those of the objective, and those of the constraints.
        curved: how far curvature moves the first over the rows' lengths.
        unit: what each column is divided by, to be compared with the others.
        blocks: gives a label for each variable, which is shared within an independent block.
    """

    terms: np.ndarray
    curved: np.ndarray
    constraints: np.ndarray
    unit: np.ndarray
    ranges: bool
    blocks: Callable[[], np.ndarray]

    @property
    def objective(self) -> np.ndarray:
        """The objective's terms anywhere within a length of the point."""
        return self.terms + self.curved

    @cached_property
    def summed(self) -> np.ndarray:
        """What the rounding of a column is relative to."""
        unit, objective, constraints = self.unit, self.terms, self.constraints
        if self.ranges:
            # Multipliers that vanish carry the rounding of the others, and no more than that: far
            # down a null direction, the lengths alone would excuse any slope.
            largest = (np.maximum(objective, constraints) / unit).max()
            objective = objective + np.minimum(self.curved, largest * unit)
        if not (constraints.any() and objective.any()):
            return objective + constraints
        sizes = objective / unit
        least = sizes.min(where=sizes > 0, initial=np.inf)
        if self.ranges:
            constraints = constraints + (objective == 0) * unit * min(largest, LEGIBLE * least)
        # Multipliers that cancel each other must not bury their block's objective in rounding.
        driving = np.full(len(unit), sizes.max())
        if (self.constraints > LEGIBLE * least * unit).any():
            labels = self.blocks()
            np.maximum.at(greatest := np.zeros(labels.max() + 1), labels, sizes)
            driving = np.where(greatest[labels] > 0, greatest[labels], driving)
        return objective + np.minimum(constraints, LEGIBLE * driving * unit)

    @property
    def cancelling(self) -> np.ndarray:
        """Where the constraints' multipliers are too large for their rounding to be excused."""
        return self.constraints > self.summed

    def driving(self, tol: float) -> np.ndarray:
        """What an error of `tol` is relative to.

        Redundant constraints may have multipliers of any size, which cancel. They count for no more
        than leaves half of tol's digits to the column's objective, or to the median column's.
        """
        objective, unit = self.objective, self.unit
        if not (self.constraints.any() and (objective > 0).any()):
            return objective + self.constraints
        sizes = np.sort((objective / unit)[objective > 0])
        usual = unit * sizes[(len(sizes) - 1) // 2]
        own = np.minimum(self.constraints, np.maximum(objective, usual) / tol**0.5)
        return np.where(objective > 0, objective, usual) + own


def _constants(term: Term, unit: np.ndarray) -> np.ndarray:
    """The size of each row's constant or, among bounds that share an offset, of what differs.

    A small constant, as in x ≥ 1e-8, stands for zero more often than for a small unit, and counts
    as `unit`. Bounds at three or more levels are data, however small.
    """
    matrix, offset = term.matrix, np.abs(term.offset)
    if not isinstance(matrix, Selection) or not matrix.scale.all():
        return np.maximum(offset, unit)
    levels = np.unique(offset / np.abs(matrix.scale))
    spread = (levels[-1] - levels[0]) * np.abs(matrix.scale)
    if len(levels) > 2 and (offset < unit).all():
        return spread
    return np.maximum(np.minimum(offset, spread) if len(levels) > 1 else offset, unit)


def _quartile(values: np.ndarray) -> float:
    """The lower quartile, which is near neither a chance coincidence nor the far bounds."""
    return float(np.sort(values)[len(values) // 4])


def _few(term: Term) -> tuple[Term, Rows]:
    """The term, or a few of its rows if a pass over all of them is worth avoiding."""
    f, matrix = term.function, term.matrix
    if not (f.separable and isinstance(matrix, Design)) or matrix.is_sparse:
        return term, EVERY
    if matrix.entries <= storage.SMALL or matrix.copies != f.block:
        return term, EVERY
    rows = matrix.few_rows
    return replace(
        term, function=f.take(rows), matrix=matrix.sample, offset=term.offset[rows]
    ), rows
