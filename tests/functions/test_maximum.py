"""`max` through every part of the library, against the same problem in plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm

MODELS = {
    "box": lambda x, r: (cp.max(r), [cp.abs(x) <= 2]),
    "simplex": lambda x, r: (cp.max(r), [x >= 0, cp.sum(x) == 1]),
    "ridge": lambda x, r: (cp.max(r) + cp.sum_squares(x), []),
    "ball": lambda x, r: (cp.max(r) + cp.norm1(x), [cp.norm(x) <= 3]),
    "rows": lambda x, r: (np.arange(4) @ cp.max(r.reshape((4, 6), "C"), axis=1), [x <= 1, x >= 0]),
    "columns": lambda x, r: (cp.sum(cp.max(r.reshape((4, 6), "C"), axis=0)) + cp.norm(x), [x >= 0]),
}


def posed(name, seed, offset=0.0):
    rng, x = np.random.default_rng(seed), cp.Variable(4, name="x")
    A, b = rng.normal(size=(24, 4)), rng.integers(-40, 40, 24) / 8
    cost, rules = MODELS[name](x, A @ x + (b + offset))
    return cp.Problem(cp.Minimize(cost), rules)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_our_solver_finds_clarabels_optimum(name, seed, offset):
    plain, result = posed(name, seed), cm.solve(posed(name, seed, offset))
    least = plain.solve("CLARABEL")
    assert (result.solver, result.certificate.kind) == ("interior_point", "bound")
    plain.variables()[0].value = result["x"]
    assert plain.objective.value == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_dual_has_the_same_value(name):
    least = posed(name, 0).solve("CLARABEL")
    assert cm.dual(posed(name, 0)).solve("CLARABEL") == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_worse_point_is_not_certified(offset):
    problem = posed("ridge", 0, offset)
    best = cm.solve(problem)["x"]
    assert cm.certify(problem, x=best).ok and not cm.certify(problem, x=best + 0.01).ok


def test_a_maximum_that_falls_for_ever_is_unbounded():
    x = cp.Variable(2)
    with pytest.raises(cm.UnboundedError):
        cm.solve(cp.Problem(cp.Minimize(cp.max(np.array([[1, 1], [1, -1]]) @ x))))


@pytest.mark.parametrize(("slope", "step", "level"), [(264, 3600, 0), (374, 1, 1e9)])
def test_a_minimax_line_in_unix_milliseconds(slope, step, level):
    """The residuals of the true line alternate between ±1, so no line does better."""
    t, x = step * np.arange(8.0), cp.Variable(2)
    e = x[0] * (t + 1.7e12) + x[1] - (slope * t + (-1) ** np.arange(8) + level)
    result = cm.solve(cp.Problem(cp.Minimize(cp.max(cp.hstack([e, -e])))))
    assert result.value == pytest.approx(1, abs=0.13)  # One unit in the last place of x[1].
