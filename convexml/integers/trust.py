"""The one rule for taking a floating-point solver's word: its program must be within its reach."""

from __future__ import annotations

import numpy as np

from convexml.certificate.cone import ConeProgram
from convexml.integers.program import ROUNDING, Rows
from convexml.integers.scaling import ACCURACY, NEAR, Scaled
from convexml.solvers.backends import Backend

MAX_SIZE = 1e-7 / ROUNDING
"""About 3e7. The solvers' linear programs hold to 1e-7, which is the rounding of such a number."""


def resolves(
    scaled: Scaled, cone: ConeProgram, solver: Backend | None, y: np.ndarray | None = None
) -> bool:
    """Whether a solver's tolerances tell apart what matters in `cone`, a relaxation of `scaled`.

    No constant and no entry of the solver's point y may exceed `MAX_SIZE`. A coefficient below
    1/`MAX_SIZE` of its row's largest, or a cost below `ACCURACY` of the largest, may be taken for
    zero. So over its variable's range it may come to no more than `NEAR` times that threshold,
    which is what an ordinary variable would make of it. A brittle solver may meet no such
    coefficient, and no cost below 1/`MAX_SIZE` of the largest. No `solver` stands for Clarabel.
    """
    sizes = np.abs(np.r_[cone.b, [] if y is None else y])
    if not sizes.max(initial=0) <= MAX_SIZE:
        return False
    extent = np.where(np.isfinite(scaled.width), scaled.width, MAX_SIZE)
    rows = Rows(abs(cone.A), cone.b)
    faint = rows.largest(rows.A.data)[rows.row] / MAX_SIZE
    if ((rows.A.data < faint) & (rows.A.data * extent[rows.column] > NEAR * faint)).any():
        return False
    costs = np.maximum(np.abs(cone.c), cone.P.diagonal())
    if solver is not None and solver.options.brittle:
        cheap = MAX_SIZE * costs[costs > 0] < costs.max(initial=0)
        return not (cheap.any() or (rows.A.data < faint).any())
    # The objective has no slack in which to lose a term: it must stay below the gap's tolerance.
    lost = costs < ACCURACY / 2 * costs.max(initial=0)
    return bool(costs[lost] @ extent[lost] <= NEAR * ACCURACY)


def tolerance(cone: ConeProgram) -> float:
    """The feasibility to ask of a solver. Below the rounding, it would refute feasible points."""
    return max(ACCURACY, ROUNDING * min(np.abs(cone.b).max(initial=0), MAX_SIZE))
