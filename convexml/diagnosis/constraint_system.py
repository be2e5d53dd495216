"""Read linear constraints and balls as one `System`, whose rows lead back to the user's."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.diagnosis.cancellation import constant_sizes, linear_sizes
from convexml.diagnosis.constraint_rows import ConstraintRows, Row
from convexml.diagnosis.feasibility import EQUATION, INEQUALITY, System, farkas_ray
from convexml.diagnosis.programs import ROUNDING, rows_of
from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg.storage import EPSILON
from convexml.solvers.protocol import Task
from convexml.structure.core import TRACE
from convexml.structure.reader.constraints import add_constraint
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.rewrites import join_loops
from convexml.structure.reductions.patterns import pattern_of
from convexml.structure.symbolic import Builder


class ConstraintSystem:
    """Those constraints that are linear or balls, read with no variable eliminated.

    Attributes:
        rows, linear_rows: the user's rows that were read, and those that are no Euclidean ball.
        owners: for each row of `system`, the position in `rows` of the row that it states.
    """

    def __init__(self, sources: list[ConstraintRows], variables: list[cp.Variable]) -> None:
        reader, found = AffineReader(variables), []
        patterns = {v.id: pattern_of(v, reader.spans[v.id]) for v in variables}
        reader.patterns |= {key: each.affine for key, each in patterns.items() if each}
        builder, self.rows = Builder(reader.width), list[Row]()
        for source in sources:
            before = len(builder.terms)
            try:
                with np.errstate(invalid="ignore", over="ignore"):
                    ids = add_constraint(reader, builder, source.constraint).ids.ravel()
                if any(t.affine.swells for t in builder.terms[before:]):
                    raise UnknownExpressionError(source.constraint)
            except UnknownExpressionError:
                del builder.terms[before:]
                continue
            which = np.arange(len(ids)) % max(len(rows := source.rows), 1)
            found.append((ids, len(self.rows) + which, _written_sizes(source)[which]))
            self.rows += rows
        owners, sizes = np.zeros(builder.rows, int), np.zeros((builder.rows, 2))
        for ids, *values in found:
            owners[ids], sizes[ids] = values
        self.system, ids = _system(builder, sizes)
        self.owners, self.has_balls = owners[ids], len(self.system.radii) > 0
        self.linear_rows = [self.rows[k] for k in np.unique(self.owners[self.system.kinds < 0])]
        self._positions = {row: position for position, row in enumerate(self.rows)}

    def stating(self, rows: list[Row]) -> np.ndarray:
        """The rows of the system that state some of the user's."""
        return np.flatnonzero(np.isin(self.owners, [self._positions[row] for row in rows]))

    def ray(self, rows: list[Row], task: Task) -> list[Row] | None:
        """Which of these rows a checked Farkas ray uses, or None if a point meets them."""
        stating = self.stating(rows)
        y = farkas_ray(self.system.take(stating), task) if len(stating) else None
        return (
            None if y is None else [self.rows[k] for k in np.unique(self.owners[stating[y != 0]])]
        )


def _written_sizes(source: ConstraintRows) -> np.ndarray:
    """For each row, the size of its constants and of its coefficients before any cancelled."""
    if not source.has_rows:
        return np.zeros((1, 2))
    expression = source.constraint.expr
    ones = {v.id: 1.0 for v in expression.variables()}
    return np.column_stack([constant_sizes(expression), linear_sizes(expression, ones)])


def _system(builder: Builder, written: np.ndarray) -> tuple[System, np.ndarray]:
    """The system and each row's number. An L1 ball is |r| ≤ v and Σ v ≤ radius, for new v."""
    join_loops(builder)
    balls = [(term, *(term.function.ball() or (0, 0.0))) for term in builder.terms]
    width = builder.width + sum(len(term.ids) for term, p, _ in balls if p == 1)
    blocks = [(sp.csr_array((0, width)), np.zeros(0), INEQUALITY, np.zeros(0, int))]
    radii, start = list[float](), builder.width
    for term, p, radius in balls:
        A, c, ids = rows_of(term.affine.matrix(builder.width)), term.affine.offset, term.ids
        A.resize(len(c), width)
        if p == 1:
            v, start = sp.eye_array(len(c), width, k=start, format="csr"), start + len(c)
            total = sp.csr_array(v.sum(axis=0)[None]), np.array([-radius]), INEQUALITY, ids[:1]
            blocks += [(A - v, c, INEQUALITY, ids), (-A - v, -c, INEQUALITY, ids), total]
        elif p == 2:
            blocks.append((A, c, len(radii), ids))
            radii.append(radius)
        else:
            kind = EQUATION if term.function.equality else INEQUALITY
            # A coefficient that is only what a cancellation left is zero.
            cancelled = (written[ids, 1] - abs(A).sum(axis=1)).repeat(np.diff(A.indptr))
            A.data[np.abs(A.data) < ROUNDING * cancelled] = 0
            # No point meets an infinite offset, just as none meets 0z + 1 ≤ 0.
            A.data[np.isinf(c).repeat(np.diff(A.indptr))] = 0
            kept = np.flatnonzero((c > -np.inf) | (kind == EQUATION))
            blocks.append((A[kept], np.where(np.isinf(c), 1, c)[kept], kind, ids[kept]))
    system = System.stacked([block[:3] for block in blocks], np.array(radii))
    ids = np.concatenate([block[3] for block in blocks])
    system.sizes = np.maximum(system.sizes, written[ids, 0])
    # A constant that is a trace of 1, and of another, meant zero, as it does to the certificate.
    sizes = np.abs(system.c)
    system.sizes += sizes / EPSILON * (sizes <= TRACE * min(1.0, sizes.max(initial=0.0)))
    return system, ids
