"""Row screening on partitions: only the rows near their breakpoint reach the client.

Each group of other rows is replaced by its mean, with the group's weight. By convexity that can
only lower the loss, and it leaves it as it is wherever the whole group is on one side.
So an optimum of the small Problem at which the two losses agree is the optimum, and is certified.
Unlike a linear term, means keep that Problem bounded, and can hold any number of tied rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from convexml.certificate.scales import COLUMN_ROUNDING
from convexml.distributed.fit import DistributedFit, Rows, Solved
from convexml.distributed.objective import PartitionedObjective
from convexml.distributed.partitions import together
from convexml.errors import InfeasibleError, SolveError
from convexml.functions import Piecewise
from convexml.linalg.leverage import leverage_among
from convexml.solvers.screening import band_size, nearest, smoothed
from convexml.structure import Term

_SMOOTHING_PASSES = 7
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class PiecewiseLoss:
    """The loss s·max(lo·r, hi·r), where r is score − y or, with `margins`, 1 − t·score."""

    lo: float
    hi: float
    margins: bool = False

    def __call__(self, rows: Rows) -> Term:
        """The loss of rows that are measured from the anchor, as a function of θ."""
        ones = np.ones(len(rows.s))
        factor, offset = (1.0 - 2 * rows.y, ones) if self.margins else (ones, -rows.y)
        return Term(Piecewise.of(self.lo, self.hi, 0.0, rows.s), rows.scores(factor), offset)


class _Screened(NamedTuple):
    """Rows measured from the anchor, each with its group and its distance from its breakpoint.

    The distance is NaN for a mean, which stands for the rows of its group that were not kept.
    """

    X: np.ndarray
    y: np.ndarray
    s: np.ndarray
    group: np.ndarray
    distance: np.ndarray


@dataclass(frozen=True, eq=False)
class _RowScreen:
    """Keeps up to `count` rows: those within `width` of their breakpoint, or that changed sides.

    Rows of one class that were on the same side at each of the `points` form a group.
    """

    loss: PiecewiseLoss
    anchor: np.ndarray
    leverage: Callable[[np.ndarray], np.ndarray]
    width: float
    count: int
    points: tuple[np.ndarray, ...]

    def of(self, rows: Rows) -> _Screened:
        spread, rows = np.sqrt(self.leverage(rows.X)), rows.less(self.anchor)
        r = np.array([*map(self.loss(rows).residual, self.points)])
        above, distance = r > 0, np.abs(r).min(axis=0) / spread
        group = 2 ** np.arange(1, len(r) + 1) @ above + (rows.y if self.loss.margins else 0)
        wanted = (distance <= self.width) | (above != above[0]).any(axis=0)
        return self.merge([_Screened(*rows, group, np.where(wanted, distance, np.nan))])

    def merge(self, parts: list[_Screened]) -> _Screened:
        X, y, s, group, distance = every = together(parts)
        wanted = np.flatnonzero(~np.isnan(distance))
        kept = wanted[nearest(distance[wanted], self.count)]
        rest = np.delete(np.arange(len(s)), kept)
        numbers, place = np.unique(group[rest], return_inverse=True)
        totals = np.bincount(place, s[rest])
        mean = sp.csr_array((s[rest] / totals[place], (place, rest)), (len(numbers), len(s)))
        # A long sum would lose the digits that an offset in y leaves.
        middle = np.median(y)
        y = numbers % 2 if self.loss.margins else middle + mean @ (y - middle)
        means = mean @ X, y, totals, numbers, np.full(len(numbers), np.nan)
        return _Screened(*together([[field[kept] for field in every], means]))

    def has_split(self, before: _Screened, after: _Screened) -> bool:
        """Whether the last point puts rows that one mean stood for on both sides of the breakpoint.

        Each side of each group is held to its own roundoff, so that no outlier hides a crossing.
        """
        theta, bit = self.points[-1], 2 ** len(self.points)
        kept = [field[~np.isnan(before.distance)] for field in before]
        X, y, s, group, _ = together([after, kept])
        term = self.loss(Rows(X, y, s))
        r, size = term.residual(theta), term.matrix.row_sizes(np.abs(theta)) + np.abs(term.offset)
        # The rows that were kept had no mean, and are taken off again.
        was_kept = np.arange(len(s)) >= len(after.s)
        numbers, place = np.unique(group + bit * (was_kept & (r > 0)), return_inverse=True)
        net = np.where(was_kept, -s, s)
        whole, weight = np.bincount(place, s), np.bincount(place, net)
        roundoff = COLUMN_ROUNDING * np.bincount(place, s * size) / whole
        is_off = np.bincount(place, net * np.abs(r)) > roundoff * weight
        sides = numbers[(weight > COLUMN_ROUNDING * whole) & is_off]
        return bool(np.isin(sides + bit, sides).any())


def fit_piecewise(fit: DistributedFit, loss: PiecewiseLoss) -> Solved:
    """The optimum of the sample, smoothed Newton steps, and then rounds of screening."""
    try:
        start = fit.solve(fit.sample._replace(s=fit.standing))
        count = max(1000, band_size(fit.data.rows // 4, len(fit.anchor) + 1))
        theta = fit.theta_of(start)
        if np.isfinite(loss.hi):
            theta = _smoothed_minimum(fit, loss, start, count / fit.data.rows)
        return _screened_minimum(fit, loss, theta, count)
    except InfeasibleError as error:
        error.add_note("Rows are numbered among those that were gathered from the partitions.")
        raise


def _quantile(fit: DistributedFit, values: np.ndarray, share: float) -> float:
    return float(np.quantile(values, min(share, 1.0), weights=fit.standing, method="inverted_cdf"))


def _smoothed_minimum(
    fit: DistributedFit, loss: PiecewiseLoss, start: Solved, least: float
) -> np.ndarray:
    """θ after Newton steps in which every row has a say, with ever less smoothing."""
    objective, total = PartitionedObjective(fit, start), fit.standing.sum()
    sample = loss(fit.sample.less(fit.anchor))
    above = fit.standing @ (sample.residual(fit.theta_of(start)) > 0)
    # The smoothed zone must not reach far into the side that has fewer rows.
    widest = 0.4 * max(min(above, total - above) / total, least)
    last, enough = fit.data.passes + _SMOOTHING_PASSES, 0.0
    for share in widest, widest / 5, widest / 20:
        distance = np.abs(sample.residual(objective.theta(objective.descent.z)))
        if not (width := _quantile(fit, distance, share) + 1e-4 * distance.mean()):
            break
        # The gain of a step that moves r by a third of the widest zone, over which all is smooth.
        enough = enough or 0.1 * width * share * total * (loss.hi - loss.lo) / 2
        objective.descend(lambda rows, width=width: smoothed(loss(rows), width), enough, last)
        enough /= 10
    return objective.theta(objective.descent.z)


def _screened_minimum(
    fit: DistributedFit, loss: PiecewiseLoss, theta: np.ndarray, count: int
) -> Solved:
    """Each pass checks the last answer, and splits the groups whose rows it puts on both sides."""
    leverage, share = leverage_among(fit.sample.X), count / fit.data.rows
    r = loss(fit.sample.less(fit.anchor)).residual(theta)
    # The sample resolves no share below a few dozen of its rows.
    resolved = max(share, 50 / len(r))
    width = _quantile(fit, np.abs(r) / np.sqrt(leverage(fit.sample.X)), resolved) * share / resolved
    screen = _RowScreen(loss, fit.anchor, leverage, 2 * width, count, (theta,))
    found = fit.reduce(screen.of, screen.merge)
    for done in range(_MOST_ROUNDS):
        solved = fit.solve(Rows(found.X + fit.anchor, found.y, found.s))
        points = (*screen.points, fit.theta_of(solved))
        screen = replace(screen, count=count * min(done + 2, 6), points=points)
        before, found = found, fit.reduce(screen.of, screen.merge)
        if not screen.has_split(before, found):
            return solved
    raise SolveError(f"Rows still changed sides after {fit.data.passes} passes over the data.")
