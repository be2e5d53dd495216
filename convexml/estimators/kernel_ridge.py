"""Ridge regression in a kernel's feature space."""

from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from convexml.estimators.base import Regressor, Training
from convexml.estimators.conventions import parameters
from convexml.estimators.kernel_choice import Kernelized
from convexml.estimators.regression import Penalised
from convexml.formulations import kernel_ridge
from convexml.inputs.tables import Matrix
from convexml.kernels import Kernel


@parameters
class KernelRidge(Penalised, Kernelized, Regressor):
    """minimize Σ s (Kβ − y)² + α βᵀKβ, where Kᵢⱼ = k(xᵢ, xⱼ) for rows x with weights s.

    Args:
        kernel_params: more arguments for a function k, which may also take two single rows.

    Attributes:
        dual_coef_, X_fit_, n_samples_fit_: β, the training rows, and their number.

    >>> KernelRidge(alpha=5).fit([[1], [2]], [2, 4]).predict([[3]])
    array([3.])
    """

    kernel: Any = "linear"
    gamma: Any = None
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None

    _keeps_a_lone_column = True

    def _kernel(self, data: Training) -> Kernel:
        if not callable(self.kernel):
            return super()._kernel(data)
        kernel = partial(self.kernel, **self.kernel_params) if self.kernel_params else self.kernel
        if _takes_blocks(kernel, data.table.values):
            return kernel
        return partial(pairwise_kernels, metric=kernel)

    def _formulation(self, data: Training) -> Any:
        return partial(kernel_ridge, kernel=self._kernel(data), lam=self._alpha(data))

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        self.n_samples_fit_ = len(data.y)
        return super()._adopt(data, kept)

    def _by_training_row(self, values: Matrix) -> Matrix:
        return sp.eye_array(self.n_samples_fit_, format="csc")[:, self.model_.support] @ values

    @property
    def dual_coef_(self) -> np.ndarray:
        """β, with an entry or a row for each training row."""
        return self._by_training_row(self.model_.dual_coef)

    @property
    def X_fit_(self) -> Matrix:
        """The training rows, with zeros for those whose β is zero, which are not kept."""
        if self.model_.support_vectors is None:
            raise AttributeError("A precomputed kernel matrix is not kept, so there is no X_fit_.")
        return self._by_training_row(self.model_.support_vectors)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        size = self._typical_entry(data)
        return "alpha", data.total * size, 1e-6 * size


def _takes_blocks(kernel: Any, X: Matrix) -> bool:
    """Whether two rows against three give a 2 × 3 matrix, which no function of single rows does."""
    try:
        return np.shape(kernel(X[[0] * 2], X[[0] * 3])) == (2, 3)
    except ValueError, TypeError:
        return False
