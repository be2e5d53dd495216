"""Linear programs with far more rows than matter. What they return is checked by the caller."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.sparse.linalg import lsqr

from convexml.interrupts import interruptible
from convexml.solvers.protocol import Task
from convexml.structure import Matrix
from convexml.structure.matrices import spaced

ROUNDING = 1e-13
"""A sum this small, against the sizes of what it adds up, is zero."""

CLEAR = 1e-10
"""A sum this large, against the same, is not."""


class UndecidedError(Exception):
    """A search ran out of time, or found nothing that passed its check."""


@dataclass
class Vertex:
    """A basic optimal solution `x`, and the nonnegative multiplier of each row."""

    x: np.ndarray
    prices: np.ndarray


def rows_of(matrix: Matrix, columns: np.ndarray | None = None) -> sp.csr_array:
    """A term's matrix, or some of its columns, written out."""
    return sp.csr_array(matrix.explicit(np.arange(matrix.width) if columns is None else columns))


def balanced(A: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
    """RAC and the diagonal of C, for positive diagonals that bring the entries near 1 in size."""
    A = A.copy()
    A.eliminate_zeros()
    logs = sp.csr_array((np.log2(np.abs(A.data)), A.indices, A.indptr), A.shape)
    held = sp.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
    totals = logs.sum(axis=0), logs.sum(axis=1)
    counts = np.maximum(held.sum(axis=0), 1), np.maximum(held.sum(axis=1), 1)
    rows = np.zeros(A.shape[0])
    for _ in range(4):
        columns = -(totals[0] + held.T @ rows) / counts[0]
        rows = -(totals[1] + held @ columns) / counts[1]
    # Powers of two scale without rounding, so that ties in the data stay ties.
    scale = np.exp2(columns.round())
    A.data *= scale[A.indices]
    sizes = np.exp2(np.frexp(abs(A).max(axis=1).toarray().ravel())[1])
    A.data /= sizes.repeat(np.diff(A.indptr))
    return A, scale


def orthonormal(G: sp.csr_array, task: Task) -> np.ndarray | None:
    """Coordinates that bring out what nearly equal columns hide, if there are such columns."""
    height, width = G.shape
    if height * width > 2e7 or width > 1000 or task.seconds_left <= 0:
        return None
    _, values, vectors = np.linalg.svd(np.linalg.qr(G.toarray(), mode="r"), False)
    seen = values > ROUNDING * values[0]
    if not seen.any() or values[seen][-1] > 1e-5 * values[0]:
        return None
    return np.asarray(vectors[seen].T * (np.sqrt(height) / values[seen]))


def lowest(
    cost: np.ndarray, A: sp.csr_array, b: np.ndarray, bounds: np.ndarray, task: Task
) -> Vertex | None:
    """minimize costᵀx subject to Ax ≤ b and the bounds; None if HiGHS finds no such x.

    The bounds alone must keep the cost finite. Rows join the program as they are violated.
    """
    height, batch = A.shape[0], max(2 * A.shape[1], 200)
    used = np.zeros(height, bool)
    used[spaced(height, 2 * batch)] = True
    used[-1] = True
    while (seconds := task.seconds_left) > 0:
        rows = np.flatnonzero(used)
        options = {"time_limit": seconds, "primal_feasibility_tolerance": 1e-9}
        options["dual_feasibility_tolerance"] = 1e-9
        program = partial(linprog, cost, A[rows], b[rows], bounds=bounds, options=options)
        found = interruptible(partial(program, method="highs-ds"))
        if found.status == 2:
            return None
        if found.status != 0:
            break
        excess = A @ found.x - b - ROUNDING * (abs(A) @ np.abs(found.x))
        broken = np.flatnonzero((excess > 0) & ~used)
        if not len(broken):
            prices = np.zeros(height)
            prices[rows] = np.maximum(-found.ineqlin.marginals, 0)
            return Vertex(found.x, prices)
        used[broken[np.argsort(-excess[broken])[:batch]]] = True
    raise UndecidedError


def without_dust(x: np.ndarray) -> np.ndarray:
    """x with zeros in place of the entries that are only a solver's rounding."""
    return np.where(np.abs(x) > 1e-12 * np.abs(x).max(initial=0), x, 0.0)


def onto_null_space(A: sp.csr_array, x: np.ndarray) -> np.ndarray:
    """The point nearest to x at which Ax = 0, and which is zero wherever x is."""
    x, support = x.copy(), np.flatnonzero(x)
    block = A[:, support]
    block = block[np.flatnonzero(np.diff(block.indptr))]
    if block.shape[0] * block.shape[1] > 4e6:
        x[support] -= lsqr(block, block @ x[support], atol=1e-10, btol=1e-10)[0]
    elif block.nnz:
        x[support] -= np.linalg.lstsq(block.toarray(), block @ x[support], 1e-12)[0]
    return without_dust(x)
