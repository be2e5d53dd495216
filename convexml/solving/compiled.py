"""A problem that has been checked and read once, for any number of solvers to work on."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import diagnosis
from convexml.certificate.misreading import ReadingCheck
from convexml.errors import InfeasibleError, UnboundedError
from convexml.expressions.nodes import UnknownExpressionError
from convexml.runtime.threads import ONE_BLAS_THREAD
from convexml.solvers.auxiliary import briefly
from convexml.solvers.protocol import Answer, Task
from convexml.structure import CanonicalForm, Structure, read

_LONGEST_SEARCH = 120.0
"""The seconds after which a search for evidence is given up, even with no time limit."""


class CompiledProblem:
    """A problem with its Structure, and what has been established about it.

    Attributes:
        canonical: the Structure and the way back from it, or None if the problem has none.
        unknown: what stood in the way in that case.
        task: what a solver is given, before its options and its time limit.
    """

    def __init__(
        self,
        problem: cp.Problem,
        tol: float = 1e-6,
        verbose: bool = False,
        names: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"Expected a cvxpy Problem, not {type(problem).__name__}.")
        if not 0 < tol < 1:
            raise ValueError(f"tol must lie between 0 and 1, but is {tol!r}.")
        diagnosis.check_problem(problem, names)
        self.problem, self.names = problem, names
        self.canonical: CanonicalForm | None = None
        self.unknown: cp.Expression | cp.Constraint | None = None
        presolved = None
        try:
            self.canonical = read(problem)
        except UnknownExpressionError as error:
            self.unknown = error.culprit
        else:
            with one_blas_thread(self.canonical.structure):
                presolved = self.canonical.presolved
        self.diagnosis = diagnosis.Diagnosis(names, self.canonical)
        self.task = Task(
            problem, presolved.structure if presolved else None, tol, math.inf, verbose
        )

    def diagnose(
        self, task: Task, ray: Answer | None = None, seconds: float = _LONGEST_SEARCH
    ) -> bool:
        """Raise if the problem can be shown to have no optimum. Say whether that was decided."""
        try:
            self.diagnosis.diagnose(briefly(task, seconds), ray)
        except diagnosis.UndecidedError:
            return False
        except InfeasibleError, UnboundedError:
            if (canonical := self.canonical) is not None:
                with np.errstate(all="ignore"):
                    ReadingCheck(canonical).away_from(np.zeros(len(canonical.kept)))
            raise
        return True

    def diagnose_failure(self, task: Task, began: float) -> None:
        """The same, for no longer than is in proportion to the work of a solver that failed."""
        if self.canonical is not None:
            self.diagnose(task, seconds=1 + 2 * (time.perf_counter() - began))


def one_blas_thread(structure: Structure | None) -> AbstractContextManager[None]:
    """Our work is many short calls, for which waking BLAS's threads costs more than it saves.

    The few long ones get threads back. On a tiny problem BLAS wakes none anyway.
    """
    tiny = structure is None or structure.width * sum(t.height for t in structure.terms) < 6000
    return nullcontext() if tiny else ONE_BLAS_THREAD


def deadline_after(time_limit: float | None) -> float:
    """The reading of `time.perf_counter` at which a time limit that starts now ends."""
    if time_limit is None:
        return math.inf
    if not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, but is {time_limit!r}.")
    return time.perf_counter() + time_limit
