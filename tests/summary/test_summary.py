"""Summaries, held to published values and to the textbook's formulas."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import convexml as cm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1, -2, 0.3] + RNG.normal(size=40)
LABELS = 1.0 * (Y + 2 * RNG.normal(size=40) > 0)
COUNTS = RNG.integers(0, 4, 40)
NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley", "wampler3", "wampler5"]


def errors(problem):
    found = cm.solve(problem).summary().standard_errors
    return found and np.array(list(found.values()))


@pytest.mark.parametrize("name", NIST)
def test_nist_standard_errors(shared_data, name):
    case = json.loads((shared_data / "published.json").read_text())["cases"][f"nist_{name}"]
    data = pd.read_csv(shared_data / case["data_file"])
    y, A = data.pop("y"), data.to_numpy(float)
    A = A ** np.arange(1, case["degree"] + 1) if case["degree"] else A
    found = errors(cm.least_squares(A, y, intercept=case["intercept"]))
    assert found == pytest.approx(case["published"]["se"], rel=1e-6 if name == "filip" else 1e-8)


def test_heart_disease(shared_data):
    case = json.loads((shared_data / "published.json").read_text())["cases"]["saheart_logistic"]
    data = pd.read_csv(shared_data / "saheart.csv")
    found = cm.solve(cm.logistic(data[case["names"][1:]], data["chd"])).summary().standard_errors
    assert list(found) == case["names"]
    assert list(found.values()) == pytest.approx(case["published"]["se"], abs=6.2e-5)


@given(st.sampled_from([0, 1e3, 1e7]), st.sampled_from([5, 40, 20_000]))
def test_one_feature_agrees_with_scipy(offset, n):
    x, noise = np.random.default_rng(n).normal(size=(2, n))
    line = stats.linregress(x + offset, 0.02 * x + noise)
    summary = cm.solve(cm.least_squares(x + offset, 0.02 * x + noise)).summary()
    expected = {"intercept": line.intercept_stderr, "w[0]": line.stderr}
    assert summary.standard_errors == pytest.approx(expected, rel=1e-7)
    assert summary.p_values["w[0]"] == pytest.approx(line.pvalue, rel=1e-6)


@pytest.mark.parametrize("counts", [COUNTS, np.full(40, 2)])
@pytest.mark.parametrize(("method", "y"), [(cm.least_squares, Y), (cm.logistic, LABELS)])
def test_weights_are_repeated_rows(method, y, counts):
    repeated = errors(method(X.repeat(counts, axis=0), y.repeat(counts)))
    assert errors(method(X, y, weights=counts)) == pytest.approx(repeated)


def test_spelling_and_scale_change_nothing():
    _, _, f = cm.linear(X)
    r, t, soft = f - Y, 2 * LABELS - 1, cp.logistic
    squares = [cp.sum_squares(r) / 40, 2 * cp.sum_squares(r), cp.norm(r), cp.norm(r) ** 2]
    squares += [cp.mean(cp.square(r)), cp.sum(0.5 * r**2), sum(r[i] ** 2 for i in range(40))]
    logistic = [
        cp.mean(soft(-cp.multiply(t, f))),
        2 * cp.sum(soft(f) - cp.multiply(LABELS, f)),
        (LABELS @ soft(-f) + (1 - LABELS) @ soft(f)) / 40,
    ]
    weighted = [0.5 * (COUNTS @ r**2), cp.sum(2 * cp.multiply(COUNTS, r**2))]
    for losses, ours in [
        (squares, cm.lasso(X, Y, lam=0)),
        (logistic, cm.logistic(X, LABELS)),
        (weighted, cm.ridge(X, Y, lam=0, weights=COUNTS)),
    ]:
        for loss in losses:
            assert errors(cp.Problem(cp.Minimize(loss))) == pytest.approx(errors(ours)), str(loss)


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (cm.ridge(X, Y, lam=1), "penalty"),
        (cm.logistic(X, LABELS, l1=1), "penalty"),
        (cm.lasso(X, Y, radius=100), "constraints"),
        (cm.huber(X, Y), "neither"),
        (cm.least_squares(X[:, [0, 1, 1]], Y), "dependent"),
        (cm.least_squares(X[:4], Y[:4]), "observations"),
        (cm.least_squares(X, Y, weights=COUNTS + 0.5), "whole"),
        (cm.logistic(X, np.arange(40) % 3), "neither"),
        (cm.pca(X), "not read"),
    ],
)
def test_no_standard_errors_where_invalid(problem, reason):
    summary = cm.solve(problem).summary()
    assert summary.standard_errors is None and summary.p_values is None
    assert reason in str(summary) and reason in summary._repr_html_()


def test_an_equation_on_the_coefficients_is_a_constraint():
    problem = cm.least_squares(X, Y)
    w, b = problem["w"], problem["b"]
    for equation in [w[0] == 0, w[0] == w[1], cp.sum(w) == 1, b == 0, b == w[0], w == b]:
        assert errors(problem.subject_to(equation)) is None, str(equation)


def test_a_later_parameter_changes_nothing():
    problem = cm.ridge(X, Y, lam=5)
    result = cm.solve(problem)
    problem["lam"].value = 0
    assert result.summary().standard_errors is None and problem["lam"].value == 0


@pytest.mark.parametrize("solver", ["auto", "ECOS"])
def test_binding_constraints_names_and_pickling(solver):
    names = ["intercept", "<b>$a$", "long" * 30]
    problem = cm.least_squares(pd.DataFrame(X, columns=names), Y)
    signs = (problem["w"] >= 0).set_label("signs")
    result = cm.solve(problem.subject_to(signs, problem["b"] <= 50), solver)
    stored = pickle.dumps(result.summary())
    summary = pickle.loads(stored)
    (found,) = summary.binding
    assert (found.name, list(found.rows), found.features) == ("signs", [1], ("<b>$a$",))
    assert found.prices == pytest.approx([2 * X[:, 1] @ (result.model.predict(X) - Y)], rel=1e-4)
    assert list(summary.coefficients) == ["(intercept)", *names] and b"cvxpy" not in stored
    assert "<b>" not in summary._repr_html_() and names[2] not in str(summary)
    assert "<table>" in result._repr_html_()
