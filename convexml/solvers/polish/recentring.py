"""The problem of the step from a candidate to the optimum, in which no large number is left.

Offsets such as timestamps, outliers, far bounds, large costs and steep penalties all hide the
digits that matter from a solver. A rough answer shows where they are, and this takes them out: it
shifts the variables and the multipliers to that answer, as iterative refinement does for an LP.
"""

from dataclasses import replace

import numpy as np

from convexml.certificate.scales import COLUMN_ROUNDING, LEGIBLE, Columns, Scales
from convexml.functions import Piecewise
from convexml.solvers.polish.finishing import polished
from convexml.structure import Structure, Term

_TRUSTED = 1e6
"""A breakpoint that is more lengths away than this is brought in to that distance, which changes
nothing unless the step reaches it. A solver that aims at 1e-12 then still resolves 1e-6 lengths."""

_STEEPEST = 1e3
"""A slope that would cost this many times the whole gap over one length holds its row as well as a
steeper one. Multipliers start near zero, so each further digit would cost iterations."""


def unsaturated(structure: Structure) -> np.ndarray | None:
    """The least-squares point of the smooth losses' rows, if there are such losses.

    Far from it they have no curvature, and say nothing of where the optimum lies.
    """
    squares = [
        replace(term, function=Piecewise.of(-np.inf, np.inf, 1.0, np.ones(term.height)))
        for term in structure.terms
        if term.function.asymptotic or term.function.has_domain
    ]
    zeros = np.zeros(structure.width)
    found = polished(Structure(squares, zeros), zeros, [None] * len(squares)) if squares else None
    return None if found is None else found.z


def recentred(
    structure: Structure, z: np.ndarray, a: list[np.ndarray], tilt: bool
) -> tuple[Structure, list[np.ndarray]]:
    """The structure in the step from z, and what to add to its multipliers.

    Each variable is scaled by its length at z. With `tilt`, the multipliers a are taken out too.
    Further terms may follow those of the structure.
    """
    residuals = structure.residuals(z)
    scales = Scales(structure, z, residuals, a)
    pairs = zip(structure.terms, residuals, strict=True)
    terms = [replace(term, offset=r, removed=0.0) for term, r in pairs]
    linear, shifts = structure.linear, [np.zeros(term.height) for term in terms]
    equations: list[Term] = []
    if (columns := scales.columns(a, ranges=False, sampled=False)).cancelling.any():
        tilt, (terms, a, equations) = True, _with_equations(terms, a, scales, columns)
    if tilt:
        terms, linear, shifts = _tilted(terms, a, scales)
    terms = [replace(term, offset=_nearer(term, scales)) for term in terms] + equations
    moved = Structure(terms, linear, 0.0, structure.intercepts)
    moved.scales, moved.natural_size = 1 / scales.lengths, 1.0
    return moved, shifts


def _with_equations(
    terms: list[Term], a: list[np.ndarray], scales: Scales, columns: Columns
) -> tuple[list[Term], list[np.ndarray], list[Term]]:
    """The terms, multipliers and new equations, once rows that have no interior are equations.

    Their multipliers grow without end, in step with the largest cost, and bury all the others.
    """
    terms, a, equations = list(terms), list(a), []
    weights = columns.cancelling / np.where(columns.cancelling, columns.constraints, 1)
    for k, term in enumerate(terms):
        if term.function.constraint and term.function.separable:
            implied = np.abs(a[k]) * term.matrix.row_sizes(weights) > LEGIBLE**-0.5
            a[k] = a[k] * ~implied
            if implied.any() and not term.function.quadratic:
                rows = np.flatnonzero(implied)
                zero = Piecewise.of(-np.inf, np.inf, 0.0, np.ones(len(rows)))
                equations.append(replace(term.take(rows), function=zero))
                slack = implied * np.sign(scales.hint[k]) * scales.rows(term)
                terms[k] = replace(term, offset=term.offset - slack)
    return terms, a, equations


def _tilted(
    terms: list[Term], a: list[np.ndarray], scales: Scales
) -> tuple[list[Term], np.ndarray, list[np.ndarray]]:
    """Each piecewise term less aᵀr, the linear part that makes up for it, and those a."""
    structure = scales.structure
    pairs = list(zip(terms, a, strict=True))
    shifts = [some * bool(term.function.pieces) for term, some in pairs]
    noise = COLUMN_ROUNDING * scales.columns(a, ranges=False, sampled=False).summed
    linear = structure.pull(shifts)
    linear[np.abs(linear) <= noise] = 0
    gaps = (term.function.gap(term.offset, some, 0 * some).sum() for term, some in pairs)
    gain = sum(gaps) + np.abs(structure.pull(a)) @ scales.lengths
    found = []
    for term, some in pairs:
        if f := term.function.pieces:
            far = _STEEPEST * gain / np.maximum(scales.rows(term), 1e-100)
            lo, hi = (
                np.where(np.isinf(end) | (not gain), end - some, np.clip(end - some, -far, far))
                for end in (f.lo, f.hi)
            )
            term = replace(term, function=Piecewise(lo, hi, f.m), offset=term.offset - f.m * some)
        found.append(term)
    return found, linear, shifts


def _nearer(term: Term, scales: Scales) -> np.ndarray:
    """The offset, clipped on each side where the function is linear."""
    f, r = term.function.pieces, term.offset
    if f is None:
        return term.function.centred(r)
    far = _TRUSTED * scales.rows(term)
    has_lo, has_hi = f.ends
    r = np.maximum(r, f.m * f.lo - far) if has_lo else r
    return np.minimum(r, f.m * f.hi + far) if has_hi else r
