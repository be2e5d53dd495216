"""The interior-point solver: what it takes, and how it is run."""

from convexml.solvers.base import unfactorable, unreadable
from convexml.solvers.interior_point.path import follow_path
from convexml.solvers.progress import Progress, options_of
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.screening import screened


class InteriorPoint:
    """Mehrotra's predictor and corrector, on the system Σ AᵀDA.

    Options: `max_iter`; `screen`, which first tries only the rows near a breakpoint of a tall loss;
    and `exact`, which finds the rank of every system instead of shifting it. That is slower, and is
    what `auto` tries next on data that is very nearly collinear.
    """

    name = "interior_point"

    def refusal(self, task: Task) -> str | None:
        """It takes any Structure whose system can be factored."""
        return unreadable() if task.structure is None else unfactorable(task.structure)

    def solve(self, task: Task) -> Answer:
        """Follow the central path."""
        assert task.structure is not None
        options = options_of(task, self.name, max_iter=300, screen=not task.options, exact=False)
        aim, progress = 1e-3 * task.tol, Progress(task)
        found = screened(task.structure, aim, progress) if options.pop("screen") else None
        return found or follow_path(task.structure, aim, progress, **options)
