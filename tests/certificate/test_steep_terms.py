"""A large term that is constant near the optimum hides no error in the terms beside it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import convexml as cm

A = np.array([1.0, 2, 3])


def minimize(cost, *constraints):
    return cp.Problem(cp.Minimize(cost), list(constraints))


@pytest.mark.filterwarnings("ignore::convexml.AccuracyWarning")
@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "PIQP"])
@pytest.mark.parametrize("penalty", [1e7, 1e8, 1e10])
@pytest.mark.parametrize("seed", range(3))
def test_a_shortage_that_cannot_be_avoided(seed, penalty, solver):
    costs = np.random.default_rng(seed).integers(0, 100, (5, 5))
    X, short = cp.Variable((5, 5), nonneg=True), cp.Variable(5)
    shipping = cp.vdot(costs, X)
    rules = cp.sum(X, 0) + short >= 2, cp.sum(X, 1) <= 1, short >= 1
    result = cm.solve(minimize(shipping + penalty * cp.sum(short), *rules), solver)
    least = costs[linear_sum_assignment(costs)].sum()
    assert result.status != "optimal" or result[shipping] == pytest.approx(least, rel=1e-2)


@pytest.mark.parametrize("norm", [cp.norm1, cp.norm])
@pytest.mark.parametrize("penalty", [1e6, 1e8, 1e10])
def test_a_target_that_cannot_be_met(norm, penalty):
    rng, x = np.random.default_rng(0), cp.Variable(5)
    fit = cp.norm1(rng.normal(size=(25, 5)) @ x - rng.normal(size=25))
    G = rng.normal(size=(2, 5))
    least = minimize(fit, G @ x == 0).solve(cp.HIGHS)
    result = cm.solve(minimize(fit + penalty * norm(G @ x - 1), G @ x <= 0))
    assert result[fit] == pytest.approx(least, rel=1e-5)


WORSE = {
    "common cost": (lambda x: minimize((1e7 + A) @ x, x >= 0, cp.sum(x) == 1), [1, 0, 0]),
    "far target": (lambda x: minimize(cp.sum_squares(x - A - 1e4), cp.sum(x) == 6), A),
    "long norm": (lambda x: minimize(cp.norm(cp.hstack([x - A, 1e4]))), A),
    "flat penalty": (
        lambda x: minimize(1e8 * (cp.norm1(x) + cp.norm1(x - 9)) + cp.sum_squares(x - A)),
        A,
    ),
}


@pytest.mark.parametrize("name", WORSE)
def test_certify_tells_the_minimiser_from_its_mirror_image(name):
    build, best = WORSE[name]
    problem = build(cp.Variable(3, name="x"))
    assert cm.certify(problem, x=best)
    assert not cm.certify(problem, x=best[::-1])


def test_an_epigraph_must_be_tight_beside_a_large_cost():
    x, t, y = cp.Variable(3, name="x"), cp.Variable(name="t"), cp.Variable(name="y")
    problem = minimize(cp.sum_squares(x) + t + 1e7 * y, cp.norm(x - A) <= t, y >= 1)
    length = np.linalg.norm(A)
    assert cm.certify(problem, x=A / length / 2, t=length - 0.5, y=1)
    assert not cm.certify(problem, x=A / length / 2, t=9, y=1)


def test_a_value_far_from_an_optimum_of_zero_fails():
    x = cp.Variable(2, name="x")
    problem = minimize(-x[0], x[1] >= (1 + 1e-8) * x[0], x[1] <= x[0], x[0] <= 100)
    assert not cm.certify(problem, x=[100, 100])


@pytest.mark.parametrize("lead", [15, 25])
def test_one_term_may_dominate_a_log_sum_exp(lead):
    x, y = cp.Variable(3), cp.Variable()
    result = cm.solve(minimize(cp.log_sum_exp(cp.hstack([x - A, A - x, y + lead])), y >= 0))
    assert result[x] == pytest.approx(A)


def test_a_slope_along_a_null_direction_in_mixed_units():
    unit, x = 2.0 ** np.array([-5, 5, -2, -7, 14]), cp.Variable(5)
    L = unit * np.array([[4, 2, 2, 3, -11], [-1, -3, -4, -1, 9], [4, -3, 4, 2, -7]])
    q = unit * np.array([-34 + 2.0**-21, 3, -34, -21, 86])
    with pytest.raises(cm.SolveError):
        cm.solve(minimize(cp.quad_form(x, L.T @ L) + q @ x))


@pytest.mark.parametrize("n", [20, 250])
def test_the_centre_of_a_far_ball_is_not_its_optimum(n):
    x, cost = cp.Variable(n, name="x"), np.linspace(1, 2, n)
    problem = minimize(cost @ x, cp.norm(x - 1e6) <= 1)
    assert cm.certify(problem, x=1e6 - cost / np.linalg.norm(cost))
    assert not cm.certify(problem, x=np.full(n, 1e6))


def test_a_flat_loss_of_many_variables():
    a, x = np.linspace(-2, 2, 210), cp.Variable(210)
    result = cm.solve(minimize(cp.sum(cp.logistic(x - a + 20) + cp.logistic(a - x + 20))))
    assert result[x] == pytest.approx(a, abs=1e-2)


def laplacian(n):
    edges = np.triu(np.random.default_rng(0).random((n, n)) < 0.3, 1) | np.eye(n, k=1, dtype=bool)
    return np.diag((edges + edges.T).sum(axis=0)) - 1.0 * (edges + edges.T)


def test_a_slope_is_not_lost_on_the_way_to_a_far_bound():
    L, a, x = laplacian(30), np.arange(30) % 7 - 3, cp.Variable(30)
    cost = cp.quad_form(x, cp.psd_wrap(L)) - 2 * (L @ a) @ x + 2.0**-24 * cp.sum(x)
    try:
        mean = cm.solve(minimize(cost, cp.sum(x) >= -30 * 2**20))[x].mean()
    except cm.SolveError as error:
        assert type(error) is cm.SolveError
    else:
        assert mean == pytest.approx(-(2**20))


def test_the_bracket_allows_for_a_form_that_cancels():
    L, a, x = laplacian(220), np.arange(220) % 7 - 3, cp.Variable(220)
    least = a @ a - a @ np.linalg.solve(L + np.eye(220), a)
    found = cm.solve(minimize(cp.quad_form(x, cp.psd_wrap(L)) + cp.sum_squares(x - 1e6 - a)))
    assert found.certificate.lower <= least <= found.certificate.upper


@pytest.mark.parametrize("cost", [1e9, 1e12, 1e15])
@pytest.mark.parametrize("seed", range(12))
def test_multipliers_that_cancel_bury_no_block_beside_a_large_cost(seed, cost):
    rng, x, u = np.random.default_rng(seed), cp.Variable(3), cp.Variable()
    fit = cp.norm1(rng.integers(-3, 4, (4, 3)) @ x - rng.integers(-3, 4, 4))
    row = rng.integers(1, 4, 3) @ x
    rules = [row <= 0, row >= 0, rng.integers(-3, 4, (2, 3)) @ x <= 2]
    least = minimize(fit, *rules).solve(cp.HIGHS)
    assert cm.solve(minimize(fit + cost * u, u >= 1, *rules))[fit] == pytest.approx(least, abs=1e-5)


def test_a_ball_of_negative_size_is_empty():
    x = cp.Variable(2)
    with pytest.raises(cm.InfeasibleError):
        cm.solve(minimize(cp.sum_squares(x - 1), cp.sum_squares(x) <= -1))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("slope", [1e6, 1e8, 1e12])
def test_a_steep_piece_costs_the_others_no_digits(slope, order):
    x = cp.Variable()
    for pieces in ([slope * x, 0.1 * x], [slope * x, 0.1 * x, -1]):
        found = cm.solve(minimize(cp.maximum(*pieces[::order]) + cp.square(x + 5))).certificate
        assert found.lower <= -0.5025 <= found.upper
