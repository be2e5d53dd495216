"""k-means, with its elbow curve and a bound on how far it is from the best clustering."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from convexml.algorithms.kmeans import Points, draw_centres, lloyd
from convexml.algorithms.rows import distinct, shifted
from convexml.errors import TooLargeError, warn
from convexml.estimators.conventions import Estimator, Transforms, parameters
from convexml.estimators.validation import new_rows, one_of, training_rows, weights_or_ones
from convexml.formulations import kmeans_relaxation
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table, aligned, as_table, dense
from convexml.kernels import squared_distances
from convexml.linalg.moments import rough_median
from convexml.solving.verbs import solve


@parameters
class KMeans(Transforms, ClusterMixin, Estimator):
    """minimize Σ s minⱼ ‖x − cⱼ‖² over centres c, for rows x with weights s, by Lloyd's method.

    Args:
        n_clusters: the number of centres.
        init: an array of centres, "k-means++" or "random". Draws ignore the order of the rows.
        n_init: the number of drawn starts. "auto" takes 10, and up to 150 on tiny data.
        max_iter: the most iterations from each start.
        tol: the sum of squared moves at which to stop, relative to the columns' mean variance.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_: the best start's c, each row's j, its
            objective and its iterations.
        steps_: its centres at the start and after each iteration, up to a megabyte.
        inertias_: the inertia that each start reached.

    >>> KMeans(2, random_state=0).fit([[0], [1], [5], [6]]).inertia_
    1.0
    """

    n_clusters: int = field(default=8, kw_only=False)
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows. `y` is ignored."""
        table = training_rows(self, X)
        s = weights_or_ones(sample_weight, table)
        k, max_iter = as_count(self.n_clusters, "n_clusters"), as_count(self.max_iter, "max_iter")
        if k > max(len(s), s.sum()):
            raise ValueError(f"n_clusters is {k}, but X has too few rows: n_samples={len(s)}.")
        rows, groups = table.values, np.arange(len(s))
        anchor = rough_median(rows, s)
        if isinstance(self.init, str):
            first, groups = distinct(rows)
            rows, s = rows[first], np.bincount(groups, s)
        points, tol = Points(rows, s, anchor), as_number(self.tol, "tol")
        runs = [lloyd(points, c, max_iter, tol) for c in self._starts(points, k, anchor, table)]
        self.inertias_ = np.array([run.inertia for run in runs])
        # Of runs that differ only by roundoff, the first wins.
        best = runs[np.argmax(self.inertias_ <= self.inertias_.min() * (1 + 1e-12))]
        labels = points.nearest(best.centres)[0]
        self.cluster_centers_, self.steps_ = best.centres + anchor, best.steps + anchor
        self.labels_, self.n_iter_ = labels[groups].astype(np.int32), best.iterations
        self.inertia_, self._n_features_out = best.inertia, k
        if (used := np.count_nonzero(np.bincount(labels, s))) < k:
            count = len(distinct(rows[s > 0])[0])
            message = f"Only {used} of the {k} clusters have rows; X has {count} distinct rows."
            warn(message, ConvergenceWarning)
        return self

    def _starts(self, points: Points, k: int, anchor: np.ndarray, X: Table) -> Iterable[Any]:
        count = None if self.n_init == "auto" else as_count(self.n_init, "n_init")
        if not isinstance(self.init, str):
            centres = dense(aligned(as_table(self.init, "init"), X.names, len(anchor)))
            if len(centres) != k:
                raise ValueError(f"init has {len(centres)} centres, but n_clusters is {k}.")
            return [centres - anchor]
        spread = one_of(self.init, "init", ("k-means++", "random")) == "k-means++"
        rng = check_random_state(self.random_state)
        starts = range(count or np.clip(12_000 // (k * np.count_nonzero(points.s)), 10, 150))
        return (draw_centres(points, k, rng, spread) for _ in starts)

    def _nearest(self, table: Table) -> tuple[np.ndarray, ...]:
        s = np.ones(table.shape[0])
        anchor = rough_median(table.values, s)
        return Points(table.values, s, anchor).nearest(self.cluster_centers_ - anchor)

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centre of each row."""
        return self._nearest(new_rows(self, X))[0].astype(np.int32)

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre."""
        return np.sqrt(squared_distances(new_rows(self, X).values, self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        table = new_rows(self, X)
        return -float(weights_or_ones(sample_weight, table) @ self._nearest(table)[1])

    def elbow(self, X: Any, ks: Iterable[int], sample_weight: Any = None) -> np.ndarray:
        """The inertia of a fit with these settings for each number of clusters.

        >>> KMeans().elbow([[0], [1], [5], [6]], [1, 2])
        array([26.,  1.])
        """
        fits = (clone(self).set_params(n_clusters=k).fit(X, None, sample_weight) for k in ks)
        return np.array([fit.inertia_ for fit in fits])

    def lower_bound(self, X: Any) -> float:
        """The optimum of `kmeans_relaxation`: no clustering of these rows has less inertia.

        >>> round(KMeans(2).lower_bound([[0], [1], [5], [6]]), 4)
        1.0
        """
        X = as_table(X, copy=False).values
        if X.shape[0] > 200:
            raise TooLargeError(
                f"lower_bound takes at most 200 rows, but X has {X.shape[0]:,}. "
                "Use a sample, or solve kmeans_relaxation with a time limit of your own."
            )
        # Conic solvers need distances near 1, and the bound scales with their squares.
        unit = float(np.sqrt(squared_distances(X, X).mean())) or 1.0
        result = solve(kmeans_relaxation(shifted(X, dense(X[[0]])[0]) / unit, self.n_clusters))
        # The solver's tolerance is taken off, so that the bound errs on the safe side.
        return max(0.0, float(result.value) * unit**2 * (1 - 2e-6))
