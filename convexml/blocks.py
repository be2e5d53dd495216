"""Work on large arrays in cache-sized blocks, on all cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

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

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = _blas().limit(limits=1)
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()


def slices(length: int, width: int = 1) -> list[slice]:
    """Split `length` rows of `width` entries into blocks."""
    step = max(1, BLOCK // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def in_parallel(work: Callable[[slice], T], blocks: list[slice]) -> list[T]:
    """`work` of each block, in order. NumPy releases the GIL, so threads suffice."""
    if len(blocks) < 4:
        return [work(block) for block in blocks]
    # Runs of blocks are long enough to hide the hand-over and short enough for Ctrl-C.
    run = min(-(-len(blocks) // _WORKERS), 16)
    runs = [blocks[start : start + run] for start in range(0, len(blocks), run)]
    with _ONE_BLAS_THREAD, ThreadPoolExecutor(_WORKERS) as pool:
        done = pool.map(lambda some: [work(block) for block in some], runs)
        return [result for results in done for result in results]
