"""Silence for the warnings of cvxpy and its solvers, whose verdicts we do not use."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

# cvxpy blames its warnings on its caller, which is this package.
_SOURCES = r"convexml\.(solvers\.backends|integers)|cvxpy|clarabel|ecos|highspy|osqp|piqp|scipy|scs"

_lock = threading.Lock()
_filters = ExitStack()
_users = 0


@contextmanager
def quietly() -> Iterator[None]:
    """Drop those warnings. The filters are global, so threads share one copy of them."""
    global _users
    with _lock:
        if not _users:
            _filters.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=_SOURCES)
            # SciPy only warns of an option that it does not know.
            warnings.filterwarnings("error", "Unrecognized options detected")
        _users += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _filters.close()
