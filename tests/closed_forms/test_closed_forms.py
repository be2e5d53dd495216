"""Each formulation and its closed form, against Clarabel, scikit-learn and exact arithmetic."""

import pickle
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE, FACTORS, LABELS, SEPARABLE, THREE, WEIGHTS, X, Y, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model

from convexml import features
from convexml import formulations as fm
from convexml.errors import TooLargeError
from convexml.expressions.leaves import Data, Gram

WITH_FORM = [name for name, build in CATALOGUE.items() if build().info.closed_form]


def distance(problem, values, form):
    fitted = problem.info.fitted or (lambda v: np.concatenate([v[k].ravel() for k in form]))
    return np.linalg.norm(fitted(values) - fitted(form)) / np.linalg.norm(fitted(form))


def closed(problem):
    return problem.info.closed_form(values_of(problem))


def outright(problem):
    return problem.info.closed_form({p.name(): p.value for p in problem.parameters()})


@pytest.mark.parametrize("name", WITH_FORM)
def test_closed_form_agrees_with_clarabel_and_is_a_fixed_point(name):
    problem = pickle.loads(pickle.dumps(CATALOGUE[name]()))
    values = values_of(problem)
    form = problem.info.closed_form(values)
    assert set(form) == {variable.name() for variable in problem.variables()}
    # On the exponential cone Clarabel's variables have half the digits of its objective.
    assert distance(problem, values, form) < (1e-4 if "logistic" in name else 1e-7)
    assert distance(problem, form, problem.info.closed_form(values | form)) < 1e-9


@pytest.mark.parametrize("name", WITH_FORM)
def test_closed_form_sees_through_an_inexact_answer(name):
    problem = CATALOGUE[name]()
    values = values_of(problem)
    exact, rng = problem.info.closed_form(values), np.random.default_rng(1)
    for noise, limit in ((1e-7, 1e-9), (0.1, None)):
        noisy = values | {k: v + noise * rng.normal(size=v.shape) for k, v in exact.items()}
        form = problem.info.closed_form(noisy)
        if limit:
            assert distance(problem, form, exact) < limit
        else:
            assert form is None or distance(problem, noisy, form) > 1e-3


@pytest.mark.parametrize("name", CATALOGUE)
def test_checking_convexity_reads_no_data(name, monkeypatch):
    def refuse(self, *_):
        raise AssertionError(f"{self.name()} was read")

    monkeypatch.setattr(Data, "_compute_attr", refuse)
    problem = CATALOGUE[name]()
    monkeypatch.setattr(Gram, "value", property(refuse))
    assert problem.is_dcp()
    assert all(constraint.label for constraint in problem.constraints)


@pytest.mark.parametrize(
    ("build", "y"),
    [(f, Y) for f in (fm.least_squares, fm.ridge, fm.lasso, fm.elastic_net, fm.least_absolute)]
    + [(f, Y) for f in (fm.quantile, fm.huber, fm.kernel_ridge)]
    + [(f, LABELS) for f in (fm.slack_lp, fm.norm_svm, fm.soft_margin_svm, fm.kernel_svm)]
    + [(fm.logistic, LABELS), (fm.logistic, THREE), (fm.fisher, LABELS)]
    + [(fm.hard_margin_svm, np.where(WEIGHTS > 0, SEPARABLE, 1 - SEPARABLE))]
    + [(lambda X, y, **more: fm.pca(X, 2, **more), Y)],
)
def test_an_integer_weight_equals_a_repeated_row(build, y):
    rows = np.repeat(np.arange(len(y)), WEIGHTS.astype(int))
    weighted, repeated = build(X, y, weights=WEIGHTS), build(X[rows], y[rows])
    values_of(weighted), values_of(repeated)
    assert weighted.value == pytest.approx(repeated.value, rel=1e-7)


def test_objectives_mean_what_they_say():
    n = len(Y)
    pairs = [
        (fm.ridge(X, Y, 5), linear_model.Ridge(5), Y),
        (fm.lasso(X, Y, 15), linear_model.Lasso(15 / (2 * n), tol=1e-12), Y),
        (fm.elastic_net(X, Y, 8, 4), linear_model.ElasticNet(8 / n, l1_ratio=0.5, tol=1e-12), Y),
        (fm.quantile(X, Y, 0.8), linear_model.QuantileRegressor(quantile=0.8, alpha=0), Y),
        (fm.logistic(X, THREE, l2=1), linear_model.LogisticRegression(alpha=2, tol=1e-10), THREE),
    ]
    for problem, peer, y in pairs:
        assert_allclose(closed(problem)["w"].T, peer.fit(X, y).coef_, atol=1e-6)


def test_factors_equal_rescaled_columns():
    f = FACTORS + 1
    for build, y, unit in (
        (fm.lasso, Y, f),
        (fm.ridge, Y, f**0.5),
        (fm.soft_margin_svm, LABELS, f**0.5),
        (fm.norm_svm, LABELS, f**0.5),
    ):
        scaled = values_of(build(X / unit, y))["w"] / unit
        assert_allclose(values_of(build(X, y, factors=f))["w"], scaled, atol=1e-4)


@pytest.mark.parametrize(("build", "order"), [(fm.ridge, 2), (fm.lasso, 1)])
def test_a_radius_gives_the_penalised_answer_of_that_norm(build, order):
    w = closed(build(X, Y, lam=15))["w"]
    assert_allclose(values_of(build(X, Y, radius=np.linalg.norm(w, order)))["w"], w, atol=1e-5)


def test_closed_forms_read_parameters_from_the_values():
    form = fm.ridge(X, Y, lam=1).info.closed_form({"lam": np.array(50.0)})
    assert_allclose(form["w"], linear_model.Ridge(50).fit(X, Y).coef_)


def test_collinear_columns_get_the_least_norm_in_their_own_units():
    celsius = np.array([12.3, 15.1, 9.8, 20.4, 17.6, 13.9, 22.1, 8.7])
    tiny = 1e-9 * np.arange(8.0) ** 2
    table = np.column_stack([celsius, celsius * 1.8 + 32, celsius + 273.15, tiny, np.full(8, 0.1)])
    form = outright(fm.least_squares(table, 5.24 * celsius + 1e9 * tiny))
    assert_allclose(form["w"], [1, 1.8, 1, 1e9, 0], rtol=1e-9)


def test_raw_powers_of_years():
    years = np.arange(1805, 2026, 20, dtype=np.int32)
    y = [float(Fraction(int(t) - 1900) ** 3 / 10**5) for t in years]
    form = outright(fm.least_squares(features.polynomial(years, 3), y))
    assert_allclose(form["w"], np.array([3 * 1900**2, -3 * 1900, 1]) / 1e5, rtol=1e-9)


@pytest.mark.parametrize("lam", [0, 2])
def test_wide_data(lam):
    A = np.random.default_rng(0).normal(size=(10, 600))
    w = outright(fm.ridge(A, Y[:10], lam, intercept=False))["w"]
    assert_allclose(w, A.T @ np.linalg.solve(A @ A.T + lam * np.eye(10), Y[:10]), atol=1e-13)


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(-8, 8), min_size=5, max_size=5), st.integers(0, 5))
def test_closed_forms_follow_a_change_of_units(powers, offset):
    unit = 10.0 ** np.array(powers)
    moved = (X + 10.0**offset) * unit
    for build, y, power in (
        (fm.least_squares, Y, 0),
        (fm.ridge, Y, 2),
        (fm.lasso, Y, 1),
        (fm.least_absolute, Y, 0),
        (fm.huber, Y, 0),
        (fm.logistic, LABELS, 0),
        (fm.logistic, THREE, 0),
        (fm.soft_margin_svm, LABELS, 2),
        (fm.fisher, LABELS, 0),
    ):
        plain = build(X, y)
        values = values_of(plain)
        values |= plain.info.closed_form(values)
        w = (values["w"].T / unit).T
        values |= {"w": w, "b": values.get("b", 0) - 10.0**offset * values["w"].sum(axis=0)}
        problem = build(moved, y, **({"factors": unit**power} if power else {}))
        assert_allclose(problem.info.closed_form(values)["w"], w, rtol=1e-7)


def test_fisher_keeps_a_feature_without_scatter():
    table = np.column_stack([[0, 0, 0, 0, 1, 1, 1, 1], [1, 4, 2, 5, 2, 5, 3, 4]])
    assert_allclose(outright(fm.fisher(table, table[:, 0]))["w"], [1, 0], atol=1e-14)


def test_scatter_is_accurate_at_a_large_offset_and_across_blocks():
    rng = np.random.default_rng(0)
    table, y = rng.integers(0, 9, size=(50_000, 6)).astype(float), np.arange(50_000) < 9000
    table[y] += np.arange(6)
    S = sum(np.cov(table[g].T, ddof=0) * g.sum() for g in (y, ~y))
    delta = table[y].mean(axis=0) - table[~y].mean(axis=0)
    w = np.linalg.solve(S, delta)
    assert_allclose(outright(fm.fisher(table + 1e12, y))["w"], w / (delta @ w), rtol=1e-10)


def test_the_kmeans_bound_is_tight_on_distant_clusters():
    problem = fm.kmeans_relaxation([0, 1, 10, 12], k=2)
    values_of(problem)
    assert problem.value == pytest.approx(0.5 + 2, rel=1e-7)


def test_terms_and_variables_that_drop_out():
    assert not fm.logistic(X, LABELS).parameters()
    assert "u" not in fm.soft_margin_svm(X, SEPARABLE, C=np.inf)
    assert "b" not in fm.lasso(X, Y, intercept=False)
    w, b, scores = fm.linear(X, intercept=False)
    assert b is None and scores.variables() == [w] and isinstance(w, cp.Variable)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fm.ridge(X, Y, lam=-1), "lam must not be negative"),
        (lambda: fm.lasso(X, Y, lam=1, radius=1), "not both"),
        (lambda: fm.lasso(X, Y, lam="1"), "lam must be a number"),
        (lambda: fm.logistic(X, LABELS, l2=np.nan), "l2 must be finite"),
        (lambda: fm.quantile(X, Y, tau=1), "between 0 and 1"),
        (lambda: fm.soft_margin_svm(X, LABELS, C=0), "C must be positive"),
        (lambda: fm.soft_margin_svm(X, THREE), "3 classes"),
        (lambda: fm.logistic(X, Y), "continuous"),
        (lambda: fm.pca(X, k=6), "from 1 to 5"),
        (lambda: fm.linear(X, Y), "intercept must be True or False"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_huge_semidefinite_problems_are_refused():
    with pytest.raises(TooLargeError, match="sample of the rows"):
        fm.kmeans_relaxation(np.zeros(200_000), k=2)
    with pytest.raises(TooLargeError, match="PCA estimator"):
        fm.pca(np.zeros((2, 200_000)))


def test_the_classical_methods_all_have_one():
    assert len({name.split("-")[0] for name in WITH_FORM}) >= 15
