"""Quadratics with equalities, by one factorisation."""

import numpy as np
from scipy.linalg import lapack

from convexml.errors import SolveError
from convexml.linalg import storage
from convexml.linalg.curvature import Form
from convexml.linalg.kkt.base import NO_ROWS, Factor, Pair
from convexml.linalg.kkt.inverse import cholesky
from convexml.linalg.operators import Design, Selection
from convexml.solvers.base import StructureSolver, unfactorable
from convexml.solvers.polish.active_set import polish_active_set
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Structure


class Direct(StructureSolver):
    """Cholesky with refinement where that is accurate, and orthogonal factors where it is not."""

    name = "direct"

    def unfit(self, structure: Structure) -> str | None:
        """It takes sums of squares and quadratic forms, subject to equalities."""
        if others := [t.function.name for t in structure.terms if not t.function.quadratic]:
            return f"it solves quadratics with equations, and this has {others[0]}"
        return unfactorable(structure)

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        self.options(task)
        if (answer := _in_the_span_of_a_kernel(structure)) is not None:
            return answer
        zeros = [np.zeros(term.height) for term in structure.terms]
        found = polish_active_set(structure, np.zeros(structure.width), zeros)
        if found is None:
            raise SolveError("direct overflowed")
        tied = not found.unique
        return Answer(found.z, found.multipliers, iterations=1, tied=tied, error=found.error)


def _in_the_span_of_a_kernel(structure: Structure) -> Answer | None:
    """Minimize Σ (Pz + c)² / 2m + ½λ zᵀPz, where the same P stands in both terms.

    P divides out of the optimality equations, which leaves (P + λm) z = −c. Their usual form
    would square P's condition number. Rows of P that the first term lacks get z = 0.
    """
    if len(structure.terms) != 2 or structure.linear.any():
        return None
    fit, form = sorted(structure.terms, key=lambda term: not term.function.squares)
    squares, A = fit.function.pieces, fit.matrix
    if squares is None or not fit.function.squares or form.function.separable:
        return None
    penalty = form.function.curvature(form.offset)
    assert isinstance(penalty, Form)
    plain = isinstance(form.matrix, Selection) and (form.matrix.scale == 1).all()
    if not (plain and isinstance(A, Design)) or form.offset.any() or len(A.blocks) > 1:
        return None
    P, block = penalty.P.dense(), storage.to_dense(A.blocks[0])
    rows = _rows_among(block, P) if np.array_equal(A.columns, form.matrix.columns) else None
    if rows is None:
        return None
    softness, target = penalty.factor * squares.m / A.scale**2, -fit.offset / A.scale
    system = P[np.ix_(rows, rows)]
    system.flat[:: len(rows) + 1] += softness
    L, failed = cholesky(system)
    if failed:
        return None

    def solve(g: np.ndarray, e: np.ndarray) -> Pair:
        return np.bincount(rows, lapack.dpotrs(L, -g, lower=True)[0], len(P)), e

    def residuals(local: np.ndarray, y: np.ndarray) -> Pair:
        return block @ local + softness * local[rows] - target, y

    local, _ = Factor(solve, 1.0).refine(residuals, solve(-target, NO_ROWS), steps=1)
    z, a = np.bincount(A.columns, local, structure.width), -penalty.factor * local[rows] / A.scale
    return Answer(z, [a if term is fit else local for term in structure.terms], iterations=1)


def _rows_among(block: np.ndarray, P: np.ndarray) -> np.ndarray | None:
    """Increasing indices i with block = P[i], up to rounding, if there are any."""
    if block is P:
        return np.arange(len(P))
    tolerance, rows, candidates = 1e-14 * np.abs(P).max(), [], iter(range(len(P)))
    for row in block:
        rows.append(next((i for i in candidates if np.abs(P[i] - row).max() <= tolerance), -1))
    return np.array(rows) if min(rows) >= 0 else None
