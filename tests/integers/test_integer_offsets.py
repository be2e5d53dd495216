"""Integer problems whose coefficients share an offset, against enumeration."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from convexml.integers import offsets, verbs

CLOCKS = [(1.7e9, 1), (1.7e9, 60), (1.7e12, 1)]


def time_slots(rng, origin, step):
    cost, x = rng.integers(1, 50, (3, 6)), cp.Variable((3, 6), boolean=True)
    start = x @ (origin + step * np.arange(6))
    rules = [cp.sum(x, 1) == 1, start[1:] >= start[:-1] + step]
    best = min(cost[range(3), slots].sum() for slots in itertools.combinations(range(6), 3))
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, x))), rules), best


def optional_slots(rng, origin, step):
    """No equation cancels the offset, so the search branches on the number of slots taken."""
    worth, x = rng.integers(1, 50, (2, 5)), cp.Variable((2, 5), boolean=True)
    start = x @ (origin + step * np.arange(5))
    rules = [cp.sum(x, 1) <= 1, start[1] >= start[0] + 2 * step * cp.sum(x[0])]
    both = [worth[0, i] + worth[1, j] for i in range(3) for j in range(i + 2, 5)]
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply(worth, x))), rules), max(*both, *worth[1])


def nearest_times(rng, origin, step):
    allowed, wish = (origin + step * rng.choice(1000, n, replace=False) for n in (6, 3))
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.norm1(x - wish)), [cp.FiniteSet(x, allowed)])
    return problem, np.abs(wish[:, None] - allowed).min(axis=1).sum()


def assignment(rng, origin, step):
    cost = origin * rng.integers(1, 3, (5, 1)) + step * rng.integers(1, 100, (5, 5))
    x = cp.Variable((5, 5), boolean=True)
    rules = [cp.sum(x, 0) == 1, cp.sum(x, 1) == 1]
    best = min(cost[range(5), order].sum() for order in itertools.permutations(range(5)))
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, x))), rules), best


def similar_weights(rng, origin, step):
    weight, worth = origin + step * rng.integers(0, 100, 8), rng.integers(1, 50, 8)
    subsets, room = np.array(list(itertools.product([0, 1], repeat=8))), 4 * origin + 150 * step
    take = cp.Variable(8, boolean=True)
    problem = cp.Problem(cp.Maximize(worth @ take), [weight @ take <= room])
    return problem, max(subsets[subsets @ weight <= room] @ worth)


def subset_fit(rng, feature, target, step):
    X = rng.normal(size=(20, 4))
    y = X @ rng.normal(size=4) + rng.normal(size=20)
    X[:, 0], y = step * np.round(1e3 * X[:, 0]), np.round(1024 * y) / 1024
    w, b, z = cp.Variable(4), cp.Variable(), cp.Variable(4, boolean=True)
    cost = cp.sum_squares((X + feature * np.eye(4)[0]) @ w + b - (y + target))
    designs = [np.c_[X[:, kept], np.ones(20)] for kept in itertools.combinations(range(4), 2)]
    problem = cp.Problem(cp.Minimize(cost), [cp.abs(w) <= 1e6 * z, cp.sum(z) <= 2])
    return problem, min(np.linalg.lstsq(design, y, rcond=None)[1][0] for design in designs)


@pytest.mark.parametrize("solver", ["auto", "SCIP", "GLPK_MI"])
@pytest.mark.parametrize(
    "family", [time_slots, optional_slots, nearest_times, assignment, similar_weights]
)
def test_an_offset_in_the_coefficients_changes_nothing(family, solver):
    if solver not in ["auto", *cp.installed_solvers()]:
        pytest.skip(f"{solver} is not installed")
    for seed, clock in enumerate(2 * CLOCKS):
        problem, best = family(np.random.default_rng(seed), *clock)
        result = cm.solve(problem, solver)
        assert (result.status, result.value) == ("optimal", pytest.approx(best, rel=0, abs=0.02))


@pytest.mark.parametrize("family", [time_slots, assignment])
def test_an_offset_gets_no_worse_choice_certified(family):
    problem, best = family(np.random.default_rng(0), 1.7e12, 1)
    (x,) = problem.variables()
    x.value = np.eye(*x.shape)
    assert problem.objective.value > best and not cm.certify(problem).ok


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(("feature", "target"), [(1.7e9, 0), (1.7e12, 0), (0, 1.7e9)])
def test_best_subset_with_timestamps(feature, target, alone, monkeypatch):
    if alone:
        monkeypatch.setattr(verbs, "integer_solvers", list)
    for seed in (2, 3):
        problem, best = subset_fit(np.random.default_rng(seed), feature, target, 1)
        certificate = cm.solve(problem).certificate
        assert [certificate.lower, certificate.upper] == pytest.approx([best, best], rel=1e-4)


def test_no_solver_gives_the_bound_while_an_offset_is_left(monkeypatch):
    monkeypatch.setattr(offsets, "_reduced", lambda program: program)
    for seed in range(3):
        problem, best = time_slots(np.random.default_rng(seed), 1.7e9, 1)
        assert cm.solve(problem).value == best
