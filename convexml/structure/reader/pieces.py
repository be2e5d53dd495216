"""Read an elementwise, piecewise linear expression as the largest of a few affine pieces."""

import math
from functools import partial
from itertools import compress, product
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.structure.affine import Affine, added
from convexml.structure.reader.linear import AffineReader, operands

_STEEP = 1e3
"""A piece this many times steeper than another takes three digits from their difference."""

_MOST_PIECES = 64
_MAGNITUDES = {cp.abs, cp.norm1, cp.norm_inf, *nodes.PNORMS}
_ENTRYWISE = {nodes.Add, nodes.Negate, nodes.Multiply, nodes.Divide}

Pieces = list[Affine]


def pieces(reader: AffineReader, node: Any, sign: float = 1.0) -> Pieces:
    """Affine maps whose elementwise maximum is sign · node."""
    if node.is_affine():
        found = [reader.read(node)]
    elif node.is_convex() if sign > 0 else node.is_concave():
        found = nodes.bottom_up(node, _below, partial(_combine, reader), reader.known_pieces)
    else:
        raise UnknownExpressionError(node)
    return found if sign > 0 else [piece.scaled(-1.0) for piece in found]


def _below(node: Any) -> list[Any]:
    kind = type(node)
    if node.is_affine():
        return []
    if kind in (cp.maximum, cp.minimum):
        return node.args
    if kind in _MAGNITUDES and node.is_convex() and node.size == node.args[0].size:
        return node.args
    if kind in _ENTRYWISE or (kind in nodes.REARRANGEMENTS and len(node.args) == 1):
        return operands(node)
    raise UnknownExpressionError(node)


def _combine(reader: AffineReader, node: Any, found: list[Pieces]) -> Pieces:
    """Maps of which the node is the maximum if it is convex, and the minimum if it is concave.

    The rules of DCP see to it that the operands' maxima and minima fit together.
    """
    kind = type(node)
    if not found:
        return [reader.read(node)]
    if kind in (cp.maximum, cp.minimum):
        pairs = zip(node.args, found, strict=True)
        every = [reader.broadcast(p, arg.shape, node.shape) for arg, some in pairs for p in some]
        # A shared node's pieces come only once, or a chain of maxima could double them each step.
        return list({id(piece): piece for piece in every}.values())
    if kind in _MAGNITUDES:
        return magnitude(reader, node.args[0])
    if kind in nodes.REARRANGEMENTS and reader.sources(node).min() < 0:
        raise UnknownExpressionError(node)
    return [reader.combine(node, chosen) for chosen in _choices(found, node)]


def _choices(found: list[Pieces], node: Any) -> list[Pieces]:
    """Every way to choose one piece of each summand."""
    if math.prod(map(len, found)) > max(_MOST_PIECES, *map(len, found)):
        raise UnknownExpressionError(node)
    return list(map(list, product(*found)))


def excess_pieces(reader: AffineReader, constraint: cp.Constraint) -> Pieces:
    """The pieces of what a constraint holds to be ≤ 0, or = 0."""
    found = [
        [reader.broadcast(p, side.shape, constraint.shape) for p in pieces(reader, side, sign)]
        for side, sign in zip(constraint.args, nodes.SIDES[type(constraint)], strict=True)
    ]
    return [added(chosen) for chosen in _choices(found, constraint)]


def magnitude(reader: AffineReader, node: Any) -> Pieces:
    """The pieces of |node|."""
    if node.is_affine():
        return pieces(reader, node) + pieces(reader, node, -1.0)
    if node.is_nonneg() or node.is_nonpos():
        return pieces(reader, node, 1.0 if node.is_nonneg() else -1.0)
    raise UnknownExpressionError(node)


def finite_pieces(found: Pieces) -> list[tuple[np.ndarray | slice, Pieces]]:
    """Groups of rows, each with the pieces that are not −∞ there. Those are never the largest."""
    idle = np.array([piece.offset == -np.inf for piece in found])
    if not idle.any():
        return [(slice(None), found)]
    patterns, group = np.unique(idle & ~idle.all(axis=0), axis=1, return_inverse=True)
    groups = [np.flatnonzero(group.ravel() == k) for k in range(patterns.shape[1])]
    return [
        (rows, [piece.take(rows) for piece in compress(found, ~pattern)])
        for rows, pattern in zip(groups, patterns.T, strict=True)
    ]


def _steep(found: Pieces) -> np.ndarray:
    """Which pieces would cost the others digits, if those were measured from them."""
    sizes = np.array(
        [max((np.abs(p.scale).max() for p in each.parts), default=0.0) for each in found]
    )
    return sizes > _STEEP * sizes.min(where=sizes > 0, initial=np.inf)


def hinges(found: list[Affine]) -> tuple[Affine, list[Affine]] | None:
    """(base, excesses) such that max(found) = base + Σ pos(excess), with one positive at most."""
    steep = _steep(found)
    base = found[min(reversed(range(len(found))), key=lambda k: (steep[k], len(found[k].parts)))]
    excesses = [piece.minus(base) for piece in found if piece is not base]
    if len(excesses) < 2:
        return base, excesses
    if len(excesses) > 2 or (ratio := excesses[0].ratio_to(excesses[1])) is None:
        return None
    # Two that point opposite ways are never positive together if first − ratio ∘ second ≤ 0.
    apart = ratio.max() < 0 and (excesses[0].offset - ratio * excesses[1].offset).max() <= 0
    return (base, excesses) if apart else None


def envelope(found: Pieces) -> tuple[Affine, Pieces] | None:
    """(base, excesses) such that max(found) = base + Σ pos(excess), with any number positive.

    The pieces must differ by multiples of one map s. In each row they are then lines in s, and
    their maximum bends once wherever a steeper line takes over.
    """
    found = [found[k] for k in np.argsort(_steep(found), kind="stable")]
    gaps = [piece.minus(found[0]) for piece in found]
    moving = (gap for gap in gaps if gap.parts and all(part.scale.all() for part in gap.parts))
    if len(found) > _MOST_PIECES or (lead := next(moving, None)) is None:
        return None
    s = Affine(lead.parts, np.zeros(lead.height))
    ratios = [gap.ratio_to(s) if gap.parts else s.offset for gap in gaps]
    level = np.stack([gap.offset for gap in gaps])
    if any(ratio is None for ratio in ratios) or not np.isfinite(level).all():
        return None
    slope, rows = np.stack(ratios), np.arange(s.height)  # type: ignore[arg-type]
    # The base is the line of least slope, so s must point away from a far steeper one.
    turn = np.where(slope.min(axis=0) < -_STEEP * np.maximum(slope.max(axis=0), 1), -1.0, 1.0)
    s, slope = s.scaled(turn), slope * turn
    top = np.where(slope == slope.min(axis=0), level, -np.inf).argmax(axis=0)
    base, excesses = added([found[0], s.scaled(slope[top, rows]).shifted(level[top, rows])]), []
    while (steeper := slope > slope[top, rows]).any():
        rise, lift = slope - slope[top, rows], level - level[top, rows]
        crossing = np.where(steeper, -lift / np.where(steeper, rise, 1), np.inf)
        top = np.where(steeper.any(axis=0), crossing.argmin(axis=0), top)
        excesses.append(s.scaled(rise[top, rows]).shifted(lift[top, rows]))
    return base, excesses
