"""Least squares to the last digit that the data allows, by refinement with exact residuals."""

from dataclasses import replace

import numpy as np

from convexml.linalg import storage
from convexml.linalg.accurate import column_sums, product
from convexml.linalg.kkt import system
from convexml.linalg.kkt.base import NO_ROWS, Pair
from convexml.linalg.operators import Design
from convexml.runtime.threads import slices
from convexml.structure import Presolved, Term

_WIDEST = 1000


def refined(presolved: Presolved, z: np.ndarray, error: float) -> np.ndarray | None:
    """A better minimiser of a sum of squares, in the original variables, if z calls for one.

    `error` is the relative error of one solve with the presolved structure.
    """
    terms, original = presolved.structure.terms, presolved.original
    squares = all(t.function.pieces and t.function.smooth for t in original.terms)
    z = presolved.invert(z)
    if not squares or len(z) > _WIDEST or not _worth_it(presolved, z, error):
        return None
    curvatures = [term.function.curvature(term.offset) for term in terms]
    factor = system([term.matrix for term in terms], curvatures, [], len(z)).factor(curvatures)

    def solve(g: np.ndarray, e: np.ndarray) -> Pair:
        return presolved.direction(factor.solve(presolved.slope(g), e)[0]), e

    def residuals(z: np.ndarray, y: np.ndarray) -> Pair:
        parts = np.array([original.linear, *(p for t in original.terms for p in _gradient(t, z))])
        return np.add(*column_sums((parts, 0 * parts))), y

    # Each coefficient is held to its own size, and the estimate of the error gets a margin.
    scales = 1 / (np.abs(z) + 1e-16 * original.natural_size / original.scales)
    in_original = replace(factor, solve=solve, error=100 * max(error, 1e-8))
    better, _ = in_original.refine(residuals, (z, NO_ROWS), scales=scales)
    return better if np.isfinite(better).all() else None


def _worth_it(presolved: Presolved, z: np.ndarray, error: float) -> bool:
    """Whether some coefficient may have lost more digits than a pass in pairs is worth."""
    original = presolved.original
    sizes = np.abs(z) * original.scales
    # A coefficient that is small beside the others, or beside the residual, loses the most.
    amplified = min(max(sizes.max(), original.natural_size) / max(sizes.min(), 1e-300), 1e4)
    entries = sum(term.matrix.entries for term in original.terms)
    return bool(error * amplified > min(1e-14 * (1 + (entries / 200) ** 2), 1e-7))


def _gradient(term: Term, z: np.ndarray) -> list[np.ndarray]:
    """Arrays whose exact sum is the gradient of a sum of squares, to twice the usual digits."""
    function, matrix, parts = term.function, term.matrix, []
    assert function.pieces is not None
    if not isinstance(matrix, Design) or matrix.copies > 1:
        return [matrix.rmatvec(function.gradient(term.residual(z)))]
    for rows in slices(term.height, 8 * len(matrix.columns)):
        B = np.concatenate([storage.to_dense(block[rows]) for block in matrix.blocks], axis=1)
        scale, local = matrix.scale[rows], z[matrix.columns, None]
        high, low = product(scale, column_sums(product(B.T, (local, 0 * local))))
        r = column_sums((np.array([high, term.offset[rows]]), np.array([low, 0 * low])))
        high, low = product(scale / function.pieces.m[rows], r)
        for part in column_sums(product(B, (high[:, None], low[:, None]))):
            parts.append(np.bincount(matrix.columns, part, len(z)))
    return parts
