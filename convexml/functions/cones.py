"""What every cone constraint knows about itself, from its depth and its barrier."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.functions.base import TINY, Face, Function, Slopes
from convexml.linalg.curvature import Curvature, stretched


@dataclass(eq=False)
class Cone(Function):
    """Each `block` of r lies in a cone K. The multiplier is a = −y, for y in the dual cone.

    Methods that take a capital letter take an array with one row for each cone.
    """

    conic = True

    @property
    def constraint(self) -> bool:
        return True

    @abstractmethod
    def depth(self, R: np.ndarray) -> np.ndarray:
        """A number for each cone, which is positive inside it and negative outside."""

    @abstractmethod
    def inward(self, R: np.ndarray, by: np.ndarray) -> np.ndarray:
        """A point that is as deep as any whose entries differ from those of R `by` at most this."""

    @abstractmethod
    def centre(self, S: np.ndarray) -> np.ndarray:
        """A point well inside, whose entries are on these positive scales."""

    @abstractmethod
    def envelope(self, R: np.ndarray) -> np.ndarray:
        """The size that each entry has, or could have if R were turned within the cone."""

    def dual_envelope(self, Y: np.ndarray) -> np.ndarray:
        """The same in the dual cone."""
        return self.envelope(Y)

    @abstractmethod
    def barrier_hessian(self, R: np.ndarray) -> Curvature:
        """The Hessian of its logarithmic barrier, at a point inside."""

    @abstractmethod
    def signs(self) -> np.ndarray:
        """For each row of one cone, the sign of an axis that lies in it, or 0 if neither does."""

    def each(self, v: np.ndarray) -> np.ndarray:
        """A vector over the rows, with one row for each cone."""
        return v.reshape(-1, self.block)

    def start(self, row_scale: np.ndarray) -> np.ndarray:
        """The centre for these scales. A row that is zero takes the largest of its cone."""
        S = self.each(row_scale)
        largest = S.max(axis=1, keepdims=True)
        return self.centre(np.where(S > 0, S, np.where(largest > 0, largest, 1.0)))

    def interior(self, row_scale: np.ndarray) -> np.ndarray:
        return self.start(row_scale).ravel()

    def value(self, r: np.ndarray) -> float:
        return 0.0

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return np.zeros(len(r))

    def slopes(self, height: int) -> Slopes:
        signs = np.resize(self.signs(), height)
        return Slopes(np.where(signs < 0, 0, -np.inf), np.where(signs > 0, 0, np.inf), cone=self)

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        def holds(share: float) -> bool:
            moved = self.inward(self.each(r), self.each(roundoff + share * row_scale))
            return bool((self.depth(moved) >= 0).all())

        if holds(0.0):
            return 0.0
        low, high = 1e-20, 1e20
        for _ in range(8):  # That many halvings of the exponent find it within a factor of 1.5.
            middle = (low * high) ** 0.5
            low, high = (low, middle) if holds(middle) else (middle, high)
        return high

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        R, Y = self.each(r), self.each(-a)
        gaps = np.abs((R * Y).sum(axis=1)) - (np.abs(Y) * self.each(roundoff)).sum(axis=1)
        # Rows may be in different units, so each takes a share by what it is worth.
        worth = self.envelope(R) * self.dual_envelope(Y) + np.abs(R * Y)
        return (worth * (np.maximum(gaps, 0) / (worth.sum(axis=1) + TINY**3))[:, None]).ravel()

    def distance(self, r: np.ndarray) -> np.ndarray:
        return self.envelope(self.each(r)).ravel()

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        return self.dual_envelope(self.each(-a)).ravel()

    def gradient_size(self, a: np.ndarray) -> np.ndarray:
        return self.dual_envelope(self.each(-a)).ravel()

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        # On the central path, this is the largest ellipsoid around a that stays in its cone.
        R, push = self.each(r), self.start(active_tol)
        for _ in range(30):
            if not (outside := ~(self.depth(R + push / 2) > 0)).any():
                break
            push[outside] *= 10
        return self.barrier_hessian(R + push).scaled(allowed**2)

    def kind(self) -> tuple[object, ...]:
        return (type(self), self.block)


class VectorCone(Cone):
    """A cone whose boundary is smooth, but for its apex and perhaps some edges."""

    @abstractmethod
    def boundary(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of −depth, and a diagonal that is its Hessian but for the direction of R."""

    def dual_depth(self, Y: np.ndarray) -> np.ndarray:
        """`depth`, in the dual cone."""
        return self.depth(Y)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        # Project r − y onto the cone, in the units in which both are of size 1.
        R, Y, metric = self.each(r), self.each(-a), self.each(row_scale + TINY) ** 2 / size
        apex = self.dual_depth(Y - R / metric) > 0
        binds = ~apex & ~(self.depth(R - Y * metric) >= 0)
        normal, bend = (np.where(binds[:, None], part, 0.0) for part in self.boundary(R))
        weighted = normal * (metric / metric.max(axis=1, keepdims=True))
        along = -(weighted * Y).sum(axis=1) / np.maximum((weighted * normal).sum(axis=1), TINY**3)
        multiplier = np.where(apex[:, None], -Y, along[:, None] * normal).ravel()
        if not binds.any():
            return Face(multiplier, active=apex.repeat(self.block))
        groups, rows = np.arange(len(r)) // self.block, np.arange(len(r))
        weights = (np.maximum(along, 0)[:, None] * bend).ravel()
        curvature = stretched(weights, groups, np.sqrt(bend.ravel()) * r, np.zeros(len(R)))
        normals = sp.csr_array((normal.ravel(), (groups, rows)))[np.flatnonzero(binds)]
        return Face(multiplier, curvature, apex.repeat(self.block), normals)
