"""Silence for the warnings of cvxpy and its solvers, whose verdicts we do not use."""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TextIO

import cvxpy as cp
import numpy as np

from convexml.errors import NotConvexError, SolveError, TooLargeError
from convexml.solvers.protocol import Task

# cvxpy blames its warnings on its caller, which is this package.
_SOURCES = r"convexml\.(solvers\.backends|integers)|cvxpy|clarabel|ecos|highspy|osqp|piqp|scipy|scs"

_lock = threading.Lock()
_filters = ExitStack()
_users = 0
_muted = ContextVar("muted", default=False)


@dataclass
class _Muffled:
    """A stream that drops what a muted solver writes, as SCS's remarks, and passes on the rest."""

    stream: TextIO

    def write(self, text: str) -> int:
        return len(text) if _muted.get() or self.stream is None else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop those warnings. The filters are global, so threads share one copy of them."""
    global _users
    with _lock:
        if not _users:
            _filters.enter_context(warnings.catch_warnings())
            _filters.enter_context(redirect_stdout(_Muffled(sys.stdout)))  # type: ignore[type-var]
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


@contextmanager
def guarded(name: str, task: Task, nest: str | None = None) -> Iterator[None]:
    """Let out no warning of a solver, and no error that does not say whose fault it is."""
    try:
        with quietly(), _muted.set(not task.verbose):
            yield
    except KeyboardInterrupt, SystemExit, SolveError, NotConvexError, TooLargeError:
        raise
    except cp.error.DCPError as error:
        raise NotConvexError(str(error)) from error
    except BaseException as error:  # A panic in Clarabel is not an Exception.
        given = [*task.options, *task.options.get(nest or "", ())]
        words = re.findall(r"\w+", str(error))
        if blamed := [repr(option) for option in given if option in words]:
            message = f"{name} does not accept the option {', '.join(blamed)}: {error}"
            raise TypeError(message) from error
        raise SolveError(f"{name} failed: {error}") from error
