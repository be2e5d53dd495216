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
from convexml.solving.verification import Verifier

AROUND = "interior_point"
"""What solves again around a point. It takes any Structure, in any units."""

_RECENTRINGS = 3
"""Each gains about nine digits, and offsets, costs and far bounds may each take that many."""


def improved(verifier: Verifier, best: Candidate, task: Task) -> Candidate:
    """The best verdict from polishing a point, and then solving again around it."""
    aim, last = sharpest(verifier.presolved.structure, verifier.tol), best
    for go_on in [_polished, _restarted, *[_recentred] * _RECENTRINGS]:
        sharp = best.certificate.ok and best.certificate.dual <= aim
        if sharp or task.seconds_left <= 0 or not np.isfinite(last.value):
            break
        if (found := go_on(verifier, last, task)) is None:
            continue
        if (not found.certificate.ok, found.error) < (not best.certificate.ok, best.error):
            best = last = found
        elif found.step is not None:
            if best.certificate.ok:
                break
            last = found
    return best


def _polished(verifier: Verifier, last: Candidate, task: Task) -> Candidate:
    """The verdict on the solution on a point's active set."""
    assert last.bracket is not None
    return verifier.of_point(Answer(last.z, last.bracket.multipliers, polish=True))


def _restarted(verifier: Verifier, last: Candidate, task: Task) -> Candidate | None:
    """The verdict on a solve around a neutral point, if that is better than the last one."""
    assert last.bracket is not None
    structure = verifier.presolved.structure
    if last.certificate.ok or (z := unsaturated(structure)) is None:
        return None
    better = structure.value(z) < last.bracket.value
    return _recentred(verifier, verifier.of_point(Answer(z)), task) if better else None


def _recentred(verifier: Verifier, last: Candidate, task: Task) -> Candidate | None:
    """The verdict on a solve for the step from a point, in the units that the point shows."""
    assert last.z is not None and last.bracket is not None
    # Multipliers that prove no bound are too rough to be taken out.
    tilt = bool(np.isfinite(last.bracket.certificate.lower))
    moved, shifts = recentred(verifier.presolved.structure, last.z, last.bracket.multipliers, tilt)
    again = replace(task, structure=moved, start=None, options={}, verbose=False)
    try:
        step = OURS[AROUND].solve(replace(again, tol=1e-3 * verifier.tol))
    except (TooLargeError, np.linalg.LinAlgError):
        return None
    assert step.z is not None
    if (settled := polished(moved, step.z, step.multipliers)) is not None:
        step.z, step.multipliers = settled.z, settled.multipliers
    changes = moved.completed(step.multipliers, moved.residuals(step.z))
    a = [change + shift for change, shift in zip(changes, shifts, strict=False)]
    return replace(verifier.of_point(Answer(last.z + step.z, a, polish=True)), step=step)
