"""What a formulation attaches to its Problem, so that nothing else knows a method by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Values = Mapping[str, np.ndarray]
"""The variables and parameters of a solved Problem, by name."""


@dataclass(frozen=True, eq=False)
class Primal:
    """The problem of which another is the dual.

    Attributes:
        names: the user's own names for its variables and parameters.
        recover: takes the dual's Result, and pairs each of those leaves with its value.
    """

    problem: Any
    names: Mapping[str, Any]
    recover: Callable[[Any], list[tuple[Any, np.ndarray]]]


@dataclass(frozen=True)
class Notes:
    """The parts of a formulation that its mathematics does not hold.

    Each function takes the values of a solve. They are module-level functions or partials of
    them, so that a Problem pickles.

    Attributes:
        closed_form: the textbook solution by variable name, or None where it does not apply.
        fitted: what to compare with the closed form where the minimiser need not be unique.
        model: builds the predictor.
        infeasible: what it means, and what to do, if the formulation's own constraints conflict.
        unbounded: the same, if its optimum is never reached.
        remarks: what a summary should say about the data.
        rows: the X that the model is fitted to, where the mathematics holds only a summary of it.
        primal: for a dual, the way back to the problem that it was derived from.
    """

    closed_form: Callable[[Values], dict[str, np.ndarray] | None] | None = None
    fitted: Callable[[Values], np.ndarray] | None = None
    model: Callable[[Values], Any] | None = None
    infeasible: str = ""
    unbounded: str = ""
    primal: Primal | None = None
    remarks: Callable[[], list[str]] | None = None
    rows: Any = None
