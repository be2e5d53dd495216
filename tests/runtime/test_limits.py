"""Refusals under a real memory cap, very long expressions, threads and forks."""

import json
import multiprocessing
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexml as cm
from convexml import estimators as es

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and RLIMIT_AS")

CAPPED = """
import json, resource, sys
import cvxpy as cp, numpy as np, scipy.sparse as sp
import convexml as cm
from convexml import estimators as es

rng = np.random.default_rng(0)
tall, wide, medium = (rng.normal(size=shape) for shape in [(40_000, 3), (30, 40_000), (600, 300)])
sparse = sp.random_array((2000, 2_000_000), density=1e-5, rng=rng, format="csr")
y = tall[:, 0]
semidefinite = cp.Problem(cp.Minimize(cp.trace(cp.Variable((5000, 5000), PSD=True))))
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
for call in sys.argv[1:]:
    try:
        eval(call)
        print(json.dumps(["no error", ""]), flush=True)
    except Exception as error:
        print(json.dumps([type(error).__name__, str(error)]), flush=True)
"""

# Each call, and the alternative that its refusal must offer.
TOO_LARGE = {
    "cm.solve(semidefinite)": "smaller",
    "cm.solve(cp.Problem(cp.Minimize(cp.sigma_max(medium @ cp.Variable((300, 500))))))": "fewer",
    "cm.solve(cm.kernel_ridge(tall, y))": "features.rbf",
    "es.KernelRidge(kernel='rbf').fit(tall, y)": "features.rbf",
    "cm.kernels.mercer(cm.kernels.RBF(), tall)": "sample",
    "cm.pca(wide)": "PCA estimator",
    "cm.kmeans_relaxation(tall)": "KMeans",
    "cm.features.polynomial(medium, 5)": "kernels.Polynomial",
    "cm.features.polynomial(wide, 1000)": "kernels.Polynomial",
    "cm.features.polynomial(sparse, 4)": "kernels.Polynomial",
    "cm.features.rbf(tall, tall)": "fewer centers",
    "es.RBFFeatures(20_000).fit_transform(tall)": "fewer centers",
    "cm.fisher(wide, y[:30] > 0)": "PCA estimator",
    "cm.fisher(wide[:, :7500], y[:30] > 0)": "PCA estimator",
    "es.FisherDiscriminant().fit(wide[:, :7500], y[:30] > 0)": "PCA estimator",
    "es.PCA().fit(sparse)": "n_components",
    "cm.logistic(tall, np.arange(len(y)), l2=1)": "regression",
}
TOO_LARGE_FOR_THE_SOLVER = {
    "cm.solve(cm.lasso(np.tile(wide.T, 5), y), 'CLARABEL')": "coordinate_descent",
    "cm.solve(cm.kernel_svm(tall, y > 0), 'OSQP')": "smo",
    "cm.solve(cm.pca(medium), 'CLARABEL')": "SCS",
    "cm.solve(cm.kmeans_relaxation(medium), 'CLARABEL')": "SCS",
    "cm.solve(semidefinite, 'SCS')": "smaller",
}
REFUSED = TOO_LARGE | TOO_LARGE_FOR_THE_SOLVER


@pytest.fixture(scope="module")
def refusals():
    """The error of each call, in a process that has 3 GB of address space."""
    run = subprocess.run([sys.executable, "-c", CAPPED, *REFUSED], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return dict(zip(REFUSED, map(json.loads, run.stdout.splitlines()), strict=True))


@linux
@pytest.mark.parametrize("call", REFUSED)
def test_refused_with_a_size_and_an_alternative(refusals, call):
    kind, message = refusals[call]
    assert kind == ("TooLargeError" if call in TOO_LARGE else "SolveError")
    assert re.search(r"would need about [\d.e]+ \w+, and the limit is 1.5 GB", message)
    assert REFUSED[call] in message
    assert "\n" not in message


@pytest.mark.filterwarnings("ignore:.*too many subexpressions")
@pytest.mark.parametrize("spelling", ["terms", "constraints"])
def test_more_terms_than_the_stack_has_frames(spelling):
    y, x = np.random.default_rng(0).normal(size=2 * sys.getrecursionlimit()), cp.Variable(name="x")
    if spelling == "terms":
        problem = cm.Problem(cp.Minimize(sum(cp.square(x - each) for each in y)))
        best, value = y.mean(), len(y) * y.var()
    else:
        problem = cm.Problem(cp.Minimize(cp.square(x)), [x >= each for each in y])
        best, value = y.max(), y.max() ** 2
    result = cm.solve(problem)
    assert_allclose([result["x"], result.value], [best, value])
    assert cm.certify(problem).ok
    assert cm.plan(problem).structured
    assert_allclose(cm.solve(cm.dual(problem)).value, value)
    assert_allclose(cm.solve(pickle.loads(pickle.dumps(problem)))["x"], best)
    for shown in (problem, cm.kkt(problem), result.summary()):
        assert 0 < len(str(shown)) < 5000


def sample(seed, rows=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8))
    return X, X @ rng.normal(size=8) + 2 * rng.normal(size=rows)


def answers(seed):
    """Work for each kind of solver. The first is large enough to use the pool of threads."""
    X, y = sample(seed)
    found = [
        es.Ridge().fit(*sample(seed, 70_000)).coef_,
        *(cm.solve(cm.lasso(X, y, 30), s)["w"] for s in ("auto", "coordinate_descent", "OSQP")),
        cm.solve(cm.huber(X, y, 1), "CLARABEL")["w"],
        cm.solve(cm.pca(X, 2))["P"].ravel(),
        es.LogisticRegression().fit(X, y > 0).coef_[0],
        es.SVC(solver="smo").fit(X, y > 0).decision_function(X),
        es.QuantileRegressor(alpha=0).fit(X, y).coef_,
    ]
    return np.concatenate(found)


def test_threads():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answers, range(8)))
    assert_allclose(together, [answers(seed) for seed in range(8)], atol=1e-7)


@linux
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_after_a_fork():
    before = [answers(seed) for seed in range(2)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_allclose(pool.map_async(answers, range(2)).get(timeout=300), before, atol=1e-7)
