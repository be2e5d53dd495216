"""Keep a solver's history, and watch its clock."""

import numpy as np

from convexml.runtime.clock import working_time
from convexml.solvers.protocol import Answer, Step, Task
from convexml.structure import Hints


class Progress:
    """The iterations of one run. Those of a `quiet` one are never printed."""

    def __init__(self, task: Task, quiet: bool = False) -> None:
        self.task, self.began, self.verbose = task, working_time(), task.verbose and not quiet
        self.steps: list[Step] = []

    def record(self, value: float, gap: float) -> None:
        """Note one iteration."""
        seconds = working_time() - self.began
        self.steps.append(Step(seconds, float(value), float(gap)))
        if self.verbose:
            print(f"{len(self.steps):5d}  {seconds:8.3f} s  {value:+.10e}  {gap:.1e}")

    @property
    def out_of_time(self) -> bool:
        """Whether the time limit has passed."""
        return self.task.seconds_left <= 0

    def answer(self, z: np.ndarray, a: Hints | None, solved: bool, polish: bool = True) -> Answer:
        """The run's answer. One that was cut short is returned as it is."""
        return Answer(
            z,
            a,
            claim="solved" if solved else "stopped",
            iterations=len(self.steps),
            history=self.steps,
            polish=polish and solved,
        )
