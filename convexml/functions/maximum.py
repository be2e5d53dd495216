"""The largest entry, of all the rows or of each group."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.functions.barrier import Block, PairedBlock
from convexml.functions.base import TINY, Face, Function, Slopes, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.linalg.curvature import Curvature, stretched


@dataclass(eq=False)
class Max(Function):
    """f(r) = Σ weight[g] · max r[groups == g]. Its slopes are a ≥ 0 with Σ a = weight by group."""

    weight: np.ndarray
    groups: np.ndarray

    name = "a maximum"

    @classmethod
    def weighted(cls, weight: np.ndarray, groups: np.ndarray) -> Max:
        return cls(weight, groups)

    def totals(self, v: np.ndarray) -> np.ndarray:
        """The sum of each group."""
        return np.bincount(self.groups, v, len(self.weight))

    def tops(self, v: np.ndarray) -> np.ndarray:
        """The largest entry of each group."""
        tops = np.full(len(self.weight), -np.inf)
        np.fmax.at(tops, self.groups, v)
        return tops

    def _leaders(self, v: np.ndarray) -> np.ndarray:
        """The row of each group's largest entry."""
        rows, leaders = np.flatnonzero(~(self.centred(v) < 0)), np.zeros(len(self.weight), int)
        leaders[self.groups[rows]] = rows
        return leaders

    def value(self, r: np.ndarray) -> float:
        return float(self.weight @ self.tops(r))

    def gradient(self, r: np.ndarray) -> np.ndarray:
        return np.bincount(self._leaders(r), self.weight, len(r))

    def centred(self, r: np.ndarray) -> np.ndarray:
        return r - self.tops(r)[self.groups]

    def slopes(self, height: int) -> Slopes:
        return Slopes(np.zeros(height), self.weight[self.groups], self.groups, self.weight)

    def clip(self, a: np.ndarray) -> np.ndarray:
        a = np.maximum(a, 0) + self.gradient(a) * (self.tops(a) <= 0)[self.groups]
        return a * (self.weight / self.totals(a))[self.groups]

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        return -a * shrunk(self.centred(r), roundoff + roundoff[self._leaders(r)][self.groups])

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        return a

    def balanced(self, variances: np.ndarray) -> Curvature:
        """The covariance of independent changes, given that those of each group add up to 0."""
        return stretched(variances, self.groups, np.sqrt(variances), 0 * self.weight)

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        affordable = allowed / (active_tol - self.centred(r) + TINY)
        return self.balanced(np.minimum(affordable, np.maximum(a, TINY)) ** 2)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        # A row is active if its multiplier, against its range, outweighs its fall from the level.
        weight, a, r = self.weight[self.groups], self.clip(a), self.centred(r)
        fall = (self.totals(a * r) / self.weight)[self.groups] - r
        pushed = a - np.minimum(weight, size / (row_scale + TINY)) * fall / (row_scale + TINY)
        leaders, tied = self._leaders(pushed), pushed > 0
        a, tied[leaders] = self.clip(a * tied), False
        if not len(rows := np.flatnonzero(tied)):
            return Face(np.bincount(leaders, self.weight, len(r)))
        each = sp.eye_array(len(r), format="csr")
        return Face(a, normals=each[rows] - each[leaders[self.groups[rows]]])

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return SimplexBlock(self, r, product)

    def cone_form(self, form: ConeForm) -> None:
        form.minimize(self.weight, tops := form.variables(len(self.weight)))
        form.require("nonneg", tops[self.groups] - form.r)

    def barrier_degree(self, height: int) -> int:
        return height


class SimplexBlock(PairedBlock):
    """Each group has a level t. Each row's slack t − r, times its multiplier, goes to zero."""

    def __init__(self, f: Max, r: np.ndarray, product: float) -> None:
        self.f, self.degree, self.a = f, len(r), f.clip(np.ones(len(r)))
        self.slack, self.dual = product / self.a - f.centred(r), self.a

    def linearise(self, r: np.ndarray) -> Curvature:
        # The step is linear in r + slack, and blind to a shift that a whole group shares.
        self.misfit = self.f.centred(self.f.centred(r) + self.slack)
        self.curvature = self.f.balanced(self.a / self.slack)
        return self.curvature

    def aim(self, target: float) -> np.ndarray:
        self.wanted = (target - self.d_a * self.d_slack) / self.a if target else 0 * self.a
        self.h = self.curvature.matvec(self.misfit + self.wanted - self.slack)
        return self.a + self.h

    def direct(self, change: np.ndarray) -> float:
        self.d_a = self.d_dual = self.curvature.matvec(change) + self.h
        self.d_slack = self.wanted - self.slack * (1 + self.d_a / self.a)
        return self.longest_step()
