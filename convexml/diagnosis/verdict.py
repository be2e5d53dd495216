"""Ask whether a problem has a point, and then whether it has an optimum."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from convexml.certificate.attainment import is_tilted
from convexml.certificate.bound import Bracket
from convexml.diagnosis import messages
from convexml.diagnosis.asymptotes import find_asymptote
from convexml.diagnosis.cancellation import linear_sizes
from convexml.diagnosis.cones import empty_domain
from convexml.diagnosis.conflicts import find_conflict
from convexml.diagnosis.conic_directions import find_conic_direction, find_retreat
from convexml.diagnosis.programs import ROUNDING, UndecidedError, without_dust
from convexml.diagnosis.recession import Recession, RecessionDirection
from convexml.diagnosis.separation import find_separation
from convexml.errors import InfeasibleError, UnboundedError
from convexml.solvers.protocol import Task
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

    def diagnose(self, task: Task) -> None:
        """Raise the error that the evidence supports, or `UndecidedError` for want of any."""
        if self.error is None and not self.attained:
            if task.seconds_left <= 0:
                raise UndecidedError
            self.error = self._infeasible(task) or self._unbounded(task)
            self.attained = self.error is None
        if self.error is not None:
            raise self.error

    def diagnose_far_point(self, z: np.ndarray, bracket: Bracket, task: Task) -> None:
        """Raise if a good point of the presolved Structure only approaches the optimum."""
        assert self.canonical is not None
        presolved = self.canonical.presolved
        with suppress(UndecidedError):
            if (d := find_retreat(presolved.structure, z, bracket, task)) is not None:
                found = RecessionDirection(presolved.direction(d), "curve")
                moves = _in_full(self.canonical, found.direction)
                raise messages.unbounded(task.problem, moves, self.names, found)

    def _infeasible(self, task: Task) -> InfeasibleError | None:
        # A solver's point is no proof: far enough away, any violation looks small.
        structure = self.canonical and self.canonical.structure
        if self.feasible or (structure and not any(t.function.restricts for t in structure.terms)):
            return None
        found = find_conflict(task, only_linear=bool(self.canonical and _is_plain(self.canonical)))
        if found is not None:
            return messages.infeasible(task.problem, found, self.names)
        if self.canonical and (a := empty_domain(self.canonical.structure, task)) is not None:
            return messages.undefined(task.problem, self.canonical.duals(a), self.names)
        self.feasible = True
        return None

    def _unbounded(self, task: Task) -> UnboundedError | None:
        if self.canonical is None:
            raise UndecidedError
        if (found := _find_direction(self.canonical, task)) is None:
            return None
        moves = _in_full(self.canonical, found.direction)
        return messages.unbounded(task.problem, moves, self.names, found)


def _is_plain(canonical: CanonicalForm) -> bool:
    """Whether all that can conflict are the linear constraints and balls that were written."""
    return not (canonical.lowering or any(t.function.has_domain for t in canonical.symbolic))


def _find_direction(canonical: CanonicalForm, task: Task) -> RecessionDirection | None:
    structure, presolved = canonical.structure, canonical.presolved
    while is_tilted(structure) and (d := _descent(structure, presolved, task)) is not None:
        full = np.zeros(canonical.width)
        full[canonical.kept] = d
        written = linear_sizes(task.problem.objective.expr, canonical.split(full))[0]
        if not 0 < np.abs(structure.linear) @ np.abs(d) < ROUNDING * written:
            return RecessionDirection(d)
        # These costs are only what a cancellation left.
        structure = replace(structure, linear=structure.linear * (d == 0))
    if (found := find_separation(presolved.centred, task)) is not None:
        return replace(found, direction=presolved.direction(found.direction))
    if any(term.function.slopes(term.height).cone for term in structure.terms):
        return find_conic_direction(structure, task)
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
