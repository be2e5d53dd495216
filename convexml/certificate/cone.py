"""Residuals of the cone program  minimize ½xᵀPx + cᵀx  subject to  b − Ax ∈ K.

A pair (x, y) is optimal when b − Ax ∈ K, y ∈ K*, Px + Aᵀy + c = 0 and yᵀ(b − Ax) = 0. Each
condition is measured normwise, after a scaling that removes the units of rows and columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np
import scipy.sparse as sp

from convexml.certificate.report import Certificate
from convexml.linalg.equilibration import equilibrate
from convexml.structure.core import EPSILON


@dataclass(frozen=True)
class Cones:
    """K, as a product of cones in the order of these fields.

    A second-order cone is (t, v) with ‖v‖ ≤ t. A semidefinite block is given by its side and
    stored by columns: whole, or one `triangle` with √2 off the diagonal. An exponential cone is
    (u, v, w) with v·exp(u/v) ≤ w. A power cone, given by its exponents α, is (u, w) with ∏uᵅ ≥ |w|.
    """

    zero: int = 0
    nonneg: int = 0
    soc: Sequence[int] = ()
    psd: Sequence[int] = ()
    exp: int = 0
    power: Sequence[Sequence[float]] = ()
    triangle: Literal["upper", "lower"] | None = None

    @property
    def linear(self) -> int:
        """The number of rows, at the top, that are equations or inequalities."""
        return self.zero + self.nonneg

    @cached_property
    def inequalities(self) -> np.ndarray:
        """Which rows are linear inequalities."""
        return (self.zero <= self.labels) & (self.labels < self.linear)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each cone. Every linear row is a cone of its own."""
        psd = [n * (n + 1) // 2 if self.triangle else n * n for n in self.psd]
        power = [len(alpha) + 1 for alpha in self.power]
        parts = (np.ones(self.linear), self.soc, psd, np.full(self.exp, 3), power)
        return np.concatenate(parts).astype(int)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each cone."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def labels(self) -> np.ndarray:
        """The cone of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def violations(self, s: np.ndarray, dual: bool = False) -> np.ndarray:
        """For each cone, how far s must move along an interior direction to enter K, or K*.

        >>> Cones(nonneg=1, soc=[3]).violations(np.array([2.0, 1.0, 3.0, 4.0]))
        array([0., 4.])
        """
        return np.maximum(np.concatenate(list(self._shifts(s, dual))), 0.0)

    def _shifts(self, s: np.ndarray, dual: bool) -> Iterator[np.ndarray]:
        def take(count: int, size: int) -> np.ndarray:
            nonlocal s
            blocks, s = s[: count * size], s[count * size :]
            return blocks.reshape(count, size)

        yield np.abs(take(self.zero, 1)[:, 0]) * (not dual)
        yield -take(self.nonneg, 1)[:, 0]
        for size, run in groupby(self.soc):
            blocks = take(len(list(run)), size)
            yield np.linalg.norm(blocks[:, 1:], axis=1) - blocks[:, 0]
        for side, run in groupby(self.psd):
            size = side * (side + 1) // 2 if self.triangle else side * side
            yield -np.linalg.eigvalsh(self._matrices(take(len(list(run)), size), side))[:, 0]
        if self.exp:
            yield _exponential_shift(take(self.exp, 3), dual)
        for length, alphas in groupby(self.power, key=len):
            alpha = np.array(list(alphas))
            yield _power_shift(take(len(alpha), length + 1), alpha, dual)

    def _matrices(self, blocks: np.ndarray, side: int) -> np.ndarray:
        if self.triangle is None:
            matrices = blocks.reshape(-1, side, side)
        else:
            # One triangle by columns is the other triangle by rows.
            i, j = np.tril_indices(side) if self.triangle == "upper" else np.triu_indices(side)
            matrices = np.zeros((len(blocks), side, side))
            matrices[:, i, j] = blocks * np.where(i == j, 1.0, math.sqrt(2))
        return (matrices + matrices.transpose(0, 2, 1)) / 2


def _exponential_shift(blocks: np.ndarray, dual: bool) -> np.ndarray:
    u, v, w = blocks.T
    if dual:
        u, v = u - v, -u  # This maps the dual cone onto the cone.
    return _least_shift(
        np.column_stack([u, v, w]),
        lambda t: (v + t > 0) & (u - t <= (v + t) * np.log((w + t) / (v + t))),
    )


def _power_shift(blocks: np.ndarray, alpha: np.ndarray, dual: bool) -> np.ndarray:
    u, w, weight = blocks[:, :-1], np.abs(blocks[:, -1]), alpha if dual else 1.0
    return _least_shift(
        blocks, lambda t: np.exp((alpha * np.log((u + t[:, None]) / weight)).sum(axis=1)) >= w
    )


def _least_shift(blocks: np.ndarray, enters: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Bisect log t, between a shift that is lost in rounding and one that surely is enough."""
    size = np.abs(blocks).max(axis=1)
    low, high = EPSILON * size, 4 * size
    with np.errstate(all="ignore"):
        for _ in range(12):  # Twelve halvings of log(4/ε) find t to one per cent.
            inside = enters(t := np.sqrt(low * high))
            low, high = np.where(inside, low, t), np.where(inside, t, high)
    return high


@dataclass(frozen=True)
class ConeProgram:
    """minimize ½xᵀPx + cᵀx subject to b − Ax ∈ K, and the tests of what a solver says about it.

    >>> one = sp.csr_array([[1.0]])
    >>> at_least_two = ConeProgram(0 * one, np.ones(1), -one, np.array([-2.0]), Cones(nonneg=1))
    >>> [at_least_two.certify(np.array([x]), np.ones(1), 1e-6).ok for x in (1.9, 2.0, 2.1)]
    [False, True, False]
    """

    P: sp.csr_array
    c: np.ndarray
    A: sp.csr_array
    b: np.ndarray
    cones: Cones

    def value(self, x: np.ndarray) -> float:
        """The objective."""
        return float(x @ (self.P @ x) / 2 + self.c @ x)

    def units(self, x: np.ndarray) -> np.ndarray:
        """For each entry of x, the size against which an error in it is judged."""
        scaled, _, columns = self._scaling
        return columns * scaled._size(x / columns)

    def objective_scale(self, x: np.ndarray) -> float:
        """The gap's denominator: the objective, floored at 0.01‖c‖∞‖b‖∞ for optima at zero."""
        scaled, _, columns = self._scaling
        size = scaled._size(x / columns)
        # A far bound, such as x ≤ 1e9, must not raise the floor.
        side = min(_norm(scaled.b), size) or size
        return max(abs(self.value(x)), 0.01 * scaled._slope(size) * side)

    def certify(self, x: np.ndarray, y: np.ndarray, tol: float) -> Certificate:
        """Measure how far x and its multipliers y are from optimal."""
        if not self.c.any() and not self.P.count_nonzero():
            y = np.zeros_like(y)  # Without an objective, every feasible point is optimal.
        scaled, rows, columns = self._scaling
        scale = self.objective_scale(x)
        # The multiplier of a linear row without x may as well be zero.
        idle = ~self._has_x & (np.arange(len(y)) < self.cones.linear)
        x, y = x / columns, np.where(idle, 0.0, y / rows)
        curve, pull = scaled.P @ x, scaled.A.T @ y
        gradient = curve + pull + scaled.c
        slope = max(_norm(curve), _norm(pull), scaled._slope(scaled._size(x)))
        outside = _norm(self.cones.violations(y, dual=True))
        dual = max(relative(_norm(gradient), slope), relative(outside, max(_norm(y), slope)))
        # The two parts of the gap can cancel, so each is counted in full.
        gap = abs(y @ (scaled.b - scaled.A @ x)) + abs(x @ gradient)
        return Certificate(scaled._infeasibility(x), dual, relative(gap, scale), tol, "residuals")

    def certify_infeasible(self, y: np.ndarray, tol: float) -> Certificate:
        """Test Farkas's proof that no x is feasible: y ∈ K*, Aᵀy = 0 and bᵀy < 0."""
        scaled, rows, _ = self._scaling
        y = y / rows
        error = max(_norm(scaled.A.T @ y), _norm(self.cones.violations(y, dual=True)))
        return Certificate(0.0, _ray_error(error, y, scaled.b), 0.0, tol, "residuals")

    def certify_unbounded(self, x: np.ndarray, d: np.ndarray, tol: float) -> Certificate:
        """Test that the objective falls for ever from a feasible x: −Ad ∈ K, Pd = 0 and cᵀd < 0."""
        # A lopsided objective skews the scaling, until a broken constraint looks like rounding.
        plain, _, columns = replace(self, P=0 * self.P, c=0 * self.c)._scaling
        broken = relative(
            _norm(self.cones.violations(-(plain.A @ (d / columns)))), _norm(d / columns)
        )
        scaled, _, columns = self._scaling
        x, d = x / columns, d / columns
        outside = _norm(self.cones.violations(-(scaled.A @ d)))
        # Each row of P is judged by its own size, since any curvature at all ends the descent.
        bend = _norm(scaled.P @ d / _or_one(abs(scaled.P).sum(axis=1)))
        error = _ray_error(max(outside, bend), d, scaled.c)
        return Certificate(max(scaled._infeasibility(x), error, broken), 0.0, 0.0, tol, "residuals")

    @cached_property
    def _has_x(self) -> np.ndarray:
        return abs(self.A).sum(axis=1) > 0

    @cached_property
    def _scaling(self) -> tuple[ConeProgram, np.ndarray, np.ndarray]:
        """The equilibrated program, and the factors of its rows and columns."""
        A, cones, cost = self.A, self.cones, np.abs(self.c)
        # A semidefinite cone puts its entries in one unit, however uneven their costs are.
        first = cones.linear + len(cones.soc)
        for k in range(first, first + len(cones.psd)):
            mass = abs(A[cones.starts[k] : cones.starts[k] + cones.sizes[k]]).sum(axis=0)
            cost = np.maximum(cost, mass * _norm(self.c[mass > 0] / mass[mass > 0]))
        stacked = sp.vstack([A, self.P, sp.csr_array(cost[None])], format="csr")
        rows, columns = equilibrate(stacked, np.r_[cones.labels, np.full(len(cost) + 1, -1)])
        rows = rows[: len(self.b)]
        R, C = sp.diags_array(rows), sp.diags_array(columns)
        scaled = replace(self, P=C @ self.P @ C, c=columns * self.c, A=R @ A @ C, b=rows * self.b)
        return scaled, rows, columns

    # The methods below are for the scaled program.

    def _size(self, x: np.ndarray) -> float:
        """‖x‖∞ or, for an optimum at zero, the least size that the data suggest."""
        hints = np.abs(self.b[self._has_x])
        if not hints.any():
            hints = np.array([relative(_norm(self.c), _norm(self.P.data))])
        hints = hints[(hints > 0) & np.isfinite(hints)]
        return max(_norm(x), float(hints.min()) if hints.size else 1.0)

    def _slope(self, size: float) -> float:
        """‖c‖∞, with a floor for quadratic objectives whose gradient vanishes at the optimum."""
        return max(_norm(self.c), 1e-4 * _norm(self.P.data) * size)

    def _infeasibility(self, x: np.ndarray) -> float:
        if not len(self.b):
            return 0.0
        scale = np.maximum.reduceat(self._has_x * self._size(x) + np.abs(self.b), self.cones.starts)
        return _norm(self.cones.violations(self.b - self.A @ x) / _or_one(scale))


def _ray_error(error: float, ray: np.ndarray, cost: np.ndarray) -> float:
    """A ray's relative error, over the share of costᵀray < 0 that does not cancel."""
    descent = -float(cost @ ray)
    if not descent > 0:
        return math.inf
    return (error / _norm(ray) + EPSILON) * float(np.abs(cost) @ np.abs(ray)) / descent


def _norm(v: np.ndarray) -> float:
    return float(np.abs(v).max(initial=0.0))


def _or_one(v: np.ndarray) -> np.ndarray:
    return np.where(v > 0, v, 1.0)


def relative(error: float, scale: float) -> float:
    """An error over its scale. Where there is no scale, any error is infinite."""
    if error == 0:
        return 0.0
    return float(error / scale) if scale > 0 and math.isfinite(error) else math.inf
