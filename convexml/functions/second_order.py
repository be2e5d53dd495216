"""The second-order cone ‖x‖ ≤ t, whose scaling also serves norms and balls."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexml.functions.barrier import Block
from convexml.functions.base import TINY, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.functions.cones import VectorCone
from convexml.linalg.curvature import Curvature, along_axes, stretched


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

    curvature: Curvature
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

    def _scale(self) -> None:
        x, y, groups = self.x, self.y, self.groups
        deep_x, deep_y = self._depth(x), self._depth(y)
        twice = np.sqrt(2 + 2 * (x.head * y.head + self._dot(x.tail, y.tail)) / (deep_x * deep_y))
        tail = (x.tail / deep_x[groups] - y.tail / deep_y[groups]) / twice[groups]
        self.w = Point(np.sqrt(1 + self._dot(tail, tail)), tail)
        self.eta, self.deep = np.sqrt(deep_x / deep_y), deep_x * deep_y
        self.middle = self._turned(self.w, y, 1, self.eta)

    def linearise(self, r: np.ndarray) -> Curvature:
        self._scale()
        self.misfit, self.stretch = r - self.x.tail, 2 * self.w.head**2 - 1
        stretch = self.stretch if self.is_ball else 1 / self.stretch
        self.curvature = stretched((self.eta**-2)[self.groups], self.groups, self.w.tail, stretch)
        return self.curvature

    def _wanted(self, target: float) -> Point:
        """The change of y that would meet the target if x stood still."""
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
        return h

    def aim(self, target: float) -> np.ndarray:
        h, groups = self._wanted(target), self.groups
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


@dataclass(eq=False)
class SecondOrderCone(VectorCone):
    """‖x‖₂ ≤ t, for each block (t, x) of `size` rows."""

    size: int

    name = "second-order cones"

    @property
    def block(self) -> int:
        return self.size

    def signs(self) -> np.ndarray:
        return np.eye(1, self.size)[0]

    def depth(self, R: np.ndarray) -> np.ndarray:
        return R[:, 0] - _lengths(R)

    def inward(self, R: np.ndarray, by: np.ndarray) -> np.ndarray:
        return np.column_stack([R[:, 0] + by[:, 0], shrunk(R[:, 1:], by[:, 1:])])

    def centre(self, S: np.ndarray) -> np.ndarray:
        return np.maximum(S[:, 0], _lengths(S))[:, None] * self.signs()

    def envelope(self, R: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(R[:, 0]), _lengths(R))[:, None] * np.ones(self.size)

    def pooled(self, v: np.ndarray) -> np.ndarray:
        return self.each(v).mean(axis=1).repeat(self.size)

    def clip(self, a: np.ndarray) -> np.ndarray:
        A = self.each(a)
        head = np.maximum(-A[:, 0], 0)
        share = np.minimum(head / np.maximum(_lengths(A), TINY), 1)
        return np.column_stack([-head, share[:, None] * A[:, 1:]]).ravel()

    def boundary(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bend = (1 - self.signs()) / np.maximum(_lengths(R), TINY)[:, None]
        return bend * R - self.signs(), bend

    def barrier_hessian(self, R: np.ndarray) -> Curvature:
        deep = np.sqrt(self.depth(R) * (R[:, 0] + _lengths(R)))
        return _boost(R / deep[:, None], deep)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return FreeConeBlock(self.start(row_scale), product)

    def barrier_degree(self, height: int) -> int:
        return height // self.size

    def loosening(self, levels: np.ndarray) -> np.ndarray:
        return np.resize(self.signs() > 0, len(levels))

    def cone_form(self, form: ConeForm) -> None:
        form.require("soc", form.r, shapes=np.full(form.r.shape[0] // self.size, self.size))


def _lengths(R: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", R[:, 1:], R[:, 1:]))


def _boost(w: np.ndarray, eta: np.ndarray) -> Curvature:
    """(ηW)⁻², where W takes (1, 0) to w. It stretches one ray of the cone, and shrinks another."""
    length = _lengths(w)
    ray = w / np.maximum(length, TINY)[:, None] / np.sqrt(2)
    axes = np.stack([-ray, ray], axis=1)
    axes[:, :, 0] = 1 / np.sqrt(2)
    stretch = (w[:, :1] + length[:, None]) ** np.array([2, -2])
    return along_axes((eta**-2).repeat(w.shape[1]), axes, stretch)


class FreeConeBlock(ConeBlock):
    """The same where t is a row of r, and ν its multiplier."""

    def __init__(self, start: np.ndarray, product: float) -> None:
        count, size = start.shape
        x, groups = Point(start[:, 0], start[:, 1:].ravel()), np.arange(count).repeat(size - 1)
        super().__init__(x, product / x.head, groups, is_ball=False)
        self.a = -self._rows(self.y)

    def _rows(self, p: Point) -> np.ndarray:
        return np.column_stack([p.head, p.tail.reshape(self.degree, -1)]).ravel()

    def _point(self, v: np.ndarray) -> Point:
        each = v.reshape(self.degree, -1)
        return Point(each[:, 0], each[:, 1:].ravel())

    def linearise(self, r: np.ndarray) -> Curvature:
        self._scale()
        self.misfit = r - self._rows(self.x)
        self.curvature = _boost(self._rows(self.w).reshape(self.degree, -1), self.eta)
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        self.shift = self.curvature.matvec(self.misfit) - self._rows(self._wanted(target))
        return self.a + self.shift

    def direct(self, change: np.ndarray) -> float:
        self.d_x = self._point(change + self.misfit)
        self.d_y = self._point(-self.curvature.matvec(change) - self.shift)
        return min(self._longest(self.x, self.d_x), self._longest(self.y, self.d_y))

    def advance(self, length: float) -> None:
        super().advance(length)
        self.a = -self._rows(self.y)
