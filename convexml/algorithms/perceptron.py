"""Rosenblatt's rule: wherever t(xᵀw + b) ≤ 0, add tx to w and t to b."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.algorithms.rows import EPS
from convexml.inputs.tables import Matrix, dense
from convexml.runtime.jit import Compiled
from convexml.runtime.threads import BLOCK, slices

_SMALL = 20_000
"""Entries of X up to which a fit does not wait for the compiler."""

_JUDGED = 32
"""Iterates of each pass, at most, that are tried on all the rows."""


@Compiled
def _one_pass(
    starts: Any, columns: Any, values: Any, t: Any, rates: Any, order: Any, z: Any,
    bias: float, steps: Any, iterates: Any, stride: int,
) -> int:  # fmt: skip
    """One pass over a CSR matrix, which changes z = (w, b) and counts the updates.

    While there is space, each new z goes into `steps`, and every `stride`-th into `iterates`.
    """
    count = 0
    for i in order:
        score = 0.0
        for at in range(starts[i], starts[i + 1]):
            score += values[at] * z[columns[at]]
        if t[i] * (score + z[-1]) <= 0:
            step = t[i] * rates[i]
            for at in range(starts[i], starts[i + 1]):
                z[columns[at]] += step * values[at]
            z[-1] += step * bias
            if count % stride == 0 and count // stride < len(iterates):
                iterates[count // stride] = z
            if count < len(steps):
                steps[count] = z
            count += 1
    return count


class Run:
    """A run of the rule from zero, on labels t = ±1, with a step of `rates` for each row.

    Attributes:
        z: the current (w, b).
        best: the iterate with the least weight of errors among those that were tried.
        mistakes: the number of updates in each pass.
        steps: a megabyte of rows, of which the first hold z at the start and after each update.
    """

    def __init__(self, X: Matrix, t: np.ndarray, rates: np.ndarray, intercept: bool) -> None:
        self.X, self.t, self.rates, self.bias = X, t, rates, float(intercept)
        self.z = np.zeros(X.shape[1] + 1)
        self.best, self._least = self.z.copy(), np.inf
        self.mistakes: list[int] = []
        self.steps = np.zeros((1 + BLOCK // len(self.z), len(self.z)))

    def sweep(self, passes: int, shuffler: np.random.RandomState | None = None) -> bool:
        """Go on until a pass is clean or `passes` are done in all. Whether z then separates."""
        A, n = sp.csr_array(self.X), len(self.t)
        one_pass = _one_pass.unless(A.nnz + n <= _SMALL)
        # The interpreter reads lists several times faster than arrays.
        stored: Any = np.ndarray.tolist if one_pass is _one_pass.interpreted else np.asarray
        given = [stored(a) for a in (A.indptr, A.indices, A.data, self.t, self.rates)]
        iterates = np.empty((_JUDGED, len(self.z)))
        while len(self.mistakes) < passes and self.mistakes[-1:] != [0]:
            order = np.arange(n) if shuffler is None else shuffler.permutation(n)
            stride = 1 + sum(self.mistakes[-1:]) // _JUDGED
            z, unused = stored(self.z), self.steps[1 + sum(self.mistakes) :]
            count = one_pass(*given, stored(order), z, self.bias, unused, iterates, stride)
            self.z = np.asarray(z)
            self.mistakes.append(count)
            self._keep_best(np.vstack([iterates[: -(-count // stride)], self.z]))
        return self.separates(self.z)

    def separates(self, z: np.ndarray) -> bool:
        """Whether every row is strictly on its own side."""
        return bool((self.t * (self.X @ z[:-1] + z[-1]) > 0).all())

    def _keep_best(self, Z: np.ndarray) -> None:
        errors = np.zeros(len(Z))
        for rows in slices(len(self.t), len(Z)):
            scores = self.X[rows] @ Z[:, :-1].T + Z[:, -1]
            errors += self.rates[rows] @ (self.t[rows, None] * scores <= 0)
        if errors.min() < self._least:
            self.best, self._least = Z[errors.argmin()], errors.min()


def magnifier(
    X: Matrix, close: np.ndarray, intercept: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Coordinates that stretch the slab in which the `close` rows lie, if it is very thin.

    Gives the rows in them, and the matrix that takes a plane through their origin back to (w, b).
    Large data that is sparse or wide gives None, since the new coordinates are dense.
    """
    n, d = X.shape
    if not len(close) or max(n, d) * d > max(X.size, 8 * BLOCK):
        return None
    X = dense(X)
    origin = X[close[0]] * intercept
    scale = np.abs(X - origin).max(axis=0)
    scale[scale == 0] = 1
    A = np.column_stack([(X - origin) / scale, np.full(n, float(intercept))])
    _, singular, V = np.linalg.svd(A[close], full_matrices=False)
    thin = (singular > 4 * EPS * singular[0]) & (singular < 1e-6 * singular[0])
    if not thin.any():
        return None
    stretch = np.linalg.qr(V[thin].T, mode="complete").Q
    stretch[:, : thin.sum()] *= singular[0] / singular[thin]
    rows = A @ stretch
    w = stretch[:-1] / scale[:, None]
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    back = np.vstack([w, intercept * stretch[-1] - origin @ w])
    return rows / np.where(lengths > 0, lengths, 1), back
