"""The time limit, as the linear algebra sees it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_deadline = ContextVar("deadline", default=math.inf)

_RATE = 3e10
"""Floating-point operations in a second, roughly."""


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


def require_time(operations: float) -> None:
    """Refuse a factorisation that would end well past the deadline: none can be interrupted."""
    if operations / _RATE > 0.3 + max(_deadline.get() - time.perf_counter(), 0.0):
        raise np.linalg.LinAlgError("its next factorisation would not end within the time limit")
