"""The problem of the step from a candidate to the optimum, in which no large number is left.

Offsets such as timestamps, outliers, far bounds and large constants all hide the digits that
matter from a solver. A rough answer shows where they are, and this takes them out.
"""

from dataclasses import replace

import numpy as np

from convexml.certificate.scales import Scales
from convexml.structure import Hints, Structure, Term
from convexml.structure.functions import Piecewise

_TRUSTED = 1e6
"""A breakpoint that is more lengths away than this is brought in to that distance, which changes
nothing unless the step reaches it. A solver that aims at 1e-12 then still resolves 1e-6 lengths."""


def recentred(structure: Structure, z: np.ndarray, multipliers: Hints | None) -> Structure:
    """The structure in the step from z, with each variable scaled by its length there."""
    residuals = structure.residuals(z)
    scales = Scales(structure, z, residuals, structure.completed(multipliers, residuals))
    pairs = zip(structure.terms, residuals, strict=True)
    terms = [replace(term, offset=_nearer(term, r, scales), removed=0.0) for term, r in pairs]
    moved = Structure(terms, structure.linear, 0.0, structure.intercepts)
    moved.scales, moved.natural_size = 1 / scales.lengths, 1.0
    return moved


def _nearer(term: Term, r: np.ndarray, scales: Scales) -> np.ndarray:
    """r, clipped on each side where the function is linear."""
    f = term.function
    if not isinstance(f, Piecewise):
        return r
    far = _TRUSTED * scales.rows(term)
    has_lo, has_hi, _ = f.pattern
    r = np.maximum(r, f.m * f.lo - far) if has_lo else r
    return np.minimum(r, f.m * f.hi + far) if has_hi else r
