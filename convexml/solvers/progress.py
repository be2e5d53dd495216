"""Keep a solver's history, and watch its clock."""

from typing import Any

import numpy as np

from convexml.runtime.clock import working_time
from convexml.solvers.protocol import Answer, Step, Task
from convexml.structure import Hints


class Progress:
    """The iterations of one run."""

    def __init__(self, task: Task) -> None:
        self.task, self.began = task, working_time()
        self.steps: list[Step] = []

    def record(self, value: float, gap: float) -> None:
        """Note one iteration."""
        self.steps.append(Step(working_time() - self.began, float(value), float(gap)))
        if self.task.verbose:
            print(
                f"{len(self.steps):5d}  {self.steps[-1].seconds:8.3f} s  {value:+.10e}  {gap:.1e}"
            )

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


def options_of(task: Task, solver: str, **defaults: Any) -> dict[str, Any]:
    """The task's options over a solver's defaults."""
    if unknown := sorted(set(task.options) - set(defaults)):
        known = f"Its options are {', '.join(defaults)}." if defaults else "It has none."
        raise TypeError(f"{solver} has no option {unknown[0]!r}. {known}")
    return {**defaults, **task.options}
