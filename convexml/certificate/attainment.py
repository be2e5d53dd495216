"""Show that an optimum is reached. A loss that only tends to its limit passes every other test."""

import numpy as np

from convexml.errors import TooLargeError
from convexml.linalg.curvature import Curvature, Diagonal, stretched
from convexml.linalg.kkt import system
from convexml.linalg.operators import Selection
from convexml.structure import Structure, Term

_BUDGET = 1e11
"""The most operations for a factorisation: a few seconds, beyond which the test is not cheap."""

_FAR = 1e3
"""An error that falls as 1 / z or 1 / z² is below 1e-6 only beyond this, in natural sizes."""

_SHORTER = 1e-4
"""The fraction by which the multipliers of norms are shortened. Its square is still resolved."""


def is_tilted(structure: Structure) -> bool:
    """Whether some part of the objective has no floor of its own."""
    floors = (term.function.slopes(term.height).has_zero for term in structure.terms)
    return bool(structure.linear.any()) or not all(floors)


def has_norms(structure: Structure) -> bool:
    """Whether the slopes of some term fill a ball, whose edge they may only approach."""
    return any(t.function.slopes(t.height).radii is not None for t in structure.terms)


def unconfined(structure: Structure, tilted: bool = False) -> np.ndarray:
    """The columns that no penalty and no pair of bounds keeps from running away.

    If `tilted`, another term may pay for a penalty, unless that has no greatest slope.
    """
    steep = np.inf if tilted else np.finfo(float).tiny
    above, below = np.zeros((2, structure.width), bool)
    for term in structure.terms:
        matrix = term.matrix
        if isinstance(matrix, Selection) and (f := term.function.slopes(term.height)).independent:
            with np.errstate(invalid="ignore"):
                ends = f.lo * matrix.scale, f.hi * matrix.scale
            above[matrix.columns[np.maximum(*ends) >= steep]] = True
            below[matrix.columns[np.minimum(*ends) <= -steep]] = True
    return np.flatnonzero(~(above & below))


def surely_attained(structure: Structure, z: np.ndarray, multipliers: list[np.ndarray]) -> bool:
    """Whether cheap tests show that a certified point is near a finite optimum.

    False means only that they did not decide the matter.
    """
    try:
        return _losses_attained(structure, z, multipliers) and _norms_attained(
            structure, multipliers
        )
    except TooLargeError, np.linalg.LinAlgError:
        return False


def is_far_out(structure: Structure, z: np.ndarray) -> bool:
    """Whether a point of cones lies where one that only approaches the optimum would.

    It is far from the origin, or a row that must be positive has all but vanished.
    """
    cones, unit = [t for t in structure.terms if t.function.conic], structure.natural_size
    for term in cones:
        r, scale = term.residual(z), term.row_scale(unit / structure.scales)
        vanished = (r < scale / _FAR**2) & term.function.positive_rows(r != 0)
        if vanished.any() and not term.function.of_matrices:
            return True
    return bool(cones and np.abs(z * structure.scales).max() > _FAR * unit)


def _norms_attained(structure: Structure, multipliers: list[np.ndarray]) -> bool:
    """Whether the multipliers can move strictly inside the norms' balls, and stay dual feasible.

    No direction of slope zero then moves a norm. Those of the norms are shortened, and the pull
    that this leaves is shared out by least squares, in proportion to how far each may move.
    """
    terms = structure.terms
    if not has_norms(structure) or not is_tilted(structure):
        return True
    unit, lost, sizes = np.zeros(structure.width), np.zeros(structure.width), structure.linear**2
    free, shorter = unconfined(structure, tilted=True), []
    for term, a in zip(terms, multipliers, strict=True):
        slopes, size = term.function.slopes(term.height), term.function.gradient_size(a)
        if slopes.radii is not None:
            a, size = (1 - _SHORTER) * a, slopes.hi
            lost += term.matrix.column_squares((_SHORTER * size) ** 2)
        sizes += term.matrix.column_squares(size**2)
        shorter.append(a)
    if not lost[free].any():
        return True
    sizes = np.sqrt(sizes)
    unit[free] = 1 / np.where(sizes > 0, sizes, 1e-8 * sizes.max())[free]
    variances = [_variance(term, a, unit) for term, a in zip(terms, shorter, strict=True)]
    factor = system([t.matrix for t in terms], variances, [], len(unit), free, _BUDGET).factor(
        variances
    )
    step = factor.solve(structure.pull(shorter), np.zeros(0))[0]
    for k, (term, variance) in enumerate(zip(terms, variances, strict=True)):
        f, slopes = term.function, term.function.slopes(term.height)
        shorter[k] = a = f.clip(shorter[k] + f.response(variance, term.matrix.matvec(step)))
        if slopes.radii is not None and (slopes.lengths(a) / slopes.radii > 1 - _SHORTER / 2).any():
            return False
    # The pull that is left must be a small part of what the shortening took, or else rounding.
    return bool(
        (np.abs(structure.pull(shorter)) <= _SHORTER * np.sqrt(lost) + 1e-13 * sizes)[free].all()
    )


def _variance(term: Term, a: np.ndarray, unit: np.ndarray) -> Curvature:
    """The square of how far a multiplier can move, up to a pull of 1 / `unit` on the columns."""
    f, slopes = term.function, term.function.slopes(term.height)
    if slopes.radii is not None:
        # Turning a multiplier lengthens it only to second order.
        slack = np.maximum(1 - slopes.lengths(a) / slopes.radii, _SHORTER)
        return stretched((slopes.radii**2 * slack)[slopes.groups], slopes.groups, a, slack)
    if slopes.span is not None:
        return f.curvature(a).scaled(abs(f.value(a)))
    norms = term.matrix.row_norms(unit)
    inside = np.minimum(a - slopes.lo, slopes.hi - a)
    return Diagonal(
        np.minimum(1 / np.where(norms, norms, np.inf), inside) ** 2 * slopes.independent
    )


def _losses_attained(structure: Structure, z: np.ndarray, multipliers: list[np.ndarray]) -> bool:
    """Whether a Newton step moves no row of a loss by ½.

    It then leads to multipliers that are feasible and strictly inside their intervals, so that no
    direction lowers the loss for ever.
    """
    losses = [term for term in structure.terms if term.function.asymptotic]
    if not losses or not len(free := unconfined(structure)):
        return True
    pull = structure.pull(
        [
            term.function.gradient(term.residual(z)) if term.function.asymptotic else a
            for term, a in zip(structure.terms, multipliers, strict=True)
        ]
    )
    # A sample has less curvature than all the rows, so a step that is short there is enough.
    picks = [term.sample(max(2000, 20 * len(free) // term.function.block)) for term in losses]
    sample = [t if rows is None else t.take(rows) for t, rows in zip(losses, picks, strict=True)]
    tries = [losses] if sample == losses else [sample, losses]
    return any(_step_is_short(structure, some, z, pull, free) for some in tries)


def _step_is_short(
    structure: Structure, sample: list[Term], z: np.ndarray, pull: np.ndarray, free: np.ndarray
) -> bool:
    losses = [term for term in structure.terms if term.function.asymptotic]
    # Squares and equations can take up any pull, so they may help.
    quadratics = [term for term in structure.terms if term.function.quadratic]
    curved = sample + [term for term in quadratics if term.function.smooth]
    equations = [term.matrix for term in quadratics if not term.function.smooth]
    curvatures = [term.function.curvature(term.residual(z)) for term in curved]
    matrices = [term.matrix for term in curved]
    factor = system(matrices, curvatures, equations, len(z), free, _BUDGET).factor(curvatures)
    step = factor.solve(pull, np.zeros(sum(matrix.height for matrix in equations)))[0]
    if not factor.exact or (factor.singular and factor.weak is None):
        return False
    # A direction with no curvature is harmless only if no row of a loss sees it at all.
    return all(spread(term, step) < 0.5 for term in sample) and all(
        spread(term, direction) <= 1e-9 * term.matrix.row_norms(np.abs(direction)).max()
        for direction in (() if factor.weak is None else factor.weak.T)
        for term in losses
    )


def spread(term: Term, direction: np.ndarray) -> float:
    """How far a direction moves the rows, not counting a shift that a whole block shares."""
    moves = term.matrix.matvec(direction).reshape(-1, term.function.block)
    return float(np.abs(moves if moves.shape[1] == 1 else moves - moves[:, :1]).max())
