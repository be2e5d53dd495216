"""The cone program that backends take:  minimize ½xᵀPx + cᵀx  subject to  b − Ax ∈ K."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp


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


@dataclass(frozen=True)
class ConeProgram:
    """Its data, with K as `cones`."""

    P: sp.csr_array
    c: np.ndarray
    A: sp.csr_array
    b: np.ndarray
    cones: Cones

    def value(self, x: np.ndarray) -> float:
        """The objective."""
        return float(x @ (self.P @ x) / 2 + self.c @ x)
