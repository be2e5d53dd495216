"""The one path from any answer, ours, a backend's or a student's, to its certificate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexml.certificate.attainment import is_far_out, surely_attained
from convexml.errors import SolveError
from convexml.problem import info_of
from convexml.solvers.candidate import Candidate
from convexml.solvers.protocol import Answer, Task
from convexml.solving.certifying import as_point, of_point, of_values
from convexml.solving.compiled import CompiledProblem
from convexml.solving.improvement import improved

_NEARLY = 1e-2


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
    assert canonical is not None
    if answer.z is not None:
        z = np.asarray(answer.z, dtype=float).reshape(canonical.structure.width)
        own = of_point(canonical, replace(answer, z=z), tol)
        if optimum is None or answer.polish:
            return _improved(compiled, own, task, began)
        if own.certificate.ok or answer.claim != "solved":
            _diagnose(compiled, own, task, began)
            return own
        values = own.values
    best = of_point(canonical, as_point(canonical, values, answer.duals, tol), tol)
    # Values say nothing of the multipliers inside cones, without which they are a poor start.
    if optimum is None or best.certificate.ok or not canonical.lowering:
        best = _improved(compiled, best, task, began)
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
    if best.certificate.ok and best.certificate.primal and not best.is_proved:
        compiled.diagnose_failure(task, began)  # Perhaps no point is feasible to rounding.
    return best


def _diagnose(compiled: CompiledProblem, found: Candidate, task: Task, began: float) -> None:
    """Raise if a point fails for want of an optimum, or is on the way to one never reached."""
    assert task.structure is not None and found.z is not None and found.bracket is not None
    nearly = found.certificate.ok or (not found.certificate.primal and found.error <= _NEARLY)
    if nearly and is_far_out(task.structure, found.z):
        compiled.diagnosis.diagnose_far_point(found.z, found.bracket, task)
    if not found.certificate.ok:
        # A feasible point whose multipliers nearly prove it is worth going on from first.
        if not nearly:
            compiled.diagnose_failure(task, began)
    elif not (
        surely_attained(task.structure, found.z, found.bracket.multipliers)
        or compiled.diagnose(task)
    ):
        why = "ran out of time" if task.seconds_left <= 0 else "settled nothing"
        raise SolveError(
            "The objective has almost stopped improving, but it may never reach its optimum. The "
            f"search for such a direction {why}. "
            + (info_of(compiled.problem).unbounded or "Bounds on the variables would settle it.")
        )
