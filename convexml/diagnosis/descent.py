"""Find a direction in which the objective has no floor, or show that there is none.

A feasible problem is bounded exactly if multipliers a in the domains of the conjugates give
Σ Aᵀa + q = 0. A proof that none do is a weight for each column, and that is the direction.
"""

import numpy as np
import scipy.sparse as sp

from convexml.certificate.attainment import unconfined
from convexml.diagnosis.feasibility import EQUATION, INEQUALITY, System, contradiction
from convexml.diagnosis.programs import rows_of
from convexml.functions import Slopes
from convexml.solvers.protocol import Task
from convexml.structure import Structure

_MARGIN = 256.0
"""Costs are often products themselves, such as Xᵀy, whose own terms were a hundred times larger."""


def find_descent(
    structure: Structure, task: Task, margin: float = _MARGIN, shrink: float = 0.0
) -> np.ndarray | None:
    """A direction whose slope is below −`margin` times the rounding of its own terms, or None.

    The weights of Euclidean norms are first lowered by the fraction `shrink`.
    """
    if not len(columns := unconfined(structure, tilted=True)):
        return None
    # A multiplier that no column sees keeps the matrix from being empty.
    pulls, domains = [sp.csr_array((len(columns), 1))], [(sp.csr_array((0, 1)), np.zeros(0))]
    kinds, radii = [np.full(len(columns), EQUATION)], list[float]()
    for term in structure.terms:
        A, f = rows_of(term.matrix, columns), term.function.slopes(term.height)
        if not A.nnz:
            continue
        pulls.append(sp.csr_array(A.T if f.span is None else A.T @ f.span.dense()))
        G, c, kind = _domain(f)
        domains.append((G, c))
        kinds.append(np.where(kind < 0, kind, kind + len(radii)))
        if f.radii is not None:
            radii += list((1 - shrink) * f.radii)
    G = sp.vstack([sp.hstack(pulls), sp.block_diag([G for G, _ in domains])], format="csr")
    c = np.concatenate([structure.linear[columns], *(c for _, c in domains)])
    y = contradiction(System(G, c, np.abs(c), np.concatenate(kinds), np.array(radii), margin), task)
    if y is None:
        return None
    direction = np.zeros(structure.width)
    direction[columns] = -y[: len(columns)]
    return direction


def _domain(f: Slopes) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """The slopes that a function can have, as the G, c and kinds of a `System`."""
    height = len(f.lo)
    each = sp.eye_array(height, format="csr")
    if f.radii is not None:
        return each, np.zeros(height), f.groups
    if f.totals is not None:
        sums = sp.csr_array((np.ones(height), (f.groups, np.arange(height))))
        kinds = np.repeat([INEQUALITY, EQUATION], [height, len(f.totals)])
        return sp.vstack([-each, sums], format="csr"), np.r_[f.lo, -sums @ f.lo - f.totals], kinds
    c = np.r_[f.lo, -f.hi]
    kept = np.flatnonzero(np.isfinite(c))
    return sp.vstack([-each, each], format="csr")[kept], c[kept], np.full(len(kept), INEQUALITY)
