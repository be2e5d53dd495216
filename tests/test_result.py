"""What a status means, what a Result holds, and solvers that users plug in."""

import pickle
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE, LABELS, SEPARABLE, X, Y
from wild_problems import GENERAL

import convexml as cm
from convexml.solvers import registry

LASSO, SVM = CATALOGUE["lasso"], CATALOGUE["soft_margin_svm"]


def test_a_named_solvers_poor_answer_is_returned_with_a_warning():
    problem = SVM()
    with pytest.warns(cm.AccuracyWarning, match=r"SCS.*primal \d.*gap \d") as caught:
        result = cm.solve(problem, "scs", max_iters=5)
    assert (result.status, result.solver, result.iterations) == ("inaccurate", "SCS", 5)
    assert problem.status == cp.OPTIMAL_INACCURATE and not result.certificate.ok
    assert caught[0].filename == __file__ and isinstance(caught[0].message, UserWarning)


def test_the_warning_points_at_the_caller_of_cvxpys_solve():
    with pytest.warns(cm.AccuracyWarning) as caught:
        SVM().solve(method="convexml", solver="SCS", max_iters=5)
    assert caught[0].filename == __file__


def test_a_refusal_says_why_and_who_can():
    with pytest.raises(cm.SolveError, match=r"OSQP.*exponential.*newton.*CLARABEL"):
        cm.solve(CATALOGUE["logistic"](), "OSQP")
    with pytest.raises(cm.SolveError, match=r"direct.*absolute.*interior_point"):
        cm.solve(LASSO(), "direct")


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"solver": "simplex"}, ValueError, "simplex.*CLARABEL"),
        ({"solver": 3}, TypeError, "solver"),
        ({"tol": 0}, ValueError, "tol"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"max_iter": 3}, TypeError, "max_iter"),
        ({"solver": "interior_point", "patience": 3}, TypeError, "patience"),
    ],
)
def test_bad_settings(settings, error, words):
    with pytest.raises(error, match=words):
        cm.solve(LASSO(), **settings)


def test_time_limits():
    assert cm.solve(SVM(), time_limit=600).status == "optimal"
    with pytest.raises(cm.SolveError, match="time limit"):
        cm.solve(SVM(), time_limit=1e-9)
    with pytest.warns(cm.AccuracyWarning):
        assert cm.solve(SVM(), "interior_point", time_limit=1e-9).status == "inaccurate"


@pytest.mark.parametrize("name", ["CLARABEL", "ECOS", "SCS"])
def test_polishing_another_solvers_answer_gives_exact_zeros(name):
    rough, exact = cm.solve(LASSO(), name), cm.solve(LASSO(), name, polish=True)
    assert exact.solver == name and exact.closed_form_error < 1e-12
    assert (exact["w"] == 0).any() and not (rough["w"] == 0).any()


def test_cvxpys_own_solve_and_fields():
    x = cp.Variable(2)
    equal, below = x[0] == 1, x[1] <= 2
    problem = cp.Problem(cp.Maximize(-cp.sum_squares(x - 3)), [equal, below])
    result = problem.solve(method="convexml")
    assert problem.status == "optimal" and float(result) == problem.value == pytest.approx(-5)
    assert x.value == pytest.approx([1, 2]) and result[2 * x[1]] == pytest.approx(4)
    assert [result.multiplier(equal), below.dual_value] == pytest.approx([4, 2])
    assert result.history[-1].value == pytest.approx(-5, rel=1e-4)
    assert result.seconds >= result.history[-1].seconds > 0 and result.iterations > 0
    assert result.closed_form is result.closed_form_error is result.model is None
    for lookup in (lambda: result.multiplier(x >= 0), lambda: result[cp.Variable()]):
        with pytest.raises(KeyError):
            lookup()


def test_a_result_is_frozen():
    problem = SVM()
    first, alone = cm.solve(problem), cm.solve(SVM())
    first["w"][:] = problem["w"].value[:] = problem.constraints[0].dual_value[:] = 0
    problem["C"].value = 0.01
    assert cm.solve(problem).value < first.value / 10
    assert first["w"] == pytest.approx(alone["w"]) and first["C"] == 2
    assert first[problem.objective.expr] == pytest.approx(first.value)
    assert first.closed_form_error < 1e-8
    assert first.model.coef == pytest.approx(alone["w"])
    prices = alone.multiplier(alone.problem.constraints[0])
    assert first.multiplier(problem.constraints[0]) == pytest.approx(prices)


@pytest.mark.parametrize("case", [name for name in CATALOGUE if "-" not in name])
def test_a_result_and_its_model_pickle(case):
    result = cm.solve(CATALOGUE[case]())
    copy = pickle.loads(pickle.dumps(result))
    assert copy.value == result.value == pytest.approx(copy[copy.problem.objective.expr])
    assert copy.closed_form_error == pytest.approx(result.closed_form_error, abs=1e-12)
    assert repr(copy) == repr(result)
    if hasattr(result.model, "predict"):
        saved = pickle.dumps(result.model)
        assert b"cvxpy" not in saved
        assert np.array_equal(pickle.loads(saved).predict(X), copy.model.predict(X))


def test_a_users_linear_model_has_a_model():
    w, b, scores = cm.linear(X)
    result = cm.solve(cp.Problem(cp.Minimize(cp.norm1(scores - Y))))
    assert result.model.predict(X) == pytest.approx(X @ result[w] + result[b])


@dataclass
class Plugged:
    answer: Any
    name: str = "Mine"

    def refusal(self, task):
        return None

    def solve(self, task):
        return self.answer(task)


def on_the_structure(task, error):
    answer = registry.OURS["interior_point"].solve(task)
    return cm.Answer(z=answer.z * (1 + error))


def on_the_problem(task, error):
    cp.Problem(task.problem.objective, task.problem.constraints).solve("CLARABEL")
    values = {v.id: v.value * (1 + error) for v in task.problem.variables()}
    return cm.Answer(values=values)


@pytest.mark.parametrize(
    ("build", "method"),
    [(LASSO, on_the_structure), (SVM, on_the_problem), (GENERAL["chebyshev_fit"], on_the_problem)],
)
def test_a_registered_solver_is_believed_only_when_it_is_right(build, method, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    cm.register_solver(Plugged(lambda task: method(task, 0)))
    result = cm.solve(build(), "mine")
    assert (result.solver, result.status) == ("Mine", "optimal")
    assert result.value == pytest.approx(build().solve("CLARABEL"), rel=1e-6)
    cm.register_solver(Plugged(lambda task: method(task, 0.05)))
    with pytest.warns(cm.AccuracyWarning):
        assert cm.solve(build(), "mine").status == "inaccurate"


@pytest.mark.parametrize("claim", ["infeasible", "unbounded", "solved"])
@pytest.mark.parametrize("build", [SVM, GENERAL["chebyshev_fit"]])
def test_a_bare_claim_is_not_believed(build, claim):
    answer = cm.Answer(claim=claim)
    with pytest.raises(cm.SolveError) as caught:
        cm.solve(build(), Plugged(lambda task: answer))
    assert caught.type is cm.SolveError


@pytest.mark.parametrize(
    "answer",
    [
        lambda task: None,
        lambda task: cm.Answer(z=np.zeros(2)),
        lambda task: cm.Answer(z=np.zeros(task.structure.width), multipliers=[np.zeros(1)]),
        lambda task: cm.Answer(values={}),
    ],
)
def test_a_malformed_answer_names_its_solver(answer):
    with pytest.raises(cm.SolveError, match="Mine"):
        cm.solve(LASSO(), Plugged(answer))


def test_an_answer_of_nans_is_inaccurate():
    solver = Plugged(lambda task: cm.Answer(z=np.full(task.structure.width, np.nan)))
    with pytest.warns(cm.AccuracyWarning):
        assert cm.solve(LASSO(), solver).status == "inaccurate"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kernel", [cm.kernels.Linear(), cm.kernels.Polynomial(2, 1)])
def test_a_point_far_down_a_ray_is_not_called_optimal(kernel, seed):
    rows = np.random.default_rng(seed).normal(size=(40, 2)) * 10.0 ** (seed % 3 - 1)
    with pytest.raises(cm.UnboundedError):
        cm.solve(cm.kernel_svm(rows, LABELS, kernel=kernel, C=np.inf))


def test_a_taken_name_cannot_be_registered():
    with pytest.raises(ValueError, match="taken"):
        cm.register_solver(Plugged(None, "osqp"))


def test_auto_tries_another_solver(monkeypatch):
    wrong = Plugged(lambda task: cm.Answer(z=np.full(task.structure.width, np.nan)), "direct")
    monkeypatch.setitem(registry.OURS, "direct", wrong)
    result = cm.solve(CATALOGUE["ridge"]())
    assert (result.status, result.solver) == ("optimal", "interior_point")


def test_bad_problems():
    x = cp.Variable(2)
    with pytest.raises(ValueError, match="lam has no value"):
        cm.solve(cp.Problem(cp.Minimize(cp.norm(x - cp.Parameter(name="lam")))))
    for loss in (cp.sum_squares, cp.norm1, cp.norm_inf):
        with pytest.raises(ValueError, match="NaN"):
            cm.solve(cp.Problem(cp.Minimize(loss(x - np.array([1, np.nan])))))
        with pytest.raises(ValueError, match="NaN"):
            cm.solve(cp.Problem(cp.Minimize(loss(np.array([[1, np.nan], [0, 1]]) @ x - 1))))
    with pytest.raises(cp.error.DCPError):
        cm.solve(cp.Problem(cp.Maximize(cp.norm(x))))
    with pytest.raises(TypeError, match="Problem"):
        cm.solve(cp.Minimize(cp.norm(x)))


def no_optimum(case):
    x = cp.Variable(2)
    return {
        "infeasible-bounds": cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1, x <= 0]),
        "infeasible-ball": cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1, cp.norm(x) <= 1]),
        "infeasible-general": cp.Problem(cp.Maximize(cp.sum(cp.log(x))), [x >= 1, x[0] <= 0.5]),
        "infeasible-equations": cm.least_norm(X, Y),
        "infeasible-margin": cm.hard_margin_svm(X, LABELS),
        "unbounded-linear": cp.Problem(cp.Maximize(cp.sum(x)), [x >= 0]),
        "unbounded-quadratic": cp.Problem(cp.Minimize(cp.square(x[0]) + x[1])),
        "unbounded-general": cp.Problem(cp.Minimize(x[0] - cp.log(x[1])), [x[1] <= 1]),
        "unbounded-separable": cm.logistic(X, SEPARABLE),
        "unbounded-dual": cm.kernel_svm(X, LABELS, kernel=cm.kernels.Linear(), C=np.inf),
    }[case]


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize(
    "case",
    [f"infeasible-{kind}" for kind in ("bounds", "ball", "general", "equations", "margin")]
    + [f"unbounded-{kind}" for kind in ("linear", "quadratic", "general", "separable", "dual")],
)
def test_a_problem_without_an_optimum_raises(case, solver):
    problem, status = no_optimum(case), case.split("-")[0]
    with pytest.raises(cm.InfeasibleError if status == "infeasible" else cm.UnboundedError):
        cm.solve(problem, solver)
    assert problem.status == status and np.isinf(problem.value)


def test_distance_counts_variables_that_share_a_name():
    a, b, target = cp.Variable(name="x"), cp.Variable(name="x"), cp.Parameter(value=1.0)
    problem = cp.Problem(cp.Minimize(cp.square(a - 1) + cp.square(b - target)))
    first, target.value = cm.solve(problem), 50.0
    assert first.distance_to(cm.solve(problem)) == pytest.approx(49 / np.hypot(1, 50))
