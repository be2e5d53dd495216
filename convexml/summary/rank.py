"""The rank and singular values of the data of a least-squares problem, from its reduced factor."""

import numpy as np

from convexml.linalg import storage
from convexml.linalg.operators import Design
from convexml.linalg.spectral import rank_cutoff, safe_roots
from convexml.structure import Structure
from convexml.structure.reductions.tall_squares import triangular_factor


def spectrum(structure: Structure, features: np.ndarray) -> tuple[int, np.ndarray]:
    """The rank and singular values of √S X, which is centred if there is an intercept.

    The one loss of `structure` is Σ s r², and `features` says which entries of z are w. The rank
    is decided on columns of unit norm before centring, since rounding is relative to those.
    """
    term = next((term for term in structure.terms if not term.function.constraint), None)
    if term is None:
        return 0, np.zeros(0)
    assert term.function.pieces is not None
    # The intercept goes first, so that the rest of the triangular factor is centred.
    order, lead = np.argsort(features, kind="stable"), int(np.sum(~features))
    weights = 0.5 / term.function.pieces.m
    A = storage.to_dense(term.matrix.explicit(np.arange(len(order))))[:, order]
    if len(A) > 3 * len(order):
        R = triangular_factor([A], weights)
    else:
        R = np.asarray(np.linalg.qr(np.sqrt(weights)[:, None] * A, mode="r"))
    squares = np.sum(R**2, axis=0)
    if isinstance(term.matrix, Design):
        squares += term.matrix.removed_squares(weights)[order]
    R, norms = R[lead:, lead:], safe_roots(squares)[lead:]
    rank = np.sum(np.linalg.svdvals(R / norms) > rank_cutoff(len(order)))
    return int(rank), np.linalg.svdvals(R)
