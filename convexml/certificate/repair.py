"""Turn approximate multipliers into ones that prove a bound: Σ Aᵀa + q = 0, within f*'s domain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.errors import TooLargeError
from convexml.structure import Design, Selection, Structure, Term
from convexml.structure.curvature import Curvature, Diagonal
from convexml.structure.functions import Piecewise, Quadratic
from convexml.systems import Factor, clock, system
from convexml.systems.base import REGULARISED

ROUNDING = 2e-14
"""A residual this small is exactly zero for data within rounding of the user's."""

_ROUNDS = 12
_BUDGET = 1e11
_MANY_COLUMNS = 150
_EVERY = slice(None)

Multipliers = list[np.ndarray]


class Repair:
    """The multipliers of a structure near the point z, where the gap allowed is `tol` · `size`."""

    def __init__(self, structure: Structure, z: np.ndarray, tol: float) -> None:
        self.structure, self.z, self.tol = structure, z, tol
        self.residuals = structure.residuals(z)
        self.value, self.size = structure.measure(z, self.residuals)
        self.reaches = structure.reaches(z)
        # The size against which multipliers are weighed, even where the objective is zero.
        self.weight = self.size or float(np.abs(structure.linear) @ structure.shares(z))

    def candidates(self, a: Multipliers) -> Iterator[tuple[Multipliers, float]]:
        """Multipliers near `a`, each with how far it is from feasible, the cheapest first."""
        structure = self.structure
        pull = structure.pull(a)
        self._pull_size = structure.pull_size(a) + self._least_pull
        if (residual := self._residual(pull)) <= ROUNDING:
            yield a, residual
        if self._zero_is_feasible and self.size <= self.tol * self._size_at_reach:
            yield [np.zeros(len(some)) for some in a], 0.0
        if structure.width > _MANY_COLUMNS:
            yield from self._by_own_rows(a, pull)
        yield from self._by_least_change(a, pull, None)
        yield a, min(1.0, REGULARISED * residual)

    def without_traces(self, a: Multipliers) -> Multipliers:
        """`a`, with zeros for what is only rounding. A zero objective allows no gap at all."""
        pairs = zip(a, self.reaches, strict=True)
        return [some * (np.abs(some) * reach > ROUNDING * self.weight) for some, reach in pairs]

    def unreadable(self, a: Multipliers) -> float:
        """1 if so much of the objective is lost to rounding that `a` proves nothing, else 0.

        Far down a ray, a pull that is only rounding is multiplied by a z that is enormous.
        """
        lost = 1e-16 * float((self._pull_size - self._least_pull) @ np.abs(self.z))
        # A sum of losses cannot run away downwards, so it is given more room.
        allowed = 1e-2 if self.value >= self.structure.constant else 1e-5
        if lost <= allowed * self.size:
            return 0.0
        # Zero multipliers need no pull, but far out a quadratic form is itself only rounding.
        forms = any(isinstance(term.function, Quadratic) for term in self.structure.terms)
        return float(any(map(np.any, a)) or (forms and self.structure.is_far_out(self.z, 1e4)))

    @cached_property
    def _least_pull(self) -> np.ndarray:
        """Against this, a pull is negligible even in a column where no multiplier is at work."""
        return 1e-3 * self.weight / self.structure.shares(self.z) + 1e-300

    @property
    def _zero_is_feasible(self) -> bool:
        zeros = (term.function.clip(np.zeros(term.height)) for term in self.structure.terms)
        return not (self.structure.linear.any() or any(zero.any() for zero in zeros))

    @property
    def _size_at_reach(self) -> float:
        pairs = zip(self.structure.terms, self.reaches, strict=True)
        return sum(abs(t.function.value(side * reach)) for t, reach in pairs for side in (1, -1))

    def _residual(self, pull: np.ndarray) -> float:
        return float((np.abs(pull) / self._pull_size).max())

    def _by_own_rows(self, a: Multipliers, pull: np.ndarray) -> Iterator[tuple[Multipliers, float]]:
        """Let penalties and bounds take up their own columns' pull, which needs no large solve."""
        terms = self.structure.terms
        own = [k for k, term in enumerate(terms) if is_own(term)]
        bare = np.ones(self.structure.width, bool)
        for k in own:
            bare[terms[k].matrix.columns] = False
        if not own or np.count_nonzero(bare) > max(_MANY_COLUMNS, 0.5 * len(bare)):
            return
        error = self._residual(bare * pull)
        # One column alone is never ill conditioned, so a small pull on it is a small error.
        small = error <= (1e-10 if np.count_nonzero(bare) == 1 else ROUNDING)
        settled = [(a, error)] if small else self._by_least_change(a, pull, np.flatnonzero(bare))
        for moved, error in settled:
            moved, left = list(moved), pull.copy() if moved is a else self.structure.pull(moved)
            # A row on its kink moves for free, a smooth one to second order, the rest to first.
            kinked = [k for k in own if not terms[k].function.smooth]
            on_kinks = [(k, np.flatnonzero(self.residuals[k] == 0)) for k in kinked]
            rest = sorted(((k, _EVERY) for k in own), key=lambda e: not terms[e[0]].function.smooth)
            absorb(terms, moved, left, [*on_kinks, *rest])
            room = (
                1.0
                if self.structure.linear.any()
                else min(term.function.room(some) for term, some in zip(terms, moved, strict=True))
            )
            scaled = [room * some for some in moved]
            clipped = [t.function.clip(some) for t, some in zip(terms, scaled, strict=True)]
            yield clipped, max(error, self._spill(scaled, clipped, self.reaches))

    def _spill(self, wanted: Multipliers, clipped: Multipliers, reaches: Multipliers) -> float:
        """By how much clipping can have moved the bound."""
        triples = zip(wanted, clipped, reaches, strict=True)
        total = sum(np.abs(a - b) @ reach for a, b, reach in triples if a is not b)
        return float(total / self.weight) if total and self.weight else float(total > 0)

    def _by_least_change(
        self, a: Multipliers, pull: np.ndarray, free: np.ndarray | None
    ) -> Iterator[tuple[Multipliers, float]]:
        """Cancel the pull on the `free` columns: with a few rows of tall terms, then with all."""
        count = self.structure.width if free is None else len(free)
        few = [self._most_willing(k, a[k], count) for k in range(len(a))]
        every: list[np.ndarray | slice] = [_EVERY] * len(a)
        for rows in [few, every] if any(r is not _EVERY for r in few) else [every]:
            try:
                yield self._least_change(a, pull, rows, free)
            except (TooLargeError, np.linalg.LinAlgError):
                return
            if clock.is_late():
                return

    def _give(self, term: Term, k: int, rows: np.ndarray | slice, a: np.ndarray) -> Curvature:
        slop, allowed = 1e-2 * self.tol * self.reaches[k][rows], max(self.tol * self.weight, 1e-100)
        return term.function.give(self.residuals[k][rows], a, slop, allowed)

    def _most_willing(self, k: int, a: np.ndarray, columns: int) -> np.ndarray | slice:
        term = self.structure.terms[k]
        if not (isinstance(term.matrix, Design) and term.matrix.is_large):
            return _EVERY
        rows = term.sample(max(2000, 20 * columns // term.function.block))
        if rows is None or term.function.smooth:
            return _EVERY if rows is None else rows
        give = self._give(term, k, _EVERY, a)
        assert isinstance(give, Diagonal)
        return np.sort(np.argpartition(give.weights, -len(rows))[-len(rows) :])

    def _least_change(
        self,
        start: Multipliers,
        pull: np.ndarray,
        rows: list[np.ndarray | slice],
        free: np.ndarray | None,
    ) -> tuple[Multipliers, float]:
        """The least ‖Δa / σ‖ with Σ Aᵀ(a + Δa) + q = 0. A row that meets its end stays there."""
        whole = self.structure.terms
        terms = [t if isinstance(r, slice) else t.take(r) for t, r in zip(whole, rows, strict=True)]
        a = [some[r] for some, r in zip(start, rows, strict=True)]
        reaches = [some[r] for some, r in zip(self.reaches, rows, strict=True)]
        gives = [self._give(term, k, rows[k], a[k]) for k, term in enumerate(terms)]
        matrices = [term.matrix for term in terms]
        equations = system(matrices, gives, [], self.structure.width, free, _BUDGET)
        counted = np.zeros(len(pull))
        counted[equations.free] = 1
        factor, pull, residual = None, pull.copy(), np.inf
        for _ in range(_ROUNDS):
            factor = factor or equations.factor(gives)
            move = _Move.of(terms, gives, a, factor, pull)
            for term, old, new in zip(terms, a, move.clipped, strict=True):
                pull += term.matrix.transposed(term.function.force(new - old))
            a, before, hidden = move.clipped, residual, factor.hidden
            spill, residual = self._spill(move.wanted, a, reaches), self._residual(counted * pull)
            if (residual <= ROUNDING and spill <= 1e-3 * self.tol) or clock.is_late():
                break
            if move.freeze(gives):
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
        return result, max(spill, min(1.0, hidden * residual))


@dataclass
class _Move:
    """The multipliers that one solve asks for, and those after clipping."""

    wanted: Multipliers
    clipped: Multipliers

    @classmethod
    def of(
        cls,
        terms: list[Term],
        gives: list[Curvature],
        a: Multipliers,
        factor: Factor,
        pull: np.ndarray,
    ) -> _Move:
        step = factor.solve(pull, np.zeros(0))[0]
        wanted = [
            some + term.function.response(give, term.matrix.times(step))
            for term, give, some in zip(terms, gives, a, strict=True)
        ]
        return cls(wanted, [t.function.clip(some) for t, some in zip(terms, wanted, strict=True)])

    def freeze(self, gives: list[Curvature]) -> bool:
        """Take the give from the rows that were clipped, and say whether there were any."""
        changed = False
        for give, wanted, clipped in zip(gives, self.wanted, self.clipped, strict=True):
            if type(give) is Diagonal and (over := wanted != clipped).any():
                give.weights[over], changed = 0, True
        return changed


def is_own(term: Term) -> bool:
    """Whether each row of the term belongs to one variable, whose pull it can take up."""
    matrix = term.matrix
    if not isinstance(matrix, Selection) or isinstance(term.function, Quadratic):
        return False
    return not term.function.asymptotic and bool(matrix.scale.all())


def absorb(
    terms: list[Term],
    a: Multipliers,
    pull: np.ndarray,
    turns: Sequence[tuple[int, np.ndarray | slice]],
) -> None:
    """Move `pull` into the multipliers of rows that each read one variable, in place.

    Each turn names a term and some of its rows, which take what their intervals allow. What is
    then left goes in unclipped.
    """
    for clipped, order in ((True, turns), (False, turns[::-1])):
        for k, rows in order:
            matrix, function = terms[k].matrix, terms[k].function
            if clipped and not isinstance(function, Piecewise):
                continue
            assert isinstance(matrix, Selection)
            columns, scale = matrix.columns[rows], matrix.scale[rows]
            shared = np.bincount(columns, minlength=len(pull))[columns]
            new = a[k].copy()
            new[rows] -= pull[columns] / (scale * shared)
            if clipped:
                new[rows] = function.clip(new)[rows]
            pull += matrix.transposed(new - a[k])
            if not clipped:
                pull[columns] = 0
            a[k] = new
