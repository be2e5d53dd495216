"""The order in which `auto` tries the solvers."""

from collections.abc import Iterator
from dataclasses import replace

import cvxpy as cp
import numpy as np

from convexml.functions.cone_form import ConeForm
from convexml.linalg.curvature import Diagonal
from convexml.linalg.operators import Design
from convexml.solvers.backends import integer_solvers
from convexml.solvers.backends.lowered import Lowered
from convexml.solvers.coordinate.loops import sweep_columns
from convexml.solvers.coordinate.subproblem import FEW_VARIABLES
from convexml.solvers.protocol import Solver, Task
from convexml.solvers.registry import OURS
from convexml.solvers.separable import is_separable
from convexml.solvers.smo import move_pairs
from convexml.structure import Structure, Term

_SHORT_RUN = {"max_iters": 2500}
_LARGE_MATRIX = 2500
"""Clarabel factors a dense block of this many rows in each of its steps, and SCS does not."""


def automatic(task: Task) -> Iterator[tuple[Solver, Task]]:
    """The solvers that `auto` tries, in order, each with its task."""
    for solver, attempt in _preferences(task):
        if solver.refusal(attempt) is None:
            yield solver, attempt


def _preferences(task: Task) -> Iterator[tuple[Solver, Task]]:
    if (structure := task.structure) is None:
        yield from ((solver, task) for solver in integer_solvers())
        return
    # On a large matrix, all of a short run of SCS costs no more than a few second-order steps.
    if structure.has_large_cones and 300 < _largest_matrix(structure) <= _LARGE_MATRIX:
        yield Lowered(cp.SCS), replace(task, options=_SHORT_RUN)
    if not (ours_first := suits_interior_point(structure)):
        yield from ((Lowered(name), task) for name in suited_backends(structure))
    if not any(term.function.conic or term.function.has_domain for term in structure.terms):
        yield from ((OURS[name], task) for name in _specialists(structure))
    yield OURS["interior_point"], task
    yield OURS["interior_point"], replace(task, options={"exact": True})
    for name in suited_backends(structure) if ours_first else ():
        # Where second-order methods have failed, a long run of a first-order one only delays.
        yield Lowered(name), replace(task, options=_SHORT_RUN) if name == cp.SCS else task


def general_solvers(structure: Structure) -> list[Solver]:
    """The best of the backends and, before it if it suits, our own solver for any Structure."""
    ours = [OURS["interior_point"]] * suits_interior_point(structure)
    return [*ours, Lowered(suited_backends(structure)[0])]


def suits_interior_point(structure: Structure) -> bool:
    """Whether ours beats a backend. It does not on many variables, in cones or sparse equations."""
    # A backend factors each matrix's rows, which is no less work unless there are many small ones.
    if structure.width <= max(300, min(1500, 1.5 * _largest_matrix(structure))):
        return True
    has_cones = any(term.function.slopes(term.height).cone for term in structure.terms)
    return not (has_cones or structure.is_network_like)


def suited_backends(structure: Structure) -> list[str]:
    """The backends for its standard form, the quickest first."""
    if _largest_matrix(structure) > _LARGE_MATRIX:
        return [cp.SCS, cp.CLARABEL]
    kinds = set()
    for term in structure.terms:
        term.function.cone_form(form := ConeForm(term.height))
        kinds |= {each.kind for each in form.memberships}
    return [cp.PIQP] * (kinds <= {"zero", "nonneg"}) + [cp.CLARABEL, cp.SCS]


def _largest_matrix(structure: Structure) -> int:
    """The rows of the largest semidefinite cone, or 0 if there is none."""
    cones = (term.function.slopes(term.height).cone for term in structure.terms)
    return max((cone.block for cone in cones if cone and cone.of_matrices), default=0)


def _specialists(structure: Structure) -> Iterator[str]:
    """Those that beat the interior-point method on this shape, if they can take it at all."""
    width, terms, data = structure.width, structure.terms, _data(structure)
    large_sparse = data is not None and width > 1000 and data[1].is_sparse
    if large_sparse and all(term.function.smooth for term in terms):
        yield "newton"
    yield "direct"
    # A classroom-sized problem must not wait for a compiler.
    if width > (100 if move_pairs.ready else 600):
        yield "smo"
    if data is not None and _suits_coordinates(structure, *data):
        yield "coordinate_descent"
    if any(term.function.asymptotic for term in terms) or (
        data and _is_well_curved(data[0], width)
    ):
        yield "newton"


def _suits_coordinates(structure: Structure, data: Term, matrix: Design) -> bool:
    width, loss, loaded = structure.width, data.function, sweep_columns.ready
    if not loss.smooth:
        return matrix.is_sparse and width > (100 if loaded else 300)
    sparing = any(is_separable(term) and not term.function.smooth for term in structure.terms)
    # On very tall data, Newton's method gains more from its samples than this does from zeros.
    tall = not loss.quadratic and matrix.is_large and data.height > 200 * width
    return sparing and not tall and (loaded or not FEW_VARIABLES < width <= 150)


def _is_well_curved(data: Term, width: int) -> bool:
    """Whether a loss in pieces starts with enough rows on its curved piece to steer Newton."""
    if not data.function.smooth or data.function.quadratic:
        return False
    curvature = data.function.curvature(data.offset - np.median(data.offset))
    assert isinstance(curvature, Diagonal)
    return int(np.count_nonzero(curvature.weights)) > 0.5 * width + 0.02 * data.height


def _data(structure: Structure) -> tuple[Term, Design] | None:
    """The tallest term on data. Differences and graphs do not count, since they factor quickly."""
    found = [(t, t.matrix) for t in structure.terms if isinstance(t.matrix, Design)]
    found = [(t, A) for t, A in found if not (A.is_sparse and A.entries < 5 * A.height)]
    return max(found, key=lambda pair: pair[0].height, default=None)
