"""Scalar loops that Numba compiles, but only once the work is worth the wait."""

from collections.abc import Callable
from functools import cached_property
from typing import Any


class Compiled:
    """A function of arrays and numbers that calls no other function of ours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.interpreted = function

    @cached_property
    def fast(self) -> Callable[..., Any]:
        """The compiled function, which is cached on disk and releases the GIL."""
        import numba

        options = {"cache": True, "nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
        return numba.njit(**options)(self.interpreted)  # type: ignore[call-overload]

    @property
    def ready(self) -> bool:
        """Whether this process has already paid for compiling or loading it."""
        return "fast" in self.__dict__

    def unless(self, small: bool) -> Callable[..., Any]:
        """The compiled function, unless the work is so small that waiting would be slower."""
        return self.interpreted if small and not self.ready else self.fast
