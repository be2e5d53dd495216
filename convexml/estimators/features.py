"""Feature maps as scikit-learn transformers."""

from dataclasses import field
from typing import Any, Self

import numpy as np

from convexml.algorithms.rows import distinct
from convexml.estimators.cluster import KMeans
from convexml.estimators.conventions import Estimator, Transforms, parameters
from convexml.estimators.validation import new_rows, row_weights, training_rows
from convexml.features import rbf
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table, aligned, as_table, dense
from convexml.kernels import squared_distances
from convexml.runtime.memory import require_memory


@parameters
class RBFFeatures(Transforms, Estimator):
    """φⱼ(x) = exp(−‖x − cⱼ‖² / (2σ²)) of each row x, with one column for each centre cⱼ.

    Args:
        centers: an array of them, or how many k-means is to place, up to one per distinct row.
        sigma: σ. By default, the mean distance from a centre to the nearest other, or else 1.

    Attributes:
        centers_, sigma_: those in use.

    >>> RBFFeatures([[0], [2]], sigma=1).fit_transform([[0], [1]]).round(2)
    array([[1.  , 0.14],
           [0.61, 0.61]])
    """

    centers: Any = field(default=10, kw_only=False)
    sigma: float | None = field(default=None, kw_only=False)
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Place the centres and choose the width. `y` is ignored."""
        table = training_rows(self, X)
        s = row_weights(sample_weight, table)
        if np.ndim(self.centers) == 0:
            rows = len(distinct(table.values if s is None else table.values[s > 0])[0])
            k = min(as_count(self.centers, "centers"), rows)
            remedy = "Use fewer centers, or fit on a sample of the rows."
            require_memory(9 * rows * k, f"{k:,} centers for {rows:,} rows", remedy)
            means = KMeans(k, n_init=3, random_state=self.random_state)
            centres = means.fit(table, sample_weight=s).cluster_centers_
            self.centers_ = centres[np.argsort(centres[:, 0], kind="stable")]
        else:
            given = as_table(self.centers, "centers")
            self.centers_ = dense(aligned(given, table.names, table.shape[1]))
        sigma = _spacing(self.centers_) if self.sigma is None else self.sigma
        self.sigma_ = as_number(sigma, "sigma", positive=True)
        self._n_features_out = len(self.centers_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """φ(x) for each row."""
        return rbf(Table(new_rows(self, X).values), self.centers_, self.sigma_)


def _spacing(centres: np.ndarray) -> float:
    k = len(centres)
    require_memory(9 * k * k, f"The distances among {k:,} centers", "Give sigma.")
    D = squared_distances(centres, centres)
    nearest = D.min(axis=1, where=D > 0, initial=np.inf)
    return float(np.sqrt(nearest).mean()) if D.any() else 1.0
