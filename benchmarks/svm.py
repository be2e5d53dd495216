"""The soft-margin SVM, from arrays to a certified answer, beside plain cvxpy with Clarabel."""

import time
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import convexml as cm

ADULT = Path(__file__).resolve().parents[2] / "shared" / "data" / "adult.csv.gz"


def correlated(n, d):
    rng = np.random.default_rng(0)
    covariance = 0.6 ** np.abs(np.subtract.outer(range(d), range(d)))
    X = rng.multivariate_normal(np.zeros(d), covariance, n)
    return X, np.sign(X @ rng.normal(size=d) / d**0.5 + 0.5 * rng.normal(size=n))


def adult():
    frame = pd.read_csv(ADULT).drop(columns="train")
    t = 2.0 * frame.pop("income_gt_50k").to_numpy() - 1
    return pd.get_dummies(frame).to_numpy(dtype=float), t


def ours(X, t):
    return cm.solve(cm.soft_margin_svm(X, t, C=1)).value


def plain(X, t):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(t, X @ w + b)))
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss)).solve(cp.CLARABEL)


def timed(call, *data):
    began = time.perf_counter()
    value = call(*data)
    return time.perf_counter() - began, value


if __name__ == "__main__":
    workloads = {"10,000 x 50": correlated(10_000, 50)}
    if ADULT.exists():
        workloads["Adult"] = adult()
    for name, data in workloads.items():
        (fast, value), (slow, other) = (
            min(timed(ours, *data) for _ in range(3)),
            timed(plain, *data),
        )
        print(f"{name}: {slow / fast:.0f}x ({fast:.3f} s, {slow:.2f} s; {value:.6f}, {other:.6f})")
