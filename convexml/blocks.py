"""Work on large arrays in cache-sized blocks, on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

BLOCK = 2**17
"""Entries in a block: 1 MB of float64, which stays in a core's cache between two passes."""

_WORKERS = min(os.cpu_count() or 1, 8)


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
    with ThreadPoolExecutor(_WORKERS) as pool:
        done = pool.map(lambda some: [work(block) for block in some], runs)
        return [result for results in done for result in results]
