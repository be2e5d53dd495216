"""A point with its certificate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.certificate.bound import Bracket
from convexml.errors import SolveError
from convexml.expressions import nodes
from convexml.solvers.protocol import Answer


@dataclass
class Candidate:
    """Variables and multipliers by id, with the objective and the certificate there.

    Attributes:
        z, bracket: the point in the presolved Structure, if there is one, and what certifies it.
        solver, answer: the solver that it came from, once that is known, and what that returned.
    """

    values: dict[int, np.ndarray]
    duals: dict[int, Any]
    value: float
    certificate: Certificate
    z: np.ndarray | None = None
    bracket: Bracket | None = None
    solver: str = ""
    answer: Answer = field(default_factory=Answer)

    @property
    def error(self) -> float:
        """What ranks the points that fail."""
        return self.certificate.worst if self.bracket is None else self.bracket.error

    @property
    def is_proved(self) -> bool:
        """Whether its certificate holds, and is of the strongest kind that it could have."""
        return self.certificate.ok and not (self.bracket and self.bracket.provisional)

    def rank(self) -> tuple[bool, bool, float]:
        """Less for a better candidate."""
        return not self.certificate.ok, not self.is_proved, self.error


def objective_at(problem: cp.Problem, values: Mapping[int, Any]) -> float:
    """cvxpy's own value of the objective."""
    with np.errstate(all="ignore"):
        return float(np.sum(nodes.evaluate(problem.objective.expr, values)))


class UncertifiedError(SolveError):
    """No candidate was certified. `best` came nearest, if there was any."""

    def __init__(self, message: str, failed: list[Candidate]) -> None:
        super().__init__(message)
        self.best = min(failed, key=lambda candidate: candidate.error, default=None)
