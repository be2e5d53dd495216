"""Least squares to the last digit that the data allows, by refinement with exact residuals.

Products and sums are split into a rounded part and its error, so only float64 is needed.
"""

import numpy as np

from convexml.linalg import storage
from convexml.linalg.kkt import system
from convexml.linalg.operators import Design
from convexml.runtime.threads import slices
from convexml.structure import Presolved, Term

_STEPS = 6
_WIDEST = 1000

Pair = tuple[np.ndarray, np.ndarray]
"""A number as the sum of two floats, of which the second is a correction to the first."""


def refined(presolved: Presolved, z: np.ndarray, error: float) -> np.ndarray | None:
    """A better minimiser of a sum of squares, in the original variables, if z calls for one.

    `error` is the relative error of one solve with the prepared structure.
    """
    structure, original = presolved.structure, presolved.original
    squares = all(t.function.pieces and t.function.smooth for t in original.terms)
    z = presolved.invert(z)
    if not squares or len(z) > _WIDEST or not _worth_it(presolved, z, error):
        return None
    curvatures = [term.function.curvature(term.offset) for term in structure.terms]
    factor = system([t.matrix for t in structure.terms], curvatures, [], len(z)).factor(curvatures)
    last = np.inf
    for _ in range(_STEPS):
        parts = [part for term in original.terms for part in _pull(term, z)]
        pull = presolved.slope(np.add(*_sum(np.array([*parts, original.linear]), 0.0)))
        step = presolved.direction(factor.solve(pull, np.zeros(0))[0])
        length = np.abs(step * original.scales).max()
        if not length < last:
            break
        z, last = z + step, length
        if (np.abs(step) * max(error, 1e-8) <= 1e-17 * np.abs(z)).all():
            break
    return z


def _worth_it(presolved: Presolved, z: np.ndarray, error: float) -> bool:
    """Whether some coefficient may have lost more digits than a pass in pairs is worth."""
    original = presolved.original
    sizes = np.abs(z) * original.scales
    # A coefficient that is small beside the others, or beside the residual, loses the most.
    amplified = min(max(sizes.max(), original.natural_size) / max(sizes.min(), 1e-300), 1e4)
    entries = sum(term.matrix.entries for term in original.terms)
    return bool(error * amplified > min(1e-14 * (1 + (entries / 200) ** 2), 1e-7))


def _pull(term: Term, z: np.ndarray) -> list[np.ndarray]:
    """Arrays whose exact sum is the gradient of a sum of squares, to twice the usual digits."""
    function, matrix, parts = term.function, term.matrix, []
    assert function.pieces is not None
    if not isinstance(matrix, Design) or matrix.copies > 1:
        return [matrix.rmatvec(function.gradient(term.residual(z)))]
    for rows in slices(term.height, 8 * len(matrix.columns)):
        B = np.concatenate([storage.to_dense(block[rows]) for block in matrix.blocks], axis=1)
        scale = matrix.scale[rows]
        high, low = _times(_sum(*_product(B.T, z[matrix.columns, None])), scale)
        r = _sum(np.array([high, term.offset[rows]]), np.array([low, 0 * low]))
        high, low = _times(r, scale / function.pieces.m[rows])
        products, errors = _product(B, high[:, None])
        for part in _sum(products, errors + B * low[:, None]):
            parts.append(np.bincount(matrix.columns, part, len(z)))
    return parts


def _product(a: np.ndarray, b: np.ndarray) -> Pair:
    """a ∘ b exactly, by Dekker's method: halves of 26 bits multiply without rounding."""
    (a1, a2), (b1, b2), rounded = _halves(a), _halves(b), a * b
    return rounded, a2 * b2 - (((rounded - a1 * b1) - a2 * b1) - a1 * b2)


def _halves(a: np.ndarray) -> Pair:
    spread = (2.0**27 + 1) * a
    high = spread - (spread - a)
    return high, a - high


def _times(a: Pair, b: np.ndarray) -> Pair:
    high, low = _product(a[0], b)
    return high, low + a[1] * b


def _sum(terms: np.ndarray, errors: np.ndarray | float) -> Pair:
    """The sum of terms + errors down each column.

    Adding a large power of two and taking it away again rounds the terms to a grid on which
    they add up exactly.
    """
    large = np.ldexp(1.0, np.frexp(2 * len(terms) * np.abs(terms).max(axis=0))[1])
    coarse = (large + terms) - large
    high, low = coarse.sum(axis=0), ((terms - coarse) + errors).sum(axis=0)
    total = high + low
    seen = total - high
    return total, (high - (total - seen)) + (low - seen)
