"""Solve a Structure that is a step towards something else."""

from dataclasses import replace

import numpy as np

from convexml.certificate.bound import Proof, prove
from convexml.errors import TooLargeError
from convexml.solvers.finishing import polished
from convexml.solvers.interior import follow_path
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Task
from convexml.structure import Structure


def certified(
    structure: Structure, task: Task, tol: float = 1e-8
) -> tuple[np.ndarray, Proof] | None:
    """An optimum with its proof, or None if none was found within the task's time."""
    for exact in (False, True):
        try:
            answer = follow_path(
                structure, 1e-3 * tol, Progress(replace(task, verbose=False)), exact=exact
            )
        except TooLargeError:
            return None
        assert answer.z is not None
        settled = polished(structure, answer.z, answer.multipliers)
        for point in (settled, answer) if settled else (answer,):
            assert point.z is not None
            if (proof := prove(structure, point.z, point.multipliers, tol)).certificate.ok:
                return point.z, proof
    return None
