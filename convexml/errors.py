"""What convexml raises and warns."""

from collections.abc import Mapping, Sequence

import cvxpy as cp
import numpy as np


class SolveError(RuntimeError):
    """No certified answer was found, or the chosen solver cannot take the problem."""


class InfeasibleError(SolveError):
    """No point meets the constraints.

    `constraints` are those in conflict, and `rows` has the rows that take part, by label.
    """

    def __init__(
        self,
        message: str,
        constraints: Sequence[cp.Constraint] = (),
        rows: Mapping[str, list[int]] | None = None,
    ) -> None:
        super().__init__(message)
        self.constraints = list(constraints)
        self.rows = dict(rows or {})


class UnboundedError(SolveError):
    """The objective improves for ever along `direction`, which is given by variable name."""

    def __init__(self, message: str, direction: Mapping[str, np.ndarray] | None = None) -> None:
        super().__init__(message)
        self.direction = dict(direction or {})


class NotConvexError(cp.error.DCPError):
    """The problem breaks a rule of disciplined convex programming."""


class TooLargeError(ValueError):
    """The work would not fit in memory, and was refused before it began."""


class AccuracyWarning(UserWarning):
    """A named solver's answer failed the certificate."""
