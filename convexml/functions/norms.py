"""The Euclidean norm, whole or by groups."""

from dataclasses import dataclass

import numpy as np

from convexml.functions.barrier import Block
from convexml.functions.base import TINY, Face, Function, Root, Slopes, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.functions.second_order import ConeBlock, Point
from convexml.linalg.curvature import Curvature, stretched


@dataclass(eq=False)
class Norms(Function):
    """f(r) = Σ weight[g] · ‖r[groups == g]‖₂, for positive weights."""

    weight: np.ndarray
    groups: np.ndarray

    name = "a Euclidean norm"

    @classmethod
    def weighted(cls, weight: np.ndarray, groups: np.ndarray) -> Norms:
        return cls(weight, groups)

    def lengths(self, v: np.ndarray) -> np.ndarray:
        """The norm of each group."""
        return np.sqrt(np.bincount(self.groups, v * v, len(self.weight)))

    def value(self, r: np.ndarray) -> float:
        return float(self.weight @ self.lengths(r))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return r * (self.weight / np.maximum(self.lengths(r), TINY))[self.groups]

    def clip(self, a: np.ndarray) -> np.ndarray:
        return a * (self.weight / np.maximum(self.lengths(a), self.weight))[self.groups]

    def dual_scaling(self, a: np.ndarray) -> float:
        return float((self.weight / np.maximum(self.lengths(a), self.weight)).min())

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        r = r * (self.lengths(shrunk(r, roundoff)) > 0)[self.groups]
        return np.maximum(self.pooled((self.gradient(r) - a) * r), 0.0)

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        # The gradient turns by the angle under which the move is seen from the origin.
        turn = self.lengths(length) / np.maximum(self.lengths(r), TINY)
        return (self.weight * np.minimum(turn, 1))[self.groups]

    def pooled(self, v: np.ndarray) -> np.ndarray:
        return (np.bincount(self.groups, v) / np.maximum(np.bincount(self.groups), 1))[self.groups]

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        # Turning a costs to second order, and shortening it to first.
        length = self.lengths(r) + self.lengths(active_tol) + TINY
        along = np.minimum(allowed / length, self.weight) ** 2
        across = np.minimum(2 * allowed * self.weight / length, self.weight**2)
        return stretched(across[self.groups], self.groups, a, along / across)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        far = self.lengths(row_scale) + TINY
        pushed = a + r * (np.minimum(self.weight, size / far) / far)[self.groups]
        length = self.lengths(r)
        # Newton's step can overshoot a group that belongs at zero, which turns it against a.
        turned = np.bincount(self.groups, a * r) < 0
        vanishing = (self.lengths(pushed) < self.weight) | (turned & (length > 1e-12 * far))
        bend = np.where(vanishing, 0, self.weight / np.maximum(length, 1e-9 * far))
        active, direction = (
            vanishing[self.groups],
            np.where((length > 1e-9 * far)[self.groups], r, a),
        )
        curvature = stretched(bend[self.groups], self.groups, direction, np.zeros(len(bend)))
        return Face(np.where(active, a, self.gradient(direction)), curvature, active)

    def slopes(self, height: int) -> Slopes:
        most = self.weight[self.groups]
        return Slopes(-most, most, self.groups, radii=self.weight)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        inside = Point(product / self.weight + self.lengths(r), r.copy())
        return ConeBlock(inside, self.weight, self.groups, is_ball=False)

    def cone_form(self, form: ConeForm) -> None:
        form.minimize(self.weight, lengths := form.variables(len(self.weight)))
        form.bound_norms(lengths, form.r, self.groups)

    def barrier_degree(self, height: int) -> int:
        return len(self.weight)

    def root(self) -> Root | None:
        return Root(self.weight[self.groups], 2, 1) if len(self.weight) == 1 else None

    def kind(self) -> tuple[object, ...]:
        return (Norms,)

    def joined(self, functions: list[Norms]) -> Norms:  # type: ignore[override]
        starts = np.cumsum([0] + [len(function.weight) for function in functions])
        groups = [
            function.groups + start for function, start in zip(functions, starts, strict=False)
        ]
        return Norms(np.concatenate([f.weight for f in functions]), np.concatenate(groups))
