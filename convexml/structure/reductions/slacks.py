"""Eliminate slack and defined variables on the way in, and restore them on the way out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.functions import Pieces, Piecewise
from convexml.structure.affine import Affine, Entries, Product, added
from convexml.structure.core import ROUNDING
from convexml.structure.symbolic import Builder, SymbolicTerm


@dataclass(eq=False)
class _Rows:
    """function(rest + k ∘ u), for the variables u that are being eliminated."""

    function: Pieces
    rest: Affine
    k: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, term: SymbolicTerm, index: int) -> _Rows:
        assert term.function.pieces is not None
        parts = term.affine.parts
        rest = Affine(parts[:index] + parts[index + 1 :], term.affine.offset)
        return cls(term.function.pieces, rest, parts[index].scale, term.ids)


@dataclass(eq=False)
class Slack:
    """Variables u that enter just two rows each, and the objective linearly.

    Stationarity in u ties the second row's multiplier to the first's, a₂ = α + βa₁, so the two
    rows become one row of the same family.
    """

    columns: np.ndarray
    main: _Rows
    own: _Rows
    cost: np.ndarray

    def __post_init__(self) -> None:
        self.alpha, self.beta = -self.cost / self.own.k, -self.main.k / self.own.k
        first, second = self.main.function, self.own.function
        ends = (second.lo - self.alpha) / self.beta, (second.hi - self.alpha) / self.beta
        lo, hi = np.maximum(first.lo, np.minimum(*ends)), np.minimum(first.hi, np.maximum(*ends))
        # Adding zero turns −0 into 0.
        self.function = Piecewise(lo + 0.0, hi + 0.0, first.m + second.m * self.beta**2)

    def affine(self) -> Affine:
        """The argument of the one row."""
        shift = self.own.function.m * self.alpha * self.beta
        return added([self.main.rest, self.own.rest.scaled(self.beta)]).shifted(-shift)

    def restore(self, z: np.ndarray) -> None:
        """Set u to its best value."""
        first, second, both = self.main.function, self.own.function, self.function
        r1, r2 = self.main.rest.value(z), self.own.rest.value(z)
        r = r1 + self.beta * (r2 - second.m * self.alpha)
        a = np.clip(r / np.where(both.m > 0, both.m, np.inf), both.lo, both.hi)
        excess = r - both.m * a
        # The row whose interval stops a takes up the excess, and the other holds exactly.
        # Past a constraint, the feasible side's rule goes on, as the function's value does.
        upper = np.where(excess > 0, both.hi < np.inf, both.lo == -np.inf)
        stopped = np.where(upper, both.hi < first.hi, both.lo > first.lo)
        offset = self.main.rest.offset
        stopped &= np.abs(excess) > ROUNDING * (np.abs(r1 - offset) + np.abs(offset))
        from_main = (first.m * a - r1) / self.main.k
        from_own = (second.m * (self.alpha + self.beta * a) - r2) / self.own.k
        z[self.columns] = np.where(stopped, from_main, from_own) + 0.0

    def restore_multipliers(self, every: np.ndarray) -> None:
        """Set the multipliers of the rows that were folded away."""
        a, f = self.alpha + self.beta * every[self.main.ids], self.own.function
        every[self.own.ids] = np.clip(a, f.lo, f.hi)

    @property
    def ids(self) -> np.ndarray:
        """The numbers of the rows that were folded."""
        return np.concatenate([self.main.ids, self.own.ids])


@dataclass(eq=False)
class Definition:
    """Variables u that an equation defines, and which are replaced by that wherever they occur."""

    columns: np.ndarray
    main: _Rows
    cost: np.ndarray
    uses: list[tuple[SymbolicTerm, np.ndarray, np.ndarray]]

    def restore(self, z: np.ndarray) -> None:
        """Set u to what defines it."""
        z[self.columns] = -self.main.rest.value(z) / self.main.k

    def restore_multipliers(self, every: np.ndarray) -> None:
        """Set the equation's multiplier from stationarity in u."""
        total = self.cost.copy()
        for term, rows, scale in self.uses:
            total += np.bincount(
                rows, scale * term.function.as_gradient(every[term.ids]), len(total)
            )
        every[self.main.ids] = -total / self.main.k

    @property
    def ids(self) -> np.ndarray:
        """The numbers of the rows that were folded."""
        return self.main.ids


Fold = Slack | Definition


def fold(builder: Builder) -> list[Fold]:
    """Eliminate what can be from the draft, and return the steps in the order they were taken."""
    folds: list[Fold] = []
    for eliminate in (_fold_slack, _fold_definition):
        while len(folds) < 32 and (step := _first(builder, eliminate)) is not None:
            builder.linear[step.columns] = 0
            folds.append(step)
    return folds


def _first(builder: Builder, eliminate: Callable[..., Fold | None]) -> Fold | None:
    """Apply a rule to the first part that it fits: distinct variables that no product holds."""
    candidates = [
        (term, index)
        for term in builder.terms
        if term.function.pieces is not None and len(term.affine.parts) > 1
        for index, part in enumerate(term.affine.parts)
        if isinstance(part, Entries) and part.scale.all() and _may_be_distinct(part.columns)
    ]
    if not candidates:
        return None
    counts = np.zeros(builder.width)
    for part in (part for term in builder.terms for part in term.affine.parts):
        if isinstance(part, Product):
            counts[part.columns] = np.inf
        else:
            counts += np.bincount(part.columns, minlength=builder.width)
    for term, index in candidates:
        columns = term.affine.parts[index].columns
        row_of = np.full(builder.width, -1)
        row_of[columns] = np.arange(len(columns))
        if np.count_nonzero(row_of >= 0) < len(columns) or counts[columns].max() == np.inf:
            continue
        uses = [
            (other, j, row_of[part.columns])
            for other in builder.terms
            for j, part in enumerate(other.affine.parts)
            if (other is not term or j != index) and (row_of[part.columns] >= 0).any()
        ]
        if all(other is not term for other, _, _ in uses) and (
            step := eliminate(builder, term, index, uses)
        ):
            return step
    return None


def _may_be_distinct(columns: np.ndarray) -> bool:
    return len(columns) == 1 or columns[0] != columns[1]


Uses = list[tuple[SymbolicTerm, int, np.ndarray]]
"""Where else the variables occur: the term, its part, and the defining row of each entry or −1."""


def _fold_slack(builder: Builder, term: SymbolicTerm, index: int, uses: Uses) -> Slack | None:
    if len(uses) != 1 or uses[0][0].function.pieces is None:
        return None
    other, j, row_of = uses[0]
    rows = np.flatnonzero(row_of >= 0)
    if len(rows) != len(term.ids) or np.bincount(row_of[rows]).max() > 1:
        return None
    rows[row_of[rows]] = rows.copy()
    columns, own = term.affine.parts[index].columns, _Rows.of(other.take(rows), j)
    if not (own.k.all() and np.isfinite(own.rest.offset + term.affine.offset).all()):
        return None
    step = Slack(columns, _Rows.of(term, index), own, builder.linear[columns])
    # An empty interval means that the problem is unbounded, which is left for the solve to find.
    if (step.function.lo > step.function.hi).any() or not (affine := step.affine()).parts:
        return None
    builder.add_linear(own.rest, step.alpha)
    builder.constant -= 0.5 * float(own.function.m @ step.alpha**2)
    folded = SymbolicTerm(step.function, affine, term.ids, term.origins + other.origins, False)
    left = [other.take(np.flatnonzero(row_of < 0))] if len(rows) < len(row_of) else []
    builder.terms = [folded if t is term else t for t in builder.terms if t is not other] + left
    return step


def _fold_definition(
    builder: Builder, term: SymbolicTerm, index: int, uses: Uses
) -> Definition | None:
    main, columns = _Rows.of(term, index), term.affine.parts[index].columns
    is_equation = not main.function.patterns().any()
    dense = any(isinstance(part, Product) for part in main.rest.parts)
    if not (is_equation and dense) or len(uses) > 3 or any(rows.min() < 0 for _, _, rows in uses):
        return None
    if len({id(other) for other, _, _ in uses}) < len(uses):
        return None
    meaning = main.rest.scaled(-1 / main.k)
    step = Definition(columns, main, builder.linear[columns], [])
    builder.add_linear(meaning, step.cost)
    for other, j, rows in uses:
        parts, scale = other.affine.parts, other.affine.parts[j].scale
        step.uses.append((other, rows, scale))
        rest = Affine(parts[:j] + parts[j + 1 :], other.affine.offset)
        other.affine = added([rest, meaning.take(rows).scaled(scale)])
    builder.terms.remove(term)
    return step
