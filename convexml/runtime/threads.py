"""Work on large arrays in cache-sized blocks, on all cores."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

BLOCK = 2**17
"""Entries in a block: 1 MB of float64, which stays in a core's cache between two passes."""

_WORKERS = min(os.cpu_count() or 1, 8)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """Holds BLAS to one thread: its own threads and ours together are slower than either.

    The setting belongs to the process, so the first caller in sets it and the last out restores it.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._mine = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = _blas().limit(limits=1)
            self._callers += 1
        self._mine.depth = getattr(self._mine, "depth", 0) + 1

    def __exit__(self, *error: object) -> None:
        self._mine.depth -= 1
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()

    def lifted(self, operations: float) -> AbstractContextManager[None]:
        """Give BLAS its threads back for one call, if it is long enough to use them."""
        held = operations > 1e9 and vars(self._mine).get("depth", 0) > 0
        return self._let_go() if held else nullcontext()

    @contextmanager
    def _let_go(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


ONE_BLAS_THREAD = _OneBlasThread()


def slices(length: int, width: int = 1) -> list[slice]:
    """Split `length` rows of `width` entries into blocks."""
    step = max(1, BLOCK // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _in_a_worker() -> bool:
    return threading.current_thread().name.startswith("convexml")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork does not inherit threads."""
    return ThreadPoolExecutor(_WORKERS, "convexml")


def in_parallel[S, T](work: Callable[[S], T], blocks: list[S]) -> list[T]:
    """`work` of each block, in order. NumPy releases the GIL, so threads suffice."""
    if len(blocks) < 2 or _in_a_worker():
        return [work(block) for block in blocks]
    # Runs of blocks are long enough to hide the hand-over and short enough for Ctrl-C.
    run = min(-(-len(blocks) // _WORKERS), 16)
    runs = [blocks[start : start + run] for start in range(0, len(blocks), run)]
    errors = np.geterr()

    def each(some: list[S]) -> list[T]:
        with np.errstate(**errors):
            return [work(block) for block in some]

    with ONE_BLAS_THREAD:
        return [result for results in _pool(os.getpid()).map(each, runs) for result in results]
