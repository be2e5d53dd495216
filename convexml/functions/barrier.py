"""A function's block in the interior-point method."""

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

    def within_domain(self, r: np.ndarray) -> np.ndarray:
        """The point that r is on its way to, if the function may have no value at r itself."""
        return r


class PairedBlock(Block):
    """A block whose products are those of two positive vectors, `slack` ∘ `dual`."""

    slack: np.ndarray
    dual: np.ndarray
    d_a: np.ndarray
    d_slack: np.ndarray
    d_dual: np.ndarray

    def longest_step(self) -> float:
        """How many steps keep both positive."""
        rates = self.d_slack / self.slack, self.d_dual / self.dual
        fall = -min(float(each.min(initial=0.0)) for each in rates)
        return 1 / fall if fall > 0 else np.inf

    def gap(self, length: float = 0.0) -> float:
        if not length:
            return float(self.slack @ self.dual)
        return float((self.slack + length * self.d_slack) @ (self.dual + length * self.d_dual))

    def advance(self, length: float) -> None:
        self.a = self.a + length * self.d_a
        self.slack, self.dual = self.slack + length * self.d_slack, self.dual + length * self.d_dual


class SlackBlock(PairedBlock):
    """r equals a `slack` that stays inside a cone, and a = −`dual` stays inside the polar cone.

    r itself may start outside. The step is Δdual = wanted − DΔslack.
    """

    def __init__(self, slack: np.ndarray, dual: np.ndarray, degree: int) -> None:
        self.slack, self.dual, self.a, self.degree = slack, dual, -dual, degree

    @abstractmethod
    def scaling(self) -> Curvature:
        """D, which takes the slack to its dual."""

    @abstractmethod
    def wanted(self, target: float) -> np.ndarray:
        """The change of the dual that would meet the target if the slack stood still."""

    def linearise(self, r: np.ndarray) -> Curvature:
        self.misfit, self.curvature = r - self.slack, self.scaling()
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        self.h = self.curvature.matvec(self.misfit) - self.wanted(target)
        return self.a + self.h

    def direct(self, change: np.ndarray) -> float:
        self.d_slack, self.d_a = change + self.misfit, self.curvature.matvec(change) + self.h
        self.d_dual = -self.d_a
        return self.longest_step()

    def within_domain(self, r: np.ndarray) -> np.ndarray:
        return self.slack
