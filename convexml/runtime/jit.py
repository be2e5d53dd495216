"""Scalar loops that Numba compiles, but only once the work is worth the wait."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from convexml.runtime.interrupts import interruptible

_lock = threading.Lock()
_seconds = 0.0


def seconds_compiling() -> float:
    """How long this process has waited for Numba. No time limit counts that."""
    return _seconds


@contextmanager
def _compiling() -> Iterator[None]:
    """One thread at a time, so that a wait which several share is counted once."""
    global _seconds
    with _lock:
        began = time.perf_counter()
        try:
            yield
        finally:
            _seconds += time.perf_counter() - began


def _compile(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    # LLVM calls back into Python, where a KeyboardInterrupt would be dropped.
    with _compiling():
        return interruptible(partial(compile_for, signature))


class Compiled:
    """A function of arrays and numbers that calls no other function of ours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.interpreted = function

    @cached_property
    def fast(self) -> Callable[..., Any]:
        """The compiled function, which releases the GIL. It is cached on disk if it can be."""
        with _compiling():
            import numba

            options: Any = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
            try:
                fast = numba.njit(cache=True, **options)(self.interpreted)
            except RuntimeError:  # Numba found no folder that it may write to.
                fast = numba.njit(**options)(self.interpreted)
        # Numba calls this on meeting new types. With NUMBA_DISABLE_JIT there is none.
        if fast is not self.interpreted:
            fast.compile = partial(_compile, fast.compile)
        return fast

    @property
    def ready(self) -> bool:
        """Whether this process has already paid for compiling or loading it."""
        return "fast" in self.__dict__

    def unless(self, small: bool) -> Callable[..., Any]:
        """The compiled function, unless the work is so small that waiting would be slower."""
        return self.interpreted if small and not self.ready else self.fast
