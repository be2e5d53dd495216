"""Errors name their cause on true evidence, and every remedy that they suggest works."""

import io
import pickle
import warnings
from contextlib import redirect_stdout

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.datasets import load_iris

import convexml as cm
from convexml.diagnosis import UndecidedError, verdict
from convexml.solving.compiled import CompiledProblem

OVERLAP = np.array([[0, 0], [4, 0], [0, 4], [1, 1], [5, 5], [6, 4.0]]), np.repeat([0, 1], 3)
RARE = np.c_[[1, 2, 3, 4, 5, 6, 2, 5, 3.0], [0] * 6 + [1] * 3], [0, 1, 0, 0, 1, 1, 1, 1, 1]


def failure(problem, kind, *arguments, **options):
    with pytest.raises(kind) as caught:
        cm.solve(problem, *arguments, **options)
    return caught.value


def solves(problem):
    return cm.solve(problem).status == "optimal"


def minimize(objective, *constraints):
    return cm.Problem(cp.Minimize(objective), list(constraints))


def has_point(A, b):
    return linprog(np.zeros(A.shape[1]), A, b, bounds=(None, None)).status == 0


@pytest.mark.parametrize("solver", ["auto", "ECOS", "OSQP", "HIGHS", "interior_point"])
def test_a_hard_margin_names_the_overlap(solver):
    problem = cm.hard_margin_svm(*OVERLAP)
    error = failure(problem, cm.InfeasibleError, solver)
    (margin,) = problem.constraints
    assert error.constraints == [margin] and error.rows[margin] == error.rows["margin"]
    assert error.rows["margin"] == [0, 1, 2, 3]
    assert "soft_margin_svm" in str(error) and solves(cm.soft_margin_svm(*OVERLAP))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.rows) == (str(error), error.rows)


@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([0, 1e6]))
def test_a_conflict_is_true_and_minimal(seed, d, offset):
    rng = np.random.default_rng(seed)
    X, t, s = rng.normal(size=(80, d)), rng.choice([-1, 1], 80), rng.integers(0, 3, 80)
    problem = cm.hard_margin_svm((X + offset) * 10.0 ** rng.integers(-6, 6, d), t, weights=s)
    rows = failure(problem, cm.InfeasibleError).rows["margin"]
    A, b = (-t[:, None] * np.c_[X, np.ones(80)])[rows], -np.ones(len(rows))
    assert s[rows].all() and len(rows) <= d + 2 and not has_point(A, b)
    assert all(has_point(np.delete(A, i, 0), b[1:]) for i in range(len(rows)))


def test_equations_contradict_in_small_units():
    A, y = 1e-6 * np.array([[1, 2, 0, 1], [0, 1, 3, 1], [1, 3, 3, 2]]), [4e-6, 5e-6, 1e-5]
    error = failure(cm.least_norm(A, y), cm.InfeasibleError)
    assert error.rows == {"equations": [0, 1, 2]} and "least_squares" in str(error)
    assert solves(cm.least_squares(A, y, intercept=False))


def test_equal_means_need_other_features():
    X, y = np.array([[-1.0], [1], [-2], [2], [-3], [3]]), [0, 0, 1, 1, 1, 1]
    assert "features.polynomial" in str(failure(cm.fisher(X, y), cm.InfeasibleError))
    assert solves(cm.fisher(cm.features.polynomial(X, 2), y)) and solves(cm.kernel_svm(X, y))


def test_added_constraints_are_not_blamed_on_the_data():
    problem = cm.hard_margin_svm(
        pd.DataFrame({"age": [0, 1, 2, 3], "bmi": [1, 0, 1, 0]}), [0, 0, 1, 1]
    )
    error = failure(problem.subject_to(problem["w"] <= 0), cm.InfeasibleError)
    assert "separable" not in str(error) and "0 (age)" in str(error)


@pytest.mark.parametrize("objective", [cp.sum_squares, lambda x: cp.pnorm(x + 9, 3)])
@pytest.mark.parametrize("solver", ["auto", "ECOS"])
def test_attributes_and_balls_take_part(objective, solver):
    x = cp.Variable(3, name="x", nonneg=True)
    low, idle = x[0] + x[2] <= -1, x[1] <= 5
    error = failure(minimize(objective(x), idle, low), cm.InfeasibleError, solver)
    assert error.rows["x ≥ 0"] == [0, 2] and low in error.rows and idle not in error.rows
    ball, far = cp.norm(x) <= 1, x >= [0, 2, 0]
    error = failure(minimize(objective(x), idle, ball, far), cm.InfeasibleError, solver)
    assert error.constraints == [ball, far] and error.rows[far] == [1]
    assert solves(minimize(objective(x), idle, far)) and solves(minimize(objective(x), idle, ball))


def test_a_semidefinite_variable_takes_part():
    P = cp.Variable((2, 2), PSD=True, name="P")
    error = failure(minimize(cp.trace(P), P[0, 0] == -1, P[1, 1] <= 3), cm.InfeasibleError)
    assert len(error.constraints) == 2 and "declared with the variable P" in str(error)


def test_a_loop_of_constraints_loses_its_bystanders():
    x = cp.Variable(9)
    chain, ends = [x[i] <= x[i + 1] for i in range(8)], [x[2] >= 1, x[5] <= 0]
    error = failure(minimize(cp.sum_squares(x), *chain, *ends), cm.InfeasibleError)
    assert error.constraints == chain[2:5] + ends
    assert solves(minimize(cp.sum_squares(x), *chain, x[2] >= 1, x[5] <= 1))


def test_the_domain_of_the_objective_takes_part():
    x = cp.Variable(name="x")
    assert "undefined" in str(failure(minimize(-cp.sqrt(x), x <= -1), cm.InfeasibleError))


def test_a_conflict_of_integers_says_what_it_rests_on():
    k = cp.Variable(integer=True)
    assert len(failure(minimize(k, k >= 2, k <= 1, k <= 9), cm.InfeasibleError).constraints) == 2
    assert "rests on the search" in str(
        failure(minimize(k, k >= 0.2, k <= 0.8), cm.InfeasibleError)
    )


@pytest.mark.parametrize("solver", ["auto", "ECOS"])
@pytest.mark.parametrize("bend", [cp.abs, lambda v: cp.norm(cp.hstack([v, 1])), lambda v: v**4])
def test_an_unbounded_problem_gives_its_direction(bend, solver):
    x, y = cp.Variable(name="x"), cp.Variable(name="y")
    problem = minimize(bend(y) - x, x >= 0)
    error = pickle.loads(pickle.dumps(failure(problem, cm.UnboundedError, solver)))
    assert error.direction["x"] == 1 and abs(error.direction["y"]) < 1e-3
    assert solves(problem.plus(x**2)) and solves(problem.subject_to(x <= 1))


@pytest.mark.parametrize(
    "change", [np.asarray, sp.csr_array, lambda X: (X + 1e6) * [1e-8, 1e5], lambda X: X + 1]
)
def test_quasi_complete_separation(change):
    X, y = change(RARE[0]), RARE[1]
    error = failure(cm.logistic(X, y), cm.UnboundedError)
    assert "quasi-complete separation by column 1." in str(error) and "l2=1" in str(error)
    assert solves(cm.logistic(X, y, l2=1))


def test_complete_separation_names_few_features():
    X = np.random.default_rng(0).normal(size=(300, 8))
    y = X[:, 2] - X[:, 5] > 0.3
    error = failure(cm.logistic(X, y), cm.UnboundedError)
    assert "of complete separation" in str(error) and error.features == [2, 5]
    assert ((X @ error.direction["w"] + error.direction["b"] > 0) == y).all()


def test_softmax_separation():
    X, y = load_iris(return_X_y=True)
    error = failure(cm.logistic(X, y), cm.UnboundedError)
    moves = X @ error.direction["w"] + error.direction["b"]
    assert (moves.max(axis=1) <= moves[np.arange(150), y] + 1e-12).all()
    assert "quasi-complete" in str(error) and len(error.features) == 1
    assert solves(cm.logistic(X, y, l2=1))


@pytest.mark.parametrize("loss", [cp.exp, cp.logistic])
@pytest.mark.parametrize("folded", [False, True])
def test_a_users_own_likelihood(loss, folded):
    X, y = np.c_[RARE[0], np.ones(9)], 1.0 - np.array(RARE[1])
    w = cp.Variable(3, name="w")
    problem = minimize(cp.sum(loss(X @ w)) - ((y @ X) @ w if folded else y @ (X @ w)))
    error = failure(problem, cm.UnboundedError)
    assert error.direction["w"] == pytest.approx([0, -1, 0])
    assert solves(problem.plus(cp.sum_squares(w))) and solves(problem.subject_to(cp.abs(w) <= 5))


def test_a_hard_kernel_margin():
    error = failure(cm.kernel_svm(*OVERLAP, cm.kernels.Linear(), C=np.inf), cm.UnboundedError)
    signed = error.direction["alpha"] * (2 * OVERLAP[1] - 1)
    assert signed @ OVERLAP[0] == pytest.approx([0, 0], abs=1e-9) and "finite C" in str(error)
    assert solves(cm.kernel_svm(*OVERLAP, cm.kernels.Linear(), C=1))


@given(st.integers(0, 999), st.integers(2, 3))
def test_separation_agrees_with_the_dual_program(seed, classes):
    """There is a finite optimum exactly if positive weights balance all the rivals' scores."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (12, 2)), np.arange(12) % classes
    unit, A = np.eye(classes), np.c_[X, np.ones(12)]
    G = np.array(
        [np.kron(a, unit[k] - unit[c]) for a, c in zip(A, y, strict=True) for k in range(classes)]
    )
    finite = linprog(np.zeros(len(G)), A_eq=G.T, b_eq=np.zeros(G.shape[1]), bounds=(1, None))
    problem = cm.logistic(np.c_[X * [1e-5, 1e4], X[:, 0]], y)
    assert solves(problem) if finite.status == 0 else failure(problem, cm.UnboundedError)


def test_an_inconclusive_search_is_not_optimal(monkeypatch):
    def undecided(structure, task):
        raise UndecidedError

    monkeypatch.setattr(verdict, "find_separation", undecided)
    error = failure(cm.logistic(*RARE), cm.SolveError)
    assert type(error) is cm.SolveError and "penalty" in str(error)


def test_endometrial(shared_data):
    data = pd.read_csv(shared_data / "endometrial.csv")
    problem = cm.logistic(data[["NV", "PI", "EH"]], data["HG"])
    assert failure(problem, cm.UnboundedError).features == ["NV"]


def test_spambase_is_not_separated(shared_data):
    data = pd.read_csv(shared_data / "spambase.csv.gz").query("test == 0")
    compiled = CompiledProblem(cm.logistic(data.iloc[:, :57], data["spam"]))
    assert verdict.find_separation(compiled.canonical.presolved.centred, compiled.task) is None


w, lam = cp.Variable(2, name="w"), cp.Parameter(name="lam", value=1.0)
r = OVERLAP[0] @ w - 1
column = cp.reshape(r, (6, 1), "C")
SLIPS = [
    (w @ w, "cp.sum_squares(e)", cp.sum_squares(w)),
    (r.T @ r, "cp.sum_squares(e)", cp.sum_squares(r)),
    (column.T @ column, "cp.sum_squares(e)", cp.sum_squares(column)),
    (cp.sum(cp.multiply(r, r)), "cp.square(e)", cp.sum(cp.square(r))),
    (cp.sum(cp.log(1 + cp.exp(r))), "cp.logistic(e)", cp.sum(cp.logistic(r))),
    (-cp.sum(cp.log(1 / (1 + cp.exp(r)))), "-cp.logistic(e)", cp.sum(cp.logistic(r))),
    (cp.log(cp.sum(cp.exp(r))), "cp.log_sum_exp(e)", cp.log_sum_exp(r)),
    (cp.sqrt(cp.sum_squares(r)), "cp.norm(e, 2)", cp.norm(r, 2)),
    (w @ cp.log(w), "-cp.entr(e)", cp.sum(-cp.entr(w))),
    (1 / w[0], "cp.inv_pos(e)", cp.inv_pos(w[0])),
    (lam * cp.norm1(w), "nonneg=True", cp.Parameter(nonneg=True, value=1.0) * cp.norm1(w)),
]


@pytest.mark.parametrize(("slip", "advice", "mended"), SLIPS)
def test_a_slip_gets_a_rewrite_of_the_same_value(slip, advice, mended):
    error = failure(minimize(slip), cp.error.DCPError)
    assert advice in str(pickle.loads(pickle.dumps(error)))
    result = cm.solve(minimize(mended, w >= 0.1, w <= 2))
    assert result.value == pytest.approx(float(np.sum(slip.value)))


def test_slips_in_the_form_of_a_problem():
    widest = cp.Problem(cp.Maximize(2 / cp.norm(w)), [w >= 1])
    assert "cp.Minimize(cp.norm(w))" in str(failure(widest, cm.NotConvexError))
    assert solves(minimize(cp.norm(w), w >= 1))
    assert "cp.Maximize" in str(failure(minimize(-cp.norm(w)), cm.NotConvexError))
    assert solves(cp.Problem(cp.Maximize(-cp.norm(w))))
    sphere = cp.norm(w) == 1
    error = failure(minimize(w[0], sphere), cm.NotConvexError)
    assert error.culprit is sphere and "<=" in str(error)
    assert solves(minimize(w[0], cp.norm(w) <= 1))


@pytest.mark.parametrize("shape", [(6,), (1, 6)])
def test_a_column_against_a_vector_warns(shape):
    y = np.arange(6.0).reshape(shape)
    with pytest.warns(cm.BroadcastWarning, match="6 × 6") as caught:
        cm.solve(minimize(cp.sum_squares(column - y)))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert solves(minimize(cp.sum_squares(column.flatten("C") - y.flatten("C"))))
        W, b = cp.Variable((2, 6)), cp.Variable(shape)
        assert solves(minimize(cp.sum_squares(OVERLAP[0] @ W + b - np.eye(6))))


def test_messages_survive_an_ascii_console():
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")):
        assert str(failure(cm.hard_margin_svm(*OVERLAP), cm.InfeasibleError)).isascii()
        assert str(failure(minimize(w @ w), cm.NotConvexError)).isascii()
