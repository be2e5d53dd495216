"""The two tests of a point of a Structure, each of which sees what the other cannot.

The bracket: a point that is feasible to rounding, and multipliers that are dual feasible to
rounding, hold the optimum between their values. No offset can hide an error from this.

The local test: the bracket's width is a sum over rows, and each variable's share of it is held to
the terms that the variable enters. No other part of the problem can hide an error from this.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexml.certificate import forms
from convexml.certificate.local import LocalTests
from convexml.certificate.repair import Multipliers, Repair, completed
from convexml.certificate.report import Certificate, Kind
from convexml.certificate.scales import COLUMN_ROUNDING, Scales
from convexml.functions.base import worst_ratio
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import EPSILON, ROUNDING


@dataclass
class Bracket:
    """A certificate of a point, with the multipliers behind it and the objective's value.

    Attributes:
        size: what the gap is relative to: the objective, less any constant that inflates it.
        rounding: how far the rounding of the data can move the optimal value.
        resolution: the part of that which is the objective's own, and not the constraints'.
        excused: the part of the gap that was put down to rounding, if it would have failed.
        error: the worst of the errors, which unlike the certificate's is finite with no bracket.
    """

    certificate: Certificate
    multipliers: Multipliers
    value: float
    size: float
    rounding: float = 0.0
    resolution: float = 0.0
    excused: float = 0.0
    error: float = math.inf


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
        brackets = []
        for a, pull, exact in Repair(point.scales, point.size, tol).proposals():
            brackets.append(point.bracket(a, pull, exact, by_term))
            if brackets[-1].certificate.ok:
                return brackets[-1]
        return min(brackets, key=lambda bracket: bracket.error)


class _Point:
    """A point, with what does not depend on the multipliers."""

    def __init__(self, scales: Scales, tol: float) -> None:
        self.scales, self.tol, structure = scales, tol, scales.structure
        self.rows = list(zip(structure.terms, scales.residuals, strict=True))
        parts = [term.function.value(r) for term, r in self.rows] + [structure.linear @ scales.z]
        self.value, self.total = float(sum(parts)) + structure.constant, float(sum(map(abs, parts)))
        self.size = min(abs(self.value), self.total)
        self.terms = self.total + float(np.abs(structure.linear) @ np.abs(scales.z))
        broken = (self._violation(term, r) for term, r in self.rows if term.function.constraint)
        self.violation = max(broken, default=0.0)

    def _violation(self, term: Term, r: np.ndarray) -> float:
        """The worst violation beyond rounding. The scales are costly, so each is a last resort."""
        violation, scales, ones = term.function.violation, self.scales, np.ones(len(r))
        if not violation(r, ones, ROUNDING * np.abs(term.offset)):
            return 0.0
        if not violation(r, ones, scales.rounding(term)):
            return 0.0
        return violation(r, scales.rows(term), scales.rounding(term, vanishing=True))

    def bracket(self, a: Multipliers, pull: np.ndarray, exact: bool, by_term: bool) -> Bracket:
        """Both tests, for multipliers with Σ Aᵀa + q = `pull`.

        Unless `exact`, the pull could not be cancelled for want of a factorisation.
        """
        scales, tol, z = self.scales, self.tol, np.abs(self.scales.z)
        residual, columns = _residual(scales, pull, a)
        pairs = list(zip(self.rows, a, strict=True))
        gaps = [term.function.gap(r, some, 0 * r) for (term, r), some in pairs]
        resolution, rounding = (
            ROUNDING * self.total,
            ROUNDING * float(columns @ z + abs(self.value)),
        )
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
        gap = _ratio(max(width - ROUNDING * self.terms, 0.0), self.size)
        dual = max(
            residual, LocalTests(scales, scales.residuals, a, gaps, tol, resolution).error(by_term)
        )
        if rounding > tol * self.size and scales.has_run_away(rounding):
            # This rounding is not the data's: z has run down a ray, and the bracket says nothing.
            gap = max(gap, _ratio(rounding, self.size))
        error = max(self.violation, dual, gap)
        lower, upper = self.value - strict - drift - rounding, self.value + rounding
        kind: Kind = "bound"
        if not residual <= COLUMN_ROUNDING:
            lower = -math.inf
            kind, gap = ("backward error", gap) if weak else (kind, math.inf)
        if self.violation:
            upper = gap = math.inf
        certificate = Certificate(self.violation, dual, gap, tol, kind, lower, upper)
        excused = strict - width if strict > tol * self.size else 0.0
        return Bracket(certificate, a, self.value, self.size, rounding, resolution, excused, error)


def compared(
    structure: Structure,
    z: np.ndarray,
    value: float,
    optimum: np.ndarray,
    bracket: Bracket,
    longest: np.ndarray,
) -> Certificate:
    """The certificate of somebody else's point and its value, beside a proved `optimum`.

    Such a point need not be feasible to rounding, and stops just short of its active bounds.
    `longest` is what else is known of the variables' lengths.
    """
    known, a, tol = bracket.certificate, bracket.multipliers, bracket.certificate.tol
    with np.errstate(all="ignore"):
        scales = Scales(structure, optimum, structure.residuals(optimum), a)
        a = [
            _complementary(scales, *row)
            for row in zip(structure.terms, scales.residuals, a, strict=True)
        ]
        # One optimum among many may lie far out, which says nothing of the scale at z.
        unit = max(float((np.abs(z) * structure.scales).max()), 1.0) / structure.scales
        scales.lengths = np.minimum.reduce([scales.lengths, longest, np.maximum(unit, np.abs(z))])
        scales.lengths = scales.tied_lengths()
        residuals, primal, gaps, rounding = structure.residuals(z), 0.0, [], bracket.rounding
        for term, r, some in zip(structure.terms, residuals, a, strict=True):
            function, roundoff = term.function, scales.rounding(term, vanishing=True)
            gaps.append(function.gap(r, some, 0 * r))
            rounding += float(np.sum(gaps[-1] - function.gap(r, some, roundoff)))
            if function.constraint:
                own = term.matrix.row_sizes(np.abs(z)) + np.abs(term.offset)
                scale = np.minimum(scales.rows(term), np.where(term.offset, own, np.inf))
                primal = max(primal, function.violation(r, scale, roundoff))
        # An optimum that is zero to rounding has no size, so its change over a length stands in.
        vanishes = bracket.size <= bracket.rounding + bracket.excused
        for term, r in zip(structure.terms, scales.residuals, strict=True):
            exact = (
                not term.function.constraint
                and (np.abs(r) <= scales.rounding(term, vanishing=True)).all()
            )
            scales.unscaled += [term] * bool(vanishes or exact)
        dual = LocalTests(scales, residuals, a, gaps, tol, bracket.resolution, foreign=True).error(
            by_term=True
        )
    ends = [end for end in (known.lower, known.upper) if math.isfinite(end)]
    apart = max((abs(value - end) for end in ends), default=math.inf) - rounding - bracket.rounding
    size = bracket.size
    if vanishes:
        size += float(scales.columns(a, ranges=True, sampled=False).objective @ scales.lengths)
    return replace(known, primal=primal, dual=dual, gap=_ratio(max(apart, 0.0), size))


def _complementary(scales: Scales, term: Term, r: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The multipliers, less what the bracket's own error left on rows that are not active."""
    f = term.function
    if f.smooth or f.quadratic:
        return a
    return (
        np.where(f.gap(r, a, scales.rounding(term, vanishing=True)) > 0, f.gradient(r), a)
        if f.separable
        else a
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


def _ratio(error: float, size: float) -> float:
    """error / size, where 0 / 0 is 0 and NaN is infinite, so that it fails every tolerance."""
    return 0.0 if error == 0 else error / size if error > 0 and size > 0 else math.inf
