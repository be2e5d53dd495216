"""Gradient descent, held to its own recurrence and to the other solvers."""

import re

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import scale

import convexml as cm
from convexml.solvers import gradient_descent

X, Y = load_diabetes(return_X_y=True)
CELLS, BENIGN = load_breast_cancer(return_X_y=True)
SMOOTH = [
    cm.least_squares(X, Y),
    cm.ridge(X, Y, lam=1),
    cm.huber(X, Y, delta=30),
    cm.logistic(scale(CELLS), BENIGN, l2=1),
    cm.logistic(scale(X), Y > 140),
]


@pytest.mark.parametrize("problem", SMOOTH)
def test_the_defaults_reach_the_optimum(problem):
    result, best = cm.solve(problem, "gradient_descent"), cm.solve(problem)
    assert best.solver != result.solver and result.distance_to(best) < 1e-8
    assert result.history[-1].value == pytest.approx(best.value, rel=1e-8)
    assert np.diff([step.value for step in result.history]).max() <= 1e-14 * best.value
    assert len(result.iterates["w"]) == result.iterations + 1
    assert all(cm.solve(problem, name).history for name in ("newton", "interior_point"))


def test_a_fixed_step_follows_the_recurrence_in_the_users_units():
    A, w = X[:, :2] + 10, cp.Variable(2, name="w")
    problem = cp.Problem(cp.Maximize(-cp.sum_squares(A @ w - Y) / 442))
    with pytest.warns(cm.AccuracyWarning):
        result = cm.solve(problem, "gradient_descent", step=1e-3, max_iter=5, start={"w": [1, 2]})
    points = [np.array([1.0, 2.0])]
    for _ in range(5):
        points.append(points[-1] - 2e-3 * A.T @ (A @ points[-1] - Y) / 442)
    assert result.iterates["w"] == pytest.approx(np.array(points))
    assert result.status == "inaccurate" and result["w"] == pytest.approx(points[-1])
    assert result.history[-1].value == pytest.approx(result.value)


@pytest.mark.parametrize(
    "problem", [cm.ridge(scale(X), Y, lam=50), cm.logistic(scale(X), Y > 140, l2=10)]
)
def test_the_step_that_a_divergence_suggests_works(problem):
    with pytest.raises(cm.SolveError, match="diverges") as error:
        cm.solve(problem, "gradient_descent", step=1)
    step = float(re.search(r"Use step=(\S+),", str(error.value))[1])
    assert cm.solve(problem, "gradient_descent", step=step).status == "optimal"


def test_limits_on_time_and_memory(monkeypatch):
    monkeypatch.setattr(gradient_descent, "_MOST_KEPT", 110)
    with pytest.warns(cm.AccuracyWarning):
        result = cm.solve(SMOOTH[0], "gradient_descent", step=1e-9, max_iter=10**9, time_limit=0.5)
    assert len(result.iterates["w"]) <= 10 and (result.iterates["w"][-1] == result["w"]).all()


def test_refusals():
    with pytest.raises(cm.SolveError, match="smooth"):
        cm.solve(cm.lasso(X, Y, lam=1), "gradient_descent")
    with pytest.raises(ValueError, match="step"):
        cm.solve(SMOOTH[0], "gradient_descent", step=-1)
    with pytest.raises(cm.UnboundedError):
        cm.solve(cm.logistic([0, 1, 2, 3], [0, 0, 1, 1]), "gradient_descent")
