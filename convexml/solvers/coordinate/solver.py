"""What coordinate descent takes, and what it returns."""

import numpy as np

from convexml.linalg.operators import Design
from convexml.solvers.base import StructureSolver
from convexml.solvers.coordinate.dual import ascend_rows
from convexml.solvers.coordinate.primal import descend_columns
from convexml.solvers.coordinate.subproblem import FEW_VARIABLES
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.separable import Separable, is_separable
from convexml.structure import Structure, Term

_MOST_UNPENALISED = 10
_POLISHED_ENTRIES = 1e6
"""On larger data the passes that polish takes cost more than the whole solve."""


class CoordinateDescent(StructureSolver):
    """For one loss on data, with penalties and bounds on single variables.

    Options: `max_iter`.
    """

    name = "coordinate_descent"

    def unfit(self, structure: Structure) -> str | None:
        """It takes a smooth loss with any such terms, and a nonsmooth one with a ridge penalty."""
        coupled = [term for term in structure.terms if not is_separable(term)]
        if len(coupled) != 1 or not _is_loss(coupled[0]):
            found = " and ".join(term.function.name for term in coupled[:3]) or "none"
            return f"it needs one loss on data, and the terms that tie variables here are: {found}"
        if coupled[0].function.smooth:
            return None
        own = Separable.of(structure)
        ridge = own.square.any() and np.count_nonzero(own.square == 0) <= _MOST_UNPENALISED
        if ridge and np.isinf([own.lower, own.upper]).all() and (own.left == own.right).all():
            return None
        return f"with {coupled[0].function.name} it needs a ridge penalty, and no other"

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        """Descend on the variables if the loss is smooth, and ascend on its rows if not."""
        (term,) = [term for term in structure.terms if not is_separable(term)]
        if term.function.smooth:
            run, steps = descend_columns, 100
            aim = (1e-9 if term.function.quadratic else 1e-7) * task.tol
        else:
            # On badly scaled data the sweeps crawl, so they get about the work of a factoring.
            work = min(structure.width, term.height) ** 3 // 10 + 10**7
            run, steps = ascend_rows, min(500 + work // term.matrix.entries, 20_000)
            aim = 0.2 * task.tol
        steps = self.options(task, max_iter=steps)["max_iter"]
        z, a, solved = run(structure, term, aim, steps, progress)
        # On a few variables and a sum of squares, the last Newton step was already exact.
        exact = term.function.quadratic and structure.width <= FEW_VARIABLES
        polish = not exact and term.height * structure.width <= _POLISHED_ENTRIES
        multipliers = [a if t is term else None for t in structure.terms]
        answer = progress.answer(z, multipliers, solved, polish)
        # With no penalty, dependent columns leave a tie, and descent ends anywhere on it.
        answer.tied = solved and not polish and len(structure.terms) == 1
        return answer


def _is_loss(term: Term) -> bool:
    function, matrix = term.function, term.matrix
    if not isinstance(matrix, Design) or matrix.copies > 1:
        return False
    return function.separable and function.block == 1 and not function.restricts
