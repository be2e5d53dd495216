"""The KKT conditions read as in a textbook, and their residuals tell right from wrong."""

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE
from wild_problems import GENERAL, STRUCTURED

import convexml as cm

CASES = CATALOGUE | STRUCTURED | GENERAL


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
def test_an_optimum_meets_them(case):
    problem = CASES[case]()
    cm.solve(problem)
    residuals = cm.kkt(problem).residuals
    if case in GENERAL or case.startswith(("pca", "kmeans")):
        residuals = {kind: figure for kind, figure in residuals.items() if figure is not None}
    assert max(residuals.values(), default=0) < 1e-6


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
