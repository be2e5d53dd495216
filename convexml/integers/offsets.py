"""Take common offsets, such as that of timestamps, out of an integer program's coefficients.

Numbers that share their leading digits differ by less than a solver's tolerance, and no scaling
changes that. The solver takes them for equal, and may cut off the optimum.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from convexml.integers.program import ROUNDING, Program, Rows
from convexml.integers.scaling import LARGE, NEAR, NEGLIGIBLE


def without_offsets(program: Program) -> tuple[Program, sp.csr_array]:
    """An equivalent program in u, and the matrix that gives x from u. Integers stay as they are."""
    program, lift = _centred(_reduced(program))
    program = _counted(program)
    lift.resize((lift.shape[0], len(program.integer)))
    return program, lift


def has_offset(program: Program) -> bool:
    """Whether an offset is left on the variables that the box does not fix."""
    A = program.cone.A
    if A[program.counts :][:, program.free_counts].nnz:
        return True
    # Down the column of a boolean, numbers that are close are big-Ms.
    lines = A[:, program.free | ~program.integer], sp.csr_array(A[:, ~program.binary].T)
    return any(_crowded(part, 1 / LARGE).any() for part in lines)


def _crowded(A: sp.csr_array, close: float) -> np.ndarray:
    """The rows whose magnitudes are within `close` of each other more often than by chance.

    Of k magnitudes, some two have a relative gap below g with a chance of about k²g. The product
    of these chances must be below one in `NEAR` for the whole matrix.
    """
    rows = Rows(A, np.zeros(A.shape[0]))
    sizes = np.abs(A.data)[np.lexsort((np.abs(A.data), rows.row))]
    step = np.diff(sizes, prepend=0.0) * (np.diff(rows.row, prepend=-1) == 0)
    # The last digits of a computed number are its rounding, and those of a whole one are data.
    distinct = step > np.where(step < 1 / NEAR, NEGLIGIBLE * sizes, 0.0)
    gap = np.where(distinct, step / sizes, 1.0)
    chance = np.where(gap < close, gap * (1 + rows.sum(distinct))[rows.row] ** 2, 1.0)
    return rows.sum(np.log(np.minimum(chance, 1.0))) < -np.log(NEAR * max(len(rows.b), 1))


def _multiples(A: sp.csr_array, targets: np.ndarray, pivots: np.ndarray) -> sp.csr_array:
    """M, such that each target row of A − MA has lost the offsets that pivot rows account for.

    A multiple of a pivot is taken where it cancels three digits of most entries that it touches,
    and none of the others is lost in its rounding.
    """
    M = sp.lil_array((A.shape[0],) * 2)
    pattern, lengths = sp.csr_array(A != 0).astype(float), np.diff(A.indptr)
    pivots = pivots & (lengths > 1)
    for i in np.flatnonzero(targets):
        row = A[[i]].toarray().ravel()
        shared = np.flatnonzero(pivots & (2 * (pattern @ (row != 0)) > lengths))
        # A pivot with an offset of its own is the last resort.
        for k in shared[np.argsort(targets[shared], kind="stable")]:
            # A pivot that has been changed, or is changed by itself, could lose an equation.
            if k == i or M.rows[k]:
                continue
            at, pivot = (part[A.indptr[k] : A.indptr[k + 1]] for part in (A.indices, A.data))
            multiple = np.sort(row[at] / pivot)[len(at) // 2]
            left = row[at] - multiple * pivot
            lost = np.abs(left + multiple * pivot - row[at]) > ROUNDING * np.abs(row[at])
            shrunk = NEAR * np.abs(left) < np.abs(row[at])
            if 2 * shrunk.sum() > len(at) and not lost.any():
                row[at], M[i, k] = left, multiple
    return sp.csr_array(M)


def _stacked(program: Program) -> tuple[sp.csr_array, np.ndarray]:
    """A and b with a last row, whose b − Ax is minus the linear part of the objective."""
    cone = program.cone
    A = sp.vstack([cone.A, sp.csr_array(cone.c[None])], format="csr")
    return A, np.r_[cone.b, -program.offset]


def _unstacked(program: Program, A: sp.csr_array, b: np.ndarray) -> Program:
    cone = replace(program.cone, A=A[:-1], b=b[:-1], c=A[[-1]].toarray().ravel())
    return replace(program, cone=cone, offset=-float(b[-1]))


def _reduced(program: Program) -> Program:
    """Subtract multiples of the equations, such as Σx = 1, from the other rows and the cost."""
    A, b = _stacked(program)
    cones = program.cone.cones
    targets, costs = _crowded(A, 1 / NEAR), np.abs(program.cone.c[program.cone.c != 0])
    targets[-1] |= costs.max(initial=0) > LARGE * costs.min(initial=np.inf)
    if not targets.any() or not (M := _multiples(A, targets, np.arange(len(b)) < cones.zero)).nnz:
        return program
    # A row of integers holds to the rounding of its terms as written, unless they are whole.
    rows = Rows(A, b)
    rounded = (rows.sum(A.data % 1 != 0) > 0) | (b % 1 != 0)
    rounded &= (rows.sum(~program.integer[rows.column]) == 0) & np.r_[cones.inequalities, False]
    slack = ROUNDING / 4 * (abs(M) @ np.abs(b)) * rounded
    # This is exact where the pivots' entries are powers of two.
    return _unstacked(program, A - M @ A, b - M @ b + slack)


def _centred(program: Program) -> tuple[Program, sp.csr_array]:
    """Subtract multiples of continuous columns, such as an intercept's, from the other columns."""
    cone, lift = program.cone, sp.eye_array(len(program.integer), format="csr")
    columns = sp.csr_array(cone.A.T)
    targets = _crowded(columns, 1 / NEAR) & (program.hi - program.lo > 1)
    # A pivot's variable changes its meaning, so it may have no box, and P would lose digits.
    pivots = ~program.integer & (cone.P.diagonal() == 0)
    if not targets.any() or not (M := _multiples(columns, targets, pivots)).nnz:
        return program, lift
    cone = replace(cone, A=sp.csr_array((columns - M @ columns).T), c=cone.c - M @ cone.c)
    return replace(program, cone=cone), sp.csr_array(lift - M.T)


def _counted(program: Program) -> Program:
    """Write Σ(T + dⱼ)xⱼ over integers as Tk + Σdⱼxⱼ, with a new integer k = Σxⱼ to branch on."""
    A, b = _stacked(program)
    counts: dict[tuple[int, ...], int] = {}
    offsets = []
    for i in np.flatnonzero(_crowded(A, 1 / LARGE)):
        at, a = (part[A.indptr[i] : A.indptr[i + 1]] for part in (A.indices, A.data))
        order = np.flatnonzero(program.integer[at])
        order = order[np.argsort(a[order])]
        apart = NEAR * np.diff(a[order]) > np.abs(a[order][1:])
        for group in np.split(order, np.flatnonzero(apart) + 1):
            if len(group) and a[group[0]] < a[group[-1]]:
                k = counts.setdefault(tuple(np.sort(at[group])), len(counts))
                offsets.append((a[group[0]], i, k))
    if not (new := len(counts)):
        return program
    members = sp.lil_array((new, A.shape[1]))
    for columns, k in counts.items():
        members[k, list(columns)] = 1.0
    sizes, rows, places = zip(*offsets, strict=True)
    T = sp.csr_array((sizes, (rows, places)), shape=(len(b), new))
    A = sp.block_array([[members, -sp.eye_array(new)], [A - T @ members, T]], format="csr")
    A.eliminate_zeros()
    cone, ones = program.cone, np.ones(new, bool)
    P = sp.block_diag([cone.P, sp.csr_array((new, new))], format="csr")
    cone = replace(cone, P=P, cones=replace(cone.cones, zero=cone.cones.zero + new))
    box = np.r_[program.lo, -np.inf * ones], np.r_[program.hi, np.inf * ones]
    wider = Program(cone, 0.0, np.r_[program.integer, ones], *box, counts=new)
    return _unstacked(wider, A, np.r_[np.zeros(new), b])
