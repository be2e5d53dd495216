"""The Karush-Kuhn-Tucker conditions, with one multiplier for each constraint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.explain.geometric import log_transform
from convexml.explain.optimality.derivatives import Derivatives
from convexml.explain.optimality.residuals import residuals
from convexml.expressions import nodes
from convexml.expressions.leaves import attributes_of
from convexml.notation import Math, Symbols, atoms, symbol, words
from convexml.notation import typeset as ts
from convexml.notation.display import Statement
from convexml.notation.layout import Row
from convexml.notation.loops import Gap, members
from convexml.notation.naming import FreshNames
from convexml.notation.relations import comparison, related
from convexml.notation.typeset import DOTS, ONE, VDOTS, ZERO, Level

_KINDS = ("stationarity", "primal feasibility", "dual feasibility", "complementary slackness")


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
    """A Lagrangian and its conditions. It prints as mathematics, and iterates over them.

    Attributes:
        residuals: the worst residual of each kind of condition that the problem has.
    """

    def __init__(self, head: Math, lagrangian: Math, conditions: list[Condition]) -> None:
        self.lagrangian, self.conditions = lagrangian, conditions
        self.residuals: dict[str, float | None] = {}
        rows = [Row("Lagrangian", related(head, "=", lagrangian))]
        for each in conditions:
            figure = "" if each.residual is None else f"residual {each.residual:.1e}"
            heading = "" if each.kind in self.residuals else each.kind
            rows.append(Row(heading, each.math, ", ".join(filter(None, [each.label, figure]))))
            self.residuals[each.kind] = _worst([self.residuals.get(each.kind, 0.0), each.residual])
        super().__init__(rows)

    def __iter__(self) -> Iterator[Condition]:
        return iter(self.conditions)


def _worst(figures: list[Any]) -> float | None:
    return None if None in figures else float(np.max(figures))


def kkt(problem: cp.Problem, names: Mapping[str, Any] | None = None, *, gp: bool = False) -> KKT:
    """The Lagrangian of a problem, and the Karush-Kuhn-Tucker conditions that an optimum meets.

    To minimize f(x) subject to g(x) ≤ 0 and h(x) = 0, with multipliers α and ν, the Lagrangian is
    L = f(x) + αᵀg(x) + νᵀh(x). The conditions are 0 ∈ ∂L, g ≤ 0, h = 0, α ≥ 0 and α ∘ g = 0.
    The multipliers have cvxpy's signs, so f is the negative of an objective that is maximized.

    Args:
        problem: any cvxpy Problem. If its variables and multipliers hold values, as they do after
            a solve, each condition has its relative residual at those values.
        names: such as `locals()`, to give unnamed variables and arrays your own names.
        gp: take a geometric program, and give the conditions of its log transform.

    Returns:
        The conditions, with their `lagrangian`, `residuals`, `text` and `latex`.

    Raises:
        TypeError: `problem` is not a cvxpy Problem, or `names` is not a mapping.

    >>> x = cp.Variable(3, name="x")
    >>> kkt(cp.Problem(cp.Minimize(cp.sum_squares(x)), [x >= 1]))
    Lagrangian               L(x, α) = ‖x‖₂² + αᵀ(1 − x)
    stationarity             2x − α = 0   (in x)
    primal feasibility       x ≥ 1
    dual feasibility         α ≥ 0
    complementary slackness  α ∘ (1 − x) = 0
    """
    problem = log_transform(problem, names) if gp else problem
    symbols = Symbols(problem, names)
    constraints = list({c.id: c for c in problem.constraints}.values())
    dualized = [_dualized(*pair, symbols) for pair in _multipliers(constraints, symbols)]
    variables = symbols.shortened(symbols.variables)
    arguments = [*map(symbols.math, variables), *(each.multiplier for each in dualized)]
    sign = ts.negative(ONE) if isinstance(problem.objective, cp.Maximize) else ONE
    objective = ts.scaled(sign, symbols.math(problem.objective))
    lagrangian = ts.added([objective, *(each.term for each in dualized)])

    stationarity, *others = residuals(problem, constraints)
    conditions = []
    for item in variables:
        if isinstance(item, Gap):
            math, label = VDOTS, item.label
        else:
            math = _stationarity(Derivatives(item, symbols), problem.objective.expr, sign, dualized)
            label = f"in {symbols.name(item)}"
        residual = _worst([stationarity.get(variable.id) for variable in members(item)])
        conditions.append(Condition(_KINDS[0], math, label, residual))
    for k, (kind, figures) in enumerate(zip(_KINDS[1:], others, strict=True)):
        for each in dualized:
            # Feasibility is an equation's only condition.
            if some := [c for c in members(each.item) if not k or type(c) not in nodes.EQUATIONS]:
                residual = _worst([figures.get(c.id) for c in some])
                conditions.append(Condition(kind, each.lines[k], each.item.label or "", residual))
    return KKT(ts.fill("L(%s)", "L(%s)", ts.joined(arguments)), lagrangian, conditions)


class _Dualized(NamedTuple):
    """A constraint or a Gap, with its `term` of L, and its `lines`: primal, dual and slackness."""

    item: Any
    multiplier: Math
    term: Math
    lines: tuple[Math, Math, Math]


def _multipliers(constraints: list[cp.Constraint], symbols: Symbols) -> Iterator[tuple[Any, Math]]:
    """A few multipliers get a letter each, and many the number of their constraint."""
    fresh, pools = FreshNames(symbols), {False: "alpha mu beta eta", True: "nu kappa xi zeta"}
    if len(constraints) <= 4:
        for c in constraints:
            pool = "Lambda Gamma Omega" if type(c) is cp.PSD else pools[type(c) in nodes.EQUATIONS]
            yield c, symbol(fresh(pool))
        return
    stems = {key: ts.fill("%s", "{%s}", symbol(fresh(pool))) for key, pool in pools.items()}
    position = 0
    for item in symbols.shortened(constraints):
        index = Math(str(position), str(position))
        yield item, ts.subscript(stems[type(item) in nodes.EQUATIONS], index)
        position += len(members(item))


def _dualized(item: Any, multiplier: Math, symbols: Symbols) -> _Dualized:
    """Write a constraint as g ≤ 0, g = 0, g ⪯ 0 or −g in a cone, and the rest from that g."""
    if isinstance(item, Gap):
        return _Dualized(item, DOTS, DOTS, (VDOTS, VDOTS, VDOTS))
    if sides := comparison(item):
        g = ts.added([symbols.math(sides.small), ts.negative(symbols.math(sides.large))])
        dual = related(multiplier, "≥" if sides.sign == "≤" else "⪰", ZERO)
    else:
        g = ts.negative(ts.bracketed(*map(symbols.math, item.args)))
        dual = related(multiplier, "∈", words(f"dual cone of {atoms.kind(item)}"))
    if sides and item.size == 1:
        term = ts.scaled(multiplier, g)
    else:
        is_column = sides is not None and item.size == item.shape[0] > 1
        term = ts.inner(multiplier, g.negated or g, of_vectors=is_column)
        term = ts.negative(term) if g.negated else term
    product = ts.entrywise(multiplier, g) if sides and sides.sign == "≤" and item.size > 1 else term
    slackness = related(product.negated or product, "=", ZERO)
    return _Dualized(item, multiplier, term, (symbols.math(item), dual, slackness))


def _stationarity(gradient: Derivatives, f: Any, sign: Math, dualized: list[_Dualized]) -> Math:
    """∇L = 0, or 0 ∈ ∂L, in one variable, whose own attributes add their normal cone."""
    terms = gradient.of(f, sign, True)
    for item, multiplier, term, _ in dualized:
        if not any(map(gradient.enters, members(item))):
            continue
        if isinstance(item, Gap):
            terms.append(DOTS)
        elif sides := comparison(item):
            for side, weight in (sides.small, multiplier), (sides.large, ts.negative(multiplier)):
                if side.size < item.size:
                    weight = ts.summed(weight, "" if side.size == 1 else "i")
                terms += gradient.of(side, weight, side.size == 1)
        else:
            terms.append(ts.fill("∇%s", r"\nabla %s", ts.tight(term, Level.ATOM)))
    if attributes_of(gradient.variable):
        terms.append(ts.call("normalcone", gradient.symbols.math(gradient.variable)))
        gradient.is_set = True
    total = ts.added(terms)
    if gradient.is_set:
        return related(ZERO, "∈", total)
    return related((total.negated or total) if len(terms) == 1 else total, "=", ZERO)
