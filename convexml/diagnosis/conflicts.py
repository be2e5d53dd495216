"""Find a minimal set of constraint rows that no point meets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexml.diagnosis.cones import conic_ray
from convexml.diagnosis.constraint_rows import STATED, ConstraintRows, Row, constraints_of
from convexml.diagnosis.constraint_system import ConstraintSystem
from convexml.diagnosis.programs import UndecidedError
from convexml.expressions.leaves import attributes_of
from convexml.expressions.nodes import UnknownExpressionError
from convexml.solvers.auxiliary import briefly
from convexml.solvers.protocol import Task
from convexml.structure import read

Ray = Callable[[list[Row], Task], list[Row] | None]
"""Given some rows, those that a checked Farkas ray uses, or None if a point meets them all."""

_SMALL = 5000
"""With this many coefficients, a few more linear programs take no time that a user would notice."""


@dataclass
class Conflict:
    """Rows that cannot all hold. It is `minimal` if it ends when any one row is left out."""

    rows: list[Row]
    minimal: bool = True


def grouped(rows: list[Row]) -> dict[ConstraintRows, list[int]]:
    """The rows by constraint."""
    groups: dict[ConstraintRows, list[int]] = {}
    for source, row in rows:
        groups.setdefault(source, []).append(row)
    return groups


def find_conflict(task: Task, only_linear: bool) -> Conflict | None:
    """A checked conflict, or None if a point exists. Raises `UndecidedError` otherwise.

    With `only_linear`, what the problem has beyond linear rows and balls can always be met.
    """
    problem = task.problem
    every, variables = constraints_of(problem), problem.variables()
    own = [source for source in every if source.is_own]
    domain = [] if only_linear else problem.objective.expr.domain
    implied = [ConstraintRows(c, implied=True) for c in domain if c.variables() and c.is_dcp()]
    if variables and all(v.is_real() for v in variables):
        # A formulation's own constraints come first: no change to the others could mend those.
        for some in [own, every] if 0 < len(own) < len(every) else [every]:
            system = ConstraintSystem(some, variables)
            if (conflict := _linear_conflict(system, task)) is not None:
                return conflict
        if only_linear:
            return _conic_conflict(system.rows, system.ray, task) if system.has_balls else None
        with suppress(UndecidedError):
            if system.has_balls and (conflict := _conic_conflict(system.rows, system.ray, task)):
                return conflict
        # Equations have no inside for the search below to move towards.
        if implied and (
            conflict := _linear_conflict(ConstraintSystem(implied + every, variables), task)
        ):
            return conflict
    return _conic_conflict(
        [row for source in implied + every for row in source.rows], _cone_ray, task
    )


def _linear_conflict(system: ConstraintSystem, task: Task) -> Conflict | None:
    """A conflict without Euclidean balls. In a small problem, the first that one reads down to."""
    if (rows := system.ray(linear := system.linear_rows, task)) is None:
        return None
    met = 0
    with suppress(UndecidedError):
        while system.system.G.nnz <= _SMALL and met < (last := linear.index(rows[-1])):
            middle = (met + last + 1) // 2
            if (earlier := system.ray(linear[:middle], task)) is None:
                met = middle
            else:
                rows = earlier
    # A basic ray is minimal in the system's rows, but a row such as |x| ≤ 1 is several of those.
    if len(system.stating(rows)) == len(rows):
        return Conflict(rows)
    return _by_deletion(rows, [[row] for row in reversed(rows)], system.ray, task)


def _conic_conflict(rows: list[Row], ray: Ray, task: Task) -> Conflict | None:
    """An interior-point method's ray uses needless rows, which are then dropped by halves."""
    if (used := ray(rows, task)) is None:
        return None
    if len(used) ** 2 > 100 * _SMALL:
        return Conflict(rows, minimal=False)  # One more solve could outlast the time allowed.
    task = briefly(task, 3.0)
    with suppress(UndecidedError):
        rows = used if len(used) < len(rows) and ray(used, task) is not None else rows
    return _by_deletion(rows, [rows], ray, task)


def _by_deletion(rows: list[Row], spans: list[list[Row]], ray: Ray, task: Task) -> Conflict:
    """Drop each span of rows without which a conflict stays, and halve the others."""
    minimal = True
    while spans and task.seconds_left > 0:
        dropped = set(span := spans.pop())
        rest = [row for row in rows if row not in dropped]
        try:
            needless = bool(rest) and ray(rest, task) is not None
        except UndecidedError:
            needless, minimal = False, minimal and len(span) > 1
        if needless:
            rows = rest
        elif len(span) > 1:
            spans += [span[len(span) // 2 :], span[: len(span) // 2]]
    return Conflict(rows, minimal and not spans)


def _cone_ray(rows: list[Row], task: Task) -> list[Row] | None:
    """The `Ray` of any constraints, from their Structure."""
    if not rows:
        return None
    question = _feasibility_problem(groups := grouped(rows))
    if not question.variables():
        question = cp.Problem(cp.Minimize(cp.square(cp.Variable())), question.constraints)
    try:
        canonical = read(question)
    except UnknownExpressionError as error:
        raise UndecidedError from error
    if (ray := conic_ray(canonical.structure, task)) is None:
        return None
    duals = canonical.duals(ray)
    weights = []
    for constraint, some in zip(question.constraints, groups.values(), strict=True):
        dual = duals[constraint.id]
        parts = dual if isinstance(dual, list) else [dual]
        sizes = np.concatenate([np.abs(np.ravel(part)) for part in parts])
        weights += list(sizes) if len(sizes) == len(some) else [sizes.max()] * len(some)
    # Idle rows keep weights of about the solver's tolerance. The caller checks what is left.
    least = 1e-6 * max(weights)
    return [row for row, weight in zip(rows, weights, strict=True) if weight > least] or rows


def _feasibility_problem(groups: dict[ConstraintRows, list[int]]) -> cp.Problem:
    """The problem of meeting these rows alone, over variables that have lost their attributes."""
    constraints = []
    for source, rows in groups.items():
        constraint = source.constraint
        if source.has_rows and len(rows) < constraint.size:
            constraint = type(constraint)(constraint.expr.flatten("C")[rows], cp.Constant(0))
        constraints.append(constraint)
    plain = {
        id(v): cp.Variable(v.shape, symmetric="PSD" in on or "NSD" in on)
        for v in cp.Problem(cp.Minimize(0), constraints).variables()
        if (on := set(attributes_of(v))) and on <= STATED
    }
    # A constraint may need a variable's sign in order to be convex.
    for spared in (set(), {id(source.variable) for source in groups}):
        copies = {key: variable for key, variable in plain.items() if key not in spared}
        problem = cp.Problem(cp.Minimize(0), [c.tree_copy(copies) for c in constraints])
        if problem.is_dcp():
            return problem
    raise UndecidedError
