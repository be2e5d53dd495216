"""A smooth loss with separable terms: Newton steps on a growing set of columns."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from convexml.linalg import storage
from convexml.linalg.curvature import Diagonal
from convexml.linalg.operators import Design, design
from convexml.solvers.coordinate.subproblem import (
    SMALL,
    GramSubproblem,
    QuadraticSubproblem,
    SparseSubproblem,
)
from convexml.solvers.progress import Progress
from convexml.solvers.separable import Separable
from convexml.structure import Structure, Term

_WIDEST_GRAM = 6000
_NEWTON_STEPS = 50
MOST_UNPENALISED = 10


class WorkingSet:
    """The `columns` that may move, with their part `B` of the data before its rows are scaled."""

    def __init__(self, term: Term) -> None:
        assert isinstance(term.matrix, Design)
        self.term, self.matrix = term, term.matrix
        self.columns, self.G = np.zeros(0, int), np.zeros((0, 0))
        self.B: storage.Storage = np.zeros((term.height, 0), order="F")
        self.blocks = self.matrix.blocks
        self.violation: np.ndarray | None = None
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
        local, start = self._local[columns], 0
        parts = [self.B[:, stays], np.zeros((self.term.height, np.count_nonzero(local < 0)))]
        for block in self.blocks:
            parts.append(
                block[:, local[(local >= start) & (local < start + block.shape[1])] - start]
            )
            start += block.shape[1]
        known = stays[stays < len(self.G)]
        self.G = self.G if len(known) == len(self.G) else self.G.take(known, 0).take(known, 1)
        self.columns = np.concatenate([self.columns[stays], columns])
        if self.matrix.is_sparse or len(self.columns) > _WIDEST_GRAM:
            self.B = sp.hstack([sp.csc_array(part) for part in parts], format="csc")
            self._squared = self.B.T.power(2)
        else:
            self.B = np.concatenate([part.T for part in parts]).T

    def subproblem(
        self, own: Separable, z: np.ndarray, gradient: np.ndarray
    ) -> QuadraticSubproblem:
        """The loss's quadratic model at `r`."""
        curvature = self.term.function.damped_curvature(self.r)
        assert isinstance(curvature, Diagonal)
        weights, B = curvature.weights * self.matrix.scale**2, self.B
        if storage.is_sparse(B) and B.shape[1] > SMALL:
            return SparseSubproblem(own, z, gradient, B, weights, self._squared @ weights)
        if not self.term.function.quadratic or storage.is_sparse(B):
            return GramSubproblem(own, z, gradient, storage.weighted_gram([B], weights))
        # The Gram matrix of a sum of squares never changes, so only its new rows are computed.
        old, count = len(self.G), B.shape[1]
        if count > old:
            G = np.empty((count, count))
            G[:old, :old], G[old:] = self.G, storage.product(B[:, old:].T * weights, B)
            G[:old, old:] = G[old:, :old].T
            self.G = G
        return GramSubproblem(own, z, gradient, self.G)

    def move_to(self, z: np.ndarray) -> None:
        """Set `r`, the `loss` and its multipliers `a`, where all other columns are zero."""
        self.r = self.matrix.scale * (self.B @ z) + self.term.offset
        self.loss, self.a = self.term.function.value_and_gradient(self.r)

    def descend(self, own: Separable, z: np.ndarray, aim: float, progress: Progress) -> np.ndarray:
        """Minimize over the working columns, until a step gains `aim` of the objective at most."""
        function, gain = self.term.function, np.inf
        for _ in range(_NEWTON_STEPS):
            gradient, penalty = self.B.T @ (self.matrix.scale * self.a), own.value(z)
            loss = self.loss
            size = abs(loss) + abs(penalty)
            # A model is not worth solving far more exactly than it fits the loss.
            share = min(1e-2, abs(gain) / size) if size else 0.0
            enough = aim if function.quadratic else max(aim, share**2)
            target = self.subproblem(own, z, gradient).minimize(0.1 * enough * size, progress)
            gain = penalty - own.value(target) - gradient @ (target - z)
            for length in 0.4 ** np.arange(40):
                trial = target if length == 1 else z + length * (target - z)
                self.move_to(trial)
                change = self.loss + own.value(trial) - loss - penalty
                if change <= 1e-14 * size - 1e-4 * length * gain:
                    break
            z = trial
            # After a full step on a model that was solved in full, what is left is far less.
            done = gain <= (aim**0.75 if enough == aim and length == 1 else aim) * size
            if function.quadratic or done or progress.out_of_time:
                break
        return z

    def level(self, own: Separable, z: np.ndarray) -> np.ndarray:
        """One Newton step on the few variables that have no term of their own, such as intercepts.

        Nothing can take up their gradient, so the certificate would pass over the data to mend it.
        """
        unpenalised = (
            (own.square == 0) & (own.left == own.right) & np.isinf([own.lower, own.upper]).all(0)
        )
        if self.term.function.quadratic and 0 < np.count_nonzero(unpenalised) <= MOST_UNPENALISED:
            A = storage.to_dense(self.B[:, unpenalised]) * self.matrix.scale[:, None]
            H = self.term.function.curvature(self.r).gram(
                design(A, A.shape[1]), np.arange(A.shape[1])
            )
            step = np.linalg.lstsq(H, -(self.a @ A + (own.slope + own.left)[unpenalised]))[0]
            z[unpenalised] += step
            self.r += A @ step
            self.loss, self.a = self.term.function.value_and_gradient(self.r)
        return z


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
    if len(z) <= SMALL:
        wanted[:], precision = True, aim
    work.become(wanted)
    work.move_to(z[work.columns])
    for _ in range(max_iter):
        if len(columns := work.columns):
            some = own.take(columns)
            z[columns] = work.descend(some, z[columns], precision, progress)
            if len(z) > SMALL:
                z[columns] = work.level(some, z[columns])
        loss, a = work.loss, work.a
        slope = -np.minimum(*own.slopes(z, work.matrix.rmatvec(a)))
        work.violation = violation = slope / structure.scales
        violators, penalty = int(np.count_nonzero(~wanted & (violation > 0))), own.value(z)
        # On large data the certificate's gap is of first order in what slope is left.
        gap = max(slope.max(), 0.0) * np.abs(z).sum() / (abs(loss) + abs(penalty) + 1e-300)
        progress.record(loss + penalty + structure.constant, gap)
        if precision == aim and not violators and gap > 0.3 * task.tol and aim > 1e-20:
            aim *= 1e-3
        elif (precision == aim and not violators) or progress.out_of_time:
            return z, a, not progress.out_of_time
        needed = (z != 0) | own.is_free(z)
        free = int(np.count_nonzero(needed))
        # The more columns want to come in, the less it pays to be exact without them.
        precision = (
            aim
            if violators <= 0.01 * free + 2
            else max(aim, 1e-4 * min(1, violators / (free + 1)) ** 2)
        )
        most_admitted = max(
            violators // 2 * work.matrix.is_sparse, int(0.6 * free), min(term.height // 3, 400), 100
        )
        # Columns that nearly want to move save a pass later. Near the end, none is dropped.
        stays = wanted & (precision == aim)
        work.become(
            wanted := _admit(needed, violation, min(most_admitted, 2 * violators + free // 8))
            | stays
        )
    return z, None, False


def _admit(wanted: np.ndarray, violation: np.ndarray, count: int | np.integer) -> np.ndarray:
    """Add to a mask that many of the other columns, those that are pushed hardest."""
    count = min(int(count), len(violation) - 1)
    wanted[np.argpartition(np.where(wanted, np.inf, -violation), count)[:count]] = True
    return wanted


def _same_loss(old: Term, new: Term) -> bool:
    assert isinstance(old.matrix, Design)
    assert isinstance(new.matrix, Design)
    left, right = old.matrix, new.matrix
    vectors = [(old.offset, new.offset), (left.scale, right.scale), (left.columns, right.columns)]
    return (
        left.blocks[0] is right.blocks[0]
        and old.function.same_as(new.function)
        and all(np.array_equal(*pair) for pair in vectors)
        and all(map(storage.equal, left.blocks, right.blocks))
    )
