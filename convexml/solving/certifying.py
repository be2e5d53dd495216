"""Give one point of a Structure its certificate, and put it in the problem's own terms."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import prove
from convexml.certificate.foreign import compared
from convexml.certificate.local import is_narrow
from convexml.certificate.misreading import ReadingCheck
from convexml.certificate.scales import Scales
from convexml.solvers.candidate import Candidate, objective_at
from convexml.solvers.polish.finishing import finished, off_breakpoints
from convexml.solvers.protocol import Answer
from convexml.structure import CanonicalForm, Hints


def of_point(canonical: CanonicalForm, answer: Answer, tol: float) -> Candidate:
    """The candidate of a point of the Structure, in its most finished version that is certified."""
    presolved, tried = canonical.presolved, []
    # Where exact multipliers can be had, they must be.
    certify = partial(_certified, canonical, tol, answer.polish or is_narrow(presolved.structure))
    for point in finished(presolved, answer):
        tried.append(best := certify(*point))
        if best.is_proved:
            break
    else:
        if not (best := min(tried, key=Candidate.rank)).certificate.ok:
            return best
    bracket = best.bracket
    assert best.z is not None and bracket is not None
    ReadingCheck(canonical).away_from(best.z, bracket.multipliers)
    # On a breakpoint with one steep side, rounding alone can cost more than tol.
    excess = _higher(canonical, best) - bracket.certificate.lower
    steep = np.inf > excess > tol * bracket.size + 2 * bracket.rounding
    if steep and (moved := off_breakpoints(presolved, best.z, bracket.multipliers)):
        other = certify(*moved)
        if (
            other.certificate.ok
            and _higher(canonical, other) < _higher(canonical, best) - excess / 2
        ):
            return other
    return best


def _higher(canonical: CanonicalForm, candidate: Candidate) -> float:
    """The worse of cvxpy's value and ours, which are rounded differently."""
    assert candidate.bracket is not None
    return max(canonical.sign * candidate.value, candidate.bracket.value)


def _certified(
    canonical: CanonicalForm, tol: float, by_term: bool, point: np.ndarray, hints: Hints | None
) -> Candidate:
    """What is certified is the point that the user gets, so it comes in the original variables."""
    presolved, check = canonical.presolved, ReadingCheck(canonical)
    z, values = presolved.apply(point), canonical.split(canonical.full(point))
    bracket, duals = prove(presolved.structure, z, hints, tol, by_term), {}
    if canonical.sources:
        # A solver's exact multipliers have exact zeros, which the repair would spoil.
        if hints is None or not all(map(_alike, hints, bracket.multipliers, strict=True)):
            hints = bracket.multipliers
        pairs = zip(presolved.structure.terms, hints, strict=True)
        clipped = [term.function.clip(np.asarray(a)) for term, a in pairs]
        duals = canonical.duals(presolved.multipliers(z, clipped))
    value, found = check.at(z, bracket, values, duals), bracket.certificate
    if found.ok:
        # No rounding puts an optimum below the constant term, so cvxpy's value must show that gain.
        theirs = canonical.sign * value
        lost = found.upper < presolved.structure.constant < theirs - abs(theirs) * tol
        found = replace(found, gap=np.inf if lost else found.gap, upper=max(found.upper, theirs))
    bracket = replace(bracket, certificate=found)
    return Candidate(values, duals, value, _oriented(canonical, found), z, bracket)


def _oriented(canonical: CanonicalForm, certificate: Certificate) -> Certificate:
    """The certificate of the Structure, which minimizes, as that of the problem."""
    if canonical.sign > 0:
        return certificate
    return replace(certificate, lower=-certificate.upper, upper=-certificate.lower)


def as_point(
    canonical: CanonicalForm, values: Mapping[int, Any], duals: Mapping[int, Any] | None, tol: float
) -> Answer:
    """Values of the variables as a point of the Structure, to be polished."""
    z = canonical.point(values)
    bracket = prove(canonical.presolved.structure, z, canonical.hints(duals or {}), tol)
    return Answer(z, bracket.multipliers, polish=True)


def of_values(
    canonical: CanonicalForm, values: Mapping[int, Any], best: Candidate, tol: float
) -> Candidate:
    """The candidate of values as they are, beside the best point found. Slacks may be left out."""
    bracket = best.bracket
    assert bracket is not None and best.z is not None
    full, optimum = canonical.stack(values), canonical.stack(best.values)
    # New variables that the values leave open are the optimum's.
    new = np.arange(len(full)) >= sum(v.size for v in canonical.variables)
    inner = new & np.isnan(full) & np.isfinite(full[new & ~np.isnan(full)]).all()
    full = np.where(new & ~np.isfinite(full), optimum, full)
    full = np.where(np.isnan(full), canonical.full(full[canonical.kept]), full)
    filled = canonical.split(full)
    if not np.isfinite(value := objective_at(canonical.problem, filled)):
        value = canonical.sign * canonical.structure.value(full[canonical.kept])
    if not best.certificate.ok:
        z = canonical.presolved.apply(full[canonical.kept])
        own = prove(canonical.presolved.structure, z, bracket.multipliers, tol).certificate
        found = replace(own, gap=np.inf) if own.ok else own
        return Candidate(filled, best.duals, value, _oriented(canonical, found))
    # These slacks need not be the best ones, so their rows are tested as they were written.
    whole, lengths = canonical.unfolded(), np.full(len(full), np.inf)
    if canonical.folds:
        # Without the folds, offsets may be all that shows in the rows of a variable.
        folded, z = canonical.structure, canonical.presolved.invert(best.z)
        a = canonical.presolved.multipliers(best.z, bracket.multipliers)
        lengths[canonical.kept] = Scales(folded, z, folded.residuals(z), a).lengths
    every = canonical.row_multipliers(canonical.presolved.multipliers(best.z, bracket.multipliers))
    bracket = replace(bracket, multipliers=[every[term.ids] for term in whole.symbolic])
    point, optimum, longest, inner = (v[whole.kept] for v in (full, optimum, lengths, inner))
    found = compared(
        whole.structure, point, canonical.sign * value, optimum, bracket, longest, inner
    )
    step = np.where(np.isinf(lengths), 0, lengths) * np.sin(np.arange(1.0, len(full) + 1) ** 2)
    for broken, loose in (fold.errors(full, step) for fold in canonical.implied):
        # As any active row, it may be slack by √tol of its length.
        found = replace(found, primal=max(found.primal, broken), dual=max(found.dual, loose**2))
    return Candidate(filled, best.duals, value, _oriented(canonical, found))


def _alike(left: np.ndarray | None, right: np.ndarray) -> bool:
    if left is None:
        return False
    return not left.any() or bool(np.abs(left - right).max() <= 1e-8 * np.abs(left).max())
