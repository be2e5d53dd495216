"""When the interior-point method stops, and what it does if it stalls."""

import numpy as np

from convexml.solvers.central_path.iterate import Iterate
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer
from convexml.structure import Hints, Structure

_BOOSTS = (1.0, 1e4, 1e8, 1e14)
"""How far inside its domain each successive start is, beside what the data suggests."""

_PATIENCE = 15
"""Iterations that may pass without the gap or the infeasibility falling by a tenth."""


def follow_path(
    structure: Structure,
    aim: float,
    progress: Progress,
    max_iter: int = 300,
    exact: bool = False,
    start: np.ndarray | None = None,
    floor: float = -np.inf,
) -> Answer:
    """Iterate until the relative gap is below `aim`, and return the best point met.

    It gives up if the objective falls below `floor`.
    """
    first = len(progress.steps)
    for boost in _BOOSTS:
        with np.errstate(all="ignore"):
            run = _Run(Iterate(structure, exact, start, boost), aim, floor, exact)
            while len(progress.steps) - first < max_iter and run.step(progress):
                if progress.out_of_time or (run.is_cramped and boost < _BOOSTS[-1]):
                    break
        cut_short = len(progress.steps) - first >= max_iter or progress.out_of_time
        if cut_short or not run.is_cramped or run.sank:
            break
    solved = run.error <= (aim if cut_short else 1e-3) and not run.sank
    return progress.answer(run.z, run.multipliers, solved)


class _Run:
    """The iterations from one start. `z` and `multipliers` are the best, with their `error`."""

    def __init__(self, point: Iterate, aim: float, floor: float, thorough: bool) -> None:
        self.point, self.aim, self.floor, self.sank = point, aim, floor, False
        # In mixed units, a tiny share of the first violation can still dwarf the answer.
        self._trace = 1e-26 if thorough else 1.0
        self.error, self.z = np.inf, point.z
        self.multipliers: Hints | None = None
        self.infeasible, self.count = 1.0, 0
        self._lowest, self._idle = (np.inf, np.inf), 0

    @property
    def is_cramped(self) -> bool:
        """Whether its steps have stayed short, as when it starts too near the boundary."""
        return self.count >= 8 and self.infeasible > 0.3

    def step(self, progress: Progress) -> bool:
        """Take a step, and say whether another is worth taking."""
        point = self.point
        try:
            self.infeasible *= 1 - point.step()
        except np.linalg.LinAlgError:
            return False
        # The smooth functions have no slacks, and count with what the step expected to gain.
        gap, self.count = point.gap() + sum(b.decrement for b in point.blocks), self.count + 1
        value, size = point.structure.measure(point.z, point.term_residuals())
        self.sank = value < self.floor
        if self.sank or not np.isfinite(gap + value):
            return False
        if size == 0 and self.infeasible < 1e-12:
            # Nothing is left of the objective, so multipliers of zero prove it.
            gap = 0.0
        error = max(gap / (size + 1e-18 * point.scale), self.infeasible)
        progress.record(value, error)
        if error <= max(self.error, self.aim) or self.error > 1e-4:
            self.error, self.z = error, point.z
            self.multipliers = point.multipliers() if gap or not point.degree else None
        gaining = gap < 0.9 * self._lowest[0] or self.infeasible < 0.9 * self._lowest[1] > 1e-14
        self._idle = 0 if gaining else self._idle + 1
        self._lowest = (min(gap, self._lowest[0]), min(self.infeasible, self._lowest[1]))
        wanted = error > self.aim or self.infeasible > self._trace
        return wanted and self._idle <= (3 if self.error < 1e2 * self.aim else _PATIENCE)
