"""Problems beyond the catalogue, in raw units, each against a closed form."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms.partial_optimize import partial_optimize
from scipy import special, stats

import convexml as cm

RNG = np.random.default_rng(0)
SD, S = np.array([1.0, 2.0, 3.0]), np.array([[2, 1, 0], [1, 3, 1], [0, 1, 2.0]])
PRICES = np.array([1, 2, 3.0])


def minimum(cost, *constraints, **settings):
    return cm.solve(cp.Problem(cp.Minimize(cost), list(constraints)), **settings)


def bet(stake, wealth):
    return -0.6 * cp.log(wealth + stake) - 0.4 * cp.log(wealth - stake), []


def budget(utility):
    return lambda x, unit: (-utility(x), [PRICES @ x <= unit])


def demand(p):
    return (share := PRICES ** (1 / (p - 1))) / (PRICES @ share)


# Each problem in x and a unit, and its minimiser in that unit.
IN_UNITS = {
    "inverse": (lambda x, u: (cp.inv_pos(x), [x <= u]), 1.0),
    "allocation": (lambda x, u: (SD**2 @ cp.inv_pos(x), [cp.sum(x) <= u]), SD / SD.sum()),
    "Kelly": (bet, 0.2),
    "floor on a log": (lambda x, u: (x, [cp.log(x) >= np.log(u)]), 1.0),
    "Poisson": (lambda x, u: (cp.sum(x) - u * SD @ cp.log(x), []), SD),
    "divergence": (lambda x, u: (cp.sum(cp.kl_div(x, u * SD)), [cp.sum(x) == 12 * u]), 2 * SD),
    "geometric mean": (budget(cp.geo_mean), 1 / (3 * PRICES)),
    "irrational power": (budget(lambda x: cp.sum(cp.power(x, 0.7071))), demand(0.7071)),
    "three-norm": (lambda x, u: (cp.pnorm(x, 3), [PRICES @ x == u]), demand(3)),
    "quad_over_lin": (lambda x, u: (cp.quad_over_lin(u * np.array([3, 4]), x) + x, []), 5.0),
    "largest two": (lambda x, u: (cp.sum_largest(x, 2), [cp.sum(x) == 3 * u]), np.ones(3)),
    "worst of two": (lambda x, u: (cp.maximum(cp.square(x), cp.square(x - u)), []), 0.5),
}


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e5, 1e12])
@pytest.mark.parametrize("name", IN_UNITS)
def test_units_change_nothing(name, unit):
    build, best = IN_UNITS[name]
    x = cp.Variable(np.shape(best), name="x")
    cost, constraints = build(x, unit)
    result = minimum(cost, *constraints)
    assert result[x] / unit == pytest.approx(best, rel=1e-4)
    assert cm.certify(result.problem, x=unit * best).ok
    assert not cm.certify(result.problem, x=0.9 * unit * best).ok


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_the_likeliest_precision_matrix(unit):
    K = cp.Variable((3, 3), PSD=True)
    assert minimum(cp.trace(unit * S @ K) - cp.log_det(K))[K] @ (unit * S) == pytest.approx(
        np.eye(3), abs=1e-6
    )


def test_a_thin_tail_of_maximum_entropy():
    k, p = np.arange(31), cp.Variable(31)
    base, tilted = stats.binom.logpmf(k, 30, 0.5), stats.binom.pmf(k, 30, 0.2)
    result = minimum(-cp.sum(cp.entr(p)) - base @ p, cp.sum(p) == 1, k @ p == 6)
    assert result[p] == pytest.approx(tilted, abs=1e-7)
    assert result.value == pytest.approx(-special.entr(tilted).sum() - base @ tilted)


def test_a_least_eigenvalue_beside_a_large_one():
    C, K = np.array([[1e8, 3e3, 0], [3e3, 1, 0.2], [0, 0.2, 2]]), cp.Variable((3, 3), PSD=True)
    assert minimum(cp.trace(C @ K), cp.trace(K) == 1).value == pytest.approx(
        np.linalg.eigvalsh(C)[0]
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_matrix_that_is_symmetric_but_for_rounding_gives_no_equations(seed):
    V, w, t = np.random.default_rng(seed).normal(size=(3, 8)), cp.Variable(8), cp.Variable()
    M, shares = V @ cp.diag(w) @ V.T, [w >= 0, cp.sum(w) == 1]
    best = cp.Problem(cp.Maximize(t), [M >> t * np.eye(3), *shares]).solve(cp.CLARABEL)
    assert minimum(-cp.lambda_min(M), *shares).value == pytest.approx(-best, rel=1e-6)


def test_a_matrix_that_is_hermitian_but_for_rounding_gives_no_equations():
    U = np.linalg.qr(RNG.normal(size=(3, 3)) + 1j * RNG.normal(size=(3, 3)))[0]
    A, X = U * SD @ U.conj().T, cp.Variable((3, 3), hermitian=True)
    result = minimum(cp.real(cp.trace(X)), X >> 0, cp.trace(A @ X) == 1)
    assert result.value == pytest.approx(1 / 3)


def unusual():
    x, y, t, z = cp.Variable(3), cp.Variable(3), cp.Variable(), cp.Variable(2, complex=True)
    X, s = cp.Variable((3, 3), PSD=True), cp.Variable(nonneg=True)
    inner = partial_optimize(cp.Problem(cp.Minimize(cp.norm1(y)), [y >= x]), opt_vars=[y])
    support, risk = cp.suppfunc(y, [cp.norm(y) <= 1])(x), cp.sum_squares(x - 1)
    stack, T = cp.Variable((2, 3, 4)), np.arange(16.0).reshape(2, 2, 4)
    return {
        "indicator": (cp.sum_squares(x + 1) + cp.transforms.indicator([x >= 0]), [], 3),
        "support": (cp.sum_squares(x - 3) + support, [], 27**0.5 - 0.25),
        "partial": (inner, [x >= 1], 3),
        "perspective": (cp.perspective(cp.matrix_frac(x, X), s), [X == S, x == S[0], s == 1], 2),
        "complex": (t, [cp.SOC(t, z), z == 2j], 8**0.5),
        "no variables": (cp.norm1(np.array([1, -2])), [], 3),
        "mean of one": (-cp.geo_mean(x[:1]), [x <= 2], -2),
        "shared atom": (risk + 2 * cp.pos(risk - 1), [x >= 2, risk <= t], 7),
        "nuclear": (cp.normNuc(X - S), [cp.trace(X) == 5], 2),
        "batched product": (cp.sum_squares(S[:2] @ stack - T), [], 0),
        "norms on three axes": (
            cp.sum(cp.norm(stack, 2, axis=0)),
            [stack >= 1, t == 0],
            12 * 2**0.5,
        ),
        "divergence of zero": (cp.kl_div(t, s), [t + s <= 1], 0),
    }


@pytest.mark.parametrize("name", unusual())
def test_unusual_parts(name):
    cost, constraints, best = unusual()[name]
    result = minimum(cost, *constraints)
    assert result.value == pytest.approx(best, rel=1e-6, abs=1e-9)
    assert "optimal" in str(result.summary())


def test_no_optimum():
    x = cp.Variable()
    for cost in (-cp.sqrt(x), -cp.log(x), cp.inv_pos(x)):
        with pytest.raises(cm.UnboundedError):
            minimum(cost)
    A = cp.Variable((2, 2))
    for cost, constraint in [(-cp.log(x), x <= -1), (cp.lambda_max(A), np.tri(2) == A)]:
        with pytest.raises(cm.InfeasibleError):
            minimum(cost, constraint)
    with pytest.raises(cm.SolveError):
        minimum(cp.pos(x), cp.exp(x) <= 0)


def cones():
    x, X = cp.Variable(3), cp.Variable((2, 3))
    near, far = cp.sum_squares(x - [3, -1, 2]), cp.sum_squares(X - 2)
    return {
        "second-order": (near, cp.SOC(x[1] + 2, x)),
        "by columns": (far + near, cp.SOC(x, X)),
        "by rows": (far + near, cp.SOC(x[:2], X, axis=1)),
        "exponential": (near, cp.ExpCone(x[0], x[1], x[2])),
        "power": (near, cp.PowCone3D(x[0], x[1], x[2], 0.3)),
        "semidefinite": (near, cp.diag(x) >> S),
        "convex": (near, cp.exp(x) <= 2),
    }


@pytest.mark.parametrize("name", cones())
def test_multipliers_are_laid_out_as_cvxpys(name):
    cost, constraint = cones()[name]
    cp.Problem(cp.Minimize(cost), [constraint]).solve(cp.CLARABEL)
    theirs, ours = constraint.dual_value, minimum(cost, constraint).multiplier(constraint)
    assert isinstance(ours, list) == isinstance(theirs, list)
    for mine, expected in zip(ours, theirs, strict=True):
        assert np.shape(mine) == np.shape(expected)
        assert mine == pytest.approx(expected, abs=1e-3)


def test_a_geometric_program():
    h, w = cp.Variable(pos=True, name="h"), cp.Variable(pos=True, name="w")
    problem = cp.Problem(cp.Minimize(h + w), [h * w >= 4e12])
    with pytest.raises(cm.NotConvexError, match="gp=True"):
        cm.solve(problem)
    result = cm.solve(problem, gp=True)
    assert [result.value, result[h]] == pytest.approx([4e6, 2e6])
    assert result.certificate.lower <= 4e6 <= result.certificate.upper
    assert cm.certify(problem, gp=True).ok and not cm.certify(problem, gp=True, h=1e6, w=4e6).ok
    assert max(cm.kkt(problem, gp=True).residuals.values()) < 1e-6
    assert cm.solve(cm.dual(problem, gp=True)).value == pytest.approx(np.log(4e6))
    with pytest.raises(cm.NotConvexError, match="quasiconvex"):
        minimum(cp.ceil(h), h >= 1)


@pytest.mark.parametrize("solver", ["auto", "SCS", "OSQP", "PIQP", "HIGHS", "CLARABEL"])
def test_cvxpys_keywords_are_taken_and_nothing_is_printed(solver, capfd):
    problem = cp.Problem(cp.Minimize(cp.square(cp.Variable() - 1) + 2))
    problem.solve(method="convexml", solver=solver, warm_start=True, ignore_dpp=True)
    assert problem.value == pytest.approx(2) and capfd.readouterr() == ("", "")


def test_integers_that_cannot_meet_the_constraints():
    with pytest.raises(cm.InfeasibleError, match="integer conditions"):
        minimum(0, 2 * cp.sum(cp.Variable(3, boolean=True)) == 3)


def test_a_degenerate_network_is_solved_exactly():
    """Every order of equal costs is an optimal assignment, and so is any mixture of them."""
    X, cost = cp.Variable((40, 40), nonneg=True), np.add.outer(*[np.arange(40.0)] * 2)
    result = minimum(cp.vdot(cost, X), cp.sum(X, axis=0) == 1, cp.sum(X, axis=1) == 1)
    assert result.value == pytest.approx(1560, rel=1e-12) and result.certificate.kind == "bound"
