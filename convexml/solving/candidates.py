"""Give one point of a Structure its certificate, and put it in the problem's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Bracket, compared, prove
from convexml.certificate.local import is_narrow
from convexml.certificate.misreading import ReadingCheck
from convexml.certificate.scales import Scales
from convexml.solvers.candidate import Candidate, objective_at
from convexml.solvers.polish.finishing import finished, off_breakpoints
from convexml.solvers.protocol import Answer
from convexml.structure import CanonicalForm, Hints, read


def of_point(canonical: CanonicalForm, answer: Answer, tol: float) -> Candidate:
    """The candidate of a point of the Structure, in its most finished version that is certified."""
    # Where exact multipliers can be had, they must be.
    failures, by_term = [], answer.polish or is_narrow(canonical.presolved.structure)
    for point in finished(canonical.presolved, answer):
        if (tried := _proved(canonical, tol, *point, by_term))[0].certificate.ok:
            break
        failures.append(tried)
    else:
        return _candidate(canonical, *min(failures, key=lambda tried: tried[0].error))
    candidate, bracket = _candidate(canonical, *tried), tried[0]
    excess = _higher(canonical, candidate) - bracket.certificate.lower
    # On a breakpoint with one steep side, rounding alone can cost more than tol.
    if np.inf > excess > tol * bracket.size + 2 * bracket.rounding:
        moved = off_breakpoints(canonical.presolved, tried[1], bracket.multipliers)
        if (
            moved is not None
            and (tried := _proved(canonical, tol, *moved, by_term))[0].certificate.ok
        ):
            other = _candidate(canonical, *tried)
            if _higher(canonical, candidate) - _higher(canonical, other) > excess / 2:
                candidate = other
    assert candidate.z is not None
    ReadingCheck(canonical).away_from(candidate.z, bracket.multipliers)
    return candidate


def _higher(canonical: CanonicalForm, candidate: Candidate) -> float:
    """The worse of cvxpy's value and ours, which are rounded differently."""
    assert candidate.bracket is not None
    return max(canonical.sign * candidate.value, candidate.bracket.value)


def _proved(
    canonical: CanonicalForm, tol: float, outer: np.ndarray, hints: Hints | None, by_term: bool
) -> tuple[Bracket, np.ndarray, np.ndarray, Hints | None]:
    # What is certified is the point that the user gets, rounding included.
    z = canonical.presolved.apply(outer)
    return prove(canonical.presolved.structure, z, hints, tol, by_term), z, outer, hints


def _candidate(
    canonical: CanonicalForm,
    bracket: Bracket,
    z: np.ndarray,
    outer: np.ndarray,
    hints: Hints | None,
) -> Candidate:
    values, duals, done = canonical.split(canonical.full(outer)), {}, {}  # type: ignore[var-annotated]
    if canonical.sources:
        # A solver's exact multipliers have exact zeros, which the repair would blur.
        if hints is None or not all(map(_alike, hints, bracket.multipliers)):
            hints = bracket.multipliers
        pairs = zip(canonical.presolved.structure.terms, hints, strict=True)
        clipped = [term.function.clip(np.asarray(a)) for term, a in pairs]
        duals = canonical.duals(canonical.presolved.multipliers(z, clipped))
    value = (check := ReadingCheck(canonical)).value(values, done)
    if bracket.certificate.ok:
        check.objective(z, bracket.value, bracket.size, values, value)
        check.at_optimum(z, values, duals, done)
        bracket = _as_reported(canonical, bracket, canonical.sign * value)
    return Candidate(values, duals, value, _oriented(canonical, bracket.certificate), z, bracket)


def _as_reported(canonical: CanonicalForm, bracket: Bracket, value: float) -> Bracket:
    """The proof of cvxpy's value, in which rounding may have left far more than in ours.

    No rounding makes an optimum fall below the constant term, so such a gain must show.
    """
    found = bracket.certificate
    lost = found.upper < canonical.presolved.structure.constant < value - abs(value) * found.tol
    found = replace(found, gap=np.inf if lost else found.gap, upper=max(found.upper, value))
    return replace(bracket, certificate=found)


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
    full = canonical.stack(values)
    full = np.where(np.isnan(full), canonical.full(full[canonical.kept]), full)
    filled = canonical.split(full)
    value = objective_at(canonical.problem, filled)
    if not best.certificate.ok:
        z = canonical.presolved.apply(full[canonical.kept])
        own = prove(canonical.presolved.structure, z, bracket.multipliers, tol).certificate
        found = replace(own, gap=np.inf) if own.ok else own
        return Candidate(filled, best.duals, value, _oriented(canonical, found))
    # These slacks need not be the best ones, so their rows are tested as they were written.
    whole = read(canonical.problem, eliminate=False) if canonical.folds else canonical
    lengths = np.full(len(full), np.inf)
    if canonical.folds:
        # Without the folds, offsets may be all that shows in the rows of a variable.
        folded, z = canonical.structure, canonical.presolved.invert(best.z)
        a = canonical.presolved.multipliers(best.z, bracket.multipliers)
        lengths[canonical.kept] = Scales(folded, z, folded.residuals(z), a).lengths
    every = canonical.row_multipliers(canonical.presolved.multipliers(best.z, bracket.multipliers))
    bracket = replace(bracket, multipliers=[every[term.ids] for term in whole.symbolic])
    optimum = canonical.stack(best.values)[whole.kept]
    point, longest = full[whole.kept], lengths[whole.kept]
    found = compared(whole.structure, point, canonical.sign * value, optimum, bracket, longest)
    step = np.where(np.isinf(lengths), 0, lengths) * np.sin(np.arange(1.0, len(full) + 1) ** 2)
    for broken, loose in (epigraph.errors(full, step) for epigraph in whole.epigraphs):
        # As any active row, it may be slack by √tol of its length.
        found = replace(found, primal=max(found.primal, broken), dual=max(found.dual, loose**2))
    return Candidate(filled, best.duals, value, _oriented(canonical, found))


def _alike(left: np.ndarray | None, right: np.ndarray) -> bool:
    if left is None:
        return False
    return not left.any() or bool(np.abs(left - right).max() <= 1e-8 * np.abs(left).max())
