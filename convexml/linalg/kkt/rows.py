"""The system with its rows kept apart: H = diag(h) + BᵀWB."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature, Diagonal, Stretched
from convexml.linalg.kkt.base import Factor, Pair, Solve, System
from convexml.linalg.operators import Design, Selection
from convexml.linalg.storage import Storage


@dataclass
class Saddle:
    """[diag(h) Bᵀ; B −diag(soft)] (Δz, y) = −(g, e), where B = diag(scale) · rows.

    `soft` is 0 on the `equalities`, which come last, and ±1 on the others.
    """

    h: np.ndarray
    rows: Storage
    scale: np.ndarray
    soft: np.ndarray
    equalities: int

    def matvec(self, step: np.ndarray) -> np.ndarray:
        """B Δz."""
        return self.scale * (self.rows @ step)

    def rmatvec(self, y: np.ndarray) -> np.ndarray:
        """Bᵀy."""
        return self.rows.T @ (self.scale * y)


@dataclass(eq=False)
class RowSystem(System):
    """What the wide and the sparse system share."""

    @cached_property
    def _fixed_rows(self) -> Storage:
        matrices = [m for m in self.curved if isinstance(m, Design)] + self.equalities
        blocks = [matrix.explicit(self.free) for matrix in matrices]
        return self._stacked(blocks or [np.zeros((0, len(self.free)))])

    def _stacked(self, blocks: list[Storage]) -> Storage:
        return storage.suited(storage.on_top(blocks))

    def saddle(self, curvatures: list[Curvature]) -> Saddle:
        """The system's parts. Each stretch of a curvature adds one row, at the front."""
        h, stretches, weights, blocks = np.zeros(self.width), [], [], []
        for matrix, curvature in zip(self.curved, curvatures, strict=True):
            assert isinstance(curvature, Diagonal)
            if isinstance(matrix, Selection):
                h += matrix.column_squares(curvature.weights)
            else:
                weights.append(curvature.weights)
            if isinstance(curvature, Stretched):
                blocks.append(curvature.directions(matrix, self.free))
                stretches.append(curvature.stretch - 1)
        equalities = sum(matrix.height for matrix in self.equalities)
        weight = np.concatenate([*stretches, *weights, np.ones(equalities)])
        soft = np.where(weight < 0, -1.0, 1.0)
        soft[len(soft) - equalities :] = 0
        rows = self._stacked([*blocks, self._fixed_rows]) if blocks else self._fixed_rows
        return Saddle(h[self.free], rows, np.sqrt(np.abs(weight)), soft, equalities)

    def refined(self, saddle: Saddle, approximate: Solve, steps: int) -> Solve:
        """A solve of the whole system, from an approximate one of the saddle."""
        first = len(saddle.soft) - saddle.equalities

        def solve(g: np.ndarray, e: np.ndarray) -> Pair:
            g, e = g[self.free], saddle.scale * np.concatenate([np.zeros(first), e])

            def residuals(z: np.ndarray, y: np.ndarray) -> Pair:
                return g + saddle.h * z + saddle.rmatvec(y), e + saddle.matvec(z) - saddle.soft * y

            step, y = Factor(approximate, 1.0).refine(residuals, approximate(g, e), steps)
            return self.widened(step), (saddle.scale * y)[first:]

        return solve
