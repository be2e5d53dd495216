"""Second-order cones in the interior-point method, for norms and for balls."""

from typing import NamedTuple

import numpy as np

from convexml.functions.barrier import Block
from convexml.linalg.curvature import Curvature, stretched


class Point(NamedTuple):
    """One (head, tail) of a second-order cone, ‖tail‖ ≤ head, for each group."""

    head: np.ndarray
    tail: np.ndarray

    def moved(self, step: Point, length: float) -> Point:
        return Point(self.head + length * step.head, self.tail + length * step.tail)


class ConeBlock(Block):
    """x = (t, r) and y = (ν, −a) lie in second-order cones, with Nesterov–Todd scaling.

    A norm fixes ν at its weight and leaves t free. A ball does the reverse.
    """

    d_x: Point
    d_y: Point

    def __init__(self, x: Point, dual: np.ndarray, groups: np.ndarray, is_ball: bool) -> None:
        self.x, self.groups, self.is_ball, self.degree = x, groups, is_ball, len(dual)
        self.a = np.zeros(len(groups))
        self.y = Point(dual, self.a)

    def _dot(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, u * v, self.degree)

    def _depth(self, p: Point) -> np.ndarray:
        """√(head² − ‖tail‖²)."""
        length = np.sqrt(self._dot(p.tail, p.tail))
        return np.sqrt(np.maximum(p.head - length, 1e-17 * p.head) * (p.head + length))

    def _turned(self, w: Point, p: Point, sign: float, scale: np.ndarray) -> Point:
        """scale · Wp for sign 1, and scale · W⁻¹p for sign −1, where W takes (1, 0) to w."""
        along = sign * self._dot(w.tail, p.tail)
        tail = p.tail + sign * (p.head + along / (1 + w.head))[self.groups] * w.tail
        return Point(scale * (w.head * p.head + along), scale[self.groups] * tail)

    def linearise(self, r: np.ndarray) -> Curvature:
        x, y, groups = self.x, self.y, self.groups
        deep_x, deep_y = self._depth(x), self._depth(y)
        twice = np.sqrt(2 + 2 * (x.head * y.head + self._dot(x.tail, y.tail)) / (deep_x * deep_y))
        tail = (x.tail / deep_x[groups] - y.tail / deep_y[groups]) / twice[groups]
        self.w = Point(np.sqrt(1 + self._dot(tail, tail)), tail)
        self.eta, self.deep = np.sqrt(deep_x / deep_y), deep_x * deep_y
        self.middle, self.misfit = self._turned(self.w, y, 1, self.eta), r - x.tail
        self.stretch = 2 * self.w.head**2 - 1
        stretch = self.stretch if self.is_ball else 1 / self.stretch
        self.curvature = stretched((self.eta**-2)[groups], groups, tail, stretch)
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        h, groups = Point(-self.y.head, -self.y.tail), self.groups
        if target:
            u = self._turned(self.w, self.d_x, -1, 1 / self.eta)
            v = self._turned(self.w, self.d_y, 1, self.eta)
            head = target - u.head * v.head - self._dot(u.tail, v.tail)
            tail = -u.head[groups] * v.tail - v.head[groups] * u.tail
            # Divide by the scaled point, in the algebra of the cone.
            top = (self.middle.head * head - self._dot(self.middle.tail, tail)) / self.deep
            rest = (tail - top[groups] * self.middle.tail) / self.middle.head[groups]
            h = h.moved(self._turned(self.w, Point(top, rest), -1, 1 / self.eta), 1.0)
        self.h, self.shift = h, self.curvature.matvec(self.misfit) - h.tail
        if not self.is_ball:
            self.shift -= (2 * self.w.head * h.head / self.stretch)[groups] * self.w.tail
        return self.a + self.shift

    def direct(self, change: np.ndarray) -> float:
        tail, still = change + self.misfit, np.zeros(self.degree)
        coupling = 2 * self.w.head * self._dot(self.w.tail, tail) + self.eta**2 * self.h.head
        self.d_x = Point(still if self.is_ball else coupling / self.stretch, tail)
        d_a = self.curvature.matvec(change) + self.shift
        self.d_y = Point(coupling / self.eta**2 if self.is_ball else still, -d_a)
        return min(self._longest(self.x, self.d_x), self._longest(self.y, self.d_y))

    def _longest(self, p: Point, step: Point) -> float:
        deep = self._depth(p)
        seen = self._turned(Point(p.head / deep, p.tail / deep[self.groups]), step, -1, 1 / deep)
        fall = float((np.sqrt(self._dot(seen.tail, seen.tail)) - seen.head).max())
        return 1 / fall if fall > 0 else np.inf

    def gap(self, length: float = 0.0) -> float:
        x = self.x.moved(self.d_x, length) if length else self.x
        y = self.y.moved(self.d_y, length) if length else self.y
        return float(x.head @ y.head + x.tail @ y.tail)

    def advance(self, length: float) -> None:
        self.x, self.y = self.x.moved(self.d_x, length), self.y.moved(self.d_y, length)
        self.a = -self.y.tail
