"""What every reduction offers."""

from abc import ABC, abstractmethod

import numpy as np


class Reduction(ABC):
    """The map between the points of a problem and those of a simpler one with the same optimum."""

    @abstractmethod
    def apply(self, z: np.ndarray) -> np.ndarray:
        """A point of the problem, as one of the reduced problem."""

    @abstractmethod
    def invert(self, z: np.ndarray) -> np.ndarray:
        """A point of the reduced problem, as one of the problem."""


class Elimination(Reduction):
    """A reduction that takes out the variables `columns`, and folds the rows `ids` away.

    The other variables keep their places, and the eliminated ones count as zero.
    """

    columns: np.ndarray
    ids: np.ndarray

    def apply(self, z: np.ndarray) -> np.ndarray:
        z = z.copy()
        z[self.columns] = 0
        return z

    def invert(self, z: np.ndarray) -> np.ndarray:
        z = self.apply(z)
        z[self.columns] = self.best(z)
        return z

    @abstractmethod
    def best(self, z: np.ndarray) -> np.ndarray:
        """The optimal values of the eliminated variables, at a point of the reduced problem."""

    @abstractmethod
    def invert_multipliers(self, every: np.ndarray) -> None:
        """Fill in the multipliers of its rows, among those of `every` row of the problem."""
