"""The constraints that a point must meet, row by row, with the attributes of variables included."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes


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
        return type(self.constraint) in (nodes.Inequality, nodes.Equality)

    @property
    def rows(self) -> list[Row]:
        """Its entries in C order, or else the whole of it as one row."""
        return [(self, row) for row in range(self.constraint.size if self.has_rows else 1)]


Row = tuple[ConstraintRows, int]


def own(constraint: cp.Constraint, rows: np.ndarray | None = None) -> cp.Constraint:
    """Mark a constraint as one that a formulation's `infeasible` wording is about.

    `rows` has the user's number for each of its rows, where some were left out.
    """
    vars(constraint)["user_rows"] = rows
    return constraint


def constraints_of(problem: cp.Problem) -> list[ConstraintRows]:
    """Those of the problem, or of its relaxation if it has integer variables."""
    found = [ConstraintRows(c) for c in {c.id: c for c in problem.constraints}.values()]
    return found + [ConstraintRows(c, v) for v in problem.variables() for c in _declared(v)]


STATED = {"nonneg", "pos", "nonpos", "neg", "bounds", "boolean", "integer", "PSD", "NSD"}
"""The attributes that `constraints_of` states, integrality apart."""


def _declared(variable: cp.Variable) -> list[cp.Constraint]:
    """Unlike `variable.domain`, this keeps the rows of infinite bounds, and so their numbers."""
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
