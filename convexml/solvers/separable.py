"""The terms that each variable has to itself: squares, a breakpoint at zero, and bounds."""

from typing import NamedTuple

import numpy as np

from convexml.linalg.operators import Selection
from convexml.structure import Structure, Term


def is_separable(term: Term) -> bool:
    """Whether `Separable` can hold the term."""
    function = term.function
    if not (isinstance(term.matrix, Selection) and function.pieces):
        return False
    if function.smooth:
        return function.quadratic
    return bool(term.matrix.scale.all()) and (function.constraint or not term.offset.any())


def bounds(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bound on each variable."""
    lower, upper = np.full(structure.width, -np.inf), np.full(structure.width, np.inf)
    for term in structure.terms:
        f, matrix = term.function.pieces, term.matrix
        if f and term.function.constraint and isinstance(matrix, Selection):
            scale, above, below = matrix.scale, f.hi == np.inf, f.lo == -np.inf
            level = 0.0 - term.offset / np.where(scale != 0, scale, 1)
            floors = np.where(scale > 0, below, above) & (scale != 0)
            ceilings = np.where(scale > 0, above, below) & (scale != 0)
            np.maximum.at(lower, matrix.columns[floors], level[floors])
            np.minimum.at(upper, matrix.columns[ceilings], level[ceilings])
    return lower, upper


class Separable(NamedTuple):
    """Σ ½·square·z² + slope·z + max(left·z, right·z), with lower ≤ z ≤ upper."""

    square: np.ndarray
    slope: np.ndarray
    left: np.ndarray
    right: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, structure: Structure) -> Separable:
        """The structure's linear part and its separable terms, less any constant."""
        square, left, right = np.zeros((3, structure.width))
        slope = structure.linear.copy()
        for term in filter(is_separable, structure.terms):
            f, matrix = term.function.pieces, term.matrix
            assert f is not None
            if term.function.smooth:
                square += matrix.column_squares(1 / f.m)
                slope += matrix.rmatvec(term.offset / f.m)
            elif not term.function.constraint:
                ends = f.lo * matrix.scale, f.hi * matrix.scale
                left += np.bincount(matrix.columns, np.minimum(*ends), matrix.width)
                right += np.bincount(matrix.columns, np.maximum(*ends), matrix.width)
        return cls(square, slope, left, right, *bounds(structure))

    def take(self, columns: np.ndarray) -> Separable:
        """The same for some variables."""
        return Separable(*(field[columns] for field in self))

    def value(self, z: np.ndarray) -> float:
        """The sum at z, which is within the bounds."""
        slope = self.slope + np.where(z > 0, self.right, self.left)
        return float(z @ (0.5 * self.square * z + slope))

    def clip(self, z: np.ndarray) -> np.ndarray:
        """The nearest point within the bounds."""
        return np.minimum(np.maximum(z, self.lower), self.upper)

    def slopes(self, z: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How fast the objective rises as each variable goes up, and as it goes down.

        `gradient` is that of all the other terms.
        """
        total = gradient + self.square * z + self.slope
        up = total + np.where(z >= 0, self.right, self.left)
        down = total + np.where(z > 0, self.right, self.left)
        return np.where(z < self.upper, up, np.inf), np.where(z > self.lower, -down, np.inf)

    def is_free(self, z: np.ndarray) -> np.ndarray:
        """Whether each variable is off its breakpoint and its bounds."""
        return ((z != 0) | (self.left == self.right)) & (z > self.lower) & (z < self.upper)
