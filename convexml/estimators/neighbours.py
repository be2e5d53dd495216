"""Prediction from the nearest rows, with ties that ignore row order and label names."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from convexml.algorithms.neighbours import TIE, Search, class_ranks, elect, influence
from convexml.algorithms.rows import distinct, group_sums
from convexml.estimators import validation
from convexml.estimators.conventions import Classifies, Estimator, Regresses, parameters
from convexml.estimators.validation import new_rows, one_of, training_rows, weights_or_ones
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Matrix, Table, dense

_NORMS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf}


@parameters
class _Neighbours(Estimator):
    """Equal rows are merged into one point, so that duplicates cost the search nothing.

    Args:
        n_neighbors: k. A row's weight counts as that many rows.
        weights: "uniform", or "distance" for a say in proportion to 1 / distance.
        metric, p: "minkowski" for the p-norm, or "euclidean", "manhattan" or "chebyshev".
        algorithm, leaf_size: how scikit-learn's `NearestNeighbors` searches.

    Attributes:
        n_samples_fit_: the number of training rows.
    """

    n_neighbors: int = field(default=5, kw_only=False)
    weights: str = "uniform"
    metric: str = "minkowski"
    p: float = 2
    algorithm: str = "auto"
    leaf_size: int = 30
    n_jobs: int | None = None

    def _remember(self, table: Table, s: np.ndarray, outputs: Matrix) -> None:
        """Keep the distinct rows, each with its weight and its weighted sum of the outputs."""
        as_count(self.n_neighbors, "n_neighbors")
        one_of(self.weights, "weights", ("uniform", "distance"))
        self.n_samples_fit_, self._positions = len(s), np.flatnonzero(s)
        X = table.values
        if not s.all():
            X, outputs, s = X[s > 0], outputs[s > 0], s[s > 0]
        first, self._groups = distinct(X)
        self._points, self._counts = X[first], np.bincount(self._groups, s)
        sums = group_sums(outputs, self._groups, s, len(first))
        self._sums = sums.tocsr() if sp.issparse(sums) else sums
        self._search = self._searching(self._points, self._counts)

    def _searching(self, points: Matrix, counts: np.ndarray) -> Search:
        metric = one_of(self.metric, "metric", ("minkowski", *_NORMS))
        p = _NORMS.get(metric) or as_number(self.p, "p", positive=True, infinite=True)
        options = {"algorithm": self.algorithm, "leaf_size": self.leaf_size, "n_jobs": self.n_jobs}
        return Search(points, counts, p, **options)

    def __getstate__(self) -> dict[str, Any]:
        # A library's index may not open in its next release, so it is built again instead.
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_points" in state:
            self._search = self._searching(self._points, self._counts)

    def _polls(self, rows: Table) -> Iterator[tuple[np.ndarray, ...]]:
        """Batches of rows, with their candidates, the distances, and the outputs' weighted mean."""
        k = _within(self.n_neighbors, self._counts.sum())
        for at, found, distances in self._search.around(rows.values, k):
            say = influence(distances, self.weights == "distance")
            starts = np.arange(len(at) + 1) * found.shape[1]
            poll = sp.csr_array((say.ravel(), found.ravel(), starts), (len(at), len(self._counts)))
            yield at, found, distances, dense(poll @ self._sums) / (poll @ self._counts)[:, None]

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and positions of exactly k training rows; of tied rows, the earliest.

        Without X, those of each training row, leaving itself out. Weights other than zero play
        no part here.
        """
        check_is_fitted(self)
        points, own = self._points[self._groups], X is None
        queries, n = points if own else new_rows(self, X).values, len(self._groups)
        k = _within(self.n_neighbors if n_neighbors is None else n_neighbors, n - own)
        lengths, positions = np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), int)
        for at, found, distances in self._searching(points, np.ones(n)).around(queries, k + own):
            kept = np.argsort(own & (found == at[:, None]), axis=1, kind="stable")[:, :k]
            lengths[at] = np.take_along_axis(distances, kept, axis=1)
            positions[at] = self._positions[np.take_along_axis(found, kept, axis=1)]
        return (lengths, positions) if return_distance else positions


def _within(n_neighbors: Any, rows: float) -> int:
    k = as_count(n_neighbors, "n_neighbors")
    if k > rows * TIE:
        raise ValueError(
            f"n_neighbors is {k}, but there are only {rows:g} rows to choose from. "
            "A weight counts as that many rows."
        )
    return k


@parameters
class KNeighborsRegressor(Regresses, _Neighbours):
    """f(x) = the mean of y over the k nearest rows, and any that tie with the k-th.

    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [1, 2, 9]).predict([[0.4]])
    array([1.5])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Remember the rows. A weight counts as that many rows, towards k too."""
        table = training_rows(self, X, y)
        y, s = validation.targets(y, table), weights_or_ones(sample_weight, table, y)
        self._remember(table, s, y.reshape(len(y), -1))
        self._output_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row's neighbours."""
        rows = new_rows(self, X)
        result = np.empty((rows.shape[0], self._sums.shape[1]))
        for at, _, _, means in self._polls(rows):
            result[at] = means
        return result.reshape(-1, *self._output_shape)


@parameters
class KNeighborsClassifier(Classifies, _Neighbours):
    """The class with most votes among the k nearest rows, and any that tie with the k-th.

    A tied vote goes to the class of the nearest row, then to the larger class, and then by where
    the classes lie. `class_weight` multiplies the votes, and does not count towards k.

    >>> KNeighborsClassifier(2).fit([[1], [4]], ["b", "a"]).predict([[2], [3]]).tolist()
    ['b', 'a']
    """

    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Remember the rows. A weight counts as that many rows, towards k too."""
        table = training_rows(self, X, y)
        n, s = table.shape[0], weights_or_ones(sample_weight, table, y)
        self.classes_, codes, votes = validation.labels(self, y, table, s)
        factors = votes / np.where(s > 0, s, 1)
        ballots = sp.csr_array((factors, codes, np.arange(n + 1)), (n, len(self.classes_)))
        self._remember(table, s * (factors > 0), ballots)
        self._ranks = class_ranks(self._points, self._sums)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes. The winner of a tie is ahead in the last digit."""
        rows = new_rows(self, X)
        result = np.empty((rows.shape[0], len(self.classes_)))
        for at, found, distances, votes in self._polls(rows):
            winners = elect(votes, self._sums, found, distances, self._ranks)
            result[at] = shares = votes / votes.sum(axis=1, keepdims=True)
            behind = shares.argmax(axis=1) != winners
            result[at[behind], winners[behind]] = np.nextafter(shares[behind].max(axis=1), 1)
        return result
