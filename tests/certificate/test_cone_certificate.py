"""The certificate accepts good answers and rejects bad ones, on every cone and at every scale."""

import math
import warnings

import cvxpy as cp
import numpy as np
import pytest
from wild_problems import GENERAL

import convexml as cm

scales = pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])


def known(cone, scale):
    """A problem that needs the cone, its variable, its minimiser, all in units of `scale`."""
    a = np.array([1.0, 2.0, 5.0])
    x = cp.Variable(3, name="x")
    if cone == "linear":
        return cp.Problem(cp.Minimize(a @ x), [x >= scale * a, x[0] == 2 * scale]), x, [2, 2, 5]
    if cone == "quadratic":
        cost = cp.sum_squares(x - scale * a)
        return cp.Problem(cp.Minimize(cost), [x <= 3 * scale]), x, [1, 2, 3]
    if cone == "soc":
        return cp.Problem(cp.Maximize(a @ x), [cp.norm(x) <= scale]), x, a / math.sqrt(30)
    if cone == "exp":
        cost = cp.sum(cp.rel_entr(x, scale * a))
        return cp.Problem(cp.Minimize(cost), [cp.sum(x) == scale]), x, a / 8
    if cone == "power":
        constraints = [cp.PowCone3D(x[0], x[1], x[2], 0.25), x[0] <= 16 * scale, x[1] <= scale]
        return cp.Problem(cp.Maximize(x[2]), constraints), x, [16, 1, 2]
    if cone == "long power":
        t = cp.Variable()
        constraints = [cp.PowConeND(x, t, a / 8), cp.sum(x) <= scale]
        return cp.Problem(cp.Maximize(t), constraints), x, a / 8
    constraints = [cp.diag(x) >> scale * np.outer(a, a)]
    return cp.Problem(cp.Minimize(cp.sum(x)), constraints), x, 8 * a


CONES = ["linear", "quadratic", "soc", "exp", "power", "long power", "psd"]
ONE_STEP = {
    "CLARABEL": {"max_iter": 1},
    "ECOS": {"max_iters": 1},
    "SCS": {"max_iters": 3},
    "OSQP": {"max_iter": 3, "polishing": False},
}


@scales
@pytest.mark.parametrize("cone", CONES)
def test_the_bracket_holds_the_optimum(cone, scale):
    problem, x, best = known(cone, scale)
    result = cm.solve(problem)
    assert result[x] / scale == pytest.approx(best, rel=1e-5)
    found = result.certificate
    assert found.kind == "bound" and found.lower <= result.value <= found.upper
    assert found.upper - found.lower <= 1e-6 * abs(result.value)


@scales
@pytest.mark.parametrize("cone", CONES)
@pytest.mark.parametrize("name", ONE_STEP)
def test_a_solvers_answer_passes_only_when_it_is_right(name, cone, scale):
    problem, x, best = known(cone, scale)
    if reason := cm.plan(problem).refusals.get(name):
        assert name in ("ECOS", "OSQP") and "needs" in reason
        return
    with warnings.catch_warnings(action="ignore", category=cm.AccuracyWarning):
        result = cm.solve(problem, name)
        if result.status == "optimal" or scale == 1:
            assert result.certificate and result[x] / scale == pytest.approx(best, rel=2e-3)
        try:
            early = cm.solve(problem, name, **ONE_STEP[name])
        except cm.SolveError as error:
            assert type(error) is cm.SolveError
        else:
            assert not early.certificate or early[x] / scale == pytest.approx(best, rel=2e-3)


@scales
@pytest.mark.parametrize("cone", CONES)
def test_given_values_pass_at_the_optimum_and_fail_beside_it(cone, scale):
    problem, x, best = known(cone, scale)
    best = scale * np.array(best, float)
    assert cm.certify(problem, x=best).ok
    for factor in (0.999, 1.001, [1.02, 0.98, 1.0]):
        assert not cm.certify(problem, x=best * factor).ok
    assert x.value is None


@pytest.mark.parametrize("name", GENERAL)
def test_cvxpys_own_answer_is_certified(name):
    problem = GENERAL[name]()
    problem.solve(solver="CLARABEL")
    assert cm.certify(problem).ok
    for variable in problem.variables():
        variable.save_value(1.02 * variable.value)
    assert not cm.certify(problem).ok


def test_missing_variables_take_the_best_values_that_the_given_ones_allow():
    x, t = cp.Variable(name="x"), cp.Variable()
    problem = cp.Problem(cp.Minimize(t - 2 * x), [cp.exp(x) <= t, t <= 9])
    assert cm.certify(problem, x=math.log(2)).ok
    wrong, best = cm.certify(problem, x=1.0), 2 - 2 * math.log(2)
    assert wrong.primal < 1e-7
    assert wrong.gap == pytest.approx((math.e - 2 - best) / best, rel=1e-5)
