"""Numbers and attributes that cvxpy's rules let through, and that a reading could get wrong."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nsd_wrap
from numpy.testing import assert_allclose

import convexml as cm
from convexml.linalg.definiteness import negative_eigenvalue

SADDLE = np.array([[1.0, 2], [2, 1]])
UNITS = np.diag([1e-6, 1e6])
INDEFINITE = {
    "dense": SADDLE,
    "sparse": sp.csr_array(SADDLE),
    "tiny": 1e-14 * SADDLE,
    "mixed units": UNITS @ SADDLE @ UNITS,
    "beside a large entry": sp.block_diag([sp.csr_array([[1e15]]), SADDLE]).toarray(),
    "large and sparse": sp.block_diag([sp.eye_array(3000), SADDLE], format="csc"),
}


@pytest.mark.parametrize("name", INDEFINITE)
def test_an_indefinite_form_is_refused_wherever_it_stands(name):
    P = INDEFINITE[name]
    w = cp.Variable(P.shape[0])
    simplex = [cp.sum(w) == 1, w >= 0]
    for objective, more, eigenvalue in (
        (cp.Minimize(cp.quad_form(w, cp.psd_wrap(P))), [], "-1"),
        (cp.Maximize(cp.quad_form(w, nsd_wrap(-P))), [], "1"),
        (cp.Minimize(w[0]), [cp.quad_form(w, P, assume_PSD=True) <= 1], "-1"),
        (cp.Minimize(cp.exp(cp.quad_form(w, cp.psd_wrap(P)))), [], "-1"),
    ):
        for verb in (cm.solve, cm.dual, lambda problem: cm.solve(problem, "CLARABEL")):
            with pytest.raises(
                cm.NotConvexError, match=rf"semidefinite.* eigenvalue {eigenvalue}\."
            ):
                verb(cp.Problem(objective, simplex + more))


def test_a_tiny_matrix_has_the_sign_of_its_eigenvalues():
    w = cp.Variable(2)
    for P in (1e-14 * SADDLE, -1e-14 * np.eye(2)):
        with pytest.raises(cm.NotConvexError, match="eigenvalue"):
            cm.solve(cp.Problem(cp.Minimize(cp.quad_form(w, P)), [cp.sum(w) == 1, w >= 0]))
    assert cm.plan(cp.Problem(cp.Maximize(cp.quad_form(w, -1e-14 * np.eye(2)))))


def test_a_matrix_parameter_is_tested_at_each_value():
    w, P = cp.Variable(2), cp.Parameter((2, 2), value=np.eye(2))
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, cp.psd_wrap(P))), [cp.sum(w) == 1, w >= 0])
    assert cm.solve(problem).value == pytest.approx(0.5)
    P.value = SADDLE
    with pytest.raises(cm.NotConvexError):
        cm.solve(problem)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rounding_is_not_indefiniteness(form):
    rng = np.random.default_rng(0)
    F = rng.normal(size=(5, 60)) * 10.0 ** rng.integers(-6, 6, 60)
    Q = np.linalg.qr(np.column_stack([np.eye(60)[:, :3], rng.normal(size=(60, 4))])[:, ::-1]).Q
    single = (F.T @ F).astype(np.float32).astype(float)
    for P in (F.T @ F, single, np.eye(60) - Q @ Q.T, np.diag([1, -1e-17, 0]), np.zeros((2, 2))):
        assert negative_eigenvalue(form(P)) is None


def test_no_standard_quadratic_program_is_refused(shared_data):
    files = sorted((shared_data / "maros_meszaros").glob("*.mat"))
    assert files
    for file in files:
        assert (
            negative_eigenvalue(
                sp.csr_array(scipy.io.loadmat(file, spmatrix=False)["P"], dtype=float)
            )
            is None
        )


def test_a_rounded_covariance_is_blamed():
    S, w = np.cov(0.01 * np.random.default_rng(0).normal(size=(30, 12))).round(6), cp.Variable(30)
    with pytest.raises(
        cm.NotConvexError, match=r"matrix S .* not positive semidefinite.* eigenvalue"
    ):
        cm.solve(cp.Problem(cp.Minimize(cp.quad_form(w, S)), [cp.sum(w) == 1]), names=locals())


def test_a_kernel_is_tested_on_all_its_rows():
    K, y = np.eye(900), np.arange(900) % 2
    K[5, 700] = K[700, 5] = 2
    rows = np.arange(900.0)
    for X, kernel in ((K, "precomputed"), (rows, lambda A, B: K[A.astype(int), B.T.astype(int)])):
        for build in (cm.kernel_svm, cm.kernel_ridge):
            with pytest.raises(cm.NotConvexError, match="eigenvalue -1"):
                build(X, y, kernel)


@pytest.mark.parametrize("off", [np.False_, 0, None])
@pytest.mark.parametrize("name", ["nonneg", "nonpos", "pos", "neg", "symmetric", "PSD", "diag"])
def test_a_falsy_attribute_is_off(name, off):
    target = np.array([[-3.0, 1], [2, 4]])
    problem, plain = (
        cm.Problem(cp.Minimize(cp.sum_squares(cp.Variable((2, 2), "x", **given) - target)))
        for given in ({name: off}, {})
    )
    assert str(problem) == str(plain) and str(cm.kkt(problem)) == str(cm.kkt(plain))
    assert_allclose(cm.solve(problem, "direct")["x"], target)


@pytest.mark.parametrize("on", [np.True_, 1])
def test_a_truthy_attribute_is_on(on):
    problem = cm.Problem(cp.Minimize(cp.sum_squares(cp.Variable(2, "x", nonneg=on) - [-3, 1])))
    assert "ℝ₊" in str(problem)
    assert_allclose(cm.solve(problem)["x"], [0, 1], atol=1e-9)


def test_upper_tri_is_a_column():
    Q, w = cp.Variable((3, 3)), np.array([[1.0], [2], [3]])
    result = cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(Q - 1)), [cp.upper_tri(Q) == w]))
    assert result.value == pytest.approx(5)
    assert_allclose(result[cp.upper_tri(Q) - w], np.zeros((3, 1)), atol=1e-9)


def soft_cap(x, cap):
    u = cp.Variable(3)
    return cp.sum(u), [u >= x - cap, u >= 0]


CAPS = {
    "maximum": lambda x, cap: (cp.sum(cp.maximum(x, -cap)), []),
    "three pieces": lambda x, cap: (cp.sum(cp.maximum(x, -cap, 2 * x - cap[::-1])), []),
    "minimum": lambda x, cap: (-cp.sum(cp.minimum(x, cap)), []),
    "scalar": lambda x, cap: (-cp.sum(cp.minimum(x, cap[1])), []),
    "excess": lambda x, cap: (np.arange(1, 4) @ cp.pos(x - cap), []),
    "squared excess": lambda x, cap: (cp.sum_squares(cp.pos(x - cap)), []),
    "slack": soft_cap,
    "within a loss": lambda x, cap: (cp.sum(cp.exp(cp.maximum(x, -cap))), []),
    "bound": lambda x, cap: (0, [x <= cap, x >= -cap]),
    "bound beside a cone": lambda x, cap: (cp.sum(cp.exp(x)), [x - cap <= 0]),
    "attribute": lambda x, cap: (0, [x == cp.Variable(3, bounds=[-cap, cap])]),
    "absolute": lambda x, cap: (0, [cp.abs(x) <= cap]),
    "squares": lambda x, cap: (0, [cp.square(x) <= cap]),
    "limited maximum": lambda x, cap: (0, [cp.maximum(x, -cap) <= 1]),
    "total excess": lambda x, cap: (0, [cp.sum(cp.pos(x - cap)) <= 1]),
    "norms": lambda x, cap: (0, [cp.norm(x, p) <= cap[1] for p in (1, 2, 3, "inf")]),
    "cone": lambda x, cap: (0, [cp.SOC(cp.Constant(cap[1]), x)]),
    "cones": lambda x, cap: (0, [cp.SOC(cp.Constant(cap), cp.vstack([x, x]))]),
}


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "SCS"])
@pytest.mark.parametrize("name", CAPS)
def test_an_infinite_cap_is_no_cap(name, solver):
    def posed(none):
        x = cp.Variable(3)
        term, constraints = CAPS[name](x, np.array([0.5, none, 2]))
        return cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, -5]) + term), constraints)

    expected = posed(200.0).solve("CLARABEL")
    assert cm.solve(posed(np.inf), solver).value == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_a_nan_is_named():
    w, forecast = cp.Variable(3), np.array([1, np.nan, 2])
    exposure, limit = sp.csr_array([[1, 0, 0], [0, 1, np.inf]]), np.array([1, 1, np.nan])
    for objective, constraint, message in (
        (forecast @ w, w >= 0, r"the objective, forecast has .*NaN.* at \[1\]"),
        (cp.sum(cp.exp(w)), (w <= limit).set_label("caps"), r"'caps', limit has .*NaN.* at \[2\]"),
        (cp.sum(w), exposure @ w <= 1, r"a constraint, exposure has .*inf.* at \[1, 2\]"),
    ):
        with pytest.raises(ValueError, match=message):
            cm.solve(cp.Problem(cp.Minimize(objective), [constraint]), names=locals())
    left_out = cp.Constant(forecast)[[0, 2]]
    assert cm.solve(cp.Problem(cp.Minimize(left_out @ w[:2]), [w >= 1])).value == pytest.approx(3)


def test_a_result_keeps_the_parameters_beside_an_atoms_arguments():
    x, M, p = cp.Variable(), cp.Parameter(nonneg=True, value=4.0), cp.Parameter(value=2.0)
    loss = cp.huber(x - 5, M / 2)
    result = cm.solve(cp.Problem(cp.Minimize(loss), [x <= 2 - p]))
    M.value, p.value = 0.2, 3.0
    assert result[loss] == pytest.approx(16) and result[cp.power(x + 3, p)] == pytest.approx(9)
    assert result[cp.huber(x - 5, M, t=cp.Constant(1.0))] == pytest.approx(24)


CANCELLING = {
    "sum": lambda Z, w, y: cp.sum(Z @ w),
    "mean of residuals": lambda Z, w, y: cp.mean(Z @ w - y),
    "two rows": lambda Z, w, y: np.ones((2, 200)) @ (Z @ w),
    "sparse": lambda Z, w, y: sp.csr_array(np.ones((2, 200))) @ (sp.csr_array(Z) @ w),
    "broadcast": lambda Z, w, y: cp.sum(cp.multiply(Z[:, 0], w[0])),
    "scales": lambda Z, w, y: 0.1 * w + 0.2 * w - 0.3 * w,
    "blocks": lambda Z, w, y: (0.1 * Z) @ w + (0.2 * Z) @ w - (0.3 * Z) @ w,
    "loop": lambda Z, w, y: sum(row @ w for row in Z),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_a_constraint_that_cancels_is_none(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4)) + 3
    y = X @ [1, 2, 3, 4] + rng.normal(size=200)
    Z, y, w = X - X.mean(0), y - y.mean(), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z @ w - y)), [CANCELLING[name](Z, w, y) == 0])
    assert cm.solve(problem).value == pytest.approx(np.linalg.lstsq(Z, y)[1][0])


def test_a_small_difference_is_no_cancellation():
    w, times = cp.Variable(1), np.array([[1.7e9], [1.7e9 + 2**-10]])
    problem = cp.Problem(cp.Maximize(w[0]), [np.array([-1, 1]) @ (times @ w) <= 1])
    assert cm.solve(problem).value == pytest.approx(1024)


@pytest.mark.parametrize("large", [1e6, 1e12, 1e16])
def test_a_negative_entry_is_not_lost_beside_a_large_one(large):
    x = cp.Variable(2)
    form = cp.quad_form(x, cp.psd_wrap(np.diag([large, -1e-3])))
    with pytest.raises(cm.NotConvexError):
        cm.solve(cp.Problem(cp.Minimize(form), [cp.abs(x) <= 1000]))
