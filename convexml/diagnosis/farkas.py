"""Linear constraints Gz + c ≤ 0 conflict exactly if some y ≥ 0 has Gᵀy = 0 and cᵀy > 0.

The rows on which a basic such y is positive are a minimal conflict.
"""

from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.diagnosis import programs
from convexml.diagnosis.programs import CLEAR, ROUNDING, UndecidedError
from convexml.diagnosis.requirements import Conflict, Requirement
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term, UnknownExpressionError, prepare
from convexml.structure.constraints import add_constraint
from convexml.structure.functions import Piecewise
from convexml.structure.linear import AffineReader
from convexml.structure.rewrites import join_loops
from convexml.structure.written import Draft

_SMALL = 5000


@dataclass
class LinearPart:
    """The requirements that are linear, as the rows [G c].

    `places` has, for each row, its requirement's position and its row in that. `whole` says that
    no requirement was left out.
    """

    requirements: list[Requirement]
    rows: sp.csr_array
    places: np.ndarray
    whole: bool

    def conflict(self, task: Task) -> Conflict | None:
        """A minimal conflict, or None if a point meets every row."""
        support = _contradiction(self.rows, task) if len(self.places) else None
        if support is None:
            return None
        found: Conflict = {}
        for position, row in self._reduced(self._earliest(support, task), task).tolist():
            found.setdefault(self.requirements[position], []).append(row)
        return found

    def _earliest(self, support: np.ndarray, task: Task) -> np.ndarray:
        """Of several conflicts in a small problem, the first that one meets reading down it."""
        clean = 0
        with suppress(UndecidedError):
            while self.rows.nnz <= _SMALL and clean < support[-1]:
                middle = (clean + support[-1] + 1) // 2
                if (earlier := _contradiction(self.rows[:middle], task)) is None:
                    clean = middle
                else:
                    support = earlier
        return support

    def _reduced(self, support: np.ndarray, task: Task) -> np.ndarray:
        """A row such as |x| ≤ 1 is several of ours, and its others may make more rows needless."""
        keys = self.places[:, 0] * (self.places[:, 1].max() + 1) + self.places[:, 1]
        with suppress(UndecidedError):
            for key in np.unique(keys[support]):
                rows = np.flatnonzero(np.isin(keys, keys[support]))
                if len(rows) <= 2 * len(support) and _only_mirrors(self.rows, rows, support):
                    break
                rows = rows[keys[rows] != key]
                if len(rows) and (fewer := _contradiction(self.rows[rows], task)) is not None:
                    support = rows[fewer]
        return np.unique(self.places[support], axis=0)


def _only_mirrors(A: sp.csr_array, rows: np.ndarray, support: np.ndarray) -> bool:
    """Whether the rows beyond the support are just the other halves of its equations."""
    probe = A[rows] @ np.sqrt(np.arange(2.0, A.shape[1] + 2))
    inside = np.isin(rows, support)
    return bool(np.isin(-probe[~inside], probe[inside]).all())


def linear_part(requirements: list[Requirement], variables: list[cp.Variable]) -> LinearPart:
    """Read the linear requirements, with no variable eliminated, so that rows stay the user's."""
    reader = AffineReader(variables)
    draft, places, whole = Draft(reader.width), [np.zeros((0, 3), int)], True
    for position, requirement in enumerate(requirements):
        constraint, before = requirement.constraint, len(draft.terms)
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                ids = add_constraint(reader, draft, constraint).ids
            if any(t.affine.swells for t in draft.terms[before:]):
                raise UnknownExpressionError(constraint)
        except UnknownExpressionError:
            ids = None
        if ids is None or not all(isinstance(t.function, Piecewise) for t in draft.terms[before:]):
            del draft.terms[before:]
            whole = False
        else:
            rows = np.arange(ids.size) % constraint.size
            places.append(np.column_stack([ids.ravel(), np.full(ids.size, position), rows]))
    table, known = np.zeros((draft.rows, 2), int), np.concatenate(places)
    table[known[:, 0]] = known[:, 1:]
    rows, ids = _inequalities(draft)
    return LinearPart(requirements, rows, table[ids], whole)


def _inequalities(draft: Draft) -> tuple[sp.csr_array, np.ndarray]:
    """[G c] in centred variables, with an equation as two rows, and each row's number."""
    join_loops(draft)
    terms = [Term(t.function, t.affine.matrix(draft.width), t.affine.offset) for t in draft.terms]
    blocks, ids = [sp.csr_array((0, draft.width + 1))], [np.zeros(0, int)]
    with np.errstate(invalid="ignore"):
        centred = prepare(Structure(terms, draft.linear)).centred
    for term, written in zip(centred.terms, draft.terms, strict=True):
        assert isinstance(term.function, Piecewise)
        for sign, end in ((1, term.function.hi), (-1, term.function.lo)):
            kept = np.flatnonzero((sign * end == np.inf) & (sign * term.offset > -np.inf))
            if len(kept):
                # No point meets an infinite offset, just as none meets 0z + 1 ≤ 0.
                block, never = programs.rows_of(term.matrix), np.isinf(term.offset)
                block.data *= ~never.repeat(np.diff(block.indptr))
                offset = sp.csr_array(np.where(never, sign, term.offset)[:, None])
                blocks.append(sign * sp.hstack([block, offset], format="csr")[kept])
                ids.append(written.ids[kept])
    return sp.vstack(blocks, format="csr"), np.concatenate(ids)


def _contradiction(rows: sp.csr_array, task: Task) -> np.ndarray | None:
    """The support of a checked y, or None if a point meets the rows."""
    rows, _ = programs.balanced(rows)
    G, c = rows[:, :-1], rows[:, [-1]].toarray()[:, 0]
    try:
        return _checked(G, c, _least_excess(G, c, task))
    except UndecidedError:
        if (basis := programs.orthonormal(G, task)) is None:
            raise
    # Nearly equal columns, or a c that they nearly explain, hide the answer from the solver.
    Q = G @ basis
    start = -(c @ Q) / len(c)
    left = c + Q @ start
    size = np.abs(left).max() or 1.0
    found = _least_excess(sp.csr_array(Q), left / size, task)
    return _checked(G, c, programs.Vertex(basis @ (start + size * found.x), found.prices))


def _least_excess(G: sp.csr_array, c: np.ndarray, task: Task) -> programs.Vertex:
    """z and y for: minimize t ≥ 0 subject to Gz + c ≤ t."""
    width = G.shape[1] + 1
    bounds = np.tile([-np.inf, np.inf], (width, 1))
    bounds[-1, 0] = 0
    A = sp.hstack([G, sp.csr_array(-np.ones((len(c), 1)))], format="csr")
    found = programs.lowest(np.eye(1, width, width - 1)[0], A, -c, bounds, task)
    if found is None:
        raise UndecidedError
    return programs.Vertex(found.x[:-1], found.prices)


def _checked(G: sp.csr_array, c: np.ndarray, found: programs.Vertex) -> np.ndarray | None:
    z = found.x
    # Far enough out, terms that cancel would excuse any violation.
    if (G @ z + c <= ROUNDING * (abs(G) @ np.abs(z) + 1) + CLEAR * np.abs(c)).all():
        return None
    y = programs.onto_null_space(sp.csr_array(G.T), programs.without_dust(found.prices))
    cancels = (np.abs(G.T @ y) <= ROUNDING * (abs(G).T @ y)).all()
    if not (cancels and y.min() >= 0 and c @ y > CLEAR * (np.abs(c) @ y)):
        raise UndecidedError
    return np.flatnonzero(y)
