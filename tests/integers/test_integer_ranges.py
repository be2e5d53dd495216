"""Integer problems whose numbers span many decades, and the reductions that tame them."""

import itertools
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import convexml as cm
from convexml.integers import bounding, verbs
from convexml.integers.program import Program
from convexml.linalg.accurate import accurate_dots
from convexml.solvers.cone_program import ConeProgram, Cones

exact = np.vectorize(Fraction, otypes=[object])


def choices(n):
    return np.array(list(itertools.product([0, 1], repeat=n)))


def lots(demand, setup, holding, price=0, M=None, integer=False):
    demand, setup, n, least = np.array(demand, float), np.array(setup), len(demand), [0.0]
    for j in range(1, n + 1):
        held = [holding * np.arange(j - i) @ demand[i:j] for i in range(j)]
        least.append(min(least + setup[:j] + held))
    x, runs = cp.Variable(n, integer=integer), cp.Variable(n, boolean=True)
    stock = cp.cumsum(x - demand)
    cost = setup @ runs + holding * cp.sum(stock) + price * cp.sum(x)
    rules = [x >= 0, stock >= 0, x <= (M or demand.sum()) * runs]
    return cp.Problem(cp.Minimize(cost), rules), least[-1] + price * demand.sum()


def facilities(demand, rent, freight):
    demand, rent, freight = (np.array(part, float) for part in (demand, rent, freight))
    x, built = cp.Variable(freight.shape, nonneg=True), cp.Variable(len(rent), boolean=True)
    cost = rent @ built + cp.sum(cp.multiply(freight, x))
    rules = [cp.sum(x, 0) == demand, cp.sum(x, 1) <= demand.sum() * built]
    best = min(rent @ b + freight[b > 0].min(0) @ demand for b in choices(len(rent))[1:])
    return cp.Problem(cp.Minimize(cost), rules), best


def shares(prices, goals):
    x, prices, goals = cp.Variable(3, integer=True), np.array(prices), np.array(goals)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(cp.multiply(prices, x) - goals)), [x >= 0])
    return problem, np.sum((prices * np.round(goals / prices) - goals) ** 2)


def makespan(lengths, releases, origin, M):
    start, first = cp.Variable(len(lengths)), cp.Variable((len(lengths),) * 2, boolean=True)
    end, rules, best = start + np.array(lengths), [start >= origin + np.array(releases)], 0
    for i, j in itertools.combinations(range(len(lengths)), 2):
        rules += [end[i] <= start[j] + M * (1 - first[i, j]), end[j] <= start[i] + M * first[i, j]]
    for j in np.argsort(releases):
        best = max(best, releases[j]) + lengths[j]
    return cp.Problem(cp.Minimize(cp.max(end)), rules), origin + best


def decades(rng, most, *shape):
    return np.round(10 ** rng.uniform(0, most, shape), 2)


FAMILIES = {
    "lots": lambda r: lots(decades(r, 7, 6), decades(r, 4, 6), 10 ** r.uniform(-4, 0)),
    "facilities": lambda r: facilities(decades(r, 7, 4), decades(r, 6, 3), decades(r, 6, 3, 4)),
    "shares": lambda r: shares(decades(r, 2, 3), 1e8 * r.uniform(1, 5, 3)),
    "makespan": lambda r: makespan(decades(r, 4, 3), decades(r, 4, 3), 1.7e9, 1e9),
}
B = 1e15
FREIGHT = [[3, B, 8, 14, 8], [16, 1, 9, 10, 19], [5, 16, 2, 7, 15], [B, 18, 15, B, 16]]
LARGE_LOTS = [26, 11, 3e10, 4.1e10, 8.1e10, 45], 1e3 * np.array([91, 187, 303, 167, 117, 387])
# Each with its data, and less than the distance to the second best choice.
CASES = {
    "textbook lots": (lots, [47, 51000, 75, 95, 4, 15], [88, 62, 439, 389, 427, 292], 1e-3, 1e-4),
    "lots of 1e10": (lots, *LARGE_LOTS, 1, 1000, 1e12, True, 2e5),
    "forbidden arcs": (facilities, [4.7e9, 13, 11, 39, 41], [281, 117, 424, 280], FREIGHT, 15),
    "a large fund": (shares, [5.82, 80.97, 1.77], [313431675.47, 507268408.63, 179299915.89], 1e-3),
    "milliseconds": (makespan, [17, 11, 9, 8], [5, 6, 13, 13], 1.7e12, 1e13, 0.1),
}


@pytest.mark.parametrize("solver", ["auto", "SCIP", "GLPK_MI"])
@pytest.mark.parametrize("family", FAMILIES)
def test_data_over_many_decades(family, solver):
    if solver not in ["auto", *cp.installed_solvers()] or (family, solver) == ("shares", "GLPK_MI"):
        pytest.skip(f"{solver} is not installed, or takes no squares")
    for seed in range(5):
        problem, best = FAMILIES[family](np.random.default_rng(seed))
        result, offset = cm.solve(problem, solver), 1.7e9 * (family == "makespan")
        assert result.status == "optimal"
        assert result.value - offset == pytest.approx(best - offset, rel=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_programs_that_no_solver_resolves(case):
    build, *data, error = CASES[case]
    problem, best = build(*data)
    assert cm.solve(problem).value == pytest.approx(best, rel=0, abs=error)


def test_no_bound_counts_that_a_solver_has_not_resolved(monkeypatch):
    monkeypatch.setattr(bounding, "resolves", lambda *program: False)
    monkeypatch.setattr(
        bounding, "of_integers", lambda *program: bounding.NodeSolution(None, np.inf)
    )
    problem, best = FAMILIES["facilities"](np.random.default_rng(0))
    assert cm.solve(problem).value == pytest.approx(best)


def test_our_own_search_turns_to_proofs_when_it_is_contradicted(monkeypatch):
    honest = bounding.of_relaxation

    def boastful(*args):
        return replace(claim := honest(*args), bound=claim.bound + 1)

    monkeypatch.setattr(verbs, "integer_solvers", list)
    monkeypatch.setattr(bounding, "of_relaxation", boastful)
    x = cp.Variable(2, integer=True, bounds=[0, 5])
    assert cm.solve(cp.Problem(cp.Minimize(cp.sum(x)), [x >= [1, 2]])).value == 3


def test_no_reduction_loses_a_point_that_is_feasible_in_exact_arithmetic():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(3, 4)) * 10.0 ** rng.integers(-3, 14, (3, 4))
        lo = rng.choice([0, 0, -1, 1e9], 4)
        points, integer = lo + choices(4), np.arange(4) < 3
        # Each row is as tight at one point as floating point allows.
        sides = exact(points) @ exact(A).T
        b = np.nextafter(sides[rng.integers(16)].astype(float), np.inf)
        feasible = points[(sides <= exact(b)).all(axis=1)]
        cone = ConeProgram(sp.csr_array((4, 4)), np.zeros(4), sp.csr_array(A), b, Cones(nonneg=3))
        program = Program(cone, 0.0, integer, lo, lo + 1)
        box = program.propagated(program.inequalities())
        assert ((box.lo <= feasible) & (feasible <= box.hi)).all(), seed
        tight = box.without_big_m(np.ones(4))[0].cone
        assert (exact(feasible) @ exact(tight.A.toarray()).T <= exact(tight.b)).all(), seed


@pytest.mark.parametrize("unit, penalty", [(1e-6, 1e12), (1e-3, 1e9)])
@pytest.mark.parametrize("seed", [1, 3])
def test_a_penalty_that_is_zero_hides_no_better_point(unit, penalty, seed):
    rng = np.random.default_rng(seed)
    A, b = unit * rng.normal(size=(6, 3)), 3 * unit * rng.normal(size=6)
    grid = np.array(list(itertools.product(range(-2, 3), repeat=3)))
    least = (((grid @ A.T - b) ** 2).sum(axis=1) + penalty * abs(grid[:, 0] - grid[:, 1])).min()
    x = cp.Variable(3, integer=True, bounds=[-2, 2])
    cost = cp.sum_squares(A @ x - b) + penalty * cp.abs(x[0] - x[1])
    assert cm.solve(cp.Problem(cp.Minimize(cost))).value == pytest.approx(least, rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(2))
def test_large_costs_that_cancel_hide_no_better_point(seed):
    rng = np.random.default_rng(seed)
    A, b = 1e-6 * rng.normal(size=(6, 3)), 2e-6 * rng.normal(size=6)
    grid = np.array(list(itertools.product(range(-2, 3), repeat=3)))
    least = abs(grid @ A.T - b).sum(axis=1)[grid.max(axis=1) == grid[:, 0]].min()
    x = cp.Variable(3, integer=True, bounds=[-2, 2])
    cost = cp.norm1(A @ x - b) + 1e12 * (cp.max(x) - x[0])
    assert cm.solve(cp.Problem(cp.Minimize(cost))).value == pytest.approx(least, rel=1e-9, abs=0)


def test_dot_products_keep_what_large_terms_leave():
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=(2, 50))
    a, x = np.r_[1e12 * a, -1e12 * a, a], np.r_[x, np.nextafter(x, 0), 1e-9 * x]
    found = accurate_dots(a, x, np.zeros(len(a), int), 1)
    assert found[0] == pytest.approx(float(exact(a) @ exact(x)), rel=1e-11, abs=0)


@pytest.mark.filterwarnings("ignore::convexml.AccuracyWarning")
@pytest.mark.parametrize("solver", ["auto", "HIGHS", "SCIPY"])
@pytest.mark.parametrize("cap", [129694.22, 129694.225])
def test_a_subset_that_misses_its_cap_by_a_cent_hides_no_other(solver, cap):
    weights = np.array([40512.83, 5.7, 91606.97, 124288.93, 125.52, 1170.73, 4120.97, 107.9])
    values = weights + np.array([4, 2, 3, 4, 3, 1, 4, 2]) / 100
    best = (choices(8) @ values)[choices(8) @ weights <= cap].max()
    x = cp.Variable(8, boolean=True)
    result = cm.solve(cp.Problem(cp.Maximize(values @ x), [weights @ x <= cap]), solver)
    assert result.certificate.lower - 1e-6 <= best <= result.certificate.upper + 1e-6
    assert (result.status == "optimal") == (abs(result.value - best) < 1e-6)
    assert result.status == "optimal" or solver == "SCIPY"


@pytest.mark.parametrize("M", [1e12, 1e15])
def test_jobs_do_not_overlap_by_the_rounding_of_a_big_m(M):
    length, release, weight, due = np.array(
        [[6, 4, 23, 25], [31, 30, 0, 19], [1, 1, 4, 5], [42, 36, 32, 47]]
    )

    def lateness(order, now=0):
        ends = [now := max(now, release[j]) + length[j] for j in order]
        return weight[list(order)] @ np.maximum(ends - due[list(order)], 0)

    t = cp.Variable(4)
    rules = [t >= release]
    for i, j in itertools.combinations(range(4), 2):
        y = cp.Variable(boolean=True)
        rules += [t[i] + length[i] <= t[j] + M * y, t[j] + length[j] <= t[i] + M * (1 - y)]
    result = cm.solve(cp.Problem(cp.Minimize(weight @ cp.pos(t + length - due)), rules))
    assert result.value == pytest.approx(min(map(lateness, itertools.permutations(range(4)))))
