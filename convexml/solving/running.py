"""Run a named solver on a compiled problem, or those of `auto` until one is certified."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from convexml import integers
from convexml.certificate.misreading import MisreadError
from convexml.errors import InfeasibleError, SolveError, TooLargeError, UnboundedError
from convexml.expressions.leaves import Coefficients
from convexml.runtime import clock
from convexml.solvers.auto import automatic
from convexml.solvers.backends import Backend
from convexml.solvers.backends.refusal import NoRoom
from convexml.solvers.candidate import Candidate, UncertifiedError
from convexml.solvers.protocol import Answer, Solver, Task
from convexml.solvers.registry import OURS, every_solver
from convexml.solving.compiled import CompiledProblem, one_blas_thread
from convexml.solving.verification import verify
from convexml.structure import Structure


def run_auto(compiled: CompiledProblem, task: Task) -> Candidate:
    """The first certified candidate of the solvers that `auto` tries."""
    if integers.has_integers(compiled.problem):
        return _with_integers(compiled, task)
    failures, failed = [], []
    for solver, attempt in automatic(task):
        try:
            answer, found = _run(compiled, solver, attempt, polish=True)
        except InfeasibleError, UnboundedError, MisreadError:
            raise
        except (SolveError, TooLargeError) as error:
            failures.append(str(error))
        else:
            if found.certificate.ok:
                return found if found.solver else replace(found, solver=solver.name, answer=answer)
            failed.append(replace(found, solver=solver.name, answer=answer))
            failures.append(f"{solver.name}: {found.certificate}")
        if task.seconds_left <= 0:
            message = _listed("The time limit passed with no certified answer.", failures)
            raise UncertifiedError(message, failed)
    if failures:
        compiled.diagnose(task)
        message = _listed("No solver reached a certified answer.", [*failures, _advice(compiled)])
        raise UncertifiedError(message, failed)
    reasons = {solver.name: solver.refusal(task) for solver in every_solver()}
    if large := [reason for reason in reasons.values() if isinstance(reason, NoRoom)]:
        least = min(large, key=lambda reason: reason.n_bytes)
        raise TooLargeError(f"No solver can take this problem: {least}.")
    refusals = [f"{name}: {reason}" for name, reason in reasons.items()]
    raise SolveError(_listed("No solver can take this problem.", refusals))


def run_named(compiled: CompiledProblem, solver: Solver, task: Task, polish: bool) -> Candidate:
    """The candidate of one solver, certified or not."""
    if (reason := solver.refusal(task)) is not None:
        able = [other.name for other in every_solver() if other.refusal(task) is None]
        advice = f"These can: {', '.join(able)}." if able else "No installed solver can."
        raise SolveError(f"{solver.name} cannot take this problem: {reason}. {advice}")
    if integers.has_integers(compiled.problem):
        return _with_integers(compiled, task, solver)
    answer, found = _run(compiled, solver, task, polish)
    spoilt = not found.certificate.ok and task.seconds_left > 0
    if (
        spoilt
        and isinstance(solver, Backend)
        and (answer.claim == "solved" or (solver.options.conic and not task.options))
    ):
        # Its tolerances are partly absolute, and its cones lose the digits of large squares.
        with suppress(SolveError):
            again = _run(compiled, solver, task, polish, partial(solver.again, first=answer))
            answer, found = min((answer, found), again, key=lambda pair: pair[1].rank())
    return replace(found, solver=solver.name, answer=answer)


def verify_as_given(
    compiled: CompiledProblem, answer: Answer, task: Task, polish: bool, began: float
) -> Candidate:
    """`verify`, with `auto` to find the optimum if going on from the answer does not."""

    def optimum() -> Candidate | None:
        if compiled.optimum is None:
            with suppress(UncertifiedError):
                again = replace(compiled.task, deadline=task.deadline, verbose=False)
                compiled.optimum = run_auto(compiled, again)
        return compiled.optimum

    return verify(compiled, answer, task, began, None if polish else optimum)


def solve_continuous(problem: cp.Problem, task: Task) -> Candidate:
    """The certified answer to another problem, with a task's tolerance and time limit."""
    compiled = CompiledProblem(problem, task.tol)
    return compiled.as_written(run_auto(compiled, replace(compiled.task, deadline=task.deadline)))


def _with_integers(
    compiled: CompiledProblem, task: Task, solver: Solver | None = None
) -> Candidate:
    try:
        return integers.solve(task, solve_continuous, solver)
    except UnboundedError, UncertifiedError:
        raise
    except SolveError:
        compiled.diagnose(task)
        raise


def _run(
    compiled: CompiledProblem,
    solver: Solver,
    task: Task,
    polish: bool,
    solve: Callable[[Task], Answer] | None = None,
) -> tuple[Answer, Candidate]:
    """Run a solver and verify its answer. Raises if the evidence shows that there is none."""
    # A wild point may overflow on its way to failing the certificate, which is report enough.
    ours, began = task.structure if solver.name in OURS else None, time.perf_counter()
    with one_blas_thread(ours), np.errstate(all="ignore"), clock.until(task.deadline):
        try:
            answer = _point(compiled, solver.name, solve or solver.solve, task, began)
            return answer, verify_as_given(compiled, answer, task, polish, began)
        except np.linalg.LinAlgError as error:
            raise SolveError(f"{solver.name}'s answer could not be checked: {error}") from error


def _point(
    compiled: CompiledProblem, name: str, solve: Callable[[Task], Answer], task: Task, began: float
) -> Answer:
    """The solver's answer, if that is a point."""
    try:
        answer = solve(task)
    except (SolveError, np.linalg.LinAlgError) as error:
        compiled.diagnose_failure(task, began)
        named = str(error).startswith(name)
        raise SolveError(str(error) if named else f"{name} failed: {error}") from error
    if (flaw := _flaw(answer, task.structure)) is not None:
        raise SolveError(f"{name} broke the Solver protocol: {flaw}.")
    if answer.claim in ("infeasible", "unbounded") or (answer.z is None and not answer.values):
        compiled.diagnose(task)
        raise SolveError(f"{name} gave no point. It says {answer.claim!r}, unconfirmed.")
    return answer


def _flaw(answer: object, structure: Structure | None) -> str | None:
    """What keeps a solver's answer from being verified, if anything does."""
    if not isinstance(answer, Answer):
        return f"it returned {type(answer).__name__}, not an Answer"
    if answer.z is None:
        return None
    if structure is None:
        return "it gave z, but the task has no structure"
    if np.size(answer.z) != structure.width:
        return f"z has {np.size(answer.z)} entries, not {structure.width}"
    shapes = [(term.height,) for term in structure.terms]
    given = answer.multipliers or [None] * len(shapes)
    if len(given) != len(shapes) or any(
        a is not None and np.shape(a) != shape for a, shape in zip(given, shapes, strict=True)
    ):
        return f"its multipliers must be one array per term, of the shapes {shapes}"
    return None


def _advice(compiled: CompiledProblem) -> str:
    """What may help, in the terms of a model of data only if the problem is one."""
    if any(isinstance(variable, Coefficients) for variable in compiled.problem.variables()):
        return "Standardising the features, a stronger penalty or a larger tol may help."
    return (
        "A larger tol may help. Check too that no constraint is missing, without which the "
        "objective could improve for ever, and that the constraints leave some room between them."
    )


def _listed(headline: str, lines: list[str]) -> str:
    return "\n  ".join([headline, *lines])
