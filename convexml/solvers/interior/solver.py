"""When the interior-point method stops, and what it does if it stalls."""

import numpy as np

from convexml.solvers.interior.iterate import Iterate
from convexml.solvers.progress import Progress, options_of
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.refusals import unfactorable, unreadable
from convexml.structure import Structure

_PATIENCE = 15
"""Iterations that may pass without the gap or the infeasibility falling by a tenth."""


class InteriorPoint:
    """Mehrotra's predictor and corrector, on the system Σ AᵀDA.

    Options: `max_iter`, and `exact`, which finds the rank of every system instead of shifting it.
    That is slower, and is what `auto` tries next on data that is very nearly collinear.
    """

    name = "interior_point"

    def refusal(self, task: Task) -> str | None:
        """It takes any Structure whose system can be factored."""
        return unreadable() if task.structure is None else unfactorable(task.structure)

    def solve(self, task: Task) -> Answer:
        """Follow the central path."""
        assert task.structure is not None
        options = options_of(task, self.name, max_iter=300, exact=False)
        return follow_path(task.structure, 1e-3 * task.tol, Progress(task), **options)


def follow_path(
    structure: Structure, aim: float, progress: Progress, max_iter: int = 300, exact: bool = False
) -> Answer:
    """Iterate until the relative gap is below `aim`, and return the best point met."""
    with np.errstate(all="ignore"):
        point = Iterate(structure, exact)
        infeasible, size = 1.0, point.scale
        best, lowest, idle = (np.inf, point.z, None), (np.inf, np.inf), 0
        for _ in range(max_iter):
            try:
                length = point.step()
            except np.linalg.LinAlgError:
                break
            infeasible *= 1 - length
            gap = point.gap() + point.decrement()
            value, size = structure.measure(point.z, point.term_residuals())
            if not np.isfinite(gap + value):
                break
            error = max(gap / (size + 1e-18 * point.scale), infeasible)
            progress.record(value, error)
            if error <= best[0] or best[0] > 1e-4:
                best = (error, point.z, point.multipliers())  # type: ignore[assignment]
            idle = 0 if gap < 0.9 * lowest[0] or infeasible < 0.9 * lowest[1] > 1e-14 else idle + 1
            lowest = (min(gap, lowest[0]), min(infeasible, lowest[1]))
            if (
                error <= aim
                or idle > (3 if best[0] < 1e2 * aim else _PATIENCE)
                or progress.out_of_time
            ):
                break
            if size == 0 and infeasible < 1e-12:
                return progress.answer(point.z, [0 * a for a in point.multipliers()], True, False)
        else:
            return progress.answer(best[1], best[2], solved=best[0] <= aim)
    return progress.answer(best[1], best[2], solved=best[0] <= 1e-3 and not progress.out_of_time)
