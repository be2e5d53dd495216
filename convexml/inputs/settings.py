"""Check the numbers that users give as settings."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np


def as_number(
    value: Any, name: str, *, positive: bool = False, signed: bool = False, infinite: bool = False
) -> float:
    """A real number: finite and nonnegative, unless the options say otherwise."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real | Decimal):
        raise ValueError(f"{name} must be a number, but is {value!r}.")
    number = float(value)
    if math.isnan(number) or (math.isinf(number) and not infinite):
        raise ValueError(f"{name} must be finite, but is {number}.")
    if positive and number <= 0:
        raise ValueError(f"{name} must be positive, but is {number:g}.")
    if number < 0 and not signed:
        raise ValueError(f"{name} must not be negative, but is {number:g}.")
    return number


def as_count(value: Any, name: str, *, least: int = 1, most: float = math.inf) -> int:
    """A whole number from `least` to `most`."""
    number = as_number(value, name, signed=True)
    if not (number.is_integer() and least <= number <= most):
        allowed = f"of at least {least}" if math.isinf(most) else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {allowed}, but is {number:g}.")
    return int(number)
