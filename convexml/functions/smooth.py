"""What the functions that have a gradient everywhere share."""

import numpy as np

from convexml.functions.barrier import Block
from convexml.functions.base import Face, Function
from convexml.linalg.curvature import Curvature


class Smooth(Function):
    """A function whose multiplier is its gradient."""

    @property
    def smooth(self) -> bool:
        return True

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        return Face(self.gradient(r), self.curvature(r))

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return SmoothBlock(self)


class SmoothBlock(Block):
    """A smooth function needs no barrier, only steps over which its Hessian is a fair guide."""

    def __init__(self, function: Function) -> None:
        self.function, self.decrement = function, np.inf

    def linearise(self, r: np.ndarray) -> Curvature:
        self.r, self.a = r, self.function.gradient(r)
        self.gradient, self.curvature = (
            self.function.as_gradient(self.a),
            self.function.damped_curvature(r),
        )
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        return self.gradient

    def direct(self, change: np.ndarray) -> float:
        self.change = change
        if self.function.quadratic:
            self.decrement = 0.0
            return np.inf
        self.decrement = float(change @ self.curvature.matvec(change))
        value, slope = self.function.value(self.r), self.gradient @ change
        for length in 0.5 ** np.arange(60):
            rise = self.function.value(self.r + length * change) - value - length * slope
            if rise <= 0.9 * length * self.decrement + 1e-13 * abs(value):
                return np.inf if length == 1 else length
        return 0.0

    def advance(self, length: float) -> None:
        self.a = self.function.gradient(self.r + length * self.change)
