"""Everything that a point must meet: constraints, and the attributes of variables."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import attributes_of

_ATTRIBUTES = {"nonneg", "pos", "nonpos", "neg", "bounds", "boolean", "integer", "PSD", "NSD"}


@dataclass(eq=False)
class ConstraintRows:
    """A constraint, with the variable whose attribute it states, if it does.

    `implied` says that it is only the domain of a function in the objective.
    """

    constraint: cp.Constraint
    variable: cp.Variable | None = None
    implied: bool = False

    @property
    def is_own(self) -> bool:
        """Whether a formulation wrote it, and words its failure."""
        return hasattr(self.constraint, "user_rows")

    @property
    def has_rows(self) -> bool:
        """Whether each of its entries is a constraint by itself."""
        return isinstance(self.constraint, cp.constraints.Inequality | cp.constraints.Equality)

    def numbered(self, rows: list[int]) -> list[int]:
        """The user's numbers for some of its rows."""
        numbers = getattr(self.constraint, "user_rows", None)
        return rows if numbers is None else numbers[rows].tolist()


Row = tuple[ConstraintRows, int]

Conflict = dict[ConstraintRows, list[int]]
"""The rows, counted in C order, that cannot all hold."""


def own(constraint: cp.Constraint, rows: np.ndarray | None = None) -> cp.Constraint:
    """Mark a constraint as one that a formulation's `infeasible` wording is about.

    `rows` has the user's number for each of its rows, where some were left out.
    """
    vars(constraint)["user_rows"] = rows
    return constraint


def has_plain_attributes(variable: cp.Variable) -> bool:
    """Whether it has attributes, and `requirements` states them all, integrality apart."""
    on = set(attributes_of(variable))
    return bool(on) and on <= _ATTRIBUTES


def requirements(problem: cp.Problem) -> list[ConstraintRows]:
    """Those of the problem, or of its relaxation if it has integer variables."""
    found = [ConstraintRows(c) for c in {c.id: c for c in problem.constraints}.values()]
    return found + [ConstraintRows(c, v) for v in problem.variables() for c in _stated(v)]


def domain(problem: cp.Problem) -> list[ConstraintRows]:
    """What the objective needs in order to be defined."""
    needs = [c for c in problem.objective.expr.domain if c.variables() and c.is_dcp()]
    return [ConstraintRows(c, implied=True) for c in needs]


def _stated(variable: cp.Variable) -> list[cp.Constraint]:
    attributes, found = variable.attributes, []
    if attributes["nonneg"] or attributes["pos"]:
        found.append(variable >= 0)
    if attributes["nonpos"] or attributes["neg"]:
        found.append(variable <= 0)
    if attributes["PSD"] or attributes["NSD"]:
        found.append(variable >> 0 if attributes["PSD"] else variable << 0)
    if attributes["boolean"] is True:
        found += [variable >= 0, variable <= 1]
    if attributes["bounds"] is not None:
        lower, upper = map(cp.Expression.cast_to_const, variable.bounds)  # type: ignore[arg-type]
        found += [variable >= lower] if np.isfinite(lower.value).any() else []
        found += [variable <= upper] if np.isfinite(upper.value).any() else []
    return found
