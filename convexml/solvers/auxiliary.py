"""Solve a problem that is a step towards something else."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np

from convexml.certificate.bound import Bracket, prove
from convexml.errors import SolveError, TooLargeError
from convexml.solvers.backends import Backend
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.polish.finishing import polished
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Structure


def certified(
    structure: Structure, task: Task, tol: float = 1e-8
) -> tuple[np.ndarray, Bracket] | None:
    """An optimum with its proof, or None if none was found within the task's time."""
    for exact in (False, True):
        try:
            answer = follow_path(structure, 1e-3 * tol, Progress(task, quiet=True), exact=exact)
        except TooLargeError:
            return None
        assert answer.z is not None
        found = polished(structure, answer.z, answer.multipliers)
        for point in (found, answer) if found else (answer,):
            assert point.z is not None
            if (bracket := prove(structure, point.z, point.multipliers, tol)).certificate.ok:
                return point.z, bracket
    return None


def second_opinion(problem: cp.Problem, task: Task) -> Answer:
    """Clarabel's point or ray, which has passed its check. Raises `SolveError` if there is none."""
    if task.seconds_left <= 0:
        raise SolveError("The time limit passed.")
    answer = Backend(cp.CLARABEL).solve(Task(problem, None, task.tol, task.deadline))
    if answer.certificate is None or not answer.certificate.ok:
        raise SolveError(f"CLARABEL says {answer.claim!r}, unconfirmed.")
    return answer


def briefly(task: Task, seconds: float) -> Task:
    """The task, with at most this long from now."""
    return replace(task, deadline=min(task.deadline, time.perf_counter() + seconds))
