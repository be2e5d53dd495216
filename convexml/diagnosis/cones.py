"""Conflicts among curved cones and domains, each from a problem that always has an optimum."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from convexml.certificate.bound import Bracket, prove
from convexml.certificate.scales import COLUMN_ROUNDING
from convexml.diagnosis.programs import UndecidedError, rows_of
from convexml.errors import SolveError, TooLargeError
from convexml.functions import Piecewise
from convexml.linalg import storage
from convexml.linalg.operators import Selection, design
from convexml.solvers.auto import general_solvers
from convexml.solvers.polish.finishing import finished
from convexml.solvers.protocol import Task
from convexml.structure import Presolved, Structure, Term
from convexml.structure.core import EPSILON, ROUNDING

TOL = 1e-7


def points(structure: Structure, task: Task) -> Iterator[tuple[np.ndarray, Bracket]]:
    """Each version of each solver's answer, with multipliers that are as feasible as can be."""
    own = Task(task.problem, structure, TOL, task.deadline)
    for solver in general_solvers(structure):
        with suppress(SolveError, TooLargeError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            if own.seconds_left > 0 and (answer := solver.solve(own)).z is not None:
                unchanged = Presolved(structure, structure, structure, None)
                for z, a in finished(unchanged, replace(answer, polish=True)):
                    yield z, prove(structure, z, a, TOL)


def conic_ray(structure: Structure, task: Task) -> list[np.ndarray] | None:
    """Multipliers that add the constraints up to 0 ≤ −1, or None if a point meets them all.

    They are those of the least t ≥ −1 for which r + t · (a point well inside) lies in each cone.
    Raises `UndecidedError` if neither is found.
    """
    if not structure.terms:
        return None
    relaxed = _pushed(structure, structure.terms)
    for point, bracket in points(relaxed, task):
        z, a = point[:-1], bracket.multipliers[1:]
        if (ray := _checked(structure, z, a)) is not None:
            return ray
        if not any(_violation(term, z) for term in structure.terms):
            return None
    raise UndecidedError


def empty_domain(structure: Structure, task: Task) -> list[np.ndarray] | None:
    """Multipliers that hold a row on the edge of a domain that, as log's does, excludes it."""
    terms, strict = [], []
    for term in structure.terms:
        f, slopes = term.function, term.function.slopes(term.height)
        if f.has_domain:
            positive = Piecewise.of(-np.inf, 0.0, 0.0, np.ones(term.height))
            terms.append(replace(term, function=slopes.cone or positive))
            strict += terms[-1:] * bool(f.positive_rows(np.ones(term.height, bool)).any())
        else:
            nothing = Piecewise.of(0.0, 0.0, 0.0, np.ones(term.height))
            terms.append(term if f.constraint else replace(term, function=nothing))
    for _, found in points(_pushed(structure.with_terms(terms), strict), task) if strict else ():
        # The least t is not negative, so no point is inside by more than the rounding of the data.
        if found.certificate.lower >= -10 * found.rounding and found.rounding < TOL:
            return found.multipliers[1:]
        if found.certificate.upper < 0:
            break
    return None


def _pushed(structure: Structure, some: list[Term]) -> Structure:
    """minimize t ≥ −1, where t · (a point well inside) is added to the rows of `some` terms."""
    width, unit = structure.width, structure.natural_size / structure.scales
    last = Selection(np.array([width]), -np.ones(1), width + 1)
    terms = [Term(at_most_zero(1), last, -np.ones(1))]
    for term in structure.terms:
        f, scale = term.function, term.row_scale(unit)
        push = f.interior(np.where(scale > 0, scale, 0 if f.conic else 1.0)) * (term in some)
        A = sp.hstack([rows_of(term.matrix), sp.csr_array(push[:, None])], format="csr")
        terms.append(replace(term, matrix=design(storage.suited(A), width + 1)))
    return Structure(terms, np.eye(1, width + 1, width)[0])


def at_most_zero(height: int) -> Piecewise:
    return Piecewise.of(0.0, np.inf, 0.0, np.ones(height))


def _violation(term: Term, z: np.ndarray) -> float:
    """Whether a term is broken by more than the rounding of its rows' own terms."""
    size = term.matrix.row_sizes(np.abs(z)) + np.abs(term.offset)
    return term.function.violation(term.residual(z), np.ones(term.height), ROUNDING * size)


def _checked(structure: Structure, z: np.ndarray, a: list[np.ndarray]) -> list[np.ndarray] | None:
    """The multipliers less any dust, if Σ Aᵀa vanishes in each column while Σ aᵀr − f*(a) > 0."""
    terms, residuals = structure.terms, structure.residuals(z)
    sizes = [term.matrix.row_sizes(np.abs(z)) + np.abs(term.offset) for term in terms]
    worth = [np.abs(some) * size for some, size in zip(a, sizes, strict=True)]
    largest = max(each.max() for each in worth)
    # A sparse column is added up in one run, and the errors of equal terms do not cancel.
    share = max(COLUMN_ROUNDING, EPSILON * sum(term.height for term in terms))
    for dust in (0.0, 1e-14, 1e-10):
        rows = zip(terms, a, worth, sizes, strict=True)
        ray = [t.function.clip(y * ((w >= dust * largest) | (s == 0))) for t, y, w, s in rows]
        pull, columns, excess, rounding = np.zeros(len(z)), np.zeros(len(z)), 0.0, 0.0
        for term, r, y, size in zip(terms, residuals, ray, sizes, strict=True):
            pull += term.matrix.rmatvec(y)
            columns += term.matrix.column_sizes(term.function.gradient_size(y))
            # Where r is 0, the gap of a constraint is its f*.
            excess += y @ r - term.function.gap(0 * r, y, 0 * r).sum()
            rounding += ROUNDING * np.abs(y) @ size
        if (np.abs(pull) <= share * columns).all() and excess > 10 * rounding:
            return ray
    return None
