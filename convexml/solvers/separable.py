"""The terms that each variable has to itself: squares, a breakpoint at zero, and bounds."""

from __future__ import annotations

from dataclasses import dataclass, fields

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


@dataclass
class Separable:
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
        infinite = np.full(structure.width, np.inf)
        own = cls(square, structure.linear.copy(), left, right, -infinite, infinite)
        for term in filter(is_separable, structure.terms):
            own._add(term)
        return own

    def _add(self, term: Term) -> None:
        f, matrix = term.function.pieces, term.matrix
        assert f is not None and isinstance(matrix, Selection)
        if term.function.smooth:
            self.square += matrix.column_squares(1 / f.m)
            self.slope += matrix.rmatvec(term.offset / f.m)
            return
        ends = f.lo * matrix.scale, f.hi * matrix.scale
        left, right = np.minimum(*ends), np.maximum(*ends)
        if term.function.constraint:
            level = 0.0 - term.offset / matrix.scale
            np.maximum.at(self.lower, matrix.columns, np.where(left < 0, level, -np.inf))
            np.minimum.at(self.upper, matrix.columns, np.where(right > 0, level, np.inf))
        else:
            self.left += np.bincount(matrix.columns, left, matrix.width)
            self.right += np.bincount(matrix.columns, right, matrix.width)

    def take(self, columns: np.ndarray) -> Separable:
        """The same for some variables."""
        return Separable(*self.arrays(columns))

    def arrays(self, columns: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, ...]:
        """The six fields, for a compiled loop."""
        return tuple(getattr(self, field.name)[columns] for field in fields(self))

    def value(self, z: np.ndarray) -> float:
        """The sum at z, which is within the bounds."""
        return float(
            z @ (0.5 * self.square * z + self.slope + np.where(z > 0, self.right, self.left))
        )

    def clip(self, z: np.ndarray) -> np.ndarray:
        """The nearest point within the bounds."""
        return np.minimum(np.maximum(z, self.lower), self.upper)

    def slopes(self, z: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How fast the objective rises as each variable goes up, and as it goes down.

        `gradient` is that of all the other terms.
        """
        total = gradient + self.square * z + self.slope
        up, down = (
            total + np.where(z >= 0, self.right, self.left),
            total + np.where(z > 0, self.right, self.left),
        )
        return np.where(z < self.upper, up, np.inf), np.where(z > self.lower, -down, np.inf)

    def is_free(self, z: np.ndarray) -> np.ndarray:
        """Whether each variable is off its breakpoint and its bounds."""
        return ((z != 0) | (self.left == self.right)) & (z > self.lower) & (z < self.upper)
