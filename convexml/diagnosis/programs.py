"""The programs that look for evidence. What they return is checked by the caller."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.sparse.linalg import lsqr

from convexml.linalg.equilibration import equilibrate, largest_entries
from convexml.linalg.operators import Matrix, spaced
from convexml.runtime.interrupts import interruptible
from convexml.solvers.protocol import Task

ROUNDING = 1e-13
"""A sum this small, against the sizes of what it adds up, is zero."""

CLEAR = 1e-10
"""A sum this large, against the same, is not."""

TOLERANCE = 1e-9
"""What the solvers are asked for, on data of size 1."""

FAR = 1e6
"""A row with this much slack is set aside, since its rounding would come near `TOLERANCE`."""


class UndecidedError(Exception):
    """A search ran out of time, or found nothing that passed its check."""


class Vertex(NamedTuple):
    """A basic optimal solution `x`, and the nonnegative multiplier of each row."""

    x: np.ndarray
    multipliers: np.ndarray


def rows_of(matrix: Matrix, columns: np.ndarray | None = None) -> sp.csr_array:
    """A term's matrix, or some of its columns, written out."""
    return sp.csr_array(matrix.explicit(np.arange(matrix.width) if columns is None else columns))


def equilibrated(
    A: sp.csr_array, groups: np.ndarray | None = None
) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """RAC, in which the largest entry of each row or group is near 1, and the diagonals R and C."""
    # A few sweeps remove the units. On a chain such as xₖ₊₁ ≥ 2xₖ, many would overflow.
    columns = equilibrate(A, groups, geometric=True, sweeps=7)[1]
    # Powers of two scale without rounding, so that ties in the data stay ties.
    A, columns = A.copy(), np.exp2(np.log2(columns).round())
    A.eliminate_zeros()
    A.data *= columns[A.indices]
    rows = np.exp2(-np.frexp(largest_entries(A, groups))[1])
    A.data *= rows.repeat(np.diff(A.indptr))
    return A, rows, columns


def orthonormal(G: sp.csr_array, task: Task) -> np.ndarray | None:
    """Coordinates that bring out what nearly equal columns hide, if there are such columns."""
    height, width = G.shape
    if height * width > max(2e7, 4 * G.nnz) or width > 1000 or task.seconds_left <= 0:
        return None
    _, values, vectors = np.linalg.svd(np.linalg.qr(G.toarray(), mode="r"), False)
    seen = values > ROUNDING * values[0]
    if not seen.any() or values[seen][-1] > 1e-5 * values[0]:
        return None
    return np.asarray(vectors[seen].T * (np.sqrt(height) / values[seen]))


def vertex(
    cost: np.ndarray, A: sp.csr_array, b: np.ndarray, bounds: Any, task: Task
) -> Vertex | None:
    """minimize costᵀx subject to Ax ≤ b and the bounds; None if HiGHS finds no such x.

    The bounds alone must keep the cost finite. Rows join the program as they are violated.
    """
    height, batch = A.shape[0], max(2 * A.shape[1], 200)
    used = np.zeros(height, bool)
    used[spaced(height, 2 * batch)] = True
    used[-1] = True
    used = (used & (b < FAR)) | (np.arange(height) == b.argmin())
    while (seconds := task.seconds_left) > 0:
        rows = np.flatnonzero(used)
        options = {"time_limit": seconds, "primal_feasibility_tolerance": TOLERANCE}
        options["dual_feasibility_tolerance"] = TOLERANCE
        program = partial(linprog, cost, A[rows], b[rows], bounds=bounds, options=options)
        found = interruptible(partial(program, method="highs-ds"))
        if found.status == 2:
            return None
        if found.status != 0:
            break
        excess = A @ found.x - b - ROUNDING * (abs(A) @ np.abs(found.x))
        broken = np.flatnonzero((excess > 0) & ~used)
        if not len(broken):
            multipliers = np.zeros(height)
            multipliers[rows] = np.maximum(-found.ineqlin.marginals, 0)
            return Vertex(found.x, multipliers)
        used[broken[np.argsort(-excess[broken])[:batch]]] = True
    raise UndecidedError


def shortest(weights: np.ndarray, A: sp.csr_array, b: np.ndarray, task: Task) -> np.ndarray | None:
    """minimize Σ weights·|x| subject to Ax ≤ b; None if HiGHS finds no such x."""
    found = vertex(np.tile(weights, 2), sp.hstack([A, -A], format="csr"), b, (0, None), task)
    return None if found is None else np.subtract(*np.split(found.x, 2))


def least_violation(A: sp.csr_array, r: np.ndarray, task: Task) -> Vertex:
    """A short x and basic multipliers for: minimize t ≥ 0 subject to Ax + r ≤ t · (r > 0)."""
    width, broken = A.shape[1], 1.0 * (r > 0)
    rows = sp.hstack([A, sp.csr_array(-broken[:, None])], format="csr")
    bounds = [(None, None)] * width + [(0, None)]
    if (found := vertex(np.eye(1, width + 1, width)[0], rows, -r, bounds, task)) is None:
        raise UndecidedError
    # A vertex may lie on far bounds, where rounding would excuse a real violation, so it is
    # shortened. That program has no interior and may fail, but the multipliers still stand.
    with suppress(UndecidedError):
        if (x := shortest(np.ones(width), A, found.x[-1] * broken - r, task)) is not None:
            return Vertex(x, found.multipliers)
    return Vertex(found.x[:-1], found.multipliers)


def least_quadratic(
    linear: tuple[sp.csr_array, np.ndarray, np.ndarray],
    grouped: tuple[sp.csr_array, np.ndarray],
    coefficients: tuple[np.ndarray, np.ndarray, np.ndarray],
    task: Task,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """minimize t subject to Gx ≤ h, and to ½κ‖v‖² + uᵀv + e ≤ t for each group v of rows of Ax.

    The arguments are (G, h, which rows are equations), (A, groups) and (κ, u, e). Returns x and
    the multipliers of the rows of G and of A. t stops once it is as far below 0 as it was above.
    """
    (G, h, equal), (A, groups), (kappa, u, e) = linear, grouped, coefficients
    count, each = len(e), np.arange(len(e))
    # With p = t − uᵀv − e and any m > 0, the condition is ‖(p − m, √(2κm) v)‖ ≤ p + m.
    m = np.maximum(kappa, np.abs(e))
    root = np.sqrt(2 * kappa * m)[groups]
    along = sp.csr_array((u, (groups, np.arange(len(u)))), (count, len(u))) @ A
    down = sp.csr_array(-np.ones((count, 1)))
    blocks = [[G, None], [None, down[[0]]], [along, down], [along, down], [A * root[:, None], None]]
    M, b = sp.block_array(blocks, format="csr"), np.r_[h, e.max(), m - e, -m - e, 0 * u]
    order = np.argsort(np.r_[-1 - equal, -1, each, each, groups], kind="stable")
    cones = [clarabel.ZeroConeT(equal.sum()), clarabel.NonnegativeConeT((~equal).sum() + 1)]
    cones += [clarabel.SecondOrderConeT(size + 2) for size in np.bincount(groups)]
    settings, width = clarabel.DefaultSettings(), M.shape[1]
    settings.verbose, settings.time_limit, settings.max_threads = False, task.seconds_left, 1
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = TOLERANCE * e.max()
    data = sp.csc_array((width, width)), np.eye(1, width, width - 1)[0], M[order].tocsc(), b[order]
    found = clarabel.DefaultSolver(*data, cones, settings).solve()
    x, y = np.array(found.x), np.array(found.z)[np.argsort(order)]
    if task.seconds_left <= 0 or not np.isfinite(x.sum() + y.sum()):
        raise UndecidedError
    rows, _, first, second, rest = np.split(y, np.cumsum([len(h), 1, count, count]))
    return x[:-1], rows, u * (first + second)[groups] + root * rest


def without_dust(x: np.ndarray, fraction: float = 1e-12) -> np.ndarray:
    """x with zeros for the entries that are only a solver's error, a `fraction` of the largest."""
    return np.where(np.abs(x) > fraction * np.abs(x).max(initial=0), x, 0.0)


def onto_null_space(A: sp.csr_array, x: np.ndarray) -> np.ndarray:
    """x with the least relative change of its entries that makes Ax = 0."""
    x, support = x.copy(), np.flatnonzero(x)
    block = sp.csr_array(A[:, support] * x[support])
    sizes = abs(block).sum(axis=1)
    block = sp.csr_array(block[np.flatnonzero(sizes)] / sizes[sizes > 0, None])
    if block.shape[0] * block.shape[1] > 4e6:
        change = lsqr(block, block.sum(axis=1), atol=CLEAR, btol=CLEAR)[0]
    else:
        change = np.linalg.lstsq(block.toarray(), block.sum(axis=1), ROUNDING)[0]
    x[support] *= np.where(np.abs(1 - change) > TOLERANCE, 1 - change, 0)
    return x
