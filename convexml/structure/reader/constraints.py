"""Read constraints and the attributes of variables as terms."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import attributes_of
from convexml.expressions.nodes import UnknownExpressionError
from convexml.functions import Piecewise
from convexml.functions.balls import Ball, Ball1, Ball2
from convexml.functions.semidefinite import SemidefiniteCone
from convexml.structure.affine import Affine, added, stacked
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.objective import SumReader
from convexml.structure.reader.pieces import excess_pieces, magnitude, pieces
from convexml.structure.reader.rewrites import rooted
from convexml.structure.symbolic import Builder, Source, soc_multiplier

_SIGNS = {"nonneg": -1.0, "pos": -1.0, "nonpos": 1.0, "neg": 1.0}


def add_attributes(reader: AffineReader, builder: Builder, variable: cp.Variable) -> None:
    """Add the rows that a variable's signs, bounds and definiteness stand for."""
    for name in attributes_of(variable):
        affine = reader.read(variable)
        if name in _SIGNS:
            add_rows(builder, affine.scaled(_SIGNS[name]), variable)
        elif name == "bounds":
            for sign, bound in zip((-1.0, 1.0), variable.bounds, strict=True):  # type: ignore[arg-type]
                level = reader.flat(cp.Expression.cast_to_const(bound), variable.shape)
                add_rows(builder, affine.shifted(-level).scaled(sign), variable)
        elif variable.id not in reader.patterns:
            raise UnknownExpressionError(variable)
        elif name in ("PSD", "NSD"):
            rows = reader.read_triangles(variable).scaled(1.0 if name == "PSD" else -1.0)
            builder.add(SemidefiniteCone(variable.shape[-1]), rows, variable, in_objective=False)


def add_constraint(reader: AffineReader, builder: Builder, constraint: cp.Constraint) -> Source:
    """Add the terms of a constraint, and say where its multiplier will be found."""
    kind = type(constraint)
    if kind is cp.SOC:
        return _add_cone(reader, builder, constraint)
    if kind not in nodes.SIDES:
        raise UnknownExpressionError(constraint)
    if 0 in constraint.shape:
        return Source(constraint, np.zeros((1, 0), int))
    try:
        rows = excess_pieces(reader, constraint)
    except UnknownExpressionError:
        if constraint.size > 1 or kind in nodes.EQUATIONS:
            raise
        sides = list(zip(constraint.args, nodes.SIDES[kind], strict=True))
        found = _add_extreme(reader, builder, constraint, sides)
        return found or _add_ball(reader, builder, constraint, sides)
    ids = [add_rows(builder, piece, constraint, kind in nodes.EQUATIONS) for piece in rows]
    return Source(constraint, np.array(ids))


def add_rows(builder: Builder, affine: Affine, origin: Any, equal: bool = False) -> np.ndarray:
    """Add affine ≤ 0, or affine = 0."""
    zeros, infinite = np.zeros(affine.height), np.full(affine.height, np.inf)
    function = Piecewise(-infinite if equal else zeros, infinite, zeros)
    return builder.add(function, affine, origin, in_objective=False)


def _add_cone(reader: AffineReader, builder: Builder, constraint: cp.Constraint) -> Source:
    """Add one cone of a fixed, positive height, which is a ball."""
    height = constraint.args[0]
    radius = reader.flat(height).item() if height.size == 1 and height.is_constant() else 0.0
    if not 0 < radius < np.inf:
        raise UnknownExpressionError(constraint)
    ids = builder.add(Ball2(radius), reader.read_cones(constraint), constraint, in_objective=False)
    return Source(constraint, ids[None], partial(_cone_multiplier, constraint))


def _cone_multiplier(constraint: cp.Constraint, a: np.ndarray) -> list[np.ndarray]:
    return soc_multiplier(constraint, np.append(-Ball2.dual_norm(a), a))


def _add_extreme(
    reader: AffineReader,
    builder: Builder,
    constraint: cp.Constraint,
    sides: list[tuple[Any, float]],
) -> Source | None:
    """Add max(e) ≤ t, ‖e‖∞ ≤ t or min(e) ≥ t as one row for each entry of e."""
    for node, sign in sides:
        rest = [(other, by) for other, by in sides if other is not node]
        if node.is_affine() or not all(other.is_affine() for other, _ in rest):
            continue
        if type(node) is cp.norm_inf:
            found = magnitude(reader, node.args[0])
        elif type(node) is (cp.max if sign > 0 else cp.min):
            found = pieces(reader, node.args[0], sign)
        else:
            return None
        spread = np.zeros(node.args[0].size, int)
        level = [reader.read(other).scaled(by).take(spread) for other, by in rest]
        ids = [add_rows(builder, added([piece, *level]), constraint) for piece in found]
        return Source(constraint, np.concatenate(ids)[:, None])
    return None


def _add_ball(
    reader: AffineReader,
    builder: Builder,
    constraint: cp.Constraint,
    sides: list[tuple[Any, float]],
) -> Source:
    """Add a bound on a norm, on a sum of absolute values or on a sum of squares."""
    if any(node.is_constant() and sign * reader.flat(node)[0] == -np.inf for node, sign in sides):
        return Source(constraint, add_rows(builder, Affine([], -np.ones(1)), constraint)[None])
    inner = Builder(reader.width)
    for node, sign in sides:
        SumReader(reader, inner).collect(node, np.array([sign]))
    roots = [root for term in inner.terms if (root := term.function.root()) is not None]
    kinds = {(root.p, root.power) for root in roots}
    # Powers add up to the power of one norm only if that is its p.
    if len(kinds) != 1 or len(roots) < len(inner.terms) or (kinds == {(2, 1)} and len(roots) > 1):
        raise UnknownExpressionError(constraint)
    inside = [rooted(root, term.affine) for root, term in zip(roots, inner.terms, strict=True)]
    if not all(inside) or inner.linear.any():
        raise UnknownExpressionError(constraint)
    affine, level = stacked([some for some in inside if some]), -inner.constant
    ((p, power),) = kinds
    ball: type[Ball] = Ball1 if p == 1 else Ball2
    if level < 0:
        # It never holds, so a row without variables says as much.
        ids = add_rows(builder, Affine([], np.array([-level])), constraint)
        return Source(constraint, ids[None], np.sum)
    radius = level ** (1 / power)
    if radius == 0:
        ids = add_rows(builder, affine, constraint, equal=True)
    else:
        ids = builder.add(ball(radius), affine, constraint, in_objective=False)
    slope = power * radius ** (power - 1)
    return Source(constraint, ids[None], partial(_multiplier, ball, slope))


def _multiplier(ball: type[Ball], slope: float, a: np.ndarray) -> float:
    return ball.dual_norm(a) / slope if slope else np.inf
