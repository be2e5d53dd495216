"""The smooth part of an objective, as Newton's method sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexml.linalg.curvature import Curvature
from convexml.linalg.kkt.dense import DenseSystem
from convexml.linalg.operators import Design, Matrix
from convexml.runtime.threads import in_parallel
from convexml.structure import Structure, Term

_ROWS_PER_VARIABLE = 25
"""A sample smaller than this gives a Hessian too rough to be of use."""

_THINNING = 6


class Evaluation(NamedTuple):
    """The value at a point, the size to which its errors are relative, and the gradient."""

    value: float
    size: float
    gradient: np.ndarray


@dataclass(eq=False)
class SmoothObjective:
    """A structure whose terms are all smooth, each counted `weights[k]` times."""

    structure: Structure
    weights: list[float]

    @cached_property
    def _pieces(self) -> list[list[Term]]:
        return [term.pieces() for term in self.structure.terms]

    def at(self, z: np.ndarray) -> Evaluation:
        """One pass over the data: each piece is still in the cache when its gradient is formed."""

        def visit(term: Term) -> tuple[float, np.ndarray]:
            value, a = term.function.value_and_gradient(term.residual(z))
            return value, term.matrix.rmatvec(term.function.as_gradient(a))

        values, gradient = [], self.structure.linear.copy()
        for weight, pieces in zip(self.weights, self._pieces, strict=True):
            found = in_parallel(visit, pieces)
            values.append(weight * sum(value for value, _ in found))
            gradient += weight * sum(pull for _, pull in found)
        return Evaluation(*self.structure.total(z, values), gradient)

    def curved(self, z: np.ndarray) -> tuple[list[Matrix], list[Curvature]]:
        """The matrices A and curvatures D of the Hessian Σ AᵀDA."""
        terms = self.structure.terms
        pairs = zip(terms, self.weights, strict=True)
        curvatures = [t.function.damped_curvature(t.residual(z)).scaled(w) for t, w in pairs]
        return [term.matrix for term in terms], curvatures

    def hessian(self, z: np.ndarray) -> np.ndarray:
        """The Hessian, dense."""
        matrices, curvatures = self.curved(z)
        return DenseSystem(matrices, [], np.arange(len(z)), len(z)).hessian(curvatures)

    def sample(self) -> SmoothObjective | None:
        """The same objective from a sixth of its rows, if it has rows to spare."""
        terms, weights = list(self.structure.terms), list(self.weights)
        for k, term in enumerate(terms):
            count = term.height // term.function.block // _THINNING
            if not (isinstance(term.matrix, Design) and term.matrix.is_large):
                continue
            enough = count >= _ROWS_PER_VARIABLE * len(term.matrix.columns)
            if enough and (rows := term.sample(count)) is not None:
                terms[k], weights[k] = term.take(rows), weights[k] * term.height / len(rows)
        sample = SmoothObjective(self.structure.with_terms(terms), weights)
        return None if weights == self.weights else sample
