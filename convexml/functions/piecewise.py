"""Squares, absolute values, hinges, Huber's loss and linear constraints, as one function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexml.functions.base import Face, Function, scaling_within, shrunk, worst_ratio
from convexml.linalg.curvature import Diagonal


@dataclass(eq=False)
class Piecewise(Function):
    """f(r) = Σ max over lo ≤ a ≤ hi of a·r − ½·m·a².

    In a Structure every row has lo < hi, and all rows of a term have the same `pattern`.
    """

    lo: np.ndarray
    hi: np.ndarray
    m: np.ndarray

    separable = True

    @classmethod
    def of(cls, lo: float, hi: float, m: float, weight: np.ndarray) -> Piecewise:
        """weight ∘ f, for nonnegative weights."""
        positive = weight > 0
        if positive.all():
            return cls(lo * weight, hi * weight, m / weight)
        safe = np.where(positive, weight, 1.0)
        return cls(*(np.where(positive, x, 0.0) for x in (lo * safe, hi * safe, m / safe)))

    def patterns(self) -> np.ndarray:
        """For each row: whether lo is finite, whether hi is, and whether m > 0, as three bits."""
        return 4 * (self.lo > -np.inf) + 2 * (self.hi < np.inf) + (self.m > 0)

    @cached_property
    def pattern(self) -> tuple[bool, bool, bool]:
        """Whether lo is finite, whether hi is, and whether m > 0."""
        return bool(self.lo[0] > -np.inf), bool(self.hi[0] < np.inf), bool(self.m[0] > 0)

    @property
    def name(self) -> str:
        has_lo, has_hi, curved = self.pattern
        if not (has_lo and has_hi):
            plain = (
                ("equations", "squares") if has_lo == has_hi else ("inequalities", "squared hinges")
            )
            return plain[curved]
        if curved:
            return "Huber's loss"
        if not (self.lo * self.hi).any():
            return "hinges"
        return "absolute values" if (self.lo == -self.hi).all() else "pinball loss"

    @property
    def smooth(self) -> bool:
        return self.pattern[2]

    @property
    def quadratic(self) -> bool:
        return not (self.pattern[0] or self.pattern[1])

    @property
    def constraint(self) -> bool:
        return not (self.smooth or (self.pattern[0] and self.pattern[1]))

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes left and right of a kink. Past a constraint, the feasible side's goes on."""
        has_lo, has_hi, _ = self.pattern
        if not (has_lo or has_hi):
            return (np.zeros(len(self.m)),) * 2
        return self.lo if has_lo else self.hi, self.hi if has_hi else self.lo

    def value(self, r: np.ndarray) -> float:
        a = self.gradient(r)
        return float(a @ (r - 0.5 * self.m * a) if self.smooth else a @ r)

    def gradient(self, r: np.ndarray) -> np.ndarray:
        if self.smooth:
            return self.clip(r / self.m)
        left, right = self._slopes
        return left + (right - left) * (r > 0)

    def curvature(self, r: np.ndarray) -> Diagonal:
        if self.quadratic:
            return Diagonal(1 / self.m)
        return Diagonal(((r >= self.m * self.lo) & (r <= self.m * self.hi)) / self.m)

    def damped_curvature(self, r: np.ndarray) -> Diagonal:
        if self.quadratic:
            return self.curvature(r)
        secant = np.abs(self.gradient(r)) / np.maximum(np.abs(r), 1e-300)
        return Diagonal(np.maximum(self.curvature(r).weights, 1e-3 * secant))

    def clip(self, a: np.ndarray) -> np.ndarray:
        has_lo, has_hi, _ = self.pattern
        a = np.maximum(a, self.lo) if has_lo else a
        return np.minimum(a, self.hi) if has_hi else a

    def dual_scaling(self, a: np.ndarray) -> float:
        return scaling_within(a, self.lo, self.hi)

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        if not self.smooth:
            r = shrunk(r, roundoff)
            return np.abs((self.gradient(r) - a) * r)
        excess = shrunk(r - self.m * a, roundoff)
        change = self.clip(a + excess / self.m) - a
        return change * (excess - 0.5 * self.m * change)

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        if self.smooth:
            return np.minimum(self.curvature(r).weights * length, self.hi - self.lo)
        return np.zeros(len(a)) if self.constraint else np.minimum(self.hi - a, a - self.lo)

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        if not self.constraint:
            return 0.0
        has_lo, has_hi, _ = self.pattern
        return worst_ratio((r if has_lo else -r if has_hi else np.abs(r)) - roundoff, row_scale)

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Diagonal:
        if self.quadratic and self.smooth:
            return Diagonal(2 * allowed / self.m)
        price = np.abs(r - self.m * a) + (
            np.sqrt(0.5 * allowed * self.m) if self.smooth else active_tol
        )
        return Diagonal(np.minimum(allowed / np.maximum(price, 1e-100), self.hi - self.lo) ** 2)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if self.smooth:
            return Face(self.gradient(r), self.curvature(r))
        if self.quadratic:
            return Face(a, active=np.ones(len(a), bool))
        # A row is on its kink if r is small for an r, more than a is near an end for an a.
        row_scale = np.maximum(row_scale, 1e-100)
        pushed = a + np.minimum(self.hi - self.lo, size / row_scale) * (r / row_scale)
        active = (pushed > self.lo) & (pushed < self.hi)
        return Face(np.where(active, a, self.clip(pushed)), active=active)

    def linear_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lo == self.hi, self.lo

    def tilted(self, slope: np.ndarray) -> Piecewise | None:
        return None if self.m.any() else Piecewise(self.lo + slope, self.hi + slope, self.m)

    def kind(self) -> tuple[object, ...]:
        return (Piecewise, self.pattern)
