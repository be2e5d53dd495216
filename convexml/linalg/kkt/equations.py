"""Linear equations, solved for some of their variables in terms of the rest."""

import numpy as np
from scipy.linalg import lapack

from convexml.linalg.spectral import safe_roots, truncated_svd


class Equations:
    """E = diag(rows) · U · diag(S) · V · diag(columns), with redundant equations merged."""

    def __init__(self, E: np.ndarray) -> None:
        self.rows, squares = np.ones(len(E)), E * E
        for _ in range(2):
            self.columns = safe_roots(self.rows**-2 @ squares)
            self.rows = safe_roots(squares @ self.columns**-2)
        U, S, self.V = truncated_svd(E / self.columns / self.rows[:, None])
        self.left = U / S / self.rows[:, None]
        self.error = 1e-16 * S[0] / S[-1] if len(S) else 0.0

    def eliminate(self, diagonal: np.ndarray) -> Elimination:
        """Solve for the variables of least curvature, which keeps what is left well scaled."""
        stiffness = np.sqrt(np.maximum(diagonal, 0)) / self.columns
        least = stiffness[stiffness > 0].min(initial=np.inf)
        # The ratio is bounded so that rounding noise is never taken for a pivot.
        favour = 1 / np.clip(stiffness / least, 1e-2, 1e9)
        rank, order = len(self.V), np.arange(len(diagonal))
        if 0 < rank < len(order):
            order = lapack.dgeqp3(self.V * favour)[1] - 1
        return Elimination(self, order[:rank], np.sort(order[rank:]))


class Elimination:
    """The solutions of EΔz = 0 are Δz[basic] = −W Δz[rest]."""

    def __init__(self, equations: Equations, basic: np.ndarray, rest: np.ndarray) -> None:
        self.basic, self.rest, self._left = basic, rest, equations.left
        inverse, scale = np.linalg.inv(equations.V[:, basic]), equations.columns
        W = inverse @ equations.V[:, rest]
        # Noise here would give curvature to a direction that has none.
        W[np.abs(W) < 1e-14] = 0
        self.W = W * scale[rest] / scale[basic, None]
        self._inverse = inverse / scale[basic, None]

    def particular(self, e: np.ndarray) -> np.ndarray:
        """A solution of EΔz = −e."""
        step = np.zeros(len(self.basic) + len(self.rest))
        step[self.basic] = -self._inverse @ (e @ self._left)
        return step

    def expanded(self, v: np.ndarray) -> np.ndarray:
        """Zv, where the columns of Z span the solutions of EΔz = 0."""
        step = np.empty((len(self.basic) + len(self.rest), *v.shape[1:]))
        step[self.basic], step[self.rest] = -self.W @ v, v
        return step

    def projected(self, g: np.ndarray) -> np.ndarray:
        """Zᵀg."""
        return g[self.rest] - self.W.T @ g[self.basic]

    def projected_squares(self, squares: np.ndarray) -> np.ndarray:
        """The diagonal of Zᵀ diag(squares) Z."""
        return squares[self.rest] + squares[self.basic] @ self.W**2

    def multipliers(self, g: np.ndarray) -> np.ndarray:
        """The least y with Eᵀy = −g."""
        return -self._left @ (g[self.basic] @ self._inverse)
