"""The saddle-point system that every Newton step solves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.linalg.curvature import Curvature
from convexml.linalg.operators import Matrix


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

    solve: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    error: float
    exact: bool = True
    singular: bool = False
    null: np.ndarray | None = None
    weak: np.ndarray | None = None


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

    def widened(self, step: np.ndarray) -> np.ndarray:
        """Rows over the free entries, as rows over all of z."""
        if len(self.free) == self.width:
            return step
        full = np.zeros((self.width, *step.shape[1:]))
        full[self.free] = step
        return full
