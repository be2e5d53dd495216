"""Principal component analysis."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from convexml.algorithms.pca import Spectrum, spectrum
from convexml.estimators.conventions import TakesSparse, one_of
from convexml.estimators.dispatch import or_on_partitions
from convexml.estimators.validation import new_rows, row_weights, training_rows
from convexml.inputs.settings import as_count
from convexml.inputs.tables import Table, aligned, as_table, dense
from convexml.models import Subspace


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TakesSparse):
    """The orthonormal u that maximise uᵀΣu in turn: the covariance's leading eigenvectors.

    They span the P of `convexml.pca`. `n_components` is a count, a fraction of the variance to
    explain, or None for all. `svd_solver` is "covariance_eigh", "full" (the SVD of the centred
    rows) or "auto", which takes the first where it is accurate.

    Attributes:
        components_: the axes as rows, each with its largest entry positive.
        explained_variance_, explained_variance_ratio_, singular_values_: one for each axis.
        mean_, n_components_, n_samples_, noise_variance_: as in scikit-learn.

    >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_
    array([[0.6, 0.8]])
    """

    def __init__(
        self, n_components: float | None = None, *, whiten: bool = False, svd_solver: str = "auto"
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver

    @or_on_partitions
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes. A weight counts as that many rows, and `y` is ignored."""
        table = training_rows(self, X)
        s, (n, d) = row_weights(sample_weight, table), table.shape
        solver = one_of(self.svd_solver, "svd_solver", ("auto", "full", "covariance_eigh"))
        total = n if s is None else float(s.sum())
        most = min(d, n if s is None else max(int(np.count_nonzero(s)), int(total)))
        self.n_samples_ = n
        return self._adopt(spectrum(table.values, s, self._wanted(most), solver), total, most)

    def _wanted(self, most: int) -> float:
        wanted = most if self.n_components is None else self.n_components
        if isinstance(wanted, float | np.floating) and 0 < wanted < 1:
            return float(wanted)
        return as_count(wanted, "n_components", most=most)

    def _adopt(self, found: Spectrum, total: float, most: int) -> Self:
        """Set the attributes, for rows of that total weight that have `most` components."""
        k, divisor = found.count(self._wanted(most)), total - 1 if total >= 2 else total
        values, self.components_ = found.leading(k)
        self.mean_, self.singular_values_ = found.mean, np.sqrt(values)
        self.explained_variance_ = values / divisor
        self.explained_variance_ratio_ = values / (found.trace or 1.0)
        rest = found.values[k:].sum() if len(found.values) > k else found.trace - values.sum()
        self.noise_variance_ = max(float(rest), 0.0) / divisor / (most - k) if k < most else 0.0
        self.n_components_ = self._n_features_out = k
        return self

    def _subspace(self) -> tuple[Subspace, np.ndarray | float]:
        """The plane, and the unit of each coordinate in it."""
        check_is_fitted(self)
        variance = self.explained_variance_
        unit = np.sqrt(np.where(variance > 0, variance, 1)) if self.whiten else 1.0
        return Subspace(
            components=self.components_, mean=self.mean_, explained_variance=variance
        ), unit

    @or_on_partitions
    def transform(self, X: Any) -> np.ndarray:
        """The coordinates of each row along the axes; with `whiten`, in standard deviations."""
        plane, unit = self._subspace()
        return plane.transform(Table(new_rows(self, X).values)) / unit

    @or_on_partitions
    def inverse_transform(self, X: Any) -> np.ndarray:
        """The points that have these coordinates."""
        plane, unit = self._subspace()
        return plane.inverse_transform(dense(aligned(as_table(X), None, self.n_components_)) * unit)
