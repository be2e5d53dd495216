"""General rewrites that bring the many spellings of a problem to one form."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from convexml.functions import Piecewise
from convexml.functions.base import Root
from convexml.structure.affine import Affine, close, layout, stacked
from convexml.structure.reader.linear import finite
from convexml.structure.symbolic import Builder, SymbolicTerm


def join_loops(builder: Builder) -> None:
    """Turn the many like terms that a Python loop makes into one."""
    if sum(map(_is_form, builder.terms)) > 3:
        builder.terms = [_as_squares(term) for term in builder.terms]
    if len(builder.terms) > 3:
        builder.terms = _joined(builder.terms, lambda term: layout(term.affine), 4)
    # What is left numerous shares no layout, and becomes one sparse matrix.
    if len(builder.terms) > 16:
        builder.terms = _joined(builder.terms, lambda term: None, 16)


def rooted(root: Root, affine: Affine) -> Affine | None:
    """The map inside the root's norm, or None if that has no rows."""
    if root.factor.ndim == 1:
        return affine.scaled(root.factor)
    return affine.premultiplied(root.factor) if len(root.factor) else None


def _is_form(term: SymbolicTerm) -> bool:
    return not term.function.separable and term.function.quadratic


def _as_squares(term: SymbolicTerm) -> SymbolicTerm:
    """A small quadratic form as a sum of squares, which can be joined to others."""
    found = term.function.root() if _is_form(term) and term.affine.height <= 64 else None
    if found is None or (root := rooted(found, term.affine)) is None:
        return term
    squares = Piecewise.of(-np.inf, np.inf, 0.5, np.ones(root.height))
    return SymbolicTerm(squares, root, term.ids[: root.height], term.origins, term.in_objective)


def _joined(
    terms: list[SymbolicTerm], key: Callable[[SymbolicTerm], Hashable], least: int
) -> list[SymbolicTerm]:
    groups: dict[Hashable, list[SymbolicTerm]] = defaultdict(list)
    for term in terms:
        kind = term.function.kind() or id(term)
        groups[kind, term.in_objective, term.function.linear, key(term)].append(term)
    result = []
    for group in groups.values():
        if len(group) < least:
            result += group
            continue
        first = group[0]
        function = first.function.joined([term.function for term in group])
        affine = stacked([term.affine for term in group])
        ids = np.concatenate([term.ids for term in group])
        origins = [origin for term in group for origin in term.origins]
        result.append(SymbolicTerm(function, affine, ids, origins, first.in_objective))
    return result


def merge_losses(builder: Builder) -> None:
    """Add up the terms of the objective that are functions of the same rows.

    That makes one pinball of τ·pos(r) + (1 − τ)·neg(r), and one logistic loss of a likelihood.
    The linear terms that are left go to the linear part.
    """
    kept: list[SymbolicTerm] = []
    targets: list[SymbolicTerm] = []
    for term in sorted(builder.terms, key=lambda term: term.function.linear):
        if term.in_objective and any(_absorb(target, term, builder) for target in targets):
            continue
        if term.function.linear:
            builder.add_linear(term.affine, term.function.slopes(term.affine.height).lo)
        else:
            kept.append(term)
            if term.in_objective and len(targets) < 32:
                targets.append(term)
    builder.terms = kept


def _absorb(target: SymbolicTerm, term: SymbolicTerm, builder: Builder) -> bool:
    """Add a piecewise linear term to the target, if it is a function of the target's rows."""
    own, function = term.function.pieces, target.function
    if own is None or own.m.any():
        return False
    rows = _picked_rows(term.affine, target) if term.function.linear else None
    affine = target.affine if rows is None else target.affine.take(rows)
    if (ratio := term.affine.ratio_to(affine)) is None:
        return False
    if term.function.linear:
        slope = own.lo * ratio
        merged = function.tilted(
            slope if rows is None else np.bincount(rows, slope, len(target.ids))
        )
        if merged is None:
            return False
        builder.constant += (own.lo @ (term.affine.offset - ratio * affine.offset)).item()
    elif (other := function.pieces) is not None and not other.m.any():
        if not close(term.affine.offset, ratio * affine.offset):
            return False
        ends = own.lo * ratio, own.hi * ratio
        merged = Piecewise(other.lo + np.minimum(*ends), other.hi + np.maximum(*ends), own.m)
    else:
        return False
    target.function, target.origins = merged, target.origins + term.origins
    return True


def _picked_rows(affine: Affine, target: SymbolicTerm) -> np.ndarray | None:
    """The rows of a softmax's scores that `affine` may have been picked from by index."""
    if target.function.block == 1:
        return None
    for part, whole in zip(affine.parts, target.affine.parts, strict=False):
        if not (part.is_selection or whole.is_selection) and whole.rows is None:
            fits = part.rows is not None and part.rows.max() < target.affine.height
            return part.rows if fits else None
    return None


def drop_idle_rows(builder: Builder, multipliers: np.ndarray) -> None:
    """Take out the rows that are linear or constant, and record their `multipliers`.

    What is left of each `Piecewise` is split so that its rows share a pattern.
    """
    kept = []
    for term in builder.terms:
        for rest in _without_linear_rows(term, builder, multipliers):
            if (pieces := rest.function.pieces) is not None:
                for part in _by_pattern(rest, pieces.patterns()):
                    kept += _without_constant_rows(part, builder, multipliers)
            else:
                kept.append(rest)
    for term in kept:
        finite(term.affine.offset)
    finite(np.append(builder.linear, builder.constant))
    builder.terms = kept


def _remaining(term: SymbolicTerm, dropped: np.ndarray) -> list[SymbolicTerm]:
    return [] if dropped.all() else [term.take(np.flatnonzero(~dropped))]


def _without_linear_rows(
    term: SymbolicTerm, builder: Builder, multipliers: np.ndarray
) -> list[SymbolicTerm]:
    found = term.function.linear_rows()
    if found is None or not found[0].any():
        return [term]
    rows = np.flatnonzero(found[0])
    multipliers[term.ids[rows]] = slope = found[1][rows]
    if slope.any():
        builder.add_linear(term.affine.take(rows), slope)
        if (pieces := term.function.pieces) is not None:
            builder.constant -= 0.5 * (pieces.m[rows] @ slope**2).item()
    return _remaining(term, found[0])


def _by_pattern(term: SymbolicTerm, patterns: np.ndarray) -> list[SymbolicTerm]:
    if (patterns == patterns[0]).all():
        return [term]
    return [term.take(np.flatnonzero(patterns == pattern)) for pattern in np.unique(patterns)]


def _without_constant_rows(
    term: SymbolicTerm, builder: Builder, multipliers: np.ndarray
) -> list[SymbolicTerm]:
    """Drop the rows that no variable enters and the infinite bounds, unless they are violated."""
    function, offset = term.function, term.affine.offset
    constant = np.ones(len(offset), bool)
    for part in term.affine.parts:
        constant &= part.scale == 0
    if function.constraint and function.pieces is not None:
        has_lo, has_hi = function.pieces.ends
        excess = offset if has_lo else -offset if has_hi else np.abs(offset)
        constant = (constant & (excess <= 0)) | (excess == -np.inf)
    if not constant.any():
        return [term]
    rows = np.flatnonzero(constant)
    some, level = function.take(rows), np.where(np.isinf(offset[rows]), 0, offset[rows])
    multipliers[term.ids[rows]] = some.gradient(level)
    builder.constant += some.value(level)
    return _remaining(term, constant)
