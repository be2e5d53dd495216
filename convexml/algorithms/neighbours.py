"""Neighbourhoods: every row within the least distance that takes in k of them.

A library's search proposes candidates. Their distances are then taken from differences, and the
search is widened wherever a tie or its own roundoff could have hidden a row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from sklearn.neighbors import NearestNeighbors

from convexml.algorithms.rows import EPS, shifted, squares, width
from convexml.inputs.tables import Matrix, dense
from convexml.linalg.moments import rough_median
from convexml.runtime.threads import BLOCK, slices

TIE = 1 + 1e-12
"""Distances or votes within this factor of each other are equal."""


class Search:
    """Neighbours in the p-norm among `points`, each of which stands for `counts` rows."""

    def __init__(self, points: Matrix, counts: np.ndarray, p: float, **options: Any) -> None:
        self.points, self.counts, self.p = points, counts, p
        self._anchor = rough_median(points, counts)
        self._index = NearestNeighbors(p=p, **options).fit(shifted(points, self._anchor))

    def around(self, X: Matrix, k: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of rows of X, each with its candidates, nearest first, and their distances.

        A candidate outside the row's neighbourhood is at an infinite distance.
        """
        waiting, size, n = np.arange(X.shape[0]), k + 1, len(self.counts)
        while len(waiting):
            size, unsure = min(size, n), []
            step = max(1, 8 * BLOCK // max(size, width(X), width(self.points)))
            for rows in np.split(waiting, range(step, len(waiting), step)):
                queries = sp.csr_array(X[rows]) if sp.issparse(self.points) else dense(X[rows])
                found, distances, horizon = self._candidates(queries, size)
                enough = np.cumsum(self.counts[found], axis=1) * TIE >= k
                radius = TIE * np.where(enough, distances, np.inf).min(axis=1)
                distances[distances > radius[:, None]] = np.inf
                sure = (radius < horizon) | (size == n)
                if sure.any():
                    yield rows[sure], found[sure], distances[sure]
                unsure.append(rows[~sure])
            waiting, size = np.concatenate(unsure), 4 * size

    def _candidates(self, X: Matrix, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points for each row, their distances, and a distance within which there is no other."""
        centred = shifted(X, self._anchor)
        rough, found = self._index.kneighbors(centred, size)
        last = rough[:, -1] ** 2
        error = 8 * (X.shape[1] + 4) * EPS * (squares(centred) + last)
        distances = np.empty(found.shape)
        norm = scipy.sparse.linalg.norm if sp.issparse(X) else np.linalg.norm
        for pairs in slices(found.size, width(X) + width(self.points)):
            gaps = self.points[found.flat[pairs]] - X[np.arange(pairs.start, pairs.stop) // size]
            distances.flat[pairs] = norm(gaps, self.p, axis=1)
        order = np.lexsort((found, distances))
        found, distances = (np.take_along_axis(a, order, axis=1) for a in (found, distances))
        return found, distances, np.sqrt(np.maximum(last - error, 0))


def influence(distances: np.ndarray, by_distance: bool) -> np.ndarray:
    """Each candidate's say: 1, or in proportion to 1 / distance, where an exact match has all."""
    if not by_distance:
        return np.isfinite(distances).astype(float)
    return np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)


def elect(
    votes: np.ndarray, members: Matrix, found: np.ndarray, distances: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """The class with most votes; of equals, that of the nearest row, then that of highest rank.

    `members` is sparse, and has the weight of each class at each point.
    """
    leading = votes * TIE >= votes.max(axis=1, keepdims=True)
    tied = np.flatnonzero(leading.sum(axis=1) > 1)
    entries = members[found[tied].ravel()].tocoo()
    nearest = np.full((len(tied), len(rank)), np.inf)
    where = entries.row // found.shape[1], entries.col
    np.minimum.at(nearest, where, distances[tied].ravel()[entries.row])
    nearest[~leading[tied]] = np.inf
    leading[tied] &= nearest <= TIE * nearest.min(axis=1, keepdims=True)
    return np.where(leading, rank, -1).argmax(axis=1)


def class_ranks(points: Matrix, members: Matrix) -> np.ndarray:
    """An order of the classes that their rows alone decide: by size, then by where they lie."""
    leading = dense(points[:, :8])
    places = members.T @ (leading - leading.min(axis=0))
    marks = members.T @ np.random.default_rng(0).random(points.shape[0])
    return np.argsort(np.lexsort([marks, *places.T[::-1], members.sum(axis=0)]))
