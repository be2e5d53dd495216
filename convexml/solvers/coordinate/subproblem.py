"""A quadratic in a few variables, plus their separable terms."""

import numpy as np

from convexml.linalg.kkt.base import NO_ROWS
from convexml.linalg.kkt.inverse import rough_inverse
from convexml.linalg.kkt.iterative import conjugate_gradients
from convexml.linalg.spectral import safe_roots
from convexml.linalg.storage import Storage
from convexml.solvers.coordinate.loops import sweep_columns
from convexml.solvers.progress import Progress
from convexml.solvers.separable import Separable

FEW_VARIABLES = 60
"""Up to this many variables, interpreted sweeps finish before compiled ones have loaded."""

_ROUNDS = 1000
_CUT_STEPS = 10
_NO_COLUMNS = (np.zeros(0, np.uint32), np.zeros(0, np.uint32), np.zeros(0), np.zeros(0))


class Subproblem:
    """gradientᵀΔ + ½ΔᵀHΔ + own(z), where Δ is the distance that z has come and H is dense.

    Sweeps find which variables are free, and Newton steps on those do what sweeps are slow at.
    """

    def __init__(self, own: Separable, z: np.ndarray, gradient: np.ndarray, H: np.ndarray) -> None:
        self.own, self.z, self._gradient = own, z.copy(), gradient.copy()
        self.H, self.diagonal = H, H.diagonal().copy()
        self._tracked = self._gradient
        self._factored = np.zeros(0, int)

    def minimize(self, enough: float, progress: Progress) -> np.ndarray:
        """z, once a round gains no more than `enough`."""
        last, spent = np.inf, 0
        for _ in range(_ROUNDS):
            gain, spent = self._sweep(), spent + 1
            free = np.flatnonzero(self.own.is_free(self.z))
            # At their present rate, how many more rounds the sweeps would need.
            rate = min(gain / last, 0.999)
            left = np.log(enough * (1 - rate) / gain) / np.log(rate) if rate > 0 else 0.0
            if gain <= enough * (1 - rate) or progress.out_of_time:
                break
            last, cost = gain, self._newton_cost(free)
            if spent >= 0.3 * cost and left > cost:
                # A step that was cut short is taken again on the variables that are still free.
                for _ in range(_CUT_STEPS):
                    if (moved := self._newton(np.flatnonzero(self.own.is_free(self.z)))) < np.inf:
                        break
                if moved + gain <= enough:
                    break
                last, spent = np.inf, 0
        return self.z

    def _newton(self, free: np.ndarray) -> float:
        """A Newton step on the free variables, each stopping at its breakpoint or bound."""
        if not len(free):
            return 0.0
        own, z, gradient = self.own.take(free), self.z[free], self._gradient_at(free)
        step = self._solve(free, -own.slopes(z, gradient)[0], own.square)
        ends = np.where(step > 0, own.upper, own.lower)
        ends = np.where((z * step < 0) & (own.left < own.right), own.clip(0 * z), ends)
        limits = np.sort(np.where(step != 0, (ends - z) / step, np.inf))
        # Up to the first variable that stops, the step is sure to gain.
        tries = np.minimum(limits[[-1, len(z) // 8, len(z) // 32, len(z) // 128, 0]], 1.0)
        for length in np.unique([1.0, *tries])[::-1]:
            stopped = np.abs(length * step) >= (1 - 1e-12) * np.abs(ends - z)
            new = np.where(stopped, ends, z + length * step)
            image, curvature = self._image(free, new - z)
            gain = own.value(z) - own.value(new) - gradient @ (new - z) - 0.5 * curvature
            if gain >= -1e-15 * np.abs(gradient) @ np.abs(z):
                self.z[free] = new
                self._tracked += image
                return curvature if length == 1 else np.inf
        return 0.0

    def _sweep(self) -> float:
        small = len(self.z) <= FEW_VARIABLES
        arrays = self._gradient, self.diagonal, tuple(self.own), self.z
        return sweep_columns.unless(small)(self.H, _NO_COLUMNS, NO_ROWS, *arrays, 1 if small else 4)

    def _newton_cost(self, free: np.ndarray) -> float:
        """The cost of a Newton step, in rounds of sweeps."""
        return 0.0 if len(self.z) <= FEW_VARIABLES else 2 + len(free) / 150

    def _gradient_at(self, columns: np.ndarray) -> np.ndarray:
        return self._gradient[columns]

    def _solve(self, columns: np.ndarray, v: np.ndarray, square: np.ndarray) -> np.ndarray:
        """(H + diag(square))⁻¹v on some columns."""
        if not np.array_equal(columns, self._factored):
            H = self.H.take(columns, axis=0).take(columns, axis=1)
            H.flat[:: len(H) + 1] += square
            self._factored, self._inverse = columns, rough_inverse(H, H.diagonal())
        return self._inverse.solve(v)

    def _image(self, columns: np.ndarray, move: np.ndarray) -> tuple[np.ndarray, float]:
        """What a move adds to the vector that is `_tracked` for the gradient, and moveᵀH move."""
        full = np.bincount(columns, move, len(self.z))
        image = self.H @ full
        return image, float(image @ full)


class SparseSubproblem(Subproblem):
    """H = Bᵀ diag(weights) B is never formed. What is tracked is diag(weights) BΔ."""

    def __init__(
        self,
        own: Separable,
        z: np.ndarray,
        gradient: np.ndarray,
        B: Storage,
        weights: np.ndarray,
        diagonal: np.ndarray,
    ) -> None:
        super().__init__(own, z, gradient, np.zeros((0, 0)))
        self.B, self.weights, self._tracked = B, weights, np.zeros(len(weights))
        self.diagonal = diagonal
        self._columns = unsigned(B.indptr), unsigned(B.indices), B.data, weights

    def _sweep(self) -> float:
        arrays = self._tracked, self._gradient, self.diagonal, tuple(self.own), self.z
        return sweep_columns.fast(self.H, self._columns, *arrays, 2)

    def _newton_cost(self, free: np.ndarray) -> float:
        return 8.0

    def _gradient_at(self, columns: np.ndarray) -> np.ndarray:
        self._block = self.B[:, columns]
        return self._gradient[columns] + self._block.T @ self._tracked

    def _solve(self, columns: np.ndarray, v: np.ndarray, square: np.ndarray) -> np.ndarray:
        B, unit = self._block, 1 / safe_roots(self.diagonal[columns] + square)

        def matvec(x: np.ndarray) -> np.ndarray:
            return unit * (B.T @ (self.weights * (B @ (unit * x))) + square * unit * x)

        return unit * conjugate_gradients(matvec, unit * v, 0.03, 30)

    def _image(self, columns: np.ndarray, move: np.ndarray) -> tuple[np.ndarray, float]:
        change = self._block @ move
        image = self.weights * change
        return image, float(image @ change)


def unsigned(indices: np.ndarray) -> np.ndarray:
    """Indices that a compiled loop need not check for being negative."""
    return indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)
