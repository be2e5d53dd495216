"""Certify an answer to a problem that has a Structure, and put it in the problem's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Proof, compared, prove
from convexml.certificate.local import is_narrow
from convexml.certificate.misreading import ReadingCheck
from convexml.certificate.scales import Scales
from convexml.solvers.candidate import Verdict, objective_at
from convexml.solvers.polish.finishing import finished, off_breakpoints
from convexml.solvers.protocol import Answer
from convexml.structure import Hints, Prepared, Reading, read


@dataclass
class Judge:
    """Judges answers to one problem."""

    problem: cp.Problem
    reading: Reading
    prepared: Prepared
    tol: float

    @cached_property
    def check(self) -> ReadingCheck:
        """What holds the Structure to cvxpy's own values."""
        return ReadingCheck(self.problem, self.reading, self.prepared)

    def of_point(self, answer: Answer) -> Verdict:
        """Judge a point of the Structure, in its most finished version that is certified."""
        # Where exact multipliers can be had, they must be.
        failures, by_term = [], answer.polish or is_narrow(self.prepared.structure)
        for point in finished(self.prepared, answer):
            if (tried := self._proved(*point, by_term))[0].certificate.ok:
                break
            failures.append(tried)
        else:
            return self._verdict(*min(failures, key=lambda tried: tried[0].error))
        verdict, proof = self._verdict(*tried), tried[0]
        excess = self._higher(verdict) - proof.certificate.lower
        # On a breakpoint with one steep side, rounding alone can cost more than tol.
        if np.inf > excess > self.tol * proof.size + 2 * proof.rounding:
            moved = off_breakpoints(self.prepared, tried[1], proof.multipliers)
            if moved is not None and (tried := self._proved(*moved, by_term))[0].certificate.ok:
                other = self._verdict(*tried)
                if self._higher(verdict) - self._higher(other) > excess / 2:
                    verdict = other
        assert verdict.z is not None
        self.check.away_from(verdict.z, proof.multipliers)
        return verdict

    def _higher(self, verdict: Verdict) -> float:
        """The worse of cvxpy's value and ours, which are rounded differently."""
        assert verdict.proof is not None
        return max(self.reading.sign * verdict.value, verdict.proof.value)

    def _proved(
        self, outer: np.ndarray, hints: Hints | None, by_term: bool
    ) -> tuple[Proof, np.ndarray, np.ndarray, Hints | None]:
        # What is judged is the point that the user gets, rounding included.
        z = self.prepared.inward(outer)
        return prove(self.prepared.structure, z, hints, self.tol, by_term), z, outer, hints

    def _verdict(
        self, proof: Proof, z: np.ndarray, outer: np.ndarray, hints: Hints | None
    ) -> Verdict:
        values, duals, done = self.reading.split(self.reading.full(outer)), {}, {}  # type: ignore[var-annotated]
        if self.reading.sources:
            # A solver's exact multipliers have exact zeros, which the repair would blur.
            if hints is None or not all(map(_alike, hints, proof.multipliers)):
                hints = proof.multipliers
            pairs = zip(self.prepared.structure.terms, hints, strict=True)
            clipped = [term.function.clip(np.asarray(a)) for term, a in pairs]
            duals = self.reading.duals(self.prepared.multipliers(z, clipped))
        value = self.check.value(values, done)
        if proof.certificate.ok:
            self.check.objective(z, proof.value, proof.size, values, value)
            self.check.at_optimum(z, values, duals, done)
            proof = self._as_reported(proof, self.reading.sign * value)
        return Verdict(values, duals, value, self._oriented(proof.certificate), z, proof)

    def _as_reported(self, proof: Proof, value: float) -> Proof:
        """The proof of cvxpy's value, in which rounding may have left far more than in ours.

        No rounding makes an optimum fall below the constant term, so such a gain must show.
        """
        found = proof.certificate
        lost = found.upper < self.prepared.structure.constant < value - abs(value) * self.tol
        found = replace(found, gap=np.inf if lost else found.gap, upper=max(found.upper, value))
        return replace(proof, certificate=found)

    def _oriented(self, certificate: Certificate) -> Certificate:
        """The certificate of the Structure, which minimizes, as that of the problem."""
        if self.reading.sign > 0:
            return certificate
        return replace(certificate, lower=-certificate.upper, upper=-certificate.lower)

    def as_point(self, values: Mapping[int, Any], duals: Mapping[int, Any] | None) -> Answer:
        """Values of the variables as a point of the Structure, to be polished."""
        reading, prepared = self.reading, self.prepared
        z = prepared.inward(reading.stack(values)[reading.kept])
        proof = prove(prepared.structure, z, reading.hints(duals or {}), self.tol)
        return Answer(z, proof.multipliers, polish=True)

    def of_values(self, values: Mapping[int, Any], best: Verdict) -> Verdict:
        """Judge values as they are, beside the best point found. Slacks may be left out."""
        reading, proof = self.reading, best.proof
        assert proof is not None and best.z is not None
        full = reading.stack(values)
        full = np.where(np.isnan(full), reading.full(full[reading.kept]), full)
        filled = reading.split(full)
        value = objective_at(self.problem, filled)
        if not best.certificate.ok:
            z = self.prepared.inward(full[reading.kept])
            own = prove(self.prepared.structure, z, proof.multipliers, self.tol).certificate
            found = replace(own, gap=np.inf) if own.ok else own
            return Verdict(filled, best.duals, value, self._oriented(found))
        # These slacks need not be the best ones, so their rows are judged as they were written.
        whole = read(self.problem, eliminate=False) if reading.folds else reading
        lengths = np.full(len(full), np.inf)
        if reading.folds:
            # Without the folds, offsets may be all that shows in the rows of a variable.
            folded, z = reading.structure, self.prepared.outward(best.z)
            a = self.prepared.multipliers(best.z, proof.multipliers)
            lengths[reading.kept] = Scales(folded, z, folded.residuals(z), a).lengths
        every = reading.row_multipliers(self.prepared.multipliers(best.z, proof.multipliers))
        proof = replace(proof, multipliers=[every[term.ids] for term in whole.written])
        optimum = reading.stack(best.values)[whole.kept]
        point, longest = full[whole.kept], lengths[whole.kept]
        found = compared(whole.structure, point, reading.sign * value, optimum, proof, longest)
        step = np.where(np.isinf(lengths), 0, lengths) * np.sin(np.arange(1.0, len(full) + 1) ** 2)
        for broken, loose in (epigraph.errors(full, step) for epigraph in whole.epigraphs):
            # As any active row, it may be slack by √tol of its length.
            found = replace(found, primal=max(found.primal, broken), dual=max(found.dual, loose**2))
        return Verdict(filled, best.duals, value, self._oriented(found))


def _alike(left: np.ndarray | None, right: np.ndarray) -> bool:
    if left is None:
        return False
    return not left.any() or bool(np.abs(left - right).max() <= 1e-8 * np.abs(left).max())
