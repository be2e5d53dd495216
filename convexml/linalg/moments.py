"""Means and scatter matrices, accurate at any offset and in one pass over the data."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.inputs.tables import Matrix, dense
from convexml.linalg.storage import sum_over_rows
from convexml.runtime.memory import require_memory


@dataclass(frozen=True, eq=False)
class Moments:
    """The weight and mean of each group of rows, and the scatter Σ s (x − μ)(x − μ)ᵀ within them.

    A mean is held as `anchors + shifts`, so that the difference of two keeps all its digits.
    """

    totals: np.ndarray
    anchors: np.ndarray
    shifts: np.ndarray
    scatter: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return self.anchors + self.shifts

    def difference(self, i: int, j: int) -> np.ndarray:
        """μᵢ − μⱼ."""
        return (self.anchors[i] - self.anchors[j]) + (self.shifts[i] - self.shifts[j])


def moments(X: Matrix, groups: np.ndarray, weights: np.ndarray | None = None) -> Moments:
    """The moments of the rows of X, in groups that are numbered from 0 and all have weight.

    Rows are measured from a rough median of their group, which leaves too little of the mean to
    cancel, makes a constant column exactly zero, and keeps a sparse column sparse.
    """
    n, d = X.shape
    what = f"The scatter matrix of {d:,} features"
    require_memory(24 * d * d, what, "Select or project features first.")
    s = np.ones(n) if weights is None else weights
    totals = np.bincount(groups, s)
    anchors = np.array([rough_median(X, s * (groups == g)) for g in range(len(totals))])
    stored = sp.csr_array(anchors) if sp.issparse(X) else anchors
    numbers = np.arange(len(totals))[:, None]

    def add_up(rows: slice) -> np.ndarray:
        # A single anchor broadcasts, which saves gathering a copy of it for every row.
        own = stored if len(totals) == 1 and not sp.issparse(X) else stored[groups[rows]]
        D, root = X[rows] - own, np.sqrt(s[rows])
        if weights is not None:
            D = D * root[:, None]
        return np.vstack([dense(D.T @ D), (root * (groups[rows] == numbers)) @ D])

    total = add_up(slice(n)) if sp.issparse(X) else sum_over_rows(add_up, n, d)
    scatter, sums = total[:d], total[d:]
    shifts = sums / totals[:, None]
    scatter -= sums.T @ shifts
    return Moments(totals, anchors, shifts, (scatter + scatter.T) / 2)


def rough_median(X: Matrix, s: np.ndarray, count: int = 101) -> np.ndarray:
    """Each column's median over rows that are spaced evenly by weight."""
    cumulative = np.cumsum(s)
    rows = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
    return np.sort(dense(X[rows]), axis=0)[count // 2]
