"""The certificate of somebody else's point, from its distance to an optimum that was proved."""

import math
from dataclasses import replace

import numpy as np

from convexml.certificate.bound import Bracket
from convexml.certificate.local import LocalTests
from convexml.certificate.repair import Multipliers
from convexml.certificate.report import Certificate
from convexml.certificate.scales import Scales
from convexml.functions.base import relative
from convexml.structure import Structure, Term
from convexml.structure.core import ROUNDING

_NEAR = 100
"""Points near the optimum have its rounding, within the two digits by which lengths differ."""


def compared(
    structure: Structure,
    z: np.ndarray,
    value: float,
    optimum: np.ndarray,
    bracket: Bracket,
    longest: np.ndarray,
    inner: np.ndarray,
) -> Certificate:
    """The certificate of somebody else's point and its value, beside a proved `optimum`.

    Such a point need not be feasible to rounding, and stops just short of its active bounds.
    `longest` is what else is known of the variables' lengths. The `inner` variables belong to the
    graphs of atoms whose values z has right, so the rows that they enter can all be met.
    """
    known, a, tol = bracket.certificate, bracket.multipliers, bracket.certificate.tol
    with np.errstate(all="ignore"):
        scales = Scales(structure, optimum, _on_active_rows(structure, optimum, bracket), a)
        a = [
            _complementary(scales, *row)
            for row in zip(structure.terms, scales.residuals, a, strict=True)
        ]
        # One optimum among many may lie far out, which says nothing of the scale at z.
        unit = max(float((np.abs(z) * structure.scales).max()), 1.0) / structure.scales
        scales.lengths = np.minimum.reduce([scales.lengths, longest, np.maximum(unit, np.abs(z))])
        scales.lengths = scales.tied_lengths()
        residuals, primal, gaps, rounding = structure.residuals(z), 0.0, [], bracket.rounding
        within_graphs = _pool_graphs(scales, residuals, a, inner) if inner.any() else 0.0
        for term, r, some in zip(structure.terms, residuals, a, strict=True):
            function, roundoff = term.function, scales.rounding(term, vanishing=True)
            gaps.append(function.gap(r, some, 0 * r))
            rounding += float(np.sum(gaps[-1] - function.gap(r, some, roundoff)))
            if function.restricts:
                own = term.matrix.row_sizes(np.abs(z)) + np.abs(term.offset)
                scale = np.minimum(scales.violation_scale(term), np.where(term.offset, own, np.inf))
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
    ends = [end for end in (known.lower, known.upper) if math.isfinite(end)] or [bracket.value]
    # Where a function is steep, this point's rounding may be worth far more than the optimum's.
    rounding = min(rounding, _NEAR * (bracket.rounding + max(ends) - min(ends)))
    apart = max((abs(value - end) for end in ends), default=math.inf) - rounding - bracket.rounding
    size = bracket.size
    if vanishes:
        size += float(scales.columns(a, ranges=True, sampled=False).objective @ scales.lengths)
    gap = relative(max(apart, 0.0), size)
    return replace(known, primal=primal, dual=max(dual, within_graphs), gap=gap)


def _on_active_rows(
    structure: Structure, optimum: np.ndarray, bracket: Bracket
) -> list[np.ndarray]:
    """The residuals, less the slack that the rounding of cones leaves on active linear rows."""
    found = structure.residuals(optimum)
    if any(term.function.conic for term in structure.terms):
        for term, r, a in zip(structure.terms, found, bracket.multipliers, strict=True):
            if term.function.constraint and term.function.pieces:
                priced = np.abs(a * term.offset) > _NEAR**2 * bracket.rounding
                r[priced & (np.abs(a * r) <= bracket.rounding)] = 0
    return found


def _pool_graphs(scales: Scales, r: list[np.ndarray], a: Multipliers, inner: np.ndarray) -> float:
    """Put the constraints that `inner` variables enter at the optimum, and give their relative gap.

    Their multipliers balance in those variables, so that gap is the same whatever values they have.
    """
    gap, size = 0.0, 0.0
    for k, term in enumerate(scales.structure.terms):
        if (f := term.function).constraint:
            entered = term.matrix.row_sizes(1.0 * inner) > 0
            block = f.block if f.conic or f.separable else term.height
            rows = entered.reshape(-1, block).any(axis=1).repeat(block)
            gap += a[k][rows] @ (scales.residuals[k] - r[k])[rows]
            size += (f.gradient_size(a[k]) * scales.rows(term))[rows].sum()
            r[k] = np.where(rows, scales.residuals[k], r[k])
    return relative(max(gap - ROUNDING * size, 0.0), size)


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
