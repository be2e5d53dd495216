"""Solve a problem that is a step towards something else."""

import time
from dataclasses import replace

import numpy as np

from convexml.certificate.bound import Bracket, prove
from convexml.errors import TooLargeError
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.polish.finishing import polished
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Task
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


def briefly(task: Task, seconds: float) -> Task:
    """The task, with at most this long from now."""
    return replace(task, deadline=min(task.deadline, time.perf_counter() + seconds))
