"""The two tests of a point of a Structure, each of which sees what the other cannot.

The bracket: a point that is feasible to rounding, and multipliers that are dual feasible to
rounding, hold the optimum between their values. No offset can hide an error from this.

The local test: the bracket's width is a sum over rows, and each variable's share of it is held to
the terms that the variable enters. No other part of the problem can hide an error from this.
"""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from convexml.certificate import forms
from convexml.certificate.local import LocalTests
from convexml.certificate.repair import Multipliers, Repair, completed
from convexml.certificate.report import Certificate, Kind
from convexml.certificate.scales import COLUMN_ROUNDING, Scales
from convexml.functions.base import relative, worst_ratio
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import EPSILON, ROUNDING

_RESOLVED = 1e-3
"""The error of a variable that a gap of 1e-6 allows, and so the least accuracy that is of use."""


@dataclass
class Bracket:
    """A certificate of a point, with the multipliers behind it and the objective's value.

    Attributes:
        size: what the gap is relative to: the objective, less any constant that inflates it.
        rounding: how far the rounding of the data can move the optimal value.
        resolution: the part of that which is the objective's own, and not the constraints'.
        excused: the part of the gap that was put down to rounding, if it would have failed.
        error: the worst of the errors, which unlike the certificate's is finite with no bracket.
        provisional: whether it is only a backward error, where going on might prove a bound.
    """

    certificate: Certificate
    multipliers: Multipliers
    value: float
    size: float
    rounding: float = 0.0
    resolution: float = 0.0
    excused: float = 0.0
    error: float = math.inf
    provisional: bool = False

    @property
    def is_bound(self) -> bool:
        """Whether the certificate holds, and both its ends were proved."""
        return self.certificate.ok and self.certificate.kind == "bound"


def prove(
    structure: Structure,
    z: np.ndarray,
    multipliers: Hints | None,
    tol: float,
    by_term: bool = False,
) -> Bracket:
    """Test z. Any dual feasible point bounds the optimum, so `multipliers` are only a hint.

    `by_term` adds the local test of each nonsmooth term.
    """
    with np.errstate(all="ignore"):
        residuals = structure.residuals(z)
        hint = completed(structure, multipliers or [None] * len(residuals), residuals)
        hint = [term.function.clip(a) for term, a in zip(structure.terms, hint, strict=True)]
        point = _Point(Scales(structure, z, residuals, hint), tol)
        if not math.isfinite(point.value + z.sum() + sum(a.sum() for a in hint)):
            return Bracket(Certificate(math.inf, math.inf, math.inf, tol), hint, point.value, 0.0)
        repair = Repair(point.scales, point.size, tol)
        brackets, proposals = [], repair.proposals(by_term)
        if (point.violation and point.has_cones) or structure.has_large_cones:
            # A repair would give no bracket, or be slow, so the multipliers may do as they are.
            proposals = chain([(hint, structure.pull(hint), True)], proposals)
        for a, pull, exact in proposals:
            brackets.append(found := point.bracket(a, pull, exact, by_term))
            # Multipliers that cancel widen the bracket by their rounding, and smaller ones may not.
            wide = found.rounding > tol * found.size and repair.is_cancelling
            if found.certificate.ok and (point.violation or not (found.provisional or wide)):
                return found
            if point.violation > tol and structure.has_large_cones:
                break
        return min(brackets, key=_rank)


def _rank(bracket: Bracket) -> tuple[bool, bool, float]:
    ok = bracket.certificate.ok
    return not ok, ok and bracket.provisional, bracket.rounding if ok else bracket.error


class _Point:
    """A point, with what does not depend on the multipliers."""

    def __init__(self, scales: Scales, tol: float) -> None:
        self.scales, self.tol, structure = scales, tol, scales.structure
        self.rows = list(zip(structure.terms, scales.residuals, strict=True))
        parts = [term.function.value(r) for term, r in self.rows] + [structure.linear @ scales.z]
        self.value, self.total = float(sum(parts)) + structure.constant, float(sum(map(abs, parts)))
        self.size = min(abs(self.value), self.total)
        self.terms = self.total + float(np.abs(structure.linear) @ np.abs(scales.z))
        broken = (self._violation(term, r) for term, r in self.rows if term.function.restricts)
        self.violation = max(broken, default=0.0)
        self.has_cones = any(t.function.conic or t.function.of_matrices for t in structure.terms)

    def _violation(self, term: Term, r: np.ndarray) -> float:
        """The worst violation beyond rounding. The scales are costly, so each is a last resort."""
        violation, scales, ones = term.function.violation, self.scales, np.ones(len(r))
        if not violation(r, ones, ROUNDING * np.abs(term.offset)):
            return 0.0
        if not violation(r, ones, scales.rounding(term)):
            return 0.0
        return violation(r, scales.violation_scale(term), scales.rounding(term, vanishing=True))

    def bracket(self, a: Multipliers, pull: np.ndarray, exact: bool, by_term: bool) -> Bracket:
        """Both tests, for multipliers with Σ Aᵀa + q = `pull`.

        Unless `exact`, the pull could not be cancelled for want of a factorisation.
        """
        scales, tol, z = self.scales, self.tol, np.abs(self.scales.z)
        residual, columns = _residual(scales, pull, a)
        pairs = list(zip(self.rows, a, strict=True))
        gaps = [term.function.gap(r, some, 0 * r) for (term, r), some in pairs]
        resolution, in_columns = ROUNDING * self.total, ROUNDING * float(columns @ z)
        rounding = in_columns + ROUNDING * abs(self.value)
        for (term, _), some in pairs:
            moved = float(
                np.abs(term.function.as_gradient(some)) @ term.roundoff(z, np.abs(term.offset))
            )
            rounding += moved * term.function.constraint
            resolution += moved * (not term.function.constraint)
        lost = forms.lost_digits(scales, a)
        rounding += resolution + lost
        width = strict = float(sum(gap.sum() for gap in gaps))
        if width > tol * self.size:
            width = sum(
                float(term.function.gap(r, some, scales.rounding(term, vanishing=True)).sum())
                for (term, r), some in pairs
            )
        # A residual of tol² leaves an error below tol for condition numbers up to 1 / tol.
        thin = COLUMN_ROUNDING < residual <= tol**2 and forms.has_thin_dual(scales.structure)
        weak, drift = thin or (residual <= tol**2 and not exact), float(np.abs(pull) @ z)
        width += 0.0 if thin else max(drift - COLUMN_ROUNDING * float(columns @ z), 0.0)
        width += lost if forms.has_run_away(scales, lost, self.total, tol) else 0.0
        # Where the terms of the objective cancel, it is known only to their rounding.
        # A cone's rounding does not divide among its rows, so it is excused as a whole.
        unknown = ROUNDING * self.terms + self.has_cones * rounding
        gap = relative(max(width - unknown, 0.0), self.size)
        dual = max(
            residual, LocalTests(scales, scales.residuals, a, gaps, tol, resolution).error(by_term)
        )
        of_point = rounding - ROUNDING * abs(self.value)
        if of_point > tol * self.size and scales.has_run_away(rounding):
            # This rounding is not the data's: z has run down a ray, and the bracket says nothing.
            gap = max(gap, relative(rounding, self.size))
        if any(self._is_on_edge(term, r, some) for (term, r), some in pairs):
            dual = max(dual, 1.0)
        if self._is_swamped(rounding, in_columns, a):
            gap = max(gap, 1.0)
        error = max(self.violation, dual, gap)
        lower, upper = self.value - strict - drift - rounding, self.value + rounding
        kind: Kind = "bound"
        if not residual <= COLUMN_ROUNDING:
            lower = -math.inf
            kind, gap = ("backward error", gap) if weak else (kind, math.inf)
        if self.violation:
            upper = gap = math.inf
        # Cones may have no interior, or be too large to factor, and then no bracket can be had.
        large = scales.structure.has_large_cones
        # The gap prices the pull at z. A violation has no sure price where cones have no interior.
        small = residual <= tol / 10 and self.violation <= tol / (10 if large else 100)
        if provisional := self.has_cones and gap == math.inf and small:
            kind, gap = "backward error", max(error, relative(self._bought(a) + width, self.size))
        certificate = Certificate(self.violation, dual, gap, tol, kind, lower, upper)
        excused = strict - width if strict > tol * self.size else 0.0
        figures = self.value, self.size, rounding, resolution, excused, error
        return Bracket(certificate, a, *figures, provisional and not large)

    def _is_swamped(self, rounding: float, in_columns: float, a: Multipliers) -> bool:
        """Whether rounding leaves too few digits of the objective, and of its change over a step.

        Multipliers grow without end where cones only touch, and along a curve to infinity.
        Offsets in the data may take digits. Terms of z that only cancel each other may not.
        """
        curved = any(term.function.constraint and not term.function.pieces for term, _ in self.rows)
        is_own = _RESOLVED * in_columns > rounding - in_columns + ROUNDING * self.terms
        allowed = self.tol if is_own and self.has_cones else _RESOLVED
        if not curved or rounding <= allowed * max(abs(self.value), self.total):
            return False
        step = np.minimum(self.scales.lengths, np.maximum(np.abs(self.scales.z), 1.0))
        slopes = self.scales.columns(a, ranges=True, sampled=True).objective
        return bool(slopes.any() and rounding > allowed * slopes @ step)

    def _is_on_edge(self, term: Term, r: np.ndarray, a: np.ndarray) -> bool:
        """Whether a row that must be positive, as under a logarithm, is so only by its rounding.

        The objective is then unknown, and so steep that rounding would excuse any gap.
        """
        f = term.function
        if not (f.has_domain or (f.conic and not f.of_matrices)):
            return False
        moved = np.abs(a) * (roundoff := self.scales.rounding(term))
        if f.of_matrices:
            return bool(moved.sum() >= _RESOLVED * abs(a @ r))
        edge = f.positive_rows(r != 0) & (roundoff >= _RESOLVED * r)
        return bool(edge.any() if f.has_domain else moved[edge].sum() > self.tol * self.size)

    def _bought(self, a: Multipliers) -> float:
        """What the objective may have gained, to first order, by breaking cones and domains."""
        return sum(
            self._violation(term, r) * float(np.abs(some) @ self.scales.rows(term))
            for (term, r), some in zip(self.rows, a, strict=True)
            if term.function.conic or term.function.has_domain
        )


def _residual(scales: Scales, pull: np.ndarray, a: Multipliers) -> tuple[float, np.ndarray]:
    """The largest pull against its column's terms, and those, taken no further than is needed."""
    for ranges, sampled in [(False, True), (True, True), (True, False)]:
        found = scales.columns(a, ranges=ranges, sampled=sampled)
        # Multipliers that cancel leave a pull that is unknown, even where it comes out as zero.
        errors, columns = np.maximum(np.abs(pull), EPSILON * found.constraints), found.summed
        if (error := worst_ratio(errors, columns)) <= COLUMN_ROUNDING:
            break
    return error if np.isfinite(pull).all() else math.inf, columns
