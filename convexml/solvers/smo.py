"""A quadratic form over a box with one equation, by sequential minimal optimisation."""

import numpy as np

from convexml.errors import SolveError
from convexml.linalg.operators import Selection
from convexml.runtime.jit import Compiled
from convexml.solvers.base import StructureSolver
from convexml.solvers.coordinate.subproblem import Subproblem
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.separable import Separable, is_separable
from convexml.structure import Structure, Term

_NEWCOMERS = 1024
_LARGEST_BLOCK = 4096
_SMALL = 100
_POLISHED = 400
"""With more free variables than this, a few more pairs cost less than polish."""


@Compiled
def move_pairs(
    Q: np.ndarray,
    g: np.ndarray,
    x: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    enough: float,
    steps: int,
) -> None:
    """Minimize gᵀΔ + ½ΔᵀQΔ with ΣΔ = 0, by moving the pair that gains most to second order."""
    count = len(x)
    diagonal = np.diag(Q).copy()
    no_rise, no_fall = np.where(x < upper, 0.0, np.inf), np.where(x > lower, 0.0, np.inf)
    gains = np.empty(count)
    for _ in range(steps):
        i, least = 0, np.inf
        for k in range(count):
            if g[k] + no_rise[k] < least:
                i, least = k, g[k] + no_rise[k]
        row, steep = Q[i], 0
        for k in range(count):
            slope = max(g[k] - no_fall[k] - least, 0.0)
            steep += int(slope > enough)
            curvature = max(diagonal[i] + diagonal[k] - 2 * row[k], 1e-12 * diagonal[i] + 1e-300)
            gains[k] = slope * slope / curvature
        if steep == 0:
            return
        j = int(np.argmax(gains))
        rise, fall = upper[i] - x[i], x[j] - lower[j]
        move = min(gains[j] / (g[j] - least), rise, fall)
        x[i] = upper[i] if move == rise else x[i] + move
        x[j] = lower[j] if move == fall else x[j] - move
        for k in (i, j):
            no_rise[k] = 0.0 if x[k] < upper[k] else np.inf
            no_fall[k] = 0.0 if x[k] > lower[k] else np.inf
        other = Q[j]
        for k in range(count):
            g[k] += move * (row[k] - other[k])


class SMO(StructureSolver):
    """Solves on a block of the free variables and the worst violators, round after round.

    The matrix is only ever built a block at a time. Options: `max_iter`.
    """

    name = "smo"

    def unfit(self, structure: Structure) -> str | None:
        if _parts(structure) is None:
            return "it needs one quadratic form, bounds, and at most one equation in all variables"
        return None

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        max_iter, parts = self.options(task, max_iter=1000)["max_iter"], _parts(structure)
        assert parts is not None
        box, solved = _Box(structure, *parts, task.start), False
        for _ in range(max_iter):
            value, gap = box.assess()
            progress.record(value, gap)
            if (solved := gap <= 1e-2 * task.tol) or progress.out_of_time or not np.isfinite(value):
                break
            box.improve(1e-2 * task.tol, progress)
        a = [np.array([-box.threshold]) if t is parts[1] else None for t in structure.terms]
        polish = int(box.own.is_free(box.x).sum()) <= _POLISHED
        return progress.answer(box.z, a, solved, polish)


def _parts(structure: Structure) -> tuple[Term, Term | None] | None:
    """The quadratic form and the equation, if the structure is of that shape."""
    coupled = [term for term in structure.terms if not is_separable(term)]
    forms = [term for term in coupled if term.function.quadratic and not term.function.separable]
    others = [term for term in coupled if term not in forms]
    if len(forms) != 1 or len(others) > 1 or not isinstance(matrix := forms[0].matrix, Selection):
        return None
    whole = np.array_equal(matrix.columns, np.arange(structure.width)) and matrix.scale.all()
    if not whole or any(is_separable(t) and not t.function.constraint for t in structure.terms):
        return None
    if not others:
        return forms[0], None
    (row,) = others
    one_equation = row.height == 1 and row.function.equality
    return (forms[0], row) if one_equation and row.matrix.rmatvec(np.ones(1)).all() else None


class _Box:
    """The problem in x = e ∘ z, where the equation eᵀz + c = 0 becomes Σx = −c."""

    def __init__(
        self, structure: Structure, form: Term, equation: Term | None, start: np.ndarray | None
    ) -> None:
        self.structure, self.form, self.paired = structure, form, equation is not None
        self.e = equation.matrix.rmatvec(np.ones(1)) if equation else np.ones(structure.width)
        self.random, own = np.random.default_rng(0), Separable.of(structure)
        self.bounds = own.lower, own.upper
        lower, upper = np.sort(np.array(self.bounds) * self.e, axis=0)
        self.own = own._replace(lower=lower, upper=upper, slope=own.slope / self.e)
        self.x = self.own.clip(np.zeros(structure.width) if start is None else start * self.e)
        if equation is not None:
            self._balance(-equation.offset[0] - self.x.sum())

    def _balance(self, missing: float) -> None:
        """Meet the equation, by moving as few variables as can be."""
        distance = self.own.upper - self.x if missing > 0 else self.x - self.own.lower
        distance = np.minimum(distance, abs(missing))
        if distance.sum() < abs(missing) * (1 - 1e-12) or (self.own.lower > self.own.upper).any():
            raise SolveError("the bounds and the equation cannot all hold")
        taken = np.clip(abs(missing) - (np.cumsum(distance) - distance), 0, distance)
        self.x = self.own.clip(self.x + np.sign(missing) * taken)

    @property
    def z(self) -> np.ndarray:
        """The point in the structure's variables."""
        return np.clip(self.x / self.e, *self.bounds) + 0.0

    def assess(self) -> tuple[float, float]:
        """The objective and the relative gap, with the gradient and the equation's multiplier."""
        z, x, own = self.z, self.x, self.own
        r = self.form.residual(z)
        gradient = self.form.function.as_gradient(r)
        value, self.size = self.structure.total(z, [0.5 * float(r @ gradient)])
        self.g = g = self.form.matrix.rmatvec(gradient) / self.e + own.slope
        self.threshold = 0.0
        if self.paired:
            free = own.is_free(x)
            ends = [g[x < own.upper].min(initial=np.inf), g[x > own.lower].max(initial=-np.inf)]
            finite = [end for end in ends if np.isfinite(end)] or [0.0]
            self.threshold = float(np.median(g[free] if free.any() else finite))
        self.typical = np.abs(x).max() or 1.0
        distance = np.where(g < self.threshold, own.upper - x, x - own.lower)
        gap = np.abs(g - self.threshold) @ np.where(np.isinf(distance), self.typical, distance)
        return value, gap / self.size if self.size else float(gap > 0)

    def improve(self, aim: float, progress: Progress) -> None:
        """Solve on one block, as exactly as the variables outside it warrant."""
        x, own, slope = self.x, self.own, self.g - self.threshold
        free = own.is_free(x)
        rising = np.where(x < own.upper, -slope, -np.inf)
        falling = np.where(x > own.lower, slope, -np.inf)
        chosen = np.zeros(len(x), bool)
        chosen[_largest(np.where(free, np.abs(slope), -np.inf), _LARGEST_BLOCK - _NEWCOMERS)] = True
        for side in (rising, falling):
            # The very worst violators lie together and overshoot. A spread of them does more.
            spread = np.where(side > 0, side * self.random.random(len(x)) ** 8, side)
            chosen[_largest(np.where(chosen, -np.inf, spread), _NEWCOMERS // 2)] = True
        block, worst = np.flatnonzero(chosen), np.maximum(rising, falling).max()
        if not len(block):
            return
        final = 0.5 * aim * self.size / (self.typical * max(1, int(free.sum())))
        outside = np.maximum(rising, falling)[~chosen].max(initial=0.0)
        enough = max(final, (0.02 if outside > 0 else 1e-3) * worst, 0.3 * outside)
        Q = self.form.function.curvature(x).gram(self.form.matrix, block)
        Q *= 1 / self.e[block]
        Q *= 1 / self.e[block, None]
        part, g, local = own.take(block), self.g[block], x[block]
        if self.paired:
            small = len(block) <= _SMALL
            steps = min(100 * len(block), int(2e8 / len(block)))
            move_pairs.unless(small)(Q, g, local, part.lower, part.upper, enough, steps)
        else:
            gain = enough**2 / max(Q.diagonal().max(), 1e-300)
            local = Subproblem(part, local, g - part.slope, Q).minimize(gain, progress)
        x[block] = local


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """Where the largest scores are, leaving out those of −∞."""
    able = np.flatnonzero(scores > -np.inf)
    return able[np.argpartition(scores[able], -count)[-count:]] if count < len(able) else able
