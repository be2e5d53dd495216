"""Why a problem has no answer, in the user's terms and on evidence that has been checked."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis import evidence
from convexml.errors import InfeasibleError, NotConvexError, UnboundedError
from convexml.notation import Symbols
from convexml.problem import notes_of
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Prepared, Reading

Names = Mapping[str, Any] | None


def check_problem(problem: cp.Problem, names: Names) -> None:
    """Raise if the problem is not one that can be solved as it is written."""
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(
                f"The parameter {Symbols(problem, names).name(parameter)} has no value."
            )
    if not problem.is_dcp():
        raise NotConvexError("The problem does not follow the rules of DCP.")


def why_no_optimum(
    task: Task, reading: Reading, prepared: Prepared, feasible: bool, names: Names
) -> InfeasibleError | UnboundedError | None:
    """The error that the evidence supports, if any. `feasible` says that a point is known."""
    structure, notes = prepared.structure, notes_of(task.problem)
    if not feasible and evidence.conflict(structure, task) is not None:
        return InfeasibleError(f"No point meets the constraints. {notes.infeasible}")
    for find in (evidence.separation, evidence.descent):
        if (direction := find(structure, task)) is not None:
            moved = reading.full(prepared.direction(direction)) - reading.full(0 * direction)
            symbols, values = Symbols(task.problem, names), reading.split(moved)
            named = {symbols.name(v): np.array(values[v.id]) for v in reading.variables}
            return UnboundedError(f"The objective improves for ever. {notes.unbounded}", named)
    return None


def from_ray(task: Task, answer: Answer, names: Names) -> InfeasibleError | UnboundedError:
    """The error for a problem outside the Structure, from an outside solver's checked ray."""
    if answer.claim == "infeasible":
        return InfeasibleError("No point meets the constraints.")
    return UnboundedError("The objective improves without bound.")
