"""Integer problems, against enumeration."""

import itertools
import threading
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

import convexml as cm
from convexml.integers import bounding, search, verbs

SOLVERS = ["auto", "HIGHS", "SCIPY", "SCIP", "GLPK_MI", "ECOS_BB"]


def installed(name):
    if name != "auto" and name not in cp.installed_solvers():
        pytest.skip(f"{name} is not installed")
    return name


@pytest.fixture
def no_integer_solver(monkeypatch):
    monkeypatch.setattr(verbs, "integer_solvers", list)


def dense_rows(rng, x, k):
    rows = rng.normal(size=(8, 4)) @ x + rng.normal(size=(8, 3)) @ k
    return rng.normal(size=4) @ x + rng.normal(size=3) @ k, [rows <= 1, x >= -2, x <= 2]


def squares(rng, x, k):
    fit = rng.normal(size=(9, 4)) @ x + rng.normal(size=(9, 3)) @ k
    return cp.sum_squares(fit - 2 * rng.normal(size=9)), [cp.sum(x) == 1, x >= 0]


def plants(rng, x, k, M=1e11):
    cost = rng.uniform(1, 3, 4) @ x + rng.uniform(1, 6, 3) @ k
    return cost, [x >= 0, x[:3] <= M * k, x[3] <= 1, cp.sum(x) >= 7]


def best_subset(rng, x, k, M=1e11):
    cost = cp.norm1(rng.normal(size=(9, 4)) @ x - 2 * rng.normal(size=9))
    return cost, [cp.abs(x[:3]) <= M * k, cp.sum(k) <= 1]


def either_side(rng, x, k, M=1e11):
    wish, (before, after) = rng.normal(size=4), rng.uniform(0.1, 1, (2, 3))
    rules = [x[:3] <= wish[:3] - before + M * k, x[:3] >= wish[:3] + after - M * (1 - k)]
    return cp.norm1(x - wish), rules


BIG_M = [plants, best_subset, either_side]

# The variable is offset + unit·x, and the last entry rewrites the cost and the constraints.
DISGUISES = {
    "mixed units": (0, np.logspace(-7, 7, 4), None),
    "timestamps": (1.7e9, 60, None),
    "small cost, large constant": (0, 1, lambda x, cost, rules: (1e-9 * cost + 1e9, rules)),
    "idle penalty": (0, 1, lambda x, cost, rules: (cost + 1e9 * cp.sum(cp.pos(x - 50)), rules)),
    "far bounds": (0, 1, lambda x, cost, rules: (cost, [*rules, x <= 1e12, x >= -1e12])),
    "large neighbour": (
        0,
        1,
        lambda x, cost, rules: (
            cost + 1e8 * (u := cp.Variable()),
            [*rules, u >= 1, cp.sum(x) <= 500 * u],
        ),
    ),
}


def enumerated(base):
    """The least cost of each choice of three booleans, with an M that is just large enough."""
    x, k = cp.Variable(4), cp.Parameter(3)
    cost, rules = base(np.random.default_rng(5), x, k, *[40] * (base in BIG_M))
    problem, found = cp.Problem(cp.Minimize(cost), rules), {}
    for choice in itertools.product([0, 1], repeat=3):
        k.value = np.array(choice)
        found[choice] = problem.solve(solver="CLARABEL")
    return found


def disguised(base, offset=0, unit=1, change=None):
    z, k = cp.Variable(4, name="z"), cp.Variable(3, boolean=True, name="k")
    x = (z - offset) / unit
    cost, rules = base(np.random.default_rng(5), x, k)
    cost, rules = change(x, cost, rules) if change else (cost, rules)
    return cp.Problem(cp.Minimize(cost), rules)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("base", [dense_rows, squares, *BIG_M])
def test_no_disguise_changes_the_integers(base, alone, request):
    if alone:
        request.getfixturevalue("no_integer_solver")
    costs = enumerated(base)
    for name, disguise in DISGUISES.items():
        chosen = tuple(cm.solve(disguised(base, *disguise))["k"])
        assert costs[chosen] == pytest.approx(min(costs.values()), abs=1e-6), name


@pytest.mark.parametrize("name", ["small cost, large constant", "large neighbour", "timestamps"])
def test_no_disguise_gets_the_second_best_integers_certified(name):
    first, second = sorted(costs := enumerated(plants), key=costs.get)[:2]
    problem = disguised(plants, *DISGUISES[name])
    assert cm.certify(problem, k=first).ok
    assert not cm.certify(problem, k=second).ok


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_closed_plant_ships_nothing_however_large_m_is(solver):
    x, z = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
    cost = np.array([1, 2, 3]) @ x + np.array([100, 50, 10]) @ z
    problem = cp.Problem(cp.Minimize(cost), [cp.sum(x) >= 7, x <= 1e11 * z])
    result = cm.solve(problem, installed(solver))
    assert (result.status, result.value) == ("optimal", pytest.approx(31))
    assert result[z].tolist() == [0, 0, 1]
    assert result[x] == pytest.approx([0, 0, 7])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-8, 1e9])
def test_a_knapsack_is_bracketed_in_its_own_sense_and_units(solver, unit):
    worth, weight = np.random.default_rng(3).uniform(1, 2, size=(2, 8))
    subsets = np.array(list(itertools.product([0, 1], repeat=8)))
    best = unit * (10 + max(subsets[subsets @ weight <= 5] @ worth))
    take = cp.Variable(8, boolean=True)
    problem = cp.Problem(cp.Maximize(10 * unit + unit * worth @ take), [weight @ take <= 5])
    result = cm.solve(problem, installed(solver))
    certificate = result.certificate
    assert certificate.ok and certificate.kind == "solver's bound"
    assert result.value == certificate.lower == pytest.approx(best, rel=1e-14, abs=0)
    assert certificate.lower <= certificate.upper == pytest.approx(best, rel=1e-6, abs=0)


def test_a_gap_that_the_options_leave_is_inaccurate():
    worth, weight = np.random.default_rng(3).uniform(1, 2, size=(2, 12))
    take = cp.Variable(12, boolean=True)
    problem = cp.Problem(cp.Maximize(worth @ take), [weight @ take <= 7])
    with pytest.warns(cm.AccuracyWarning):
        loose = cm.solve(problem, "HIGHS", mip_rel_gap=0.5, presolve="off")
    assert loose.certificate.lower <= cm.solve(problem).value < loose.certificate.upper


def lattice():
    rng = np.random.default_rng(1)
    A, y = rng.normal(size=(9, 4)), 6 * rng.normal(size=9)
    points = np.array(list(itertools.product(range(-8, 9), repeat=4)))
    nearest = points[np.linalg.norm(points @ A.T - y, axis=1).argmin()]
    assert np.abs(nearest).max() < 6
    return A, y, nearest


@pytest.mark.parametrize("solver", ["auto", "SCIP", "ECOS_BB"])
@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm])
def test_integer_least_squares(solver, loss):
    (A, y, nearest), x = lattice(), cp.Variable(4, integer=True)
    result = cm.solve(cp.Problem(cp.Minimize(loss(A @ x - y))), installed(solver))
    assert result.status == "optimal" and result[x].tolist() == nearest.tolist()


@pytest.mark.parametrize("shift", [0, 1_700_000_000])
def test_integer_least_squares_needs_no_integer_solver(shift, no_integer_solver):
    (A, y, nearest), x = lattice(), cp.Variable(4, integer=True)
    result = cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ (x - shift) - y))))
    assert result.solver == "branch_and_bound"
    assert (result[x] - shift).tolist() == nearest.tolist()


def test_a_search_that_does_not_end_names_a_solver_to_install(no_integer_solver, monkeypatch):
    monkeypatch.setattr(search, "_MOST_NODES", 20)
    x = cp.Variable(2, integer=True)
    with pytest.raises(cm.SolveError, match="pip install pyscipopt"):
        cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(x)), [2 * x[0] - 2 * x[1] == 1]))


@pytest.mark.parametrize(
    "cost",
    [
        lambda k: cp.sum(cp.exp(k)) - [9, 30] @ k,
        lambda k: cp.lambda_max(cp.bmat([[k[0] - 3, k[1] - 2], [k[1] - 2, 2.5 - k[0]]])),
        lambda k: cp.sum(cp.inv_pos(k)) + [0.1, 0.3] @ k,
        lambda k: cp.sum(k) - 2.6 * cp.sum(cp.power(k, 0.7, approx=False)),
    ],
)
def test_any_cone_may_have_integers(cost):
    k = cp.Variable(2, integer=True, bounds=[1, 9])
    points = itertools.product(range(1, 10), repeat=2)
    best = min(cost(cp.Constant(np.array(point))).value for point in points)
    assert cm.solve(cp.Problem(cp.Minimize(cost(k)))).value == pytest.approx(best)


def test_some_entries_may_be_integers():
    x = cp.Variable((2, 2), boolean=[(0, 1)], integer=[(1, 0)], name="x")
    wish = np.array([[0.4, 1.7], [-2.6, 0.3]])
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(x - wish))))
    assert cm.solve(problem)[x] == pytest.approx(np.array([[0.4, 1], [-3, 0.3]]))
    assert cm.certify(problem).ok
    assert not cm.certify(problem, x=wish).ok


def test_a_boolean_entry_does_not_leak_into_its_own_variable():
    x = cp.Variable(2, boolean=[(0,)], nonneg=True)
    problem = cp.Problem(cp.Minimize(10 * x[0] + cp.abs(x[1] - 3)), [x[1] <= 1e11 * x[0]])
    assert cm.solve(problem).value == pytest.approx(3)


def test_bounds_signs_and_parameters_hold():
    cap = cp.Parameter(value=3.5)
    n = cp.Variable(2, integer=True, bounds=[-1.5, cap], name="n")
    problem = cp.Problem(cp.Maximize(n[0] - n[1]))
    assert cm.solve(problem)[n].tolist() == [3, -1]
    assert [cm.certify(problem, n=v).ok for v in ([3, -1], [4, 0], [2.5, -1.5], [2, -1])] == [
        *(True, False, False, False)
    ]


def test_finite_sets_and_logic():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(cp.abs(x - 2)), [cp.FiniteSet(x, [0.5, 2.25, 7])])
    assert cm.solve(problem)[x] == pytest.approx(2.25)
    assert [cm.certify(problem, x=v).ok for v in (2.25, 2, 0.5)] == [True, False, False]
    on, off = cp.Variable(boolean=True), cp.Variable(boolean=True)
    problem = cp.Problem(cp.Maximize(2 * on + 3 * off), [cp.logic.Xor(on, off) == 1])
    assert cm.solve(problem).value == 3


def test_certify_rejects_shipping_from_a_closed_site():
    x, z = cp.Variable(2, name="x"), cp.Variable(2, boolean=True, name="z")
    problem = cp.Problem(
        cp.Minimize(10 * cp.sum(z) + cp.sum(x)), [x <= 1e7 * z, x >= 0, cp.sum(x) >= 5]
    )
    for sites in ([0, 1], [5e-7, 0], [0.5, 0.5], [1, 1], [np.nan, 0]):
        assert not cm.certify(problem, x=[5, 0], z=sites).ok
    assert not cm.certify(problem, x=[6, 0], z=[1, 0]).ok
    assert cm.certify(problem, x=[5, 0], z=[1 - 1e-12, 1e-12]).ok
    for given in ({"x": [5, 0]}, {"x": [0, 5]}, {"z": [0, 1]}):
        assert cm.certify(problem, **given).ok


def test_a_row_of_integers_holds_to_the_rounding_of_its_own_terms():
    z = cp.Variable(3, boolean=True, name="z")
    problem = cp.Problem(cp.Maximize([3, 2, 1] @ z), [[1e11, 1e11 + 1, 1e11] @ z <= 2e11])
    assert cm.solve(problem)[z].tolist() == [1, 0, 1]
    assert not cm.certify(problem, z=[1, 1, 0]).ok
    tenths = cp.Problem(cp.Maximize(cp.sum(z)), [np.full(3, 0.1) @ z <= 0.3])
    assert cm.solve(tenths).value == 3


def test_a_bound_that_a_verified_point_contradicts_is_not_used(monkeypatch):
    honest = bounding.of_integers

    def boastful(*args):
        claim = honest(*args)
        return replace(claim, bound=claim.bound + 1)

    monkeypatch.setattr(bounding, "of_integers", boastful)
    problem = disguised(dense_rows)
    result = cm.solve(problem)
    assert result.solver == "branch_and_bound"
    assert result.value == pytest.approx(min(enumerated(dense_rows).values()))
    assert cm.solve(problem, "HIGHS").value == pytest.approx(result.value)


def test_a_users_solver_is_held_to_the_optimum():
    z = cp.Variable(2, boolean=True)
    problem = cp.Problem(cp.Maximize([2, 3] @ z), [cp.sum(z) <= 1])

    class Guess:
        name = "guess"

        def __init__(self, point):
            self.refusal = lambda task: None
            self.solve = lambda task: cm.Answer(values={z.id: np.array(point)})

    assert cm.solve(problem, Guess([0.0, 1.0])).status == "optimal"
    for point in ([1.0, 0.0], [1.0, 1.0]):
        with pytest.warns(cm.AccuracyWarning):
            assert cm.solve(problem, Guess(point))[z].tolist() == point


@pytest.mark.parametrize("solver", ["SCIP", "ECOS_BB"])
def test_integer_solvers_are_right_without_integers_too(solver):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.pnorm(x - [3, 4], 3)), [cp.sum(x) <= 1])
    result = cm.solve(problem, installed(solver))
    assert (result.status, result.value) == ("optimal", pytest.approx(54 ** (1 / 3)))


@pytest.mark.parametrize("solver", ["HIGHS", "SCIP", "GLPK_MI"])
@pytest.mark.parametrize("seed", [4, 5, 12, 13])
def test_lots_of_very_different_sizes(solver, seed, monkeypatch):
    if solver != "GLPK_MI":
        monkeypatch.setattr(verbs, "_automatic", None)
    rng = np.random.default_rng(seed)
    demand, setup = np.round(10 ** rng.uniform(0, 7, 8)), rng.uniform(50, 500, 8)
    holding, least = 10 ** rng.uniform(-4, 0), [0.0]
    for j in range(1, 9):
        held = [holding * np.arange(j - i) @ demand[i:j] for i in range(j)]
        least.append(min(least + setup[:j] + held))
    x, runs = cp.Variable(8, nonneg=True, integer=True), cp.Variable(8, boolean=True)
    stock = cp.cumsum(x - demand)
    cost = setup @ runs + holding * cp.sum(stock)
    problem = cp.Problem(cp.Minimize(cost), [stock >= 0, x <= 1e9 * runs])
    result = cm.solve(problem, installed(solver))
    assert (result.status, result.value) == ("optimal", pytest.approx(least[-1]))


@pytest.mark.parametrize(
    "rule",
    [
        lambda excess: 2 * excess <= 0,
        lambda excess: -excess / 4 >= 0,
        lambda excess: 3 * excess[::-1] <= 0,
        lambda excess: cp.hstack([cp.multiply([-1, -2], excess), 1]) >= 0,
    ],
)
def test_an_infinite_cap_may_be_inside_any_affine_expression(rule):
    x = cp.Variable(2, integer=True)
    problem = cp.Problem(cp.Minimize(cp.norm1(x - 3)), [rule(x - np.array([np.inf, 1]))])
    assert cm.solve(problem)[x].tolist() == [3, 1]


def test_unused_integers_are_not_branched_on(no_integer_solver, monkeypatch):
    monkeypatch.setattr(search, "_MOST_NODES", 20)
    x, z = cp.Variable(), cp.Variable(30, boolean=True)
    rules = [x <= -1 + 1e6 * z[7], x >= 2 - 1e6 * (1 - z[7])]
    assert cm.solve(cp.Problem(cp.Minimize(cp.square(x) - z[0]), rules)).value == pytest.approx(0)


def test_scip_always_runs_on_one_thread(monkeypatch):
    interface, threads = type(SOLVER_MAP_CONIC[installed("SCIP")]), []
    honest = interface.solve_via_data

    def watched(*args):
        threads.append(threading.current_thread())
        return honest(*args)

    monkeypatch.setattr(interface, "solve_via_data", watched)
    x = cp.Variable(integer=True)
    for wish in (0.3, 1.6):
        cm.solve(cp.Problem(cp.Minimize(cp.square(x - wish))), "SCIP")
    assert len(threads) > 1 and len(set(threads)) == 1


def test_nearly_dependent_columns_do_not_hide_the_best_subset(no_integer_solver):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(20, 4))
    y = X @ rng.normal(size=4) + rng.normal(size=20)
    X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    subsets = itertools.combinations(range(4), 3)
    best = min(np.linalg.lstsq(X[:, kept], y, rcond=None)[1][0] for kept in subsets)
    w, z = cp.Variable(4), cp.Variable(4, boolean=True)
    rules = [cp.abs(w) <= 1e11 * z, cp.sum(z) <= 3]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y)), rules)
    assert cm.solve(problem).value == pytest.approx(best, rel=1e-4)


def test_a_budget_in_decimals_may_be_spent_exactly():
    k, rest = cp.Variable(integer=True), cp.Variable()
    assert cm.solve(cp.Problem(cp.Maximize(k), [0.1 * k + rest <= 0.3, rest >= 0])).value == 3


@pytest.mark.parametrize("loss", [cp.exp, cp.logistic])
def test_an_infimum_that_integers_only_approach(loss):
    k, j = cp.Variable(integer=True), cp.Variable(boolean=True)
    cost = cp.Minimize(loss(k) + loss(j) + cp.abs(j - 0.3))
    with pytest.raises(cm.UnboundedError):
        cm.solve(cp.Problem(cost))
    assert cm.solve(cp.Problem(cost, [k >= -2.5]))[k] == -2
