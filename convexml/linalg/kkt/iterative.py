"""The system by conjugate gradients: for sparse data that is both tall and wide."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt.base import Factor, Pair, System

_ACCURACY = 1e-3
_MOST_STEPS = 250


def conjugate_gradients(
    matvec: Callable[[np.ndarray], np.ndarray], v: np.ndarray, accuracy: float, steps: int
) -> np.ndarray:
    """x with Hx ≈ v, or 0 on a breakdown. Scale H first: the residual's plain norm stops it."""
    H = LinearOperator((len(v), len(v)), matvec, dtype=float)
    x = cg(H, v, rtol=accuracy, maxiter=steps)[0]
    return x if np.isfinite(x).all() else 0 * v


@dataclass(eq=False)
class IterativeSystem(System):
    """Needs only products with the matrices. A few equalities are kept by projection."""

    def factor(self, curvatures: list[Curvature], exact: bool = True) -> Factor:
        pairs = list(zip(self.curved, curvatures, strict=True))
        diagonal = np.zeros(self.width)
        for matrix, curvature in pairs:
            assert isinstance(curvature, Diagonal)
            diagonal += matrix.column_squares(curvature.weights)
        # Everything below is in the units that give H a unit diagonal.
        unit = np.where(diagonal > 0, diagonal, np.inf)[self.free] ** -0.5
        E = self.dense_equalities() * unit
        to_multipliers = np.linalg.pinv(E @ E.T) @ E

        def matvec(v: np.ndarray) -> np.ndarray:
            z = self.widened(unit * v)
            return unit * sum(m.rmatvec(c.matvec(m.matvec(z)))[self.free] for m, c in pairs)

        def projected(v: np.ndarray) -> np.ndarray:
            return v - (to_multipliers @ v) @ E if len(E) else v

        def solve(g: np.ndarray, e: np.ndarray) -> Pair:
            g, step = unit * g[self.free], -e @ to_multipliers
            # The second projection removes the roundoff of the first, which no step could lower.
            v = -projected(projected(g + matvec(step) if step.any() else g))
            step += conjugate_gradients(lambda x: projected(matvec(x)), v, _ACCURACY, _MOST_STEPS)
            return self.widened(unit * step), -to_multipliers @ (g + matvec(step)) if len(E) else e

        return Factor(solve, _ACCURACY, exact=False)
