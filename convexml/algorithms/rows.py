"""Operations on the rows of a matrix, dense or sparse."""

import numpy as np
import scipy.sparse as sp

from convexml.inputs.tables import Matrix
from convexml.runtime.threads import in_parallel, slices

EPS = float(np.finfo(float).eps)


def width(X: Matrix) -> int:
    """The entries stored for an average row."""
    return max(1, X.size // X.shape[0])


def squares(X: Matrix) -> np.ndarray:
    """‖x‖² for each row."""
    return (X * X).sum(axis=1) if sp.issparse(X) else np.einsum("ij,ij->i", X, X)


def shifted(X: Matrix, anchor: np.ndarray) -> Matrix:
    """x − anchor for each row. A sparse X fills only the columns where the anchor is not zero."""
    if sp.issparse(X):
        return X - sp.csr_array(anchor[None])[np.zeros(X.shape[0], dtype=int)]
    return np.subtract(X, anchor, order="C")


def group_sums(X: Matrix, groups: np.ndarray, s: np.ndarray, count: int) -> Matrix:
    """Σ s x over the rows of each group."""
    return sp.csc_array((s, groups, np.arange(len(s) + 1)), shape=(count, len(s))) @ X


def fingerprints(X: Matrix) -> np.ndarray:
    """A hash of each row's values. Sorting by it gives an order that ignores the given one."""
    odd = np.random.default_rng(0).integers(2**64, size=X.shape[1], dtype=np.uint64) | 1

    def mixed(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        # Adding zero turns −0 into 0, whose hash is zero, like that of an entry that is not stored.
        bits = (values + 0.0).view(np.uint64)
        bits = (bits ^ (bits >> 32)) * factors
        return bits ^ (bits >> 29)

    if sp.issparse(X):
        running = np.zeros(X.nnz + 1, dtype=np.uint64)
        np.cumsum(mixed(X.data, odd[X.indices]), out=running[1:])
        return np.diff(running[X.indptr])
    blocks = slices(*X.shape)
    return np.concatenate(in_parallel(lambda rows: mixed(X[rows], odd).sum(axis=1), blocks))


def distinct(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """One position for each distinct row, in the order of their hashes, and each row's group."""
    _, first, groups = np.unique(fingerprints(X), return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[groups] != np.arange(len(groups)))
    for block in slices(len(copies), width(X)):
        rows = copies[block]
        # A row whose hash merely collides with another's is a group of its own.
        alone = rows[(X[rows] != X[first[groups[rows]]]).sum(axis=1) > 0]
        groups[alone], first = len(first) + np.arange(len(alone)), np.append(first, alone)
    return first, groups
