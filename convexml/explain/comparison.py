"""`compare`: one problem through many solvers, side by side."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any

import cvxpy as cp

from convexml.certificate import Certificate
from convexml.errors import AccuracyWarning, InfeasibleError, SolveError, UnboundedError
from convexml.expressions import nodes
from convexml.notation.tables import Block, Report
from convexml.result import Result
from convexml.runtime.clock import working_time
from convexml.runtime.jit import seconds_compiling
from convexml.solvers.backends import Backend
from convexml.solvers.protocol import Solver, Step, Task
from convexml.solvers.registry import every_solver, solver_named
from convexml.solving.compiled import CompiledProblem, deadline_after
from convexml.solving.verbs import solve

# These are ECOS and HiGHS again, behind other interfaces.
_DUPLICATES = (cp.ECOS_BB, cp.SCIPY)
# It cuts at a cone without end, and so is entered only where there are integers.
_FOR_INTEGERS = (cp.SCIP,)
_HEADINGS = ["solver", "status", "value", "seconds", "iterations", "certificate", "distance"]


@dataclass(frozen=True, eq=False)
class Row:
    """How one solver fared. `row.value` and `row["value"]` are the same.

    Attributes:
        status: "optimal" or "inaccurate" as for a Result. Or else "refused" or "failed", with a
            `reason`, and with None for what the solver did not give.
        seconds: the whole call, from reading the problem to the certificate, less any wait for
            Numba to compile.
        distance: the relative distance to the closed form, or else to the best certified answer.
    """

    solver: str
    status: str
    value: float | None = None
    seconds: float = 0.0
    iterations: int | None = None
    certificate: Certificate | None = None
    history: list[Step] = field(default_factory=list, repr=False)
    distance: float | None = None
    result: Result | None = field(default=None, repr=False)
    reason: str | None = None

    def keys(self) -> list[str]:
        """The names of the columns, so that `dict(row)` works."""
        return [column.name for column in fields(self)]

    def __getitem__(self, column: str) -> Any:
        if column not in (columns := self.keys()):
            raise KeyError(f"There is no column {column!r}. They are {', '.join(columns)}.")
        return getattr(self, column)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """One row for each solver, found by position or by the solver's name.

    Attributes:
        best: the certified Result with the smallest errors, or None if none is certified.
        reference: what the distances are measured to, in words, or None if there is nothing.
    """

    rows: list[Row]
    best: Result | None
    reference: str | None

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: int | slice | str) -> Any:
        if not isinstance(key, str):
            return self.rows[key]
        for row in self.rows:
            if row.solver.lower() == key.lower():
                return row
        raise KeyError(f"{key!r} has no row. These do: {', '.join(r.solver for r in self.rows)}.")

    def blocks(self) -> list[Block]:
        """The table, what its distances mean, and why any solver gave no answer."""
        info = [f"The distance is to {self.reference}."] if self.reference else []
        info += [row.reason for row in self.rows if row.reason]
        return [[_HEADINGS, *map(_cells, self.rows)], *info]


def _cells(row: Row) -> list[str]:
    worst = None if row.certificate is None else row.certificate.worst
    figures = [row.value, row.seconds, row.iterations, worst, row.distance]
    pairs = zip(figures, [".10g", ".4f", "d", ".1e", ".1e"], strict=True)
    return [row.solver, row.status, *("-" if x is None else format(x, spec) for x, spec in pairs)]


def compare(
    problem: cp.Problem,
    solvers: Iterable[str | Solver] | str | Solver | None = None,
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
    names: Mapping[str, Any] | None = None,
    gp: bool = False,
) -> Comparison:
    """Solve a problem with each solver, and tabulate the answers, the times and the certificates.

    Afterwards the problem holds the answer with the best certificate.

    Args:
        problem: a convex problem that follows the rules of DCP.
        solvers: names or Solvers. By default, all that can take the problem.
        tol: the relative error that each certificate allows.
        time_limit: in seconds, for each solver.
        names: such as `locals()`, to name the variables and arrays in the Results and in errors.
        gp: take it as a geometric program.

    Returns:
        A table with a row for each solver. The row of one that refuses or fails says why.

    Raises:
        InfeasibleError, UnboundedError: the problem has no optimum.
        ValueError: a solver is unknown, or `tol` or `time_limit` is out of range.

    >>> x = cp.Variable(2)
    >>> table = compare(cp.Problem(cp.Minimize(cp.norm1(x - 1)), [x <= 0]), ["osqp", "direct"])
    >>> [(row.solver, row.status) for row in table]
    [('OSQP', 'optimal'), ('direct', 'refused')]
    """
    task = CompiledProblem(problem, tol, names=names, gp=gp).task
    run = partial(solve, problem, tol=tol, time_limit=time_limit, names=names, gp=gp)
    rows, answers = [], []
    for solver in _entrants(solvers, task):
        rows.append(row := _row(solver, task, time_limit, run))
        if row.result is not None:
            answers.append((row.result, problem.solution))
    if solvers is None:
        rows = [row for row in rows if row.status != "refused"] or rows
    if not answers:
        return Comparison(rows, None, None)
    # Errors at the level of roundoff tie, and then the first solver wins: ours, which polish.
    least, kept = min(answers, key=lambda answer: max(answer[0].certificate.worst, 1e-12))
    stats = least.solver, least.seconds, least.iterations
    nodes.store_solution(problem, kept.status, least.value, kept.primal_vars, kept.dual_vars, stats)
    best = least if least.certificate.ok else None
    if (target := least.closed_form or best) is None:
        return Comparison(rows, None, None)
    rows = [replace(r, distance=r.result.distance_to(target)) if r.result else r for r in rows]
    words = f"the best certified answer, from {least.solver}"
    return Comparison(rows, best, words if target is best else "the closed form")


def _entrants(solvers: Any, task: Task) -> list[Solver | None]:
    """The solvers to run, with None for `auto`."""
    if solvers is None:
        left_out = _DUPLICATES + (_FOR_INTEGERS if task.structure else ())
        return [solver for solver in every_solver() if solver.name not in left_out]
    many = isinstance(solvers, Iterable) and not isinstance(solvers, str)
    if not (given := list(solvers) if many else [solvers]):
        raise ValueError("solvers is empty. Name some, or leave it out to compare them all.")
    return [None if str(s).lower() == "auto" else solver_named(s) for s in given]


@cache
def _load(solver: Backend) -> None:
    """Solve a tiny problem, since these solvers import parts of themselves on their first run."""
    x = cp.Variable()
    with suppress(SolveError):
        solver.solve(Task(cp.Problem(cp.Minimize(x), [x >= 1])))


def _row(
    solver: Solver | None, task: Task, time_limit: float | None, run: Callable[..., Result]
) -> Row:
    name, began = "auto" if solver is None else solver.name, working_time()
    compiling = seconds_compiling()
    task = replace(task, deadline=deadline_after(time_limit))
    try:
        if solver is not None and (reason := solver.refusal(task)) is not None:
            return Row(name, "refused", reason=f"{name} cannot take this problem: {reason}.")
        if isinstance(solver, Backend):
            _load(solver)
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            result = run(solver or name)
    except InfeasibleError, UnboundedError:
        raise
    except Exception as error:  # A user's solver can fail in any way, and must not end the table.
        reason = str(error) if str(error).startswith(name) else f"{name} failed: {error!r}"
        return Row(name, "failed", seconds=working_time() - began, reason=reason)
    seconds = result.seconds - (seconds_compiling() - compiling)
    figures = result.value, seconds, result.iterations, result.certificate, result.history
    return Row(name, result.status, *figures, result=result)
