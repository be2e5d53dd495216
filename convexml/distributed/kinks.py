"""Hinge and pinball losses on partitions: only the rows near their kink reach the client.

Each group of other rows is replaced by its mean, with the group's weight. By convexity that can
only lower the loss, and it leaves it as it is wherever the whole group is on one side of the kink.
So an optimum of the small Problem at which the two losses agree is the optimum, and is certified.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from convexml.certificate.scales import COLUMN_ROUNDING
from convexml.distributed.landscape import Whole
from convexml.distributed.sampling import Leverage
from convexml.distributed.subject import Rows, Solved, Subject, together
from convexml.errors import InfeasibleError, SolveError
from convexml.functions import Piecewise
from convexml.linalg.operators import Design
from convexml.structure import Term

_SMOOTHING_PASSES = 7
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class Kink:
    """The loss s·max(lo·r, hi·r), where r is score − y or, with `margins`, 1 − t·score."""

    lo: float
    hi: float
    margins: bool = False

    def affine(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset that make r of a score."""
        return (1.0 - 2 * y, np.ones(len(y))) if self.margins else (np.ones(len(y)), -y)

    def residuals(self, rows: Rows, theta: np.ndarray) -> np.ndarray:
        """r at θ, of rows that are measured from the anchor."""
        factor, offset = self.affine(rows.y)
        return factor * (rows.X @ theta[:-1] + theta[-1]) + offset

    def rounded(self, width: float, rows: Rows) -> Term:
        """The loss with its kink rounded off over |r| < width."""
        (factor, offset), d = self.affine(rows.y), rows.X.shape[1]
        m = 2 * width / (self.hi - self.lo)
        matrix = Design([rows.X], np.arange(d), factor, d)
        function = Piecewise.of(self.lo, self.hi, m, rows.s)
        return Term(function, matrix, offset + m * (self.lo + self.hi) / 2)


def fit_kinked(subject: Subject, kink: Kink) -> Solved:
    """The optimum of the sample, smoothed Newton steps, and then rounds of gathering."""
    try:
        start = subject.solve(subject.sample._replace(s=subject.standing))
        columns, n = len(subject.anchor) + 1, subject.data.rows
        count = max(30 * columns, 1000, int(np.sqrt(columns * n)))
        theta = subject.theta_of(start)
        if np.isfinite(kink.hi):
            theta = _smoothed(subject, kink, start, count / n)
        return _refined(subject, kink, theta, count)
    except InfeasibleError as error:
        error.add_note("Rows are numbered among those that were gathered from the partitions.")
        raise


def _sample_residuals(subject: Subject, kink: Kink, theta: np.ndarray) -> np.ndarray:
    return kink.residuals(subject.sample._replace(X=subject.sample.X - subject.anchor), theta)


def _quantile(subject: Subject, values: np.ndarray, share: float) -> float:
    level = min(share, 1.0)
    return float(np.quantile(values, level, weights=subject.standing, method="inverted_cdf"))


def _smoothed(subject: Subject, kink: Kink, start: Solved, least: float) -> np.ndarray:
    """θ after Newton steps in which every row has a say, on ever less rounded kinks."""
    whole, total = Whole(subject, start), subject.standing.sum()
    above = subject.standing @ (_sample_residuals(subject, kink, subject.theta_of(start)) > 0)
    # The rounded zone must not reach far into the side that has fewer rows.
    widest = 0.4 * max(min(above, total - above) / total, least)
    last, enough = subject.data.passes + _SMOOTHING_PASSES, 0.0
    for share in widest, widest / 5, widest / 20:
        distance = np.abs(_sample_residuals(subject, kink, whole.theta(whole.descent.z)))
        width = _quantile(subject, distance, share) + 1e-4 * distance.mean()
        if not width:
            break
        # The gain of a step that moves r by a third of the widest zone, over which all is smooth.
        enough = enough or 0.1 * width * share * total * (kink.hi - kink.lo) / 2
        whole.descend(partial(kink.rounded, width), enough, last)
        enough /= 10
    return whole.theta(whole.descent.z)


class _Haul(NamedTuple):
    """What a pass gathers. Rows are measured from the anchor.

    Attributes:
        near, distance: the rows that are kept, and how far each is from its kink.
        means: the groups of all other rows.
        near_groups, mean_groups: the number of the group, for each of those.
    """

    near: Rows
    distance: np.ndarray
    near_groups: np.ndarray
    means: Rows
    mean_groups: np.ndarray


@dataclass(frozen=True, eq=False)
class _Sieve:
    """Keeps up to `count` rows: those within `width` of their kink, or that have changed sides.

    Rows of one class that were on the same side at each of the `points` form a group.
    """

    kink: Kink
    anchor: np.ndarray
    leverage: Leverage
    width: float
    count: int
    points: tuple[np.ndarray, ...]

    def of(self, rows: Rows) -> _Haul:
        doubt = np.sqrt(self.leverage(rows.X))
        rows = rows._replace(X=rows.X - self.anchor)
        r = np.array([self.kink.residuals(rows, theta) for theta in self.points])
        above, distance = r > 0, np.abs(r).min(axis=0) / doubt
        groups = 2 ** np.arange(1, len(r) + 1) @ above + (rows.y if self.kink.margins else 0)
        wanted = np.flatnonzero((distance <= self.width) | (above != above[0]).any(axis=0))
        return self._sifted(rows, distance, groups, wanted)

    def merge(self, parts: list[_Haul]) -> _Haul:
        rows = together([part.near for part in parts] + [part.means for part in parts])
        groups = np.concatenate([p.near_groups for p in parts] + [p.mean_groups for p in parts])
        distance = np.concatenate([part.distance for part in parts])
        return self._sifted(rows, distance, groups, np.arange(len(distance)))

    def _sifted(
        self, rows: Rows, distance: np.ndarray, groups: np.ndarray, some: np.ndarray
    ) -> _Haul:
        kept = np.sort(some[np.argsort(distance[some], kind="stable")[: self.count]])
        rest = np.delete(np.arange(len(groups)), kept)
        numbers, place = np.unique(groups[rest], return_inverse=True)
        totals = np.bincount(place, rows.s[rest])
        shares = (rows.s[rest] / totals[place], (place, rest))
        mean = sp.csr_array(shares, (len(numbers), len(groups)))
        # A long sum would lose the digits that an offset in y leaves.
        middle = np.median(rows.y) if len(rest) else 0.0
        y = numbers % 2 if self.kink.margins else middle + mean @ (rows.y - middle)
        means = Rows(mean @ rows.X, y, totals)
        return _Haul(rows.take(kept), distance[kept], groups[kept], means, numbers)


def _has_split(sieve: _Sieve, before: _Haul, after: _Haul) -> bool:
    """Whether the last point puts rows that one mean stood for on both sides of the kink.

    Each side of each group is held to its own rounding, so that no outlier hides a crossing.
    """
    kink, theta, bit = sieve.kink, sieve.points[-1], 2 ** len(sieve.points)
    gathered = before.near_groups + bit * (kink.residuals(before.near, theta) > 0)
    groups = np.concatenate([after.near_groups, after.mean_groups, gathered])
    rows = together([after.near, after.means, before.near])
    # The rows that were gathered had no mean, and are taken off again.
    signs = np.where(np.arange(len(groups)) < len(groups) - len(gathered), 1.0, -1.0)
    numbers, place = np.unique(groups, return_inverse=True)
    terms = np.abs(rows.X) @ np.abs(theta[:-1]) + abs(theta[-1]) + np.abs(kink.affine(rows.y)[1])
    whole, weight = np.bincount(place, rows.s), np.bincount(place, signs * rows.s)
    loss = np.bincount(place, signs * rows.s * np.abs(kink.residuals(rows, theta)))
    rounding = COLUMN_ROUNDING * np.bincount(place, rows.s * terms) / whole
    sides = numbers[(weight > COLUMN_ROUNDING * whole) & (loss > rounding * weight)]
    return bool(np.isin(sides + bit, sides).any())


def _refined(subject: Subject, kink: Kink, theta: np.ndarray, count: int) -> Solved:
    """Each pass checks the last answer, and splits the groups whose rows it puts on both sides."""
    leverage, share = Leverage.of(subject.sample.X), count / subject.data.rows
    distance = np.abs(_sample_residuals(subject, kink, theta)) / np.sqrt(leverage(subject.sample.X))
    # The sample resolves no share below a few dozen of its rows.
    resolved = max(share, 50 / len(distance))
    width = _quantile(subject, distance, resolved) * share / resolved
    sieve = _Sieve(kink, subject.anchor, leverage, 2 * width, count, (theta,))
    haul = subject.reduce(sieve.of, sieve.merge)
    for done in range(_MOST_ROUNDS):
        rows = together([haul.near, haul.means])
        solved = subject.solve(rows._replace(X=rows.X + subject.anchor))
        theta = subject.theta_of(solved)
        sieve = replace(sieve, count=count * min(done + 2, 6), points=(*sieve.points, theta))
        before, haul = haul, subject.reduce(sieve.of, sieve.merge)
        if not _has_split(sieve, before, haul):
            return solved
    raise SolveError(f"Rows still changed sides after {subject.data.passes} passes over the data.")
