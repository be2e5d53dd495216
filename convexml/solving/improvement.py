"""Go on from a point whose certificate fails, or leaves its variables in doubt."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexml.certificate.local import is_narrow, sharpest
from convexml.errors import SolveError, TooLargeError
from convexml.functions import Piecewise
from convexml.linalg.operators import Selection
from convexml.solvers.auto import general_solvers, suits_interior_point
from convexml.solvers.candidate import Candidate
from convexml.solvers.polish.finishing import polished
from convexml.solvers.polish.recentring import recentred, unsaturated
from convexml.solvers.protocol import Answer, Task
from convexml.solving.certifying import of_point
from convexml.structure import CanonicalForm, Term

_RECENTRINGS = 3
"""Each gains about nine digits, and offsets, costs and far bounds may each take that many."""

_CANCELLING = 1e3
"""A term that is this many times the data's own size is there only to cancel another."""


def improved(canonical: CanonicalForm, best: Candidate, task: Task) -> Candidate:
    """The best candidate from polishing a point, and then solving again around it."""
    structure, last = canonical.presolved.structure, best
    aim = sharpest(structure, task.tol)
    for go_on in [_polished, _restarted, *[_recentred] * _RECENTRINGS]:
        sharp = best.is_proved and best.certificate.dual <= aim
        sharp |= best.certificate.ok and not suits_interior_point(structure)
        if sharp or task.seconds_left <= 0 or not np.isfinite(last.value):
            break
        if (found := go_on(canonical, last, task)) is None:
            continue
        if found.rank() < best.rank():
            best = last = found
        elif found.solver:
            if best.certificate.ok:
                break
            last = found
    return _with_small_terms(canonical, best, task) or best


def _with_small_terms(canonical: CanonicalForm, best: Candidate, task: Task) -> Candidate | None:
    """A candidate with far less rounding, if this one fits the rounding of dependent columns.

    Terms that cancel gain less along such columns than their own rounding then loses.
    """
    structure, bracket = canonical.presolved.structure, best.bracket
    assert best.z is not None and bracket is not None
    if not (best.certificate.ok and bracket.rounding > task.tol * bracket.size):
        return None
    sizes = np.abs(best.z) * structure.scales
    if not is_narrow(structure) or sizes.max() < _CANCELLING * structure.natural_size:
        return None
    # These squares cost ten times that rounding here, and next to nothing at a natural size.
    weights = np.full(len(sizes), 10 * bracket.rounding / (sizes @ sizes))
    own = Selection(np.arange(len(sizes)), structure.scales, len(sizes))
    squares = Term(Piecewise.of(-np.inf, np.inf, 0.5, weights), own, 0 * sizes)
    charged = structure.with_terms([*structure.terms, squares])
    again = replace(task, structure=charged, start=None, options={}, verbose=False)
    with suppress(SolveError, TooLargeError, np.linalg.LinAlgError):
        step = general_solvers(charged)[0].solve(replace(again, tol=1e-3 * task.tol))
        if step.z is not None and step.multipliers is not None:
            found = of_point(canonical, Answer(step.z, step.multipliers[:-1]), task.tol)
            if found.is_proved and found.bracket and found.bracket.rounding < bracket.rounding / 10:
                return found
    return None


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
    better = last.certificate.primal or structure.value(z) < last.bracket.value
    return _recentred(canonical, of_point(canonical, Answer(z), task.tol), task) if better else None


def _recentred(canonical: CanonicalForm, last: Candidate, task: Task) -> Candidate | None:
    """The candidate of a solve for the step from a point, in the units that the point shows."""
    assert last.z is not None and last.bracket is not None
    # Multipliers that prove no bound are too rough to be taken out.
    tilt = bool(np.isfinite(last.bracket.certificate.lower))
    moved, shifts = recentred(canonical.presolved.structure, last.z, last.bracket.multipliers, tilt)
    again = replace(task, structure=moved, start=None, options={}, verbose=False)
    steps = []
    # Newton's step on a function with a domain can cycle, where its cone form has no such trouble.
    has_domain = any(term.function.has_domain for term in moved.terms)
    for solver in general_solvers(moved)[: 1 + has_domain]:
        with suppress(SolveError, TooLargeError, np.linalg.LinAlgError):
            if (step := solver.solve(replace(again, tol=1e-3 * task.tol))).z is not None:
                steps.append((solver, step))
                if step.claim == "solved":
                    break
    if not steps:
        return None
    solver, step = steps[-1]
    assert step.z is not None
    if (exact := polished(moved, step.z, step.multipliers)) is not None:
        step.z, step.multipliers = exact.z, exact.multipliers
    changes = moved.completed(step.multipliers, moved.residuals(step.z))
    a = [change + shift for change, shift in zip(changes, shifts, strict=False)]
    return replace(
        of_point(canonical, Answer(last.z + step.z, a, polish=True), task.tol),
        solver=solver.name,
        answer=step,
    )
