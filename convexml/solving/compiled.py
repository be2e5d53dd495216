"""A problem that has been checked and read once, for any number of solvers to work on."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import diagnosis
from convexml.certificate import Certificate
from convexml.certificate.misreading import ReadingCheck
from convexml.errors import InfeasibleError, UnboundedError
from convexml.integers import has_integers
from convexml.runtime.threads import ONE_BLAS_THREAD
from convexml.solvers.auxiliary import briefly
from convexml.solvers.candidate import Candidate
from convexml.solvers.protocol import Task
from convexml.structure import Structure, read
from convexml.structure.restatement import restate

_LONGEST_SEARCH = 120.0
"""The seconds after which a search for evidence is given up, even with no time limit."""


class CompiledProblem:
    """A problem with its Structure, and what has been established about it.

    Attributes:
        restatement: the way from the problem as it was written to `problem`, and back.
        canonical: the Structure and the way back from it, or None if there are integers.
        optimum: `auto`'s answer, once another solver's has had to be compared with it.
        task: what a solver is given, before its options and its time limit.
    """

    def __init__(
        self,
        problem: cp.Problem,
        tol: float = 1e-6,
        verbose: bool = False,
        names: Mapping[str, Any] | None = None,
        gp: bool = False,
    ) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"Expected a cvxpy Problem, not {type(problem).__name__}.")
        if not 0 < tol < 1:
            raise ValueError(f"tol must lie between 0 and 1, but is {tol!r}.")
        self.restatement = restate(problem, diagnosis.check_problem(problem, names, gp), gp)
        self.problem, self.names = self.restatement.problem, names
        self.optimum: Candidate | None = None
        self.canonical, structure = None if has_integers(self.problem) else read(self.problem), None
        if self.canonical is not None:
            with one_blas_thread(self.canonical.structure):
                structure = self.canonical.presolved.structure
        self.diagnosis = diagnosis.Diagnosis(names, self.canonical)
        self.task = Task(self.problem, structure, tol, math.inf, verbose)

    def as_written(self, candidate: Candidate) -> Candidate:
        """A candidate in the terms of the problem as it was written."""
        if (way := self.restatement).problem is way.written:
            return candidate
        values, duals = way.invert(candidate.values, candidate.duals)
        found = self.certificate_as_written(candidate.certificate)
        value = way.value(candidate.value)
        return replace(candidate, values=values, duals=duals, value=value, certificate=found)

    def certificate_as_written(self, found: Certificate) -> Certificate:
        """The same for a certificate."""
        lower, upper = map(self.restatement.value, (found.lower, found.upper))
        return replace(found, lower=lower, upper=upper)

    def diagnose(self, task: Task, seconds: float = _LONGEST_SEARCH) -> bool:
        """Raise if the problem can be shown to have no optimum. Say whether that was decided."""
        try:
            self.diagnosis.diagnose(briefly(task, seconds))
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
