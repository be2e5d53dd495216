"""The Euclidean norm, whole or by groups, and the L2 and L1 balls."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexml.functions.base import Face, Function, shrunk
from convexml.linalg.curvature import Curvature, Diagonal, stretched

_TINY = 1e-100


@dataclass(eq=False)
class Norms(Function):
    """f(r) = Σ weight[g] · ‖r[groups == g]‖₂, for positive weights."""

    weight: np.ndarray
    groups: np.ndarray

    name = "a Euclidean norm"

    def lengths(self, v: np.ndarray) -> np.ndarray:
        """The norm of each group."""
        return np.sqrt(np.bincount(self.groups, v * v, len(self.weight)))

    def value(self, r: np.ndarray) -> float:
        return float(self.weight @ self.lengths(r))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return r * (self.weight / np.maximum(self.lengths(r), _TINY))[self.groups]

    def clip(self, a: np.ndarray) -> np.ndarray:
        return a * (self.weight / np.maximum(self.lengths(a), self.weight))[self.groups]

    def dual_scaling(self, a: np.ndarray) -> float:
        return float((self.weight / np.maximum(self.lengths(a), self.weight)).min())

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        r = r * (self.lengths(shrunk(r, roundoff)) > 0)[self.groups]
        return np.maximum(self.pooled((self.gradient(r) - a) * r), 0.0)

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        # The gradient turns by the angle under which the move is seen from the origin.
        turn = self.lengths(length) / np.maximum(self.lengths(r), _TINY)
        return (self.weight * np.minimum(turn, 1))[self.groups]

    def pooled(self, v: np.ndarray) -> np.ndarray:
        return (np.bincount(self.groups, v) / np.maximum(np.bincount(self.groups), 1))[self.groups]

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        # Turning a costs to second order, and shortening it to first.
        length = self.lengths(r) + self.lengths(active_tol) + _TINY
        along = np.minimum(allowed / length, self.weight) ** 2
        across = np.minimum(2 * allowed * self.weight / length, self.weight**2)
        return stretched(across[self.groups], self.groups, a, along / across)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        far = self.lengths(row_scale) + _TINY
        pushed = a + r * (np.minimum(self.weight, size / far) / far)[self.groups]
        length = self.lengths(r)
        # Newton's step can overshoot a group that belongs at zero, which turns it against a.
        turned = np.bincount(self.groups, a * r) < 0
        held = (self.lengths(pushed) < self.weight) | (turned & (length > 1e-12 * far))
        bend = np.where(held, 0, self.weight / np.maximum(length, 1e-9 * far))
        active, direction = held[self.groups], np.where((length > 1e-9 * far)[self.groups], r, a)
        curvature = stretched(bend[self.groups], self.groups, direction, np.zeros(len(bend)))
        return Face(np.where(active, a, self.gradient(direction)), curvature, active)

    def kind(self) -> tuple[object, ...]:
        return (Norms,)

    def joined(self, functions: list[Norms]) -> Norms:  # type: ignore[override]
        starts = np.cumsum([0] + [len(function.weight) for function in functions])
        groups = [
            function.groups + start for function, start in zip(functions, starts, strict=False)
        ]
        return Norms(np.concatenate([f.weight for f in functions]), np.concatenate(groups))


@dataclass(eq=False)
class Ball(Function):
    """The constraint ‖r‖ ≤ radius, for a positive radius. Its conjugate is radius · ‖a‖*."""

    radius: float

    @staticmethod
    def norm(r: np.ndarray) -> float:
        """‖r‖."""
        raise NotImplementedError

    @staticmethod
    def dual_norm(a: np.ndarray) -> float:
        """‖a‖*, which is also the multiplier of the constraint."""
        raise NotImplementedError

    @property
    def constraint(self) -> bool:
        return True

    def value(self, r: np.ndarray) -> float:
        return 0.0

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return np.zeros(len(r))

    def clip(self, a: np.ndarray) -> np.ndarray:
        return a

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        return max(self.norm(shrunk(r, roundoff)) / self.radius - 1, 0.0)

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        apart = abs(self.radius * self.dual_norm(a) - float(a @ r))
        return np.full(len(r), max(apart - float(np.abs(a) @ roundoff), 0.0) / len(r))

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        return np.full(len(r), self.dual_norm(a))

    def pooled(self, v: np.ndarray) -> np.ndarray:
        return np.full(len(v), v.mean())

    def unit(self, height: int) -> float:
        return self.radius / self.norm(np.ones(height))

    def _binds(self, r: np.ndarray, a: np.ndarray, size: float) -> bool:
        price = self.dual_norm(a) * np.sign(a @ r) * self.radius
        return bool(price > size * (1 - self.norm(r) / self.radius))


class Ball2(Ball):
    """‖r‖₂ ≤ radius."""

    name = "a Euclidean ball"

    @staticmethod
    def norm(r: np.ndarray) -> float:
        return float(np.sqrt(r @ r))

    @staticmethod
    def dual_norm(a: np.ndarray) -> float:
        return Ball2.norm(a)

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        across = (allowed + 2 * self.radius * self.norm(a)) * allowed / self.radius**2
        along = (allowed / (abs(self.radius - self.norm(r)) + self.norm(active_tol) + _TINY)) ** 2
        groups = np.zeros(len(r), int)
        return stretched(np.full(len(r), across), groups, r, np.array([along / across]))

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if not self._binds(r, a, size):
            return Face(np.zeros(len(r)))
        length, price = self.norm(r), self.norm(a)
        bend = np.full(len(r), price / length)
        curvature = stretched(bend, np.zeros(len(r), int), r, np.zeros(1))
        return Face(price * r / length, curvature, normal=r / length, level=self.radius)


class Ball1(Ball):
    """‖r‖₁ ≤ radius."""

    name = "an L1 ball"

    @staticmethod
    def norm(r: np.ndarray) -> float:
        return float(np.abs(r).sum())

    @staticmethod
    def dual_norm(a: np.ndarray) -> float:
        return float(np.abs(a).max())

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        # Rows at the price move together for free; one alone raises the price of the whole radius.
        room = self.dual_norm(a) - np.abs(a) + allowed / self.radius
        each = np.minimum(allowed / (np.abs(r) + active_tol + _TINY), room)
        together = np.sign(r) * (room < 2 * allowed / self.radius) / each
        shared = allowed / (abs(self.radius - self.norm(r)) + self.norm(active_tol) + _TINY)
        stretch = np.array([1 + shared**2 * (together @ together)])
        if not together.any():
            return Diagonal(each**2)
        return stretched(each**2, np.zeros(len(r), int), together, stretch)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if not self._binds(r, a, size):
            return Face(np.zeros(len(r)))
        price = max(float(np.abs(a) @ np.abs(r)) / self.norm(r), 1e-12 * size / self.radius)
        pushed = a + price * r / np.minimum(row_scale + _TINY, self.radius)
        active = np.abs(pushed) < price
        signs = np.where(active, 0, np.sign(pushed))
        return Face(np.where(active, a, price * signs), None, active, signs, self.radius)
