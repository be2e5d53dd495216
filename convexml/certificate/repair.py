"""Turn approximate multipliers into ones that prove a bound: Σ Aᵀa + q = 0, within f*'s domain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.certificate.scales import COLUMN_ROUNDING, EVERY, Rows, Scales
from convexml.errors import TooLargeError
from convexml.functions.base import worst_ratio
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import Factor, system
from convexml.linalg.operators import Design, Selection
from convexml.runtime import clock
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import ROUNDING

_ROUNDS = 12
_BUDGET = 1e11
_MANY_COLUMNS = 150

Multipliers = list[np.ndarray]

Proposal = tuple[Multipliers, np.ndarray, bool]
"""Multipliers, their Σ Aᵀa + q, and whether an exact factorisation has done its best on that."""


class Repair:
    """The multipliers near a point's hint, where the gap allowed is `tol` · `size`.

    This only proposes. Whatever it gives is tested afterwards.
    """

    def __init__(self, scales: Scales, size: float, tol: float) -> None:
        self.scales, self.size, self.tol = scales, size, tol
        self.structure, self.z, self.residuals = scales.structure, scales.z, scales.residuals

    def candidates(self) -> Iterator[Proposal]:
        """At least one set of multipliers, the cheapest first."""
        structure, a = self.structure, self.scales.hint
        pull = structure.pull(a)
        self._columns = self.scales.columns(a, ranges=False, sampled=True).summed
        if tried := self._residual(pull) <= COLUMN_ROUNDING:
            yield a, pull, True
        if structure.width > _MANY_COLUMNS:
            yield from self._by_own_rows(a, pull)
        self._columns = self.scales.columns(a, ranges=True, sampled=True).summed
        if not tried and self._residual(pull) <= COLUMN_ROUNDING:
            yield a, pull, True
        exact = False
        for moved, exact in self._by_least_change(a, pull, None):
            yield moved, structure.pull(moved), exact
        if self.scales.columns(a, ranges=False, sampled=True).cancelling.any():
            # Constraints with no interior have multipliers of any size. The least are wanted.
            pairs = zip(structure.terms, a, strict=True)
            zeros = [
                t.function.clip(0 * some) if t.function.constraint else some for t, some in pairs
            ]
            for moved, solved in self._by_least_change(zeros, structure.pull(zeros), None):
                yield moved, structure.pull(moved), solved
        if self._zero_is_feasible and self.size <= self.tol * self._size_at_reach:
            yield [np.zeros(len(some)) for some in a], 0 * pull, True
        yield a, pull, exact

    @cached_property
    def row_scales(self) -> list[np.ndarray]:
        return self.structure.row_scales(self.z)

    @cached_property
    def weight(self) -> float:
        """The size against which multipliers are weighed, even where the objective is zero."""
        return self.size or float(np.abs(self.structure.linear) @ self.structure.shares(self.z))

    @property
    def _zero_is_feasible(self) -> bool:
        zeros = (term.function.clip(np.zeros(term.height)) for term in self.structure.terms)
        return not (self.structure.linear.any() or any(zero.any() for zero in zeros))

    @property
    def _size_at_reach(self) -> float:
        pairs = zip(self.structure.terms, self.row_scales, strict=True)
        return sum(
            abs(t.function.value(side * row_scale)) for t, row_scale in pairs for side in (1, -1)
        )

    def _residual(self, pull: np.ndarray) -> float:
        return worst_ratio(np.abs(pull), self._columns)

    def _by_own_rows(self, a: Multipliers, pull: np.ndarray) -> Iterator[Proposal]:
        """Let penalties and bounds take up their own columns' pull, which needs no large solve."""
        structure, terms = self.structure, self.structure.terms
        own = [k for k, term in enumerate(terms) if is_own(term)]
        bare = np.ones(structure.width, bool)
        for k in own:
            bare[terms[k].matrix.columns] = False
        if not own or np.count_nonzero(bare) > max(_MANY_COLUMNS, 0.5 * len(bare)):
            return
        small = self._residual(bare * pull) <= COLUMN_ROUNDING
        settled = [(a, True)] if small else self._by_least_change(a, pull, np.flatnonzero(bare))
        for moved, exact in settled:
            moved, others = list(moved), [k for k in range(len(terms)) if k not in own]
            rest = structure.pull(moved, others)
            # A row on its kink moves for free, a smooth one to second order, the rest to first.
            kinked = [k for k in own if not terms[k].function.smooth]
            on_kinks = [(k, np.flatnonzero(self.residuals[k] == 0)) for k in kinked]
            turns = sorted(((k, EVERY) for k in own), key=lambda e: not terms[e[0]].function.smooth)
            absorb(terms, moved, rest + self._own_pull(moved, own), [*on_kinks, *turns])
            pairs = zip(terms, moved, strict=True)
            room = (
                1.0 if structure.linear.any() else min(t.function.dual_scaling(x) for t, x in pairs)
            )
            moved = [room * some for some in moved]
            clipped = [t.function.clip(some) for t, some in zip(terms, moved, strict=True)]
            if all(np.array_equal(moved[k], clipped[k]) for k in others):
                yield clipped, room * rest + self._own_pull(clipped, own), exact
            else:
                yield clipped, structure.pull(clipped), exact

    def _own_pull(self, a: Multipliers, own: list[int]) -> np.ndarray:
        return sum(self.structure.terms[k].matrix.rmatvec(a[k]) for k in own)  # type: ignore[return-value]

    def _by_least_change(
        self, a: Multipliers, pull: np.ndarray, free: np.ndarray | None
    ) -> Iterator[tuple[Multipliers, bool]]:
        """Cancel the pull on the `free` columns: with a few rows of tall terms, then with all."""
        count = self.structure.width if free is None else len(free)
        few = [self._most_willing(k, a[k], count) for k in range(len(a))]
        every: list[Rows] = [EVERY] * len(a)
        for rows in [few, every] if any(r is not EVERY for r in few) else [every]:
            try:
                yield self._least_change(a, pull, rows, free)
            except (TooLargeError, np.linalg.LinAlgError):
                return
            if clock.is_late():
                return

    def _covariance(self, term: Term, k: int, rows: Rows, a: np.ndarray) -> Curvature:
        active_tol, allowed = (
            1e-2 * self.tol * self.row_scales[k][rows],
            max(self.tol * self.weight, 1e-100),
        )
        return term.function.covariance(self.residuals[k][rows], a, active_tol, allowed)

    def _most_willing(self, k: int, a: np.ndarray, columns: int) -> Rows:
        term = self.structure.terms[k]
        if not (isinstance(term.matrix, Design) and term.matrix.is_large):
            return EVERY
        rows = term.sample(max(2000, 20 * columns // term.function.block))
        if rows is None or term.function.smooth:
            return EVERY if rows is None else rows
        covariance = self._covariance(term, k, EVERY, a)
        assert isinstance(covariance, Diagonal)
        return np.sort(np.argpartition(covariance.weights, -len(rows))[-len(rows) :])

    def _least_change(
        self,
        start: Multipliers,
        pull: np.ndarray,
        rows: list[Rows],
        free: np.ndarray | None,
    ) -> tuple[Multipliers, bool]:
        """The least ‖Δa / σ‖ with Σ Aᵀ(a + Δa) + q = 0. A row that meets its end stays there."""
        whole = self.structure.terms
        terms = [t if isinstance(r, slice) else t.take(r) for t, r in zip(whole, rows, strict=True)]
        a = [some[r] for some, r in zip(start, rows, strict=True)]
        covariances = [self._covariance(term, k, rows[k], a[k]) for k, term in enumerate(terms)]
        matrices = [term.matrix for term in terms]
        equations = system(matrices, covariances, [], self.structure.width, free, _BUDGET)
        # A few columns of wide data are far cheaper than a pass over it.
        few = free is not None and 100 * len(free) < self.structure.width
        narrow = [matrix.explicit(equations.free).T for matrix in matrices] if few else None
        counted = np.zeros(len(pull))
        counted[equations.free] = 1
        factor, pull, residual = None, pull.copy(), np.inf
        for _ in range(_ROUNDS):
            factor = factor or equations.factor(covariances)
            move = _Move.of(terms, covariances, a, factor, pull)
            for k, (term, old, new) in enumerate(zip(terms, a, move.clipped, strict=True)):
                change = term.function.as_gradient(new - old)
                if narrow is None:
                    pull += term.matrix.rmatvec(change)
                else:
                    pull[free] += narrow[k] @ change
            a, before, exact = move.clipped, residual, factor.exact
            # The test adds up afresh, so most of the allowance is left for the rounding of that.
            if (residual := self._residual(counted * pull)) <= ROUNDING or clock.is_late():
                break
            if move.freeze(covariances):
                factor = None
            elif residual > 0.5 * before:
                break
        result = [
            some if isinstance(r, slice) else some.copy()
            for some, r in zip(start, rows, strict=True)
        ]
        for k, r in enumerate(rows):
            if isinstance(r, slice):
                result[k] = a[k]
            else:
                result[k][r] = a[k]
        return result, exact


@dataclass
class _Move:
    """The multipliers that one solve asks for, and those after clipping."""

    wanted: Multipliers
    clipped: Multipliers

    @classmethod
    def of(
        cls,
        terms: list[Term],
        covariances: list[Curvature],
        a: Multipliers,
        factor: Factor,
        pull: np.ndarray,
    ) -> _Move:
        step = factor.solve(pull, np.zeros(0))[0]
        wanted = [
            some + term.function.response(covariance, term.matrix.matvec(step))
            for term, covariance, some in zip(terms, covariances, a, strict=True)
        ]
        return cls(wanted, [t.function.clip(some) for t, some in zip(terms, wanted, strict=True)])

    def freeze(self, covariances: list[Curvature]) -> bool:
        """Take the give from the rows that were clipped, and say whether there were any."""
        changed = False
        for covariance, wanted, clipped in zip(covariances, self.wanted, self.clipped, strict=True):
            if type(covariance) is Diagonal and (over := wanted != clipped).any():
                covariance.weights[over], changed = 0, True
        return changed


def completed(structure: Structure, given: Hints, residuals: list[np.ndarray]) -> Multipliers:
    """Multipliers for the terms that have none. A variable on its kink takes up its own pull."""
    a, terms = structure.completed(given, residuals), structure.terms
    open_ = [
        k for k, t in enumerate(terms) if given[k] is None and is_own(t) and not t.function.smooth
    ]
    if open_:
        on_kinks = [(k, np.flatnonzero(residuals[k] == 0)) for k in open_]
        absorb(terms, a, structure.pull(a), on_kinks)
    return a


def is_own(term: Term) -> bool:
    """Whether each row of the term belongs to one variable, whose pull it can take up."""
    matrix = term.matrix
    if not isinstance(matrix, Selection) or term.function.asymptotic:
        return False
    return term.function.slopes(term.height).independent and bool(matrix.scale.all())


def absorb(
    terms: list[Term],
    a: Multipliers,
    pull: np.ndarray,
    turns: Sequence[tuple[int, Rows]],
) -> None:
    """Move `pull` into the multipliers of rows that each read one variable, in place.

    Each turn names a term and some of its rows, which take what their intervals allow. What is
    then left goes in unclipped.
    """
    for clipped, order in ((True, turns), (False, turns[::-1])):
        for k, rows in order:
            matrix, function = terms[k].matrix, terms[k].function
            if clipped and not function.separable:
                continue
            assert isinstance(matrix, Selection)
            columns, scale = matrix.columns[rows], matrix.scale[rows]
            shared = np.bincount(columns, minlength=len(pull))[columns]
            new = a[k].copy()
            new[rows] -= pull[columns] / (scale * shared)
            if clipped:
                new[rows] = function.clip(new)[rows]
            pull += matrix.rmatvec(new - a[k])
            if not clipped:
                pull[columns] = 0
            a[k] = new
