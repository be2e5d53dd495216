"""The few operations that differ between a dense and a sparse array."""

from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.runtime.threads import BLOCK, ONE_BLAS_THREAD, in_parallel, slices

Storage = Any
"""A two-dimensional float64 ndarray, or a SciPy CSR or CSC array."""

SMALL = 40_000
"""Up to this many entries, the cost of a call outweighs that of the arithmetic."""

EPSILON = float(np.finfo(float).eps)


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
    # `take` is the faster only where rows are contiguous.
    if is_sparse(block) or isinstance(rows, slice) or not block.flags.c_contiguous:
        return block[rows]
    return block.take(rows, axis=0)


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


def matvec(block: Storage, v: np.ndarray) -> np.ndarray:
    """Bv."""
    if is_sparse(block):
        return block @ v
    # BLAS is slow on a single column, which every intercept is.
    if block.shape[1] == 1:
        return block[:, 0] * v[0] if v.ndim == 1 else block * v
    if block.size <= 16 * BLOCK:
        return block @ v
    if v.ndim == 1 and 16 * np.count_nonzero(v) < len(v):
        used = np.flatnonzero(v)
        return block[:, used] @ v[used]
    return _in_pieces(block, v, lambda piece: piece, 4)


def remembering(block: Storage) -> Callable[[np.ndarray], np.ndarray]:
    """v ↦ Bv. A solver and the checks ask for the same products, so the last two large ones are
    kept. They are shared, and must not be changed.
    """
    known: list[tuple[np.ndarray, np.ndarray]] = []

    def remembered(v: np.ndarray) -> np.ndarray:
        for asked, result in known:
            if np.array_equal(asked, v):
                return result
        result = matvec(block, v)
        known[:] = [(v.copy(), result), *known[:1]]
        return result

    return remembered if block.size > 10**6 else partial(matvec, block)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right on all cores, also while BLAS is held to one thread."""
    if left.size * right.shape[1] < 2e7:
        return left @ right
    result, step = np.empty((len(left), right.shape[1])), -(-right.shape[1] // 4)
    parts = [slice(start, start + step) for start in range(0, right.shape[1], step)]
    in_parallel(lambda some: np.matmul(left, right[:, some], out=result[:, some]), parts)
    return result


def unless_cancelled(total: np.ndarray, size: np.ndarray, count: Any) -> np.ndarray:
    """Sums of `count` terms whose magnitudes add up to `size`, with 0 for those that cancelled.

    Such a sum errs by up to count · ε · size (Higham's γ), and one within that has no digit left.
    """
    return np.where(np.abs(total) < count * EPSILON * size, 0.0, total)


def summed(place: np.ndarray, terms: np.ndarray, length: int = 0) -> np.ndarray:
    """The sum of the terms at each place, with 0 where they cancel."""
    total, count = np.bincount(place, terms, length), np.bincount(place, minlength=length)
    if count.max(initial=0) < 2:
        return total
    return unless_cancelled(total, np.bincount(place, np.abs(terms), length), count)


def cancelling(C: Storage, B: Storage) -> Storage:
    """CB, with 0 for each entry that is only the rounding of |C||B|."""
    result = C @ B
    entries = result.tocoo() if is_sparse(result) else None
    values = result if entries is None else entries.data
    # Nearly always every entry is above a bound on all of |C||B|, which then is not needed.
    largest = max(B.max(), -B.min()) * abs(C).sum(axis=1).max()
    suspect = (np.abs(values) < C.shape[1] * EPSILON * largest) & (values != 0)
    if not suspect.any():
        return result
    count = (C != 0).sum(axis=1)
    if entries is None:
        some = np.flatnonzero(suspect.any(axis=0))
        result[:, some] = unless_cancelled(
            result[:, some], abs(C) @ abs(B[:, some]), count[:, None]
        )
        return result
    i, j = entries.row[suspect], entries.col[suspect]
    values[suspect] = unless_cancelled(values[suspect], (abs(C) @ abs(B)).tocsr()[i, j], count[i])
    entries.eliminate_zeros()
    return entries.tocsr()


def squares_matvec(block: Storage, v: np.ndarray) -> np.ndarray:
    """(B ∘ B) v."""
    return _entrywise_matvec(np.square, block, v)


def magnitudes_matvec(block: Storage, v: np.ndarray) -> np.ndarray:
    """|B| v."""
    return _entrywise_matvec(np.abs, block, v)


def _entrywise_matvec(each: np.ufunc, block: Storage, v: np.ndarray) -> np.ndarray:
    """each(B) v, with no copy of a large dense block."""
    if is_sparse(block):
        mapped = copy(block)
        mapped.data = each(block.data)
        return mapped @ v
    return each(block) @ v if block.size <= BLOCK else _in_pieces(block, v, each, 1)


def _in_pieces(block: np.ndarray, v: np.ndarray, each: Any, run: int) -> np.ndarray:
    """each(B) v, on all cores, cut along the axis that keeps a piece contiguous."""
    (height, width), by_rows = block.shape, block.strides[0] >= block.strides[1]
    # A long result is not worth holding once for each piece of the columns.
    if by_rows or height > BLOCK // 16:
        rows = slices(height, width // (run if by_rows else 4 * run))
        return np.concatenate(in_parallel(lambda some: each(block[some]) @ v, rows))
    columns = slices(width, height // run)
    return reduce(np.add, in_parallel(lambda some: each(block[:, some]) @ v[some], columns))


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

    def gram_of(rows: slice) -> np.ndarray:
        piece = scaled_piece(blocks, root, rows)
        return piece.T @ piece

    small = height * width <= BLOCK
    return gram_of(slice(None)) if small else sum_over_rows(gram_of, height, width)


def sum_over_rows(gram_of: Any, height: int, width: int) -> np.ndarray:
    """The sum of a width × width matrix over blocks of rows."""
    # Each piece is long enough to outweigh adding up its result, and few results are held at once.
    step = max(BLOCK // width, min(4 * width, max(width, height // 4)), 1)
    pieces = [slice(start, start + step) for start in range(0, height, step)]
    if width > 1500:
        with ONE_BLAS_THREAD.lifted(height * width**2):
            return reduce(np.add, map(gram_of, pieces))
    batch_size = max(4, 10**7 // width**2)
    batches = (pieces[start : start + batch_size] for start in range(0, len(pieces), batch_size))
    return reduce(np.add, (gram for batch in batches for gram in in_parallel(gram_of, batch)))


def equal(left: Storage, right: Storage) -> bool:
    """Whether two blocks hold the same entries."""
    if left is right:
        return True
    if left.shape != right.shape or is_sparse(left) != is_sparse(right):
        return False
    if is_sparse(left):
        return (left != right).nnz == 0
    return np.array_equal(left[:1], right[:1]) and np.array_equal(left, right)
