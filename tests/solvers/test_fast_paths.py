"""Each shortcut for large data, against cvxpy's own solve of the same Problem."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import convexml as cm
from convexml.linalg.fast_exp import exp_in_place
from convexml.linalg.kkt.iterative import IterativeSystem
from convexml.linalg.kkt.wide import WideSystem
from convexml.solvers import screening
from convexml.solvers.newton.objective import SmoothObjective

CLARABEL = {"solver": cp.CLARABEL}
KINDS = ["plain", "sorted", "rare class", "rare column"]


def tall(kind, n=6500, d=4):
    """Data of a kind that defeats sampling."""
    rng = np.random.default_rng(len(kind))
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    y = X @ rng.normal(size=d) + 2 * rng.normal(size=n)
    if kind == "rare column":
        X[:, 0] = np.isin(np.arange(n), rng.choice(n, 4, replace=False))
        y[X[:, 0] > 0] = [-30, 20, 25, 40]
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    return X, y, y > np.quantile(y, 0.999 if kind == "rare class" else 0.5)


def sparse(n, d, kind="plain", per_row=8):
    rng = np.random.default_rng(n + d)
    X = sp.random_array((n, d), density=per_row / d, rng=rng, format="csr")
    y = X @ rng.normal(size=d) + 0.3 * rng.normal(size=n)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    return X, y, y > np.quantile(y, 0.98 if kind == "rare class" else 0.5)


def agrees(problem, ours, named=False, **reference):
    result = cm.solve(problem, ours if named else "auto")
    assert result.solver == ours
    theirs = cp.Problem(problem.objective, problem.constraints).solve(**reference or CLARABEL)
    assert result.value == pytest.approx(theirs, rel=1e-6)
    return result


@pytest.fixture
def calls(monkeypatch):
    """What a function returned each time that it ran."""

    def watch(owner, name):
        results, original = [], getattr(owner, name)

        def watched(*arguments, **keywords):
            results.append(original(*arguments, **keywords))
            return results[-1]

        monkeypatch.setattr(owner, name, watched)
        return results

    return watch


SCREENED = {
    "svm": lambda X, y, t: cm.soft_margin_svm(X, t, C=2),
    "norm svm": lambda X, y, t: cm.norm_svm(X, t, gamma=0.1),
    "quantile": lambda X, y, t: cm.quantile(X, y, tau=0.9, weights=1 + np.arange(len(y)) % 3),
    "signs": lambda X, y, t: (p := cm.least_absolute(X, y)).subject_to(p["w"] >= 0),
    "hard": lambda X, y, t: cm.hard_margin_svm(X + 0.01 * np.sign(X), X[:, 1] > 0),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", SCREENED)
def test_screening(method, kind, calls):
    rounds = calls(screening, "_solved")
    agrees(SCREENED[method](*tall(kind)), "interior_point")
    assert rounds


SAMPLED = {
    "logistic": lambda X, y, t: cm.logistic(X, t),
    "ordered": lambda X, y, t: (p := cm.logistic(X, t, l1=1)).subject_to(cp.diff(p["w"]) >= 0),
    "huber": lambda X, y, t: cm.huber(X, y, delta=1),
    "softmax": lambda X, y, t: cm.logistic(X, t + 1 * (y > -1), l2=1),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", SAMPLED)
def test_newton_from_a_sample(method, kind, calls):
    X, y, t = tall(kind, 4200, 8 if method == "softmax" else 24)
    # A few rows of each class in the other's place keep the classes from being separable.
    t[:3], t[np.flatnonzero(X[:, 0] == 1)[:1]] = True, False
    samples = calls(SmoothObjective, "sample")
    agrees(SAMPLED[method](X, y, t), "newton")
    assert any(samples)


@pytest.mark.parametrize("kind", KINDS)
def test_reduction_of_tall_squares(kind):
    X, y, _ = tall(kind, 3000, 20)
    problem = cm.lasso(X, y, lam=50)
    agrees(problem.subject_to(cp.sum(problem["w"]) == 1), "interior_point")


COLUMNS = {
    "lasso": lambda X, y, t: cm.lasso(X, y, lam=0.5),
    "elastic net": lambda X, y, t: cm.elastic_net(X, y, l1=0.3, l2=1),
    "bounds": lambda X, y, t: (p := cm.ridge(X, y, lam=1)).subject_to(p["w"] >= 0, p["w"] <= 0.1),
    "logistic": lambda X, y, t: cm.logistic(X, t, l1=0.3),
}


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("method", [*COLUMNS, "svm"])
def test_coordinate_descent_on_sparse_data(method, kind):
    formulate = COLUMNS.get(method, SCREENED["svm"])
    agrees(formulate(*sparse(900, 1200, kind)), "coordinate_descent")


@pytest.mark.parametrize("method", COLUMNS)
def test_coordinate_descent_on_wide_data(method):
    X, y, t = tall("plain", 60, 700)
    agrees(COLUMNS[method](X + 3, y, t), "coordinate_descent")


def test_penalties_and_bounds_certify_wide_data_without_a_large_factor(monkeypatch):
    X, y, t = sparse(900, 1200)
    monkeypatch.setattr(WideSystem, "factor", None)
    for problem in (cm.ridge(X, y), cm.logistic(X, t, l2=1), cm.elastic_net(X, y, l1=1, l2=1)):
        assert cm.solve(problem.subject_to(problem["w"] >= 0)).solver == "coordinate_descent"


def test_a_path_keeps_its_working_set():
    X, y, _ = tall("plain", 60, 700)
    lams = np.geomspace(3000, 3, 12)
    for lam, result in zip(lams, cm.path(cm.lasso(X, y), lam=lams), strict=True):
        alone = cm.solve(cm.lasso(X, y, lam=lam), "interior_point")
        assert result["w"] == pytest.approx(alone["w"], abs=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_conjugate_gradients_on_sparse_data(classes, calls):
    X, y, _ = sparse(1000, 1100)
    factors = calls(IterativeSystem, "factor")
    problem = cm.logistic(X, np.argsort(np.argsort(y)) * classes // len(y), l2=1)
    agrees(problem, "newton", solver=cp.SCS, eps=1e-8)
    assert factors


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{"C": 3}, {"C": np.inf}, {"intercept": False}])
def test_smo(settings, kind):
    X, y, _ = tall(kind, 250)
    labels = y > np.quantile(y, 0.98 if kind == "rare class" else 0.5)
    agrees(cm.kernel_svm(X, labels, kernel=cm.kernels.RBF(3.0), **settings), "smo", named=True)


def test_smo_in_blocks_never_builds_the_kernel_matrix(monkeypatch):
    from sklearn.svm import SVC

    X, _, t = tall("sorted", 3000)
    monkeypatch.setattr(cm.kernels.KernelMatrix, "dense", None)
    result = cm.solve(cm.kernel_svm(X, t, kernel=cm.kernels.RBF(0.3), C=2))
    theirs = SVC(gamma=0.3, C=2, tol=1e-8).fit(X, t).decision_function(X)
    assert result.solver == "smo"
    assert result.model.decision_function(X) == pytest.approx(theirs, abs=1e-4)


def test_the_compiled_exponential_is_exact_to_rounding():
    x = np.concatenate([-np.geomspace(1e-20, 699, 100_000), [0, 1e-12, -701, -1e9]])
    exp_in_place(ours := x.copy(), compiled=True)
    assert ours == pytest.approx(np.exp(x), rel=1e-15, abs=1e-300)


@pytest.mark.parametrize("solver", ["interior_point", "newton", "coordinate_descent", "smo"])
def test_a_time_limit_stops_every_solver_early(solver):
    X, _, t = tall("plain", 1500, 80)
    problem = cm.kernel_svm(X[:, :3], t) if solver == "smo" else cm.logistic(X, t, l1=0.1)
    with pytest.warns(cm.AccuracyWarning):
        assert cm.solve(problem, solver, time_limit=1e-6).iterations <= 1


def test_small_fits_load_no_compiler():
    program = """
import sys, numpy as np, convexml as cm
X = np.random.default_rng(0).normal(size=(500, 30)); y = X[:, 0] + X[:, 1] ** 2
for p in (cm.lasso(X, y, lam=5), cm.kernel_svm(X, y > 1), cm.logistic(X, y > 1, l1=1)):
    cm.solve(p).model.predict(X)
cm.compare(cm.lasso(X, y, lam=5)), cm.solve(cm.kernel_svm(X[:80], y[:80] > 1), "smo")
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
