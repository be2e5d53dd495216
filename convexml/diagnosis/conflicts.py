"""Find a minimal set of requirements that no point meets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexml.diagnosis.constraint_system import read_rows
from convexml.diagnosis.programs import UndecidedError
from convexml.diagnosis.requirements import (
    Conflict,
    ConstraintRows,
    Row,
    domain,
    has_plain_attributes,
    requirements,
)
from convexml.errors import SolveError
from convexml.solvers.auxiliary import briefly, second_opinion
from convexml.solvers.protocol import Task


@dataclass
class Found:
    """A conflict. It is `minimal` if it ends when any one row is left out."""

    conflict: Conflict
    minimal: bool = True


def find_conflict(task: Task) -> Found | None:
    """A checked conflict, or None if a point exists. Raises `UndecidedError` otherwise."""
    problem = task.problem
    every, variables = requirements(problem), problem.variables()
    own = [requirement for requirement in every if requirement.is_own]
    if variables and all(v.is_real() for v in variables):
        # A formulation's own constraints come first: no change to the others could mend those.
        for some in [own, every] if 0 < len(own) < len(every) else [every]:
            read = read_rows(some, variables)
            if (conflict := read.linear_conflict(task)) is not None:
                return Found(_grouped(conflict))
        # What a Structure has beyond these are epigraphs, which some level always meets.
        whole = task.structure is not None
        try:
            found = _by_deletion(read.rows, read.weights, task) if len(read.system.radii) else None
        except UndecidedError:
            if whole:
                raise
        else:
            if found is not None or whole:
                return found
    every = domain(problem) + every
    rows = [(r, i) for r in every for i in range(r.constraint.size if r.has_rows else 1)]
    return _by_deletion(rows, _ray, task)


def _by_deletion(
    rows: list[Row], ray: Callable[[list[Row], Task], np.ndarray | None], task: Task
) -> Found | None:
    """Start from the rows that a ray uses, and drop them while a conflict stays."""
    if (prices := ray(rows, task)) is None:
        return None
    task, minimal = briefly(task, 3.0), True
    used = [row for row, price in zip(rows, prices, strict=True) if price > 1e-6 * prices.max()]
    with suppress(UndecidedError):
        rows = used if len(used) < len(rows) and ray(used, task) is not None else rows
    spans = [rows]
    while spans and task.seconds_left > 0:
        span = spans.pop()
        dropped = set(span)
        rest = [row for row in rows if row not in dropped]
        try:
            needless = ray(rest, task) is not None
        except UndecidedError:
            needless, minimal = False, minimal and len(span) > 1
        if needless:
            rows = rest
        elif len(span) > 1:
            spans += [span[len(span) // 2 :], span[: len(span) // 2]]
    return Found(_grouped(rows), minimal and not spans)


def _grouped(rows: list[Row]) -> Conflict:
    grouped: Conflict = {}
    for requirement, row in rows:
        grouped.setdefault(requirement, []).append(row)
    return grouped


def _ray(rows: list[Row], task: Task) -> np.ndarray | None:
    """The size of each row's multiplier in a checked ray, or None if a point meets the rows."""
    if not rows:
        return None
    grouped = _grouped(rows)
    question = _question(grouped)
    try:
        answer = second_opinion(question, task)
    except SolveError as error:
        raise UndecidedError from error
    if answer.claim != "infeasible":
        return None
    prices = []
    for constraint, some in zip(question.constraints, grouped.values(), strict=True):
        dual = (answer.duals or {}).get(constraint.id, 1.0)
        parts = dual if isinstance(dual, list) else [dual]
        sizes = np.concatenate([np.abs(np.ravel(part)) for part in parts])
        prices.append(sizes if len(sizes) == len(some) else np.full(len(some), sizes.max()))
    return np.concatenate(prices)


def _question(grouped: Conflict) -> cp.Problem:
    """The problem of meeting these rows alone, over variables that have lost their attributes."""
    constraints = [_some_rows(requirement, rows) for requirement, rows in grouped.items()]
    question = cp.Problem(cp.Minimize(0), constraints)
    # A constraint may need a variable's sign in order to be convex.
    signed = {id(r.variable) for r in grouped if r.variable is not None}
    for spared in (set(), signed):
        loosened = [v for v in question.variables() if has_plain_attributes(v)]
        plain = {id(v): _plain(v) for v in loosened if id(v) not in spared}
        copy = cp.Problem(cp.Minimize(0), [c.tree_copy(plain) for c in constraints])
        if copy.is_dcp():
            return copy
    raise UndecidedError


def _plain(variable: cp.Variable) -> cp.Variable:
    symmetric = variable.attributes["PSD"] or variable.attributes["NSD"]
    return cp.Variable(variable.shape, symmetric=bool(symmetric))


def _some_rows(requirement: ConstraintRows, rows: list[int]) -> cp.Constraint:
    constraint = requirement.constraint
    if not requirement.has_rows or len(rows) == constraint.size:
        return constraint
    return type(constraint)(constraint.expr.flatten("C")[rows], cp.Constant(0))
