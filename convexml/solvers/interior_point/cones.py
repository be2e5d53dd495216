"""The blocks of norms and balls."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexml.functions import Ball1, Ball2, Norms
from convexml.linalg.curvature import Curvature, stretched
from convexml.solvers.interior_point.block import Block, longest


class _Point(NamedTuple):
    """One (head, tail) of a second-order cone, ‖tail‖ ≤ head, for each group."""

    head: np.ndarray
    tail: np.ndarray

    def moved(self, step: _Point, length: float) -> _Point:
        return _Point(self.head + length * step.head, self.tail + length * step.tail)


class ConeBlock(Block):
    """x = (t, r) and y = (price, −a) lie in second-order cones, with Nesterov–Todd scaling.

    A norm fixes the price at its weight and leaves t free. A ball does the reverse.
    """

    d_x: _Point
    d_y: _Point

    def __init__(
        self, f: Norms | Ball2, r: np.ndarray, row_scale: np.ndarray, product: float
    ) -> None:
        self.is_ball, zeros = isinstance(f, Ball2), np.zeros(len(r))
        if isinstance(f, Norms):
            self.groups, price = f.groups, f.weight
            head = product / price
            self.x = _Point(head + f.lengths(r), r.copy())
        else:
            self.groups, price = np.zeros(len(r), int), np.array([product / f.radius])
            self.x = _Point(np.array([f.radius]), zeros)
        self.y, self.a, self.degree = _Point(price, zeros), zeros, len(price)

    def _dot(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, u * v, self.degree)

    def _depth(self, p: _Point) -> np.ndarray:
        """√(head² − ‖tail‖²)."""
        length = np.sqrt(self._dot(p.tail, p.tail))
        return np.sqrt(np.maximum(p.head - length, 1e-17 * p.head) * (p.head + length))

    def _turned(self, w: _Point, p: _Point, sign: float, scale: np.ndarray) -> _Point:
        """scale · Wp for sign 1, and scale · W⁻¹p for sign −1, where W takes (1, 0) to w."""
        along = sign * self._dot(w.tail, p.tail)
        tail = p.tail + sign * (p.head + along / (1 + w.head))[self.groups] * w.tail
        return _Point(scale * (w.head * p.head + along), scale[self.groups] * tail)

    def linearise(self, r: np.ndarray) -> Curvature:
        x, y, groups = self.x, self.y, self.groups
        deep_x, deep_y = self._depth(x), self._depth(y)
        twice = np.sqrt(2 + 2 * (x.head * y.head + self._dot(x.tail, y.tail)) / (deep_x * deep_y))
        tail = (x.tail / deep_x[groups] - y.tail / deep_y[groups]) / twice[groups]
        self.w = _Point(np.sqrt(1 + self._dot(tail, tail)), tail)
        self.eta, self.deep = np.sqrt(deep_x / deep_y), deep_x * deep_y
        self.middle, self.misfit = self._turned(self.w, y, 1, self.eta), r - x.tail
        self.stretch = 2 * self.w.head**2 - 1
        stretch = self.stretch if self.is_ball else 1 / self.stretch
        self.curvature = stretched((self.eta**-2)[groups], groups, tail, stretch)
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        h, groups = _Point(-self.y.head, -self.y.tail), self.groups
        if target:
            u = self._turned(self.w, self.d_x, -1, 1 / self.eta)
            v = self._turned(self.w, self.d_y, 1, self.eta)
            head = target - u.head * v.head - self._dot(u.tail, v.tail)
            tail = -u.head[groups] * v.tail - v.head[groups] * u.tail
            # Divide by the scaled point, in the algebra of the cone.
            top = (self.middle.head * head - self._dot(self.middle.tail, tail)) / self.deep
            rest = (tail - top[groups] * self.middle.tail) / self.middle.head[groups]
            h = h.moved(self._turned(self.w, _Point(top, rest), -1, 1 / self.eta), 1.0)
        self.h, self.shift = h, self.curvature.matvec(self.misfit) - h.tail
        if not self.is_ball:
            self.shift -= (2 * self.w.head * h.head / self.stretch)[groups] * self.w.tail
        return self.a + self.shift

    def direct(self, change: np.ndarray) -> float:
        tail, still = change + self.misfit, np.zeros(self.degree)
        coupling = 2 * self.w.head * self._dot(self.w.tail, tail) + self.eta**2 * self.h.head
        self.d_x = _Point(still if self.is_ball else coupling / self.stretch, tail)
        d_a = self.curvature.matvec(change) + self.shift
        self.d_y = _Point(coupling / self.eta**2 if self.is_ball else still, -d_a)
        return min(self._longest(self.x, self.d_x), self._longest(self.y, self.d_y))

    def _longest(self, p: _Point, step: _Point) -> float:
        deep = self._depth(p)
        seen = self._turned(_Point(p.head / deep, p.tail / deep[self.groups]), step, -1, 1 / deep)
        fall = float((np.sqrt(self._dot(seen.tail, seen.tail)) - seen.head).max())
        return 1 / fall if fall > 0 else np.inf

    def gap(self, length: float = 0.0) -> float:
        x = self.x.moved(self.d_x, length) if length else self.x
        y = self.y.moved(self.d_y, length) if length else self.y
        return float(x.head @ y.head + x.tail @ y.tail)

    def advance(self, length: float) -> None:
        self.x, self.y = self.x.moved(self.d_x, length), self.y.moved(self.d_y, length)
        self.a = -self.y.tail


class L1BallBlock(Block):
    """The L1 ball: r = p − n with Σ(p + n) + s = radius.

    `x` stacks p, n and s. `y` stacks their prices ν − a, ν + a and ν.
    """

    d_x: np.ndarray
    d_y: np.ndarray

    def __init__(self, f: Ball1, r: np.ndarray, row_scale: np.ndarray, product: float) -> None:
        self.radius, self.degree, self.a = f.radius, 2 * len(r) + 1, np.zeros(len(r))
        self.x = np.full(self.degree, f.radius / self.degree)
        self.y = product / self.x

    @staticmethod
    def _halves(v: np.ndarray) -> np.ndarray:
        return v[:-1].reshape(2, -1)

    def linearise(self, r: np.ndarray) -> Curvature:
        self.r, self.ratio = r, self.x / self.y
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
        d_price = (self.lean @ left + self.wanted.sum() - self.radius) / self.pivot
        return self.weights * left + self.lean * d_price, d_price

    def aim(self, target: float) -> np.ndarray:
        self.wanted = (target - self.d_x * self.d_y) / self.y if target else np.zeros(self.degree)
        return self.a + self._response(0.0)[0]

    def direct(self, change: np.ndarray) -> float:
        self.d_a, d_price = self._response(change)
        self.d_y = np.concatenate([d_price - self.d_a, d_price + self.d_a, [d_price]])
        self.d_x = self.wanted - self.x - self.ratio * self.d_y
        return min(longest(self.x, self.d_x), longest(self.y, self.d_y))

    def gap(self, length: float = 0.0) -> float:
        if not length:
            return float(self.x @ self.y)
        return float((self.x + length * self.d_x) @ (self.y + length * self.d_y))

    def advance(self, length: float) -> None:
        self.x, self.y = self.x + length * self.d_x, self.y + length * self.d_y
        self.a = self.a + length * self.d_a
