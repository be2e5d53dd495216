"""The system as one dense matrix over the variables: for tall data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.linalg.curvature import Curvature, Diagonal, Form
from convexml.linalg.kkt.base import Factor, Pair, System
from convexml.linalg.kkt.equations import Elimination, Equations
from convexml.linalg.kkt.inverse import Inverse, Root, Spectral, exact_inverse, rough_inverse
from convexml.linalg.operators import Design

_LARGEST_ROOT = 1000
"""The root of a larger quadratic form costs too much to take."""


@dataclass(eq=False)
class DenseSystem(System):
    """Cholesky on H, restricted to the null space of E."""

    @cached_property
    def _equations(self) -> Equations | None:
        return Equations(self.dense_equalities()) if self.equalities else None

    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        H = self.hessian(curvatures)
        space = self._equations.eliminate(H.diagonal()) if self._equations else None
        reduced = space.projected(space.projected(H).T) if space else H
        squares = np.abs(H.diagonal())
        squares = space.projected_squares(squares) if space else squares
        forms = [c.P.shape[0] for c in curvatures if isinstance(c, Form)]
        exact = (exact and max(forms, default=0) <= _LARGEST_ROOT) or not len(reduced)
        inverse: Inverse
        if exact:
            removed = self._removed(curvatures)
            removed = space.projected_squares(removed) if space else removed
            inverse = exact_inverse(reduced, squares, removed, self._root(curvatures, space))
        else:
            inverse = rough_inverse(reduced, squares)

        def solve(g: np.ndarray, e: np.ndarray) -> Pair:
            g = g[self.free]
            if space is None:
                return self.widened(inverse.solve(-g)), e
            step = space.particular(e)
            step -= space.expanded(inverse.solve(space.projected(g + H @ step)))
            return self.widened(step), space.multipliers(g + H @ step)

        error = max(inverse.error, self._equations.error if self._equations else 0.0)
        factor = Factor(solve, error, exact)
        if isinstance(inverse, Spectral):
            factor.weak = self._directions(inverse.weak, space)
            if inverse.null is not None:
                # An entry that is only noise would be large in the units of a tiny column.
                null = inverse.null * (np.abs(inverse.null) > 1e-12) / inverse.scale[:, None]
                factor.singular, factor.null = True, self._directions(null, space)
        return factor

    def hessian(self, curvatures: list[Curvature]) -> np.ndarray:
        """H on the free entries."""
        pairs = zip(self.curved, curvatures, strict=True)
        grams = (curvature.gram(matrix, self.free) for matrix, curvature in pairs)
        H = next(grams) if self.curved else np.zeros((len(self.free),) * 2)
        for gram in grams:
            H += gram
        return H

    def _directions(self, v: np.ndarray, space: Elimination | None) -> np.ndarray:
        return self.widened(space.expanded(v) if space else v)

    def _removed(self, curvatures: list[Curvature]) -> np.ndarray:
        total = np.zeros(self.width)
        for matrix, curvature in zip(self.curved, curvatures, strict=True):
            if isinstance(matrix, Design) and isinstance(curvature, Diagonal):
                total += matrix.removed_squares(curvature.weights)
        return total[self.free]

    def _root(self, curvatures: list[Curvature], space: Elimination | None) -> Root:
        pairs = list(zip(self.curved, curvatures, strict=True))

        def matvec(v: np.ndarray) -> np.ndarray:
            z = self._directions(v, space)
            return np.concatenate([[0.0], *(c.root(matrix.matvec(z)) for matrix, c in pairs)])

        def normal(v: np.ndarray) -> np.ndarray:
            z, total = self._directions(v, space), np.zeros(self.width)
            for matrix, c in pairs:
                total += matrix.rmatvec(c.root_transposed(c.root(matrix.matvec(z))))
            return space.projected(total[self.free]) if space else total[self.free]

        return Root(matvec, normal)
