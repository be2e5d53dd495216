"""At the edge of a domain a function is so steep that its rounding must excuse nothing."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm

pytestmark = pytest.mark.filterwarnings("ignore::convexml.AccuracyWarning")


def minimising(cost, *constraints):
    return cp.Problem(cp.Minimize(cost), list(constraints))


def without_an_optimum():
    x, y, X = cp.Variable(3), cp.Variable(), cp.Variable((3, 3), symmetric=True)
    B, needs = np.array([[1, 2, 3.0], [1, 0, 1]]), np.array([10, 20, 30.0])
    design = B.T @ cp.diag(x[:2]) @ B
    return {
        "too few samples": (cm.UnboundedError, cp.trace(B.T @ B @ X) - cp.log_det(X)),
        "harmonic mean": (cm.UnboundedError, -cp.harmonic_mean(x), x[0] <= 1e6),
        "fading square": (cm.UnboundedError, cp.quad_over_lin(x[0], y) + x[0], x[0] >= 1e6),
        "eigenvalue": (cm.UnboundedError, cp.lambda_max(X[:2, :2]), X[0, :2] == [1e3, 1]),
        "parabola": (cm.UnboundedError, -y, cp.square(y) <= x[0]),
        "fading exponentials": (cm.UnboundedError, cp.max(1 + cp.exp(-x))),
        "too few experiments": (cm.InfeasibleError, -cp.log_det(design), x >= 0, cp.sum(x) == 1),
        "no surplus": (cm.InfeasibleError, -cp.sum(cp.log(x - needs)), cp.sum(x) <= 60),
        "full queue": (cm.InfeasibleError, cp.inv_pos(y - 1e6), y <= 1e6),
    }


@pytest.mark.parametrize("name", without_an_optimum())
def test_no_point_is_called_optimal(name, capfd):
    error, *parts = without_an_optimum()[name]
    with pytest.raises(error):
        cm.solve(minimising(*parts))
    assert capfd.readouterr() == ("", "")


def test_an_optimum_that_lies_far_out_is_one():
    x, y = cp.Variable(), cp.Variable()
    assert cm.solve(minimising(-cp.minimum(cp.log(x), 25))).value == pytest.approx(-25)
    assert cm.solve(minimising(y, cp.inv_pos(x) <= y, y >= 1e-6)).value == pytest.approx(1e-6)
    attained = minimising(cp.quad_over_lin(x, y) + cp.pos(x - 1) + 1)
    assert cm.solve(attained).value == pytest.approx(1)


def test_cones_may_tie_together_sizes_that_are_far_apart():
    rng, u, X = np.random.default_rng(0), cp.Variable(20), cp.Variable((2, 2), PSD=True)
    a, c = 10 ** rng.uniform(0, 7, 20), 10 ** rng.uniform(-3, 3, 20)
    result = cm.solve(minimising(c @ u, a @ cp.inv_pos(u) <= 1e-3))
    assert result.value == pytest.approx(1e3 * np.sqrt(a * c).sum() ** 2)
    corner = minimising(X[1, 1], X[0, 1] == 1e3, X[0, 0] <= 1e-6)
    assert cm.solve(corner).value == pytest.approx(1e12)


def test_a_ball_that_only_touches_a_plane_excuses_no_error():
    w = cp.Variable(2, name="w")
    try:
        value = cm.solve(minimising(-w[1], cp.norm(w) <= 1e9, w[0] >= 1e9)).value
    except cm.SolveError as error:
        assert type(error) is cm.SolveError
    else:
        assert value == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_backends_precision_matrix_is_right_or_inaccurate(seed):
    rng, X = np.random.default_rng(seed), cp.Variable((4, 4), symmetric=True)
    S = np.cov(rng.normal(size=(4, 12)) * 10 ** rng.uniform(-4, 6, (4, 1)))
    best, problem = 4 + np.linalg.slogdet(S)[1], minimising(cp.trace(S @ X) - cp.log_det(X))
    assert cm.solve(problem).value == pytest.approx(best)
    try:
        result = cm.solve(problem, "CLARABEL")
    except cm.SolveError as error:
        assert type(error) is cm.SolveError
    else:
        assert result.status == "inaccurate" or result.value == pytest.approx(best)


def test_a_trace_past_a_bound_is_not_worth_its_tenth_root():
    x = cp.Variable(3, name="x")
    problem = minimising(-cp.sum(x**0.1), cp.sum(x) <= 2, x[0] <= 0)
    assert cm.certify(problem, x=[0, 1, 1]).ok
    assert not cm.certify(problem, x=[1e-12, 1, 1 - 1e-12]).ok


def test_redundant_margins_leave_the_bracket_narrow():
    cells, x = np.random.default_rng(1).uniform(0.5, 2, (3, 3)) * 1e9, cp.Variable((3, 3))
    margins, raked = np.array([[3, 4, 5], [2, 6, 4]]) * 1e9, cells.copy()
    for _ in range(200):
        raked *= margins[0] / raked.sum(axis=0)
        raked *= (margins[1] / raked.sum(axis=1))[:, None]
    totals = [cp.sum(x, axis) == margins[axis] for axis in (0, 1)]
    result = cm.solve(minimising(cp.sum(cp.kl_div(x, cells)), *totals), "CLARABEL")
    assert result.certificate.upper - result.certificate.lower < 1e-6 * result.value
    assert result.status == "inaccurate" or result[x] == pytest.approx(raked, rel=1e-3)


def test_a_matrix_may_be_singular_at_the_optimum():
    X = cp.Variable((2, 2), symmetric=True, name="X")
    problem = minimising(cp.matrix_frac(np.array([1.0, 2]), X), cp.trace(X) <= 1)
    assert cm.solve(problem).value == pytest.approx(5)
    assert cm.certify(problem, X=np.outer([1, 2], [1, 2]) / 5).ok
    assert not cm.certify(problem, X=np.eye(2) / 2).ok
