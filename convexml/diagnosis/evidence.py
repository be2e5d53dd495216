"""Checked evidence that a Structure has no optimum. Each piece comes from a certified solve."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexml.certificate.attainment import unconfined
from convexml.solvers.auxiliary import certified
from convexml.solvers.protocol import Task
from convexml.structure import Selection, Structure, Term
from convexml.structure.curvature import square_root
from convexml.structure.functions import LogSumExp, Loss, Norms, Piecewise, Quadratic
from convexml.structure.matrices import design

_CLEAR = 1e-7
"""A relative violation or slope above this is not rounding."""


def conflict(structure: Structure, task: Task) -> list[np.ndarray] | None:
    """Multipliers, one array per term, that add the constraints up to a contradiction."""
    unit, relaxed = structure.natural_size / structure.scales, {}
    for term in structure.terms:
        function = term.function
        if isinstance(function, Piecewise) and function.constraint:
            price = 1 / np.maximum(term.reach(unit), 1e-300)
            lo, hi = (
                np.where(np.isinf(end), np.sign(end) * price, 0)
                for end in (function.lo, function.hi)
            )
            relaxed[term] = replace(term, function=Piecewise(lo, hi, function.m))
        elif function.constraint:
            relaxed[term] = term
    if not relaxed:
        return None
    found = certified(Structure(list(relaxed.values()), np.zeros(structure.width)), task)
    if found is None or found[1].value <= _CLEAR:
        return None
    prices = dict(zip(relaxed, found[1].multipliers, strict=True))
    return [prices.get(term, np.zeros(term.height)) for term in structure.terms]


def descent(structure: Structure, task: Task) -> np.ndarray | None:
    """A direction along which the objective falls without bound."""
    if not len(unconfined(structure)) and not structure.linear.any():
        return None
    width = structure.width
    far = [_far_away(term) for term in structure.terms]
    box = [
        Term(
            _at_most_zero(width),
            Selection(np.arange(width), side * structure.scales, width),
            -np.ones(width),
        )
        for side in (1, -1)
    ]
    found = certified(Structure(far + box, structure.linear), task)
    if found is None:
        return None
    size = np.abs(structure.linear) @ (1 / structure.scales) + found[1].size
    return found[0] if found[1].value < -_CLEAR * size else None


def separation(structure: Structure, task: Task) -> np.ndarray | None:
    """A direction that lowers some rows of a loss for ever, and raises nothing."""
    terms, count = [], 0
    for term in structure.terms:
        far = _far_away(term)
        function = far.function
        ones = np.ones(far.height)
        lo, hi = (function.lo, function.hi) if isinstance(function, Piecewise) else (-ones, ones)
        for rows, side in (((lo < 0) & (hi > 0), 0), (lo >= 0, 1), (hi <= 0, -1)):
            if not rows.any():
                continue
            matrix = far.matrix if rows.all() else far.matrix.take(np.flatnonzero(rows))
            each = ones[rows]
            terms.append(
                Term(
                    Piecewise.of(-np.inf if side < 1 else 0, np.inf if side > -1 else 0, 0, each),
                    matrix,
                    0 * each,
                )
            )
            if side and term.function.asymptotic:
                terms.append(
                    Term(Piecewise.of(min(side, 0), max(side, 0), 0, each), matrix, side * each)
                )
                count += len(each)
    if structure.linear.any():
        terms.append(
            Term(_at_most_zero(1), design(structure.linear[None], structure.width), np.zeros(1))
        )
    found = certified(Structure(terms, np.zeros(structure.width)), task) if count else None
    return found[0] if found is not None and found[1].value < count - 0.5 else None


def _at_most_zero(height: int) -> Piecewise:
    return Piecewise.of(0, np.inf, 0, np.ones(height))


def _far_away(term: Term) -> Term:
    """The term's slope along a direction, far from the origin."""
    function, matrix, zeros = term.function, term.matrix, np.zeros(term.height)
    if isinstance(function, Piecewise | Loss):
        return Term(Piecewise(function.lo, function.hi, zeros), matrix, zeros)
    if isinstance(function, Norms):
        return Term(function, matrix, zeros)
    every = np.arange(matrix.width)
    if isinstance(function, LogSumExp):
        # No score may gain on that of the class which the tilt favours.
        favoured = function.tilt.reshape(-1, function.classes).argmin(axis=1)
        leaders = (favoured + function.classes * np.arange(len(favoured))).repeat(function.classes)
        rows = np.flatnonzero(leaders != np.arange(term.height))
        block = matrix.take(rows).explicit(every) - matrix.take(leaders[rows]).explicit(every)
        lo = function.tilt[rows]
        return Term(
            Piecewise(-lo, function.weight[rows], zeros[rows]),
            design(block, matrix.width),
            zeros[rows],
        )
    if isinstance(function, Quadratic):
        matrix = design(square_root(function.P.dense()) @ matrix.explicit(every), matrix.width)
    return Term(
        Piecewise.of(-np.inf, np.inf, 0, np.ones(matrix.height)), matrix, np.zeros(matrix.height)
    )
