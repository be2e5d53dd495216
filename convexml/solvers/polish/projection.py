"""Put a point's active rows on their breakpoints, by the least move that does so.

A degenerate problem has many optima and many multipliers, among which Newton's method strays.
This moves no further than the point is wrong, and leaves the multipliers to the certificate.
"""

from dataclasses import replace

import numpy as np

from convexml.certificate.repair import completed
from convexml.functions import Face, Piecewise
from convexml.linalg.operators import Selection
from convexml.solvers.polish.active_set import ActiveSet, faces_at
from convexml.structure import Hints, Structure, Term

_ROUNDS = 10


def projected(
    structure: Structure, z: np.ndarray, hints: Hints, budget: float
) -> np.ndarray | None:
    """The nearest such point at which no other polyhedral row has crossed its breakpoint."""
    a = completed(structure, hints, residuals := structure.residuals(z))
    kept = [k for k, term in enumerate(structure.terms) if term.function.polyhedral]
    if not kept:
        return z
    size, unit = structure.measure(z, residuals)[1] + 1e-300, structure.units(z)
    square = Piecewise.of(-np.inf, np.inf, 1.0, np.ones(len(z)))
    distance = Term(square, Selection(np.arange(len(z)), 1 / unit, len(z)), -z / unit)
    terms = [*(structure.terms[k] for k in kept), distance]
    nearest, a = replace(structure, terms=terms, linear=0 * z), [*(a[k] for k in kept), 0 * z]
    residuals, row_scales = nearest.residuals(z), [term.row_scale(unit) for term in terms]
    crossed, sharpness = [np.zeros(term.height, bool) for term in terms[:-1]], 1.0
    for _ in range(_ROUNDS):
        *guessed, last = faces_at(nearest, residuals, a, [s / sharpness for s in row_scales], size)
        active = [face.active | more for face, more in zip(guessed, crossed, strict=True)]
        faces = [*(Face(np.zeros(len(rows)), active=rows) for rows in active), last]
        found, _, moved = (guess := ActiveSet(nearest, faces, residuals, budget)).solve(z)
        new = [~rows & (r * s < 0) for rows, r, s in zip(active, residuals, moved, strict=False)]
        if not guess.holds(found, moved, row_scales):
            sharpness *= 30
        elif any(rows.any() for rows in new):
            crossed = [rows | more for rows, more in zip(crossed, new, strict=True)]
        else:
            return found
    return None
