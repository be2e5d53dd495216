"""Directions along which a Structure with curved cones has no optimum."""

import numpy as np

from convexml.certificate.bound import Bracket
from convexml.diagnosis.cones import TOL, at_most_zero, points
from convexml.diagnosis.programs import rows_of
from convexml.diagnosis.recession import Recession, RecessionDirection
from convexml.diagnosis.separation import gaining_direction
from convexml.functions import Piecewise
from convexml.functions.maximum import Max
from convexml.functions.norms import Norms
from convexml.linalg import storage
from convexml.linalg.operators import Selection, design
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term
from convexml.structure.core import TRACE

_NEAR = 30.0
"""In natural sizes: well past the data, and well short of where `is_far_out` begins."""

_CLEAR = 1e3
"""At an edge of a cone, rounding costs a few times its first-order estimate. This is far more."""


def find_conic_direction(structure: Structure, task: Task) -> RecessionDirection | None:
    """A checked direction that shows a feasible Structure to have no optimum, or None."""
    if (d := _descent(structure, task)) is not None:
        return RecessionDirection(d)
    for term in (t for t in structure.terms if t.function.of_matrices and t.function.flattens):
        if (d := _growth(structure, term, task)) is not None:
            return RecessionDirection(d, "curve")
    # A step that costs nothing and leaves a cone slack would make an optimum one without that cone.
    first = None
    while (found := _loosening(structure, task)) is not None:
        first, structure = found[0] if first is None else first, found[1]
        if Recession(structure).descent(task) is not None or _descent(structure, task) is not None:
            return RecessionDirection(first, "curve")
        if gaining_direction(structure, task) is not None:
            return RecessionDirection(first, "curve")
    return None


def find_retreat(
    structure: Structure, z: np.ndarray, found: Bracket, task: Task
) -> np.ndarray | None:
    """A free step from a far, feasible point that shows the optimum to lie beyond every point.

    It loosens a cone that has a price, and no point that stays near the data is as good.
    """
    unit, rows = structure.natural_size / structure.scales, {}
    worth = [
        abs(a) * t.row_scale(unit) for t, a in zip(structure.terms, found.multipliers, strict=True)
    ]
    usual = np.abs(structure.linear) @ unit or found.size
    for term, some in zip(structure.terms, worth, strict=True):
        rows[term] = np.zeros(term.height, bool)
        if (f := term.function).conic:
            priced = some.reshape(-1, f.block).sum(axis=1) > TOL * usual
            axes = f.slopes(term.height)
            rows[term] = priced.repeat(f.block) & ((axes.lo == 0) | (axes.hi == 0))
    if (d := gaining_direction(structure, task, rows)) is None:
        return None
    along = d * structure.scales / np.abs(d * structure.scales).max() / unit
    # An exponential fades within a few natural sizes, so the limit is also a tenth of the way to z.
    reach = min(_NEAR, along @ z - 0.9 * abs(along @ z))
    limit = Term(at_most_zero(1), design(along[None], len(z)), np.array([-reach]))
    for _, near in points(structure.with_terms([*structure.terms, limit]), task):
        if near.certificate.lower > found.value + found.rounding:
            return d
        if near.certificate.ok:
            break
    return None


def _descent(structure: Structure, task: Task) -> np.ndarray | None:
    """A direction within a box along which the objective falls in a straight line."""
    if (rates := _rates(structure)) is None:
        return None
    for d, bracket in points(rates, task):
        steepest = np.abs(rates.linear / structure.scales).max()
        noise = max(_CLEAR * bracket.rounding, TOL * steepest)
        if bracket.is_bound and bracket.value < -noise:
            return d * (np.abs(d * structure.scales) > TOL)
        if bracket.certificate.ok or bracket.certificate.lower > -noise:
            break
    return None


def _growth(structure: Structure, term: Term, task: Task) -> np.ndarray | None:
    """A direction that costs nothing, to rounding, and enlarges the matrix of a log-determinant."""
    rates, sizes = _rates(structure), term.row_scale(1 / structure.scales)
    assert rates is not None
    diagonal = (term.function.slopes(term.height).hi == 0) / np.where(sizes, sizes, np.inf)
    # A matrix that grows at all within the box has a trace of this order, in these units.
    trace = design(-term.matrix.rmatvec(diagonal)[None], structure.width)
    grows = Term(at_most_zero(1), trace, np.array([1 / term.height]))
    for d, bracket in points(rates.with_terms([*rates.terms, grows]), task):
        noise = TRACE * np.abs(rates.linear) @ np.abs(d)
        if not bracket.certificate.primal and bracket.value <= noise:
            return d * (np.abs(d * structure.scales) > TOL)
        if bracket.certificate.lower > noise:
            break
    return None


def _rates(structure: Structure) -> Structure | None:
    """The objective's rate far along each direction within a box, unless no cone limits those."""
    width, linear, terms = structure.width, structure.linear.copy(), []
    for term in structure.terms:
        f, matrix = term.function.slopes(term.height), term.matrix
        function = f.cone or Piecewise(f.lo, f.hi, np.zeros(term.height))
        if f.totals is not None:
            function, linear = Max(f.totals, f.groups), linear + matrix.rmatvec(f.lo)
        elif f.radii is not None:
            function = Norms(f.radii, f.groups)
        elif f.span is not None:
            matrix = design(f.span.dense() @ storage.to_dense(rows_of(matrix)), width)
        terms.append(Term(function, matrix, np.zeros(term.height)))
    if not any(term.function.conic for term in terms):
        return None
    box = Selection(np.tile(np.arange(width), 2), np.r_[structure.scales, -structure.scales], width)
    return Structure([*terms, Term(at_most_zero(2 * width), box, -np.ones(2 * width))], linear)


def _loosening(structure: Structure, task: Task) -> tuple[np.ndarray, Structure] | None:
    """A direction of rate zero that takes some cones inside, and the Structure without those."""
    rows = {term: term.function.loosening(_levels(term)) for term in structure.terms}
    if (d := gaining_direction(structure, task, rows)) is None:
        return None
    terms = []
    for term in structure.terms:
        moves, block = np.abs(term.matrix.matvec(d)), term.function.block
        moved = rows[term] & (moves > 1e-10 * term.matrix.row_sizes(np.abs(d)))
        stays = np.flatnonzero(~moved.reshape(-1, block).any(axis=1).repeat(block))
        terms += [term] if not moved.any() else [term.take(stays)] if len(stays) else []
    return d, structure.with_terms(terms)


def _levels(term: Term) -> np.ndarray:
    """The value of each row that no variable enters, and NaN for the others."""
    return np.where(term.matrix.row_sizes(np.ones(term.matrix.width)) > 0, np.nan, term.offset)
