"""How far the values and multipliers now in a problem are from meeting each KKT condition."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate.repair import completed, is_own
from convexml.expressions import nodes
from convexml.functions import Piecewise
from convexml.inputs.tables import dense
from convexml.linalg.operators import Selection
from convexml.solvers.auxiliary import certified
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term
from convexml.structure.reader.constraints import add_attributes
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.objective import SumReader
from convexml.structure.reader.rewrites import drop_idle_rows, join_loops
from convexml.structure.symbolic import Builder

# A row this near a breakpoint, relative to its scale, is on it. It is `solve`'s default tolerance.
_ACTIVE_TOL = 1e-6
# A relative residual of 1 moves z by this part of its size: little, yet far more than roundoff.
_STEP = 1e-3


def residuals(problem: cp.Problem, constraints: list[cp.Constraint]) -> list[dict[int, float]]:
    """Stationarity by variable id, then primal and dual feasibility and slackness by constraint id.

    Those that are not known are left out, as all are before a solve.
    """
    variables, duals = problem.variables(), [d for c in constraints for d in c.dual_variables]
    if not variables or any(x.value is None for x in [*variables, *problem.parameters(), *duals]):
        return [{}, {}, {}, {}]
    done: dict[int, Any] = {}
    objective = abs(float(np.sum(nodes.evaluate(problem.objective.expr, None, done))))
    largest = max(np.abs(dense(v.value)).max(initial=0.0) for v in variables)
    found = {c.id: _of_constraint(c, objective, largest, done) for c in constraints}
    return [
        _stationarity(problem, constraints),
        *({c: found[c][k] for c in found} for k in range(3)),
    ]


def _of_constraint(c: Any, objective: float, largest: float, done: dict[int, Any]) -> list[float]:
    """The violation, the multiplier's distance from its cone, and Σ |multiplier · slack|.

    They are relative to the largest side or variable, to the largest multiplier, and to the
    objective or to what the sides are worth.
    """
    duals = [dense(part.value) for part in c.dual_variables]
    spectra = np.linalg.eigvalsh(duals) if type(c) is cp.PSD else duals
    most = max(np.abs(each).max(initial=0.0) for each in spectra)
    if type(c) in nodes.SIDES:
        excess, size = nodes.excess(c, {}, done)
        a, slack = duals[0].ravel(), np.broadcast_to(excess, c.shape).ravel()
        # An infinite bound has an infinite slack, and no multiplier.
        outside, gap = -a, np.abs(a[a != 0]) @ np.abs(slack[a != 0])
        worth = most * max(size, largest)
    else:
        sides = [dense(nodes.evaluate(arg, None, done)) for arg in c.args]
        excess, size = c.violation(), max(np.abs(side).max() for side in sides)
        outside = -spectra[0] if type(c) is cp.PSD else c.dual_residual
        products = np.concatenate(
            [a.ravel() * x.ravel() for a, x in zip(duals, sides, strict=True)]
        )
        gap, worth = abs(products.sum()), np.abs(products).sum()
    ratios = (excess, max(size, largest)), (outside, most), (gap, max(objective, worth))
    return [float(np.max(error, initial=0.0) / (scale or 1)) + 0.0 for error, scale in ratios]


def _stationarity(problem: cp.Problem, constraints: list[cp.Constraint]) -> dict[int, float]:
    """The least subgradient of L, relative to the size of its summands, if L has a Structure."""
    reader = AffineReader(problem.variables())
    try:
        builder = _lagrangian(problem, constraints, reader)
    except nodes.UnknownExpressionError:
        return {}
    if any(term.affine.swells for term in builder.terms):
        return {}
    z = np.concatenate([dense(v.value).ravel() for v in problem.variables()], dtype=float)
    # Sizes come first, because linear terms cancel once they are added up.
    size = _sizes(_structure(builder, [t for t in builder.terms if t.function.linear]), z)
    drop_idle_rows(builder, np.zeros(builder.rows))
    structure = _structure(builder, builder.terms)
    size += _sizes(structure, z)
    size = np.maximum(size, _ACTIVE_TOL * size.max()) if size.any() else size + 1
    if (least := _least_subgradient(structure, z, size, Task(problem))) is None:
        return {}
    return {key: float(np.abs(least[at] / size[at]).max()) for key, at in reader.spans.items()}


def _lagrangian(problem: cp.Problem, constraints: list[Any], reader: AffineReader) -> Builder:
    builder = Builder(reader.width)
    collect = SumReader(reader, builder).collect
    for variable in problem.variables():
        add_attributes(reader, builder, variable)
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    collect(problem.objective.expr, np.array([sign]))
    for constraint in constraints:
        if type(constraint) not in nodes.SIDES:
            raise nodes.UnknownExpressionError(constraint)
        a = dense(constraint.dual_value).ravel()
        a = a if type(constraint) in nodes.EQUATIONS else np.maximum(a, 0)
        for side, by in zip(constraint.args, nodes.SIDES[type(constraint)], strict=True):
            if not side.is_constant():
                rows = np.broadcast_to(reader.grid(side.shape), constraint.shape).ravel()
                collect(side, by * np.bincount(rows, a, side.size))
    join_loops(builder)
    return builder


def _structure(builder: Builder, symbolic: list[Any]) -> Structure:
    terms = [Term(t.function, t.affine.matrix(builder.width), t.affine.offset) for t in symbolic]
    return Structure(terms, builder.linear.copy())


def _sizes(structure: Structure, z: np.ndarray) -> np.ndarray:
    """The size of the summands of the gradient. A square's counts what its residual cancels."""
    multipliers = []
    for term, r in zip(structure.terms, structure.residuals(z), strict=True):
        f, a = term.function, np.abs(term.function.gradient(r))
        if f.polyhedral:
            slopes = f.slopes(term.height)
            a = np.nan_to_num(np.abs([slopes.lo, slopes.hi]), posinf=0).max(0)
        elif f.pieces is not None:
            a += np.abs(term.offset) / f.pieces.m
        multipliers.append(a)
    return structure.pull_size(multipliers)


def _least_subgradient(
    structure: Structure, z: np.ndarray, size: np.ndarray, task: Task
) -> np.ndarray | None:
    """The subgradient at z that is least against `size`, up to its sign, or None if not found.

    Only rows on a breakpoint have a choice of slope. The others add their gradients to q.
    """
    terms, snapped, gradients = [], [], []
    each = zip(structure.terms, structure.residuals(z), structure.row_scales(z), strict=True)
    for term, r, row_scale in each:
        f, a = term.function, term.function.gradient(r)
        active = f.pooled(np.abs(f.centred(r))) <= _ACTIVE_TOL * f.pooled(row_scale)
        if active.any() and not f.smooth:
            rows, shift = active if f.separable else slice(None), active * f.centred(r)
            moved = Term(f, term.matrix, term.offset - shift)
            terms.append(moved.take(np.flatnonzero(active)) if f.separable else moved)
            snapped.append((r - shift)[rows])
            a[rows] = 0
        gradients.append(a)
    local = Structure(terms, structure.pull(gradients))
    columns = {j for term in terms if is_own(term) for j in term.matrix.columns.tolist()}
    if len(columns) == sum(term.height for term in terms):
        # Each row has a variable to itself, so its best slope is a projection.
        wanted = completed(local, [None] * len(terms), snapped)
        return local.pull([t.function.clip(a) for t, a in zip(terms, wanted, strict=True)])
    # Otherwise it is the slope of a short proximal step, whose ‖x − z‖² is one more term.
    squares = Piecewise.of(-np.inf, np.inf, _STEP, size / structure.units(z))
    proximal = Term(squares, Selection(np.arange(len(z)), np.ones(len(z)), len(z)), -z)
    found = certified(local.with_terms([*terms, proximal]), task)
    return found[1].multipliers[-1] if found else None
