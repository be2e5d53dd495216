"""`certify` passes right answers and fails wrong ones."""

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE, SEPARABLE, X, Y, values_of
from scipy.optimize import brentq

import convexml as cm

SLACKS = ["slack_lp", "norm_svm", "soft_margin_svm"]
FREE = [name for name, build in CATALOGUE.items() if not build().constraints]
FREE.remove("least_squares-wide")  # Its optimum is zero, which has no relative gap.


def without_slacks(problem, result):
    return {v.name(): result[v] for v in problem.variables() if v.name() != "u"}


@pytest.mark.parametrize("case", CATALOGUE)
def test_the_answer_passes_without_multipliers_and_a_perturbed_one_fails(case):
    problem, rng = CATALOGUE[case](), np.random.default_rng(0)
    values = without_slacks(problem, cm.solve(problem))
    assert cm.certify(problem).ok
    assert cm.certify(CATALOGUE[case](), **values).ok
    for name, value in values.items():
        noise = 0.02 * max(np.abs(value).max(), 1) * (0.5 + rng.random(np.shape(value)))
        noise = (noise + noise.T) / 2 if name in ("P", "Z") else noise
        assert not cm.certify(problem, **values | {name: value + noise}).ok, name


@pytest.mark.parametrize("case", FREE)
def test_a_point_that_is_three_times_tol_worse_fails(case):
    problem, rng = CATALOGUE[case](), np.random.default_rng(0)
    result = cm.solve(problem)
    steps = {v: rng.normal(size=v.shape) for v in problem.variables()}

    def excess(length):
        for variable, step in steps.items():
            variable.value = result[variable] + length * step
        return problem.objective.value / result.value - 1

    length = brentq(lambda length: excess(length) - 3e-6, 0, 10, xtol=1e-14)
    assert excess(length) == pytest.approx(3e-6, rel=1e-3) and not cm.certify(problem).ok
    assert excess(1e-5 * length) < 1e-9 and cm.certify(problem).ok


@pytest.mark.parametrize("bound", [lambda w: w[0] <= 1, lambda w: cp.norm(w) <= 1])
@pytest.mark.parametrize("factor", [1 + 2e-5, 1 - 2e-5])
def test_a_point_just_off_an_active_constraint_fails(bound, factor):
    w = cp.Variable(2, name="w")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w - [3, 0])), [bound(w)])
    assert cm.certify(problem, w=[1, 0]).ok and not cm.certify(problem, w=[factor, 0]).ok


@pytest.mark.parametrize("case", [name for name in CATALOGUE if "-" not in name])
def test_clarabels_answer_passes(case):
    problem = CATALOGUE[case]()
    values_of(problem)
    assert cm.certify(problem).ok


@pytest.mark.parametrize("step", [0.01, -0.01])
@pytest.mark.parametrize("pick", [np.argmin, np.argmax])
@pytest.mark.parametrize("case", SLACKS)
def test_a_perturbed_slack_fails(case, pick, step):
    problem = CATALOGUE[case]()
    result = cm.solve(problem)
    values, u = without_slacks(problem, result), result["u"]
    assert cm.certify(problem, u=u, **values).ok
    u[pick(u)] += step
    assert not cm.certify(problem, u=u, **values).ok


def test_homework_in_plain_numpy():
    problem, centred = cm.ridge(X, Y, lam=5), X - X.mean(axis=0)
    w = np.linalg.solve(centred.T @ centred + 5 * np.eye(5), centred.T @ Y)
    assert cm.certify(problem, w=list(w), b=np.mean(Y - X @ w)).ok
    assert cm.certify(problem, w=w).ok
    assert not cm.certify(problem, w=1.01 * w).ok
    assert not cm.certify(problem, w=w * np.nan, b=0).ok
    assert not cm.certify(problem, w=w, b=np.inf).ok
    assert problem["w"].value is None


def test_the_unconstrained_answer_fails_under_a_constraint():
    problem = CATALOGUE["lasso"]()
    values = without_slacks(problem, cm.solve(problem))
    found = cm.certify(problem.subject_to(problem["w"] >= 0), **values)
    assert found.primal > 1e-2 and not found.ok


def test_a_point_far_along_a_separating_direction_fails():
    w = np.array([1.5, -1, 0, 0, 0.3])
    assert not cm.certify(cm.logistic(X, SEPARABLE), w=1e3 * w, b=1e3).ok


def test_bad_calls_are_named():
    problem = CATALOGUE["ridge"]()
    with pytest.raises(ValueError, match="nothing to certify"):
        cm.certify(problem)
    with pytest.raises(ValueError, match="parameter"):
        cm.certify(problem, lam=1)
    with pytest.raises(ValueError, match="shape"):
        cm.certify(problem, w=np.zeros(4), b=0)
    with pytest.raises(KeyError, match="theta"):
        cm.certify(problem, theta=0)


def test_unnamed_variables_go_by_the_users_names():
    theta = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(theta - 1)), [theta <= 0])
    assert cm.certify(problem, names=locals(), theta=[0, 0]).ok


def test_an_empty_row_or_a_far_bound_hides_no_violation():
    x = cp.Variable(2, name="x")
    rows = np.array([[0, 0], [1, 1], [1, 2]]) @ x >= [-1, 1, 1]
    assert not cm.certify(cp.Problem(cp.Minimize(cp.sum_squares(x + 1)), [rows]), x=[-1, -1])
    cost = cp.sum_squares(x) + 2 * cp.sum(x)
    assert not cm.certify(cp.Problem(cp.Minimize(cost), [x <= 1e12, x >= 0]), x=[-1, -1])


def test_a_point_far_out_is_not_excused_for_its_size():
    x = cp.Variable(2, name="x")
    impossible = cp.Problem(cp.Minimize(0), [x[0] >= x[1] + 1, x[1] >= x[0] + 1])
    assert not any(cm.certify(impossible, x=[far, far]) for far in (1e7, 1e12, 1e20))


def test_rounding_along_a_null_direction_is_no_optimum():
    rng = np.random.default_rng(0)
    for _ in range(10):
        B = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 5))
        S, v, nu = B.T @ B, cp.Variable(5), cp.Variable()
        delta = S @ rng.normal(size=5)
        gain = nu - cp.quad_form(v, cp.psd_wrap(S))
        result = cm.solve(cp.Problem(cp.Maximize(gain), [2 * S @ v == nu * delta]))
        assert result.value == pytest.approx(1 / (delta @ np.linalg.pinv(S, 1e-10) @ delta))


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "ECOS"])
@pytest.mark.parametrize("cost", [cp.sum, cp.sum_squares, cp.norm])
def test_an_optimum_at_the_origin_is_certified(cost, solver):
    x = cp.Variable(3, name="x")
    problem = cp.Problem(cp.Minimize(cost(x)), [x >= 0, cp.norm(x) <= 1])
    assert cm.solve(problem, solver).value == pytest.approx(0, abs=0 if solver == "auto" else 1e-7)
    assert not cm.certify(problem, x=[0.01, 0, 0]) and not cm.certify(problem, x=[-1e-4, 0, 0])


def test_a_tiny_optimum_is_not_taken_for_the_origin():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x) - 2e-12 * cp.sum(x)), [x >= 0])
    assert cm.solve(problem)["x"] == pytest.approx([1e-12, 1e-12], rel=1e-9, abs=0)
    assert not cm.certify(problem, x=[2e-12, 0])
