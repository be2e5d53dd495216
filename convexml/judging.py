"""Certify an answer to a problem that has a Structure, and put it in the problem's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Proof, prove
from convexml.errors import SolveError
from convexml.solvers.finishing import finished
from convexml.solvers.protocol import Answer
from convexml.structure import Prepared, Reading, nodes


@dataclass
class Verdict:
    """A judged point: variables and multipliers by id, the objective, and the certificate.

    Where there is a Structure, `z` is the point in its prepared form and `proof` certifies that.
    """

    values: dict[int, np.ndarray]
    duals: dict[int, Any]
    value: float
    certificate: Certificate
    z: np.ndarray | None = None
    proof: Proof | None = None


def objective_at(
    problem: cp.Problem, values: Mapping[int, Any], done: dict[int, Any] | None = None
) -> float:
    """cvxpy's own value of the objective."""
    with np.errstate(all="ignore"):
        return float(np.sum(nodes.evaluate(problem.objective.expr, values, done)))


@dataclass
class Judge:
    """Judges answers to one problem."""

    problem: cp.Problem
    reading: Reading
    prepared: Prepared
    tol: float

    def of_point(self, answer: Answer) -> Verdict:
        """Judge a point of the Structure, in its most finished version that is certified."""
        prepared, tried = self.prepared, []
        for outer, prices in finished(prepared, answer):
            # What is judged is the point that the user gets, rounding included.
            z = prepared.inward(outer)
            tried.append((prove(prepared.structure, z, prices, self.tol), z, outer, prices))
            if tried[-1][0].certificate.ok and not (answer.polish and self._blurred(tried[-1][0])):
                break
        proof, z, outer, prices = tried[self._best([entry[0] for entry in tried])]
        values, duals = self.reading.split(self.reading.full(outer)), {}
        if self.reading.sources:
            # A solver's exact multipliers have exact zeros, which the repair would blur.
            if prices is None or not all(map(_alike, prices, proof.multipliers)):
                prices = proof.multipliers
            pairs = zip(prepared.structure.terms, prices, strict=True)
            duals = self._duals(z, [term.function.clip(np.asarray(a)) for term, a in pairs])
        done: dict[int, Any] = {}
        value = objective_at(self.problem, values, done)
        verdict = Verdict(values, duals, value, proof.certificate, z, proof)
        if proof.certificate.ok:
            self._cross_check(verdict, proof, done)
        return verdict

    def _blurred(self, proof: Proof) -> bool:
        """Whether the rounding of an intercept can cost more than `tol`, as on a costly kink."""
        return self.prepared.change is not None and proof.noise() > self.tol * proof.size

    def _best(self, proofs: list[Proof]) -> int:
        """The first certified version that no other measurably beats, or else the nearest miss."""
        good = [k for k, proof in enumerate(proofs) if proof.certificate.ok]
        if not good:
            return min(range(len(proofs)), key=lambda k: proofs[k].certificate.worst)
        least = min(proofs[k].value for k in good)
        return next(k for k in good if proofs[k].value <= least + self.tol * proofs[k].size)

    def of_values(self, values: Mapping[int, Any], hint: list[np.ndarray] | None = None) -> Verdict:
        """Judge values of the variables. Slacks that are left out take their best values."""
        reading = self.reading
        full = reading.stack(values)
        z = self.prepared.inward(full[reading.kept])
        proof = prove(self.prepared.structure, z, hint, self.tol)
        with np.errstate(all="ignore"):
            full = np.where(np.isnan(full), reading.full(full[reading.kept]), full)
            broken = [step.violation(full) for step in reading.folds]
        filled = reading.split(full)
        value, found = objective_at(self.problem, filled), proof.certificate
        # The Structure has the best slacks built in, and this answer may have others.
        apart = abs(reading.sign * value - proof.value) - proof.noise() - 1e-14 * abs(value)
        gap = found.gap + (apart / (proof.size or 1e-300) if apart > 0 else 0.0)
        certificate = replace(found, primal=max([found.primal, *broken]), gap=gap)
        return Verdict(filled, self._duals(z, proof.multipliers), value, certificate, z, proof)

    def _duals(self, z: np.ndarray, multipliers: list[np.ndarray]) -> dict[int, Any]:
        with np.errstate(all="ignore"):
            return self.reading.duals(self.prepared.multipliers(z, multipliers))

    def _cross_check(self, verdict: Verdict, proof: Proof, done: dict[int, Any]) -> None:
        """A misread problem would be certified too, so hold the Structure to cvxpy's own values."""
        allowed, violated = max(1e2 * self.tol, 1e-8), False
        apart = abs(self.reading.sign * verdict.value - proof.value)
        for constraint in (source.constraint for source in self.reading.sources):
            excess, size = nodes.excess(constraint, verdict.values, done)
            violated |= bool((excess > allowed * (size + proof.reach)).any())
            price, room = np.abs(verdict.duals[constraint.id]), -excess - 1e-12 * size
            priced = (price > 0) & (room > 0)
            if priced.any():
                apart += float(np.sum(np.where(priced, price, 0) * np.where(priced, room, 0)))
        apart -= allowed * proof.size + 1e-12 * abs(verdict.value)
        if violated or (apart > 0 and apart > 1e2 * proof.noise()):
            raise SolveError("the Structure that was read disagrees with cvxpy's own values")


def _alike(left: np.ndarray | None, right: np.ndarray) -> bool:
    if left is None:
        return False
    return not left.any() or bool(np.abs(left - right).max() <= 1e-8 * np.abs(left).max())
