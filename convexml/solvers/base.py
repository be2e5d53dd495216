"""The reasons that our solvers share for turning a problem down."""

from collections.abc import Callable

import numpy as np

from convexml.errors import TooLargeError
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import system
from convexml.structure import Structure, Term


def unreadable() -> str:
    """Why a solver of ours cannot take a problem without a Structure."""
    return "the problem has an expression that our own solvers cannot read (`plan` shows which)"


def first_unfit(structure: Structure, fits: Callable[[Term], bool]) -> str | None:
    """The first term that does not fit, in words."""
    return next((term.function.name for term in structure.terms if not fits(term)), None)


def unfactorable(structure: Structure, iterative: bool = False) -> str | None:
    """Why a Newton step on the whole structure is out of reach, if it is."""
    if structure.width <= 1000:
        return None
    is_equality = [term.function.quadratic and not term.function.smooth for term in structure.terms]
    curved = [
        term
        for term, equalities in zip(structure.terms, is_equality, strict=True)
        if not equalities
    ]
    equalities = [
        term.matrix
        for term, equalities in zip(structure.terms, is_equality, strict=True)
        if equalities
    ]
    try:
        system(
            [t.matrix for t in curved],
            [_like(t) for t in curved],
            equalities,
            structure.width,
            iterative=iterative,
        )
    except TooLargeError as error:
        return str(error)
    return None


def _like(term: Term) -> Curvature:
    """A curvature of the shape that the term will have."""
    ones = np.ones(term.height)
    if term.function.pieces:
        return Diagonal(ones)
    return term.function.covariance(ones, ones, ones, 1.0)
