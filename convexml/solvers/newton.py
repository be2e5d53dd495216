"""Smooth losses, with any penalties and constraints, by Newton's method."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexml.certificate.bound import prove
from convexml.kernels import KernelMatrix
from convexml.solvers.interior import follow_path
from convexml.solvers.polishing import Settled, settle
from convexml.solvers.progress import Progress, options_of
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.refusals import unfactorable, unreadable
from convexml.structure import Design, Selection, Structure, Term
from convexml.structure.curvature import Curvature
from convexml.structure.functions import Quadratic
from convexml.systems import system
from convexml.systems.dense import DenseSystem

_WIDEST_MODEL = 3000


class Newton:
    """Each step minimizes the smooth terms' quadratic model plus all the other terms.

    Options: `max_iter`.
    """

    name = "newton"

    def refusal(self, task: Task) -> str | None:
        """It takes a Structure whose loss is smooth."""
        structure = task.structure
        if structure is None:
            return unreadable()
        data = [term for term in structure.terms if not term.function.constraint]
        kinked = [t for t in data if not t.function.smooth and isinstance(t.matrix, Design)]
        if kinked or not any(term.function.smooth for term in data):
            found = kinked[0].function.name if kinked else "none"
            return f"it needs a smooth loss, and this has {found}"
        plain = all(t.function.smooth or t.function.quadratic for t in structure.terms)
        if not plain and structure.width > _WIDEST_MODEL:
            return f"with kinks or inequalities it takes at most {_WIDEST_MODEL:,} variables"
        return unfactorable(structure)

    def solve(self, task: Task) -> Answer:
        """Take damped Newton steps."""
        assert task.structure is not None
        options, progress = options_of(task, self.name, max_iter=200), Progress(task)
        z = np.zeros(task.structure.width) if task.start is None else task.start
        with np.errstate(all="ignore"):
            return _Descent(task.structure, progress).run(z, options["max_iter"])


class _Descent:
    def __init__(self, structure: Structure, progress: Progress) -> None:
        self.structure, self.progress = structure, progress
        self.smooth = structure.with_terms([t for t in structure.terms if t.function.smooth])
        self.rest = [term for term in structure.terms if not term.function.smooth]
        self.prices = [np.zeros(term.height) for term in self.rest]

    def run(self, z: np.ndarray, max_iter: int) -> Answer:
        smooth, feasible, solved = (
            self.smooth,
            not any(t.function.constraint for t in self.rest),
            False,
        )
        residuals = smooth.residuals(z)
        value, first = smooth.measure(z, residuals)
        for _ in range(max_iter):
            gradient = smooth.pull(smooth.gradients(residuals))
            curvatures = [
                t.function.cautious(r) for t, r in zip(smooth.terms, residuals, strict=True)
            ]
            if (target := self._minimum_of_model(z, gradient, curvatures)) is None:
                break
            step, kinked = target - z, self._kinked(z)
            gain = kinked - self._kinked(target) - gradient @ step
            for length in 0.4 ** np.arange(50):
                trial = target if length == 1 else z + length * step
                residuals = smooth.residuals(trial)
                new, size = smooth.measure(trial, residuals)
                change = new + self._kinked(trial) - value - kinked
                if not feasible or change <= -1e-4 * length * gain + 1e-14 * size:
                    break
            else:
                break
            z, value, size = trial, new, size + kinked
            self.progress.record(value + self._kinked(z), abs(gain) / (size + 1e-300))
            solved = feasible and (gain <= 1e-13 * size or size <= 1e-20 * first)
            if solved or self.progress.out_of_time:
                break
            feasible = True
        found = dict(zip(smooth.terms, smooth.gradients(smooth.residuals(z)), strict=True))
        found |= zip(self.rest, self.prices, strict=True)
        return self.progress.answer(z, [found[term] for term in self.structure.terms], solved)

    def _kinked(self, z: np.ndarray) -> float:
        return sum(term.function.value(term.residual(z)) for term in self.rest)

    def _minimum_of_model(
        self, z: np.ndarray, gradient: np.ndarray, curvatures: list[Curvature]
    ) -> np.ndarray | None:
        matrices, width = [term.matrix for term in self.smooth.terms], len(z)
        if all(term.function.quadratic for term in self.rest):
            held = [term.matrix for term in self.rest]
            misfit = np.concatenate([[], *(term.residual(z) for term in self.rest)])
            step, y = (
                system(matrices, curvatures, held, width).factor(curvatures).solve(gradient, misfit)
            )
            self.prices = np.split(y, np.cumsum([term.height for term in self.rest]))[:-1]
            return z + step
        H = DenseSystem(matrices, [], np.arange(width), width).hessian(curvatures)
        identity = Selection(np.arange(width), np.ones(width), width)
        bowl = Term(Quadratic(KernelMatrix("precomputed", H), 1.0), identity, -z)
        model = Structure([bowl, *self.rest], gradient, -float(gradient @ z))
        model.constant += self.smooth.value(z)
        model.scales, model.natural_size = self.structure.scales, self.structure.natural_size
        # The last step's active set is nearly always right again.
        found = settle(model, z, [0 * z, *self.prices], rounds=6)
        if found is None or not prove(model, found.z, found.multipliers, 1e-9).certificate.ok:
            quiet = Progress(replace(self.progress.task, verbose=False))
            rough = follow_path(model, 1e-11, quiet)
            if rough.claim != "solved" or rough.z is None or rough.multipliers is None:
                return None
            found = settle(model, rough.z, rough.multipliers)
            found = found or Settled(rough.z, rough.multipliers, unique=False)
        self.prices = found.multipliers[1:]
        return found.z
