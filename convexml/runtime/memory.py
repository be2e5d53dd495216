"""The memory cap: work that cannot fit is refused before it begins."""

import sys
from functools import cache

import psutil

from convexml.errors import TooLargeError

_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")


@cache
def _installed() -> int:
    return psutil.virtual_memory().total


def memory_cap() -> int:
    """Half of the machine's memory or of the process's address space, whichever is less."""
    available = _installed()
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            available = min(available, limit)
    return available // 2


def fits(n_bytes: float) -> bool:
    """Whether that many bytes are within the cap."""
    # Asking the system takes longer than building a small problem.
    return n_bytes < 1e6 or n_bytes <= memory_cap()


def require_memory(n_bytes: float, what: str, alternative: str) -> None:
    """Raise `TooLargeError` if `what` needs more than the cap. `alternative` is a sentence."""
    if not fits(n_bytes):
        raise TooLargeError(
            f"{what} would need about {_size(n_bytes)}, and the limit is {_size(memory_cap())} "
            f"(half of the memory that this process may use). {alternative}"
        )


def _size(n_bytes: float) -> str:
    for power, unit in enumerate(_UNITS):
        if n_bytes < 999.5 * 1000**power:
            return f"{n_bytes / 1000**power:.3g} {unit}"
    return f"1e{len(str(int(n_bytes))) - 1} bytes"
