"""Leverage, xᵀG⁻¹x / d: how unlike a sample of rows, with mean Gram matrix G, a row x is.

It is about 1 for the sample's own rows, and huge for a row with a column that the sample lacks.
"""

from collections.abc import Callable

import numpy as np

from convexml.linalg.spectral import safe_roots

_PROBES = 8
"""k random probes are off by about √(2/k), which is enough to rank rows."""


def leverage_probes(gram: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """P, such that ‖xP‖² estimates the leverage. `squares` is the mean square of each column."""
    scale = safe_roots(squares)
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    noise = np.random.default_rng(0).normal(size=(len(scale), _PROBES))
    # The floor is far above the roundoff of an eigenvalue, so collinear columns add nothing.
    return (vectors / np.sqrt(noise.size * np.maximum(values, 1e-10))) @ noise / scale[:, None]


def leverage_among(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The leverage of each row of a dense matrix, in a model with an intercept."""
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    covariance = (sample - centre).T @ (sample - centre) / len(sample)
    probes = leverage_probes(covariance, covariance.diagonal())
    return lambda X: row_norms(X @ probes - centre @ probes) ** 2 + 1 / len(centre)


def row_norms(images: np.ndarray) -> np.ndarray:
    """The norm of each row, with no copy of the array."""
    return np.sqrt(np.einsum("ij,ij->i", images, images))
