"""The time limit, as the linear algebra sees it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from convexml.runtime.jit import seconds_compiling


class Deadline(float):
    """A reading of `time.perf_counter`, which is put off by whatever compiling follows."""

    def __init__(self, reading: float) -> None:
        self._compiled = seconds_compiling()

    @property
    def seconds_left(self) -> float:
        """Negative once it has passed."""
        return self + (seconds_compiling() - self._compiled) - time.perf_counter()


def as_deadline(reading: float) -> Deadline:
    """A deadline that is passed on keeps the time that it has been granted."""
    return reading if isinstance(reading, Deadline) else Deadline(reading)


def working_time() -> float:
    """A clock, in seconds, that stands still while loops are compiled."""
    return time.perf_counter() - seconds_compiling()


_NEVER = Deadline(math.inf)
_deadline = ContextVar("deadline", default=_NEVER)

_RATE = 3e10
"""Floating-point operations in a second, roughly."""


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Hold the work inside to a reading of `time.perf_counter`."""
    token = _deadline.set(as_deadline(deadline))
    try:
        yield
    finally:
        _deadline.reset(token)


def is_late() -> bool:
    """Whether the deadline has passed."""
    return _deadline.get().seconds_left < 0


def require_time(operations: float) -> None:
    """Refuse a factorisation that would end well past the deadline: none can be interrupted."""
    if operations / _RATE > 0.3 + max(_deadline.get().seconds_left, 0.0):
        raise np.linalg.LinAlgError("its next factorisation would not end within the time limit")
