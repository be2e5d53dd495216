"""Find a direction in which the objective has no floor, or show that there is none.

A feasible problem is bounded exactly if multipliers a in the domains of the conjugates give
Σ Aᵀa + q = 0. A proof that none do is a weight for each column, and that is the direction.
"""

import numpy as np
import scipy.sparse as sp

from convexml.certificate.attainment import unconfined
from convexml.diagnosis.feasibility import EQUATION, INEQUALITY, System, contradiction
from convexml.diagnosis.programs import rows_of
from convexml.functions import LogSumExp, Loss, Norms, Piecewise, Quadratic
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term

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
        A, f = rows_of(term.matrix, columns), term.function
        if not A.nnz:
            continue
        pulls.append(sp.csr_array(A.T @ f.P.dense() if isinstance(f, Quadratic) else A.T))
        G, c, kind = _domain(term)
        domains.append((G, c))
        kinds.append(np.where(kind < 0, kind, kind + len(radii)))
        if isinstance(f, Norms):
            radii += list((1 - shrink) * f.weight)
    G = sp.vstack([sp.hstack(pulls), sp.block_diag([G for G, _ in domains])], format="csr")
    c = np.concatenate([structure.linear[columns], *(c for _, c in domains)])
    y = contradiction(System(G, c, np.abs(c), np.concatenate(kinds), np.array(radii), margin), task)
    if y is None:
        return None
    direction = np.zeros(structure.width)
    direction[columns] = -y[: len(columns)]
    return direction


def _domain(term: Term) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """The slopes that a function can have, as the G, c and kinds of a `System`."""
    f, each = term.function, sp.eye_array(term.height, format="csr")
    if isinstance(f, Norms):
        return each, np.zeros(term.height), f.groups
    if isinstance(f, LogSumExp):
        totals = sp.kron(sp.eye_array(term.height // f.classes), np.ones((1, f.classes)))
        c = np.r_[f.tilt, -totals @ f.tilt - f.weight[:: f.classes]]
        kinds = np.repeat([INEQUALITY, EQUATION], [term.height, totals.shape[0]])
        return sp.vstack([-each, totals], format="csr"), c, kinds
    c = np.r_[f.lo, -f.hi] if isinstance(f, Piecewise | Loss) else np.zeros(0)
    kept = np.flatnonzero(np.isfinite(c))
    return sp.vstack([-each, each], format="csr")[kept], c[kept], np.full(len(kept), INEQUALITY)
