"""Squares, absolute values, hinges, Huber's loss and linear constraints, as one function."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.functions.barrier import Block, PairedBlock
from convexml.functions.base import (
    Conjugate,
    Face,
    Function,
    Named,
    Pieces,
    Root,
    Slopes,
    scaling_within,
    shrunk,
    worst_ratio,
)
from convexml.functions.cone_form import ConeForm
from convexml.linalg.curvature import Diagonal

_WIDEST_START = 1e3
"""A multiplier starts at most this many times further from its end than a constraint's would."""


@dataclass(eq=False)
class Piecewise(Function):
    """f(r) = Σ max over lo ≤ a ≤ hi of a·r − ½·m·a².

    In a Structure every row has lo < hi, and all rows of a term have the same `pattern`.
    """

    lo: np.ndarray
    hi: np.ndarray
    m: np.ndarray

    separable = stiffest_at_zero = True

    @classmethod
    def of(cls, lo: float, hi: float, m: float, weight: np.ndarray) -> Piecewise:
        """weight ∘ f, for nonnegative weights."""
        positive = weight > 0
        if positive.all():
            return cls(lo * weight, hi * weight, m / weight)
        safe = np.where(positive, weight, 1.0)
        return cls(*(np.where(positive, x, 0.0) for x in (lo * safe, hi * safe, m / safe)))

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

    @property
    def linear(self) -> bool:
        return self.lo is self.hi

    @property
    def pieces(self) -> Pieces:
        return Pieces(self.lo, self.hi, self.m)

    @cached_property
    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes on each side of a breakpoint. Past a constraint, the feasible one goes on."""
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
        left, right = self._sides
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
        cost = np.abs(r - self.m * a) + (
            np.sqrt(0.5 * allowed * self.m) if self.smooth else active_tol
        )
        return Diagonal(np.minimum(allowed / np.maximum(cost, 1e-100), self.hi - self.lo) ** 2)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if self.smooth:
            return Face(self.gradient(r), self.curvature(r))
        if self.quadratic:
            return Face(a, active=np.ones(len(a), bool))
        # A row is active if r is small for an r, more than a is near an end for an a.
        row_scale = np.maximum(row_scale, 1e-100)
        pushed = a + np.minimum(self.hi - self.lo, size / row_scale) * (r / row_scale)
        active = (pushed > self.lo) & (pushed < self.hi)
        return Face(np.where(active, a, self.clip(pushed)), active=active)

    def interior(self, row_scale: np.ndarray) -> np.ndarray:
        return row_scale * self.constraint * (self.pattern[1] - self.pattern[0])

    def linear_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lo == self.hi, self.lo

    def tilted(self, slope: np.ndarray) -> Piecewise | None:
        return None if self.m.any() else Piecewise(self.lo + slope, self.hi + slope, self.m)

    def kind(self) -> tuple[object, ...]:
        return (Piecewise, self.pattern)

    def slopes(self, height: int) -> Slopes:
        return Slopes(self.lo, self.hi)

    def conjugate(self, named: Named) -> Conjugate | None:
        return Conjugate(cp.square, 0.5 * self.m, 2, lambda a: 2 * a) if self.smooth else None

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return BoxBlock(self, r, row_scale, product)

    def cone_form(self, form: ConeForm) -> None:
        (has_lo, has_hi, curved), r = self.pattern, form.r
        if curved:
            # The squares take as much of r as is cheapest, and the slopes lo and hi the rest.
            part = r if self.quadratic else form.variables(len(self.m))
            form.minimize_form(sp.diags_array(1 / self.m), part)
            r = r - part
        form.minimize(self._sides[0], r)
        if has_lo and has_hi:
            form.minimize(self.hi - self.lo, above := form.variables(len(self.m)))
            form.require("nonneg", above, above - r)
        elif has_lo or has_hi:
            form.require("nonneg", r if has_hi else -r)
        elif not curved:
            form.require("zero", r)

    def barrier_degree(self, height: int) -> int:
        return height * sum(self.pattern[:2])

    def root(self) -> Root | None:
        if (self.lo != -self.hi).any():
            return None
        if not self.m.any():
            return Root(self.hi, 1, 1)
        squared = self.hi == np.inf
        factor = squared / np.sqrt(2 * np.where(squared, self.m, 1))
        return Root(factor, 2, 2) if (squared | (self.hi == 0)).all() else None

    def observations(self) -> np.ndarray | None:
        return 0.5 / self.m[None] if self.squares else None

    def joined(self, functions: list[Self]) -> Self:
        whole = super().joined(functions)
        return replace(whole, hi=whole.lo) if self.linear else whole


class BoxBlock(PairedBlock):
    """r − m·a = dual above − dual below, where each end's dual times its slack goes to zero.

    `slack` and `dual` hold the lower ends and then the upper ends. The rows with a lower end
    must come first, and those with an upper end in one run.
    """

    def __init__(self, f: Piecewise, r: np.ndarray, row_scale: np.ndarray, product: float) -> None:
        has_lo, has_hi = f.lo > -np.inf, f.hi < np.inf
        count, first = np.count_nonzero(has_lo), int(has_hi.argmax())
        self.lower, self.upper = slice(0, count), slice(first, first + np.count_nonzero(has_hi))
        self.m, self.split = f.m, count
        # Every product starts equal, so that the start does not depend on the units of any row.
        inside = product / np.maximum(np.maximum(np.abs(r), row_scale), 1e-100)
        # The middle of a far wider interval would push z further than any other row could resist.
        half = np.minimum((f.hi - f.lo) / 2, _WIDEST_START * inside)
        inside = np.where(has_lo & has_hi, half, inside)
        self.a = np.where(has_lo, f.lo + inside, np.where(has_hi, f.hi - inside, 0.0))
        self.a = np.where(has_lo & has_hi, np.clip(0, f.lo + half, f.hi - half), self.a)
        free = ~(has_lo | has_hi)
        self.a[free] = r[free] / f.m[free]
        excess = (r - f.m * self.a) * (has_lo & has_hi)
        above, below = np.maximum(self.a - f.lo, inside), np.maximum(f.hi - self.a, inside)
        self.slack = np.concatenate([above[self.lower], below[self.upper]])
        pressed = np.concatenate([-excess[self.lower], excess[self.upper]])
        self.dual = product / self.slack + np.clip(pressed, 0, 1e3 * product / self.slack)
        self.degree = len(self.slack)

    def _net(self, into: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Add each row's lower entry and subtract its upper, in place."""
        into[self.lower] += ends[: self.split]
        into[self.upper] -= ends[self.split :]
        return into

    def linearise(self, r: np.ndarray) -> Diagonal:
        self.ratio = self.dual / self.slack
        total = self.m.copy()
        total[self.lower] += self.ratio[: self.split]
        total[self.upper] += self.ratio[self.split :]
        self.weights, self.excess = 1 / total, r - self.m * self.a
        return Diagonal(self.weights)

    def aim(self, target: float) -> np.ndarray:
        if target:
            self.wanted = (target - self.d_slack * self.d_dual) / self.slack
            self.h = self.weights * self._net(self.excess.copy(), self.wanted)
        else:
            self.wanted, self.h = 0.0, self.weights * self.excess
        return self.a + self.h

    def direct(self, change: np.ndarray) -> float:
        self.d_a = self.weights * change + self.h
        self.d_slack = np.concatenate([self.d_a[self.lower], -self.d_a[self.upper]])
        self.d_dual = self.wanted - self.dual - self.ratio * self.d_slack
        return self.longest_step()
