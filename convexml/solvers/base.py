"""What our own solvers share: they work on a Structure, and turn down a task without one."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from convexml.errors import TooLargeError
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import system
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Structure, Term


class StructureSolver(ABC):
    """A `Solver` that is written as `unfit` and `run`."""

    name: str

    def refusal(self, task: Task) -> str | None:
        if task.structure is not None:
            return self.unfit(task.structure)
        return "the problem has integer variables"

    def solve(self, task: Task) -> Answer:
        assert task.structure is not None
        with np.errstate(all="ignore"):
            return self.run(task.structure, task, Progress(task))

    @abstractmethod
    def unfit(self, structure: Structure) -> str | None:
        """Why this solver cannot take the structure, or None if it can."""

    @abstractmethod
    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        """Solve the task's structure."""

    def options(self, task: Task, **defaults: Any) -> dict[str, Any]:
        """The task's options over the solver's defaults."""
        if unknown := sorted(set(task.options) - set(defaults)):
            known = f"Its options are {', '.join(defaults)}." if defaults else "It has none."
            raise TypeError(f"{self.name} has no option {unknown[0]!r}. {known}")
        return {**defaults, **task.options}


def unfactorable(structure: Structure, iterative: bool = False) -> str | None:
    """Why a Newton step on the whole structure is out of reach, if it is."""
    if structure.width <= 1000:
        return None
    terms = [term for term in structure.terms if not term.function.equality]
    curved, curvatures = [term.matrix for term in terms], [_like(term) for term in terms]
    equalities = [term.matrix for term in structure.terms if term.function.equality]
    try:
        system(curved, curvatures, equalities, structure.width, iterative=iterative)
    except TooLargeError as error:
        return str(error)
    return None


def _like(term: Term) -> Curvature:
    """A curvature of the shape that the term will have."""
    ones = np.ones(term.height)
    if term.function.pieces:
        return Diagonal(ones)
    if term.function.has_domain:
        return term.function.curvature(ones)
    return term.function.covariance(ones, ones, ones, 1.0)
