"""Logistic and softmax regression on partitions.

A convex loss lies above its tangent. So the sample's Problem, plus the tangent of all other rows at
the answer, bounds the whole objective from below and meets it there, and so certifies it.
"""

from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np

from convexml.distributed.landscape import Whole
from convexml.distributed.subject import Rows, Solved, Subject, together
from convexml.errors import SolveError, UnboundedError
from convexml.expressions.leaves import Data
from convexml.functions.exponential import Logistic, LogSumExp
from convexml.linalg.operators import Design
from convexml.problem import Problem
from convexml.solvers.protocol import Answer, Task
from convexml.structure import Structure, Term

_MOST_PASSES = 100


def fit_likelihood(subject: Subject) -> Solved:
    """Newton's method from the sample's optimum, and the certificate of where it ends."""
    assert subject.choice.classes is not None
    count = len(subject.choice.classes)
    subject, start = _started(subject)
    whole = Whole(subject, start)
    # In units of one row's loss, since a rare column is a tiny share of the whole objective.
    enough = 1e-7 * float(np.median(subject.sample.s))
    if not whole.descend(partial(_loss, count), enough, _MOST_PASSES):
        raise SolveError(
            f"Newton's method did not converge in {subject.data.passes} passes over the data. If "
            "the classes are nearly separable, a smaller C helps."
        )
    model, z = whole.descent.model, whole.descent.z
    prices = dict(zip(model.terms, model.prices, strict=True))
    answer = whole.progress.answer(z, [prices.get(t) for t in model.structure.terms], True, False)
    solver = _Found(replace(answer, tied=model.tied), model.structure)
    solved = subject.settle(_with_tangent(whole, z), whole.shown, solver)
    if not solved.result.certificate.ok:
        raise SolveError(f"No certified answer was reached: {solved.result.certificate}.")
    return solved


def _loss(classes: int, rows: Rows) -> Term:
    (n, d), (A, y, s) = rows.X.shape, rows
    if classes == 2:
        return Term(Logistic(0 * s, s), Design([A], np.arange(d), 1.0 - 2 * y, d), np.zeros(n))
    tilt = -s[:, None] * (y[:, None] == np.arange(classes))
    columns = np.arange(d * classes).reshape(d, classes)
    matrix = Design([A], columns, np.ones(n * classes), columns.size)
    return Term(LogSumExp(s.repeat(classes), tilt.ravel(), classes), matrix, np.zeros(n * classes))


def _with_tangent(whole: Whole, z: np.ndarray) -> Problem:
    rest, theta, w = whole.others(z), whole.theta(z), whole.problem["w"]
    g = rest.gradient.reshape(theta.shape)
    slope = g[:-1] + np.multiply.outer(whole.subject.anchor, g[-1])
    tangent = cp.sum(cp.multiply(Data(slope, "g"), w)) + float(rest.value - np.sum(g * theta))
    if w.intercept is not None:
        tangent += cp.sum(cp.multiply(g[-1], w.intercept))
    return whole.problem.plus(tangent)


@dataclass
class _Found:
    """A solver whose work has been done on the partitions, and is now to be judged."""

    answer: Answer
    structure: Structure
    name: str = "newton"

    def refusal(self, task: Task) -> None:
        return None

    def solve(self, task: Task) -> Answer:
        assert task.structure is not None and self.answer.multipliers is not None
        prices = list(self.answer.multipliers)
        for k, (old, new) in enumerate(
            zip(self.structure.terms, task.structure.terms, strict=True)
        ):
            f, g = old.function.pieces, new.function.pieces
            # The reader may fold the tangent into an L1 penalty, which shifts its multipliers.
            if f and g and all(f.ends):
                prices[k] = prices[k] + g.lo - f.lo
        return replace(self.answer, multipliers=prices)


def _started(subject: Subject) -> tuple[Subject, Solved]:
    """The sample's optimum. While a plane separates it, the rows that cross that plane join it."""
    while True:
        try:
            return subject, subject.solve(subject.sample._replace(s=subject.standing))
        except UnboundedError as error:
            if "w" not in error.direction or subject.data.passes >= _MOST_PASSES:
                raise SolveError("It was not settled whether the classes are separable.") from error
            theta = subject.theta(error.direction["w"], error.direction.get("b", 0.0))
            count = len(subject.standing) // 2
            work = partial(_crossing, subject.anchor, theta, count)
            crossing = subject.reduce(work, lambda parts, work=work: work(together(parts)))  # type: ignore[misc]
            # The sample's own rows were checked, and can seem to cross only by rounding.
            known = {row.tobytes() for row in np.column_stack(subject.sample)}
            new = [row.tobytes() not in known for row in np.column_stack(crossing)]
            if not any(new):
                error.add_note("Every partition was checked. Counts of rows are of a sample.")
                raise
        sample = together([subject.sample, crossing.take(np.array(new))])
        standing = np.concatenate([subject.standing, sample.s[len(subject.standing) :]])
        subject = replace(subject, sample=sample, standing=standing)


def _crossing(anchor: np.ndarray, theta: np.ndarray, count: int, rows: Rows) -> Rows:
    """At most `count` rows whose loss grows along the direction θ, the fastest first."""
    D = rows.X - anchor
    scores = D @ theta[:-1] + theta[-1]
    scores = np.column_stack([0 * scores, scores]) if theta.ndim == 1 else scores
    behind = scores.max(axis=1) - scores[np.arange(len(D)), rows.y]
    size = np.abs(D, out=D) @ np.abs(theta[:-1]) + np.abs(theta[-1])
    wrong = np.flatnonzero(behind > 1e-9 * (size if size.ndim == 1 else size.max(axis=1)))
    return rows.take(wrong[np.argsort(-behind[wrong], kind="stable")[:count]])
