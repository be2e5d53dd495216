"""Powers of a positive number, with the logarithm and the entropy as the powers 0 and 1."""

from dataclasses import dataclass

import numpy as np

from convexml.functions.barrier import Block, SlackBlock
from convexml.functions.base import TINY, Face, Function, Slopes, shrunk, worst_ratio
from convexml.functions.cone_form import ConeForm
from convexml.linalg.curvature import Diagonal
from convexml.linalg.storage import EPSILON

_HUGE = 300
"""The cap on the logarithm of a power, which keeps its square finite."""


def _power(r: np.ndarray, p: float) -> np.ndarray:
    """rᵖ, where r is taken to be positive, however little."""
    return np.maximum(r, max(TINY, np.exp(_HUGE / p)) if p < 0 else 0.0) ** p


@dataclass(eq=False)
class Power(Function):
    """f(r) = Σ weight · φ(r) on r ≥ 0, where φ″ is a multiple of r^(p − 2).

    φ is −log r if p = 0, r log r if p = 1, −rᵖ between those, and else rᵖ.
    """

    weight: np.ndarray
    p: float

    separable = has_domain = True

    @property
    def name(self) -> str:
        return {0.0: "logarithms", 1.0: "entropy"}.get(self.p, f"powers of {self.p:g}")

    @property
    def smooth(self) -> bool:
        return True

    @property
    def flattens(self) -> bool:
        return self.p < 1

    @property
    def _bend(self) -> np.ndarray:
        """f″(1)."""
        return self.weight * (abs(self.p * (self.p - 1)) or 1.0)

    def _values(self, r: np.ndarray) -> np.ndarray:
        if self.p in (0, 1):
            return self.weight * np.log(np.maximum(r, TINY)) * (np.maximum(r, 0) if self.p else -1)
        return self.weight * np.sign(self.p * (self.p - 1)) * _power(r, self.p)

    def value(self, r: np.ndarray) -> float:
        return float(self._values(r).sum())

    def value_and_gradient(self, r: np.ndarray) -> tuple[float, np.ndarray]:
        return self.value(r) if r.min() > 0 else np.inf, self.gradient(r)

    def gradient(self, r: np.ndarray) -> np.ndarray:
        if self.p == 1:
            return self.weight * (np.log(np.maximum(r, TINY)) + 1)
        return self._bend / (self.p - 1) * _power(r, self.p - 1)

    def tangent_point(self, a: np.ndarray) -> np.ndarray:
        """The r at which a is a subgradient."""
        if self.p == 1:
            return np.exp(np.minimum(a / self.weight - 1, _HUGE))
        return _power(a * (self.p - 1) / self._bend, 1 / (self.p - 1))

    def curvature(self, r: np.ndarray) -> Diagonal:
        return Diagonal(self._bend * _power(r, self.p - 2))

    def slopes(self, height: int) -> Slopes:
        most = np.full(height, 0.0 if self.p < 1 else np.inf)
        return Slopes(np.full(height, -np.inf), most, floor=not 0 <= self.p < 1)

    def clip(self, a: np.ndarray) -> np.ndarray:
        return np.minimum(a, -TINY * self.weight) if self.p < 1 else a

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        return worst_ratio(-r - roundoff, row_scale)

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        return np.full(len(nonzero), self.p <= 0)

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        p, at = self.p, self.tangent_point(a)
        change = shrunk(r - at, roundoff)
        r, near = np.abs(at + change), np.abs(change) < at / 2
        far = self._values(r) - self._values(at) - a * (r - at)
        # Near the tangent point that cancels, and this form in u = log(r / at) does not.
        u = np.log1p(np.divide(change, at, out=np.zeros(len(r)), where=near))
        if p in (0, 1):
            height = u * np.exp(u) - np.expm1(u) if p else np.expm1(u) - u
        else:
            height = (np.expm1(p * u) - p * np.expm1(u)) / (p * (p - 1))
        return np.maximum(np.where(near, self._bend * _power(at, p) * height, far), 0.0)

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        r = np.maximum(r, self.tangent_point(a))
        return self.curvature(r).weights * np.minimum(length, np.maximum(r, TINY))

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Diagonal:
        # At the edge of its domain a row is an inequality, whose multiplier is nearly free.
        edge = (self.tangent_point(a) < active_tol) & (self.p >= 1)
        r = np.maximum(r, 0) + edge * active_tol + TINY
        return Diagonal(
            np.maximum(2 * allowed * self.curvature(r).weights, edge * (allowed / r) ** 2)
        )

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        # From a point far above the multiplier's own, Newton's step would leave the domain.
        at = self.tangent_point(a)
        active = (at <= EPSILON * row_scale) & (r * np.abs(a) < size) & (self.p >= 1)
        at = np.where((r > 0) & (r < 2 * at), r, np.maximum(at, np.sqrt(EPSILON) * r))
        curvature = Diagonal(self.curvature(at).weights * ~active)
        multiplier = np.where(active, a, self.gradient(at) + curvature.matvec(r - at))
        return Face(multiplier, curvature, active)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return PowerBlock(self, np.maximum(row_scale, np.abs(r)) + TINY, product)

    def barrier_degree(self, height: int) -> int:
        return height

    def cone_form(self, form: ConeForm) -> None:
        p, r, count = self.p, form.r, len(self.weight)
        t, one = form.variables(count), form.constants(np.ones(count))
        form.minimize(self.weight, t)
        if p in (0, 1):
            form.require("exp", -t, *((r, one) if p else (one, r)))
        elif p < 0:
            form.require("power", r, t, one, shapes=np.full(count, p / (p - 1)))
        elif p < 1:
            form.require("power", r, one, -t, shapes=np.full(count, p))
        else:
            form.require("power", t, one, r, shapes=np.full(count, 1 / p))
            form.require("nonneg", r)

    def kind(self) -> tuple[object, ...]:
        return (Power, self.p)


class PowerBlock(SlackBlock):
    """a = f′(slack) − μ / slack, where μ goes to zero.

    Below the power 1, f′ is itself a barrier, and the step is Newton's for the product a · slack,
    which crosses orders of magnitude far faster. From 1 on, `dual` is only the second part.
    """

    def __init__(self, f: Power, slack: np.ndarray, product: float) -> None:
        self.f = f
        super().__init__(slack, (product + self._natural(slack)) / slack, len(slack))
        self._set_multiplier()

    def _natural(self, slack: np.ndarray) -> np.ndarray:
        """What slack · dual tends to."""
        return -self.f.gradient(slack) * slack if self.f.p < 1 else 0 * slack

    def _set_multiplier(self) -> None:
        self.a = -self.dual if self.f.p < 1 else self.f.gradient(self.slack) - self.dual

    def scaling(self) -> Diagonal:
        p, self.bend = self.f.p, np.zeros(self.degree)
        if p < 1:
            # The share of the product that is not the barrier's falls as a power of the slack.
            share = np.minimum(self._natural(self.slack) / (self.slack * self.dual), 1)
            return Diagonal((1 - p * share) * self.dual / self.slack)
        self.bend = self.f.curvature(self.slack).weights
        return Diagonal(self.bend + self.dual / self.slack)

    def wanted(self, target: float) -> np.ndarray:
        product = target - self.d_slack * self.d_dual if target else 0.0
        return (product + self._natural(self.slack)) / self.slack - self.dual

    def longest_step(self) -> float:
        self.d_dual = self.d_dual + self.bend * self.d_slack
        self.decrement = float(self.bend @ self.d_slack**2)
        return super().longest_step()

    def gap(self, length: float = 0.0) -> float:
        slack = self.slack + length * self.d_slack if length else self.slack
        dual = self.dual + length * self.d_dual if length else self.dual
        return float(np.abs(slack * dual - self._natural(slack)).sum())

    def advance(self, length: float) -> None:
        super().advance(length)
        self._set_multiplier()
