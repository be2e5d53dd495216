"""The cone residuals accept good answers and reject bad ones, on every cone and at every scale."""

import math

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from wild_problems import GENERAL

from convexml.certificate.cone import ConeProgram, Cones
from convexml.errors import SolveError
from convexml.solvers.backends import Backend, certify_values
from convexml.solvers.protocol import Task

ROOT2, E = math.sqrt(2), math.e

# A cone, and points on its boundary and on that of its dual that are orthogonal.
COMPLEMENTARY = {
    "linear": (Cones(zero=1, nonneg=3), [0, 0, 2, 0], [-1, 2, 0, 1]),
    "soc": (Cones(soc=[3, 2]), [5, 3, 4, 1, -1], [5, -3, -4, 2, 2]),
    "exp": (Cones(exp=2), [1, 1, E, 0, 2, 2], [-E, 0, 1, -1, -1, 1]),
    "power": (Cones(power=[(0.25, 0.75)]), [16, 1, 2], [1 / 32, 1.5, -1]),
    "long power": (Cones(power=[(0.5, 0.25, 0.25)]), [1, 1, 1, 1], [0.5, 0.25, 0.25, -1]),
    # vvᵀ and uuᵀ for v = (1, 2, 3) and u = (1, 1, −1).
    "psd upper": (
        Cones(psd=[3], triangle="upper"),
        [1, 2 * ROOT2, 4, 3 * ROOT2, 6 * ROOT2, 9],
        [1, ROOT2, 1, -ROOT2, -ROOT2, 1],
    ),
    "psd lower": (
        Cones(psd=[3], triangle="lower"),
        [1, 2 * ROOT2, 3 * ROOT2, 4, 6 * ROOT2, 9],
        [1, ROOT2, -ROOT2, 1, -ROOT2, 1],
    ),
    "psd whole": (Cones(psd=[2]), [1, 2, 2, 4], [4, -2, -2, 1]),
}
exponents = st.integers(-4, 4)


def planted(name, seed=0, curved=False):
    """A program built around a known optimal pair."""
    cones, s, y = COMPLEMENTARY[name]
    s, y, rng = np.array(s, float), np.array(y, float), np.random.default_rng(seed)
    A, x = rng.normal(size=(len(s), 3)), rng.normal(size=3)
    P = curved * np.cov(rng.normal(size=(3, 9)))
    return ConeProgram(sp.csr_array(P), -P @ x - A.T @ y, sp.csr_array(A), A @ x + s, cones), x, y


def rescaled(program, x, y, rows, columns, cost):
    C = sp.diags_array(columns)
    P, c = cost * C @ program.P @ C, cost * columns * program.c
    scaled = ConeProgram(P, c, rows * program.A @ C, rows * program.b, program.cones)
    return scaled, x / columns, y * cost / rows


@pytest.mark.parametrize("name", COMPLEMENTARY)
def test_boundary_points_are_inside_and_their_neighbours_are_not(name):
    cones, s, y = COMPLEMENTARY[name]
    s, y = np.array(s, float), np.array(y, float)
    assert abs(s @ y) < 1e-12
    assert cones.violations(s).max() < 1e-13
    assert cones.violations(y, dual=True).max() < 1e-13
    # Each of these has a negative product with a point of the other cone.
    assert 1e-6 < cones.violations(s - 1e-4 * y).max() < 1e-2
    assert 1e-6 < cones.violations(y - 1e-4 * s, dual=True).max() < 1e-2


@pytest.mark.parametrize("name", COMPLEMENTARY)
@given(st.integers(0, 99), st.booleans(), exponents, st.tuples(*[exponents] * 3), exponents)
def test_verdicts_do_not_depend_on_units(name, seed, curved, rows, columns, cost):
    program, x, y = planted(name, seed, curved)
    units = 10.0**rows, 10.0 ** np.array(columns), 10.0**cost
    noise = 1e-3 * np.random.default_rng(seed + 100).normal(size=3)
    for point, multipliers, good in [(x, y, True), (x + noise, y, False), (x, 1.001 * y, False)]:
        plain = program.certify(point, multipliers, 1e-6)
        scaled, *pair = rescaled(program, point, multipliers, *units)
        assert plain.ok == scaled.certify(*pair, 1e-6).ok == good
        assert scaled.certify(*pair, 1e-6).worst == pytest.approx(plain.worst, rel=0.1, abs=1e-12)


def linear_program(c, A, b):
    A = sp.csr_array(np.array(A, float))
    P = sp.csr_array((len(c), len(c)))
    return ConeProgram(P, np.array(c, float), A, np.array(b, float), Cones(nonneg=len(b)))


def test_a_far_bound_hides_nothing():
    program = linear_program([1], [[-1], [1]], [-1, 1e12])
    y = np.array([1.0, 0.0])
    assert [program.certify(np.array([x]), y, 1e-6).ok for x in (0.99, 1, 1.01)] == [0, 1, 0]


def test_only_a_true_farkas_ray_passes():
    crossed = linear_program([0], [[-1], [1]], [-2, 1])
    assert crossed.certify_infeasible(np.array([1.0, 1.0]), 1e-6).ok
    for y in ([1.0, 0.9], [0.0, 0.0], [-1.0, -1.0]):
        assert not crossed.certify_infeasible(np.array(y), 1e-6).ok
    # Here the only feasible points are far away, which is not the same as there being none.
    distant = linear_program([0], [[-1e-9]], [-1])
    assert not distant.certify_infeasible(np.array([1.0]), 1e-6).ok


def test_only_a_true_ray_from_a_feasible_point_passes():
    program = linear_program([-1, 0], [[-1, 0], [0, 1]], [0, 1])
    inside, outside = np.zeros(2), np.array([0.0, 2.0])
    assert program.certify_unbounded(inside, np.array([1.0, 0.0]), 1e-6).ok
    assert not program.certify_unbounded(outside, np.array([1.0, 0.0]), 1e-6).ok
    assert not program.certify_unbounded(inside, np.array([1.0, 0.1]), 1e-6).ok
    assert not program.certify_unbounded(inside, np.array([0.0, -1.0]), 1e-6).ok


def known(cone, scale):
    """A problem that needs the cone, its variable, its minimiser, all in units of `scale`."""
    a = np.array([1.0, 2.0, 5.0])
    x = cp.Variable(3)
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


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("cone", CONES)
@pytest.mark.parametrize("name", ONE_STEP)
def test_a_solvers_answer_passes_when_it_is_right_and_only_then(name, cone, scale):
    problem, x, best = known(cone, scale)
    solver = Backend(name)
    if reason := solver.refusal(Task(problem)):
        assert name in ("ECOS", "OSQP") and "needs" in reason
        return
    answer = solver.solve(Task(problem))
    assert answer.certificate, answer
    assert answer.values[x.id] / scale == pytest.approx(best, rel=2e-3)
    try:
        early = solver.solve(Task(problem, options=ONE_STEP[name]))
    except SolveError:
        return
    assert early.claim != "solved"
    assert not early.certificate


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("cone", CONES)
def test_given_values_pass_at_the_optimum_and_fail_beside_it(cone, scale):
    problem, x, best = known(cone, scale)
    best = scale * np.array(best, float)
    assert certify_values(problem, {x.id: best}).ok
    for factor in (0.999, 1.001, [1.02, 0.98, 1.0], math.nan):
        assert not certify_values(problem, {x.id: best * factor}).ok
    assert x.value is None


@pytest.mark.parametrize("name", GENERAL)
def test_cvxpys_own_answer_is_certified(name):
    problem = GENERAL[name]()
    problem.solve(solver="CLARABEL")
    values = {v.id: v.value for v in problem.variables()}
    assert certify_values(problem, values).ok
    assert not certify_values(problem, {key: 1.02 * value for key, value in values.items()}).ok


def test_missing_variables_take_the_best_values_that_the_given_ones_allow():
    x, t = cp.Variable(), cp.Variable()
    problem = cp.Problem(cp.Minimize(t - 2 * x), [cp.exp(x) <= t])
    assert certify_values(problem, {x.id: math.log(2)}).ok
    wrong, best = certify_values(problem, {x.id: 1.0}), 2 - 2 * math.log(2)
    assert wrong.primal < 1e-7
    assert wrong.gap == pytest.approx((E - 2 - best) / best)


def test_no_values_pass_for_an_infeasible_problem_and_shapes_are_checked():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(cp.max(x)), [x >= 1, cp.sum(x) <= 1])
    assert not certify_values(problem, {x.id: np.ones(2)})
    with pytest.raises(ValueError, match=r"x has the shape \(2,\)"):
        certify_values(problem, {x.id: np.ones(3)})
