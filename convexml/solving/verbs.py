"""`solve` and `certify`."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import integers
from convexml.certificate import Certificate
from convexml.errors import (
    AccuracyWarning,
    InfeasibleError,
    SolveError,
    TooLargeError,
    UnboundedError,
    warn,
)
from convexml.expressions import nodes
from convexml.expressions.leaves import shaped
from convexml.functions.base import relative
from convexml.notation import Symbols
from convexml.problem import find
from convexml.result import Result
from convexml.solvers.candidate import UncertifiedError
from convexml.solvers.protocol import Answer, Solver, Task
from convexml.solvers.registry import solver_named
from convexml.solving.compiled import CompiledProblem, deadline_after
from convexml.solving.running import run_auto, run_named, solve_continuous, verify_as_given

_CVXPY_KEYWORDS = {"warm_start", "ignore_dpp", "enforce_dpp", "canon_backend", "bibtex"}
_CVXPY_KEYWORDS |= {"solver_verbose", "use_quad_obj"}
_OTHER_MODES = ("qcp", "nlp", "requires_grad")


def solve(
    problem: cp.Problem,
    solver: str | Solver = "auto",
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
    polish: bool = False,
    verbose: bool = False,
    names: Mapping[str, Any] | None = None,
    gp: bool = False,
    **options: Any,
) -> Result:
    """Solve any cvxpy problem, check the answer, and fill in its variables and dual values.

    Args:
        problem: a convex problem that follows the rules of DCP.
        solver: "auto" returns a certified answer or raises. A named solver's own answer is
            returned, with the status "inaccurate" and a warning if it fails the certificate.
        tol: the relative error allowed in the objective and the constraints.
        time_limit: in seconds.
        polish: solve the optimality equations on the active set of an outside solver's answer.
        verbose: print the solver's progress.
        names: such as `locals()`, to name the variables and arrays in the Result and in errors.
        gp: solve a geometric program, through its log transform.
        options: passed on to a named solver. Those that only steer cvxpy's compiler and cache, such
            as `warm_start` and `ignore_dpp`, are accepted and change nothing.

    Returns:
        The Result, whose value is within `tol` of the optimum if its status is "optimal".

    Raises:
        NotConvexError: the problem breaks a rule of DCP.
        InfeasibleError: no point meets the constraints.
        UnboundedError: the objective improves for ever.
        SolveError: no certified answer was found, or the named solver cannot take the problem.

    >>> x = cp.Variable(2, name="x")
    >>> result = solve(cp.Problem(cp.Minimize(cp.sum_squares(x - [1, -2])), [x >= 0]))
    >>> result.status, result["x"]
    ('optimal', array([1., 0.]))
    """
    began, deadline = time.perf_counter(), deadline_after(time_limit)
    if asked := [key for key in _OTHER_MODES if options.pop(key, False)]:
        raise TypeError(f"{asked[0]}=True is not supported. cvxpy's own problem.solve() takes it.")
    options = {key: value for key, value in options.items() if key not in _CVXPY_KEYWORDS}
    try:
        compiled = compile_afresh(problem, tol, verbose, names, gp)
    except TooLargeError as error:
        if _is_auto(solver):
            raise
        raise SolveError(f"{solver_named(solver).name} cannot take it: {error}") from None
    task = replace(compiled.task, deadline=deadline, options=options)
    return solve_compiled(compiled, solver, task, polish, began)


def _is_auto(solver: str | Solver | None) -> bool:
    return solver is None or (isinstance(solver, str) and solver.lower() == "auto")


def compile_afresh(
    problem: cp.Problem, tol: float, verbose: bool, names: Mapping[str, Any] | None, gp: bool
) -> CompiledProblem:
    """Read a problem whose last status must not outlive a solve that fails in any way."""
    if isinstance(problem, cp.Problem):
        nodes.forget_status(problem)
    return CompiledProblem(problem, tol, verbose, names, gp)


def solve_compiled(
    compiled: CompiledProblem, solver: str | Solver, task: Task, polish: bool, began: float
) -> Result:
    """Solve a problem that has been read, and fill in cvxpy's own fields."""
    problem = compiled.restatement.written
    sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
    if (is_auto := _is_auto(solver)) and task.options:
        raise TypeError(f"Name a solver to give it options such as {next(iter(task.options))!r}.")
    try:
        if is_auto:
            candidate = run_auto(compiled, task)
        else:
            candidate = run_named(compiled, solver_named(solver), task, polish)
    except InfeasibleError:
        nodes.store_solution(problem, cp.INFEASIBLE, sign * math.inf, {}, {})
        raise
    except UnboundedError:
        nodes.store_solution(problem, cp.UNBOUNDED, -sign * math.inf, {}, {})
        raise
    except UncertifiedError as failure:
        error, best, seconds = SolveError(*failure.args), failure.best, time.perf_counter() - began
        error.result = best and Result(problem, compiled.as_written(best), seconds, compiled.names)
        raise error from None
    candidate = compiled.as_written(candidate)
    result = Result(problem, candidate, time.perf_counter() - began, compiled.names)
    status = cp.OPTIMAL if candidate.certificate.ok else cp.OPTIMAL_INACCURATE
    stats = (result.solver, result.seconds, result.iterations)
    nodes.store_solution(problem, status, candidate.value, candidate.values, candidate.duals, stats)
    if not candidate.certificate.ok:
        message = (
            f'{result.solver}\'s {candidate.certificate}. solver="auto" returns a certified answer.'
        )
        warn(message, AccuracyWarning)
    return result


cp.Problem.register_solve("convexml", solve)


def certify(
    problem: cp.Problem,
    /,
    *,
    tol: float = 1e-6,
    names: Mapping[str, Any] | None = None,
    gp: bool = False,
    **values: Any,
) -> Certificate:
    """The certificate of the given values, or else of those now in the variables.

    Their value must lie within `tol` of both ends of a bracket around the optimum, and each
    constraint must hold to `tol` of its own scale. Slacks, multipliers and any other variable that
    is left out take their best values, which may take a solve.

    Args:
        problem: a convex problem that follows the rules of DCP.
        tol: the relative error allowed in the objective and the constraints.
        names: such as `locals()`, to find unnamed variables by your own names.
        gp: take it as a geometric program.
        values: by variable name.

    Returns:
        The Certificate, which is true if it holds.

    Raises:
        ValueError: there are no values, or one has the wrong shape or is a parameter's.
        KeyError: no variable has one of the names.

    >>> x = cp.Variable(name="x")
    >>> problem = cp.Problem(cp.Minimize(cp.square(x - 3) + 1))
    >>> certify(problem, x=3).ok, certify(problem, x=3.1).ok
    (True, False)
    """
    compiled = CompiledProblem(problem, tol, names=names, gp=gp)
    return _certified_as_written(compiled, _given(problem, values, names))


def _certify_continuous(problem: cp.Problem, given: Mapping[int, Any], task: Task) -> Certificate:
    return _certified_as_written(CompiledProblem(problem, task.tol), given)


def _certified_as_written(compiled: CompiledProblem, given: Mapping[int, Any]) -> Certificate:
    way = compiled.restatement
    found = _certified(compiled, restated := way.apply(given))
    if way.steps:
        # A value that is not Hermitian, say, loses that part on the way there and back.
        back = way.invert(restated, {})[0]
        lost = (
            relative(np.abs(back[k] - x).max(), np.abs(x).max()) for k, x in given.items() if x.size
        )
        found = replace(found, primal=max([found.primal, *lost]))
    return compiled.certificate_as_written(found)


def _certified(compiled: CompiledProblem, given: dict[int, np.ndarray]) -> Certificate:
    began, tol = time.perf_counter(), compiled.task.tol
    if integers.has_integers(compiled.problem):
        return integers.certify(compiled.task, given, solve_continuous, _certify_continuous)
    failed, found = Certificate(math.inf, math.inf, math.inf, tol), []
    if not all(np.isfinite(value).all() for value in given.values()):
        return failed
    with suppress(InfeasibleError, UnboundedError), np.errstate(all="ignore"):
        for point in _completions(compiled, given):
            found.append(
                verify_as_given(
                    compiled, Answer(values=point), compiled.task, False, began
                ).certificate
            )
            if found[-1].ok:
                break
    # A point that meets the constraints says more than one that does not.
    return min(found, key=lambda c: (max(c.primal, tol), c.worst), default=failed)


def _given(
    problem: cp.Problem, values: Mapping[str, Any], names: Mapping[str, Any] | None
) -> dict[int, np.ndarray]:
    """The values to certify, by variable id."""
    pairs = [(find(problem, name, names), value) for name, value in values.items()]
    pairs = pairs or [(v, v.value) for v in problem.variables() if v.value is not None]
    if problem.variables() and not pairs:
        known = ", ".join(f"{Symbols(problem, names).name(v)}=..." for v in problem.variables()[:4])
        raise ValueError(f"There is nothing to certify. Solve the problem, or give values: {known}")
    for leaf, _ in pairs:
        if not isinstance(leaf, cp.Variable):
            raise ValueError(f"{leaf.name()} is a parameter. Set its `value` instead.")
    return {leaf.id: shaped(leaf, value) for leaf, value in pairs}  # type: ignore[arg-type]


def _completions(
    compiled: CompiledProblem, given: dict[int, np.ndarray]
) -> Iterator[dict[int, np.ndarray]]:
    """The given values, with good ones for the variables that `verify` cannot fill in itself."""
    canonical, problem = compiled.canonical, compiled.problem
    assert canonical is not None
    needed = canonical.split(np.isin(np.arange(canonical.width), canonical.kept))
    needed = {v.id: needed[v.id] for v in canonical.variables}
    if all(key in given or not some.any() for key, some in needed.items()):
        yield given
        return

    def filled(found: CompiledProblem) -> dict[int, np.ndarray]:
        values = run_auto(found, found.task).values
        return {key: np.where(needed[key], values[key], np.nan) for key in needed} | given

    # Values that are infeasible by a hair allow no others, so the optimum's come first.
    yield filled(compiled)
    held = [v == given[v.id] for v in problem.variables() if v.id in given]
    with suppress(SolveError):
        yield filled(CompiledProblem(cp.Problem(problem.objective, [*problem.constraints, *held])))
