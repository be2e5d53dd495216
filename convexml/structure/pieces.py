"""Read an elementwise, piecewise linear expression as the largest of a few affine pieces."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.structure import nodes
from convexml.structure.affine import Affine, added
from convexml.structure.linear import AffineReader, elementwise_factor
from convexml.structure.nodes import UnknownExpressionError

_MOST_PIECES = 64


def pieces(reader: AffineReader, node: Any, sign: float = 1.0) -> list[Affine]:
    """Affine maps whose elementwise maximum is sign · node."""
    kind = type(node)
    if node.is_affine():
        affine = reader.read(node)
        return [affine if sign > 0 else affine.scaled(-1.0)]
    if kind is nodes.Negate:
        return pieces(reader, node.args[0], -sign)
    if kind is (cp.maximum if sign > 0 else cp.minimum):
        return [p for arg in node.args for p in pieces_as(reader, arg, node.shape, sign)]
    if sign > 0 and (kind is cp.abs or (kind in _MAGNITUDES and node.size == node.args[0].size)):
        return magnitude(reader, node.args[0])
    if kind is nodes.Add:
        return sum_of(reader, [(arg, sign) for arg in node.args], node.shape)
    if (scaling := elementwise_factor(node)) is not None:
        inner, by = scaling
        if by.min() >= 0 or by.max() <= 0:
            found = pieces_as(reader, inner, node.shape, sign if by.min() >= 0 else -sign)
            return [piece.scaled(np.abs(by)) for piece in found]
    if kind in nodes.REARRANGEMENTS and len(node.args) == 1:
        rows = reader.sources(node)
        if rows.min() >= 0:
            return [piece.take(rows) for piece in pieces(reader, node.args[0], sign)]
    raise UnknownExpressionError(node)


_MAGNITUDES = {cp.norm1, cp.norm_inf, *nodes.PNORMS}


def pieces_as(reader: AffineReader, node: Any, shape: tuple[int, ...], sign: float) -> list[Affine]:
    """`pieces`, broadcast to a shape."""
    return [reader.broadcast(piece, node.shape, shape) for piece in pieces(reader, node, sign)]


def sum_of(
    reader: AffineReader, summands: list[tuple[Any, float]], shape: tuple[int, ...]
) -> list[Affine]:
    """The pieces of a signed sum: every way to choose one piece of each summand."""
    choices: list[list[Affine]] = [[]]
    for node, sign in summands:
        found = pieces_as(reader, node, shape, sign)
        if len(choices) * len(found) > _MOST_PIECES:
            raise UnknownExpressionError(node)
        if len(found) > 1:
            choices = [[*chosen, piece] for chosen in choices for piece in found]
        else:
            for chosen in choices:
                chosen += found
    return [added(chosen) for chosen in choices]


def magnitude(reader: AffineReader, node: Any) -> list[Affine]:
    """The pieces of |node|."""
    if node.is_affine():
        affine = reader.read(node)
        return [affine, affine.scaled(-1.0)]
    if node.is_nonneg() or node.is_nonpos():
        return pieces(reader, node, 1.0 if node.is_nonneg() else -1.0)
    raise UnknownExpressionError(node)


def opposed(left: Affine, right: Affine) -> np.ndarray | None:
    """k such that left + ρ ∘ right = k for some ρ > 0, if there is one.

    Where k ≤ 0, the two are never positive together.
    """
    ratio = left.ratio_to(right)
    return None if ratio is None or ratio.max() >= 0 else left.offset - ratio * right.offset


def hinges(found: list[Affine]) -> tuple[Affine, list[Affine]] | None:
    """(base, excesses) such that max(found) = base + Σ pos(excess), with one positive at most."""
    base = min(reversed(found), key=lambda piece: len(piece.parts))
    excesses = [piece.minus(base) for piece in found if piece is not base]
    if len(excesses) < 2:
        return base, excesses
    overlap = opposed(*excesses) if len(excesses) == 2 else None
    return (base, excesses) if overlap is not None and overlap.max() <= 0 else None
