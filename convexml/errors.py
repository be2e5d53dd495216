"""What convexml raises and warns."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np


class SolveError(RuntimeError):
    """No certified answer was found, or the chosen solver cannot take the problem.

    `result` is the best answer that was found, with the certificate that it failed, or None. A
    pickled error leaves it behind, because it holds all the data.
    """

    result: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"result": None}


class Rows(dict[str, list[int]]):
    """Row numbers by a constraint's label or, if it has none, by its mathematics.

    The constraint itself serves as a key too. Entries of a matrix are counted row by row.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[int, list[int]] = {}

    def add(self, key: str, constraint: cp.Constraint, rows: list[int]) -> None:
        """Enter a constraint's rows. Constraints that share a key share its entry."""
        self._by_id[constraint.id] = rows
        self[key] = sorted({*self.get(key, []), *rows})

    def __missing__(self, key: object) -> list[int]:
        if isinstance(key, cp.Constraint) and key.id in self._by_id:
            return self._by_id[key.id]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, cp.Constraint):
            return key.id in self._by_id
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        """The rows of a label or a constraint, or `default` if it takes no part."""
        return self[key] if key in self else default


class InfeasibleError(SolveError):
    """No point meets the constraints.

    `constraints` are those in conflict, and `rows` has the rows that take part, by label. A
    pickled error leaves the constraints behind, because they hold all the data.
    """

    def __init__(
        self,
        message: str,
        constraints: Sequence[cp.Constraint] = (),
        rows: dict[str, list[int]] | None = None,
    ) -> None:
        super().__init__(message)
        self.constraints = list(constraints)
        self.rows = rows or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"constraints": [], "rows": dict(self.rows)}


class UnboundedError(SolveError):
    """The objective improves for ever along `direction`, which is given by variable name.

    `features` are those of a linear model that it uses, by name or else by position.
    """

    def __init__(
        self,
        message: str,
        direction: Mapping[str, np.ndarray] | None = None,
        features: Sequence[str | int] = (),
    ) -> None:
        super().__init__(message)
        self.direction = dict(direction or {})
        self.features = list(features)


class NotConvexError(cp.error.DCPError):
    """The problem breaks a rule of disciplined convex programming, first of all at `culprit`."""

    def __init__(self, message: str, culprit: Any = None) -> None:
        super().__init__(message)
        self.culprit = culprit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"culprit": None}


class NotAKernelError(NotConvexError, ValueError):
    """A kernel's matrix is not symmetric and positive semidefinite, which is bad data too."""


class TooLargeError(ValueError):
    """The work would not fit in memory, and was refused before it began."""


class AccuracyWarning(UserWarning):
    """A named solver's answer failed the certificate."""


class BroadcastWarning(UserWarning):
    """A column and a vector of n entries each were combined into n × n."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the nearest caller outside convexml and cvxpy."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("convexml", "cvxpy"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
