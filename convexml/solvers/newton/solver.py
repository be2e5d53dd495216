"""What Newton's method takes, and what it returns."""

import numpy as np

from convexml.errors import SolveError
from convexml.linalg.operators import Design
from convexml.solvers.base import StructureSolver, unfactorable
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.newton.descent import Descent
from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import SmoothObjective
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Structure

_WIDEST_MODEL = 3000


class Newton(StructureSolver):
    """Each step minimizes the smooth terms' quadratic model plus all the other terms.

    Options: `max_iter`.
    """

    name = "newton"

    def unfit(self, structure: Structure) -> str | None:
        """It takes a Structure whose loss is smooth."""
        data = [term for term in structure.terms if not term.function.constraint]
        nonsmooth = [t for t in data if not t.function.smooth and isinstance(t.matrix, Design)]
        if nonsmooth or not any(term.function.smooth for term in data):
            found = nonsmooth[0].function.name if nonsmooth else "none"
            return f"it needs a smooth loss, and this has {found}"
        if all(t.function.smooth or t.function.quadratic for t in structure.terms):
            return unfactorable(structure, iterative=True)
        if structure.width > _WIDEST_MODEL:
            return f"with breakpoints or inequalities it takes at most {_WIDEST_MODEL:,} variables"
        return None

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        max_iter = self.options(task, max_iter=200)["max_iter"]
        smooth = [term for term in structure.terms if term.function.smooth]
        model = Model(structure, task)
        descent = Descent(model, np.zeros(structure.width) if task.start is None else task.start)
        # Where a pass over the data is cheap, the coefficients' last digits are worth one more.
        entries = sum(term.height for term in smooth) * structure.width
        aim = (1e-5 if entries > 5e6 else 1e-9) * task.tol
        objective = SmoothObjective(structure.with_terms(smooth), [1.0] * len(smooth))
        if any(term.function.has_domain for term in smooth):
            descent.z = _inside(structure, task)
        else:
            descent.start_from_sample(objective, task)
        solved = descent.run(objective, aim, max_iter, progress)
        by_term = dict(zip(model.terms, model.multipliers, strict=True))
        # The last step was exact on its active set, unless a loss has pieces of its own.
        pieces = any(t.function.pieces and not t.function.quadratic for t in smooth)
        multipliers = [by_term.get(term) for term in structure.terms]
        answer = progress.answer(descent.z, multipliers, solved, polish=pieces)
        answer.tied = solved and model.tied
        return answer


def _inside(structure: Structure, task: Task) -> np.ndarray:
    """A point of every domain that meets the constraints, from some way along the central path."""
    for aim in (1e-1, 1e-4, 1e-8):
        z = follow_path(structure, aim, Progress(task, quiet=True)).z
        assert z is not None
        found = (t.function.value_and_gradient(t.residual(z))[0] for t in structure.terms)
        if np.isfinite(sum(found)):
            return z
    raise SolveError("newton found no point inside the domain of the objective")
