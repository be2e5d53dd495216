"""Certify a point of a Structure by a lower bound from its dual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.certificate.repair import Repair
from convexml.certificate.report import Certificate
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import EPSILON
from convexml.structure.functions import Piecewise

_FLOOR = 1e-8
"""A residual below this fraction of its offset counts as zero, so that a zero optimum can pass."""


@dataclass
class Proof:
    """A certificate, with the multipliers behind it and the objective's value and size.

    `reach` is the size of the largest row, and `noise()` how far rounding can move the objective.
    """

    certificate: Certificate
    multipliers: list[np.ndarray]
    value: float
    size: float
    reach: float = np.inf
    noise: Callable[[], float] = float


def prove(structure: Structure, z: np.ndarray, multipliers: Hints | None, tol: float) -> Proof:
    """Judge z. Any dual feasible point bounds the optimum, so `multipliers` are only a hint."""
    proof = _relative_proof(structure, z, multipliers, tol)
    if proof.certificate.ok or not structure.is_near_origin(z):
        return proof
    origin = _relative_proof(structure, 0 * z, multipliers and proof.multipliers, tol)
    if not origin.certificate.ok:
        return proof
    # An optimum at the origin has no size of its own, so errors are taken against a unit point.
    unit, primal, size = structure.unit_point, 0.0, np.abs(structure.linear) @ structure.unit_point
    for term in structure.terms:
        reach = term.reach(unit)
        primal = max(primal, term.function.violation(term.residual(z), reach, 0 * reach))
        size += abs(term.function.value(reach))
    gap = abs(proof.value - origin.value) / (size or 1.0)
    certificate = Certificate(primal, origin.certificate.dual, gap, tol)
    return Proof(certificate, origin.multipliers, proof.value, size)


def _relative_proof(
    structure: Structure, z: np.ndarray, multipliers: Hints | None, tol: float
) -> Proof:
    terms = structure.terms
    with np.errstate(all="ignore"):
        repair = Repair(structure, z, tol)
        residuals, size = repair.residuals, repair.size
        hint = structure.completed(multipliers, residuals)
        if not (np.isfinite(size) and np.isfinite(z).all() and np.isfinite(sum(map(np.sum, hint)))):
            return Proof(Certificate(np.inf, np.inf, np.inf, tol), hint, repair.value, size)
        given = zip(terms, hint, multipliers or [None] * len(terms), strict=True)
        hint = [a if own is None else term.function.clip(a) for term, a, own in given]
        primal, blurs = 0.0, []
        for term, r, reach in zip(terms, residuals, repair.reaches, strict=True):
            blur = _excused(structure, term, z, reach)
            if term.function.constraint:
                primal = max(primal, _violation(structure, term, r, reach, blur))
            blurs.append(blur + _FLOOR * np.abs(term.offset))
        best: Proof | None = None
        for a, dual in repair.candidates(hint):
            a = a if size else repair.without_traces(a)
            gap = sum(
                t.function.gap(*row) for t, *row in zip(terms, residuals, a, blurs, strict=True)
            )
            gap = _number(gap / size if size else np.inf if gap else 0.0)
            dual = max(dual, repair.unreadable(a))
            found = Proof(Certificate(primal, _number(dual), gap, tol), a, repair.value, size)
            if best is None or _doubt(found) < _doubt(best):
                best = found
            if _doubt(best) <= tol:
                break
        assert best is not None
        best.reach = max((float(reach.max()) for reach in repair.reaches), default=0.0)
        best.noise = lambda: sum(map(_noise, terms, residuals, hint, blurs))
    return best


def _excused(structure: Structure, term: Term, z: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The rounding in each row, but not all of it if z is far out.

    Along a direction that the data hardly see, rounding would grow until it excused any error.
    """
    blur, size = term.blur(z, reach), structure.largest_size
    if size is None or not structure.is_far_out(z, 30):
        return blur
    usual = size / structure.scales
    natural = term.reach(usual)
    return np.minimum(blur, 1e-6 * natural + 30 * term.blur(usual, natural))


def _violation(
    structure: Structure, term: Term, r: np.ndarray, reach: np.ndarray, blur: np.ndarray
) -> float:
    """A point far out is not excused for its size, or it would meet x ≥ y + 1 and y ≥ x + 1."""
    size = structure.largest_size
    if size is None or not term.function.violation(r, reach, 0 * blur):
        return term.function.violation(r, reach, blur)
    natural, rounding = term.reach(size / structure.scales), 8 * EPSILON * reach
    capped = np.minimum(reach, 1e3 * natural), blur - np.maximum(rounding - 1e-3 * natural, 0)
    return term.function.violation(r, *capped)


def _noise(term: Term, r: np.ndarray, a: np.ndarray, blur: np.ndarray) -> float:
    function = term.function
    # Near a zero optimum the multipliers vanish, and the function's own rise takes over.
    rise = 0.0
    if isinstance(function, Piecewise):
        rise = function.value(blur) + function.value(-blur) - 2 * function.value(0 * blur)
    return float(function.force_size(a) @ (blur + 1e-14 * np.abs(r))) + rise


def _doubt(proof: Proof) -> float:
    return max(proof.certificate.dual, proof.certificate.gap)


def _number(figure: float) -> float:
    """A figure that overflowed into NaN must fail every comparison with a tolerance."""
    return float(figure) if figure >= 0 else np.inf
