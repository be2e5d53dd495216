"""Lloyd's method for  minimize Σ s minⱼ ‖x − cⱼ‖²,  and the starts that k-means++ draws."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.algorithms.rows import EPS, group_sums, shifted, squares, width
from convexml.inputs.tables import Matrix, dense
from convexml.kernels import squared_distances
from convexml.runtime.threads import BLOCK, in_parallel, slices


@dataclass(frozen=True, eq=False)
class Clustering:
    """The end of a run. `steps` has the centres of its first iterations, up to a megabyte."""

    centres: np.ndarray
    labels: np.ndarray
    inertia: float
    iterations: int
    steps: np.ndarray


class Points:
    """Rows with weights s, measured from an anchor among them so that an offset costs no digits."""

    def __init__(self, X: Matrix, s: np.ndarray, anchor: np.ndarray) -> None:
        self.X, self.s = shifted(X, anchor), s
        self.squares = squares(self.X)
        self._rounding = 2 * (X.shape[1] + 4) * EPS

    def variance(self) -> float:
        """The mean of the columns' variances."""
        share = self.s / self.s.sum()
        return float(share @ self.squares - np.sum((share @ self.X) ** 2)) / self.X.shape[1]

    def nearest(
        self, centres: np.ndarray, rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre, and a lower bound on how much farther the next one is."""
        k, sizes = len(centres), squares(centres)[:, None]
        numbers, doubled = np.arange(k, dtype=np.min_scalar_type(k))[:, None], -2 * centres
        count = len(self.s if rows is None else rows)
        labels, leads = np.empty(count, dtype=np.intp), np.empty(count)

        def assign(block: slice) -> None:
            at = block if rows is None else rows[block]
            X, own = self.X[at], self.squares[at]
            D = doubled @ X.T
            D += sizes
            first = D.min(axis=0)
            found = (numbers * (first == D)).max(axis=0)
            D[found, np.arange(len(own))] = np.inf
            error = self._rounding * (own + sizes.max())
            lead = np.sqrt(np.maximum(D.min(axis=0) + own - error, 0))
            lead -= np.sqrt(np.maximum(first + own + error, 0))
            # Where rounding in ‖x‖² − 2xᵀc + ‖c‖² could decide, the differences do.
            if len(close := np.flatnonzero(lead <= 0)):
                found[close] = squared_distances(X[close], centres).argmin(axis=1)
            labels[block], leads[block] = found, lead

        in_parallel(assign, slices(count, max(k, width(self.X))))
        return labels, leads

    def costs(self, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """‖x − c‖² from each row to its own centre."""

        def measure(rows: slice) -> np.ndarray:
            if sp.issparse(self.X):
                D = squared_distances(self.X[rows], centres)
                return D[np.arange(len(D)), labels[rows]]
            return squares(self.X[rows] - centres[labels[rows]])

        blocks = slices(len(labels), len(centres) if sp.issparse(self.X) else self.X.shape[1])
        return np.concatenate(in_parallel(measure, blocks))

    def distances_from(self, rows: np.ndarray) -> np.ndarray:
        """‖c − x‖² from a few of the rows to all of them."""
        C, sizes = dense(self.X[rows]), self.squares[rows, None]
        D = (-2 * C) @ self.X.T
        D += self.squares
        D += sizes
        close = np.flatnonzero((1e-6 * sizes >= D).any(axis=0))
        D[:, close] = squared_distances(C, self.X[close])
        return D

    def sums(self, labels: np.ndarray, k: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Σ s x in each cluster, over the given rows or all."""
        X, s = (self.X, self.s) if rows is None else (self.X[rows], self.s[rows])
        return dense(group_sums(X, labels, s, k))


def draw_centres(points: Points, k: int, rng: np.random.RandomState, spread: bool) -> np.ndarray:
    """k rows, drawn in proportion to their weight, and each distinct while that is possible.

    With `spread` this is greedy k-means++: the chance is also in proportion to the squared
    distance from the centres so far, and of a few draws the one that leaves least inertia is kept.
    """
    chosen, chance, costs = [], points.s, np.full(len(points.s), np.inf)
    for j in range(k):
        running = np.cumsum(chance)
        draws = rng.uniform(size=2 + int(np.log(k)) if spread and j else 1)
        rows = np.searchsorted(running[:-1], draws * running[-1])
        after = np.minimum(costs, points.distances_from(rows))
        inertias = after @ points.s
        best = np.argmax(inertias <= inertias.min() * (1 + 1e-12))
        chosen.append(rows[best])
        costs = after[best]
        chance = points.s * (costs if spread else costs > 0)
    return dense(points.X[chosen])


def lloyd(points: Points, centres: np.ndarray, max_iter: int, tol: float) -> Clustering:
    """Give each row to its nearest centre, move each centre to its rows' mean, and repeat.

    It stops when no row changes its cluster, or the centres' squared moves add up to `tol` or less.
    A row is measured again only once the moves could have used up its lead (Hamerly's bound).
    """
    k, steps, iterations = len(centres), [centres], 0
    labels, leads = points.nearest(centres)
    sums, changed = points.sums(labels, k), len(labels)
    while iterations < max_iter:
        iterations += 1
        before, centres = centres, _means(points, centres, labels, sums)
        if (len(steps) + 1) * centres.size <= BLOCK:
            steps.append(centres)
        moves = np.sqrt(squares(centres - before))
        leads -= (moves + _largest_other(moves))[labels]
        rows = np.flatnonzero(leads <= 0)
        found, leads[rows] = points.nearest(centres, rows)
        switched = found != labels[rows]
        rows, old, new = rows[switched], labels[rows[switched]], found[switched]
        labels[rows] = new
        if (not changed and not len(rows)) or moves @ moves <= tol:
            break
        changed = len(rows)
        # Adding up afresh, as at the last step, also clears the rounding that updates gather.
        if 0 < changed < len(labels) // 16 and points.X.size > BLOCK:
            sums += points.sums(new, k, rows) - points.sums(old, k, rows)
        else:
            sums = points.sums(labels, k)
    inertia = float(points.s @ points.costs(centres, labels))
    return Clustering(centres, labels, inertia, iterations, np.array(steps))


def _largest_other(moves: np.ndarray) -> np.ndarray:
    others = np.full_like(moves, moves.max())
    others[moves.argmax()] = np.delete(moves, moves.argmax()).max(initial=0)
    return others


def _means(points: Points, centres: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The clusters' means, after each empty one has taken a row that is far from its centre."""
    k = len(centres)
    totals = np.bincount(labels, points.s, k)
    if len(empty := np.flatnonzero(totals == 0)):
        costs, labels = points.costs(centres, labels), labels.copy()
        # A row that is its own centre but for rounding would be handed round for ever.
        costs[(costs <= 1e-26 * points.squares) | (points.s == 0)] = 0
        far = np.argpartition(costs, -len(empty))[: -len(empty) - 1 : -1]
        far = far[costs[far] > 0]
        labels[far] = empty[: len(far)]
        totals, sums = np.bincount(labels, points.s, k), points.sums(labels, k)
    return np.divide(sums, totals[:, None], out=centres.copy(), where=totals[:, None] > 0)
