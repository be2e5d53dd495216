"""Find out whether the optimum is only approached through a Euclidean norm, as in ‖(x, 1)‖ − x.

That takes a direction d of slope zero which moves a norm's argument r along some unit vector u.
Far along d the norm tends to uᵀr from above, and it equals that only if r is parallel to u. So the
optimum is reached exactly if the problem with uᵀr in place of ‖r‖ has such a minimiser.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from convexml.certificate.attainment import has_norms, spread
from convexml.diagnosis.programs import ROUNDING, UndecidedError, rows_of
from convexml.diagnosis.recession import Recession, RecessionDirection
from convexml.functions import Piecewise
from convexml.functions.norms import Norms
from convexml.linalg.operators import Selection, design
from convexml.solvers.auxiliary import certified
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term

_SHRINK = 1e-12
"""A slope within this fraction of a norm's own counts as zero: a few thousand roundings."""

_ANGLE = 1e-4
"""The error of u. An angle θ costs θ²/2 of slope, so it is below √(2 · _SHRINK / _SHARE)."""

_SHARE = 1e-3
"""A norm that d raises by less than this fraction of the most counts as standing still."""

_AGREEMENT = 1e-3
"""Two solves agree to √tol or better, and the errors of two solves do not."""


def find_asymptote(structure: Structure, task: Task) -> RecessionDirection | None:
    """For a bounded problem, a direction in which it nears a limit that it never reaches."""
    if not has_norms(structure):
        return None
    if (d := Recession(structure).descent(task, margin=4.0, shrink=_SHRINK)) is None:
        return None
    losses = [term for term in structure.terms if term.function.asymptotic]
    if any(spread(t, d) > _ANGLE * t.matrix.row_norms(np.abs(d)).max() for t in losses):
        return RecessionDirection(d, "norm")
    rest, moved = _split(structure, d)
    start = lsqr(rows_of(moved.matrix), -moved.offset, atol=ROUNDING, btol=ROUNDING)[0]
    # Small lengths bring out small offsets, and large ones small slopes.
    size, solved = np.abs(moved.offset).max() or 1.0, False
    for length in size * np.logspace(4, -12, 5):
        with suppress(UndecidedError):
            z, across = _across(rest, moved, d, length, start, task)
            solved = True
            # That part of r is unique, so if it is real, a solve centred on z finds it again.
            if across.any():
                error = _across(rest, moved, d, length, z, task)[1] - across
                if np.linalg.norm(error) < _AGREEMENT * np.linalg.norm(across):
                    return RecessionDirection(d, "norm")
    if not solved:
        raise UndecidedError
    return None


def _split(structure: Structure, d: np.ndarray) -> tuple[Structure, Term]:
    """The problem far along d less the norms that d moves, and those as one term of weights 1."""
    slopes = {term: term.function.slopes(term.height) for term in structure.terms}
    pairs = [(t, Norms(f.radii, f.groups)) for t, f in slopes.items() if f.radii is not None]
    norms = pairs[0][1].joined([f for _, f in pairs])
    weight = norms.weight[norms.groups]
    A = sp.csr_array(sp.vstack([rows_of(t.matrix) for t, _ in pairs]) * weight[:, None])
    c, rises = weight * np.concatenate([t.offset for t, _ in pairs]), norms.lengths(A @ d)

    def term(chosen: np.ndarray) -> Term:
        rows = np.flatnonzero(chosen[norms.groups])
        groups = np.unique(norms.groups[rows], return_inverse=True)[1]
        return Term(Norms(np.ones(chosen.sum()), groups), design(A[rows], len(d)), c[rows])

    moved = rises >= _SHARE * rises.max()
    far = term(moved)
    # An entry of d is known as well as the norms see it, and otherwise not even in sign.
    seen = np.sqrt(far.matrix.column_squares(np.ones(far.height)))
    error = np.divide(10 * _ANGLE * rises.max(), seen, out=2 * np.abs(d), where=seen > 0)
    kept, linear = [] if moved.all() else [term(~moved)], structure.linear.copy()
    for other in structure.terms:
        if f := other.function.pieces:
            # A row that d moves ends up past its breakpoints, where it is linear.
            move = other.matrix.matvec(d)
            slope = np.where(move > 0, f.hi, f.lo)
            past = (np.abs(move) > other.matrix.row_norms(error)) & np.isfinite(slope)
            linear += other.matrix.rmatvec(np.where(past, slope, 0))
            kept += [] if past.all() else [other.take(np.flatnonzero(~past))]
        elif slopes[other].radii is None:
            kept.append(other)
    return Structure(kept, linear), far


def _across(
    rest: Structure, moved: Term, d: np.ndarray, length: float, start: np.ndarray, task: Task
) -> tuple[np.ndarray, np.ndarray]:
    """A minimiser when ‖r‖ becomes min |t| + ‖r − tu‖² / (2 · length), and r's clear part across u.

    Whatever the length, there is such a part exactly if the optimum is not reached.
    """
    norms, A, width = moved.function.slopes(moved.height), rows_of(moved.matrix), rest.width
    count, rows, along = norms.groups.max() + 1, np.arange(moved.height), A @ d
    U = sp.csr_array((moved.function.gradient(along), (rows, norms.groups)), (len(rows), count))
    wider, ones, r = width + count, np.ones(count), moved.residual(start)
    squares = Piecewise.of(-np.inf, np.inf, length, np.ones(len(rows)))
    # The steeper slope keeps the error of u from making this problem unbounded.
    sizes = Piecewise.of(-1, 1, 0, (1 + _SHRINK / _SHARE) * ones)
    terms = [
        *(Term(t.function, replace(t.matrix, width=wider), t.residual(start)) for t in rest.terms),
        Term(squares, design(sp.hstack([A, -U], format="csr"), wider), r - U @ (r @ U)),
        Term(sizes, Selection(np.arange(width, wider), ones, wider), r @ U),
    ]
    with np.errstate(all="ignore"):
        if (found := certified(Structure(terms, np.r_[rest.linear, 0 * ones]), task)) is None:
            raise UndecidedError
    z = start + found[0][:width]
    r = moved.residual(z)
    across, nearest = r - U @ (r @ U), r - along * (r @ along) / (along @ along)
    noise = ROUNDING * norms.lengths(abs(A) @ np.abs(z) + np.abs(moved.offset))
    clear = norms.lengths(across) > _ANGLE * (length + np.linalg.norm(nearest)) + noise
    return z, across * clear[norms.groups]
