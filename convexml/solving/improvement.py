"""Go on from a point whose certificate fails, or leaves its variables in doubt."""

from dataclasses import replace

import numpy as np

from convexml.certificate.local import sharpest
from convexml.errors import TooLargeError
from convexml.solvers.candidate import Verdict
from convexml.solvers.polish.finishing import polished
from convexml.solvers.polish.recentring import recentred, unsaturated
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.registry import OURS
from convexml.solving.verification import Judge

AROUND = "interior_point"
"""What solves again around a point. It takes any Structure, in any units."""

_RECENTRINGS = 3
"""Each gains about nine digits, and offsets, costs and far bounds may each take that many."""


def improved(judge: Judge, best: Verdict, task: Task) -> Verdict:
    """The best verdict from polishing a point, and then solving again around it."""
    aim, last = sharpest(judge.prepared.structure, judge.tol), best
    for go_on in [_polished, _restarted, *[_recentred] * _RECENTRINGS]:
        sharp = best.certificate.ok and best.certificate.dual <= aim
        if sharp or task.seconds_left <= 0 or not np.isfinite(last.value):
            break
        if (found := go_on(judge, last, task)) is None:
            continue
        if (not found.certificate.ok, found.error) < (not best.certificate.ok, best.error):
            best = last = found
        elif found.step is not None:
            if best.certificate.ok:
                break
            last = found
    return best


def _polished(judge: Judge, last: Verdict, task: Task) -> Verdict:
    """The verdict on the solution on a point's active set."""
    assert last.proof is not None
    return judge.of_point(Answer(last.z, last.proof.multipliers, polish=True))


def _restarted(judge: Judge, last: Verdict, task: Task) -> Verdict | None:
    """The verdict on a solve around a neutral point, if that is better than the last one."""
    assert last.proof is not None
    structure = judge.prepared.structure
    if last.certificate.ok or (z := unsaturated(structure)) is None:
        return None
    better = structure.value(z) < last.proof.value
    return _recentred(judge, judge.of_point(Answer(z)), task) if better else None


def _recentred(judge: Judge, last: Verdict, task: Task) -> Verdict | None:
    """The verdict on a solve for the step from a point, in the units that the point shows."""
    assert last.z is not None and last.proof is not None
    # Multipliers that prove no bound are too rough to be taken out.
    tilt = bool(np.isfinite(last.proof.certificate.lower))
    moved, shifts = recentred(judge.prepared.structure, last.z, last.proof.multipliers, tilt)
    again = replace(task, structure=moved, start=None, options={}, verbose=False)
    try:
        step = OURS[AROUND].solve(replace(again, tol=1e-3 * judge.tol))
    except (TooLargeError, np.linalg.LinAlgError):
        return None
    assert step.z is not None
    if (settled := polished(moved, step.z, step.multipliers)) is not None:
        step.z, step.multipliers = settled.z, settled.multipliers
    changes = moved.completed(step.multipliers, moved.residuals(step.z))
    a = [change + shift for change, shift in zip(changes, shifts, strict=False)]
    return replace(judge.of_point(Answer(last.z + step.z, a, polish=True)), step=step)
