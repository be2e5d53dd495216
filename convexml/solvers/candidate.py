"""A point with its certificate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Proof
from convexml.expressions import nodes
from convexml.solvers.protocol import Answer


@dataclass
class Verdict:
    """A judged point: variables and multipliers by id, the objective, and the certificate.

    Where there is a Structure, `z` is the point in its prepared form and `proof` certifies that.
    `step` is the answer of the solve around an earlier point, if that is what found this one.
    """

    values: dict[int, np.ndarray]
    duals: dict[int, Any]
    value: float
    certificate: Certificate
    z: np.ndarray | None = None
    proof: Proof | None = None
    step: Answer | None = None

    @property
    def error(self) -> float:
        """What ranks the points that fail."""
        return self.certificate.worst if self.proof is None else self.proof.error


def objective_at(problem: cp.Problem, values: Mapping[int, Any]) -> float:
    """cvxpy's own value of the objective."""
    with np.errstate(all="ignore"):
        return float(np.sum(nodes.evaluate(problem.objective.expr, values)))


@dataclass
class Outcome:
    """What a solver said, and what we made of it."""

    solver: str
    answer: Answer
    verdict: Verdict
