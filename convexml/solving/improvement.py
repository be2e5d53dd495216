"""Go on from a point whose certificate fails, or leaves its variables in doubt."""

from dataclasses import replace

import numpy as np

from convexml.certificate.local import sharpest
from convexml.errors import TooLargeError
from convexml.solvers.candidate import Candidate
from convexml.solvers.polish.finishing import polished
from convexml.solvers.polish.recentring import recentred, unsaturated
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.registry import OURS
from convexml.solving.certifying import of_point
from convexml.structure import CanonicalForm

_AROUND = "interior_point"
"""What solves again around a point. It takes any Structure, in any units."""

_RECENTRINGS = 3
"""Each gains about nine digits, and offsets, costs and far bounds may each take that many."""


def improved(canonical: CanonicalForm, best: Candidate, task: Task) -> Candidate:
    """The best candidate from polishing a point, and then solving again around it."""
    aim, last = sharpest(canonical.presolved.structure, task.tol), best
    for go_on in [_polished, _restarted, *[_recentred] * _RECENTRINGS]:
        sharp = best.certificate.ok and best.certificate.dual <= aim
        if sharp or task.seconds_left <= 0 or not np.isfinite(last.value):
            break
        if (found := go_on(canonical, last, task)) is None:
            continue
        if (not found.certificate.ok, found.error) < (not best.certificate.ok, best.error):
            best = last = found
        elif found.solver:
            if best.certificate.ok:
                break
            last = found
    return best


def _polished(canonical: CanonicalForm, last: Candidate, task: Task) -> Candidate:
    """The candidate of the solution on a point's active set."""
    assert last.bracket is not None
    return of_point(canonical, Answer(last.z, last.bracket.multipliers, polish=True), task.tol)


def _restarted(canonical: CanonicalForm, last: Candidate, task: Task) -> Candidate | None:
    """The candidate of a solve around a neutral point, if that is better than the last one."""
    assert last.bracket is not None
    structure = canonical.presolved.structure
    if last.certificate.ok or (z := unsaturated(structure)) is None:
        return None
    better = structure.value(z) < last.bracket.value
    return _recentred(canonical, of_point(canonical, Answer(z), task.tol), task) if better else None


def _recentred(canonical: CanonicalForm, last: Candidate, task: Task) -> Candidate | None:
    """The candidate of a solve for the step from a point, in the units that the point shows."""
    assert last.z is not None and last.bracket is not None
    # Multipliers that prove no bound are too rough to be taken out.
    tilt = bool(np.isfinite(last.bracket.certificate.lower))
    moved, shifts = recentred(canonical.presolved.structure, last.z, last.bracket.multipliers, tilt)
    again = replace(task, structure=moved, start=None, options={}, verbose=False)
    try:
        step = OURS[_AROUND].solve(replace(again, tol=1e-3 * task.tol))
    except TooLargeError, np.linalg.LinAlgError:
        return None
    assert step.z is not None
    if (exact := polished(moved, step.z, step.multipliers)) is not None:
        step.z, step.multipliers = exact.z, exact.multipliers
    changes = moved.completed(step.multipliers, moved.residuals(step.z))
    a = [change + shift for change, shift in zip(changes, shifts, strict=False)]
    return replace(
        of_point(canonical, Answer(last.z + step.z, a, polish=True), task.tol),
        solver=_AROUND,
        answer=step,
    )
