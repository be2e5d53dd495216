"""`path`: one problem, solved at each of several values of a parameter."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.notation.tables import Block, Report
from convexml.problem import find
from convexml.result import Result
from convexml.solvers.protocol import Solver
from convexml.solving.compiled import deadline_after
from convexml.solving.verbs import compile_afresh, solve_compiled


class Path(Report, list[Result]):
    """A list of Results, one for each of the `values` of the `parameter`, which is a name.

    `path["w"]` stacks a variable, or any expression, with one row for each value.
    """

    def __init__(self, results: Iterable[Result], parameter: str, values: np.ndarray) -> None:
        super().__init__(results)
        self.parameter, self.values = parameter, values

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | cp.Expression):
            return np.array([result[key] for result in self])
        found = super().__getitem__(key)
        return Path(found, self.parameter, self.values[key]) if isinstance(key, slice) else found

    def blocks(self) -> list[Block]:
        """One row for each value."""
        table = [[self.parameter, "status", "value", "solver", "iterations"]]
        for value, r in zip(self.values, self, strict=True):
            shown = np.array2string(value, precision=4, threshold=6) if value.ndim else f"{value:g}"
            table.append([shown, r.status, f"{r.value:.10g}", r.solver, str(r.iterations)])
        return [table]


def path(
    problem: cp.Problem,
    /,
    solver: str | Solver = "auto",
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
    names: Mapping[str, Any] | None = None,
    gp: bool = False,
    **parameter: Any,
) -> Path:
    """Solve a problem at each value of one parameter, each time starting from the last answer.

    Args:
        problem: a convex problem that follows the rules of DCP.
        solver, tol, names, gp: as in `solve`.
        time_limit: in seconds, for each solve.
        parameter: its name and values, as in `lam=[10, 1]`. It has its old value afterwards.

    Returns:
        A list of Results, one for each value. Indexing it by a variable stacks that variable.

    Raises:
        TypeError, KeyError: not exactly one parameter is given, or the problem has no such name.
        ValueError: the parameter cannot take one of the values.
        InfeasibleError, UnboundedError, SolveError: as in `solve`, at any of the values.

    >>> x, lam = cp.Variable(name="x"), cp.Parameter(name="lam", nonneg=True)
    >>> path(cp.Problem(cp.Minimize(cp.square(x - 3) + lam * cp.abs(x))), lam=[8, 4, 0])["x"]
    array([0., 1., 3.])
    """
    name, leaf, values = _sweep(problem, parameter, names)
    before, results = leaf.value, []
    last: dict[int, np.ndarray] = {}
    memory: dict[str, Any] = {}
    try:
        # A value that the parameter refuses should not wait for the solves before it.
        for value in values:
            try:
                leaf.value = value
            except ValueError as error:
                raise ValueError(f"{name} cannot be {value}: {error}") from None
        for value in values:
            began, deadline = time.perf_counter(), deadline_after(time_limit)
            leaf.value = value.copy()
            compiled = compile_afresh(problem, tol, False, names, gp)
            warm = compiled.canonical if compiled.problem is problem and last else None
            start = warm.point(last) if warm else None
            task = replace(compiled.task, deadline=deadline, start=start, memory=memory)
            results.append(solve_compiled(compiled, solver, task, False, began))
            last = {variable.id: variable.value for variable in problem.variables()}
    finally:
        leaf.value = before
    return Path(results, name, values)


def _sweep(
    problem: cp.Problem, given: Mapping[str, Any], names: Mapping[str, Any] | None
) -> tuple[str, cp.Parameter, np.ndarray]:
    """The parameter's name, the parameter, and its checked values."""
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"Expected a cvxpy Problem, not {type(problem).__name__}.")
    if len(given) != 1:
        known = ", ".join(p.name() for p in problem.parameters()[:10]) or "none"
        raise TypeError(
            f"path varies exactly one parameter, as in lam=[10, 1], but was given {len(given)}. "
            f"The problem's parameters are: {known}."
        )
    ((name, values),) = given.items()
    try:
        leaf = find(problem, name, names)
    except KeyError as error:
        error.add_note("A formulation may leave out a penalty of weight 0. Give it another weight.")
        raise
    if not isinstance(leaf, cp.Parameter):
        raise ValueError(f"{name} is a variable, and only a parameter can be varied.")
    try:
        values = np.array(list(values), dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a list of values, but is {values!r}.") from None
    if not len(values) or not np.isfinite(values).all():
        raise ValueError(f"{name} must hold at least one value, and only finite ones.")
    return name, leaf, values
