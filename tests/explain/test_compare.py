"""`compare`, and solvers that users plug into it."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from convexml.solvers import registry

X = np.random.default_rng(0).normal(size=(30, 3))
y = X @ [1, 0, -2] + np.cos(np.arange(30))


@pytest.fixture(autouse=True)
def _no_solver_stays_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


class Lazy:
    name = "lazy"

    def refusal(self, task):
        return None

    def solve(self, task):
        return cm.Answer(values={v.id: np.zeros(v.shape) for v in task.problem.variables()})


class Broken(Lazy):
    name = "broken"

    def solve(self, task):
        raise ZeroDivisionError("<b>")


def test_every_solver_agrees_with_the_normal_equations():
    table = cm.compare(cm.ridge(X, y, lam=2, intercept=False))
    w = np.linalg.solve(X.T @ X + 2 * np.eye(3), X.T @ y)
    names = {row.solver for row in table}
    assert {"direct", "PIQP", "OSQP", "CLARABEL"} <= names and not {"ECOS_BB", "SCIPY"} & names
    assert table.reference == "the closed form"
    for row in table:
        assert row.status == "optimal" and row.certificate.ok and row.seconds > 0
        assert row.value == pytest.approx(np.sum((X @ w - y) ** 2) + 2 * w @ w, rel=1e-6)
        assert row.distance < 1e-4


def test_rows_and_columns_are_found_either_way():
    table = cm.compare(cm.lasso(X, y), ["piqp", "auto"])
    assert len(table) == 2 and table[0] is table["Piqp"] and table[-1] is table["auto"]
    assert table[0]["value"] == table[0].value == dict(table[0])["value"]
    with pytest.raises(KeyError, match="PIQP, auto"):
        table["SCS"]
    with pytest.raises(KeyError, match="iterations"):
        table[0]["steps"]
    heading, first = str(table).splitlines()[:2]
    assert heading.index("status") == first.index("optimal")


def test_trouble_is_a_row_and_the_best_answer_stays():
    problem = cm.slack_lp(X, np.arange(30) % 2)
    table = cm.compare(problem, ["interior_point", "direct", Broken(), Lazy()])
    assert [row.status for row in table] == ["optimal", "refused", "failed", "inaccurate"]
    assert "ZeroDivisionError" in str(table) and "<b>" not in table._repr_html_()
    assert table.best is table[0].result and table[0].distance == 0 < table["lazy"].distance
    assert (problem.status, problem.value) == ("optimal", table.best.value)
    np.testing.assert_array_equal(problem["w"].value, table.best["w"])
    np.testing.assert_array_equal(
        problem.constraints[0].dual_value, table.best.multiplier("margin")
    )


def test_registered_solvers_take_part():
    cm.register_solver(Lazy())
    assert cm.compare(cm.ridge(X, y))["lazy"].status == "inaccurate"


def test_a_problem_outside_the_structure():
    M = cp.Variable((2, 2))
    problem = cp.Problem(cp.Minimize(cp.normNuc(M)), [cp.trace(M) == 3])
    assert [row.value for row in cm.compare(problem, ["SCS", "CLARABEL"])] == pytest.approx([3, 3])


def test_no_optimum_and_bad_arguments_raise():
    with pytest.raises(cm.InfeasibleError):
        cm.compare(cm.hard_margin_svm([0, 1, 2], [0, 1, 0]))
    with pytest.raises(cm.UnboundedError):
        cm.compare(cm.logistic([0, 1, 2, 3], [0, 0, 1, 1]))
    for bad in [{"solvers": ["nope"]}, {"solvers": []}, {"tol": 0}, {"time_limit": -1}]:
        with pytest.raises(ValueError, match=next(iter(bad))):
            cm.compare(cm.ridge(X, y), **bad)


def test_names_reach_each_result():
    x = cp.Variable()
    (row,) = cm.compare(cp.Problem(cp.Minimize(cp.square(x - 3))), "osqp", names={"x": x})
    assert row.result["x"] == pytest.approx(3)
