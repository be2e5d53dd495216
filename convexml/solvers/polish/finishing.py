"""What is done to a solver's point before it is judged."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexml.errors import TooLargeError
from convexml.solvers.polish.active_set import Polished, polish_active_set
from convexml.solvers.polish.projection import projected
from convexml.solvers.polish.refinement import refined
from convexml.solvers.polish.ties import least_norm, middle_intercept
from convexml.solvers.protocol import Answer
from convexml.solvers.separable import bounds
from convexml.structure import Hints, Presolved, Structure

_POLISH_BUDGET = 5e10

Point = tuple[np.ndarray, Hints | None]


def finished(presolved: Presolved, answer: Answer) -> Iterator[Point]:
    """Versions of an answer's point in the original variables, the most finished first."""
    if answer.error and not answer.tied and answer.z is not None:
        with np.errstate(all="ignore"):
            z = refined(presolved, answer.z, answer.error)
        if z is not None:
            yield z, None
    for z, a in _versions(presolved, answer):
        yield presolved.invert(np.clip(z, *bounds(presolved.structure)) if answer.polish else z), a


def _versions(presolved: Presolved, answer: Answer) -> Iterator[Point]:
    structure, z, a = presolved.structure, answer.z, answer.multipliers
    assert z is not None
    if answer.polish and structure.is_near_origin(z):
        yield np.zeros(len(z)), a
    nearest = _projected(structure, z, a) if answer.polish else iter(())
    # Newton's method is costly on these two shapes, and what a solver gives them often passes.
    if structure.is_network_like or structure.has_large_cones:
        yield from nearest
    found = polished(structure, z, a) if answer.polish else None
    if found is not None or answer.tied:
        exact, multipliers = (z, a) if found is None else (found.z, found.multipliers)
        tied = exact if found and found.unique else least_norm(presolved, exact, multipliers)
        chosen = middle_intercept(structure, tied, multipliers)
        if chosen is not exact:
            yield chosen, multipliers
        # A long move along a tie carries the data's rounding with it, and leaves the breakpoints.
        if tied is not exact and (again := polished(structure, tied, multipliers)) is not None:
            yield again.z, again.multipliers
        if found is not None:
            yield exact, multipliers
    yield from nearest
    if answer.polish and a is not None:
        with suppress(TooLargeError):
            yield z, _complementary(structure, z, a)
    yield z, a


def _projected(structure: Structure, z: np.ndarray, a: Hints | None) -> Iterator[Point]:
    with suppress(TooLargeError, np.linalg.LinAlgError):
        if a is not None and (near := projected(structure, z, a, _POLISH_BUDGET)) is not None:
            yield near, _complementary(structure, near, a)


def _complementary(structure: Structure, z: np.ndarray, a: Hints) -> Hints:
    """The multipliers, less the traces that an interior-point method leaves on inactive rows."""
    residuals = structure.residuals(z)
    size = structure.measure(z, residuals)[1] + 1e-300
    a, row_scales = structure.completed(a, residuals), structure.row_scales(z)
    functions = [term.function for term in structure.terms]
    return [
        some if f.has_domain or f.conic else f.face(r, some, scale, size).multiplier
        for f, r, some, scale in zip(functions, residuals, a, row_scales, strict=True)
    ]


def off_breakpoints(presolved: Presolved, z: np.ndarray, a: Hints) -> Point | None:
    """The optimum with each active row just on the cheaper side of its breakpoint."""
    structure, terms = presolved.structure, []
    for term, some in zip(structure.terms, a, strict=True):
        if term.function.polyhedral and not term.function.equality:
            f = term.function.slopes(term.height)
            roundoff = term.roundoff(z, term.matrix.row_sizes(np.abs(z)) + np.abs(term.offset))
            side = np.sign((f.hi - some) - (some - f.lo))
            term = replace(term, offset=term.offset + side * roundoff / 2)
        terms.append(term)
    found = None if terms == structure.terms else polished(structure.with_terms(terms), z, a)
    return None if found is None else (presolved.invert(found.z), found.multipliers)


def polished(structure: Structure, z: np.ndarray, a: Hints | None) -> Polished | None:
    """The exact solution on the active set that (z, a) suggest, if it can be had."""
    if a is None:
        return None
    try:
        with np.errstate(all="ignore"):
            return polish_active_set(structure, z, a, budget=_POLISH_BUDGET)
    except TooLargeError, np.linalg.LinAlgError:
        return None
