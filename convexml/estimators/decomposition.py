"""Principal component analysis."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from convexml.algorithms.pca import spectrum
from convexml.estimators.conventions import Estimator, Transforms, parameters
from convexml.estimators.dispatch import Partitioned, partitioned, row_by_row
from convexml.estimators.validation import one_of, row_weights, training_rows
from convexml.inputs.settings import as_count
from convexml.inputs.tables import Table, aligned, as_table, dense, is_dask
from convexml.models import Subspace


@parameters
class PCA(Partitioned, Transforms, Estimator):
    """The orthonormal u that maximise uᵀΣu in turn, for the covariance Σ. They span `pca`'s P.

    Args:
        n_components: a count, a fraction of the variance to explain, or None for all.
        whiten: whether coordinates are in standard deviations.
        svd_solver: "covariance_eigh", "full" (the SVD of the centred rows) or "auto", which takes
            the first where it is accurate.

    Attributes:
        components_: the axes u as rows, each with its largest entry positive.
        explained_variance_, explained_variance_ratio_: each axis's uᵀΣu, and its share of tr Σ.
        singular_values_: those of the centred and weighted rows, one for each axis.
        noise_variance_: the mean variance along the axes that are left out.
        mean_, n_components_, n_samples_: the mean row, and the numbers of axes and of rows.

    >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_
    array([[0.6, 0.8]])
    """

    n_components: float | None = field(default=None, kw_only=False)
    whiten: bool = False
    svd_solver: str = "auto"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes. A weight counts as that many rows, and `y` is ignored."""
        if is_dask(X):
            self.n_samples_ = partitioned().fit_condensed(self, X, None, sample_weight).rows
            return self
        table = training_rows(self, X)
        s, (n, d) = row_weights(sample_weight, table), table.shape
        solver = one_of(self.svd_solver, "svd_solver", ("auto", "full", "covariance_eigh"))
        total = n if s is None else float(s.sum())
        most = min(d, n if s is None else max(int(np.count_nonzero(s)), int(total)))
        wanted = most if self.n_components is None else self.n_components
        if not (isinstance(wanted, float | np.floating) and 0 < wanted < 1):
            wanted = as_count(wanted, "n_components", most=most)
        found = spectrum(table.values, s, wanted, solver)
        values, self.components_ = found.leading(wanted)
        k, divisor = len(values), total - 1 if total >= 2 else total
        self.mean_, self.singular_values_, self.n_samples_ = found.mean, np.sqrt(values), n
        self.explained_variance_ = values / divisor
        self.explained_variance_ratio_ = values / (found.trace or 1.0)
        rest = found.values[k:].sum() if len(found.values) > k else found.trace - values.sum()
        self.noise_variance_ = max(float(rest), 0.0) / divisor / (most - k) if k < most else 0.0
        self.n_components_ = self._n_features_out = k
        return self

    def _unit(self) -> np.ndarray | float:
        variance = self.explained_variance_
        return np.sqrt(np.where(variance > 0, variance, 1)) if self.whiten else 1.0

    @row_by_row
    def transform(self, X: Table) -> np.ndarray:
        """The coordinates of each row along the axes; with `whiten`, in standard deviations."""
        axes, variance = self.components_, self.explained_variance_
        plane = Subspace(components=axes, mean=self.mean_, explained_variance=variance)
        return plane.transform(Table(X.values)) / self._unit()

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The points that have these coordinates."""
        if is_dask(X):
            return partitioned().lazily(self, "inverse_transform", X)
        check_is_fitted(self)
        coordinates = dense(aligned(as_table(X), None, self.n_components_)) * self._unit()
        return coordinates @ self.components_ + self.mean_
