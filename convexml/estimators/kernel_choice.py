"""scikit-learn's ways to name a kernel, as one of ours."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from convexml.estimators.base import Training
from convexml.estimators.scales import column_moments
from convexml.inputs.settings import as_number
from convexml.kernels import RBF, Kernel, KernelMatrix, Linear, Polynomial


def chosen_kernel(estimator: Any, data: Training) -> Kernel:
    """The kernel that `kernel`, `gamma`, `degree` and `coef0` describe."""
    kernel, degree, coef0 = estimator.kernel, estimator.degree, estimator.coef0
    if callable(kernel):
        return kernel
    if not isinstance(kernel, str) or kernel not in [*kernel_metrics(), "precomputed"]:
        raise ValueError(
            f"kernel must be a function or one of {sorted(kernel_metrics())} or 'precomputed', "
            f"but is {kernel!r}."
        )
    if kernel == "precomputed":
        return "precomputed"
    if kernel == "linear":
        return Linear()
    gamma = _gamma(estimator.gamma, data)
    if kernel == "rbf":
        return RBF(gamma)
    if kernel in ("poly", "polynomial"):
        return Polynomial(degree, coef0, gamma)
    return partial(pairwise_kernels, metric=kernel, filter_params=True, gamma=gamma, coef0=coef0)


def _gamma(gamma: Any, data: Training) -> float:
    width = data.table.shape[1]
    if gamma is None or (isinstance(gamma, str) and gamma == "auto"):
        return 1 / width
    if isinstance(gamma, str) and gamma == "scale":
        mean, variance = column_moments(data.table.values, data.counts)
        spread = float(variance.mean() + mean.var())
        return 1 / (width * spread) if spread > 1e-28 * mean[0] ** 2 else 1.0
    return as_number(gamma, 'gamma, unless it is "scale" or "auto",')


def typical_entry(kernel: Kernel, data: Training) -> float:
    """The weighted mean of k(x, x), which sets the scale of a kernel method's penalty."""
    matrix = KernelMatrix(kernel, data.table.values)
    blocks = (slice(start, start + 64) for start in range(0, len(data.y), 64))
    diagonal = np.concatenate([matrix.block(rows, rows).diagonal() for rows in blocks])
    return float(np.average(diagonal, weights=data.weights)) or 1.0
