"""The rows whose multiplier lies in an interval, all as one block."""

from __future__ import annotations

import numpy as np

from convexml.functions import Piecewise
from convexml.linalg.curvature import Diagonal
from convexml.solvers.interior_point.block import Block, longest

_WIDEST_START = 1e3
"""A multiplier starts at most this many times further from its end than a constraint's would."""


def order_key(function: Piecewise) -> int:
    """Sorting by this puts the rows with a lower end in one run, and those with an upper too."""
    return {(True, False): 0, (True, True): 1, (False, True): 2, (False, False): 3}[
        function.pattern[:2]
    ]


class BoxBlock(Block):
    """r − m·a = price above − price below, where each end's price times its slack goes to zero.

    `slack` and `price` hold the lower ends and then the upper ends.
    """

    d_slack: np.ndarray
    d_price: np.ndarray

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
        self.price = product / self.slack + np.clip(pressed, 0, 1e3 * product / self.slack)
        self.degree = len(self.slack)

    def _net(self, into: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Add each row's lower entry and subtract its upper, in place."""
        into[self.lower] += ends[: self.split]
        into[self.upper] -= ends[self.split :]
        return into

    def linearise(self, r: np.ndarray) -> Diagonal:
        self.ratio = self.price / self.slack
        total = self.m.copy()
        total[self.lower] += self.ratio[: self.split]
        total[self.upper] += self.ratio[self.split :]
        self.weights, self.excess = 1 / total, r - self.m * self.a
        return Diagonal(self.weights)

    def aim(self, target: float) -> np.ndarray:
        if target:
            self.wanted = (target - self.d_slack * self.d_price) / self.slack
            self.h = self.weights * self._net(self.excess.copy(), self.wanted)
        else:
            self.wanted, self.h = 0.0, self.weights * self.excess
        return self.a + self.h

    def direct(self, change: np.ndarray) -> float:
        self.d_a = self.weights * change + self.h
        self.d_slack = np.concatenate([self.d_a[self.lower], -self.d_a[self.upper]])
        self.d_price = self.wanted - self.price - self.ratio * self.d_slack
        if not self.degree:
            return np.inf
        return min(longest(self.slack, self.d_slack), longest(self.price, self.d_price))

    def gap(self, length: float = 0.0) -> float:
        if not length:
            return float(self.slack @ self.price)
        return float((self.slack + length * self.d_slack) @ (self.price + length * self.d_price))

    def advance(self, length: float) -> None:
        self.a = self.a + length * self.d_a
        self.slack += length * self.d_slack
        self.price += length * self.d_price
