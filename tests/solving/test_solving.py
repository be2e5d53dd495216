"""`solve` on every formulation, against Clarabel, scikit-learn, SciPy and the closed forms."""

import warnings
from functools import cache

import catalogue as data
import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE, values_of
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from scipy.optimize import nnls
from sklearn import linear_model as lm
from sklearn import svm

import convexml as cm
from convexml.solvers.registry import OURS, every_solver
from convexml.solving.compiled import CompiledProblem

FORMULATIONS = [name for name in CATALOGUE if "-" not in name]
SEMIDEFINITE = ("pca", "kmeans_relaxation")


@cache
def reference(case):
    problem = CATALOGUE[case]()
    values = values_of(problem)
    return problem.value, values


def forbid_compiling(monkeypatch):
    """The calls are listed too, since `auto` would carry on past the error."""
    calls = []

    def refuse(*arguments, **keywords):
        calls.append(arguments)
        raise AssertionError("cvxpy's compiler was called")

    monkeypatch.setattr(cp.Problem, "get_problem_data", refuse)
    monkeypatch.setattr(SolvingChain, "apply", refuse)
    return calls


def test_the_ban_on_compiling_is_felt(monkeypatch):
    forbid_compiling(monkeypatch)
    with pytest.raises(cm.SolveError, match=r"^CLARABEL failed: cvxpy's compiler was called"):
        cm.solve(CATALOGUE["ridge"](), "CLARABEL")


@pytest.mark.parametrize("case", CATALOGUE)
def test_auto_agrees_with_clarabel_and_the_closed_form(case, monkeypatch):
    best, calls = reference(case)[0], forbid_compiling(monkeypatch)
    result = cm.solve(CATALOGUE[case]())
    accuracy = 1e-6 if case.startswith(SEMIDEFINITE) else 1e-8  # Clarabel's limit on those.
    assert result.status == "optimal" and result.solver in OURS and not calls
    assert result.value == pytest.approx(best, rel=accuracy, abs=1e-9)
    if result.problem.info.closed_form:
        assert result.closed_form_error <= accuracy


@pytest.mark.parametrize("case", CATALOGUE)
def test_every_solver_that_can_take_it_agrees_with_clarabel(case):
    problem, best = CATALOGUE[case](), reference(case)[0]
    task = CompiledProblem(problem).task
    solvers = every_solver() if case in FORMULATIONS else OURS.values()
    for name in (solver.name for solver in solvers if solver.refusal(task) is None):
        with warnings.catch_warnings():
            if name == "OSQP":  # It is slow to converge on linear programs, and must say so.
                warnings.simplefilter("ignore", cm.AccuracyWarning)
            result = cm.solve(problem, name)
        assert result.solver == name
        if result.status == "optimal":
            assert result.value == pytest.approx(best, rel=2e-6, abs=1e-8), name


N, TIGHT = len(data.X), {"tol": 1e-12, "max_iter": 100_000}
SCIKIT = {
    "least_squares": (lm.LinearRegression(), data.Y),
    "ridge": (lm.Ridge(5), data.Y),
    "lasso": (lm.Lasso(15 / (2 * N), **TIGHT), data.Y),
    "elastic_net": (lm.ElasticNet(10.5 / N, l1_ratio=7.5 / 10.5, **TIGHT), data.Y),
    "least_absolute": (lm.QuantileRegressor(quantile=0.5, alpha=0), data.Y),
    "quantile": (lm.QuantileRegressor(quantile=0.8, alpha=0), data.Y),
    "logistic-l2": (lm.LogisticRegression(alpha=2, solver="newton-cholesky", **TIGHT), data.LABELS),
    "soft_margin_svm": (svm.SVC(C=2, kernel="linear", tol=1e-10), data.LABELS),
}


@pytest.mark.parametrize("case", SCIKIT)
def test_coefficients_are_scikit_learns(case):
    (estimator, y), result = SCIKIT[case], cm.solve(CATALOGUE[case]())
    estimator.fit(data.X, y)
    accuracy = 1e-4 if "svm" in case else 1e-8  # LIBSVM holds its kernel in single precision.
    assert result["w"] == pytest.approx(estimator.coef_.ravel(), abs=accuracy)
    assert result["b"] == pytest.approx(np.ravel(estimator.intercept_)[0], abs=accuracy)


def test_nonnegative_least_squares_is_scipys():
    problem = CATALOGUE["least_squares-no_intercept"]()
    result, w = cm.solve(problem.subject_to(problem["w"] >= 0)), nnls(data.X, data.Y)[0]
    assert result["w"] == pytest.approx(w, abs=1e-10)
    assert ((result["w"] == 0) == (w == 0)).all()


def change(kind, x, at):
    """A constraint or a term that moves the optimum of x away from the value that it is at."""
    high, low, top = np.argmax(at), np.argmin(at), np.abs(at).max()
    return {
        "bounds": lambda: cp.abs(x) <= 0.97 * top,
        "equality": lambda: x[high] == 0.9 * at[high],
        "order": lambda: x[high] <= x[low],
        "ball2": lambda: cp.norm(x) <= 0.98 * np.linalg.norm(at),
        "ball1": lambda: cp.norm1(x) <= 0.98 * np.abs(at).sum(),
        "term": lambda: 0.3 * cp.norm1(x - 0.1) + cp.sum_squares(x),
    }[kind]()


def check_against_clarabel(problem, before):
    values_of(problem, 1e-9)
    if problem.status == "infeasible":
        with pytest.raises(cm.InfeasibleError):
            cm.solve(problem)
        return None
    best, result = problem.value, cm.solve(problem)
    assert result.status == "optimal" and cm.certify(problem).ok
    assert result.value == pytest.approx(best, rel=1e-6)
    assert abs(result.value - before) > 1e-6 * abs(before)
    assert max((np.max(c.violation()) for c in problem.constraints), default=0) <= 1e-6
    return result


@pytest.mark.parametrize("kind", ["bounds", "equality", "order", "ball2", "ball1", "term"])
@pytest.mark.parametrize("case", [*FORMULATIONS, "logistic-softmax"])
def test_an_added_constraint_or_term_is_honoured(case, kind):
    problem, (before, values) = CATALOGUE[case](), reference(case)
    name = next(name for name in ("w", "alpha", "c", "x", "P", "Z") if name in values)
    added = change(kind, cp.vec(problem[name], order="C"), values[name].ravel())
    if kind != "term":
        changed = problem.subject_to(added)
    else:
        changed = problem.plus(-added if isinstance(problem.objective, cp.Maximize) else added)
    result = check_against_clarabel(changed, before)
    if result is not None:
        assert result.closed_form is None
        assert result.solver in OURS or case in SEMIDEFINITE


@pytest.mark.parametrize("kind", ["bounds", "equality", "order", "ball2", "term"])
@pytest.mark.parametrize("case", ["slack_lp", "norm_svm", "soft_margin_svm"])
def test_a_constraint_or_term_on_the_slacks_is_honoured(case, kind):
    problem, (before, values) = CATALOGUE[case](), reference(case)
    added = change(kind, problem["u"], values["u"])
    changed = problem.plus(added) if kind == "term" else problem.subject_to(added)
    assert check_against_clarabel(changed, before).solver in OURS


@pytest.mark.parametrize("lam", [0.01, 1, 100])
@pytest.mark.parametrize("method", [cm.ridge, cm.lasso])
def test_ecos_is_accurate_on_large_sums_of_squares(method, lam):
    from sklearn.datasets import load_diabetes

    result = cm.solve(method(*load_diabetes(return_X_y=True), lam=lam), "ECOS")
    assert result.value == pytest.approx(cm.solve(result.problem).value, rel=1e-6)
