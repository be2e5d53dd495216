"""What the interior-point method needs from each kind of function."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from convexml.linalg.curvature import Curvature
from convexml.structure import Term


class Block(ABC):
    """The multiplier `a` of some rows, and the variables that keep it inside its domain.

    Linearising the block's conditions gives Δa = DΔr + h. The solver finds the Δr at which all
    blocks' multipliers balance.
    """

    degree = 0
    """How many products of a slack and its price are driven to zero together."""

    a: np.ndarray

    @abstractmethod
    def linearise(self, r: np.ndarray) -> Curvature:
        """D at the current point."""

    @abstractmethod
    def aim(self, target: float) -> np.ndarray:
        """a + h, as a force.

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


class SmoothBlock(Block):
    """A smooth function needs no barrier, only steps over which its Hessian is a fair guide."""

    def __init__(self, term: Term) -> None:
        self.function, self.decrement = term.function, np.inf

    def linearise(self, r: np.ndarray) -> Curvature:
        self.r, self.a = r, self.function.gradient(r)
        self.force, self.curvature = (
            self.function.as_gradient(self.a),
            self.function.damped_curvature(r),
        )
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        return self.force

    def direct(self, change: np.ndarray) -> float:
        self.change = change
        if self.function.quadratic:
            self.decrement = 0.0
            return np.inf
        self.decrement = float(change @ self.curvature.matvec(change))
        value, slope = self.function.value(self.r), self.force @ change
        for length in 0.5 ** np.arange(60):
            rise = self.function.value(self.r + length * change) - value - length * slope
            if rise <= 0.9 * length * self.decrement + 1e-13 * abs(value):
                return np.inf if length == 1 else length
        return 0.0

    def advance(self, length: float) -> None:
        self.a = self.function.gradient(self.r + length * self.change)


def longest(values: np.ndarray, changes: np.ndarray) -> float:
    """How many steps keep positive values positive."""
    fall = -float((changes / values).min())
    return 1 / fall if fall > 0 else np.inf
