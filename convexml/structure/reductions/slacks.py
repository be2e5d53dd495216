"""Eliminate slack and defined variables on the way in, and restore them on the way out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.functions import Piecewise
from convexml.structure.affine import Affine, Part, added
from convexml.structure.core import ROUNDING
from convexml.structure.reductions.base import Elimination
from convexml.structure.symbolic import Builder, SymbolicTerm

Uses = list[tuple[SymbolicTerm, Part, np.ndarray]]
"""Where else some variables occur: the term, its part, and the defining row of each entry or −1."""


class _Rows:
    """function(rest + k ∘ u), for the variables u of one part of a term."""

    def __init__(self, term: SymbolicTerm, part: Part) -> None:
        assert term.function.pieces is not None
        self.function, self.ids = term.function.pieces, term.ids
        self.rest, self.k = term.affine.without(part), part.scale


@dataclass(eq=False)
class Slack(Elimination):
    """Variables u that enter just two rows each, and the objective linearly.

    Stationarity in u ties the second row's multiplier to the first's, a₂ = α + βa₁, so the two
    rows become one row of the same family.
    """

    columns: np.ndarray
    main: _Rows
    own: _Rows
    cost: np.ndarray

    def __post_init__(self) -> None:
        self.ids = np.concatenate([self.main.ids, self.own.ids])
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

    def best(self, z: np.ndarray) -> np.ndarray:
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
        return np.where(stopped, from_main, from_own) + 0.0

    def invert_multipliers(self, every: np.ndarray) -> None:
        a, f = self.alpha + self.beta * every[self.main.ids], self.own.function
        every[self.own.ids] = np.clip(a, f.lo, f.hi)


@dataclass(eq=False)
class Definition(Elimination):
    """Variables u that an equation defines, and which are replaced by that wherever they occur."""

    columns: np.ndarray
    ids: np.ndarray
    main: _Rows
    cost: np.ndarray
    uses: Uses

    def best(self, z: np.ndarray) -> np.ndarray:
        return -self.main.rest.value(z) / self.main.k

    def invert_multipliers(self, every: np.ndarray) -> None:
        # The equation's multiplier follows from stationarity in u.
        total = self.cost.copy()
        for term, part, rows in self.uses:
            gradient = term.function.as_gradient(every[term.ids])
            total += np.bincount(rows, part.rmatvec(gradient), len(total))
        every[self.ids] = -total / self.main.k


def fold(builder: Builder) -> list[Elimination]:
    """Eliminate what can be, and return the steps in the order in which they were taken."""
    folds: list[Elimination] = []
    for eliminate in (_fold_slack, _fold_definition):
        while len(folds) < 32 and (step := _first(builder, eliminate)) is not None:
            builder.linear[step.columns] = 0
            folds.append(step)
    return folds


def _first(builder: Builder, eliminate: Callable[..., Elimination | None]) -> Elimination | None:
    """Apply a rule to the first part that it fits: distinct variables that no product holds."""
    parts = [(term, part) for term in builder.terms for part in term.affine.parts]
    in_product = np.zeros(builder.width, bool)
    for _, part in parts:
        if not part.is_selection:
            in_product[part.columns] = True
    for term, part in parts:
        if len(term.affine.parts) == 1 or term.function.pieces is None:
            continue
        if in_product[part.columns].any() or not part.is_invertible:
            continue
        row_of = np.full(builder.width, -1)
        row_of[part.columns] = np.arange(len(part.columns))
        others = ((t, p, row_of[p.columns]) for t, p in parts if t is not term or p is not part)
        uses = [use for use in others if use[2].max() >= 0]
        if all(use[0] is not term for use in uses) and (
            step := eliminate(builder, term, part, uses)
        ):
            return step
    return None


def _fold_slack(builder: Builder, term: SymbolicTerm, part: Part, uses: Uses) -> Slack | None:
    if len(uses) != 1 or uses[0][0].function.pieces is None:
        return None
    other, use, row_of = uses[0]
    rows = np.flatnonzero(row_of >= 0)
    if len(rows) != len(term.ids) or np.bincount(row_of[rows]).max() > 1:
        return None
    rows[row_of[rows]] = rows.copy()
    matched = other.take(rows)
    own = _Rows(matched, matched.affine.parts[other.affine.parts.index(use)])
    if not (own.k.all() and np.isfinite(own.rest.offset + term.affine.offset).all()):
        return None
    step = Slack(part.columns, _Rows(term, part), own, builder.linear[part.columns])
    # An empty interval means that the problem is unbounded, which is left for the solve to find.
    if (step.function.lo > step.function.hi).any() or not (affine := step.affine()).parts:
        return None
    builder.add_linear(own.rest, step.alpha)
    builder.constant -= 0.5 * (own.function.m @ step.alpha**2).item()
    folded = SymbolicTerm(step.function, affine, term.ids, term.origins + other.origins, False)
    left = [other.take(np.flatnonzero(row_of < 0))] if len(rows) < len(row_of) else []
    builder.terms = [folded if t is term else t for t in builder.terms if t is not other] + left
    return step


def _fold_definition(
    builder: Builder, term: SymbolicTerm, part: Part, uses: Uses
) -> Definition | None:
    main = _Rows(term, part)
    is_equation = not main.function.patterns().any()
    dense = not all(other.is_selection for other in main.rest.parts)
    if not (is_equation and dense) or len(uses) > 3 or any(rows.min() < 0 for _, _, rows in uses):
        return None
    if len({id(other) for other, _, _ in uses}) < len(uses):
        return None
    meaning = main.rest.scaled(-1 / main.k)
    step = Definition(part.columns, term.ids, main, builder.linear[part.columns], uses)
    builder.add_linear(meaning, step.cost)
    for other, use, rows in uses:
        other.affine = added([other.affine.without(use), meaning.take(rows).scaled(use.scale)])
    builder.terms.remove(term)
    return step
