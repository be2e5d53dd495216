"""k-means, with its elbow curve and a bound on how far it is from the best clustering."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from convexml.algorithms.kmeans import Points, draw_centres, lloyd
from convexml.algorithms.rows import distinct, shifted
from convexml.errors import TooLargeError, warn
from convexml.estimators.conventions import TakesSparse, one_of
from convexml.estimators.validation import new_rows, training_rows, weights_or_ones
from convexml.formulations import kmeans_relaxation
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table, aligned, as_table, dense
from convexml.kernels import squared_distances
from convexml.linalg.moments import rough_median
from convexml.solving.verbs import solve

_RELAXED_ROWS = 200


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TakesSparse):
    """minimize Σ s minⱼ ‖x − cⱼ‖² over the centres c, by Lloyd's method from several starts.

    `init` is "k-means++", "random" or an array of centres. `n_init="auto"` takes 10 starts, up to
    150 on tiny data, and one from an array. For a given `random_state`, drawn starts do not
    depend on the order of the rows. `tol` is relative to the columns' mean variance.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_: those of the best start.
        steps_: its centres at the start and after each iteration, up to a megabyte.
        inertias_: the inertia that each start reached.

    >>> KMeans(2, random_state=0).fit([[0], [1], [5], [6]]).inertia_
    1.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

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
        points = Points(rows, s, anchor)
        tol, best, inertias = as_number(self.tol, "tol") * points.variance(), None, []
        for start in self._starts(points, k, anchor, table.names):
            run = lloyd(points, start, max_iter, max(tol, 0))
            inertias.append(run.inertia)
            if best is None or run.inertia < best.inertia * (1 - 1e-12):
                best = run
        assert best is not None
        self.cluster_centers_, self.steps_ = best.centres + anchor, best.steps + anchor
        self.labels_, self.n_iter_ = best.labels[groups].astype(np.int32), best.iterations
        self.inertia_, self.inertias_, self._n_features_out = best.inertia, np.array(inertias), k
        if (used := np.count_nonzero(np.bincount(best.labels, s))) < k:
            count = len(distinct(rows[s > 0])[0])
            message = f"Only {used} of the {k} clusters have rows; X has {count} distinct rows."
            warn(message, ConvergenceWarning)
        return self

    def _starts(self, points: Points, k: int, anchor: np.ndarray, names: Any) -> Iterator[Any]:
        count = None if self.n_init == "auto" else as_count(self.n_init, "n_init")
        if not isinstance(self.init, str):
            centres = dense(aligned(as_table(self.init, "init"), names, len(anchor)))
            if len(centres) != k:
                raise ValueError(f"init has {len(centres)} centres, but n_clusters is {k}.")
            yield centres - anchor
            return
        spread = one_of(self.init, "init", ("k-means++", "random")) == "k-means++"
        rng = check_random_state(self.random_state)
        for _ in range(count or np.clip(12_000 // (k * np.count_nonzero(points.s)), 10, 150)):
            yield draw_centres(points, k, rng, spread)

    def _assigned(self, table: Table) -> tuple[Points, np.ndarray, np.ndarray]:
        """The rows and the centres, both measured from one anchor, and each row's centre."""
        s = np.ones(table.shape[0])
        anchor = rough_median(table.values, s)
        points, centres = Points(table.values, s, anchor), self.cluster_centers_ - anchor
        return points, centres, points.nearest(centres)[0]

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centre of each row."""
        return self._assigned(new_rows(self, X))[2].astype(np.int32)

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre."""
        return np.sqrt(squared_distances(new_rows(self, X).values, self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        table = new_rows(self, X)
        points, centres, labels = self._assigned(table)
        return -float(weights_or_ones(sample_weight, table) @ points.costs(centres, labels))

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
        table = as_table(X, copy=False)
        if table.shape[0] > _RELAXED_ROWS:
            raise TooLargeError(
                f"lower_bound takes at most {_RELAXED_ROWS} rows, but X has {table.shape[0]:,}. "
                "Use a sample, or solve kmeans_relaxation with a time limit of your own."
            )
        # Conic solvers need distances near 1, and the bound scales with their squares.
        unit = float(np.sqrt(squared_distances(table.values, table.values).mean())) or 1.0
        rows = shifted(table.values, dense(table.values[[0]])[0]) / unit
        result = solve(kmeans_relaxation(rows, self.n_clusters))
        # The solver's tolerance is taken off, so that the bound errs on the safe side.
        return max(0.0, float(result.value) * unit**2 * (1 - 2e-6))
