"""The system by conjugate gradients: for sparse data that is both tall and wide."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexml.linalg import storage
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt.base import Factor, System

Operator = Callable[[np.ndarray], np.ndarray]

ACCURACY = 1e-3
_MOST_STEPS = 250


def conjugate_gradients(
    matvec: Operator, precondition: Operator, v: np.ndarray, accuracy: float, steps: int
) -> np.ndarray:
    """x with Hx ≈ v. Wherever it stops, x lowers ½xᵀHx − vᵀx."""
    x, left = np.zeros(len(v)), v.copy()
    direction = precondition(left)
    first = size = left @ direction
    for _ in range(steps):
        if (
            size <= accuracy**2 * first
            or not (curvature := direction @ (image := matvec(direction))) > 0
        ):
            break
        x += (size / curvature) * direction
        left -= (size / curvature) * image
        turned = precondition(left)
        size, before = left @ turned, size
        direction = turned + (size / before) * direction
    return x


@dataclass(eq=False)
class IterativeSystem(System):
    """Needs only products with the matrices. A few equations are kept by projection."""

    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        pairs = list(zip(self.curved, curvatures, strict=True))
        diagonal = np.zeros(self.width)
        for matrix, curvature in pairs:
            assert isinstance(curvature, Diagonal)
            diagonal += matrix.column_squares(curvature.weights)
        inverse_h = 1 / np.where(diagonal > 0, diagonal, np.inf)[self.free]
        blocks = [storage.to_dense(matrix.explicit(self.free)) for matrix in self.equalities]
        E = np.concatenate([np.zeros((0, len(inverse_h))), *blocks])
        to_multipliers = np.linalg.pinv((E * inverse_h) @ E.T) @ (E * inverse_h)

        def matvec(v: np.ndarray) -> np.ndarray:
            z = self.widened(v)
            return sum(m.rmatvec(c.matvec(m.matvec(z))) for m, c in pairs)[self.free]  # type: ignore[index]

        def precondition(v: np.ndarray) -> np.ndarray:
            return inverse_h * (v - (to_multipliers @ v) @ E if len(E) else v)

        def solve(g: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step = -e @ to_multipliers
            left = g[self.free] + matvec(step) if step.any() else g[self.free]
            step += conjugate_gradients(matvec, precondition, -left, ACCURACY, _MOST_STEPS)
            return self.widened(step), -to_multipliers @ (g[self.free] + matvec(step)) if len(
                E
            ) else e

        return Factor(solve, ACCURACY, exact=False)
