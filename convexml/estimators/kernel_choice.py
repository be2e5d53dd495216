"""scikit-learn's ways to name a kernel, as one of ours."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from convexml.estimators.conventions import Estimator, parameters
from convexml.estimators.training import Training
from convexml.inputs.settings import as_number
from convexml.kernels import RBF, Kernel, KernelMatrix, Linear, Polynomial


@parameters
class Kernelized(Estimator):
    """An estimator that sees its rows only through a kernel k(x, z).

    Args:
        kernel: "linear", "rbf", "poly" or another name in scikit-learn, a function of two blocks
            of rows, or "precomputed" if X is the kernel's matrix.
        gamma: γ in exp(−γ‖x − z‖²) and (γxᵀz + c)ᵖ. "auto" or None is 1 / the number of features,
            and "scale" also divides by the weighted variance of X.
        degree, coef0: the polynomial's p and c.
    """

    kernel: Any = "rbf"
    gamma: Any = "scale"
    degree: int = 3
    coef0: float = 0.0

    def _kernel(self, data: Training) -> Kernel:
        kernel, coef0 = self.kernel, self.coef0
        if not (callable(kernel) or str(kernel) in [*kernel_metrics(), "precomputed"]):
            raise ValueError(
                f"kernel must be a function or one of {sorted(kernel_metrics())} or 'precomputed', "
                f"but is {kernel!r}."
            )
        if callable(kernel) or kernel == "precomputed":
            return kernel
        if kernel == "linear":
            return Linear()
        gamma = _gamma(self.gamma, data)
        if kernel == "rbf":
            return RBF(gamma)
        if kernel in ("poly", "polynomial"):
            return Polynomial(self.degree, coef0, gamma)
        return partial(
            pairwise_kernels, metric=kernel, filter_params=True, gamma=gamma, coef0=coef0
        )

    def _typical_entry(self, data: Training) -> float:
        """The weighted mean of k(x, x), which sets the scale of the penalty."""
        matrix = KernelMatrix(self._kernel(data), data.table.values)
        blocks = (slice(start, start + 64) for start in range(0, len(data.y), 64))
        diagonal = np.concatenate([matrix.block(rows, rows).diagonal() for rows in blocks])
        return float(np.average(diagonal, weights=data.weights)) or 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _gamma(gamma: Any, data: Training) -> float:
    width = data.table.shape[1]
    if gamma is None or (isinstance(gamma, str) and gamma == "auto"):
        return 1 / width
    if isinstance(gamma, str) and gamma == "scale":
        mean, variance = data.column_moments(data.counts)
        spread = float(variance.mean() + mean.var())
        return 1 / (width * spread) if spread > 1e-28 * mean[0] ** 2 else 1.0
    return as_number(gamma, 'gamma, unless it is "scale" or "auto",')
