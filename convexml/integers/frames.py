"""Choose the origin and the units in which a solver sees a program. They affect no bound."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexml.integers.bounding import of_relaxation
from convexml.integers.program import Program, Rows
from convexml.integers.scaling import NEAR, Scaled, natural_units, spread, steps_costing
from convexml.solvers.protocol import Task


class Frame:
    """A `centre`, a `unit` for each column, and the `least` cost of a step of one unit.

    `cost` is that least cost, raised to `ACCURACY` of the largest.
    """

    cost: float

    def __init__(self, root: Program, rows: Rows, task: Task) -> None:
        self._root, self._task = root, task
        self._box = root.propagated(rows) or root
        # An allowance for rounding would show in the rows as a constant, and be taken for a unit.
        sharp = root.propagated(rows, rounding=0.0) or self._box
        self.centre = np.clip(0.0, sharp.lo, sharp.hi)
        self.unit = natural_units(root, self.centre)
        self._recentre()

    def view(self, box: Program, centre: np.ndarray | None = None) -> Scaled:
        """A part of the program in these units."""
        return Scaled.of(box, self.centre if centre is None else centre, self.unit)

    def views(self, box: Program, best: np.ndarray | None) -> Iterator[Scaled]:
        """That view, then one in the units as written, then one from the best point."""
        yield self.view(box)
        yield Scaled.of(box, np.zeros_like(self.centre), np.ones_like(self.unit))
        if best is not None:
            yield self.view(box, best)

    def narrow(self, box: Program) -> None:
        """Lower `cost` if it was raised for prohibitive costs that this box has shut out."""
        if self.least < self.cost:
            self.cost = min(self.cost, max(self.least, self.view(box).cost))

    def refined(self, x: np.ndarray, size: float) -> bool:
        """Take smaller units around x, if its value's size shows offsets that passed for steps."""
        root = self._root
        if size >= self.cost / NEAR:
            return False
        known = np.where(root.integer, 1.0, steps_costing(root.cone, size))
        unit = np.minimum(self.unit, spread(root, known, np.zeros(len(root.cone.b))))
        offset = ~root.integer & (np.abs(x - self.centre) > NEAR * unit)
        if not offset.any() and (NEAR * unit > self.unit).all():
            return False
        self.centre, self.unit = np.where(offset, x, self.centre), unit
        self._recentre()
        return True

    def _recentre(self) -> None:
        """Move the origin to the relaxation's optimum, where that takes offsets out of the rows."""
        scaled = self.view(self._box)
        # Each round leaves about `ACCURACY` of an offset, so two use up its digits.
        for _ in range(2):
            if (y := _rough_optimum(scaled, self._task)) is None:
                break
            centre = scaled.point(np.where(np.abs(y) < NEAR, 0, np.round(y)))
            if (moved := self.view(self._box, centre)).bulk >= scaled.bulk:
                break
            self.centre, scaled = moved.centre, moved
        costs = np.abs(self._root.cone.c * scaled.unit)[scaled.kept]
        self.cost, self.least = scaled.cost, costs[costs > 0].min(initial=scaled.cost)


def _rough_optimum(scaled: Scaled, task: Task) -> np.ndarray | None:
    """The relaxation's optimum, sought in units that suit the offsets among its constants."""
    # A row that the centre breaks shows an offset. One that it meets may be a far bound.
    size = float(np.abs(scaled.cone.b[~scaled.far]).max(initial=1.0))
    if size <= NEAR or not len(scaled.cone.c):
        return None
    cone = scaled.without(scaled.big_m | (scaled.far & (scaled.cone.b > NEAR * size)))
    weight = max(np.abs(cone.c).max(), size * cone.P.diagonal().max()) or 1.0
    shrunk = replace(cone, P=cone.P * (size / weight), c=cone.c / weight, b=cone.b / size)
    y = of_relaxation(shrunk, task).y
    return None if y is None else size * y
