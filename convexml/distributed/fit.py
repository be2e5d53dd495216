"""One linear model that is fitted to rows in partitions: its rows, its sample and its Problem."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.distributed.partitions import Block, Partitions
from convexml.linalg.operators import Design
from convexml.problem import Problem
from convexml.result import Result
from convexml.solving.compiled import CompiledProblem
from convexml.solving.verbs import solve_compiled


class Rows(NamedTuple):
    """Rows with their weights s. y holds targets, or positions among the model's classes."""

    X: np.ndarray
    y: np.ndarray
    s: np.ndarray

    def take(self, rows: Any) -> Rows:
        """Some of them."""
        return Rows(self.X[rows], self.y[rows], self.s[rows])

    def less(self, anchor: np.ndarray) -> Rows:
        """The rows, measured from the anchor."""
        return self._replace(X=self.X - anchor)

    def scores(self, factor: np.ndarray, copies: int = 1) -> Design:
        """The map θ ↦ factor ∘ [X, 1]θ, where θ has that many columns."""
        width = (self.X.shape[1] + 1) * copies
        columns = np.arange(width) if copies == 1 else np.arange(width).reshape(-1, copies)
        return Design([self.X, np.ones((len(self.s), 1))], columns, factor, width)


@dataclass(frozen=True, eq=False)
class Choice:
    """What a model takes of the data: one column of y, or some classes with their weights."""

    output: int = 0
    classes: list[Any] | None = None
    factors: np.ndarray | None = None

    def of(self, block: Block) -> Rows:
        """Those rows of a partition."""
        if self.classes is None:
            return Rows(block.X, block.y[:, self.output], block.s)
        assert block.labels is not None and self.factors is not None
        place = {label: k for k, label in enumerate(self.classes)}
        y = np.array([place.get(label, -1) for label in block.labels])[block.y]
        rows = Rows(block.X, y, block.s * self.factors[y])
        return rows if y.min() >= 0 else rows.take(y >= 0)


class Solved(NamedTuple):
    """A solved small Problem, and those of its constraints that a summary lists."""

    compiled: CompiledProblem
    result: Result
    shown: list[cp.Constraint]


@dataclass(eq=False)
class DistributedFit:
    """A model to fit.

    Attributes:
        sample, standing: the sampled rows, and the weights with which they stand for all.
        pose: gives the Problem of any rows, with the penalty of the whole, and what to report.
        anchor: the x from which rows are measured, so that large offsets lose no digits.
    """

    data: Partitions
    choice: Choice
    sample: Rows
    standing: np.ndarray
    pose: Callable[[Rows], tuple[Problem, list[cp.Constraint]]]
    anchor: np.ndarray
    solver: Any
    tol: float

    @property
    def is_whole(self) -> bool:
        """Whether there are so few rows that the sample holds them all."""
        return np.array_equal(self.sample.s, self.standing)

    def reduce(self, work: Callable[[Rows], Any], merge: Callable[[list[Any]], Any]) -> Any:
        """One pass over the model's rows."""
        chosen = self.choice.of  # The workers must not be sent the whole fit.
        return self.data.reduce(lambda b: work(rows) if len((rows := chosen(b)).s) else None, merge)

    def solve(self, rows: Rows) -> Solved:
        """The optimum for these rows."""
        return self.solve_problem(*self.pose(rows), self.solver)

    def solve_problem(self, problem: Problem, shown: list[cp.Constraint], solver: Any) -> Solved:
        """The optimum of a small Problem."""
        began, compiled = time.perf_counter(), CompiledProblem(problem, self.tol)
        # The rows that decide the answer are a small share of this objective, so aim lower.
        task = replace(compiled.task, tol=1e-3 * self.tol) if solver == "auto" else compiled.task
        return Solved(compiled, solve_compiled(compiled, solver, task, False, began), shown)

    def theta(self, w: Any, b: Any) -> np.ndarray:
        """θ, with which the scores are [x − anchor, 1]θ."""
        return np.concatenate([w, np.asarray(b + self.anchor @ w)[None]])

    def theta_of(self, solved: Solved) -> np.ndarray:
        """θ of a solved Problem."""
        return self.theta(solved.result.model.coef, solved.result.model.intercept)
