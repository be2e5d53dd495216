"""Diagonal scalings that take the units out of the rows and columns of a sparse matrix.

Rows with the same nonnegative number in `groups` are scaled alike, as those of a cone must be.
A row whose number is negative is scaled alone, and so is every row if `groups` is None.
"""

import numpy as np
import scipy.sparse as sp


def equilibrate(
    A: sp.csr_array, groups: np.ndarray | None = None, *, geometric: bool = False, sweeps: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """The diagonals of R and C that give each row and column of RAC nonzeros of mean size 1.

    Unlike scaling by the largest entry, this has one fixed point, whatever the units were. The
    arithmetic mean ignores tiny entries, and the `geometric` one gives them an equal say. Rows and
    columns are scaled in turn, `sweeps` times at most. An empty one keeps the scale 1.

    >>> A = np.array([[1e6, 1e3], [1e-3, 1e-6]])
    >>> rows, columns = equilibrate(sp.csr_array(A))
    >>> rows[:, None] * A * columns
    array([[1., 1.],
           [1., 1.]])
    """
    sizes, labels = abs(A), _labels(A, groups)
    sizes.eliminate_zeros()
    members = sp.csr_array(
        (np.ones(len(labels)), (labels, np.arange(len(labels)))),
        (labels.max(initial=0) + 1, len(labels)),
    )
    pattern = members @ sizes.sign()
    if geometric:
        sizes.data = np.log2(sizes.data)
    totals = members @ sizes
    by_row = totals, pattern, pattern.sum(axis=1)
    by_column = totals.T, pattern.T, pattern.sum(axis=0)
    inverse_mean = _inverse_geometric_mean if geometric else _inverse_mean
    rows = np.ones(members.shape[0])
    columns = inverse_mean(*by_column, rows) if geometric else np.ones(A.shape[1])
    for _ in range(sweeps):
        rows = inverse_mean(*by_row, columns)
        before, columns = columns, inverse_mean(*by_column, rows)
        # A scale need only be of the right size, so three digits are plenty.
        if np.abs(np.log(columns / before)).max(initial=0) < 1e-3:
            break
    return rows[labels], columns


def largest_entries(A: sp.csr_array, groups: np.ndarray | None = None) -> np.ndarray:
    """For each row, the largest size of an entry in its group: the scale if columns must stay."""
    labels = _labels(A, groups)
    largest = np.zeros(labels.max(initial=0) + 1)
    np.maximum.at(largest, labels, abs(A).max(axis=1).toarray().ravel())
    return np.asarray(largest[labels])


def _labels(A: sp.csr_array, groups: np.ndarray | None) -> np.ndarray:
    own = np.arange(A.shape[0])
    return own if groups is None else np.where(groups < 0, own, len(own) + groups)


def _inverse_mean(
    sizes: sp.csr_array, pattern: sp.csr_array, counts: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    totals = sizes @ scales
    return np.asarray(np.maximum(counts, 1) / np.where(totals > 0, totals, 1))


def _inverse_geometric_mean(
    logs: sp.csr_array, pattern: sp.csr_array, counts: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    totals = logs.sum(axis=1) + pattern @ np.log2(scales)
    return np.asarray(np.exp2(-totals / np.maximum(counts, 1)))
