"""A nonsmooth loss with a ridge penalty: ascent on the dual, one row at a time."""

import numpy as np
import scipy.sparse as sp

from convexml.linalg import storage
from convexml.linalg.operators import Design
from convexml.solvers.coordinate.loops import sweep_rows
from convexml.solvers.coordinate.subproblem import unsigned
from convexml.solvers.progress import Progress
from convexml.solvers.separable import Separable
from convexml.structure import Structure, Term

_SMALL = 3000
_RUN = 8


def ascend_rows(
    structure: Structure, term: Term, aim: float, max_iter: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The minimiser, the loss's multipliers, and whether they were reached.

    A variable with no penalty, such as an intercept, gets one that is centred anew on each sweep.
    That is the method of multipliers on the dual's equation.
    """
    own, f, matrix = Separable.of(structure), term.function.pieces, term.matrix
    assert f is not None and isinstance(matrix, Design)
    square, slope = own.square[matrix.columns], own.slope[matrix.columns]
    unpenalised, norms = np.flatnonzero(square == 0), matrix.norms[matrix.columns]
    # In units where every penalty is ½z², the loop has one array fewer to reach into.
    unit, B = np.where(square > 0, square, np.inf) ** -0.5, sp.csr_array(matrix.blocks[0])
    share = np.sqrt(0.1 * (norms**2 @ unit**2 or 1.0))
    unit[unpenalised] = share / np.where(norms > 0, norms, np.inf)[unpenalised]
    B = sp.csr_array((B.data * unit[B.indices], B.indices, B.indptr), B.shape)
    dense = np.hstack([np.zeros((term.height, 0)), *map(storage.to_dense, matrix.blocks[1:])])
    dense *= unit[B.shape[1] :]
    row_norms = matrix.row_norms(np.bincount(matrix.columns, unit, matrix.width))
    curvature = row_norms**2 + f.m + 1e-300
    a = term.function.clip(np.zeros(term.height))
    rows = np.column_stack([matrix.scale, term.offset, f.lo, f.hi, f.m, curvature, a, dense])
    local = -unit * (matrix.rmatvec(a)[matrix.columns] + slope)
    centre = np.zeros(len(unpenalised))
    z = -own.slope / np.where(own.square > 0, own.square, np.inf)
    arrays = unsigned(B.indptr), unsigned(B.indices), B.data
    sweep, random = sweep_rows.unless(B.nnz <= _SMALL), np.random.default_rng(0)
    order, patience, target, solved = np.arange(term.height), np.inf, np.inf, False
    for count in range(max_iter):
        # A shuffle takes a quarter as long as a sweep, and two sweeps in one order gain as much.
        order = order if count % 2 else _shuffled(order, random)
        kept, steepest, gap = sweep(arrays, rows, order, local, patience)
        order, patience = order[:kept], 2 * steepest
        drift = local[unpenalised] - centre
        centre, local[unpenalised] = local[unpenalised], local[unpenalised] + drift
        if progress.out_of_time:
            break
        if gap <= target or count % 200 == 0:
            z[matrix.columns] = unit * local
            residuals = structure.residuals(z)
            value, size = structure.measure(z, residuals)
            r, a = residuals[structure.terms.index(term)], rows[:, 6]
            whole = term.function.gap(r, a, 1e-15 * np.abs(r)).sum() + drift @ drift
            progress.record(value, whole / (size + 1e-300))
            if solved := whole <= aim * size:
                break
            target = max(0.03 * whole, 0.5 * aim * size)
            excess = r - f.m * a
            shrunk = ((a == f.lo) & (excess < -patience)) | ((a == f.hi) & (excess > patience))
            order = np.flatnonzero(~shrunk)
    z[matrix.columns] = unit * local
    return z, rows[:, 6].copy(), solved


def _shuffled(order: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Short runs of neighbouring rows, in random order. Memory is far faster when read in runs."""
    if len(order) < 20_000:
        return random.permutation(order)
    order = np.roll(np.sort(order), random.integers(_RUN))
    whole = len(order) // _RUN * _RUN
    runs = order[:whole].reshape(-1, _RUN)
    return np.concatenate([runs[random.permutation(len(runs))].ravel(), order[whole:]])
