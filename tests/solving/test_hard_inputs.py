"""Small inputs on which tools go wrong in silence. Each answer was found in exact arithmetic."""

import json
from itertools import permutations
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import convexml as cm
from convexml import estimators as es

CASES = {c["id"]: c for c in json.loads(Path(__file__).with_name("hard_inputs.json").read_text())}
ROUTES = ["formulation", "estimator"]
both_routes = pytest.mark.parametrize("route", ROUTES)

ESTIMATORS = {
    "least_squares": lambda n: es.LinearRegression(),
    "ridge": lambda n, lam: es.Ridge(alpha=lam),
    "lasso": lambda n, lam: es.Lasso(alpha=lam / (2 * n)),
    "quantile": lambda n, tau: es.QuantileRegressor(quantile=tau, alpha=0),
    "logistic": lambda n, l2=0: es.LogisticRegression(C=0.5 / l2 if l2 else np.inf),
    "soft_margin_svm": lambda n, C: es.SVC(kernel="linear", C=C),
    "hard_margin_svm": lambda n: es.SVC(kernel="linear", C=np.inf),
    "slack_lp": lambda n: es.ConvexClassifier(cm.slack_lp),
    "kernel_svm": lambda n, kernel, C: es.SVC(gamma=kernel.gamma, C=C),
    "fisher": lambda n: es.FisherDiscriminant(),
}


def load(name):
    case = CASES[name]
    return np.array(case["X"]), np.array(case["y"]), case["expected"]


def fit(route, method, X, y, **params):
    """The model, by either route."""
    if route == "formulation":
        return cm.solve(getattr(cm, method)(X, y, **params)).model
    return ESTIMATORS[method](len(y), **params).fit(X, y).model_


def check(found, expected):
    if "midpoint" in expected:
        assert_allclose(found, expected["midpoint"], rtol=0, atol=expected["atol"])
    else:
        assert_allclose(np.ravel(found), expected["value"], expected["rtol"], expected["atol"])


LINEAR = [
    "ls-tiny-units",
    "ols-mixed-units",
    "ols-collinear-offset",
    "column-y-broadcast",
    "lasso-small-units",
    "lambda-conventions",
    "quantile-highs-bounds",
    "logistic-raw-columns",
    "svm-intercept-penalised",
    "svm-unscaled",
    "svm-no-free-sv",
]
VARIATIONS = {
    "as given": lambda X, y: (X, y),
    "reversed": lambda X, y: (X[::-1], y[::-1]),
    "sparse": lambda X, y: (sp.csr_array(X), y),
    "zero column": lambda X, y: (np.c_[X, 0 * X[:, 0]], y),
    "constant column": lambda X, y: (np.c_[X, 0 * X[:, 0] + 1234.56], y),
}


def settings(name):
    return {key: value for key, value in CASES[name]["params"].items() if key != "y_shape"}


@both_routes
@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("name", LINEAR)
def test_coefficients(name, variation, route):
    X, y, expected = load(name)
    model = fit(route, CASES[name]["method"], *VARIATIONS[variation](X, y), **settings(name))
    check(model.coef[: X.shape[1]], expected["coef"])
    check(model.intercept, expected["intercept"])


@pytest.mark.parametrize("solver", ["auto", "HIGHS", "CLARABEL"])
@pytest.mark.parametrize("name", ["quantile-highs-bounds", "slack-lp-highs-bounds"])
def test_linear_programs(name, solver):
    X, y, expected = load(name)
    problem = getattr(cm, CASES[name]["method"])(X, y, **settings(name))
    check(cm.solve(problem, solver).value, expected["objective"])


@pytest.mark.parametrize("solver", ["auto", "HIGHS"])
def test_hinge_loss_as_users_write_it(solver):
    X, y, expected = load("slack-lp-highs-bounds")
    scores = X @ cp.Variable(1) + cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.sum(cp.pos(1 - cp.multiply(y, scores)))))
    check(cm.solve(problem, solver).value, expected["objective"])
    model = es.ConvexClassifier(cm.slack_lp, solver=solver).fit(X, y)
    check(np.maximum(0, 1 - y * model.decision_function(X)).sum(), expected["objective"])


@pytest.mark.parametrize("name", [n for n in LINEAR if "objective" in CASES[n]["expected"]])
def test_objectives(name):
    X, y, expected = load(name)
    problem = getattr(cm, CASES[name]["method"])(X, y, **settings(name))
    check(cm.solve(problem).value, expected["objective"])


@both_routes
@pytest.mark.parametrize("unit", [1e-30, 1e-8, 1e8, 1e30])
@pytest.mark.parametrize("name", ["ls-tiny-units", "ols-mixed-units", "ols-collinear-offset"])
def test_least_squares_in_any_unit(name, unit, route):
    X, y, expected = load(name)
    check(fit(route, "least_squares", X * unit, y).coef * unit, expected["coef"])
    check(fit(route, "least_squares", X, y * unit).coef / unit, expected["coef"])


def test_the_rank_is_told():
    X, y, expected = load("ols-collinear-offset")
    estimator = es.LinearRegression().fit(X, y)
    check(estimator.rank_, expected["rank"])
    assert "rank 1" in str(estimator.summary())
    assert "rank 1" in str(cm.solve(cm.least_squares(X, y)).summary())
    assert es.LinearRegression().fit(*load("ols-mixed-units")[:2]).rank_ == 2


@both_routes
@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "float32"])
def test_powers_of_years(dtype, route):
    X, y, expected = load("poly-int-years")
    powers = cm.features.polynomial(X.astype(dtype), 3)
    model = fit(route, "least_squares", powers, y)
    check(model.predict(powers), expected["fitted"])
    check(model.coef, expected["coef"])
    check(model.intercept, expected["intercept"])


def test_a_column_in_the_users_own_problem_is_warned_of():
    X, y, _ = load("column-y-broadcast")
    with pytest.warns(cm.BroadcastWarning):
        cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(y - cm.linear(X)[2]))))


@both_routes
def test_conventions_for_lambda(route):
    X, y, expected = load("lambda-conventions")
    model = fit(route, "lasso", X, y, lam=5)
    assert_allclose(model.coef, expected["lasso_same_lam"]["coef"], rtol=1e-6)
    assert_allclose(model.intercept, expected["lasso_same_lam"]["intercept"], rtol=1e-6)
    check(es.ElasticNet(alpha=5 / len(y), l1_ratio=0).fit(X, y).coef_, expected["coef"])


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_zeros_on_the_simplex_are_exact(unit):
    X, y, expected = load("simplex-weights")

    def simplex(p):
        return [p["w"] >= 0, cp.sum(p["w"]) == 1]

    problem = cm.least_squares(X * unit, y * unit, intercept=False)
    check(cm.solve(problem.subject_to(*simplex(problem)))["w"], expected["coef"])
    estimator = es.LinearRegression(fit_intercept=False, constraints=simplex)
    check(estimator.fit(X * unit, y * unit).coef_, expected["coef"])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_contradictory_and_redundant_equations(unit):
    A, y, _ = load("least-norm-inconsistent")
    with pytest.raises(cm.InfeasibleError, match=r"(?s)0, 1(,| and) 2.*least.squares"):
        cm.solve(cm.least_norm(A * unit, y * unit))
    y[2] = y[0] + y[1]
    assert_allclose(cm.solve(cm.least_norm(A * unit, y * unit))["x"], np.linalg.pinv(A[:2]) @ y[:2])


@both_routes
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e9)])
def test_separation_names_its_cause(unit, offset, route):
    X, y, _ = load("logistic-quasi-separated")
    with pytest.raises(
        cm.UnboundedError, match=r"(?si)quasi.*(column|feature) 1.*penalty"
    ) as caught:
        fit(route, "logistic", X * unit + offset, y)
    assert caught.value.features == [1]
    X, y, _ = load("hard-margin-not-separable")
    with pytest.raises(cm.InfeasibleError, match=r"(?s)not linearly separable.*soft") as caught:
        fit(route, "hard_margin_svm", X * unit + offset, y)
    assert [0, 1, 2, 3] in caught.value.rows.values()


@both_routes
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_gram_matrix_that_rounding_makes_indefinite(offset, route):
    X, y, expected = load("gram-arpack")
    X, kernel = X + offset, cm.kernels.RBF(0.5)
    model = fit(route, "kernel_svm", X, y, kernel=kernel, C=1)
    check(model.intercept, expected["intercept"])
    check(len(model.support), expected["n_support"])
    check(model.decision_function(X[:5]), expected["decision_first5"])
    check(cm.solve(cm.kernel_svm(X, y, kernel, C=1), "CLARABEL").value, expected["objective"])


def test_weights_are_repeated_rows():
    X, y, expected = load("svm-weights-vs-repeats")
    params = CASES["svm-weights-vs-repeats"]["params"]
    s, kernel = params["sample_weight"], cm.kernels.RBF(params["gamma_value"])
    weighted = [
        es.SVC().fit(X, y, sample_weight=s).model_,
        cm.solve(cm.kernel_svm(X, y, kernel, C=1, weights=s)).model,
    ]
    for model in weighted:
        check(model.support, expected["support"])
    for model in [*weighted, es.SVC().fit(X.repeat(s, axis=0), y.repeat(s))]:
        check(model.decision_function(X[1:]), expected["decision_rows_1_to_7"] | {"atol": 1e-8})


@both_routes
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-8, 0), (0.1, 1e6)])
def test_singular_scatter(unit, offset, route):
    X, y, expected = load("lda-singular-scatter")
    X = X * unit + offset
    model = fit(route, "fisher", X, y)
    check(model.coef / np.linalg.norm(model.coef), expected["direction"])
    check(model.predict(X), expected["predict"])


def test_singular_scatter_is_told():
    X, y, _ = load("lda-singular-scatter")
    assert "singular" in str(es.FisherDiscriminant().fit(X, y).summary())
    assert "singular" in str(cm.solve(cm.fisher(X, y)).summary())


@pytest.mark.parametrize("form", [np.array, np.int64, sp.csr_array])
def test_pca_with_a_large_mean(form):
    X, _, expected = load("pca-large-mean")
    estimator = es.PCA(2).fit(form(X))
    check(estimator.explained_variance_, expected["explained_variance"])
    check(abs(estimator.components_[0]), expected["first_component_abs"])
    model = cm.solve(cm.pca(form(X), k=2)).model
    check(model.explained_variance, expected["explained_variance"])
    check(abs(model.components[0]), expected["first_component_abs"])


def test_more_clusters_than_distinct_rows():
    X, _, expected = load("kmeans-duplicates")
    with pytest.warns(UserWarning, match="3 distinct"):
        check(es.KMeans(4).fit(X).inertia_, expected["inertia"])
    assert abs(cm.solve(cm.kmeans_relaxation(X, k=4)).value) < 1e-6 * X.var()


@pytest.mark.parametrize("seed", range(10))
def test_kmeans_leaves_local_minima(seed):
    X, _, expected = load("kmeans-one-start")
    offset = 1e6 * (seed % 2)
    estimator = es.KMeans(4, random_state=seed).fit(X + offset)
    check(estimator.inertia_, expected["inertia"])
    check(np.sort(estimator.cluster_centers_.ravel()) - offset, expected["centres"])


@pytest.mark.parametrize("name", ["knn-vote-tie", "knn-distance-tie"])
def test_ties_ignore_row_order_and_label_names(name):
    (X, y, expected), params = load(name), CASES[name]["params"]
    swapped = dict(zip(np.unique(y), np.unique(y)[::-1], strict=True)).get
    for order in map(list, permutations(range(len(y)))):
        for rename in (lambda label: label, swapped):
            model = es.KNeighborsClassifier(params["k"]).fit(X[order], list(map(rename, y[order])))
            wanted = list(map(rename, expected["predict"]["value"]))
            assert model.predict(params["query"]).tolist() == wanted


def test_reordered_columns():
    X, y, _ = load("pandas-column-order")
    frame = pd.DataFrame(X, columns=list("abc"))
    model = fit("formulation", "least_squares", frame, y)
    assert_allclose(model.predict(frame[list("cab")]), model.predict(X))
    with pytest.raises(ValueError, match=r"(?s)'a', 'b', 'c'.*'c', 'a', 'b'"):
        es.LinearRegression().fit(frame, y).predict(frame[list("cab")])


@both_routes
def test_reordered_index(route):
    X, y, expected = load("pandas-index-order")
    X, y = pd.DataFrame(X), pd.Series(y, CASES["pandas-index-order"]["params"]["y_index"])
    with pytest.raises(ValueError, match="indexes of X and y are in different orders"):
        fit(route, "least_squares", X, y)
    assert_allclose(fit(route, "least_squares", X, y.loc[X.index]).coef, expected["if_aligned"])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 2000)])
def test_the_perceptron_runs_until_it_separates(unit, offset):
    X, y, expected = load("perceptron-early-stop")
    X = X * unit + offset
    check(es.Perceptron().fit(X, y).score(X, y), expected["train_accuracy"])
