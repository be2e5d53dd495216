"""What the rounding of a quadratic form can hide. Along a null direction, it grows without end."""

import numpy as np

from convexml.certificate.attainment import is_tilted, unconfined
from convexml.certificate.scales import LEGIBLE, Scales
from convexml.errors import TooLargeError
from convexml.linalg.kkt import system
from convexml.structure import Structure
from convexml.structure.core import ROUNDING

_BUDGET = 1e10


def lost_digits(scales: Scales, a: list[np.ndarray]) -> float:
    """The rounding of the forms' values, in which terms may cancel."""
    lost = 0.0
    for term, r, some in zip(scales.structure.terms, scales.residuals, a, strict=True):
        if (f := term.function).quadratic and not f.separable:
            lost += ROUNDING * float(
                (f.gradient_size(some) - np.abs(f.as_gradient(some))) @ np.abs(r)
            )
    return lost


def has_run_away(scales: Scales, lost: float, size: float, tol: float) -> bool:
    """Whether so much of an objective of this size was `lost` because z has run far out.

    A slope drives z down a null direction until the rounding hides that slope. Without a slope,
    data that is very nearly collinear goes far too, and is told apart by having half of tol's
    digits left. The rounding grows as z², and so is legible only half as many digits out.
    """
    if lost <= tol * size:
        return False
    structure, z = scales.structure, np.abs(scales.z)
    tilted = is_tilted(structure)
    if tilted and _is_on_null_direction(scales):
        return True
    driven = tilted and len(unconfined(structure, tilted=True)) > 0
    return lost > tol**0.5 * size and bool(driven or (scales.legible(z, LEGIBLE**0.5) < z).any())


def _is_on_null_direction(scales: Scales) -> bool:
    """Whether most of z is in directions that neither a curvature nor an active row holds."""
    structure, curved, curvatures, equalities = scales.structure, [], [], []
    for term, r in zip(structure.terms, scales.residuals, strict=True):
        if term.function.smooth:
            curved.append(term.matrix)
            curvatures.append(term.function.curvature(r))
        else:
            active = np.abs(term.function.centred(r)) <= scales.rounding(term, vanishing=True)
            equalities += [term.matrix.take(np.flatnonzero(active))] if active.any() else []
    try:
        factor = system(curved, curvatures, equalities, structure.width, None, _BUDGET).factor(
            curvatures
        )
    except TooLargeError, np.linalg.LinAlgError:
        return False
    if factor.null is None:
        return False
    null, z = factor.null * structure.scales[:, None], scales.z * structure.scales
    return bool(np.linalg.norm(null @ np.linalg.lstsq(null, z)[0]) > np.linalg.norm(z) / 2)


def has_thin_dual(structure: Structure) -> bool:
    """Whether a form may leave dual feasibility no interior, in an objective that has a floor.

    The pull of a singular form must lie in its range, from which rounding alone can remove it.
    """
    has_form = any(t.function.slopes(t.height).span is not None for t in structure.terms)
    return has_form and not is_tilted(structure)
