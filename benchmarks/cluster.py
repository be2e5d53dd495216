"""Fit rows in Zarr on two workers of 2 GB: `python -m benchmarks.cluster --folder DIR`."""

import argparse
import os
import resource
import signal
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks import report
from benchmarks.timing import ACCURATE
from convexml import estimators as es

COLUMNS, CHUNK = 50, 100_000
FITS = {
    "Lasso": (es.Lasso(alpha=0.01, bounds={0: (0, None)}), "y", 2),
    "LogisticRegression": (es.LogisticRegression(C=np.inf), "t", 12),
    "SVC": (es.SVC(kernel="linear"), "t", 12),
    "QuantileRegressor": (es.QuantileRegressor(quantile=0.9, alpha=0), "y", 12),
}
PEERS = {"lbfgs": (5, 8, 12, 18, 30), "newton": (2, 3, 4, 6), "admm": (3, 10)}
"""Dask-ML's solvers, with the values of max_iter to try."""


def write(folder, rows):
    """Gaussian columns whose neighbours have a correlation of 0.5, and two noisy targets."""
    rng, at = da.random.default_rng(0), np.arange(COLUMNS)
    root = np.linalg.cholesky(0.5 ** np.abs(at - at[:, None])).T
    X = rng.standard_normal((rows, COLUMNS), chunks=(CHUNK, COLUMNS))
    X.map_blocks(np.matmul, root, dtype=float).to_zarr(folder / "X", compressors=None)
    w = np.random.default_rng(0).normal(size=COLUMNS) / 4
    scores = da.from_zarr(folder / "X").map_blocks(np.matmul, w, drop_axis=1, dtype=float)
    (scores + rng.logistic(size=rows, chunks=CHUNK)).to_zarr(folder / "y")
    (1.0 * (da.from_zarr(folder / "y") > 0)).to_zarr(folder / "t")


def _tallied(block, tally):
    with open(tally, "ab") as file:
        file.write(b".")
    return block


def timed(estimator, X, y, tally, cap=0.0):
    """The seconds and passes of a fit, and whether it ended. Workers note each chunk they read."""

    def stop(*_):
        raise TimeoutError

    tally.write_bytes(b"")
    X, ended = X.map_blocks(_tallied, str(tally), meta=X._meta), True
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, cap)
    began = time.perf_counter()
    try:
        estimator.fit(X, y)
    except TimeoutError:
        ended = False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return time.perf_counter() - began, tally.stat().st_size / X.npartitions, ended


def excess(model, best, X, t):
    """How far a model's logistic loss lies above the best one's, relatively."""
    W = np.column_stack([np.ravel(each.coef_) for each in (model, best)])
    b = np.hstack([each.intercept_ for each in (model, best)])
    losses = da.logaddexp(0, (1 - 2 * t)[:, None] * (X @ W + b)).sum(axis=0).compute()
    return losses[0] / losses[1] - 1


def best_peer(X, t, tally):
    """Dask-ML's quickest accurate setting on these few rows."""
    from dask_ml.linear_model import LogisticRegression

    best, found = es.LogisticRegression(C=np.inf).fit(X, t), []
    for solver, limits in PEERS.items():
        for limit in limits:
            peer = LogisticRegression(solver=solver, max_iter=limit, C=1e12, tol=1e-12)
            try:
                seconds, _, ended = timed(peer, X, t, tally, cap=5.0)
            except TypeError as error:
                print(f"Dask-ML's {solver} does not run: {error}")
                break
            if ended and excess(peer, best, X, t) <= ACCURATE:
                found.append((seconds, peer))
            if not ended or (found and found[-1][1] is peer):
                break
    return min(found, key=lambda pair: pair[0])[1]


def against_peer(ours, seconds, X, t, tally):
    peer = best_peer(X[: 2 * CHUNK], t[: 2 * CHUNK], tally)
    theirs, passes, ended = timed(peer, X, t, tally, cap=max(2.5 * seconds, 20))
    outcome = "and was stopped unfinished"
    if ended:
        outcome = f"to a loss {excess(peer, ours, X, t):.0e} above ours"
    return (
        f"Dask-ML's logistic regression (`{peer.solver}`, `max_iter={peer.max_iter}`: its quickest "
        f"setting that comes within {ACCURATE:g} of the least loss on the first {2 * CHUNK:,} "
        f"rows) took {theirs:.1f} s and {passes:.1f} passes {outcome}. That is "
        f"{'' if ended else 'over '}{theirs / seconds:.1f}× our time; the target of 2× is "
        f"{_verdict(theirs >= 2 * seconds)}."
    )


def _verdict(met):
    return "met" if met else "**missed**"


def measure(folder, rows):
    write(folder, rows)
    data = {name: da.from_zarr(folder / name) for name in ("X", "y", "t")}
    X, tally, cells, times = data["X"], folder / "tally", [], {}
    # The first use imports on the workers, which is not what is being timed.
    es.Ridge().fit(X[: 4 * CHUNK], data["y"][: 4 * CHUNK])
    for name, (estimator, target, most) in FITS.items():
        times[name], passes, _ = timed(estimator, X, data[target], tally)
        read, growth = passes * X.nbytes / 1e9, 1e9 / rows
        row = [name, f"{passes:g} (at most {most}: {_verdict(passes <= most)})", f"{read:.3g} GB"]
        row += [f"{times[name]:.1f} s", f"{estimator.certificate_.worst:.0e}"]
        cells.append([*row, f"{read * growth / 1e3:.2g} TB, {times[name] * growth / 60:.0f} min"])
        print(*cells[-1], sep=" | ", flush=True)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    name = "LogisticRegression"
    return [
        f"{rows:,} × {COLUMNS} ({X.nbytes / 1e9:.2g} GB) in uncompressed Zarr, on two workers of "
        f"one thread and 2 GB each. The client's peak memory was {peak:.2f} GB; the target of "
        f"1.5 GB is {_verdict(peak < 1.5)}.",
        report.table(["Fit", "Passes", "Read", "Time", "Certificate", "A billion rows"], cells),
        f"The last column is the bytes and the time multiplied by {1e9 / rows:,.0f}: the same "
        "passes on the same two workers, at the same speed of reading.",
        against_peer(FITS[name][0], times[name], X, data["t"], tally),
        report.machine(),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", required=True, help="where the data is written, and removed")
    parser.add_argument("--rows", type=int, default=20_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.makedirs(options.folder, exist_ok=True)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        TemporaryDirectory(dir=options.folder) as folder,
        LocalCluster(
            n_workers=2, memory_limit="2GB", scheduler_kwargs=scheduler, **settings
        ) as ours,
        Client(ours),
    ):
        text = "\n\n".join(measure(Path(folder).resolve(), options.rows))
        report.replace_block("dask.md", "cluster", text)
        print(text)


if __name__ == "__main__":
    main()
