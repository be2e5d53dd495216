"""No offset, outlier or cancellation gets a wrong point certified, or a right one refused."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.datasets import load_diabetes

import convexml as cm
from convexml.estimators import QuantileRegressor


def planted(outlier):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(150, 3))
    y = X @ [2, -1, 3] + rng.normal(size=150)
    y[7] = outlier
    return X, y


@pytest.mark.parametrize("sense", [1, -1])
@pytest.mark.parametrize("seed", range(5))
def test_the_bracket_holds_the_optimum_of_a_linear_program(seed, sense):
    rng, x = np.random.default_rng(seed), cp.Variable(4)
    A, c = rng.normal(size=(9, 4)), rng.normal(size=4)
    best = sense * linprog(sense * c, A, np.ones(9), bounds=(-2, 2)).fun
    goal = (cp.Minimize if sense > 0 else cp.Maximize)(c @ x)
    for solver in ("auto", "CLARABEL"):
        found = cm.solve(cp.Problem(goal, [A @ x <= 1, cp.abs(x) <= 2]), solver).certificate
        assert found.kind == "bound"
        assert found.lower <= best <= found.upper <= found.lower + 1e-9


@pytest.mark.parametrize("offset", [1.7e9, -4e10])
@pytest.mark.parametrize("loss", [cp.norm1, cp.sum_squares, cp.norm])
def test_an_offset_does_not_change_a_monotone_fit(loss, offset):
    noise, x = np.random.default_rng(1).normal(size=40), cp.Variable(40, name="x")
    e = np.round((np.cos(np.arange(40) / 4) + 0.3 * noise) * 1024) / 1024
    clean, shifted = (
        cp.Problem(cp.Minimize(loss(x - y)), [cp.diff(x) >= 0]) for y in (e, e + offset)
    )
    assert cm.solve(shifted).value == pytest.approx(clean.solve(cp.CLARABEL), rel=1e-5)
    assert not cm.certify(shifted, x=e + offset)
    assert not cm.certify(shifted, x=np.sort(e) + offset)


@pytest.mark.parametrize("outlier", [1e8, 1e12, 1e15])
def test_an_outlier_does_not_move_a_quantile_fit(outlier):
    X, y = load_diabetes(return_X_y=True)
    fits = [
        QuantileRegressor(quantile=0.9, alpha=0).fit(X, np.r_[first, y[1:]]).coef_
        for first in (1e4, outlier)
    ]
    assert fits[1] == pytest.approx(fits[0], rel=1e-6)


@pytest.mark.parametrize("outlier", [1e9, -1e13])
@pytest.mark.parametrize("formulation", [cm.least_absolute, cm.huber])
def test_an_outlier_does_not_hide_a_fit_of_zero(formulation, outlier):
    assert not cm.certify(formulation(*planted(outlier)), w=np.zeros(3), b=0)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "PIQP"])
def test_an_optimum_may_cancel_to_zero(solver):
    A, B = cp.Variable((2, 3), name="A"), np.array([[5, -2, 1], [-3, 4, -5]])
    problem = cp.Problem(cp.Maximize(cp.sum(A)), [A <= B])
    assert cm.solve(problem, solver)[A] == pytest.approx(B, abs=1e-6)
    assert not cm.certify(problem, A=B - 1e-3)


def test_redundant_constraints_do_not_change_a_concave_fit(shared_data):
    houses = pd.read_csv(shared_data / "california_housing.csv.gz")
    price = houses.medianHouseValue / 1e5
    groups = price.groupby(houses.medianIncome.round(2)).agg(["mean", "size"])
    f = cp.Variable(len(groups))
    loss = cp.Minimize(groups["size"].to_numpy() @ cp.square(f - groups["mean"].to_numpy()))
    slope = cp.diff(f) / np.diff(groups.index)
    least = cp.Problem(loss, [cp.diff(slope) <= 0, slope[-1] >= 0]).solve(cp.CLARABEL)
    found = cm.solve(cp.Problem(loss, [cp.diff(slope) <= 0, cp.diff(f) >= 0]))
    assert found.value == pytest.approx(least, rel=1e-6)


def test_repeated_points_take_their_majority_label_at_a_huge_c():
    rng = np.random.default_rng(5)
    X, y = rng.integers(0, 7, (50, 2)).astype(float), rng.integers(0, 2, 50)
    model = cm.solve(cm.kernel_svm(X, y, kernel=cm.kernels.RBF(10), C=1e10)).model
    assert (model.predict(X) == y).sum() == pd.crosstab(X @ [7, 1], y).max(axis=1).sum()


@pytest.mark.parametrize("failing", [{"solver": "direct"}, {"tol": 2}, {"time_limit": 1e-9}])
def test_a_failed_solve_leaves_no_status(failing):
    X, y = planted(0)
    problem = cm.least_absolute(X, y)
    cm.solve(problem)
    with pytest.raises((cm.SolveError, ValueError)):
        cm.solve(problem, **failing)
    assert problem.status is None and problem.value is None


def test_the_error_holds_the_best_answer_found():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Maximize(cp.sum(cp.log(x))), [x @ [1, 2] <= 4])
    with pytest.raises(cm.SolveError) as failure:
        cm.solve(problem, tol=1e-30)
    best = failure.value.result
    assert best.status == "inaccurate" and best["x"] == pytest.approx([2, 1], rel=1e-4)
    assert problem.status is None


@pytest.mark.parametrize("weight", [1e8, 1e12])
@pytest.mark.parametrize("seed", range(4))
def test_a_heavy_row_does_not_drop_a_timestamp(seed, weight):
    rng, s = np.random.default_rng(seed), np.r_[weight, np.ones(19)]
    X = np.round(16 * rng.normal(size=(20, 3)))
    y = np.round(X @ [1, -2, 3] + 5 * rng.normal(size=20))
    root = np.sqrt(s)
    exact = np.linalg.lstsq(root[:, None] * np.c_[X, np.ones(20)], root * y)[0][:3]
    found = cm.solve(cm.least_squares(X + np.array([1.7e12, 0, 0]), y, weights=s))
    assert found["w"] == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("seed", range(5))
def test_the_residual_may_lie_in_a_row_of_zeros(seed, rows):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, 20)), rng.normal(size=20)
    X[0] = 0
    found = cm.solve(cm.least_squares(X, X @ w + (np.arange(rows) == 0), intercept=False))
    assert found["w"] == pytest.approx(w) and found.value == pytest.approx(1)


def test_an_optimum_that_few_floats_come_near_is_right_or_refused():
    """Whether the first square vanishes at any point near the minimiser is a matter of rounding."""
    errors = []
    for large in (1e8, 1e9, 1.7e9, 3e9, 7e9):
        x, y = cp.Variable(), cp.Variable()
        cost = cp.square(large * x + (large + 1) * y) + cp.square(x + y) - y
        with suppress(cm.SolveError):
            value = cm.solve(cp.Problem(cp.Minimize(cost))).value
            errors += [value / (-(1 + large**2) / 4) - 1, y.value / ((1 + large**2) / 2) - 1]
    assert len(errors) >= 4 and np.abs(errors).max() < 1e-5


@pytest.mark.parametrize("later", [0, 5])
@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("seed", range(4))
def test_a_repeated_timestamp_changes_no_fit(seed, loss, later):
    rng = np.random.default_rng(seed)
    t, y = rng.integers(0, 1000, 9), 10 * rng.normal(size=9)
    w, v = cp.Variable(3), cp.Variable(2)
    least = cp.Problem(cp.Minimize(loss(v[0] * t + v[1] - y))).solve("CLARABEL")
    X = np.c_[1.7e12 + t, 1.7e12 + t + later, np.ones(9)]
    result = cm.solve(cp.Problem(cp.Minimize(loss(X @ w - y))))
    assert result.value == pytest.approx(least, rel=1e-5)
    assert later or w.value[0] == pytest.approx(w.value[1])


@pytest.mark.parametrize("total", [cp.sum, lambda x: x[0] + x[1]])
@pytest.mark.parametrize("window", [1, 600])
def test_a_timestamp_is_held_to_the_duration_that_it_is_tied_to(total, window):
    x, start = cp.Variable(2, name="x"), 1.7e9
    rules = [x >= 0, x[0] >= start, total(x) <= start + window]
    problem = cp.Problem(cp.Maximize(x[0] + 2 * x[1]), rules)
    assert cm.certify(problem, x=[start, window]).ok
    assert not cm.certify(problem, x=[start + window, 0]).ok
    assert not cm.certify(problem, x=[start + window, window]).ok
