"""The verdicts "infeasible" and "unbounded" are true, and are found, in any disguise."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from convexml.certificate.attainment import surely_attained
from convexml.job import Job

N = 5


def minimize(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def diagnosis(problem):
    """The verdict of the search for evidence, which no solver's answer has a say in."""
    job = Job(problem)
    try:
        job._inquiry.settle(job.task)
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
