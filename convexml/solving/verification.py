"""The one path from any answer, ours, a backend's or a student's, to its certificate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexml.certificate.attainment import surely_attained
from convexml.errors import SolveError
from convexml.solvers.backends import certify_values
from convexml.solvers.candidate import Candidate, objective_at
from convexml.solvers.protocol import Answer, Task
from convexml.solving.certifying import as_point, of_point, of_values
from convexml.solving.compiled import CompiledProblem
from convexml.solving.improvement import improved


def verify(
    compiled: CompiledProblem,
    answer: Answer,
    task: Task,
    began: float,
    optimum: Callable[[], Candidate | None] | None = None,
) -> Candidate:
    """The best point that going on from an answer gives. Work on that answer `began` then.

    Given a way to find the `optimum`, it is the answer itself that is certified, beside the best
    point. Raises if the evidence shows that there is no optimum.
    """
    canonical, values, tol = compiled.canonical, answer.values or {}, compiled.task.tol
    if canonical is None:
        found = answer.certificate
        found = certify_values(compiled.problem, values, task.tol) if found is None else found
        return Candidate(values, answer.duals or {}, objective_at(compiled.problem, values), found)
    if answer.z is not None:
        z = np.asarray(answer.z, dtype=float).reshape(canonical.structure.width)
        own = of_point(canonical, replace(answer, z=z), tol)
        if optimum is None or answer.polish:
            return _improved(compiled, own, task, began)
        if own.certificate.ok or answer.claim != "solved":
            _diagnose(compiled, own, task, began)
            return own
        values = own.values
    start = of_point(canonical, as_point(canonical, values, answer.duals, tol), tol)
    best = _improved(compiled, start, task, began)
    if optimum is None:
        return best
    if not best.certificate.ok and task.seconds_left > 0:
        best = optimum() or best
    own = of_values(canonical, values, best, tol)
    return replace(own, duals=answer.duals or own.duals)


def _improved(compiled: CompiledProblem, start: Candidate, task: Task, began: float) -> Candidate:
    assert compiled.canonical is not None
    _diagnose(compiled, start, task, began)
    best = improved(compiled.canonical, start, replace(task, tol=compiled.task.tol))
    if best is not start and best.certificate.ok:
        _diagnose(compiled, best, task, began)
    return best


def _diagnose(compiled: CompiledProblem, found: Candidate, task: Task, began: float) -> None:
    """Raise if a point fails for want of an optimum, or is on the way to one never reached."""
    assert task.structure is not None and found.z is not None and found.bracket is not None
    if not found.certificate.ok:
        compiled.diagnose_failure(task, began)
    elif not (
        surely_attained(task.structure, found.z, found.bracket.multipliers)
        or compiled.diagnose(task)
    ):
        why = "ran out of time" if task.seconds_left <= 0 else "settled nothing"
        raise SolveError(
            "The objective has almost stopped falling, but it may never reach its optimum, as "
            f"when classes are separable. The search for such a direction {why}. A penalty "
            "on the coefficients, such as l2=1, makes the optimum finite."
        )
