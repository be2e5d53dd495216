"""Duals have the primal's value, give back its variables, and print like a textbook's."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from catalogue import CATALOGUE, LABELS, X, Y
from hypothesis import given, settings
from hypothesis import strategies as st
from wild_problems import GENERAL, STRUCTURED

import convexml as cm

CASES = {k: v for k, v in (CATALOGUE | STRUCTURED).items() if not k.startswith(("pca", "kmeans"))}
ENTROPY = "−Σ(α ∘ log(α) + (1 − α) ∘ log(1 − α))"
TEXTBOOK = {
    "soft_margin_svm": ["Σα − ½‖Xᵀ(t ∘ α)‖₂²", "0 ≤ α ≤ C", "tᵀα = 0"],
    "hard_margin_svm": ["Σα − ½‖Xᵀ(t ∘ α)‖₂²", "α ≥ 0", "tᵀα = 0"],
    "norm_svm": ["Σα", "0 ≤ α ≤ γ", "‖Xᵀ(t ∘ α)‖₂ ≤ 1", "tᵀα = 0"],
    "lasso": ["yᵀν − ¼‖ν‖₂²", "‖Xᵀν‖∞ ≤ λ", "Σν = 0"],
    "ridge": ["yᵀν − ¼‖ν‖₂² − ‖Xᵀν‖₂²/(4λ)", "Σν = 0"],
    "kernel_ridge": ["yᵀν − ¼‖ν‖₂² − νᵀKν/(4λ)"],
    "least_norm": ["yᵀν − ¼‖Aᵀν‖₂²"],
    "quantile": ["yᵀν", "−(1 − τ) ≤ ν ≤ τ", "Xᵀν = 0", "Σν = 0"],
    "logistic": [ENTROPY, "0 ≤ α ≤ 1", "Xᵀ(t ∘ α) = 0", "tᵀα = 0"],
}


def lines(problem):
    """The objective and the constraints, as printed."""
    stated = str(problem).split("\nwhere")[0].splitlines()
    return [line[10:].split("   over")[0].strip() for line in stated]


@pytest.mark.parametrize("case", CASES)
def test_strong_duality_and_recovery(case):
    problem = CASES[case]()
    dual = cm.dual(problem)
    result = cm.solve(dual)
    recovered = [result[variable] for variable in problem.variables()]
    assert all(variable.value is None for variable in problem.variables())
    assert type(dual.objective) is not type(problem.objective)
    assert result.value == pytest.approx(cm.solve(problem).value, rel=1e-6, abs=1e-12)
    for variable, value in zip(problem.variables(), recovered, strict=True):
        variable.save_value(value)
    assert cm.certify(problem).ok


@pytest.mark.parametrize("case", TEXTBOOK)
def test_it_prints_like_a_textbook(case):
    assert lines(cm.dual(CATALOGUE[case]())) == TEXTBOOK[case]


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "ECOS"])
@pytest.mark.parametrize(
    "case", ["soft_margin_svm", "norm_svm", "lasso", "lasso-radius", "ridge-radius", "logistic-l1"]
)
def test_the_dual_alone_determines_the_primal(case, solver):
    problem = CATALOGUE[case]()
    dual = cm.dual(problem)
    result, expected = cm.solve(dual, solver), cm.solve(problem)
    recovery = dual.info.primal.recover
    z = recovery.canonical.stack({v.id: v.value for v in problem.variables()})
    assert recovery.estimate(result) == pytest.approx(z[recovery.canonical.kept], abs=1e-3)
    assert result["w"] == pytest.approx(expected["w"], abs=1e-7)
    assert result.model.intercept == pytest.approx(expected["b"], abs=1e-7)


def test_an_svms_alpha_is_the_multiplier_of_its_margin():
    problem = CATALOGUE["soft_margin_svm"]()
    result, primal = cm.solve(cm.dual(problem)), cm.solve(problem)
    assert result.solver == "interior_point"
    assert result["alpha"] == pytest.approx(primal.multiplier("margin"), abs=1e-8)
    assert result["u"] == pytest.approx(primal["u"], abs=1e-8)
    assert result.closed_form_error < 1e-8


@settings(max_examples=10, deadline=None)
@given(st.sampled_from([0.25, 0.5, 1.0, 2.0]) | st.floats(0.01, 100))
def test_parameters_keep_their_symbols_whatever_their_values(value):
    assert lines(cm.dual(cm.ridge(X, Y, lam=value))) == TEXTBOOK["ridge"]
    assert lines(cm.dual(cm.soft_margin_svm(X, LABELS, C=value))) == TEXTBOOK["soft_margin_svm"]


def test_it_is_a_snapshot_that_pickles():
    problem = cm.lasso(X, Y, lam=15)
    dual, expected = cm.dual(problem), cm.solve(problem)
    assert problem["lam"].value == 15
    problem["lam"].value = 1.0
    result = cm.solve(pickle.loads(pickle.dumps(dual)))
    assert result["lam"] == 15
    assert result["w"] == pytest.approx(expected["w"], abs=1e-8)


def test_it_takes_the_users_names_and_avoids_them():
    A, d, nu = X, Y, cp.Variable(5)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ nu - d) / 2 + 3 * cp.norm1(nu)))
    dual = cm.dual(problem, names={"A": A, "d": d, "nu": nu})
    assert lines(dual) == ["dᵀμ − ½‖μ‖₂²", "‖Aᵀμ‖∞ ≤ 3"]
    assert cm.solve(dual)["nu"] == pytest.approx(cm.solve(problem)[nu], abs=1e-8)


def test_a_singular_form_and_an_exponential():
    x = cp.Variable(3)
    form = cp.quad_form(x, np.outer([1, 2, 0], [1, 2, 0]))
    for term in (form, cp.sum(cp.exp(x))):
        problem = cp.Problem(cp.Minimize(term - cp.sum(x)), [cp.abs(x - 1) <= 0.5])
        assert cm.solve(cm.dual(problem)).value == pytest.approx(problem.solve(), rel=1e-6)


def test_a_ball_that_does_not_bind():
    result = cm.solve(cm.dual(cm.ridge(X, Y, radius=100)))
    assert result["w"] == pytest.approx(cm.solve(cm.least_squares(X, Y))["w"], abs=1e-7)


@pytest.mark.parametrize("data", [X, sp.csr_array(X)], ids=["dense", "sparse"])
def test_the_data_is_shared_with_the_primal(data):
    problem = cm.lasso(data, Y, lam=1)
    ours, theirs = (
        next(c.value for c in p.constants() if c.shape == X.shape)
        for p in (cm.dual(problem), problem)
    )
    assert ours is theirs


def test_a_changed_dual_gives_no_primal():
    dual = cm.dual(CATALOGUE["ridge"]())
    with pytest.raises(KeyError, match="changed"):
        cm.solve(dual.subject_to(dual["nu"] <= 1))["w"]


def test_outside_the_structure_it_shows_what_is_in_the_way():
    with pytest.raises(ValueError, match=r"geomean\(x\) stands in the way"):
        cm.dual(GENERAL["risk_parity"]())
