"""A function's block in the interior-point method."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from convexml.linalg.curvature import Curvature


class Block(ABC):
    """The multiplier `a` of some rows, and the variables that keep it inside its domain.

    Linearising the block's conditions gives Δa = DΔr + h. The solver finds the Δr at which all
    blocks' multipliers balance.
    """

    degree = 0
    """How many products of a slack and its multiplier are driven to zero together."""

    decrement = 0.0
    """What the last step expected to gain on a smooth function."""

    a: np.ndarray

    @abstractmethod
    def linearise(self, r: np.ndarray) -> Curvature:
        """D at the current point."""

    @abstractmethod
    def aim(self, target: float) -> np.ndarray:
        """a + h, as a gradient.

        With a target of zero this is the predictor. Otherwise each product aims for `target`,
        less what the predictor's step was seen to add to second order.
        """

    @abstractmethod
    def direct(self, change: np.ndarray) -> float:
        """Find the block's step from Δr, and return how many of them stay inside its domain."""

    @abstractmethod
    def advance(self, length: float) -> None:
        """Take the step."""

    def gap(self, length: float = 0.0) -> float:
        """The sum of the products, after a step of this length."""
        return 0.0


def longest(values: np.ndarray, changes: np.ndarray) -> float:
    """How many steps keep positive values positive."""
    fall = -float((changes / values).min())
    return 1 / fall if fall > 0 else np.inf
