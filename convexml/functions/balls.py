"""The constraints ‖r‖₂ ≤ radius and ‖r‖₁ ≤ radius."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexml.functions.barrier import Block, PairedBlock
from convexml.functions.base import (
    TINY,
    Conjugate,
    Face,
    Function,
    Named,
    Slopes,
    euclidean_norm,
    shrunk,
)
from convexml.functions.cone_form import ConeForm
from convexml.functions.second_order import ConeBlock, Point
from convexml.linalg.curvature import Curvature, Diagonal, stretched


@dataclass(eq=False)
class Ball(Function):
    """‖r‖ ≤ radius, for a positive radius. Its conjugate is radius · ν, where ν = ‖a‖*."""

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

    def slopes(self, height: int) -> Slopes:
        return Slopes.free(height)

    def _binds(self, r: np.ndarray, a: np.ndarray, size: float) -> bool:
        nu = self.dual_norm(a) * np.sign(a @ r) * self.radius
        return bool(nu > size * (1 - self.norm(r) / self.radius))


class Ball2(Ball):
    """‖r‖₂ ≤ radius."""

    name = "a Euclidean ball"

    @staticmethod
    def norm(r: np.ndarray) -> float:
        return float(np.sqrt(r @ r))

    @staticmethod
    def dual_norm(a: np.ndarray) -> float:
        return Ball2.norm(a)

    def conjugate(self, named: Named) -> Conjugate:
        return Conjugate(euclidean_norm, self.radius, 1, lambda a: a / euclidean_norm(a))

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        across = (allowed + 2 * self.radius * self.norm(a)) * allowed / self.radius**2
        along = (allowed / (abs(self.radius - self.norm(r)) + self.norm(active_tol) + TINY)) ** 2
        groups = np.zeros(len(r), int)
        return stretched(np.full(len(r), across), groups, r, np.array([along / across]))

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if not self._binds(r, a, size):
            return Face(np.zeros(len(r)))
        length, nu = self.norm(r), self.norm(a)
        bend = np.full(len(r), nu / length)
        curvature = stretched(bend, np.zeros(len(r), int), r, np.zeros(1))
        return Face(nu * r / length, curvature, normals=r[None] / length, level=self.radius)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        centre, groups = Point(np.array([self.radius]), 0 * r), np.zeros(len(r), int)
        return ConeBlock(centre, product / centre.head, groups, is_ball=True)

    def cone_form(self, form: ConeForm) -> None:
        together = np.zeros(form.r.shape[0], int)
        form.bound_norms(form.constants(np.array([self.radius])), form.r, together)

    def barrier_degree(self, height: int) -> int:
        return 1

    def ball(self) -> tuple[int, float]:
        return 2, self.radius


class Ball1(Ball):
    """‖r‖₁ ≤ radius."""

    name = "an L1 ball"

    @staticmethod
    def norm(r: np.ndarray) -> float:
        return float(np.abs(r).sum())

    @staticmethod
    def dual_norm(a: np.ndarray) -> float:
        return float(np.abs(a).max())

    def conjugate(self, named: Named) -> Conjugate:
        return Conjugate(cp.abs, self.radius, 1, lambda a: a / cp.abs(a), largest=True)

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        # Rows with |a| = ν move together for free. One alone raises ν, at the cost of the radius.
        spare = self.dual_norm(a) - np.abs(a) + allowed / self.radius
        each = np.minimum(allowed / (np.abs(r) + active_tol + TINY), spare)
        together = np.sign(r) * (spare < 2 * allowed / self.radius) / each
        shared = allowed / (abs(self.radius - self.norm(r)) + self.norm(active_tol) + TINY)
        stretch = np.array([1 + shared**2 * (together @ together)])
        if not together.any():
            return Diagonal(each**2)
        return stretched(each**2, np.zeros(len(r), int), together, stretch)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if not self._binds(r, a, size):
            return Face(np.zeros(len(r)))
        nu = max(float(np.abs(a) @ np.abs(r)) / self.norm(r), 1e-12 * size / self.radius)
        pushed = a + nu * r / np.minimum(row_scale + TINY, self.radius)
        active = np.abs(pushed) < nu
        signs = np.where(active, 0, np.sign(pushed))
        return Face(np.where(active, a, nu * signs), None, active, signs[None], self.radius)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return L1BallBlock(self.radius, len(r), product)

    def cone_form(self, form: ConeForm) -> None:
        sizes, together = form.variables(form.r.shape[0]), np.zeros(form.r.shape[0], int)
        form.require("nonneg", sizes - form.r, sizes + form.r)
        form.require("nonneg", form.constants(np.array([self.radius])) - form.sums(sizes, together))

    def barrier_degree(self, height: int) -> int:
        return 2 * height + 1

    def ball(self) -> tuple[int, float]:
        return 1, self.radius


class L1BallBlock(PairedBlock):
    """The L1 ball: r = p − n with Σ(p + n) + s = radius.

    `slack` stacks p, n and s. `dual` stacks their multipliers ν − a, ν + a and ν.
    """

    def __init__(self, radius: float, height: int, product: float) -> None:
        self.radius, self.degree, self.a = radius, 2 * height + 1, np.zeros(height)
        self.slack = np.full(self.degree, radius / self.degree)
        self.dual = product / self.slack

    @staticmethod
    def _halves(v: np.ndarray) -> np.ndarray:
        return v[:-1].reshape(2, -1)

    def linearise(self, r: np.ndarray) -> Curvature:
        self.r, self.ratio = r, self.slack / self.dual
        up, down = self._halves(self.ratio)
        self.weights = 1 / (up + down)
        self.lean = (up - down) * self.weights
        self.pivot = 4 * (up * down) @ self.weights + self.ratio[-1]
        direction = self.lean / np.sqrt(self.weights)
        stretch = np.array([1 + direction @ direction / self.pivot])
        return stretched(self.weights, np.zeros(len(r), int), direction, stretch)

    def _response(self, change: np.ndarray | float) -> tuple[np.ndarray, float]:
        up, down = self._halves(self.wanted)
        left = self.r + change - up + down
        d_nu = (self.lean @ left + self.wanted.sum() - self.radius) / self.pivot
        return self.weights * left + self.lean * d_nu, d_nu

    def aim(self, target: float) -> np.ndarray:
        self.wanted = (
            (target - self.d_slack * self.d_dual) / self.dual if target else np.zeros(self.degree)
        )
        return self.a + self._response(0.0)[0]

    def direct(self, change: np.ndarray) -> float:
        self.d_a, d_nu = self._response(change)
        self.d_dual = np.concatenate([d_nu - self.d_a, d_nu + self.d_a, [d_nu]])
        self.d_slack = self.wanted - self.slack - self.ratio * self.d_dual
        return self.longest_step()
