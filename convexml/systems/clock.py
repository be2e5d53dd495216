"""The time limit, as the linear algebra that follows a solver sees it.

A polish or a repair of multipliers is optional work, and must not outlast the limit.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)

_RATE = 1e10
"""Floating-point operations in a second, on the low side."""

_GRACE = 0.1


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Hold the work inside to a reading of `time.perf_counter`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_late() -> bool:
    """Whether the deadline has passed."""
    return time.perf_counter() > _deadline.get()


def operations_left() -> float:
    """How many fit before the deadline, or just after it."""
    return _RATE * (max(_deadline.get() - time.perf_counter(), 0.0) + _GRACE)
