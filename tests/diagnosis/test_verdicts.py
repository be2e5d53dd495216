"""The verdicts "infeasible" and "unbounded" are true, and are found, in any disguise."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from convexml.certificate.attainment import surely_attained
from convexml.solving.compiled import CompiledProblem
from convexml.solving.running import run_auto

N = 5


def minimize(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def diagnosis(problem):
    """The verdict of the search for evidence, which no solver's answer has a say in."""
    compiled = CompiledProblem(problem)
    try:
        compiled.diagnosis.diagnose(compiled.task)
    except cm.InfeasibleError:
        return "infeasible"
    except cm.UnboundedError as error:
        return "unattained" if "never reached" in str(error) else "unbounded"
    return "optimal"


# Each base has a known status by construction, and keeps it if sum(x) ≤ 500 or x ≤ 50 is added.
def linear_rows(rng, x, gap):
    """Positive weights add the first four rows up to 0 ≤ −gap, and `point` is on all four."""
    A, y, point = rng.normal(size=(9, N)), rng.uniform(1, 2, 3), rng.normal(size=N)
    A[3] = -y @ A[:3]
    b = A @ point + np.r_[0, 0, 0, -gap, rng.uniform(0, 1, 5)]
    return cp.sum_squares(x), [A @ x <= b]


def equations(rng, x, gap):
    A = rng.normal(size=(7, N))
    return cp.norm1(x), [A @ x == A @ rng.normal(size=N) + max(gap, 0) * np.eye(7)[0]]


def cycle(rng, x, gap):
    waits = rng.uniform(0.1, 1, N - 1)
    return cp.sum_squares(x), [cp.diff(x) >= waits, x[-1] - x[0] <= waits.sum() - gap]


def ball_and_plane(rng, x, gap, order=2):
    a, centre = rng.normal(size=N), rng.normal(size=N)
    reach = a @ centre + np.linalg.norm(a, np.inf if order == 1 else 2)
    return cp.sum(x), [cp.norm(x - centre, order) <= 1, a @ x >= reach + gap]


def diamond_and_plane(rng, x, gap):
    return ball_and_plane(rng, x, gap, 1)


def two_balls(rng, x, gap):
    a, b = rng.normal(size=(2, N))
    apart = np.linalg.norm(a - b)
    rules = [cp.norm(x - a) <= apart / 2 - gap / 9, cp.sum_squares(x - b) <= apart**2 / 4]
    return cp.sum(x), rules


def small_residual(rng, x, gap):
    A, b = rng.normal(size=(12, N)), rng.normal(size=12)
    return cp.norm1(x), [cp.norm(A @ x - b) <= np.linalg.lstsq(A, b)[1][0] ** 0.5 - gap / 9]


def _downhill(rng):
    """A unit direction whose entries are all negative, and three rows that it does not move."""
    d, A = -rng.uniform(0.5, 1, N), rng.normal(size=(3, N))
    d /= np.linalg.norm(d)
    return d, A - np.outer(A @ d, d)


def polyhedron(rng, x, gap):
    d, A = _downhill(rng)
    return (-rng.uniform(1, 2, 3) @ A - gap * d) @ x, [A @ x <= 1, d @ x >= -1]


def null_direction(rng, x, gap):
    d, A = _downhill(rng)
    return cp.sum_squares(A @ x - 1) + (A[0] - gap * d) @ x, [d @ x >= -1]


def absolute_values(rng, x, gap):
    weights = rng.uniform(1, 2, N)
    return weights @ cp.abs(x - rng.normal(size=N)) + (weights * [1 + gap, 0.5, -0.5, 0, 1]) @ x, []


def norm_and_slope(rng, x, gap):
    return cp.norm(x - rng.normal(size=N)) - (1 + gap) * _downhill(rng)[0] @ x, []


def norm_and_offset(rng, x, gap):
    """The slope is zero along d, and the last entry keeps the norm above its asymptote."""
    inside = cp.hstack([x - rng.normal(size=N), float(gap > 0)])
    return cp.norm(inside) - _downhill(rng)[0] @ x, []


def norm_and_pull(rng, x, gap):
    d, A = _downhill(rng)
    return cp.norm(x) - d @ x + cp.sum_squares(A @ x - float(gap > 0)), []


BASES = dict.fromkeys([linear_rows, equations, cycle, diamond_and_plane], "infeasible")
BASES |= dict.fromkeys([ball_and_plane, two_balls, small_residual], "infeasible")
BASES |= dict.fromkeys([polyhedron, null_direction, absolute_values, norm_and_slope], "unbounded")
BASES |= dict.fromkeys([norm_and_offset, norm_and_pull], "unattained")

UNITS = [(0, 1), (0, 1e7), (0, 1e-7), (0, np.logspace(-4, 5, N)), (1.7e9, 60)]


def far_bounds(x, cost, rules, status):
    return cost, [*rules, x <= 1e12] + [x >= -1e12] * (status == "infeasible")


def large_neighbour(x, cost, rules, status):
    u = cp.Variable()
    return cost + 1e8 * u, [*rules, u >= 1, cp.sum(x) <= 500 * u]


def huge_variable(x, cost, rules, status):
    return cost, [*rules, cp.Variable() >= 1e14]


CHANGES = [
    far_bounds,
    large_neighbour,
    huge_variable,
    lambda x, cost, rules, _: (cost + 1e9, rules),
    lambda x, cost, rules, _: (cost + 1e9 * cp.sum(cp.pos(x - 50)), rules),
    lambda x, cost, rules, _: (cost, [*rules, *(r.copy() for r in rules), cp.sum(x) <= 500]),
]


def disguised(base, seed):
    """A problem in a random combination of disguises, and its status."""
    rng, status = np.random.default_rng(seed), BASES[base]
    offset, unit = UNITS[rng.integers(len(UNITS))]
    gap = rng.choice([1, 1e-2, 1e-4, 0, -1e-4, -1])
    changes = [change for change in CHANGES if rng.random() < 0.3]
    x = (cp.Variable(N) - offset) / unit
    cost, rules = base(rng, x, gap)
    for change in changes:
        cost, rules = change(x, cost, rules, status)
    problem = minimize(rng.choice([1, 1e9, 1e-9]) * cost, *rules)
    return problem, status if gap > 0 else "optimal"


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("seed", range(8))
def test_a_known_status_survives_disguises(base, seed):
    problem, status = disguised(base, seed)
    assert diagnosis(problem) == status


def outcome(problem):
    try:
        return cm.solve(problem).status
    except cm.InfeasibleError, cm.UnboundedError:
        return problem.status


@pytest.mark.parametrize("verdict", [diagnosis, outcome])
@pytest.mark.parametrize("T", [0, 1.7e9, 1.7e12])
@pytest.mark.parametrize("late", [600, 1, 0.01])
def test_a_missed_deadline_is_infeasible(verdict, T, late):
    s = cp.Variable(2)
    rules = s[0] >= T, s[1] >= s[0] + 3600, s[1] <= T + 3600 - late
    # At the last of these the miss is within the rounding that a certificate allows.
    allowed = {"optimal"} if verdict is outcome and late < 1e-14 * T else set()
    assert verdict(minimize(s[1], *rules, s <= 1e15)) in {"infeasible", *allowed}


@pytest.mark.parametrize("T", [0, 1.7e9, 1.7e12])
@pytest.mark.parametrize("tasks", [2, 40])
def test_a_tight_schedule_is_feasible(T, tasks):
    s, waits = cp.Variable(tasks), np.arange(2, tasks + 1) / 10
    rules = s[0] >= T + 0.1, cp.diff(s) >= waits, s[-1] <= T + round(0.1 + waits.sum(), 1)
    assert diagnosis(minimize(s[-1], *rules)) == "optimal"


def test_constants_that_cancel_keep_their_rounding():
    s, T = cp.Variable(3), 1.7e9
    rules = s[1] - T >= s[0] - T + 0.1, s[2] - T >= s[1] - T + 0.1, s[2] - T <= s[0] - T + 0.2
    for turned in (rules, [rule.args[0] == rule.args[1] for rule in rules]):
        assert diagnosis(minimize(cp.sum_squares(s - T), *turned)) == "optimal"


def test_coefficients_that_cancel_are_zero():
    X, w, u = np.random.default_rng(0).normal(size=(200, 4)) + 3, cp.Variable(4), cp.Variable()
    total = cp.sum((X - X.mean(axis=0)) @ w)
    assert diagnosis(minimize(cp.sum_squares(w), total == 0, w == 1)) == "optimal"
    assert diagnosis(minimize(total + 0.1 * u + 0.2 * u - 0.3 * u)) == "optimal"
    assert diagnosis(minimize(total + 1e-20 * u)) == "unbounded"


@pytest.mark.parametrize("offset", [0, 1e6, 1.7e9])
@pytest.mark.parametrize(("slope", "status"), [(0.01, "optimal"), (200, "unbounded")])
def test_a_tilted_fit_on_features_with_an_offset(offset, slope, status):
    rng, w = np.random.default_rng(0), cp.Variable(4)
    r = (rng.normal(size=(50, 4)) + offset) @ w + cp.Variable() - rng.normal(size=50)
    assert diagnosis(minimize(cp.norm1(r) + slope * w[0])) == status


@pytest.mark.parametrize("order", [1, 2])
def test_a_ball_in_unix_time_conflicts_minimally(order):
    s, T = cp.Variable(3), 1.7e9
    near, late = cp.norm(s - T, order) <= 60, s >= T + np.array([-99, 60.01, -99])
    compiled = CompiledProblem(minimize(cp.sum(s), s <= 1e12, near, late))
    with pytest.raises(cm.InfeasibleError, match="any one") as caught:
        compiled.diagnosis.diagnose(compiled.task)
    assert caught.value.constraints == [near, late] and caught.value.rows[late] == [1]


@pytest.mark.parametrize("verdict", [diagnosis, outcome])
@pytest.mark.parametrize(("large", "small"), [(1e9, 1), (1e15, 1), (1, 1e-9), (1e12, 1e-12)])
@pytest.mark.parametrize("bend", [lambda u: u, cp.abs, cp.square, cp.norm])
def test_a_small_slope_beside_a_large_cost(verdict, large, small, bend):
    u, x = cp.Variable(2), cp.Variable()
    cost, rules = large * cp.sum(bend(u)), (u >= 1, x >= u[0])
    assert verdict(minimize(cost - small * x, *rules)) == "unbounded"
    assert diagnosis(minimize(cost + small * x, *rules)) == "optimal"


@pytest.mark.parametrize("size", [6, 80])
@pytest.mark.parametrize("slope", [0, 1e-6])
def test_the_null_direction_of_a_quadratic_form(size, slope):
    rng, x = np.random.default_rng(size), cp.Variable(size)
    B = rng.normal(size=(size // 2, size))
    q = B.T @ B @ rng.normal(size=size) + slope * rng.normal(size=size)
    found = diagnosis(minimize(cp.quad_form(x, cp.psd_wrap(B.T @ B)) + q @ x))
    assert found == ("unbounded" if slope else "optimal")


x, y, t, v = cp.Variable(name="x"), cp.Variable(), cp.Variable(), cp.Variable(3)


def length(*entries):
    return cp.norm(cp.hstack(entries))


LIMITS = [
    minimize(length(x, 1) - x),
    minimize(length(x, 1) - x + 1e9),
    minimize(1e-6 * (length(1e5 * x, 1e-3) - 1e5 * x)),
    minimize(length(x - 1.7e9, 1) - (x - 1.7e9)),
    minimize(t - x, length(x, 1) <= t),
    minimize(t - x, cp.SOC(t, cp.hstack([x, 1]))),
    minimize(length(x, 1) + 2 * length(x - 3, y) - 3 * x),
    minimize(cp.sum(cp.norm(cp.vstack([v, np.ones(3)]), axis=0)) - cp.sum(v)),
    minimize(length(x, y) - x, y >= 1, x >= 1e6),
    minimize(length(x, y) - x + cp.square(y - 1)),
    minimize(length(x, y) - x + cp.abs(y - 1) / 100),
    minimize(length(x, y) - x + cp.exp(-x)),
    minimize(length(x, y, 1) - 0.6 * x - 0.8 * y + cp.norm(v - 1)),
    cp.Problem(cp.Maximize(x - length(x, 1))),
]

REACHED = [
    (minimize(cp.norm(v) - v[0]), 0),
    (minimize(cp.norm(v - [1, 2, 3]) - v[0]), -1),
    (minimize(length(x, y) - x + cp.square(y), x >= 5), 0),
    (minimize(length(x, y) - x + cp.pos(y - 1), y >= 0), 0),
    (minimize(length(x - 1, y) + length(x + 1, y) - 2 * x), 0),
    (minimize(length(x, 1) - x, x <= 100), np.hypot(100, 1) - 100),
    (minimize(length(x, 1) - 0.999999 * x), np.sqrt(1 - 0.999999**2)),
]


@pytest.mark.parametrize("problem", LIMITS)
def test_a_limit_approached_through_a_norm(problem):
    with pytest.raises(cm.UnboundedError, match="never reached"):
        cm.solve(problem)


def test_the_remedies_for_a_limit_work():
    with pytest.raises(cm.UnboundedError, match=r"Bound these.*larger weight") as caught:
        cm.solve(minimize(length(x, 1) - x))
    assert caught.value.direction == {"x": 1}
    assert cm.solve(minimize(length(x, 1) - x, x <= 0.75)).value == pytest.approx(0.5)
    assert cm.solve(minimize(1.25 * length(x, 1) - x)).value == pytest.approx(0.75)


@pytest.mark.parametrize(("problem", "value"), REACHED)
def test_an_optimum_beside_a_flat_direction_is_reached(problem, value):
    assert diagnosis(problem) == "optimal"
    assert cm.solve(problem).value == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_norms_need_no_search(seed):
    rng, w = np.random.default_rng(seed), cp.Variable(8)
    returns = 0.01 * rng.normal(size=(40, 8)) + 0.002
    cost = cp.norm(returns @ w) - returns.mean(axis=0) @ w
    for rules in ([cp.sum(w) == 1, w >= 0], [cp.sum(w) == 1], [cp.norm1(w) <= 1], [w >= 0], []):
        compiled = CompiledProblem(minimize(cost, *rules))
        candidate = run_auto(compiled, compiled.task)
        assert surely_attained(compiled.task.structure, candidate.z, candidate.bracket.multipliers)


LOSSES = [
    cp.sum_squares,
    cp.norm,
    cp.norm1,
    lambda r: cp.sum_squares(cp.pos(r)),
    lambda r: cp.sum(cp.huber(r)),
    lambda r: cp.quad_form(r, np.array([[2, 1], [1, 1]])),
]


@pytest.mark.parametrize("seed", range(90))
def test_a_point_far_down_a_null_direction_is_no_optimum(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(3, 8)
    x, m = cp.Variable(n), rng.integers(1, n + 3)
    cost = LOSSES[seed % 6](rng.integers(-2, 3, (2, n)) @ x - 1) + rng.integers(-2, 3, n) @ x
    cost += rng.choice([0, 0, 0.3]) * cp.norm1(x)
    rules = [rng.integers(-1, 2, (m, n)) @ x <= rng.integers(0, 3, m)]
    near, far = (
        cp.Problem(cp.Minimize(cost), [*rules, cp.abs(x) <= size]).solve(cp.CLARABEL)
        for size in (300, 1000)
    )
    problem = cp.Problem(cp.Minimize(cost), rules)
    if far < near - 1:
        with pytest.raises(cm.UnboundedError):
            cm.solve(problem)
    elif far > near - 1e-6:
        assert cm.solve(problem).value == pytest.approx(far, abs=1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_a_ray_of_optima_is_not_followed_until_no_digit_is_left(seed):
    x, c = cp.Variable(4), np.random.default_rng(seed).integers(-4, 5, 7)
    A = np.array([[0, -1, 1, 1], [0, -1, -1, 0], [-1, -2, -1, 0]])
    B = np.array([[0, 0, 0, 1], [0, 0, 1, 1], [-2, 0, 2, 0], [-1, -1, -2, 0]])
    r = B @ x + c[3:]
    cost = cp.tv(A @ x + c[:3]) + cp.norm(r[:2]) + cp.norm(r[2:]) + np.array([0, -1, 2, 2]) @ x
    least = cp.Problem(cp.Minimize(cost), [cp.abs(x) <= 1000]).solve(cp.CLARABEL)
    assert cm.solve(cp.Problem(cp.Minimize(cost))).value == pytest.approx(least, abs=1e-5)
