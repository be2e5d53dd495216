"""Ask whether a problem has a point, and then whether it has an optimum."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from convexml.certificate.attainment import is_tilted
from convexml.diagnosis import messages
from convexml.diagnosis.asymptotes import find_asymptote
from convexml.diagnosis.cancellation import linear_sizes
from convexml.diagnosis.conflicts import Conflict, find_conflict
from convexml.diagnosis.constraint_rows import constraints_of
from convexml.diagnosis.programs import ROUNDING, UndecidedError, without_dust
from convexml.diagnosis.recession import Recession, RecessionDirection
from convexml.diagnosis.separation import find_separation
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.solvers.auxiliary import second_opinion
from convexml.solvers.protocol import Answer, Task
from convexml.structure import CanonicalForm, Presolved, Structure
from convexml.structure.core import EPSILON


@dataclass
class Diagnosis:
    """What has been established about one problem. No question is answered twice."""

    names: messages.Names
    canonical: CanonicalForm | None = None
    feasible: bool = False
    attained: bool = False
    error: InfeasibleError | UnboundedError | None = None

    def diagnose(self, task: Task, ray: Answer | None = None) -> None:
        """Raise the error that the evidence supports, or `UndecidedError` if there is too little.

        `ray` is a backend's claim that there is no optimum, with its checked evidence.
        """
        if self.error is None and not self.attained:
            if task.seconds_left <= 0:
                raise UndecidedError
            self.feasible |= ray is not None and ray.claim == "unbounded"
            self.error = self._infeasible(task, ray) or self._unbounded(task, ray)
            self.attained = self.error is None
        if self.error is not None:
            raise self.error

    def _infeasible(self, task: Task, ray: Answer | None) -> InfeasibleError | None:
        # A solver's point is no proof: far enough away, any violation looks small.
        free = self.canonical and not any(
            t.function.constraint for t in self.canonical.structure.terms
        )
        if self.feasible or free:
            return None
        try:
            found = find_conflict(task)
        except UndecidedError:
            if ray is None or task.problem.is_mixed_integer():
                raise
            # Nothing smaller could be confirmed than all the constraints that the ray uses.
            duals, rows = ray.duals or {}, []
            for source in constraints_of(task.problem):
                if isinstance(dual := duals.get(source.constraint.id, 1), list) or np.any(dual):
                    rows += source.rows
            found = Conflict(rows, minimal=False)
        self.feasible = found is None
        return None if found is None else messages.infeasible(task.problem, found, self.names)

    def _unbounded(self, task: Task, ray: Answer | None) -> UnboundedError | None:
        if (canonical := self.canonical) is not None:
            if (found := _find_direction(canonical, task)) is None:
                return None
            moves = _in_full(canonical, found.direction)
            return messages.unbounded(task.problem, moves, self.names, found)
        if ray is None and task.problem.is_mixed_integer():
            raise UndecidedError
        try:
            ray = ray or second_opinion(task.problem, task)
        except SolveError as error:
            raise UndecidedError from error
        if ray.claim != "unbounded":
            return None
        return messages.unbounded(task.problem, ray.values or {}, self.names)


def _find_direction(canonical: CanonicalForm, task: Task) -> RecessionDirection | None:
    structure, presolved = canonical.structure, canonical.presolved
    while is_tilted(structure) and (d := _descent(structure, presolved, task)) is not None:
        full = np.zeros(sum(v.size for v in canonical.variables))
        full[canonical.kept] = d
        written = linear_sizes(task.problem.objective.expr, canonical.split(full))[0]
        if not 0 < np.abs(structure.linear) @ np.abs(d) < ROUNDING * written:
            return RecessionDirection(d)
        # These costs are only what a cancellation left.
        structure = replace(structure, linear=structure.linear * (d == 0))
    if (found := find_separation(presolved.centred, task)) is not None:
        return replace(found, direction=presolved.direction(found.direction))
    return find_asymptote(structure, task) if is_tilted(structure) else None


def _descent(structure: Structure, presolved: Presolved, task: Task) -> np.ndarray | None:
    """Slopes are judged on the data as written, unless offsets hide the answer there."""
    with suppress(UndecidedError):
        return Recession(structure).descent(task)
    if presolved.centred is presolved.original:
        raise UndecidedError
    # Centring leaves the rounding of what it took out, so the slope must be far steeper.
    direction = Recession(presolved.centred).descent(task, margin=1e-6 / EPSILON)
    return None if direction is None else presolved.direction(direction)


def _in_full(canonical: CanonicalForm, direction: np.ndarray) -> dict[int, np.ndarray]:
    """A direction by variable id. Slacks follow it at the rate that they reach far away."""
    far = 1e15 / np.abs(direction).max()
    full = canonical.full(far * direction) / far
    slacks = np.ones(len(full), bool)
    slacks[canonical.kept] = False
    full[slacks] = without_dust(full)[slacks]
    return canonical.split(full)
