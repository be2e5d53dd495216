"""Problems large enough to reach each kind of linear algebra, against Clarabel and NumPy."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from catalogue import CATALOGUE, X, values_of
from sklearn.isotonic import isotonic_regression

import convexml as cm
from convexml.linalg.kkt.sparse import SparseSystem
from convexml.linalg.kkt.wide import WideSystem
from convexml.solvers.registry import OURS
from convexml.solving.compiled import CompiledProblem


def regression(n, d, density=None):
    rng = np.random.default_rng(n)
    A = rng.normal(size=(n, d))
    A = A if density is None else sp.csr_array(A * (rng.random((n, d)) < density))
    return A, A[:, :3] @ np.array([3.0, -2, 1]) + 1 + rng.normal(size=n)


def solved(problem):
    result = cm.solve(problem)
    assert result.solver in OURS
    return result


def check_against_clarabel(problem):
    values_of(problem, 1e-9)
    best = problem.value
    assert solved(problem).value == pytest.approx(best, rel=1e-7)


def ridge_by_numpy(A, y, lam):
    U, s, V = np.linalg.svd(A - A.mean(axis=0), full_matrices=False)
    return (s * (s > 1e-9) / (s**2 + lam + 1e-300) * ((y - y.mean()) @ U)) @ V


@pytest.fixture
def factored(monkeypatch):
    """The kinds of system that have been factored."""
    kinds = set()
    for kind in (WideSystem, SparseSystem):

        def factor(self, *arguments, original=kind.factor, **keywords):
            kinds.add(type(self))
            return original(self, *arguments, **keywords)

        monkeypatch.setattr(kind, "factor", factor)
    return kinds


def test_wide_least_norm(factored):
    A, y = regression(60, 600)
    assert solved(cm.least_norm(A, y))["x"] == pytest.approx(np.linalg.pinv(A) @ y, abs=1e-11)
    assert WideSystem in factored


@pytest.mark.parametrize("lam", [0, 3])
def test_wide_ridge_and_least_squares(lam, factored):
    A, y = regression(60, 600)
    result = solved(cm.ridge(A, y, lam=lam) if lam else cm.least_squares(A, y))
    assert result["w"] == pytest.approx(ridge_by_numpy(A, y, lam), abs=1e-10)
    assert WideSystem in factored


def test_wide_lasso(factored):
    problem = cm.lasso(*regression(60, 600), lam=20)
    check_against_clarabel(problem)
    assert problem.value == pytest.approx(cm.solve(problem, "interior_point").value, rel=1e-10)
    assert WideSystem in factored


SERIES = np.sin(np.linspace(0, 5, 2000)) + np.random.default_rng(0).normal(0, 0.3, 2000)


@pytest.mark.parametrize("order", [1, 2])
def test_trend_filter(order, factored):
    x = cp.Variable(2000)
    cost = cp.sum_squares(x - SERIES) + 50 * cp.norm1(cp.diff(x, order))
    check_against_clarabel(cp.Problem(cp.Minimize(cost)))
    assert SparseSystem in factored


def test_isotonic_regression(factored):
    x = cp.Variable(2000)
    result = solved(cp.Problem(cp.Minimize(cp.sum_squares(x + SERIES)), [cp.diff(x) >= 0]))
    assert result[x] == pytest.approx(isotonic_regression(-SERIES), abs=1e-8)
    assert SparseSystem in factored


def test_tall_squares_are_reduced():
    A, y = regression(5000, 20)
    problem = cm.ridge(A, y, lam=30)
    assert max(term.height for term in CompiledProblem(problem).task.structure.terms) <= 22
    assert solved(problem)["w"] == pytest.approx(ridge_by_numpy(A, y, 30), abs=1e-11)
    problem = cm.lasso(A, y, lam=100)
    check_against_clarabel(problem.subject_to(problem["w"] >= 0))


@pytest.mark.parametrize(
    "case",
    [
        "least_squares",
        "ridge",
        "lasso",
        "quantile",
        "huber",
        "soft_margin_svm",
        "norm_svm",
        "logistic",
        "logistic-softmax",
    ],
)
def test_large_offsets_change_no_coefficient(case):
    w = values_of(CATALOGUE[case]())["w"]
    assert solved(CATALOGUE[case](X=X + 1e6))["w"] == pytest.approx(w, abs=1e-5)


@pytest.mark.parametrize("shape", [(1000, 200), (150, 600)])
@pytest.mark.parametrize(
    "build",
    [
        lambda A, y: cm.ridge(A, y, lam=1),
        lambda A, y: cm.lasso(A, y, lam=3),
        lambda A, y: cm.soft_margin_svm(A, y > 1, C=1),
        lambda A, y: cm.logistic(A, y > 1, l2=1),
    ],
    ids=["ridge", "lasso", "svm", "logistic"],
)
def test_sparse_data(build, shape):
    check_against_clarabel(build(*regression(*shape, density=0.02)))


@pytest.mark.parametrize("kernel", [cm.kernels.Polynomial(3, 0, 0.5), cm.kernels.Polynomial(2, 1)])
def test_a_polynomial_kernel_far_from_zero(kernel):
    rng = np.random.default_rng(0)
    X, t = rng.normal(100, 1, (80, 2)), rng.integers(0, 2, 80)
    matrix = cm.kernels.KernelMatrix(kernel, X)
    matrix.expand_if_large(1.0)
    assert matrix.features @ matrix.features.T == pytest.approx(kernel(X, X), rel=1e-12)
    primal = cm.solve(cm.soft_margin_svm(matrix.features, t))
    assert solved(cm.kernel_svm(X, t, kernel=kernel)).value == pytest.approx(primal.value, rel=1e-6)


def test_a_bound_that_does_not_bind_leaves_the_least_norm_answer():
    A, y = regression(6, 11)
    free = solved(cm.least_squares(A, y))["w"]
    assert solved(cm.lasso(A, y, radius=1e4))["w"] == pytest.approx(free, abs=1e-9)


def test_coordinate_descent_breaks_a_tie_by_least_norm():
    X, y = np.array([[1.0, 10], [2, 20], [4, 40]]), np.array([1.0, 2, 4])
    result = cm.solve(cm.least_squares(X, y), solver="coordinate_descent")
    assert result["w"] == pytest.approx(np.linalg.pinv(X) @ y)
