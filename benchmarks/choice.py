"""python -m benchmarks.choice [SEED]: `auto` beside our best solver and beside plain cvxpy."""

import sys
import time
import warnings

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import convexml as cm
from benchmarks import datasets, report

OURS = ["direct", "interior_point", "newton", "coordinate_descent", "smo"]
CASES = 80


def draw(rng):
    """A problem of a random method, shape, sparsity, conditioning and penalty strength."""
    method = rng.choice(["ridge", "lasso", "huber", "quantile", "svm", "l1", "l2", "kernel"])
    n, d = int(10 ** rng.uniform(2.3, 4.3)), int(10 ** rng.uniform(0.7, 3.3))
    d = min(d, 10**6 // n, n // 5 if method in ("huber", "quantile", "kernel") else d)
    n, rho = min(n, 1200) if method == "kernel" else n, rng.choice([0, 0.7, 0.99])
    X, is_sparse = datasets.correlated(rng, n, d, rho), d > 100 and rng.random() < 0.4
    if is_sparse:
        X = sp.csr_array(X * (rng.random(X.shape) < 0.05))
    scores = X @ (rng.standard_normal(d) * (rng.random(d) < 10 / d))
    y = scores / (scores.std() or 1) + 0.5 * rng.standard_normal(n)
    t, share = np.sign(y), 10 ** rng.uniform(-2.5, -0.3)
    largest = np.abs(X.T @ (y - y.mean())).max()
    build = {
        "ridge": lambda: cm.ridge(X, y, lam=share * n),
        "lasso": lambda: cm.lasso(X, y, lam=2 * share * largest),
        "huber": lambda: cm.huber(X, y, delta=3 * share),
        "quantile": lambda: cm.quantile(X, y, tau=share),
        "svm": lambda: cm.soft_margin_svm(X, t, C=0.03 / share),
        "l1": lambda: cm.logistic(X, t, l1=0.4 * share * largest),
        "l2": lambda: cm.logistic(X, t, l2=100 * share),
        "kernel": lambda: cm.kernel_svm(X, t, kernel=cm.kernels.RBF(1 / d), C=0.1 / share),
    }[method]
    return f"{method} {n} x {d}{' sparse' * is_sparse}, rho {rho}, strength {share:.3f}", build


def seconds(build, solver, limit=None):
    """The best of two whole calls, or infinity if the solver refuses or is not certified."""
    best = np.inf
    for _ in range(2):
        began = time.perf_counter()
        try:
            if cm.solve(build(), solver, time_limit=limit).status != "optimal":
                break
        except cm.SolveError:
            break
        best = min(best, time.perf_counter() - began)
    return best


def plain_seconds(build, limit):
    """cvxpy's default solver, which is stopped once it is surely the slower."""
    began, problem = time.perf_counter(), build()
    try:
        cp.Problem(problem.objective, problem.constraints).solve(time_limit=limit)
    except cp.SolverError:
        return np.inf
    return time.perf_counter() - began


def main(seed):
    warnings.simplefilter("ignore")
    rng, behind, ahead = np.random.default_rng(seed), [], []
    # Once the compiled loops are loaded, `auto` is free to use them at any size.
    cm.solve(cm.kernel_svm(*datasets.two_classes(700, 5)))
    cm.solve(cm.lasso(*datasets.few_active(100, 400)))
    for _ in range(CASES):
        title, build = draw(rng)
        auto = seconds(build, "auto")
        times = {solver: seconds(build, solver, auto) for solver in OURS}
        best = min(times, key=times.get)
        behind.append(auto / min(auto, times[best]))
        ahead.append(plain_seconds(build, 2 * auto) / auto)
        print(
            f"{title}: {auto:.4f} s, {behind[-1]:.1f}x {best}, cvxpy {ahead[-1]:.1f}x", flush=True
        )
    behind, ahead = np.array(behind), np.array(ahead)
    text = (
        f"On {CASES} random problems (seed {seed}), `auto` was within 2× of our best solver on "
        f"{np.sum(behind <= 2)}, and at worst {behind.max():.1f}× behind it. It was faster than "
        f"plain cvxpy on {np.sum(ahead >= 1)}, and at worst ran at {ahead.min():.2f}× its speed."
    )
    print(text)
    report.replace_block("speed.md", "choice", text)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
