"""Read linear constraints and balls as rows, and find the ones that conflict.

Rows Gz + c ≤ 0 conflict exactly if some y ≥ 0 has Gᵀy = 0 and cᵀy > 0. Those on which a basic such
y is positive are a minimal conflict.
"""

from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.diagnosis.cancellation import constant_sizes, linear_sizes
from convexml.diagnosis.feasibility import EQUATION, INEQUALITY, System, contradiction
from convexml.diagnosis.programs import ROUNDING, UndecidedError, rows_of
from convexml.diagnosis.requirements import ConstraintRows, Row
from convexml.expressions.nodes import UnknownExpressionError
from convexml.solvers.protocol import Task
from convexml.structure.reader.constraints import add_constraint
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.rewrites import join_loops
from convexml.structure.symbolic import Builder

_SMALL = 5000


@dataclass
class Rows:
    """The requirements that are linear or balls, as one system.

    `owners` has, for each row of the system, the position in `rows` of the user's row that it
    states.
    """

    rows: list[Row]
    system: System
    owners: np.ndarray

    def linear_conflict(self, task: Task) -> list[Row] | None:
        """A minimal conflict that needs no Euclidean ball, or None if there is none."""
        support = self._support(np.flatnonzero(self.system.kinds < 0), task)
        if support is None:
            return None
        support = self._reduced(self._earliest(support, task), task)
        return [self.rows[owner] for owner in np.unique(self.owners[support])]

    def weights(self, some: list[Row], task: Task) -> np.ndarray | None:
        """Which of these rows a checked ray uses, or None if a point meets them."""
        place = {row: position for position, row in enumerate(self.rows)}
        owners = [place[row] for row in some]
        support = self._support(np.flatnonzero(np.isin(self.owners, owners)), task)
        return None if support is None else 1.0 * np.isin(owners, self.owners[support])

    def _support(self, rows: np.ndarray, task: Task) -> np.ndarray | None:
        y = contradiction(self.system.take(rows), task) if len(rows) else None
        return None if y is None else rows[y != 0]

    def _earliest(self, support: np.ndarray, task: Task) -> np.ndarray:
        """Of several conflicts in a small problem, the first that one meets reading down it."""
        clean, linear = 0, np.flatnonzero(self.system.kinds < 0)
        with suppress(UndecidedError):
            while self.system.G.nnz <= _SMALL and clean < support[-1]:
                middle = (clean + support[-1] + 1) // 2
                if (earlier := self._support(linear[linear < middle], task)) is None:
                    clean = middle
                else:
                    support = earlier
        return support

    def _reduced(self, support: np.ndarray, task: Task) -> np.ndarray:
        """A row such as |x| ≤ 1 is several of ours, and its others may make more rows needless."""
        with suppress(UndecidedError):
            for owner in np.unique(self.owners[support]):
                rows = np.flatnonzero(np.isin(self.owners, self.owners[support]))
                if len(rows) == len(support):
                    break
                if (fewer := self._support(rows[self.owners[rows] != owner], task)) is not None:
                    support = fewer
        return support


def read_rows(requirements: list[ConstraintRows], variables: list[cp.Variable]) -> Rows:
    """Read the requirements with no variable eliminated, so that rows stay the user's."""
    reader, rows, found = AffineReader(variables), list[Row](), []
    builder = Builder(reader.width)
    for requirement in requirements:
        constraint, before = requirement.constraint, len(builder.terms)
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                ids = add_constraint(reader, builder, constraint).ids
            if any(t.affine.swells for t in builder.terms[before:]):
                raise UnknownExpressionError(constraint)
        except UnknownExpressionError:
            del builder.terms[before:]
            continue
        count = constraint.size if requirement.has_rows else 1
        which = np.arange(ids.size) % max(count, 1)
        found.append((ids.ravel(), len(rows) + which, _written_sizes(requirement)[which]))
        rows += [(requirement, row) for row in range(count)]
    owners, sizes = np.zeros(builder.rows, int), np.zeros((builder.rows, 2))
    for ids, *values in found:
        owners[ids], sizes[ids] = values
    system, ids = _system(builder, sizes)
    return Rows(rows, system, owners[ids])


def _written_sizes(requirement: ConstraintRows) -> np.ndarray:
    """For each row, the size of its constants and of its coefficients before any cancelled."""
    if not requirement.has_rows:
        return np.zeros((1, 2))
    expression = requirement.constraint.expr
    ones = {v.id: 1.0 for v in expression.variables()}
    return np.column_stack([constant_sizes(expression), linear_sizes(expression, ones)])


def _system(builder: Builder, written: np.ndarray) -> tuple[System, np.ndarray]:
    """The system and each row's number. An L1 ball is |r| ≤ v and Σ v ≤ radius, for new v."""
    join_loops(builder)
    balls = [term.function.ball() or (0, 0.0) for term in builder.terms]
    width = builder.width + sum(
        len(t.ids) for t, (p, _) in zip(builder.terms, balls, strict=True) if p == 1
    )
    blocks = [(sp.csr_array((0, width)), np.zeros(0), INEQUALITY, np.zeros(0, int))]
    radii, start = list[float](), builder.width
    for term, (p, radius) in zip(builder.terms, balls, strict=True):
        f, c, ids = term.function, term.affine.offset, term.ids
        A = rows_of(term.affine.matrix(builder.width))
        A.resize(len(c), width)
        if p == 1:
            v, start = sp.eye_array(len(c), width, k=start, format="csr"), start + len(c)
            total = sp.csr_array(v.sum(axis=0)[None]), np.array([-radius]), INEQUALITY, ids[:1]
            blocks += [(A - v, c, INEQUALITY, ids), (-A - v, -c, INEQUALITY, ids), total]
        elif p == 2:
            blocks.append((A, c, len(radii), ids))
            radii.append(radius)
        else:
            kind = EQUATION if f.equality else INEQUALITY
            # A coefficient that is only what a cancellation left is zero.
            cancelled = (written[ids, 1] - abs(A).sum(axis=1)).repeat(np.diff(A.indptr))
            A.data[np.abs(A.data) < ROUNDING * cancelled] = 0
            # No point meets an infinite offset, just as none meets 0z + 1 ≤ 0.
            A.data[np.isinf(c).repeat(np.diff(A.indptr))] = 0
            kept = np.flatnonzero((c > -np.inf) | (kind == EQUATION))
            blocks.append((A[kept], np.where(np.isinf(c), 1, c)[kept], kind, ids[kept]))
    matrices, offsets, kinds, numbers = zip(*blocks, strict=True)
    c, ids = np.concatenate(offsets), np.concatenate(numbers)
    parts = np.maximum(np.abs(c), written[ids, 0]), np.repeat(kinds, list(map(len, offsets)))
    return System(sp.vstack(matrices, format="csr"), c, *parts, np.array(radii)), ids
