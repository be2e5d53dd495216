"""Read an elementwise, piecewise linear expression as the largest of a few affine pieces."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.structure.affine import Affine, added
from convexml.structure.reader.linear import AffineReader, elementwise_factor

_STEEP = 1e3
"""A piece this many times steeper than another takes three digits from their difference."""

_MOST_PIECES = 64


Signed = list[tuple[Any, float]]
Pieces = list[Affine]


def pieces(reader: AffineReader, node: Any, sign: float = 1.0) -> Pieces:
    """Affine maps whose elementwise maximum is sign · node."""
    done = reader.known_pieces
    stack: list[tuple[Any, float, Any]] = [(node, sign, None)]
    while stack:
        top, side, rule = stack.pop()
        if rule is not None:
            done[id(top), side] = rule[1]([done[id(arg), by] for arg, by in rule[0]])
        elif (id(top), side) in done:
            continue
        elif top.is_affine():
            affine = reader.read(top)
            done[id(top), side] = [affine if side > 0 else affine.scaled(-1.0)]
        else:
            rule = _rule(reader, top, side)
            stack += [(top, side, rule), *((arg, by, None) for arg, by in rule[0])]
    return done[id(node), sign]


def _rule(reader: AffineReader, node: Any, sign: float) -> tuple[Signed, Callable[..., Pieces]]:
    """The signed arguments whose pieces make those of sign · node, and how they do."""
    kind, alike = type(node), [(arg, sign) for arg in node.args]
    if kind is nodes.Negate:
        return [(node.args[0], -sign)], _all
    if kind is (cp.maximum if sign > 0 else cp.minimum):
        return alike, lambda found: _all(_spread(reader, alike, node.shape, found))
    if sign > 0 and (kind is cp.abs or (kind in _MAGNITUDES and node.size == node.args[0].size)):
        return _magnitudes(node.args[0]), _all
    if kind is nodes.Add:
        return alike, partial(_sums, reader, alike, node.shape)
    if (scaling := elementwise_factor(node)) is not None:
        inner, by = scaling
        if by.min() >= 0 or by.max() <= 0:
            below = [(inner, sign if by.min() >= 0 else -sign)]
            spread = partial(_spread, reader, below, node.shape)
            return below, lambda found: [piece.scaled(np.abs(by)) for piece in spread(found)[0]]
    if kind in nodes.REARRANGEMENTS and len(node.args) == 1:
        rows = reader.sources(node)
        if rows.min() >= 0:
            return alike, lambda found: [piece.take(rows) for piece in found[0]]
    raise UnknownExpressionError(node)


_MAGNITUDES = {cp.norm1, cp.norm_inf, *nodes.PNORMS}


def _all(found: list[Pieces]) -> Pieces:
    # A shared node's pieces come only once, or a chain of maxima could double them at each step.
    return list({id(piece): piece for some in found for piece in some}.values())


def _spread(
    reader: AffineReader, signed: Signed, shape: tuple[int, ...], found: list[Pieces]
) -> list[Pieces]:
    pairs = zip(signed, found, strict=True)
    return [[reader.broadcast(p, node.shape, shape) for p in some] for (node, _), some in pairs]


def sum_of(reader: AffineReader, summands: Signed, shape: tuple[int, ...]) -> Pieces:
    """The pieces of a signed sum: every way to choose one piece of each summand."""
    return _sums(reader, summands, shape, [pieces(reader, *summand) for summand in summands])


def _sums(
    reader: AffineReader, summands: Signed, shape: tuple[int, ...], found: list[Pieces]
) -> Pieces:
    choices: list[Pieces] = [[]]
    for (node, _), some in zip(summands, _spread(reader, summands, shape, found), strict=True):
        if len(choices) * len(some) > max(_MOST_PIECES, len(choices), len(some)):
            raise UnknownExpressionError(node)
        if len(some) > 1:
            choices = [[*chosen, piece] for chosen in choices for piece in some]
        else:
            for chosen in choices:
                chosen += some
    return [added(chosen) for chosen in choices]


def _magnitudes(node: Any) -> Signed:
    if node.is_affine():
        return [(node, 1.0), (node, -1.0)]
    if node.is_nonneg() or node.is_nonpos():
        return [(node, 1.0 if node.is_nonneg() else -1.0)]
    raise UnknownExpressionError(node)


def magnitude(reader: AffineReader, node: Any) -> Pieces:
    """The pieces of |node|."""
    return _all([pieces(reader, *signed) for signed in _magnitudes(node)])


def opposed(left: Affine, right: Affine) -> np.ndarray | None:
    """k such that left + ρ ∘ right = k for some ρ > 0, if there is one.

    Where k ≤ 0, the two are never positive together.
    """
    ratio = left.ratio_to(right)
    return None if ratio is None or ratio.max() >= 0 else left.offset - ratio * right.offset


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
    overlap = opposed(*excesses) if len(excesses) == 2 else None
    return (base, excesses) if overlap is not None and overlap.max() <= 0 else None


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
    level = np.array([gap.offset for gap in gaps])
    if any(ratio is None for ratio in ratios) or not np.isfinite(level).all():
        return None
    slope, rows = np.array(ratios), np.arange(s.height)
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
