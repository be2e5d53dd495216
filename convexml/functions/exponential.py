"""The smooth losses: logistic, exponential and log-sum-exp."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.functions.base import Conjugate, Named, Slopes, scaling_within, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.functions.smooth import Smooth
from convexml.linalg.curvature import Diagonal, Stretched

_STEEPEST = 300
"""The cap on an exponent, which keeps the square of its exponential finite."""


def _divergence(log_p: np.ndarray, change: np.ndarray) -> np.ndarray:
    """q log(q / p) − q + p for q = p + change, without the cancellation of that formula."""
    p = np.exp(log_p)
    q, near = np.maximum(p + change, 0), np.abs(change) < 0.5 * p
    ratio = np.divide(change, p, out=np.zeros(len(p)), where=near)
    log_ratio = np.where(near, np.log1p(ratio), np.log(np.where(q > 0, q, 1)) - log_p)
    return np.maximum(q * log_ratio - change, 0)


def _relative_entropy(p: Any, total: Any) -> Any:
    """p log(p / total), entry by entry."""
    if isinstance(total, float):
        return -cp.entr(p) if total == 1 else cp.rel_entr(p, total)
    # cvxpy's rel_entr broadcasts a scalar, but not a column.
    fits = total.shape in ((), p.shape)
    return cp.rel_entr(p, total if fits else cp.broadcast_to(total, p.shape))


def _log_sum_exp(form: ConeForm, r: Any, groups: np.ndarray) -> Any:
    """New variables t with Σ exp(r − t) ≤ 1 in each group."""
    t, shares = form.variables(groups.max() + 1), form.variables(len(groups))
    form.require("exp", r - t[groups], form.constants(np.ones(len(groups))), shares)
    form.require("nonneg", form.constants(np.ones(t.shape[0])) - form.sums(shares, groups))
    return t


@dataclass(eq=False)
class Loss(Smooth):
    """A sum over rows, of a function whose slope runs from lo to hi without reaching either."""

    lo: np.ndarray
    hi: np.ndarray

    separable = True
    asymptotic = True

    def slopes(self, height: int) -> Slopes:
        return Slopes(self.lo, self.hi)

    def conjugate(self, named: Named) -> Conjugate:
        raise NotImplementedError

    def clip(self, a: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(a, self.lo), self.hi)

    def dual_scaling(self, a: np.ndarray) -> float:
        return scaling_within(a, self.lo, self.hi)

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        gaps, change = np.zeros(len(r)), a - self.gradient(r)
        rows = np.flatnonzero(change)
        some, r = self.take(rows), r[rows]
        change = shrunk(change[rows], some.slope_range(r, a[rows], roundoff[rows]))
        gaps[rows] = some.divergence(r, change)
        return gaps

    def divergence(self, r: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Each row's f(r) + f*(a) − a·r, where a is the gradient plus `change`."""
        raise NotImplementedError

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        curvature = self.curvature(r)
        assert isinstance(curvature, Diagonal)
        # The curvature itself changes by a factor of e over a length of 1.
        return curvature.weights * np.minimum(length, 1)

    def linear_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lo == self.hi, self.lo

    def tilted(self, slope: np.ndarray) -> Loss:
        return type(self)(**{**self._arrays(), "lo": self.lo + slope, "hi": self.hi + slope})


class Logistic(Loss):
    """f(r) = Σ lo·r + (hi − lo) log(1 + exp(r))."""

    name = "logistic loss"
    stiffest_at_zero = True

    @classmethod
    def weighted(cls, weight: np.ndarray, groups: np.ndarray) -> Logistic:
        return cls(np.zeros(len(weight)), weight)

    def value(self, r: np.ndarray) -> float:
        return self._value(r, np.exp(-np.abs(r)))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return self._gradient(r, np.exp(-np.abs(r)))

    def value_and_gradient(self, r: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(-np.abs(r))
        return self._value(r, odds), self._gradient(r, odds)

    def _value(self, r: np.ndarray, odds: np.ndarray) -> float:
        rounded = (self.hi - self.lo) @ np.log1p(odds)
        return float(self.hi @ np.maximum(r, 0) + self.lo @ np.minimum(r, 0) + rounded)

    def _gradient(self, r: np.ndarray, odds: np.ndarray) -> np.ndarray:
        # Weighting the two ends keeps the distance to whichever of them is zero exact.
        up = r > 0
        return (self.lo * np.maximum(odds, ~up) + self.hi * np.maximum(odds, up)) / (1 + odds)

    def curvature(self, r: np.ndarray) -> Diagonal:
        odds = np.exp(-np.abs(r))
        return Diagonal((self.hi - self.lo) * odds / (1 + odds) ** 2)

    def damped_curvature(self, r: np.ndarray) -> Diagonal:
        curvature = self.curvature(r)
        if np.abs(r).max() > 15:
            secant = np.abs(self.gradient(r)) / (1 + np.abs(r))
            np.maximum(curvature.weights, 1e-6 * secant, out=curvature.weights)
        return curvature

    def cone_form(self, form: ConeForm) -> None:
        both, groups = sp.vstack([0 * form.r, form.r]), np.tile(np.arange(len(self.lo)), 2)
        form.minimize(self.lo, form.r)
        form.minimize(self.hi - self.lo, _log_sum_exp(form, both, groups))

    def observations(self) -> np.ndarray:
        return np.array([-self.lo, self.hi])

    def divergence(self, r: np.ndarray, change: np.ndarray) -> np.ndarray:
        span = self.hi - self.lo
        sides = (_divergence(-np.logaddexp(0, -side * r), side * change / span) for side in (1, -1))
        return span * np.add(*sides)

    def conjugate(self, named: Named) -> Conjugate:
        lo, hi, span = named(self.lo), named(self.hi), named(self.hi - self.lo)
        return Conjugate(
            lambda a: _relative_entropy(a - lo, span) + _relative_entropy(hi - a, span)
        )


@dataclass(eq=False)
class Exponential(Loss):
    """f(r) = Σ lo·r + weight · exp(r)."""

    weight: np.ndarray

    name = "exponentials"

    @classmethod
    def weighted(cls, weight: np.ndarray, groups: np.ndarray) -> Exponential:
        return cls(np.zeros(len(weight)), np.where(weight > 0, np.inf, 0), weight)

    def _rate(self, r: np.ndarray) -> np.ndarray:
        return self.weight * np.exp(np.minimum(r, _STEEPEST))

    def value(self, r: np.ndarray) -> float:
        return float(self.lo @ r + self._rate(r).sum())

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return self.lo + self._rate(r)

    def curvature(self, r: np.ndarray) -> Diagonal:
        return Diagonal(self._rate(r))

    def cone_form(self, form: ConeForm) -> None:
        form.minimize(self.lo, form.r)
        form.minimize(self.weight, rates := form.variables(len(self.lo)))
        form.require("exp", form.r, form.constants(np.ones(len(self.lo))), rates)

    def divergence(self, r: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self.weight * _divergence(np.minimum(r, _STEEPEST), change / self.weight)

    def conjugate(self, named: Named) -> Conjugate:
        lo, weight = named(self.lo), named(self.weight)
        return Conjugate(lambda a: _relative_entropy(a - lo, weight) - (a - lo))


@dataclass(eq=False)
class LogSumExp(Smooth):
    """f(r) = tiltᵀr + Σ weight · log Σ exp(r), over blocks of `classes` rows of equal weight."""

    weight: np.ndarray
    tilt: np.ndarray
    classes: int

    name = "log-sum-exp"
    separable = True
    asymptotic = True

    @property
    def block(self) -> int:
        return self.classes

    def _shifted(self, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's largest entry, and the blocks less that."""
        blocks = r.reshape(-1, self.classes)
        # NumPy reduces a short last axis slowly.
        top = np.ascontiguousarray(blocks.T).max(axis=0)
        return top, blocks - top[:, None]

    def _totals(self, v: np.ndarray) -> np.ndarray:
        return v.reshape(-1, self.classes) @ np.ones(self.classes)

    def _shares(self, v: np.ndarray) -> np.ndarray:
        totals = np.maximum(self._totals(v), 1e-300)
        return (v.reshape(-1, self.classes) / totals[:, None]).ravel()

    def value(self, r: np.ndarray) -> float:
        return self.value_and_gradient(r)[0]

    def value_and_gradient(self, r: np.ndarray) -> tuple[float, np.ndarray]:
        top, below = self._shifted(r)
        weight, odds = self.weight[:: self.classes], np.exp(below)
        level = top @ (weight + self._totals(self.tilt)) + self.tilt @ below.ravel()
        totals = self._totals(odds)
        value = float(level + weight @ np.log(totals))
        if abs(value) > 1e-4 * weight.sum():
            odds *= (weight / totals)[:, None]
            return value, self.tilt + odds.ravel()
        # Where the fit is nearly perfect, the totals have rounded to 1.
        rest = self._totals(odds * (below < 0)) + (self._totals(below == 0) - 1)
        return float(level + weight @ np.log1p(rest)), self._multiplier(odds.ravel())

    @cached_property
    def _labels(self) -> tuple[np.ndarray | None, np.ndarray]:
        """The row of each block whose tilt is negative, if all have one, and each block's Σa."""
        rows = self._rows_of(self.tilt.reshape(-1, self.classes).argmin(axis=1))
        totals = self.weight[rows] + self._totals(self.tilt)
        return rows if (self.tilt[rows] < 0).all() else None, totals

    def _rows_of(self, classes: np.ndarray) -> np.ndarray:
        return np.arange(0, len(self.tilt), self.classes) + classes

    def _multiplier(self, odds: np.ndarray) -> np.ndarray:
        """tilt + weight · shares. The two cancel at a label, so it takes what the others leave.

        With no labels the largest share does, in which that rounding is not felt.
        """
        a, (rows, totals) = self.tilt + self.weight * self._shares(odds), self._labels
        if rows is None:
            rows = self._rows_of(odds.reshape(-1, self.classes).argmax(axis=1))
        a[rows] = 0
        a[rows] = np.maximum(totals - self._totals(a), self.tilt[rows])
        return a

    def probabilities(self, r: np.ndarray) -> np.ndarray:
        """The softmax of each block."""
        return self._shares(np.exp(self._shifted(r)[1]))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return self._multiplier(np.exp(self._shifted(r)[1]))

    def curvature(self, r: np.ndarray) -> Stretched:
        p, count = self.probabilities(r), len(r) // self.classes
        groups = np.repeat(np.arange(count), self.classes)
        return Stretched(self.weight * p, groups, np.sqrt(p), np.zeros(count))

    def clip(self, a: np.ndarray) -> np.ndarray:
        return self._multiplier(np.maximum(a - self.tilt, 1e-300))

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        gaps, change = np.zeros(len(r)), a - self.gradient(r)
        rows = np.flatnonzero(np.repeat(self._totals(change != 0) > 0, self.classes))
        if len(rows):
            some, r = self.take(rows), r[rows]
            below = some._shifted(r)[1]
            log_p = (below - np.log(some._totals(np.exp(below)))[:, None]).ravel()
            change = shrunk(change[rows], some.slope_range(r, a[rows], roundoff[rows]))
            gaps[rows] = some.weight * _divergence(log_p, change / some.weight)
        return gaps

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        p = self.probabilities(r)
        return self.weight * p * (1 - p) * np.minimum(length, 1)

    def linear_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.weight == 0, self.tilt

    def slopes(self, height: int) -> Slopes:
        groups, totals = np.arange(height) // self.classes, self.weight[:: self.classes]
        return Slopes(self.tilt, self.tilt + self.weight, groups, totals)

    def cone_form(self, form: ConeForm) -> None:
        groups = np.arange(len(self.tilt)) // self.classes
        form.minimize(self.tilt, form.r)
        form.minimize(self.weight[:: self.classes], _log_sum_exp(form, form.r, groups))

    def tilted(self, slope: np.ndarray) -> LogSumExp:
        return LogSumExp(self.weight, self.tilt + slope, self.classes)

    def conjugate(self, named: Named) -> Conjugate:
        return Conjugate(lambda a: _relative_entropy(a - named(self.tilt), named(self.weight)))
