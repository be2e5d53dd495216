"""The saddle-point system that every Newton step solves."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.linalg.curvature import Curvature
from convexml.linalg.operators import Matrix
from convexml.linalg.storage import to_dense

Pair = tuple[np.ndarray, np.ndarray]
"""A vector over the variables, and one over the equalities."""

Solve = Callable[[np.ndarray, np.ndarray], Pair]

NO_ROWS = np.zeros(0)


@dataclass
class Factor:
    """A factored system.

    Attributes:
        solve: given g and e, returns Δz and y with HΔz + Eᵀy = −g and EΔz = −e.
        error: the relative error of one solve, roughly.
        exact: whether it solves all that can be solved, with no shift to hide a direction.
        singular: whether some direction is known to change neither HΔz nor EΔz.
        null: those directions as columns, where they are few enough to list.
        weak: the same for the directions that nearly do.
    """

    solve: Solve
    error: float
    exact: bool = True
    singular: bool = False
    null: np.ndarray | None = None
    weak: np.ndarray | None = None

    def refine(
        self, residuals: Solve, start: Pair, steps: int = 6, scales: np.ndarray | None = None
    ) -> Pair:
        """Iterative refinement, to the (z, y) at which `residuals` gives g = 0 and e = 0.

        Given `scales`, it stops early once scales ∘ z is exact to roundoff or has stalled.
        """
        (z, y), last = start, np.inf
        for _ in range(steps):
            step, change = self.solve(*residuals(z, y))
            z, y = z + step, y + change
            if scales is not None:
                length = np.abs(step * scales).max()
                rate = min(self.error, length / last if last < np.inf else 1)
                if rate * length <= 1e-15 * np.abs(z * scales).max() or length > 0.5 * last:
                    break
                last = length
        return z, y


@dataclass(eq=False)
class System(ABC):
    """H = Σ AᵀDA over the `curved` matrices, and E stacks the `equalities`.

    Only the `free` entries of z move. The curvatures D may change from one factor to the next.
    """

    curved: list[Matrix]
    equalities: list[Matrix]
    free: np.ndarray
    width: int

    @abstractmethod
    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        """Factor the system. Unless `exact`, a small shift stands in for finding its rank."""

    def dense_equalities(self) -> np.ndarray:
        """E on the free entries."""
        blocks = [to_dense(matrix.explicit(self.free)) for matrix in self.equalities]
        return np.concatenate([np.zeros((0, len(self.free))), *blocks])

    def widened(self, step: np.ndarray) -> np.ndarray:
        """Rows over the free entries, as rows over all of z."""
        if len(self.free) == self.width:
            return step
        full = np.zeros((self.width, *step.shape[1:]))
        full[self.free] = step
        return full
