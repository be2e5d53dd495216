"""Lloyd's method for  minimize Σ s minⱼ ‖x − cⱼ‖²,  and the starts that k-means++ draws."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from convexml.algorithms.rows import group_sums, shifted, squares, width
from convexml.inputs.tables import Matrix, dense
from convexml.kernels import squared_distances
from convexml.runtime.threads import BLOCK, in_parallel, slices


class Clustering(NamedTuple):
    """The end of a run. `steps` has the centres of its first iterations, up to a megabyte."""

    centres: np.ndarray
    inertia: float
    iterations: int
    steps: np.ndarray


class Points:
    """Rows with weights s, measured from an anchor among them so that an offset costs no digits."""

    def __init__(self, X: Matrix, s: np.ndarray, anchor: np.ndarray) -> None:
        self.X, self.s = shifted(X, anchor), s
        self.squares = squares(self.X)

    def distances(self, centres: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """‖c − x‖² = ‖c‖² − 2cᵀx + ‖x‖², with a row for each centre and a column for each point."""
        X, own = self.X[rows], self.squares[rows]
        D = (-2 * centres) @ X.T
        D += squares(centres)[:, None]
        D += own
        # Where that sum has cancelled six of its sixteen digits, differences take its place.
        if len(close := np.flatnonzero(D.min(axis=0) <= 1e-6 * own)):
            D[:, close] = squared_distances(centres, X[close])
        return D

    def nearest(self, centres: np.ndarray, rows: Any = None) -> tuple[np.ndarray, ...]:
        """Each row's nearest centre, its squared distance, and how much farther the next one is."""
        k, n = len(centres), len(self.s if rows is None else rows)
        labels, first, second = np.empty(n, dtype=np.intp), np.empty(n), np.empty(n)
        countdown = np.arange(k, 0, -1, dtype=np.min_scalar_type(k))[:, None]

        def assign(block: slice) -> None:
            D = self.distances(centres, block if rows is None else rows[block])
            first[block] = D.min(axis=0)
            # This is D.argmin(axis=0), which NumPy takes several times as long over.
            labels[block] = k - (countdown * (first[block] == D)).max(axis=0)
            D[labels[block], np.arange(D.shape[1])] = np.inf
            second[block] = D.min(axis=0)

        in_parallel(assign, slices(n, max(k, width(self.X))))
        return labels, first, np.sqrt(second) - np.sqrt(first)

    def sums(self, labels: np.ndarray, k: int, rows: Any = None) -> np.ndarray:
        """Σ s x in each cluster."""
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
        after = np.minimum(costs, points.distances(dense(points.X[rows])))
        inertias = after @ points.s
        best = np.argmax(inertias <= inertias.min() * (1 + 1e-12))
        chosen.append(rows[best])
        costs = after[best]
        chance = points.s * (costs if spread else costs > 0)
    return dense(points.X[chosen])


def lloyd(points: Points, centres: np.ndarray, max_iter: int, tol: float) -> Clustering:
    """Give each row to its nearest centre, move each centre to its rows' mean, and repeat.

    It stops when no row switches, or the squared moves are within `tol` of the columns' variance.
    A row is measured again only once the moves could have used up its lead (Hamerly's bound).
    """
    share = points.s / points.s.sum()
    variance = max(share @ points.squares - np.sum((share @ points.X) ** 2), 0) / centres.shape[1]
    k, steps = len(centres), [centres]
    labels, _, leads = points.nearest(centres)
    sums, settled = points.sums(labels, k), False
    for iteration in count(1):
        before, centres = centres, _means(points, centres, labels, sums)
        if (len(steps) + 1) * centres.size <= BLOCK:
            steps.append(centres)
        moves = np.sqrt(squares(centres - before))
        if settled or moves @ moves <= tol * variance or iteration == max_iter:
            break
        largest_other = np.where(moves < moves.max(), moves.max(), np.sort(moves)[-2:][0])
        leads -= (moves + largest_other)[labels]
        rows = np.flatnonzero(leads <= 0)
        old = labels[rows]
        labels[rows], _, leads[rows] = points.nearest(centres, rows)
        switched = labels[rows] != old
        rows, old, settled = rows[switched], old[switched], not switched.any()
        # Adding up afresh, as for the last step, also clears the roundoff that updates gather.
        if 0 < len(rows) < len(labels) // 16 and points.X.size > BLOCK:
            sums += points.sums(labels[rows], k, rows) - points.sums(old, k, rows)
        else:
            sums = points.sums(labels, k)
    inertia = float(points.s @ points.nearest(centres)[1])
    return Clustering(centres, inertia, iteration, np.array(steps))


def _means(points: Points, centres: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The clusters' means, after each empty one has taken a row that is far from its centre."""
    k, s = len(centres), points.s
    totals = np.bincount(labels, s, k)
    if len(empty := np.flatnonzero(totals == 0)):
        labels, costs, _ = points.nearest(centres)
        # A row within 500 ε of its centre differs by roundoff, and would be handed round for ever.
        movable = np.flatnonzero((costs > 1e-26 * points.squares) & (s > 0))
        far = movable[np.argsort(-costs[movable])[: len(empty)]]
        labels[far] = empty[: len(far)]
        totals, sums = np.bincount(labels, s, k), points.sums(labels, k)
    return np.divide(sums, totals[:, None], out=centres.copy(), where=totals[:, None] > 0)
