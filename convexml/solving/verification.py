"""Certify an answer to a problem that has a Structure, and put it in the problem's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Bracket, compared, prove
from convexml.certificate.local import is_narrow
from convexml.certificate.misreading import ReadingCheck
from convexml.certificate.scales import Scales
from convexml.solvers.candidate import Candidate, objective_at
from convexml.solvers.polish.finishing import finished, off_breakpoints
from convexml.solvers.protocol import Answer
from convexml.structure import CanonicalForm, Hints, Presolved, read


@dataclass
class Verifier:
    """Judges answers to one problem."""

    problem: cp.Problem
    canonical: CanonicalForm
    presolved: Presolved
    tol: float

    @cached_property
    def check(self) -> ReadingCheck:
        """What holds the Structure to cvxpy's own values."""
        return ReadingCheck(self.problem, self.canonical, self.presolved)

    def of_point(self, answer: Answer) -> Candidate:
        """Judge a point of the Structure, in its most finished version that is certified."""
        # Where exact multipliers can be had, they must be.
        failures, by_term = [], answer.polish or is_narrow(self.presolved.structure)
        for point in finished(self.presolved, answer):
            if (tried := self._proved(*point, by_term))[0].certificate.ok:
                break
            failures.append(tried)
        else:
            return self._verdict(*min(failures, key=lambda tried: tried[0].error))
        candidate, bracket = self._verdict(*tried), tried[0]
        excess = self._higher(candidate) - bracket.certificate.lower
        # On a breakpoint with one steep side, rounding alone can cost more than tol.
        if np.inf > excess > self.tol * bracket.size + 2 * bracket.rounding:
            moved = off_breakpoints(self.presolved, tried[1], bracket.multipliers)
            if moved is not None and (tried := self._proved(*moved, by_term))[0].certificate.ok:
                other = self._verdict(*tried)
                if self._higher(candidate) - self._higher(other) > excess / 2:
                    candidate = other
        assert candidate.z is not None
        self.check.away_from(candidate.z, bracket.multipliers)
        return candidate

    def _higher(self, candidate: Candidate) -> float:
        """The worse of cvxpy's value and ours, which are rounded differently."""
        assert candidate.bracket is not None
        return max(self.canonical.sign * candidate.value, candidate.bracket.value)

    def _proved(
        self, outer: np.ndarray, hints: Hints | None, by_term: bool
    ) -> tuple[Bracket, np.ndarray, np.ndarray, Hints | None]:
        # What is judged is the point that the user gets, rounding included.
        z = self.presolved.apply(outer)
        return prove(self.presolved.structure, z, hints, self.tol, by_term), z, outer, hints

    def _verdict(
        self, bracket: Bracket, z: np.ndarray, outer: np.ndarray, hints: Hints | None
    ) -> Candidate:
        values, duals, done = self.canonical.split(self.canonical.full(outer)), {}, {}  # type: ignore[var-annotated]
        if self.canonical.sources:
            # A solver's exact multipliers have exact zeros, which the repair would blur.
            if hints is None or not all(map(_alike, hints, bracket.multipliers)):
                hints = bracket.multipliers
            pairs = zip(self.presolved.structure.terms, hints, strict=True)
            clipped = [term.function.clip(np.asarray(a)) for term, a in pairs]
            duals = self.canonical.duals(self.presolved.multipliers(z, clipped))
        value = self.check.value(values, done)
        if bracket.certificate.ok:
            self.check.objective(z, bracket.value, bracket.size, values, value)
            self.check.at_optimum(z, values, duals, done)
            bracket = self._as_reported(bracket, self.canonical.sign * value)
        return Candidate(values, duals, value, self._oriented(bracket.certificate), z, bracket)

    def _as_reported(self, bracket: Bracket, value: float) -> Bracket:
        """The proof of cvxpy's value, in which rounding may have left far more than in ours.

        No rounding makes an optimum fall below the constant term, so such a gain must show.
        """
        found = bracket.certificate
        lost = found.upper < self.presolved.structure.constant < value - abs(value) * self.tol
        found = replace(found, gap=np.inf if lost else found.gap, upper=max(found.upper, value))
        return replace(bracket, certificate=found)

    def _oriented(self, certificate: Certificate) -> Certificate:
        """The certificate of the Structure, which minimizes, as that of the problem."""
        if self.canonical.sign > 0:
            return certificate
        return replace(certificate, lower=-certificate.upper, upper=-certificate.lower)

    def as_point(self, values: Mapping[int, Any], duals: Mapping[int, Any] | None) -> Answer:
        """Values of the variables as a point of the Structure, to be polished."""
        canonical, presolved = self.canonical, self.presolved
        z = presolved.apply(canonical.stack(values)[canonical.kept])
        bracket = prove(presolved.structure, z, canonical.hints(duals or {}), self.tol)
        return Answer(z, bracket.multipliers, polish=True)

    def of_values(self, values: Mapping[int, Any], best: Candidate) -> Candidate:
        """Judge values as they are, beside the best point found. Slacks may be left out."""
        canonical, bracket = self.canonical, best.bracket
        assert bracket is not None and best.z is not None
        full = canonical.stack(values)
        full = np.where(np.isnan(full), canonical.full(full[canonical.kept]), full)
        filled = canonical.split(full)
        value = objective_at(self.problem, filled)
        if not best.certificate.ok:
            z = self.presolved.apply(full[canonical.kept])
            own = prove(self.presolved.structure, z, bracket.multipliers, self.tol).certificate
            found = replace(own, gap=np.inf) if own.ok else own
            return Candidate(filled, best.duals, value, self._oriented(found))
        # These slacks need not be the best ones, so their rows are judged as they were written.
        whole = read(self.problem, eliminate=False) if canonical.folds else canonical
        lengths = np.full(len(full), np.inf)
        if canonical.folds:
            # Without the folds, offsets may be all that shows in the rows of a variable.
            folded, z = canonical.structure, self.presolved.invert(best.z)
            a = self.presolved.multipliers(best.z, bracket.multipliers)
            lengths[canonical.kept] = Scales(folded, z, folded.residuals(z), a).lengths
        every = canonical.row_multipliers(self.presolved.multipliers(best.z, bracket.multipliers))
        bracket = replace(bracket, multipliers=[every[term.ids] for term in whole.symbolic])
        optimum = canonical.stack(best.values)[whole.kept]
        point, longest = full[whole.kept], lengths[whole.kept]
        found = compared(whole.structure, point, canonical.sign * value, optimum, bracket, longest)
        step = np.where(np.isinf(lengths), 0, lengths) * np.sin(np.arange(1.0, len(full) + 1) ** 2)
        for broken, loose in (epigraph.errors(full, step) for epigraph in whole.epigraphs):
            # As any active row, it may be slack by √tol of its length.
            found = replace(found, primal=max(found.primal, broken), dual=max(found.dual, loose**2))
        return Candidate(filled, best.duals, value, self._oriented(found))


def _alike(left: np.ndarray | None, right: np.ndarray) -> bool:
    if left is None:
        return False
    return not left.any() or bool(np.abs(left - right).max() <= 1e-8 * np.abs(left).max())
