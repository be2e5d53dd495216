"""Estimators' parameters, each declared once as a field, and checks that several share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from convexml.estimators.base import Training
from convexml.formulations.parts import setting
from convexml.inputs.settings import as_number

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(eq_default=False)
def parameters(kind: _Class) -> _Class:
    """Write the `__init__` that scikit-learn asks for, which only stores its arguments."""
    return dataclass(repr=False, eq=False)(kind)  # type: ignore[return-value]


@parameters
class Solved:
    """`solver` and `tol` are those of `convexml.solve`."""

    _: KW_ONLY
    solver: Any = "auto"
    tol: float = 1e-6


@parameters
class Constrained(Solved):
    """Constraints on the coefficients. A feature is given by its column's name or position.

    Attributes:
        bounds: `{"bmi": (0, None)}`, or one such pair for every feature.
        increasing: `[["grade_b", "grade_c"]]`, lists along which the coefficients do not fall.
        constraints: `lambda p: [cp.sum(p["w"]) == 1]`, a function of the Problem.
    """

    _: KW_ONLY
    bounds: Any = None
    increasing: Any = None
    constraints: Callable[..., Any] | None = None


def alpha_for(alpha: Any, data: Training) -> Any:
    """The checked penalty of one output, given one for all or one for each."""
    if isinstance(alpha, list | tuple | np.ndarray) and np.ndim(alpha):
        outputs = data.y.size // len(data.y)
        if len(alpha) not in (1, outputs):
            raise ValueError(f"alpha has {len(alpha)} entries, but y has {outputs} columns.")
        alpha = alpha[data.output % len(alpha)]
    return setting(alpha, "alpha")


def fraction(value: Any, name: str) -> float:
    """A number from 0 to 1."""
    if (number := as_number(value, name)) > 1:
        raise ValueError(f"{name} must lie from 0 to 1, but is {number:g}.")
    return number
