"""python -m benchmarks.growth: memory, growth with the rows, and how soon a solver stops."""

import signal
import threading
import time
import tracemalloc
import warnings
from functools import partial

import convexml as cm
from benchmarks import datasets, report

LINEAR = {
    "least squares": (datasets.regression, cm.least_squares),
    "lasso": (datasets.regression, partial(cm.lasso, lam=1000)),
    "Huber": (datasets.regression, cm.huber),
    "quantile": (datasets.regression, partial(cm.quantile, tau=0.8)),
    "logistic": (datasets.two_classes, cm.logistic),
    "soft-margin SVM": (datasets.two_classes, cm.soft_margin_svm),
    "Fisher": (datasets.two_classes, cm.fisher),
}
RBF_SVM = partial(cm.kernel_svm, kernel=cm.kernels.RBF(0.05))


def cost(formulate, X, y, repeats=3):
    """The seconds of a whole call, and its peak megabytes beyond the input."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        cm.solve(formulate(X, y))
        seconds.append(time.perf_counter() - began)
    tracemalloc.start()
    cm.solve(formulate(X, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak / 1e6


def growth():
    rows = []
    for name, (data, formulate) in LINEAR.items():
        (fast, small), (slow, large) = (cost(formulate, *data(n, 50)) for n in (10**5, 10**6))
        rows.append([name, f"{slow / fast:.1f}×", f"{large / small:.1f}×", f"{large:.0f} MB"])
    header = ["From 100,000 to 1,000,000 × 50", "Time", "Memory", "Peak beyond X, which is 400 MB"]
    kernel = cost(RBF_SVM, *datasets.curved_classes(50_000, 20), repeats=1)[1]
    sparse = cost(cm.soft_margin_svm, *datasets.sparse_classes(100_000, 50_000), repeats=1)[1]
    return (
        f"{report.table(header, rows)}\n\nThe RBF SVM at 50,000 × 20 peaks at {kernel:.0f} MB, "
        f"and the sparse SVM, whose X is 60 MB, at {sparse:.0f} MB."
    )


def lateness(problem, solver, after=0.5):
    """The seconds by which a solver overruns a time limit, and a Ctrl-C."""
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        cm.solve(problem, solver, time_limit=after)
    limited = time.perf_counter() - began - after
    timer = threading.Timer(after, signal.raise_signal, [signal.SIGINT])
    began = time.perf_counter()
    timer.start()
    try:
        cm.solve(problem, solver)
        timer.join()
    except KeyboardInterrupt:
        return limited, time.perf_counter() - began - after


def stopping():
    X, t = datasets.two_classes(10**6, 50)
    X[:, 0] *= 30
    cases = {
        "interior_point": cm.quantile(X, X[:, 0] * t),
        "newton": cm.logistic(*datasets.many_classes(200_000, 50), l2=1),
        "coordinate_descent": cm.soft_margin_svm(*datasets.sparse_classes(100_000, 50_000), C=100),
        "smo": RBF_SVM(*datasets.curved_classes(50_000, 20)),
        "gradient_descent": cm.logistic(X, t),
    }
    rows = [[f"`{s}`", *(f"{late:.2f} s" for late in lateness(p, s))] for s, p in cases.items()]
    return report.table(["Solver", "Past `time_limit`", "Past Ctrl-C"], rows)


if __name__ == "__main__":
    for part in (growth, stopping):
        print(text := part())
        report.replace_block("speed.md", part.__name__, text)
