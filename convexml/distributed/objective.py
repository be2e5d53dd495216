"""Newton's method on a sample's Problem, with the loss of all other rows added by the workers."""

from collections.abc import Callable
from functools import partial
from operator import sub
from typing import NamedTuple

import numpy as np

from convexml.distributed.fit import DistributedFit, Rows, Solved
from convexml.errors import SolveError
from convexml.functions.quadratic import Quadratic
from convexml.kernels import KernelMatrix
from convexml.linalg.curvature import Curvature
from convexml.linalg.operators import Matrix, Selection
from convexml.runtime.threads import BLOCK
from convexml.solvers.newton.descent import Descent
from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import Evaluation, SmoothObjective
from convexml.solvers.progress import Progress
from convexml.solving.compiled import CompiledProblem
from convexml.structure import Structure, Term


class Expansion(NamedTuple):
    """A loss at a point, to second order."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


class OutOfPassesError(SolveError):
    """The passes over the data that a step was allowed have been used."""


def _added(parts: list[Expansion]) -> Expansion:
    return Expansion._make(map(sum, zip(*parts, strict=True)))


def _expansion(
    loss: Callable[..., Term], anchor: np.ndarray, theta: np.ndarray, rows: Rows
) -> Expansion:
    """The loss of some rows at θ, in runs that stay in the cache."""
    total, step = list[Expansion](), max(2 * BLOCK // len(theta), 512)
    for start in range(0, len(rows.s), step):
        term = loss(rows.take(slice(start, start + step)).less(anchor))
        piece = SmoothObjective(Structure([term], 0 * theta), [1.0])
        found = piece.at(theta)
        total = [_added([*total, Expansion(found.value, found.gradient, piece.hessian(theta))])]
    return total[0]


class PartitionedObjective(SmoothObjective):
    """The smooth terms of the Problem of a sample, plus a loss of the rows outside that sample.

    Every point costs one pass, which gives the Hessian too: that is cheaper than another pass.
    """

    def __init__(self, fit: DistributedFit, start: Solved) -> None:
        self.fit = fit
        self.problem, self.shown = fit.pose(fit.sample)
        compiled, w = CompiledProblem(self.problem, fit.tol), self.problem["w"]
        if (canonical := compiled.canonical) is None or canonical.lowering:
            raise ValueError(
                "A distributed fit of this loss takes linear constraints and constant bounds on "
                "norms, but no other constraint and no integer variable."
            )
        presolved, structure = canonical.presolved, canonical.presolved.structure
        smooth = [term for term in structure.terms if term.function.smooth]
        super().__init__(structure.with_terms(smooth), [1.0] * len(smooth))
        pairs = zip(self.problem.variables(), start.compiled.problem.variables(), strict=True)
        z = canonical.point({ours.id: theirs.value for ours, theirs in pairs})
        self.descent = Descent(Model(structure, compiled.task), z)
        self.descent.feasible, self.progress = True, Progress(compiled.task)

        def theta_of(original: np.ndarray) -> np.ndarray:
            values = canonical.split(canonical.full(original))
            return fit.theta(values[w.id], 0.0 if w.intercept is None else values[w.intercept.id])

        columns = [theta_of(presolved.direction(e)) - theta_of(0 * z) for e in np.eye(len(z))]
        self._map = np.column_stack([column.ravel() for column in columns])
        self._origin = theta_of(presolved.invert(0 * z))

    def theta(self, z: np.ndarray) -> np.ndarray:
        """θ at a point of the Structure."""
        return self._origin + (self._map @ z).reshape(self._origin.shape)

    def descend(self, loss: Callable[..., Term], enough: float, last_pass: int) -> bool:
        """Step until the gain left is `enough`, or up to that pass. Says whether it was.

        `loss` gives the smooth Term in θ of any rows that are measured from the anchor.
        """
        self._loss, self._last_pass, self._seen = loss, last_pass, dict[bytes, Expansion]()
        try:
            with np.errstate(all="ignore"):
                return self.descent.run(self, 1e-15, 200, self.progress, enough)
        except OutOfPassesError:
            return False

    def others(self, z: np.ndarray) -> Expansion:
        """The loss of the rows outside the sample, as a function of θ."""
        if (key := z.tobytes()) not in self._seen:
            if self.fit.data.passes >= self._last_pass:
                raise OutOfPassesError("Newton's method did not converge on the partitions.")
            work = partial(_expansion, self._loss, self.fit.anchor, self.theta(z).ravel())
            every, own = self.fit.reduce(work, _added), work(self.fit.sample)
            self._seen = {key: Expansion._make(map(sub, every, own, strict=True))}
        return self._seen[key]

    def at(self, z: np.ndarray) -> Evaluation:
        own, rest = super().at(z), self.others(z)
        gradient = own.gradient + rest.gradient @ self._map
        return Evaluation(own.value + rest.value, own.size + abs(rest.value), gradient)

    def curved(self, z: np.ndarray) -> tuple[list[Matrix], list[Curvature]]:
        matrices, curvatures = super().curved(z)
        form = KernelMatrix("precomputed", self._map.T @ self.others(z).hessian @ self._map)
        identity = Selection(np.arange(len(z)), np.ones(len(z)), len(z))
        return [*matrices, identity], [*curvatures, Quadratic(form, 1.0).curvature(z)]
