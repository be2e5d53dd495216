"""Show that an optimum is reached. A loss that only tends to its limit passes every other test."""

import numpy as np

from convexml.errors import TooLargeError
from convexml.structure import Selection, Structure, Term
from convexml.structure.functions import Ball, Norms, Piecewise
from convexml.systems import system

_BUDGET = 1e11


def unconfined(structure: Structure) -> np.ndarray:
    """The columns that no penalty and no pair of bounds keeps from running away."""
    above, below = np.zeros((2, structure.width), bool)
    for term in structure.terms:
        matrix, function = term.matrix, term.function
        if not isinstance(matrix, Selection):
            continue
        if isinstance(function, Piecewise):
            ends = function.lo * matrix.scale, function.hi * matrix.scale
            above[matrix.columns[np.maximum(*ends) > 0]] = True
            below[matrix.columns[np.minimum(*ends) < 0]] = True
        elif isinstance(function, Norms | Ball):
            held = matrix.columns[matrix.scale != 0]
            above[held] = below[held] = True
    return np.flatnonzero(~(above & below))


def surely_attained(structure: Structure, z: np.ndarray, multipliers: list[np.ndarray]) -> bool:
    """Whether a cheap test shows that a certified point is near a finite optimum.

    If a Newton step moves no row of a loss by ½, it leads to multipliers that are feasible and
    strictly inside their intervals, and then no direction lowers the loss for ever. False means
    only that the test did not settle the matter.
    """
    losses = [term for term in structure.terms if term.function.asymptotic]
    if not losses or not len(free := unconfined(structure)):
        return True
    pull = structure.pull(
        [
            term.function.gradient(term.residual(z)) if term.function.asymptotic else a
            for term, a in zip(structure.terms, multipliers, strict=True)
        ]
    )
    samples = [_sampled(term, len(free)) for term in losses]
    tries = (
        [losses] if all(a is b for a, b in zip(samples, losses, strict=True)) else [samples, losses]
    )
    try:
        return any(_step_is_short(structure, some, z, pull, free) for some in tries)
    except (TooLargeError, np.linalg.LinAlgError):
        return False


def _sampled(term: Term, columns: int) -> Term:
    rows = term.sample(max(2000, 20 * columns // term.function.block))
    return term if rows is None else term.take(rows)


def _step_is_short(
    structure: Structure, sample: list[Term], z: np.ndarray, pull: np.ndarray, free: np.ndarray
) -> bool:
    losses = [term for term in structure.terms if term.function.asymptotic]
    # Squares and equations can take up any pull, so they may help.
    helpers = [term for term in structure.terms if term.function.quadratic]
    curved = sample + [term for term in helpers if term.function.smooth]
    held = [term.matrix for term in helpers if not term.function.smooth]
    curvatures = [term.function.curvature(term.residual(z)) for term in curved]
    matrices = [term.matrix for term in curved]
    factor = system(matrices, curvatures, held, len(z), free, _BUDGET).factor(curvatures)
    step = factor.solve(pull, np.zeros(sum(matrix.height for matrix in held)))[0]
    if factor.hidden > 1 or (factor.singular and factor.weak is None):
        return False
    # A direction with no curvature is harmless only if no row of a loss sees it at all.
    return all(_spread(term, step) < 0.5 for term in sample) and all(
        _spread(term, direction) <= 1e-9 * term.matrix.row_norms(np.abs(direction)).max()
        for direction in (() if factor.weak is None else factor.weak.T)
        for term in losses
    )


def _spread(term: Term, direction: np.ndarray) -> float:
    """How far a direction moves the rows, not counting a shift that a whole block shares."""
    moves = term.matrix.times(direction).reshape(-1, term.function.block)
    return float(np.abs(moves if moves.shape[1] == 1 else moves - moves[:, :1]).max())
