"""Proximal Newton steps. On tall data, a sample gives the start and the Hessian."""

import numpy as np

from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import Evaluation, SmoothObjective
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Task

_WIDEST_SAMPLED = 2000
_SAMPLE_STEPS = 8


class Descent:
    """A run from z. It is `feasible` once it has taken a full step, or if nothing constrains it."""

    def __init__(self, model: Model, z: np.ndarray) -> None:
        self.model, self.z = model, z
        self.feasible = not any(term.function.constraint for term in model.terms)

    def run(
        self,
        objective: SmoothObjective,
        aim: float,
        max_iter: int,
        progress: Progress,
        enough: float = 0.0,
    ) -> bool:
        """Step until the gain left is `aim` of the objective, or `enough`. Says whether it was."""
        model = self.model
        here, last = objective.at(self.z), np.inf
        first, slow, idle = here.size, 0, 0
        for _ in range(max_iter):
            if (target := model.minimum(objective, self.z, here)) is None:
                return False
            penalty = model.value(self.z)
            gain = penalty - model.value(target) - here.gradient @ (target - self.z)
            size = here.size + abs(penalty)
            progress.record(here.value + penalty, abs(gain) / (size + 1e-300))
            if self.feasible and (gain <= aim * size + enough or size <= 1e-20 * first):
                self.z = target
                return True
            if progress.out_of_time or idle > 5:
                return False
            ceiling = here.value + penalty + 1e-14 * size
            found = self._line_search(objective, ceiling, target, gain)
            slow += bool(self.feasible and gain > 0.4 * last)
            if model.H is not None and (found is None or slow > 4):
                # The sample misleads, as when it misses a rare class or a rare column.
                model.H = None
            elif found is None:
                return False
            if found is not None:
                # Steps along a direction that is only rounding would go on to the last iteration.
                idle += bool(abs(found[1].value - here.value) <= 1e-12 * size)
                model.learn(found[0] - self.z, found[1].gradient - here.gradient)
                (self.z, here), last, self.feasible = found, gain if self.feasible else last, True
        return False

    def _line_search(
        self, objective: SmoothObjective, ceiling: float, target: np.ndarray, gain: float
    ) -> tuple[np.ndarray, Evaluation] | None:
        """Backtrack from the target until the objective is below `ceiling` by Armijo's margin."""
        for length in 0.4 ** np.arange(50 if self.model.H is None else 3):
            trial = target if length == 1 else self.z + length * (target - self.z)
            new = objective.at(trial)
            value = new.value + self.model.value(trial)
            if (not self.feasible and value < np.inf) or value <= ceiling - 1e-4 * length * gain:
                return trial, new
        return None

    def start_from_sample(self, objective: SmoothObjective, task: Task) -> None:
        """Solve on a sample as far as its noise warrants, and keep its Hessian if regular."""
        sample = objective.sample() if len(self.z) <= _WIDEST_SAMPLED else None
        if sample is None:
            return
        if task.start is None:
            rows = max(term.height // term.function.block for term in sample.structure.terms)
            start, quiet = (self.z, self.feasible), Progress(task, quiet=True)
            self.start_from_sample(sample, task)
            if not self.run(sample, 2 * len(self.z) / rows, _SAMPLE_STEPS, quiet):
                (self.z, self.feasible), self.model.H = start, None
                return
        H = sample.hessian(self.z)
        self.model.H = H if self.model.is_regular(H) else None
