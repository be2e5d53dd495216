"""The interior-point solver: what it takes, and how it is run."""

from convexml.solvers.base import StructureSolver, unfactorable
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.screening import screened
from convexml.structure import Structure


class InteriorPoint(StructureSolver):
    """Mehrotra's predictor and corrector, on the system Σ AᵀDA.

    Options: `max_iter`; `screen`, which first tries only the rows near a breakpoint of a tall loss;
    and `exact`, which finds the rank of every system instead of shifting it. That is slower, and is
    what `auto` tries next on data that is very nearly collinear.
    """

    name = "interior_point"

    def unfit(self, structure: Structure) -> str | None:
        return unfactorable(structure)

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        options = self.options(task, max_iter=300, screen=not task.options, exact=False)
        aim = 1e-3 * task.tol
        found = screened(structure, aim, progress) if options.pop("screen") else None
        return found or follow_path(structure, aim, progress, **options)
