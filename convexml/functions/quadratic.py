"""A quadratic form."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np

from convexml.functions.base import Conjugate, Named, Root, Slopes, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.functions.smooth import Smooth
from convexml.kernels import KernelMatrix
from convexml.linalg import storage
from convexml.linalg.curvature import Curvature, Form
from convexml.linalg.spectral import square_root
from convexml.runtime.memory import require_memory


@dataclass(eq=False)
class Quadratic(Smooth):
    """f(r) = ½ · weight · rᵀPr.

    Its multiplier is held as the point v whose gradient weight · Pv it is. The conjugate is then
    ½ · weight · vᵀPv, and P, which is often singular, is never inverted.
    """

    P: KernelMatrix
    weight: float

    name = "a quadratic form"
    stiffest_at_zero = True

    @property
    def quadratic(self) -> bool:
        return True

    @cached_property
    def _roots(self) -> np.ndarray:
        """√Pᵢᵢ, whose products bound the entries of P."""
        blocks = [slice(start, start + 128) for start in range(0, self.P.shape[0], 128)]
        diagonal = np.concatenate([self.P.block(some, some).diagonal() for some in blocks])
        return np.sqrt(np.abs(self.weight * diagonal))

    def diagonal_roots(self) -> np.ndarray:
        return self._roots

    def slopes(self, height: int) -> Slopes:
        return Slopes.free(height, self.P)

    def conjugate(self, named: Named) -> Conjugate:
        return Conjugate(lambda v: cp.quad_form(v, named(self.P)), 0.5 * self.weight, 2)

    def cone_form(self, form: ConeForm) -> None:
        require_memory(100 * self.P.shape[0] ** 2, "A quadratic form", "Use fewer rows.")
        form.minimize_form(self.weight * self.P.dense(), form.r)

    def root(self) -> Root:
        return Root(square_root(0.5 * self.weight * self.P.dense()), 2, 2)

    def value(self, r: np.ndarray) -> float:
        return 0.5 * float(r @ self.as_gradient(r))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return r

    def curvature(self, r: np.ndarray) -> Form:
        return Form(self.P, self.weight)

    def clip(self, a: np.ndarray) -> np.ndarray:
        return a

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        apart = shrunk(r - a, roundoff)
        shares = 0.5 * apart * self.as_gradient(apart)
        return np.abs(shares) * (abs(shares.sum()) / (np.abs(shares).sum() or 1.0))

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        # Either may lie far out along a null direction, which must not count.
        return self.gradient_size(np.minimum(np.abs(r), np.abs(a)) + length)

    def as_gradient(self, a: np.ndarray) -> np.ndarray:
        return self.weight * self.P.matvec(a) if a.any() else a

    def gradient_size(self, a: np.ndarray) -> np.ndarray:
        if self.P.kernel == "precomputed":
            return self.weight * storage.magnitudes_matvec(self.P.dense(), np.abs(a))
        return self._roots * (self._roots @ np.abs(a))

    def response(self, curvature: Curvature, change: np.ndarray) -> np.ndarray:
        assert isinstance(curvature, Form)
        return (curvature.factor / self.weight) * change
