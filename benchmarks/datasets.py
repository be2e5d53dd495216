"""Seeded data with correlated features, and the real sets where they are present."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

REAL = Path(__file__).resolve().parents[2] / "shared" / "data"


def correlated(rng, n, d, rho=0.6):
    """Unit variance, with correlation rho^|i − j| between columns i and j."""
    X = rng.standard_normal((d, n))
    for j in range(1, d):
        X[j] = rho * X[j - 1] + (1 - rho**2) ** 0.5 * X[j]
    return np.ascontiguousarray(X.T)


def _scores(seed, n, d):
    rng = np.random.default_rng(seed)
    X = correlated(rng, n, d)
    return rng, X, X @ rng.standard_normal(d) / d**0.5


def regression(n, d, seed=1):
    rng, X, scores = _scores(seed, n, d)
    return X, scores + rng.standard_t(3, n)


def two_classes(n, d, seed=2):
    rng, X, scores = _scores(seed, n, d)
    return X, np.sign(scores + 0.5 * rng.logistic(size=n))


def curved_classes(n, d, seed=3):
    rng, X, _ = _scores(seed, n, d)
    return X, np.sign(X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + rng.normal(0, 0.5, n))


def many_classes(n, d, classes=10, seed=4):
    rng, X, _ = _scores(seed, n, d)
    scores = X @ rng.normal(0, 1.5 / d**0.5, (d, classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def few_active(n, d, seed=5):
    rng, X, _ = _scores(seed, n, d)
    w = np.zeros(d)
    w[rng.choice(d, n // 20, replace=False)] = rng.standard_normal(n // 20)
    signal = X @ w
    return X, signal + rng.normal(0, signal.std() / 5, n)


def sparse_classes(n, d, per_row=50, seed=6):
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n, dtype=np.int32), per_row)
    columns = rng.integers(0, d, len(rows), dtype=np.int32)
    X = sp.csr_array((rng.standard_normal(len(rows)) / per_row**0.5, (rows, columns)), (n, d))
    w = 6 * rng.standard_normal(d) * (rng.random(d) < 0.1)
    return X, np.sign(X @ w + 0.5 * rng.logistic(size=n))


def blobs(n, d, centres=20, seed=7):
    rng, X, _ = _scores(seed, n, d)
    labels = rng.integers(0, centres, n)
    return X + rng.normal(0, 1, (centres, d))[labels], labels


def adult(n, d=None):
    """Raw units, with every level of every text column one-hot."""
    import pandas as pd

    frame = pd.read_csv(REAL / "adult.csv.gz").drop(columns="train")
    t = 2.0 * frame.pop("income_gt_50k").to_numpy() - 1
    return np.ascontiguousarray(pd.get_dummies(frame).to_numpy(dtype=float)[:n]), t[:n]


def california(n, d=None):
    table = np.loadtxt(REAL / "california_housing.csv.gz", delimiter=",", skiprows=1)[:n]
    return np.ascontiguousarray(table[:, :-1]), table[:, -1]


def sms_spam(n, d=None):
    from sklearn.datasets import load_svmlight_file

    X, t = load_svmlight_file(str(REAL / "sms_spam.svm.gz"))
    X = sp.csr_array(X[:n])
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, t[:n]
