"""The sizes that the data sets: for `gamma="scale"`, and for the ends of a grid of penalties."""

import numpy as np
import scipy.sparse as sp

from convexml.estimators.base import Training
from convexml.inputs.tables import Matrix
from convexml.runtime.threads import slices


def column_moments(X: Matrix, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and variance of each column."""
    p = np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
    mean = p @ X
    if sp.issparse(X):
        return mean, np.maximum(p @ X.power(2) - mean**2, 0)
    return mean, np.sum([p[rows] @ (X[rows] - mean) ** 2 for rows in slices(*X.shape)], axis=0)


def quadratic_range(data: Training) -> tuple[float, float]:
    """The λ of λ‖w‖² that leaves little of any coefficient, and one that changes none much."""
    mean, variance = column_moments(data.table.values, data.weights)
    varying = variance[variance > 1e-24 * mean**2]
    largest, least = (varying.max(), varying.min()) if len(varying) else (1.0, 1.0)
    return 10 * data.total * largest, 1e-3 * least


def largest_pull(data: Training, slopes: np.ndarray, intercept: bool) -> float:
    """‖Xᵀ(s ∘ slopes)‖∞, where `slopes` are the loss's at w = 0: the λ of λ‖w‖₁ that keeps w 0."""
    slopes = slopes.reshape(len(slopes), -1)
    if intercept:
        slopes = slopes - np.average(slopes, axis=0, weights=data.weights)
    if data.weights is not None:
        slopes = slopes * data.weights[:, None]
    return float(np.abs(data.table.values.T @ slopes).max()) or 1.0
