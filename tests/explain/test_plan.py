"""`plan` says what `solve` then does."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm

X = np.random.default_rng(0).normal(size=(30, 3))
y = np.arange(30) % 2


@pytest.mark.parametrize("method", [cm.ridge, cm.lasso, cm.soft_margin_svm, cm.logistic])
def test_the_plan_is_what_solve_does(method):
    problem = method(X, y)
    found = cm.plan(problem)
    assert found.structured
    assert problem.status is None and problem["w"].value is None
    assert found.solver == cm.solve(problem).solver
    assert not set(found.solvers) & set(found.refusals)
    for name in found.refusals:
        with pytest.raises(cm.SolveError, match="cannot take"):
            cm.solve(problem, name)


def test_slacks_are_folded_and_terms_are_in_the_users_mathematics():
    found = cm.plan(cm.soft_margin_svm(X, y))
    assert (found.folded, found.size) == (["u"], 4)
    assert sorted(term.rows for term in found.terms) == [3, 30]
    assert "‖w‖₂²" in str(found) and "1 − u" in str(found)


def test_the_atom_that_a_cone_comes_from_is_named():
    M = cp.Variable((2, 2))
    found = cm.plan(cp.Problem(cp.Minimize(cp.normNuc(M - 1) + cp.sum_squares(M))), {"Q": M})
    assert found.structured and "semidefinite" in str(found) and "‖Q − 1‖_*" in str(found)
    assert found.solver == "interior_point" and "OSQP" in found.refusals


def test_an_integer_variable_is_named():
    k = cp.Variable(2, integer=True)
    found = cm.plan(cp.Problem(cp.Minimize(cp.norm1(k - 0.4))), {"count": k})
    assert not found.structured and not found.terms
    assert "count" in found.unknown and found.unknown in str(found)


def test_names_stay_text_in_html():
    x = cp.Variable(2, name="<script>")
    html = cm.plan(cp.Problem(cp.Minimize(cp.norm1(x))))._repr_html_()
    assert "<table>" in html and "<script>" not in html


def test_a_loop_of_constraints_prints_briefly():
    x = cp.Variable(200)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [x[i] >= i for i in range(200)])
    assert len(str(cm.plan(problem))) < 2000
