"""The KKT conditions read as in a textbook, and their residuals tell right from wrong."""

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE
from wild_problems import GENERAL, STRUCTURED

import convexml as cm

_rng = np.random.default_rng(0)
A, b = _rng.normal(size=(40, 6)), _rng.normal(size=40)
IMAGE = (np.repeat([0, 3, 1, 1, -2], 8) + 0.3 * b).reshape(8, 5)


def minimizing(shape, loss, **attributes):
    return lambda: cp.Problem(cp.Minimize(loss(cp.Variable(shape, **attributes))))


def overlapping_groups(x):
    return cp.sum_squares(A @ x - b) + 4 * sum(cp.norm2(x[k : k + 3]) for k in (0, 2, 3))


BREAKPOINTS = {
    "max": minimizing(6, lambda x: cp.max(A @ x - b)),
    "max_in_units": minimizing(6, lambda x: 1e4 * cp.max(A * np.logspace(-3, 3, 6) @ x - 1e3 * b)),
    "max_of_rows": minimizing(
        (6, 3), lambda W: cp.sum(cp.max(A @ W - A[:, :3] ** 2, axis=1)) + cp.sum_squares(W)
    ),
    "overlapping_groups": minimizing(6, overlapping_groups),
    "fused": minimizing(40, lambda x: cp.sum_squares(x - IMAGE.ravel()) + cp.tv(x) + cp.norm1(x)),
    "image": minimizing((8, 5), lambda U: cp.sum_squares(U - IMAGE) + cp.tv(U)),
    "bounds": minimizing(6, lambda x: cp.sum(cp.pos(A @ x - b)), bounds=[0, 0.1]),
}
CASES = CATALOGUE | STRUCTURED | GENERAL | BREAKPOINTS

# These Lagrangians have no Structure, so their subgradients are not known.
UNREAD = {"pca", "pca-weights", "pca-sparse", "kmeans_relaxation", "graphical_lasso"}
UNREAD |= {"risk_parity"}


def texts(system, kind):
    return [condition.math.text for condition in system if condition.kind == kind]


def test_the_svm_as_written():
    system = cm.kkt(CATALOGUE["soft_margin_svm"]())
    assert system.lagrangian.text == "½‖w‖₂² + C Σu + αᵀ(1 − u − t ∘ (Xw + b)) − μᵀu"
    assert texts(system, "stationarity") == ["w − Xᵀ(t ∘ α) = 0", "C𝟏 − α − μ = 0", "tᵀα = 0"]
    assert texts(system, "dual feasibility") == ["α ≥ 0", "μ ≥ 0"]
    assert texts(system, "complementary slackness")[1] == "μ ∘ u = 0"
    assert [c.label for c in system if c.kind == "primal feasibility"] == ["margin", "slack"]
    assert set(system.residuals.values()) == {None}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("lasso", "0 ∈ 2Xᵀ(Xw + b − y) + λ∂‖w‖₁"),
        ("ridge-weights", "2Xᵀ(s ∘ (Xw + b − y)) + 2λw = 0"),
        ("logistic-l2", "−Xᵀ(t ∘ sigmoid(−t ∘ (Xw + b))) + 2λ₂w = 0"),
        ("least_norm", "2x + Aᵀν = 0"),
    ],
)
def test_stationarity(case, expected):
    assert texts(cm.kkt(CATALOGUE[case]()), "stationarity")[0] == expected


@pytest.mark.parametrize("case", CASES)
def test_an_optimum_meets_them_and_nothing_near_it_does(case):
    problem = CASES[case]()
    cm.solve(problem)
    kinds = {"stationarity"} | ({"primal feasibility"} if problem.constraints else set())
    if not all(isinstance(c, cp.constraints.Equality | cp.Zero) for c in problem.constraints):
        kinds |= {"dual feasibility", "complementary slackness"}
    assert set(cm.kkt(problem).residuals) == kinds
    known = kinds - {"stationarity"} if case in UNREAD else kinds

    def worst():
        residuals = cm.kkt(problem).residuals
        assert {kind for kind, figure in residuals.items() if figure is not None} == known
        return max(residuals[kind] for kind in known)

    if not known:
        assert cm.kkt(problem).residuals == {"stationarity": None}
        return
    assert worst() < 1e-6
    duals = [part for c in problem.constraints for part in c.dual_variables]
    for leaves in [problem.variables(), *[duals] * bool(duals and case not in UNREAD)]:
        right = [leaf.value for leaf in leaves]
        step = 1e-3 * max(1, *(np.abs(value).max() for value in right))
        noise = np.random.default_rng(1)
        for leaf, value in zip(leaves, right, strict=True):
            leaf.save_value(np.asarray(value + step * noise.normal(size=np.shape(value))))
        assert worst() > 1e-6
        for leaf, value in zip(leaves, right, strict=True):
            leaf.save_value(value)


@pytest.mark.parametrize(
    ("x", "multiplier", "wrong"),
    [
        ([1, 0], [0, 4], set()),
        ([1.0001, 0], [0, 4], {"stationarity"}),
        ([1, 0], [0, 4.001], {"stationarity"}),
        ([1, -2], [0, 0], {"primal feasibility"}),
        ([1.001, 0], [0.002, 4], {"complementary slackness"}),
        ([1, 0], [-0.001, 4], {"dual feasibility", "complementary slackness"}),
    ],
)
def test_each_fault_shows_in_its_own_condition(x, multiplier, wrong):
    variable = cp.Variable(2, value=np.array(x, float))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(variable - [1, -2])), [variable >= 0])
    problem.constraints[0].save_dual_value(np.array(multiplier, float))
    assert {kind for kind, figure in cm.kkt(problem).residuals.items() if figure > 1e-6} == wrong


def test_a_maximum_is_judged_by_its_best_subgradient():
    # At x = 0 the slopes of max(x, 2x, -5x - 1) run from 1 to 2.
    x, slope = cp.Variable(value=0.0), cp.Parameter()
    problem = cp.Problem(cp.Minimize(cp.max(x * np.array([1, 2, -5]) - [0, 0, 1]) - slope * x))
    for slope.value, optimal in [(1, True), (1.5, True), (2, True), (0.999, False), (2.001, False)]:
        assert (cm.kkt(problem).residuals["stationarity"] < 1e-6) == optimal


def test_wrong_values_and_multipliers_show():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [1, -2]) + cp.norm1(x)), [x >= 0])
    cm.solve(problem)
    x.value = np.array([1.0, -1.0])
    problem.constraints[0].save_dual_value(np.array([-1.0, 4.0]))
    assert min(cm.kkt(problem).residuals.values()) > 0.1


def test_a_long_loop_stays_short_and_hides_no_violation():
    x = cp.Variable(200)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [x[i] >= 1 for i in range(200)])
    cm.solve(problem)
    x.value = np.where(np.arange(200) == 100, 0.0, 1.0)
    system = cm.kkt(problem)
    assert len(str(system).splitlines()) < 20
    assert system.residuals["primal feasibility"] == pytest.approx(1)
