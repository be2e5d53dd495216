"""Long calls into compiled code, made so that Ctrl-C still raises `KeyboardInterrupt`."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue


def interruptible[T](
    work: Callable[[], T],
    stop: threading.Event | None = None,
    reclaim: bool = False,
    resident: bool = False,
) -> T:
    """The result of work that releases the GIL, which runs in a thread while this one waits.

    Python handles a signal only between calls, so the thread that is to notice it must be idle.
    If the wait is interrupted, `stop` is set, and work that does not watch it ends unobserved.
    `reclaim` takes Ctrl-C back from work that installs a handler of its own and may not report it.

    The thread is a new one each time. HiGHS keeps a pool of workers for as long as the thread
    that called it lives, and a forked process would wait for ever on the pool that it inherits.
    `resident` work shares one lasting thread instead. SCIP's automatic differentiation, CppAD,
    numbers each thread that has ever called it, and overruns a table of a few dozen.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # A panic in Clarabel is not an Exception.
            future.set_exception(error)

    job = partial(copy_context().run, run)
    thread = threading.Thread(target=job, daemon=True)
    try:
        if resident:
            _resident(os.getpid()).put(job)
        else:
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
    if not resident:
        thread.join()
    return future.result()


@cache
def _resident(process: int) -> SimpleQueue[Callable[[], None]]:
    """The jobs of a thread that lasts as long as this process. A fork inherits no threads."""
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    threading.Thread(target=serve, daemon=True).start()
    return jobs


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
