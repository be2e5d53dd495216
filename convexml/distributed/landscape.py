"""Newton's method on a sample's Problem, with the loss of all other rows added by the workers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexml.distributed.subject import Rows, Solved, Subject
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

Loss = Callable[[Rows], Term]
"""The smooth loss of some rows as a function of θ, given with [X − anchor, 1] for X."""


class Expansion(NamedTuple):
    """A loss at a point, to second order."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


class OutOfPassesError(SolveError):
    """The passes over the data that a step was allowed have been used."""


def _added(parts: list[Expansion]) -> Expansion:
    return Expansion(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def _expansion(loss: Loss, anchor: np.ndarray, theta: np.ndarray, rows: Rows) -> Expansion:
    total, step = Expansion(0.0, 0.0, 0.0), max(2 * BLOCK // len(theta), 512)  # type: ignore[arg-type]
    for start in range(0, len(rows.s), step):
        some = rows.take(slice(start, start + step))
        A = np.ones((len(some.s), len(anchor) + 1))
        np.subtract(some.X, anchor, out=A[:, :-1])
        piece = SmoothObjective(Structure([loss(some._replace(X=A))], 0 * theta), [1.0])
        spot = piece.at(theta)
        total = _added([total, Expansion(spot.value, spot.gradient, piece.hessian(theta))])
    return total


class Whole(SmoothObjective):
    """The smooth terms of the Problem of a sample, plus `loss` of the rows outside that sample.

    Every point costs one pass, which gives the Hessian too: that is cheaper than another pass.
    """

    def __init__(self, subject: Subject, start: Solved) -> None:
        self.subject = subject
        self.problem, self.shown = subject.pose(subject.sample)
        self.compiled = CompiledProblem(self.problem, subject.tol)
        if (canonical := self.compiled.canonical) is None:
            raise ValueError(
                f"A distributed fit of this loss cannot take {self.compiled.unknown}. It takes the "
                "constraints that convexml's own solvers read."
            )
        self.canonical, structure = canonical, canonical.presolved.structure
        smooth = [term for term in structure.terms if term.function.smooth]
        super().__init__(structure.with_terms(smooth), [1.0] * len(smooth))
        pairs = zip(self.problem.variables(), start.compiled.problem.variables(), strict=True)
        z = canonical.point({ours.id: theirs.value for ours, theirs in pairs})
        self.descent = Descent(Model(structure, self.compiled.task), z)
        self.descent.feasible = True
        self.progress = Progress(self.compiled.task)
        origin = self._theta_of(0 * z, canonical.presolved.direction).ravel()
        columns = [self._theta_of(e, canonical.presolved.direction).ravel() for e in np.eye(len(z))]
        self._map = np.column_stack(columns) - origin[:, None]
        self._origin = self._theta_of(0 * z, canonical.presolved.invert)

    def _theta_of(self, z: np.ndarray, invert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        canonical, w = self.canonical, self.problem["w"]
        values = canonical.split(canonical.full(invert(z)))
        b = 0.0 if w.intercept is None else values[w.intercept.id]
        return self.subject.theta(values[w.id], b)

    def theta(self, z: np.ndarray) -> np.ndarray:
        """θ at a point of the Structure."""
        return self._origin + (self._map @ z).reshape(self._origin.shape)

    def descend(self, loss: Loss, enough: float, last_pass: int) -> bool:
        """Step until the gain left is `enough`, or up to that pass. Says whether it was."""
        self._loss, self._last_pass = loss, last_pass
        self._seen: dict[bytes, Expansion] = {}
        try:
            with np.errstate(all="ignore"):
                return self.descent.run(self, 1e-15, 200, self.progress, enough)
        except OutOfPassesError:
            return False

    def others(self, z: np.ndarray) -> Expansion:
        """The loss of the rows outside the sample, as a function of θ."""
        if (key := z.tobytes()) not in self._seen:
            if self.subject.data.passes >= self._last_pass:
                raise OutOfPassesError("Newton's method did not converge on the partitions.")
            work = partial(_expansion, self._loss, self.subject.anchor, self.theta(z).ravel())
            pairs: Any = zip(
                self.subject.reduce(work, _added), work(self.subject.sample), strict=True
            )
            self._seen = {key: Expansion(*(every - own for every, own in pairs))}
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
