"""The checked data of a fit, and the scales that it sets for `gamma` and for grids of penalties."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.inputs.tables import Table
from convexml.runtime.threads import slices


@dataclass(frozen=True, eq=False)
class Training:
    """The data of a fit, or of one of its Problems.

    Attributes:
        X: as the user gave it.
        y: the targets or, for a classifier, each row's position among `classes`.
        weights: those of the rows times those of their classes, or None if all are 1.
        counts: those of the rows alone.
        name, output: which Problem this is for, if the fit takes several.
        rows: the positions of its rows in X, if it takes only some.
    """

    X: Any
    table: Table
    y: np.ndarray
    weights: np.ndarray | None
    counts: np.ndarray | None
    classes: Any = None
    name: str = ""
    output: int = 0
    rows: np.ndarray | None = None

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(len(self.y) if self.weights is None else self.weights.sum())

    def column_moments(self, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean and variance of each column."""
        X = self.table.values
        p = np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
        mean = p @ X
        if sp.issparse(X):
            return mean, np.maximum(p @ X.power(2) - mean**2, 0)
        return mean, np.sum([p[rows] @ (X[rows] - mean) ** 2 for rows in slices(*X.shape)], axis=0)

    def l2_range(self) -> tuple[float, float]:
        """The λ of λ‖w‖² that leaves little of any coefficient, and one that changes none much."""
        mean, variance = self.column_moments(self.weights)
        # A column that varies by less than 1e-12 of its mean is constant but for roundoff.
        varying = variance[variance > 1e-24 * mean**2]
        largest, least = (varying.max(), varying.min()) if len(varying) else (1.0, 1.0)
        return 10 * self.total * largest, 1e-3 * least

    def l1_max(self, slopes: np.ndarray, intercept: bool) -> float:
        """‖Xᵀ(s ∘ slopes)‖∞ for the loss's slopes at w = 0: the least λ of λ‖w‖₁ that keeps w 0."""
        slopes = slopes.reshape(len(slopes), -1)
        if intercept:
            slopes = slopes - np.average(slopes, axis=0, weights=self.weights)
        if self.weights is not None:
            slopes = slopes * self.weights[:, None]
        return float(np.abs(self.table.values.T @ slopes).max()) or 1.0
