"""Time one competitor in a process of its own, so that no two share a thread pool."""

import multiprocessing
import os
import time
import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks import losses, others, squares  # noqa: F401  (they register the workloads)
from benchmarks.adelie_peer import Timed
from benchmarks.workload import WORKLOADS

ACCURATE = 1e-6


@dataclass
class Timing:
    """`error` is relative to the best objective. `capped` means that it had not finished."""

    seconds: float
    error: float = 0.0
    capped: bool = False
    values: object = None


def _error(values, best):
    return float(np.max((values - best) / np.abs(best))) if best is not None else 0.0


def _once(call, X, y):
    began = time.perf_counter()
    fit = call(X, y)
    seconds = time.perf_counter() - began
    return fit.seconds if isinstance(fit, Timed) else None, seconds, fit


def _compete(key, name, best, pipe):
    """Send a Timing for each setting until no later one can be both accurate and faster."""
    warnings.simplefilter("ignore")
    warnings.showwarning = lambda *_: None
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    workload = WORKLOADS[key]
    is_ours = name in workload.ours
    calls = [workload.ours[name]] if is_ours else workload.peers[name]
    X, y = workload.load(quick=False)
    try:
        # The first use imports and compiles, which is not what is being timed.
        full = is_ours or hasattr(calls[0], "needs_a_first_use") or name == "skglm"
        calls[0](*((X, y) if full else workload.load(quick=True)))
    except ImportError:
        return
    pipe.send("ready")
    winner = None
    for call in calls:
        own, seconds, fit = _once(call, X, y)
        values = workload.objective(X, y, fit) if workload.objective else None
        timing = Timing(own or seconds, _error(values, best), values=values)
        if timing.error <= ACCURATE or call is calls[0]:
            for _ in range(0 if own or seconds > 2 else workload.repeats):
                timing.seconds = min(timing.seconds, _once(call, X, y)[1])
        pipe.send(timing)
        # Past the defaults, each setting is tighter and so slower than the last.
        if call is not calls[0] and (timing.error <= ACCURATE or (winner and seconds > winner)):
            return
        winner = winner or (timing.seconds if timing.error <= ACCURATE else None)


def compete(key, name, best, cap):
    """The fastest accurate Timing within `cap` seconds, else the default. None if not installed."""
    context = multiprocessing.get_context("spawn")
    mine, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_compete, args=(key, name, best, theirs))
    process.start()
    theirs.close()
    found, end, ready = [], time.monotonic() + 300, False
    try:
        while mine.poll(max(end - time.monotonic(), 0)):
            if (message := mine.recv()) == "ready":
                end, ready = time.monotonic() + cap, True
            else:
                found.append(message)
    except EOFError:
        process.join()
        if name in WORKLOADS[key].ours and process.exitcode:
            raise RuntimeError(f"{key} failed through {name}") from None
        ready = False
    process.kill()
    if found:
        accurate = [timing for timing in found if timing.error <= ACCURATE]
        return min(accurate, key=lambda timing: timing.seconds, default=found[0])
    return Timing(cap, capped=True) if ready else None
