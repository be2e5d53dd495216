"""Logistic and softmax regression on partitions.

A convex loss lies above its tangent. So the sample's Problem, plus the tangent of all other rows at
the answer, bounds the whole objective from below and meets it there, and so certifies it.
"""

from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np

from convexml.distributed.fit import DistributedFit, Rows, Solved
from convexml.distributed.objective import PartitionedObjective
from convexml.distributed.partitions import together
from convexml.errors import SolveError, UnboundedError
from convexml.expressions.leaves import Data
from convexml.functions.exponential import Logistic, LogSumExp
from convexml.problem import Problem
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.screening import nearest
from convexml.structure import Term

_MOST_PASSES = 100


def fit_likelihood(fit: DistributedFit) -> Solved:
    """Newton's method from the sample's optimum, and the certificate of where it ends."""
    assert fit.choice.classes is not None
    loss = partial(_loss, len(fit.choice.classes))
    objective = PartitionedObjective(*_started(fit))
    # In units of one row's loss, since a rare column is a tiny share of the whole objective.
    enough = 1e-7 * float(np.median(objective.fit.sample.s))
    if not objective.descend(loss, enough, _MOST_PASSES):
        raise SolveError(
            f"Newton's method did not converge in {fit.data.passes} passes over the data. If "
            "the classes are nearly separable, a smaller C helps."
        )
    z, tied = objective.descent.z, objective.descent.model.tied
    solver = _GivenAnswer(replace(objective.progress.answer(z, None, True, False), tied=tied))
    solved = fit.solve_problem(_with_tangent(objective, z), objective.shown, solver)
    if not solved.result.certificate.ok:
        raise SolveError(f"No certified answer was reached: {solved.result.certificate}.")
    return solved


def _loss(classes: int, rows: Rows) -> Term:
    y, s = rows.y, rows.s
    if classes == 2:
        return Term(Logistic(0 * s, s), rows.scores(1.0 - 2 * y), 0 * s)
    tilt = np.ravel(-s[:, None] * (y[:, None] == np.arange(classes)))
    matrix = rows.scores(np.ones(len(tilt)), classes)
    return Term(LogSumExp(s.repeat(classes), tilt, classes), matrix, np.zeros(len(tilt)))


def _with_tangent(objective: PartitionedObjective, z: np.ndarray) -> Problem:
    rest, theta, w = objective.others(z), objective.theta(z), objective.problem["w"]
    g = rest.gradient.reshape(theta.shape)
    slope = g[:-1] + np.multiply.outer(objective.fit.anchor, g[-1])
    tangent = cp.sum(cp.multiply(Data(slope, "g"), w)) + float(rest.value - np.sum(g * theta))
    if w.intercept is not None:
        tangent += cp.sum(cp.multiply(g[-1], w.intercept))
    return objective.problem.plus(tangent)


@dataclass
class _GivenAnswer:
    """A solver whose work has been done on the partitions, and is now to be verified."""

    answer: Answer
    name: str = "newton"

    def refusal(self, task: Task) -> None:
        return None

    def solve(self, task: Task) -> Answer:
        return self.answer


def _started(fit: DistributedFit) -> tuple[DistributedFit, Solved]:
    """The sample's optimum. While a plane separates it, the rows that cross that plane join it."""
    while True:
        try:
            return fit, fit.solve(fit.sample._replace(s=fit.standing))
        except UnboundedError as error:
            if "w" not in error.direction or fit.data.passes >= _MOST_PASSES:
                raise SolveError("It was not settled whether the classes are separable.") from error
            theta = fit.theta(error.direction["w"], error.direction.get("b", 0.0))
            if not len((new := _crossing(fit, theta)).s):
                error.add_note("Every partition was checked. Counts of rows are of a sample.")
                raise
        sample = Rows(*together([fit.sample, new]))
        fit = replace(fit, sample=sample, standing=np.concatenate([fit.standing, new.s]))


def _crossing(fit: DistributedFit, theta: np.ndarray) -> Rows:
    """One pass: rows outside the sample whose loss grows fastest along the direction θ."""
    anchor, count = fit.anchor, len(fit.standing) // 2
    theta = np.column_stack([0 * theta, theta]) if theta.ndim == 1 else theta

    def worst(rows: Rows) -> Rows:
        D = rows.X - anchor
        scores = D @ theta[:-1] + theta[-1]
        lead = scores[np.arange(len(D)), rows.y] - scores.max(axis=1)
        size = np.abs(D, out=D) @ np.abs(theta[:-1]) + np.abs(theta[-1])
        wrong = np.flatnonzero(lead < -1e-9 * size.max(axis=1))
        return rows.take(wrong[nearest(lead[wrong], count)])

    found = fit.reduce(worst, lambda parts: worst(Rows(*together(parts))))
    # The sample's own rows were checked, and can seem to cross only by roundoff.
    known = {row.tobytes() for row in np.column_stack(fit.sample)}
    return found.take([row.tobytes() not in known for row in np.column_stack(found)])
