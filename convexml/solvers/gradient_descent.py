"""Gradient descent as a textbook has it, in the user's own coordinates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.errors import SolveError
from convexml.expressions.leaves import shaped
from convexml.inputs.settings import as_count, as_number
from convexml.problem import find
from convexml.solvers.base import StructureSolver
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.structure import CanonicalForm, Presolved, Structure, presolve, read

_MOST_KEPT = 2_000_000
"""How many numbers of the iterates are kept. Past that, each iterate replaces the last."""


class GradientDescent(StructureSolver):
    """z ← z − t∇f(z), with a fixed t or by backtracking until Armijo's condition holds.

    Options: `step`, `max_iter`, and `start`, which maps variables' names to values.
    """

    name = "gradient_descent"

    def unfit(self, structure: Structure) -> str | None:
        if others := [
            t.function.name
            for t in structure.terms
            if not t.function.smooth or t.function.restricts
        ]:
            return f"it needs a smooth objective and no constraints, and this has {others[0]}"
        return None

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        """Descend until the gradient vanishes. A run that is cut short gives its own point."""
        options = self.options(task, step=None, max_iter=10_000, start=None)
        step = options["step"]
        step = None if step is None else as_number(step, "step", positive=True)
        canonical = read(task.problem)
        presolved = presolve(canonical.structure)
        z = _start(task, canonical, presolved, options["start"])
        descent = _Descent(canonical, progress)
        solved = descent.run(z, step, as_count(options["max_iter"], "max_iter"))
        points = np.array(descent.points)
        iterates = {
            v.id: points[:, canonical.spans[v.id]].reshape(len(points), *v.shape)
            for v in canonical.variables
        }
        z = presolved.apply(points[-1, canonical.kept])
        multipliers = presolved.structure.gradients(presolved.structure.residuals(z))
        answer = replace(progress.answer(z, multipliers, solved), iterates=iterates)
        if solved:
            return answer
        # An answer in the problem's own variables has its history in the problem's own sign.
        history = [s._replace(value=canonical.sign * s.value) for s in answer.history]
        values = canonical.split(points[-1].copy())
        return replace(answer, z=None, multipliers=None, values=values, history=history)


def _start(task: Task, canonical: CanonicalForm, presolved: Presolved, start: Any) -> np.ndarray:
    if start is None:
        width = canonical.structure.width
        return np.zeros(width) if task.start is None else presolved.invert(task.start)
    if not isinstance(start, Mapping):
        raise TypeError('start maps variables to their values, as in start={"w": [1, 2]}.')
    values = {variable.id: np.zeros(variable.shape) for variable in canonical.variables}
    for key, value in start.items():
        leaf = key if isinstance(key, cp.Variable) else find(task.problem, key)
        if not isinstance(leaf, cp.Variable) or leaf.id not in values:
            raise ValueError(f"start names {leaf.name()}, which is not a variable of the problem.")
        values[leaf.id] = shaped(leaf, value)
    return canonical.stack(values)[canonical.kept]


class _Point(NamedTuple):
    """The objective and its gradient at z, each with the size of what was added up in it."""

    z: np.ndarray
    value: float
    size: float
    gradient: np.ndarray
    gradient_size: np.ndarray


class _Descent:
    def __init__(self, canonical: CanonicalForm, progress: Progress) -> None:
        self.canonical, self.structure, self.progress = canonical, canonical.structure, progress
        self.points: list[np.ndarray] = []

    def run(self, z: np.ndarray, step: float | None, max_iter: int) -> bool:
        """Take the steps, and say whether they converged."""
        first = here = self._at(z)
        if not np.isfinite(first.value):
            raise ValueError("gradient_descent needs a start at which the objective is finite.")
        self._keep(z)
        # Where the loss falls to zero, so does what the gradient adds up.
        floor, length, solved = 1e-6 * first.gradient_size + 1e-300, step or 1.0, False
        for _ in range(max_iter):
            new = self._at(here.z - step * here.gradient) if step else self._armijo(here, length)
            if step and not new.value <= first.value + 1e6 * (first.size + 1):
                raise self._diverged(step, first, new)
            moved, turned, here = new.z - here.z, new.gradient - here.gradient, new
            # Backtracking from the inverse of the last step's curvature (Barzilai and Borwein's
            # length) takes far fewer steps along a narrow valley than from a constant.
            curvature = moved @ turned
            length = curvature / (turned @ turned) if curvature > 0 else min(2 * length, 1e100)
            error = float(np.max(np.abs(here.gradient) / (here.gradient_size + floor)))
            self._keep(here.z)
            self.progress.record(here.value, error)
            solved = error <= min(self.progress.task.tol, 1e-6)
            if solved or self.progress.out_of_time or not moved.any():
                break
        if step and not solved and here.value > first.value + 1e-9 * first.size:
            raise self._diverged(step, first, here)
        return solved

    def _at(self, z: np.ndarray) -> _Point:
        structure, residuals = self.structure, self.structure.residuals(z)
        a, (value, size) = structure.gradients(residuals), structure.measure(z, residuals)
        return _Point(z, value, size, structure.pull(a), structure.pull_size(a))

    def _armijo(self, here: _Point, length: float) -> _Point:
        """Halve t until f(z − t∇f) ≤ f(z) − 10⁻⁴ t ‖∇f‖², give or take rounding."""
        decrease, ceiling = 1e-4 * (here.gradient @ here.gradient), here.value + 1e-15 * here.size
        for _ in range(400):
            trial = self._at(here.z - length * here.gradient)
            if np.isfinite(trial.value) and trial.value <= ceiling - length * decrease:
                return trial
            length /= 2
        return here

    def _keep(self, z: np.ndarray) -> None:
        full = self.canonical.full(z)
        if len(self.points) > max(1, _MOST_KEPT // len(full) - 1):
            self.points.pop()
        self.points.append(full)

    def _diverged(self, step: float, first: _Point, last: _Point) -> SolveError:
        remedy, sign = "Leave `step` out to backtrack.", self.canonical.sign
        if steepest := _lipschitz(self.structure):
            remedy = (
                f"The curvature is at most L = {steepest:.3g}, so a step must be under 2/L. "
                f"Use step={1 / steepest:.2g}, or leave `step` out to backtrack."
            )
        return SolveError(
            f"gradient_descent diverges with step={step:g}: the objective went from "
            f"{sign * first.value:.6g} to {sign * last.value:.6g}. {remedy}"
        )


def _lipschitz(structure: Structure) -> float | None:
    """The largest curvature anywhere, by the power method, if each term has its own at r = 0."""
    terms = structure.terms
    if not all(term.function.stiffest_at_zero for term in terms):
        return None
    curvatures = [term.function.curvature(np.zeros(term.height)) for term in terms]
    curved = replace(structure, linear=np.zeros(structure.width))
    v, size = np.random.default_rng(0).standard_normal(structure.width), 0.0
    for _ in range(100):
        pairs = zip(terms, curvatures, strict=True)
        v = curved.pull([t.function.response(c, t.matrix.matvec(v)) for t, c in pairs])
        size = float(np.linalg.norm(v))
        v /= size or 1.0
    return size
