"""The few operations that differ between a dense and a sparse array."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.blocks import BLOCK, in_parallel, slices

Storage = Any
"""A two-dimensional float64 ndarray, or a SciPy CSR or CSC array."""

SMALL = 40_000
"""Up to this many entries, the cost of a call outweighs that of the arithmetic."""


def is_sparse(block: Storage) -> bool:
    """Faster than `scipy.sparse.issparse`, which matters on small problems."""
    return not isinstance(block, np.ndarray)


def to_dense(block: Storage) -> np.ndarray:
    """The block as an ndarray."""
    return block.toarray() if is_sparse(block) else block


def suited(block: Storage) -> Storage:
    """A computed block, dense if that is faster and costs little more memory."""
    if is_sparse(block) and block.shape[0] * block.shape[1] <= max(SMALL, 3 * block.nnz):
        return block.toarray()
    return block


def scale_rows(block: Storage, scale: np.ndarray) -> Storage:
    """diag(scale) · block, as a new array."""
    if not is_sparse(block):
        return block * scale[:, None]
    block = sp.csr_array(block)
    data = block.data * np.repeat(scale, np.diff(block.indptr))
    return sp.csr_array((data, block.indices, block.indptr), shape=block.shape)


def take_rows(block: Storage, rows: np.ndarray | slice) -> Storage:
    """block[rows]."""
    return block[rows] if is_sparse(block) or isinstance(rows, slice) else _take(block, rows)


def _take(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # `take` is the faster only where rows are contiguous.
    return block.take(rows, axis=0) if block.flags.c_contiguous else block[rows]


def side_by_side(blocks: list[Storage]) -> Storage:
    """[B₁ B₂ …]."""
    if len(blocks) == 1:
        return blocks[0]
    if any(map(is_sparse, blocks)):
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks, axis=1)


def on_top(blocks: list[Storage]) -> Storage:
    """The blocks, one above another."""
    if len(blocks) == 1:
        return blocks[0]
    if any(map(is_sparse, blocks)):
        return sp.vstack([sp.csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks)


def squares_times(block: Storage, v: np.ndarray) -> np.ndarray:
    """(B ∘ B) v, without a large temporary."""
    if is_sparse(block):
        squared = type(block)((block.data**2, block.indices, block.indptr), shape=block.shape)
        return squared @ v
    if block.size <= BLOCK:
        return (block * block) @ v
    if block.flags.c_contiguous:
        parts = in_parallel(lambda some: np.square(block[some]) @ v, slices(*block.shape))
        return np.concatenate(parts)
    blocks = slices(*block.shape[::-1])
    return sum(in_parallel(lambda some: np.square(block[:, some]) @ v[some], blocks))  # type: ignore[return-value]


def scaled_piece(blocks: list[Storage], scale: np.ndarray, rows: slice) -> np.ndarray:
    """Some rows of diag(scale) · [B₁ B₂ …], dense."""
    piece = np.concatenate([to_dense(block[rows]) for block in blocks], axis=1)
    piece *= scale[rows, None]
    return piece


def weighted_gram(blocks: list[Storage], weights: np.ndarray) -> np.ndarray:
    """Bᵀ diag(weights) B, dense, for B = [B₁ B₂ …] and nonnegative weights."""
    height, width = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
    root = np.sqrt(weights)
    # BLAS on dense pieces beats a sparse product unless nearly all entries are zero.
    if is_sparse(blocks[0]) and 25 * blocks[0].nnz < height * width:
        scaled = scale_rows(side_by_side(blocks), root)
        return (scaled.T @ scaled).toarray()
    if len(blocks) == 1 and height * width <= BLOCK:
        piece = to_dense(blocks[0]) * root[:, None]
        return piece.T @ piece

    def gram_of(rows: slice) -> np.ndarray:
        piece = scaled_piece(blocks, root, rows)
        return piece.T @ piece

    return sum_over_rows(gram_of, height, width)


def sum_over_rows(gram_of: Any, height: int, width: int) -> np.ndarray:
    """The sum of a width × width matrix over blocks of rows."""
    if width <= 128:
        return sum(in_parallel(gram_of, slices(height, width)))  # type: ignore[return-value]
    # Wide products keep BLAS's own threads busy, and their results are too large to hold many.
    step = max(2048, width)
    total = gram_of(slice(0, step))
    for start in range(step, height, step):
        total += gram_of(slice(start, start + step))
    return total


def equal(left: Storage, right: Storage) -> bool:
    """Whether two blocks hold the same entries."""
    if left is right:
        return True
    if left.shape != right.shape or is_sparse(left) != is_sparse(right):
        return False
    if is_sparse(left):
        return (left != right).nnz == 0
    return np.array_equal(left[:1], right[:1]) and np.array_equal(left, right)
