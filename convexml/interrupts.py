"""Long calls into compiled code, made so that Ctrl-C still raises `KeyboardInterrupt`."""

import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def interruptible(
    work: Callable[[], T], stop: threading.Event | None = None, reclaim: bool = False
) -> T:
    """The result of work that releases the GIL, which runs in a thread while this one waits.

    Python handles a signal only between calls, so the thread that is to notice it must be idle.
    If the wait is interrupted, `stop` is set, and work that does not watch it ends unobserved.
    `reclaim` takes Ctrl-C back from work that installs a handler of its own and may not report it.

    The thread is a new one each time. HiGHS keeps a pool of workers for as long as the thread
    that called it lives, and a forked process would wait for ever on the pool that it inherits.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # A panic in Clarabel is not an Exception.
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(run,), daemon=True)
    try:
        thread.start()
        # On Windows a wait with no timeout is deaf to Ctrl-C.
        while not wait([future], 0.02).done:
            if reclaim and threading.current_thread() is threading.main_thread():
                _reinstall_handler()
    except BaseException:
        if stop is not None:
            stop.set()
        for _ in range(10):  # A second for the work to end, which it may not even have begun.
            _stop_highs(thread)
            if wait([future], 0.1).done:
                break
        raise
    thread.join()
    return future.result()


def _reinstall_handler() -> None:
    """Python remembers its own handler, whichever the system has been given since."""
    if (handler := signal.getsignal(signal.SIGINT)) is not None:
        signal.signal(signal.SIGINT, handler)


def _stop_highs(thread: threading.Thread) -> None:
    """End the time of a HiGHS run. Neither cvxpy nor SciPy hands out the object that runs it."""
    frame = sys._current_frames().get(thread.ident or 0)
    for local in list(frame.f_locals.values()) if frame else ():
        if hasattr(type(local), "setOptionValue"):
            local.setOptionValue("time_limit", 0.0)
