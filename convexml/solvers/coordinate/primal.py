"""A smooth loss with separable terms: Newton steps on a growing set of columns."""

import numpy as np
import scipy.sparse as sp

from convexml.linalg import storage
from convexml.linalg.curvature import Diagonal
from convexml.linalg.operators import Design, spans
from convexml.solvers.coordinate.subproblem import FEW_VARIABLES, SparseSubproblem, Subproblem
from convexml.solvers.newton.descent import Descent
from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import Evaluation, SmoothObjective
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Task
from convexml.solvers.separable import Separable
from convexml.structure import Structure, Term

_WIDEST_GRAM = 6000
_NEWTON_STEPS = 50


class WorkingSet(SmoothObjective):
    """The loss as a function of the `columns` that may move, where all the others are zero.

    `B` is their part of the data, before its rows are scaled.
    """

    def __init__(self, term: Term) -> None:
        assert isinstance(term.matrix, Design)
        self.term, self.matrix = term, term.matrix
        self.columns, self.G = np.zeros(0, int), np.zeros((0, 0))
        self.B: storage.Storage = np.zeros((term.height, 0), order="F")
        self.blocks = self.matrix.blocks
        self.violation: np.ndarray | None = None
        self.known: tuple[np.ndarray, Evaluation] | None = None
        if self.matrix.is_sparse:
            self.blocks = [sp.csc_array(block) for block in self.blocks]
        self._local = np.full(self.matrix.width, -1)
        self._local[self.matrix.columns] = np.arange(len(self.matrix.columns))

    def become(self, wanted: np.ndarray) -> None:
        """Hold the columns of a mask, reusing those that are already here."""
        stays, fresh = np.flatnonzero(wanted[self.columns]), wanted.copy()
        fresh[self.columns] = False
        columns = np.flatnonzero(fresh)
        if not len(columns) and len(stays) == len(self.columns):
            return
        columns = columns[np.argsort(self._local[columns])]
        local = self._local[columns]
        parts = [self.B[:, stays], np.zeros((self.term.height, np.count_nonzero(local < 0)))]
        for block, span in zip(self.blocks, spans([b.shape[1] for b in self.blocks]), strict=True):
            parts.append(block[:, local[(local >= span.start) & (local < span.stop)] - span.start])
        known = stays[stays < len(self.G)]
        self.G = self.G if len(known) == len(self.G) else self.G.take(known, 0).take(known, 1)
        self.columns = np.concatenate([self.columns[stays], columns])
        if self.matrix.is_sparse or len(self.columns) > _WIDEST_GRAM:
            self.B = sp.hstack([sp.csc_array(part) for part in parts], format="csc")
            self._squared = self.B.T.power(2)
        else:
            self.B = np.concatenate([part.T for part in parts]).T

    def subproblem(self, own: Separable, z: np.ndarray, gradient: np.ndarray) -> Subproblem:
        """The loss's quadratic model at z, which is the last point evaluated."""
        curvature = self.term.function.damped_curvature(self.r)
        assert isinstance(curvature, Diagonal)
        weights, B = curvature.weights * self.matrix.scale**2, self.B
        if storage.is_sparse(B) and B.shape[1] > FEW_VARIABLES:
            return SparseSubproblem(own, z, gradient, B, weights, self._squared @ weights)
        if not self.term.function.quadratic or storage.is_sparse(B):
            return Subproblem(own, z, gradient, storage.weighted_gram([B], weights))
        # The Gram matrix of a sum of squares never changes, so only its new rows are computed.
        old, count = len(self.G), B.shape[1]
        if count > old:
            G = np.empty((count, count))
            G[:old, :old], G[old:] = self.G, storage.product(B[:, old:].T * weights, B)
            G[:old, old:] = G[old:, :old].T
            self.G = G
        return Subproblem(own, z, gradient, self.G)

    def at(self, z: np.ndarray) -> Evaluation:
        """This sets the residual `r` and the multipliers `a`, unless z is the point `known`."""
        if self.known is None or self.known[0] is not z:
            self.r = self.matrix.scale * (self.B @ z) + self.term.offset
            loss, self.a = self.term.function.value_and_gradient(self.r)
            self.known = z, Evaluation(loss, abs(loss), self.B.T @ (self.matrix.scale * self.a))
        return self.known[1]


class _SeparableModel(Model):
    """Newton's model on a working set, minimised by sweeps until `aim` of the objective is left."""

    def __init__(self, work: WorkingSet, own: Separable, aim: float, task: Task) -> None:
        self.work, self.own, self.aim, self.progress = work, own, aim, Progress(task, quiet=True)
        self.terms, self.H = [], None
        self._exact: np.ndarray | None = None

    def value(self, z: np.ndarray) -> float:
        return self.own.value(z)

    def minimum(self, _: SmoothObjective, z: np.ndarray, here: Evaluation) -> np.ndarray | None:
        gained = self.progress.steps[-1].gap if self.progress.steps else np.inf
        # After a full step on a model that was solved in full, what is left is far less.
        if gained <= (self.aim**0.75 if z is self._exact else self.aim):
            return None
        # A model is not worth solving far more exactly than it fits the loss.
        share = max(self.aim, 0.0 if self.work.term.function.quadratic else min(1e-2, gained) ** 2)
        enough = 0.1 * share * (here.size + abs(self.value(z)))
        target = self.work.subproblem(self.own, z, here.gradient).minimize(enough, self.progress)
        self._exact = target if share == self.aim else None
        return target


def descend_columns(
    structure: Structure, term: Term, aim: float, max_iter: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The minimiser, the loss's multipliers, and whether they were reached."""
    own, task = Separable.of(structure), progress.task
    z = own.clip(np.zeros(structure.width) if task.start is None else task.start)
    # Along a path the data stays the same, and so may the columns and their Gram matrix.
    work = task.memory.get("working set")
    if work is None or not _same_loss(work.term, term):
        work = task.memory["working set"] = WorkingSet(term)
    assert isinstance(term.matrix, Design)
    work.matrix = term.matrix
    wanted, precision = (z != 0) | own.is_free(z), aim if task.start is not None else 1e-4
    if work.violation is not None:
        # The columns that came nearest to moving last time are the likeliest to move now.
        _admit(wanted, work.violation, np.count_nonzero(wanted) // 4 + 20)
    if len(z) <= FEW_VARIABLES:
        wanted[:], precision = True, aim
    work.become(wanted)
    local = z[work.columns]
    for _ in range(max_iter):
        model = _SeparableModel(work, own.take(work.columns), precision, task)
        descent = Descent(model, local)
        if len(work.columns):
            descent.run(work, 0.0, 1 if term.function.quadratic else _NEWTON_STEPS, model.progress)
        z[work.columns], here = descent.z, work.at(descent.z)
        gradient = work.matrix.rmatvec(work.a)
        slope = -np.minimum(*own.slopes(z, gradient))
        work.violation, penalty = slope / structure.scales, own.value(z)
        violators = int(np.count_nonzero(~wanted & (slope > 0)))
        # On large data the certificate's gap is of first order in what slope is left.
        gap = max(slope.max(), 0.0) * np.abs(z).sum() / (here.size + abs(penalty) + 1e-300)
        progress.record(here.value + penalty + structure.constant, gap)
        if precision == aim and not violators and gap > 0.3 * task.tol and aim > 1e-20:
            aim *= 1e-3
        elif (precision == aim and not violators) or progress.out_of_time:
            return z, work.a, not progress.out_of_time
        needed = (z != 0) | own.is_free(z)
        free = int(np.count_nonzero(needed))
        # The more columns want to come in, the less it pays to be exact without them.
        rough = 1e-4 * min(1, violators / (free + 1)) ** 2
        precision = aim if violators <= 0.01 * free + 2 else max(aim, rough)
        least = violators // 2 if work.matrix.is_sparse else 0
        most = max(least, int(0.6 * free), min(term.height // 3, 400), 100)
        # Columns that nearly want to move save a pass later. Near the end, none is dropped.
        stays = wanted & (precision == aim)
        wanted = _admit(needed, work.violation, min(most, 2 * violators + free // 8)) | stays
        work.become(wanted)
        local = z[work.columns]
        work.known = local, here._replace(gradient=gradient[work.columns])
    return z, None, False


def _admit(wanted: np.ndarray, violation: np.ndarray, count: int | np.integer) -> np.ndarray:
    """Add to a mask that many of the other columns, those of the largest violation."""
    count = min(int(count), len(violation) - 1)
    wanted[np.argpartition(np.where(wanted, np.inf, -violation), count)[:count]] = True
    return wanted


def _same_loss(old: Term, new: Term) -> bool:
    left, right = old.matrix, new.matrix
    assert isinstance(left, Design) and isinstance(right, Design)
    vectors = [(old.offset, new.offset), (left.scale, right.scale), (left.columns, right.columns)]
    return (
        left.blocks[0] is right.blocks[0]
        and len(left.blocks) == len(right.blocks)
        and old.function.same_as(new.function)
        and all(np.array_equal(*pair) for pair in vectors)
        and all(map(storage.equal, left.blocks, right.blocks, strict=True))
    )
