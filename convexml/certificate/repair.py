"""Turn approximate multipliers into ones that prove a bound: Σ Aᵀa + q = 0, within f*'s domain."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from convexml.certificate.scales import COLUMN_ROUNDING, EVERY, Rows, Scales
from convexml.errors import TooLargeError
from convexml.functions.base import worst_ratio
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import system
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

    def proposals(self, complementary: bool = False) -> Iterator[Proposal]:
        """At least one set of multipliers, the cheapest first.

        If `complementary` ones are wanted, a first try leaves the inactive rows as they are.
        """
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
        exact, held = False, [self._inactive(k) for k in range(len(a))] if complementary else []
        if any(rows.any() for rows in held):
            for moved, solved in self._by_least_change(a, pull, None, held):
                yield moved, structure.pull(moved), solved
        for moved, exact in self._by_least_change(a, pull, None):
            yield moved, structure.pull(moved), exact
            yield from self._by_own_cones(moved)
        if self.is_cancelling:
            # Constraints with no interior have multipliers of any size. The least are wanted.
            pairs = zip(structure.terms, a, strict=True)
            zeros = [
                t.function.clip(0 * some) if t.function.constraint else some for t, some in pairs
            ]
            for moved, solved in self._by_least_change(zeros, structure.pull(zeros), None):
                yield moved, structure.pull(moved), solved
        if self._vanishes():
            yield [np.zeros(len(some)) for some in a], 0 * pull, True
        yield a, pull, exact

    @cached_property
    def is_cancelling(self) -> bool:
        """Whether the hint's multipliers are so large that they mostly cancel each other."""
        columns = self.scales.columns(self.scales.hint, ranges=False, sampled=True)
        return bool(columns.cancelling.any())

    @cached_property
    def row_scales(self) -> list[np.ndarray]:
        return self.structure.row_scales(self.z)

    @cached_property
    def _allowed(self) -> float:
        """The gap that a change may cost, even where the objective is zero."""
        size = self.size or float(np.abs(self.structure.linear) @ self.structure.shares(self.z))
        return min(max(self.tol * size, 1e-100), 1e100)

    def _active_tol(self, k: int) -> np.ndarray:
        return 1e-2 * self.tol * self.row_scales[k]

    def _inactive(self, k: int) -> np.ndarray:
        """The polyhedral rows that are off their breakpoints, with multipliers that say so."""
        f, r, a = self.structure.terms[k].function, self.residuals[k], self.scales.hint[k]
        if not (f.pieces and f.polyhedral):
            return np.zeros(len(r), bool)
        return (np.abs(r) > self._active_tol(k)) & (f.gap(r, a, 0 * r) == 0)

    def _vanishes(self) -> bool:
        """Whether multipliers of zero are feasible, and the objective is as good as zero."""
        pairs = list(zip(self.structure.terms, self.row_scales, strict=True))
        if self.structure.linear.any() or any(t.function.clip(0 * r).any() for t, r in pairs):
            return False
        usual = sum(abs(t.function.value(side * r)) for t, r in pairs for side in (1, -1))
        return self.size <= self.tol * usual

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
        balanced = [(a, True)] if small else self._by_least_change(a, pull, np.flatnonzero(bare))
        for moved, exact in balanced:
            moved, others = list(moved), [k for k in range(len(terms)) if k not in own]
            rest = structure.pull(moved, others)
            # An active row moves for free, a smooth one to second order, the rest to first.
            active = _active(terms, own, self.residuals)
            turns = sorted(((k, EVERY) for k in own), key=lambda e: not terms[e[0]].function.smooth)
            absorb(terms, moved, rest + self._own_pull(moved, own), [*active, *turns])
            scalings = (t.function.dual_scaling(x) for t, x in zip(terms, moved, strict=True))
            scaling = 1.0 if structure.linear.any() else min(scalings)
            moved = [scaling * some for some in moved]
            clipped = [t.function.clip(some) for t, some in zip(terms, moved, strict=True)]
            if all(np.array_equal(moved[k], clipped[k]) for k in others):
                yield clipped, scaling * rest + self._own_pull(clipped, own), exact
            else:
                yield clipped, structure.pull(clipped), exact

    def _by_own_cones(self, a: Multipliers) -> Iterator[Proposal]:
        """Let the two bounds of a matrix, as in 0 ⪯ X ⪯ I, each take up one sign of its pull."""
        structure, a = self.structure, list(a)
        cones = [(k, t) for k, t in enumerate(structure.terms) if t.function.of_matrices]
        own = [(k, t.function, A) for k, t in cones if isinstance(A := t.matrix, Selection)]
        if len(own) > 1 and all(A.scale.all() for _, _, A in own):
            for k, function, A in own:
                a[k] = function.clip(a[k] - structure.pull(a)[A.columns] / A.scale)
            yield a, structure.pull(a), True

    def _own_pull(self, a: Multipliers, own: list[int]) -> np.ndarray:
        return sum(self.structure.terms[k].matrix.rmatvec(a[k]) for k in own)  # type: ignore[return-value]

    def _by_least_change(
        self,
        a: Multipliers,
        pull: np.ndarray,
        free: np.ndarray | None,
        held: Sequence[np.ndarray] = (),
    ) -> Iterator[tuple[Multipliers, bool]]:
        """Cancel the pull on the `free` columns: with a few rows of tall terms, then with all."""
        count = self.structure.width if free is None else len(free)
        few = [self._cheapest_rows(k, a[k], count) for k in range(len(a))]
        every: list[Rows] = [EVERY] * len(a)
        for rows in [few, every] if any(r is not EVERY for r in few) else [every]:
            try:
                yield self._least_change(a, pull, rows, free, held)
            except TooLargeError, np.linalg.LinAlgError:
                return
            if clock.is_late():
                return

    def _covariance(self, term: Term, k: int, rows: Rows, a: np.ndarray) -> Curvature:
        active_tol = self._active_tol(k)[rows]
        return term.function.covariance(self.residuals[k][rows], a, active_tol, self._allowed)

    def _cheapest_rows(self, k: int, a: np.ndarray, columns: int) -> Rows:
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
        held: Sequence[np.ndarray],
    ) -> tuple[Multipliers, bool]:
        """The least ‖Δa / σ‖ with Σ Aᵀ(a + Δa) + q = 0. A row that meets its end stays there."""
        whole = self.structure.terms
        terms = [t if isinstance(r, slice) else t.take(r) for t, r in zip(whole, rows, strict=True)]
        a = [some[r] for some, r in zip(start, rows, strict=True)]
        covariances = [self._covariance(term, k, rows[k], a[k]) for k, term in enumerate(terms)]
        for covariance, still, picked in zip(covariances, held, rows, strict=False):
            if type(covariance) is Diagonal:
                covariance.weights[still[picked]] = 0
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
            step, exact, froze = factor.solve(pull, np.zeros(0))[0], factor.exact, False
            for k, (term, covariance) in enumerate(zip(terms, covariances, strict=True)):
                wanted = a[k] + term.function.response(covariance, term.matrix.matvec(step))
                old, a[k] = a[k], term.function.clip(wanted)
                change = term.function.as_gradient(a[k] - old)
                if narrow is None:
                    pull += term.matrix.rmatvec(change)
                else:
                    pull[free] += narrow[k] @ change
                if type(covariance) is Diagonal and (over := wanted != a[k]).any():
                    covariance.weights[over], froze = 0, True
            before, residual = residual, self._residual(counted * pull)
            # The test adds up afresh, so most of the allowance is left for the rounding of that.
            if residual <= ROUNDING or clock.is_late() or (residual > 0.5 * before and not froze):
                break
            factor = None if froze else factor
        result = [some.copy() for some in start]
        for all_rows, picked, some in zip(result, rows, a, strict=True):
            all_rows[picked] = some
        return result, exact


def completed(structure: Structure, given: Hints, residuals: list[np.ndarray]) -> Multipliers:
    """Multipliers for the terms that have none. An active row takes up its variable's pull."""
    a, terms = structure.completed(given, residuals), structure.terms
    missing = [k for k, term in enumerate(terms) if given[k] is None and is_own(term)]
    if active := _active(terms, missing, residuals):
        absorb(terms, a, structure.pull(a), active)
    return a


def _active(terms: list[Term], some: list[int], r: list[np.ndarray]) -> list[tuple[int, Rows]]:
    """The rows of some terms that lie exactly on a breakpoint."""
    return [(k, np.flatnonzero(r[k] == 0)) for k in some if not terms[k].function.smooth]


def is_own(term: Term) -> bool:
    """Whether each row of the term belongs to one variable, whose pull it can take up."""
    matrix = term.matrix
    if not isinstance(matrix, Selection) or term.function.flattens:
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
