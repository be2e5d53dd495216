import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest

from convexml.expressions.leaves import Coefficients
from convexml.problem import FormulationInfo, Problem, find, info_of

TARGET = np.array([1.0, -2.0, 3.0])


def ridge():
    """min ‖w − target‖² + λ‖w‖², whose minimiser is target / (1 + λ)."""
    w = Coefficients(3, features=["age", "bmi", "bp"])
    lam = cp.Parameter(name="lam", nonneg=True, value=1.0)
    return Problem(cp.Minimize(cp.sum_squares(w - TARGET) + lam * cp.sum_squares(w)))


def pickled(problem):
    return pickle.loads(pickle.dumps(problem))


def test_prints_as_mathematics():
    problem = ridge()
    assert str(problem).startswith("minimize  ‖w − c‖₂² + λ‖w‖₂²   over  w ∈ ℝ³")
    assert repr(problem) == str(problem)
    assert problem._repr_latex_().startswith("$$\n\\begin{aligned}")


def test_finds_leaves_by_any_spelling_of_their_name():
    problem = ridge()
    assert problem["w"] is problem.variables()[0]
    assert problem["lam"] is problem["λ"] is problem["lambda"] is problem.parameters()[0]
    assert "w" in problem
    assert "v" not in problem


def test_finds_unnamed_leaves_by_their_symbols():
    vector, scalar = cp.Variable(3), cp.Variable()
    problem = cp.Problem(cp.Minimize(scalar + cp.norm1(vector)))
    assert find(problem, "x") is vector
    assert find(problem, "t") is scalar


def test_unknown_and_ambiguous_names_list_the_choices():
    with pytest.raises(KeyError, match="'w', 'lam'"):
        ridge()["v"]
    first, second = cp.Variable(name="w"), cp.Variable(name="w")
    problem = Problem(cp.Minimize(first + 2 * second))
    with pytest.raises(KeyError, match=r"ambiguous.*'w_1', 'w_2'"):
        problem["w"]
    assert problem["w_2"] is second


def test_coef_picks_entries_or_rows():
    problem = ridge()
    problem["w"].value = TARGET
    assert problem.coef("bmi").value == problem.coef(1).value == -2
    assert problem.coef(["bp", 0]).value.tolist() == [3, 1]
    W = Coefficients((2, 3), features=["age", "bmi"])
    W.value = np.arange(6).reshape(2, 3)
    assert Problem(cp.Minimize(cp.sum(W))).coef("bmi").value.tolist() == [3, 4, 5]


def test_coef_says_what_is_wrong():
    with pytest.raises(ValueError, match="'bmi'"):
        ridge().coef("BMI")
    with pytest.raises(ValueError, match="empty"):
        ridge().coef([])
    with pytest.raises(ValueError, match="linear"):
        Problem(cp.Minimize(cp.Variable())).coef(0)


def test_added_constraints_and_terms_change_only_the_new_problem():
    problem = ridge()
    w = problem["w"]
    bounded = problem.subject_to([w >= 0], problem.coef("bp") <= 1)
    bounded.solve(solver="CLARABEL")
    assert w.value == pytest.approx([0.5, 0, 1], abs=1e-6)
    problem.plus(2 * cp.sum_squares(w)).solve(solver="CLARABEL")
    assert w.value == pytest.approx(TARGET / 4, abs=1e-6)
    problem.solve(solver="CLARABEL")
    assert w.value == pytest.approx(TARGET / 2, abs=1e-6)


def test_plus_keeps_the_direction():
    x = cp.Variable()
    problem = Problem(cp.Maximize(2 * x)).plus(-cp.square(x))
    assert problem.solve(solver="CLARABEL") == pytest.approx(1, abs=1e-6)


def test_bad_additions_are_refused():
    problem = ridge()
    with pytest.raises(ValueError, match="scalar"):
        problem.plus(problem["w"])
    with pytest.raises(TypeError, match="expression"):
        problem.plus(problem["w"] >= 0)
    for wrong in (problem["w"], "w >= 0", True, None):
        with pytest.raises(TypeError, match="constraints"):
            problem.subject_to(wrong)


def test_a_changed_problem_keeps_its_notes_but_not_its_closed_form():
    problem = ridge().with_info(
        FormulationInfo(closed_form=dict, fitted=list, model=set, infeasible="why")
    )
    for changed in (problem.subject_to(problem["w"] >= 0), problem.plus(1)):
        assert info_of(changed) == FormulationInfo(model=set, infeasible="why")
    assert problem.info.closed_form is dict
    assert info_of(cp.Problem(cp.Minimize(0))) == ridge().info == FormulationInfo()


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", "SCS"])
def test_a_solved_problem_copies_and_solves_again(duplicate, solver):
    problem = ridge().with_info(FormulationInfo(infeasible="why"))
    problem = problem.subject_to((problem["w"] >= 0).set_label("signs"))
    problem.solve(solver=solver)
    twin = duplicate(duplicate(problem))
    assert (str(twin), twin.status, twin.value) == (str(problem), "optimal", problem.value)
    assert twin.info.infeasible == "why"
    twin["lam"].value = 3.0
    twin.solve(solver=solver)
    assert twin["w"].value == pytest.approx([0.25, 0, 0.75], abs=1e-3)
    assert twin.constraints[0].dual_value == pytest.approx([0, 4, 0], abs=1e-3)
    assert problem["w"].value == pytest.approx([0.5, 0, 1.5], abs=1e-3)
    assert str(pickled(problem)) == str(problem)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_shares_no_ids_with_live_variables(duplicate):
    first, second = cp.Variable(2), cp.Variable(2)
    problem = Problem(cp.Minimize(cp.sum_squares(second - 1) + cp.norm1(first)))
    problem.solve(solver="CLARABEL")
    twin, twin_second = duplicate((problem, second))
    assert str(twin) == str(problem)
    assert twin["z"] is twin_second
    both = Problem(problem.objective + twin.objective, [second == 2, twin_second == 4])
    assert both.solve(solver="CLARABEL") == pytest.approx(2 + 18, abs=1e-6)


def test_a_shallow_copy_leaves_the_variables_alone():
    problem = ridge()
    number = problem["w"].id
    assert copy.copy(problem)["w"] is problem["w"]
    assert problem["w"].id == number
