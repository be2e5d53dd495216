"""A point with its certificate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Bracket
from convexml.expressions import nodes
from convexml.solvers.protocol import Answer


@dataclass
class Candidate:
    """A judged point: variables and multipliers by id, the objective, and the certificate.

    Where there is a Structure, `z` is the point in its prepared form and `bracket` certifies that.
    `step` is the answer of the solve around an earlier point, if that is what found this one.
    """

    values: dict[int, np.ndarray]
    duals: dict[int, Any]
    value: float
    certificate: Certificate
    z: np.ndarray | None = None
    bracket: Bracket | None = None
    step: Answer | None = None

    @property
    def error(self) -> float:
        """What ranks the points that fail."""
        return self.certificate.worst if self.bracket is None else self.bracket.error


def objective_at(problem: cp.Problem, values: Mapping[int, Any]) -> float:
    """cvxpy's own value of the objective."""
    with np.errstate(all="ignore"):
        return float(np.sum(nodes.evaluate(problem.objective.expr, values)))


@dataclass
class Outcome:
    """What a solver said, and what we made of it."""

    solver: str
    answer: Answer
    candidate: Candidate
