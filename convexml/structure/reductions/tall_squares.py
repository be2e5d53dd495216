"""Replace a tall sum of squares by its triangular factor, in one pass over the data."""

from dataclasses import replace

import numpy as np

from convexml.functions import Piecewise
from convexml.linalg import storage
from convexml.linalg.operators import Design
from convexml.linalg.storage import Storage
from convexml.runtime.threads import in_parallel
from convexml.structure.core import Term

_WIDEST = 600
"""Past this many columns, the factor costs more than a solver's own passes."""


def reduced(term: Term) -> Term:
    """‖[A c] (z, 1)‖² as ‖R (z, 1)‖² if the term is a tall sum of squares, else the term itself."""
    function, matrix = term.function.pieces, term.matrix
    if function is None or not term.function.squares:
        return term
    if not isinstance(matrix, Design) or matrix.copies > 1 or not matrix.scale.all():
        return term
    width = len(matrix.columns)
    if width > _WIDEST or term.height < 3 * width or term.height * width <= storage.SMALL:
        return term
    weights = matrix.scale**2 / function.m
    R = triangular_factor([*matrix.blocks, (term.offset / matrix.scale)[:, None]], weights)
    ones, growth = np.ones(len(R)), np.sqrt(weights.sum() / len(R))
    removed = None if matrix.removed is None else matrix.removed * growth
    small = replace(matrix, blocks=[R[:, :-1]], scale=ones, removed=removed)
    squares = Piecewise.of(-np.inf, np.inf, 1.0, ones)
    return Term(squares, small, R[:, -1], term.removed * growth, abs(R[-1, -1]))


def triangular_factor(blocks: list[Storage], weights: np.ndarray) -> np.ndarray:
    """R with RᵀR = Bᵀ diag(weights) B: by Cholesky where that loses few digits, else by QR."""
    gram = storage.weighted_gram(blocks, weights)
    scale = np.sqrt(gram.diagonal())
    if scale.all():
        gram /= np.outer(scale, scale)
        if np.linalg.eigvalsh(gram)[0] > 1e-6:
            return np.linalg.cholesky(gram).T * scale
    root, step = np.sqrt(weights), max(2048, 16 * len(gram))

    def factor_of(rows: slice) -> np.ndarray:
        return _upper(storage.scaled_piece(blocks, root, rows))

    pieces = [slice(start, start + step) for start in range(0, len(root), step)]
    return _upper(np.concatenate(in_parallel(factor_of, pieces)))


def _upper(block: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(block, mode="r"))
