"""`plan`: what `solve` would do with a problem, and why."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml import integers
from convexml.expressions.leaves import attributes_of
from convexml.notation import Symbols
from convexml.notation.tables import Block, Report
from convexml.solvers.auto import automatic
from convexml.solvers.registry import every_solver
from convexml.solving.compiled import CompiledProblem
from convexml.structure.canonical import CanonicalForm

_MOST_LISTED = 12
_MOST_ORIGINS = 4


class Part(NamedTuple):
    """One term f(Az + c): the name of f, the rows of A, and the mathematics it was read from."""

    name: str
    rows: int
    symbolic: str


@dataclass(frozen=True, repr=False)
class Plan(Report):
    """The structure of a problem, and the solvers that can take it.

    Attributes:
        terms: the terms of Σ f(Az + c) + qᵀz, or none if the problem is not of that form.
        size: the length of z.
        folded: the variables that were eliminated, wholly or in part, such as slacks.
        unknown: the integer variable or finite set that keeps it from being of that form, or None.
        order: the solvers that `auto` tries, until one's answer is certified.
        solvers: every solver that can take the problem.
        refusals: why each of the others cannot, by name.
    """

    terms: list[Part]
    size: int
    folded: list[str]
    unknown: str | None
    order: list[str]
    solvers: list[str]
    refusals: dict[str, str]

    @property
    def structured(self) -> bool:
        """Whether the problem was read as a sum of known terms, which our own solvers need."""
        return self.unknown is None

    @property
    def solver(self) -> str | None:
        """The solver that `auto` picks, or None if it has none."""
        return self.order[0] if self.order else None

    def blocks(self) -> list[Block]:
        """The structure, the choice, and a row for each solver."""
        able = [[name, "yes"] for name in self.solvers]
        unable = [[name, f"no: {reason}"] for name, reason in self.refusals.items()]
        choice = f"auto picks {self.solver}." if self.order else "auto has no solver for it."
        if self.order[1:]:
            choice += f" If its answer is not certified: {', '.join(self.order[1:])}."
        return [*self._structure(), "", choice, [["solver", "can take it"], *able, *unable]]

    def _structure(self) -> list[Block]:
        if not self.structured:
            return [f"No structure was found, because of {self.unknown}. cvxpy will compile it."]
        count = len(self.terms)
        terms, unknowns = f"term{'s' * (count != 1)}", f"unknown{'s' * (self.size != 1)}"
        blocks: list[Block] = [f"Structure: {count} {terms} in {self.size} {unknowns}."]
        if count:
            rows = [[t.name, str(t.rows), t.symbolic] for t in self.terms[:_MOST_LISTED]]
            blocks.append([["term", "rows", "read from"], *rows])
        if count > _MOST_LISTED:
            blocks.append(f"and {count - _MOST_LISTED} more")
        if self.folded:
            blocks.append(f"Folded away: {_few(self.folded, _MOST_LISTED)}.")
        return blocks


def plan(problem: cp.Problem, names: Mapping[str, Any] | None = None, *, gp: bool = False) -> Plan:
    """The structure found in a problem, the solvers that can take it, and the one `auto` picks.

    The structure is Σ f(Az + c) + qᵀz: known convex functions f of affine maps Az + c of the
    stacked variables z, and a linear part q. Nothing is solved.

    Args:
        problem: a convex problem that follows the rules of DCP.
        names: such as `locals()`, to give unnamed variables and arrays your own names.
        gp: take it as a geometric program, and plan for its log transform.

    Returns:
        A Plan, with the `terms`, the `solver` that `auto` picks, and the others' `refusals`.

    Raises:
        NotConvexError: the problem breaks a rule of DCP.
        ValueError: a parameter has no value, or the data are not finite.

    >>> x = cp.Variable(3)
    >>> found = plan(cp.Problem(cp.Minimize(cp.norm1(x - 1)), [cp.sum(x) == 0]))
    >>> found.structured, found.solver, "direct" in found.refusals
    (True, 'interior_point', True)
    """
    compiled = CompiledProblem(problem, names=names, gp=gp)
    symbols = Symbols(compiled.problem, names)
    reasons = {solver.name: solver.refusal(compiled.task) for solver in every_solver()}
    canonical = compiled.canonical
    order = [solver.name for solver, _ in automatic(compiled.task)]
    order += [integers.FALLBACK] * integers.has_integers(problem)
    return Plan(
        terms=_parts(canonical, symbols) if canonical else [],
        size=canonical.structure.width if canonical else 0,
        folded=_folded(canonical, symbols) if canonical else [],
        unknown=None if canonical else _discrete(compiled.problem, symbols),
        order=list(dict.fromkeys(order)),
        solvers=[name for name, reason in reasons.items() if reason is None],
        refusals={name: reason for name, reason in reasons.items() if reason is not None},
    )


def _discrete(problem: cp.Problem, symbols: Symbols) -> str:
    """What makes a problem discrete."""
    sets = [c for c in problem.constraints if type(c) is cp.FiniteSet]
    whole = [v for v in problem.variables() if attributes_of(v).keys() & {"boolean", "integer"}]
    text = symbols.math(item := [*whole, *sets][0]).text
    if not whole:
        return text
    kinds = [kind for kind, value in attributes_of(item).items() if np.isscalar(value)]
    return " ".join(["the", *kinds, "variable", text])


def _parts(canonical: CanonicalForm, symbols: Symbols) -> list[Part]:
    parts = []
    for term, symbolic in zip(canonical.structure.terms, canonical.symbolic, strict=True):
        origins = list({id(origin): origin for origin in symbolic.origins}.values())
        text = _few(origins, _MOST_ORIGINS, lambda origin: symbols.math(origin).text)
        parts.append(Part(term.function.name, term.height, text))
    return parts


def _folded(canonical: CanonicalForm, symbols: Symbols) -> list[str]:
    gone = np.ones(canonical.width, bool)
    gone[canonical.kept] = False
    for pattern in canonical.lowering.folds if canonical.lowering else ():
        gone[pattern.columns] = False
    return [symbols.name(v) for v in canonical.variables if gone[canonical.spans[v.id]].any()]


def _few(items: list[Any], most: int, write: Callable[[Any], str] = str) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(write, items[:most])) + rest
