"""The Karush-Kuhn-Tucker conditions, with one multiplier for each constraint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from convexml.explain.optimality.derivatives import Derivatives
from convexml.explain.optimality.residuals import Residuals
from convexml.expressions.leaves import attributes_of
from convexml.notation import Math, Symbols, atoms, symbol, words
from convexml.notation import typeset as ts
from convexml.notation.display import Statement
from convexml.notation.layout import Row
from convexml.notation.loops import Gap
from convexml.notation.naming import FreshNames
from convexml.notation.relations import comparison, related
from convexml.notation.typeset import DOTS, ONE, ZERO, Level

_OMITTED = Math("⋮", r"\vdots")
_HEADINGS = ("stationarity", "primal feasibility", "dual feasibility", "complementary slackness")


@dataclass(frozen=True)
class Condition:
    """One condition, or a run of like ones that is left out.

    Attributes:
        kind: "stationarity", "primal feasibility", "dual feasibility" or "complementary slackness".
        math: its `text` and its `latex`.
        label: the label of its constraint, or the name of its variable.
        residual: relative, and the worst of a run. None before a solve, or if it is not known.
    """

    kind: str
    math: Math
    label: str
    residual: float | None


class KKT(Statement):
    """A Lagrangian and its conditions. It prints as mathematics, and iterates over them."""

    def __init__(self, head: Math, lagrangian: Math, conditions: list[Condition]) -> None:
        self.lagrangian, self.conditions = lagrangian, conditions
        rows = [Row("Lagrangian", related(head, "=", lagrangian))]
        for kind in _HEADINGS:
            for k, condition in enumerate(self._of_kind(kind)):
                figure = "" if condition.residual is None else f"residual {condition.residual:.1e}"
                note = ", ".join(filter(None, [condition.label, figure]))
                rows.append(Row("" if k else kind, condition.math, note))
        super().__init__(rows)

    def __iter__(self) -> Iterator[Condition]:
        return iter(self.conditions)

    def _of_kind(self, kind: str) -> list[Condition]:
        return [condition for condition in self.conditions if condition.kind == kind]

    @property
    def residuals(self) -> dict[str, float | None]:
        """The worst residual of each kind of condition that the problem has."""
        kinds = {kind: self._of_kind(kind) for kind in _HEADINGS}
        return {kind: _worst([c.residual for c in some]) for kind, some in kinds.items() if some}


def _worst(residuals: list[Any]) -> float | None:
    return None if None in residuals else max(residuals)


def kkt(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> KKT:
    """L = f(x) + Σ αᵀg(x) + Σ νᵀh(x), and 0 ∈ ∂L, g ≤ 0, h = 0, α ≥ 0, α ∘ g = 0.

    Once the problem is solved, each condition has its relative residual. The multipliers have
    cvxpy's signs, so f is the negative of an objective that is maximized.

    >>> x = cp.Variable(3, name="x")
    >>> kkt(cp.Problem(cp.Minimize(cp.sum_squares(x)), [x >= 1]))
    Lagrangian               L(x, α) = ‖x‖₂² + αᵀ(1 − x)
    stationarity             2x − α = 0   (in x)
    primal feasibility       x ≥ 1
    dual feasibility         α ≥ 0
    complementary slackness  α ∘ (1 − x) = 0
    """
    return _Writer(problem, Symbols(problem, names)).system()


class _Priced:
    """A constraint, or a Gap that stands for several, with its multiplier."""

    def __init__(self, item: Any, members: list[cp.Constraint], price: Math) -> None:
        self.item, self.members, self.price = item, members, price
        self.sides = None if isinstance(item, Gap) else comparison(item)
        self.label = f"{item.count:,} more" if isinstance(item, Gap) else item.label or ""

    @property
    def inequalities(self) -> list[cp.Constraint]:
        return [member for member in self.members if not _is_equation(member)]


def _is_equation(constraint: cp.Constraint) -> bool:
    return (sides := comparison(constraint)) is not None and sides.sign == "="


class _Writer:
    def __init__(self, problem: cp.Problem, symbols: Symbols) -> None:
        self.problem, self.symbols = problem, symbols
        self.sign = ts.negative(ONE) if isinstance(problem.objective, cp.Maximize) else ONE
        self.constraints = list({c.id: c for c in problem.constraints}.values())
        self.priced = list(self._priced(FreshNames(symbols)))
        values = [leaf.value for leaf in [*problem.variables(), *problem.parameters()]]
        values += [part.value for c in self.constraints for part in c.dual_variables]
        solved = all(value is not None for value in values) and bool(problem.variables())
        self.measured = Residuals(problem, self.constraints) if solved else None

    def _priced(self, fresh: FreshNames) -> Iterator[_Priced]:
        """A few multipliers get a letter each, and many the number of their constraint."""
        few, position = len(self.constraints) <= 4, 0
        pools = {False: "alpha mu beta eta", True: "nu kappa xi zeta"}
        stems = {} if few else {key: symbol(fresh(pool)) for key, pool in pools.items()}
        for item in self.symbols.shortened(self.constraints):
            count = item.count if isinstance(item, Gap) else 1
            if isinstance(item, Gap):
                price = DOTS
            elif few:
                matrix = isinstance(item, cp.PSD)
                price = symbol(fresh("Lambda Gamma Omega" if matrix else pools[_is_equation(item)]))
            else:
                stem = stems[_is_equation(item)]
                stem = Math(stem.text, f"{{{stem.latex}}}")
                price = ts.subscript(stem, Math(str(position), str(position)))
            yield _Priced(item, self.constraints[position : position + count], price)
            position += count

    def system(self) -> KKT:
        variables = self.symbols.shortened(self.symbols.variables)
        arguments = [*map(self.symbols.math, variables), *(p.price for p in self.priced)]
        objective = ts.scaled(self.sign, self.symbols.math(self.problem.objective))
        lagrangian = ts.added([objective, *map(self._cost, self.priced)])
        conditions = list(self._stationarity(variables))
        conditions += [self._primal(priced) for priced in self.priced]
        for write in (self._dual, self._slackness):
            conditions += [write(priced) for priced in self.priced if priced.inequalities]
        return KKT(ts.fill("L(%s)", "L(%s)", ts.joined(arguments)), lagrangian, conditions)

    def _excess(self, priced: _Priced) -> Math:
        """g, for a constraint g ≤ 0, g = 0, g ⪯ 0 or −g in a cone."""
        math = self.symbols.math
        if priced.sides is None:
            return ts.negative(ts.fill("(%s)", "(%s)", ts.joined([*map(math, priced.item.args)])))
        return ts.added([math(priced.sides.small), ts.negative(math(priced.sides.large))])

    def _cost(self, priced: _Priced) -> Math:
        if isinstance(priced.item, Gap):
            return DOTS
        g, shape = self._excess(priced), priced.item.shape
        if priced.sides is not None and priced.item.size == 1:
            return ts.scaled(priced.price, g)
        if priced.sides is not None and sum(n > 1 for n in shape) == 1 and shape[0] > 1:
            return ts.product(ts.transposed(priced.price), g)
        inner = ts.fill("⟨%s, %s⟩", r"\langle %s, %s \rangle", priced.price, g.negated or g)
        return ts.negative(inner) if g.negated else inner

    def _stationarity(self, shown: list[Any]) -> Iterator[Condition]:
        figures, position = self.measured.stationarity() if self.measured else {}, 0
        for item in shown:
            count = item.count if isinstance(item, Gap) else 1
            members = self.symbols.variables[position : position + count]
            residual, position = _worst([figures.get(v.id) for v in members]), position + count
            if isinstance(item, Gap):
                yield Condition(_HEADINGS[0], _OMITTED, f"{count:,} more", residual)
            else:
                label = f"in {self.symbols.name(item)}"
                yield Condition(_HEADINGS[0], self._balance(item), label, residual)

    def _balance(self, variable: cp.Variable) -> Math:
        """∇L = 0, or 0 ∈ ∂L. A variable's own attributes add their normal cone."""
        derivatives = Derivatives(variable, self.symbols)
        terms = derivatives.of(self.problem.objective.expr, self.sign, True)
        for priced in self.priced:
            if not any(map(derivatives.enters, priced.members)):
                continue
            if isinstance(priced.item, Gap):
                terms.append(DOTS)
            elif priced.sides is None:
                cost = ts.tight(self._cost(priced), Level.ATOM)
                terms.append(ts.fill("∇%s", r"\nabla %s", cost))
            else:
                terms += self._share(derivatives, priced)
        if attributes_of(variable):
            terms.append(ts.call("normalcone", self.symbols.math(variable)))
            derivatives.is_set = True
        total = ts.added(terms)
        total = (total.negated or total) if len(terms) == 1 and not derivatives.is_set else total
        return related(ZERO, "∈", total) if derivatives.is_set else related(total, "=", ZERO)

    def _share(self, derivatives: Derivatives, priced: _Priced) -> Iterator[Math]:
        assert priced.sides is not None
        for side, flip in ((priced.sides.small, False), (priced.sides.large, True)):
            price = priced.price
            if side.size < priced.item.size:
                price = ts.summed(price, "" if side.size == 1 else "i")
            yield from derivatives.of(side, ts.negative(price) if flip else price, side.size == 1)

    def _condition(
        self, kind: int, priced: _Priced, write: Callable[[], Math], measure: Callable[..., float]
    ) -> Condition:
        members = priced.members if kind == 1 else priced.inequalities
        residual = _worst([self.measured and measure(self.measured, c) for c in members])
        math = _OMITTED if isinstance(priced.item, Gap) else write()
        return Condition(_HEADINGS[kind], math, priced.label, residual)

    def _primal(self, priced: _Priced) -> Condition:
        return self._condition(1, priced, lambda: self.symbols.math(priced.item), Residuals.primal)

    def _dual(self, priced: _Priced) -> Condition:
        def write() -> Math:
            if priced.sides is None:
                return related(priced.price, "∈", words(f"dual cone of {atoms.kind(priced.item)}"))
            return related(priced.price, "≥" if priced.sides.sign == "≤" else "⪰", ZERO)

        return self._condition(2, priced, write, Residuals.dual)

    def _slackness(self, priced: _Priced) -> Condition:
        def write() -> Math:
            product = self._cost(priced)
            if priced.sides is not None and priced.sides.sign == "≤" and priced.item.size > 1:
                product = ts.entrywise(priced.price, self._excess(priced))
            return related(product.negated or product, "=", ZERO)

        return self._condition(3, priced, write, Residuals.slackness)
