"""The convex estimators, held to scikit-learn's and to cvxpy's own answers."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, linear_model, svm
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import convexml as cm
from convexml import estimators as ce

RNG = np.random.default_rng(0)
X, S = RNG.normal(size=(60, 4)), RNG.uniform(0.5, 2, 60)
Y = X @ [1, -2, 0.5, 0] + RNG.normal(size=60) + 3
FRAME = pd.DataFrame(X, columns=["age", "bmi", "debt", "size"])
TWO, THREE = np.where(Y > 3.5, "yes", "no"), np.array(list("abc"))[np.digitize(Y, [2, 4])]
TIGHT = {"tol": 1e-12, "max_iter": 100_000}
LINEAR, weighted = ["coef_", "intercept_"], pytest.mark.parametrize("s", [None, S], ids="ns")


def agree(ours, theirs, attributes, methods=("predict",), rows=X):
    pairs = [(getattr(ours, name), getattr(theirs, name)) for name in attributes]
    pairs += [(getattr(ours, name)(rows), getattr(theirs, name)(rows)) for name in methods]
    for left, right in pairs:
        assert np.shape(left) == np.shape(right)
        assert_allclose(left, right, atol=1e-5, rtol=1e-5)


@weighted
@pytest.mark.parametrize("y", [Y, Y[:, None], np.c_[Y, Y**2]], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize(
    ("name", "params", "tight", "more"),
    [
        ("LinearRegression", {}, {}, ["rank_", "singular_"]),
        ("LinearRegression", {"positive": True}, {}, []),
        ("Ridge", {"alpha": 3}, {}, []),
        ("Lasso", {"alpha": 0.2}, TIGHT, []),
        ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3, "positive": True}, TIGHT, []),
    ],
)
def test_regressors_agree(name, params, tight, more, y, s):
    theirs = getattr(linear_model, name)(**params, **tight).fit(X, y, s)
    ours = getattr(ce, name)(**params).fit(X, y, s)
    agree(ours, theirs, ["coef_", *more])
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)


@weighted
@pytest.mark.parametrize("params", [{"alpha": 0.05}, {"alpha": 0, "fit_intercept": False}])
def test_quantile_agrees(params, s):
    kinds = ce.QuantileRegressor, linear_model.QuantileRegressor
    agree(*(kind(quantile=0.31, **params).fit(X, Y, s) for kind in kinds), LINEAR)


@weighted
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian", lambda x, z: x @ z + 1])
def test_kernel_ridge_agrees(kernel, s):
    kinds, y = (ce.KernelRidge, kernel_ridge.KernelRidge), np.c_[Y, Y**2]
    fits = [kind([0.5, 2], kernel=kernel).fit(X, y, s) for kind in kinds]
    agree(*fits, ["dual_coef_", "X_fit_"])


@weighted
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "params", [{"class_weight": "balanced"}, {"C": np.inf}, {"l1_ratio": 0.5, "alpha": 3}]
)
def test_logistic_agrees(params, y, s):
    solver = "saga" if "l1_ratio" in params else "newton-cg"
    theirs = linear_model.LogisticRegression(**params, **TIGHT, solver=solver, random_state=0)
    ours = ce.LogisticRegression(**params).fit(X, y, s)
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(X, y, s)
    agree(ours, theirs, LINEAR, ["predict_proba"])
    assert_array_equal(ours.predict(X), theirs.predict(X))


@weighted
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed", cm.kernels.RBF(0.2)])
def test_svc_agrees(kernel, y, s):
    rows = cm.kernels.RBF(0.3)(X, X) if kernel == "precomputed" else X
    params = {"kernel": kernel, "gamma": "scale" if s is None else 0.2, "coef0": 1, "C": 0.3}
    params["class_weight"] = {y[0]: 2}
    ours, theirs = ce.SVC(**params).fit(rows, y, s), svm.SVC(**params, tol=1e-10).fit(rows, y, s)
    names = ["support_", "n_support_", "dual_coef_", "intercept_"]
    names += ["coef_"] * (kernel == "linear") + ["support_vectors_"] * isinstance(kernel, str)
    for ours.decision_function_shape in ("ovr", "ovo"):
        theirs.decision_function_shape = ours.decision_function_shape
        agree(ours, theirs, names, ["decision_function"], rows)
    assert_array_equal(ours.predict(rows), theirs.predict(rows))


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
def test_fisher_agrees(y):
    ours, theirs = ce.FisherDiscriminant().fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    agree(ours, theirs, [*LINEAR, "explained_variance_ratio_", "xbar_"], ["predict_proba"])
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-7)
    assert cm.solve(ce.FisherDiscriminant().formulate(X, y[::-1])).closed_form_error < 1e-9


@given(st.floats(-3, 3), st.floats(0, 2), st.permutations(range(4)))
def test_constraints_agree_with_cvxpy(low, room, order):
    w, b, (i, j, k, _) = cp.Variable(4), cp.Variable(), order
    rules = [w[i] >= low, w[i] <= low + room, w[j] <= w[k], cp.sum(w) == 1]
    cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - Y) + cp.sum_squares(w)), rules).solve()
    ours = ce.Ridge(
        bounds={FRAME.columns[i]: (low, low + room)},
        increasing=[[j, FRAME.columns[k]]],
        constraints=lambda p: [cp.sum(p["w"]) == 1],
    )
    assert_allclose(ours.fit(FRAME, Y).coef_, w.value, atol=1e-4)


def sum_to_one(p):
    return [cp.sum(p["w"]) == 1]


RULES = {"bounds": {"bmi": (0, None)}, "increasing": [["age", "size"]], "constraints": sum_to_one}


def obeys(model):
    for age, bmi, debt, size in np.atleast_2d(model.coef_):
        assert bmi >= 0 and age <= size + 1e-9 and age + bmi + debt + size == pytest.approx(1)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "estimator",
    [
        ce.LogisticRegression(),
        ce.SVC(kernel="linear"),
        ce.FisherDiscriminant(),
        ce.ConvexClassifier(cm.norm_svm),
    ],
    ids=type,
)
def test_constraints_hold_for_each_class_or_pair(estimator, y):
    fitted = pickle.loads(pickle.dumps(clone(estimator).set_params(**RULES).fit(FRAME, y)))
    obeys(fitted)
    assert fitted.certificate_.ok
    named = {name for found in fitted.summary().binding for name in found.features}
    assert ("bmi" in named) == (fitted.coef_[:, 1] == 0).any()
    assert len(fitted.summary().binding) >= len(fitted.coef_)


def test_constraints_survive_a_parallel_search():
    lasso = ce.Lasso(**RULES | {"constraints": lambda p: [cp.sum(p["w"]) == 1]})
    pipeline = make_pipeline(StandardScaler(), lasso).set_output(transform="pandas")
    search = GridSearchCV(
        pipeline, {"lasso__alpha": [0.01, 1]}, cv=2, n_jobs=2, error_score="raise"
    )
    obeys(search.fit(FRAME, Y).best_estimator_[-1])


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (ce.Ridge(bounds={"bmo": (0, 1)}), FRAME, "Did you mean 'bmi'"),
        (ce.Ridge(bounds={"bmi": (0, 1)}), FRAME.add_prefix("num__"), "Did you mean 'num__bmi'"),
        (ce.Ridge(increasing=[["age", "bmi"]]), X, "set_output"),
        (ce.Ridge(constraints=lambda p: p.coef("bmi") >= 0), X, "set_output"),
        (ce.Ridge(bounds={0: (1, 0)}), X, "no number lies"),
        (ce.Ridge(alpha=-1), X, "alpha must not be negative"),
        (ce.Ridge(), FRAME.assign(debt=np.nan), "NaN.*'debt', row 0"),
        (ce.Ridge(), FRAME[::-1], "different orders"),
        (ce.SVC(bounds=(0, 1)), X, 'kernel="linear"'),
        (ce.PathCV(ce.LinearRegression()), X, "no penalty"),
    ],
)
def test_errors_name_the_cause(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(rows, pd.Series(Y > 3))


@pytest.mark.parametrize("kind", [sp.coo_matrix, pl.DataFrame, np.ndarray.tolist])
def test_any_form_of_data(kind):
    for estimator in (ce.LogisticRegression(), ce.SVC(), ce.FisherDiscriminant()):
        expected = clone(estimator).fit(X, THREE).decision_function(X)
        found = estimator.fit(kind(X), pd.Series(THREE, dtype="category"))
        assert_allclose(found.decision_function(kind(X)), expected, atol=1e-6)


def test_formulate_neither_fits_nor_copies():
    estimator = ce.Lasso(alpha=0.1, positive=True)
    problem = estimator.formulate(X, Y)
    assert not hasattr(estimator, "n_features_in_")
    assert any(np.shares_memory(c.value, X) for c in problem.constants())
    assert_allclose(cm.solve(problem)["w"], estimator.fit(X, Y).coef_)


@pytest.mark.parametrize("n", [8, 30_000])
def test_singular_data_is_reported(n):
    c = np.random.default_rng(n).normal(15, 4, n).round(1)
    fitted = ce.LinearRegression().fit(np.c_[c, 1.8 * c + 32, c + 273.15], c**2)
    assert fitted.rank_ == 1 and "rank 1" in str(fitted.summary())
    assert ce.LinearRegression().fit(np.c_[1e-9 * c, 1e9 * c**2], c**3).rank_ == 2
    y = np.arange(n) % 2
    fitted = ce.FisherDiscriminant().fit(np.c_[y, c], y)
    assert fitted.rank_ == 1 and "singular" in str(fitted.summary())
    assert abs(fitted.coef_[0, 1]) < 1e-6 * fitted.coef_[0, 0]


def test_the_intercept_without_free_support_vectors_is_the_middle():
    kinds = ce.SVC(kernel="linear", C=1e-3), svm.SVC(kernel="linear", C=1e-3, tol=1e-10)
    agree(*(kind.fit(X, np.median(Y) < Y) for kind in kinds), LINEAR, [])


def test_pickles_are_small():
    rows = np.random.default_rng(1).normal(size=(3000, 20))
    y = rows[:, 0] + np.sin(np.arange(3000)) > 0
    for estimator in (ce.LinearRegression(), ce.LogisticRegression(), ce.SVC(kernel="linear")):
        stored = pickle.dumps(estimator.fit(rows, y))
        assert len(stored) < 3000 + 8 * (3 + 20) * len(getattr(estimator, "support_", ()))
        assert b"cvxpy" not in stored


def test_a_model_pickles_with_a_lambda_kernel():
    fitted = ce.SVC(kernel=lambda A, B: (A @ B.T + 1) ** 2).fit(X, THREE)
    assert_array_equal(pickle.loads(pickle.dumps(fitted.model_)).predict(X), fitted.predict(X))


def own_lasso(X, y, strength=1.0):
    w, _, scores = cm.linear(X)
    return cp.Problem(cp.Minimize(cp.sum_squares(scores - y) + strength * cp.norm1(w)))


def rooted_lasso(X, y, strength=1.0):
    return own_lasso(X, y, float(strength) ** 0.5)


@pytest.mark.parametrize(
    ("estimator", "y", "warm"),
    [
        (ce.Lasso(**RULES), Y, True),
        (ce.ElasticNet(solver="CLARABEL"), Y, True),
        (ce.QuantileRegressor(quantile=0.31), Y, True),
        (ce.KernelRidge(kernel="rbf"), Y, True),
        (ce.LogisticRegression(l1_ratio=0.5, solver="CLARABEL"), TWO, True),
        (ce.LogisticRegression(), THREE, True),
        (ce.SVC(), THREE, True),
        (ce.SVC(kernel="linear"), TWO, True),
        (ce.ConvexRegressor(cm.ridge), Y, True),
        (ce.ConvexRegressor(own_lasso, {"strength": 2}), Y, True),
        (ce.ConvexRegressor(rooted_lasso, {"strength": 2}), Y, False),
    ],
)
def test_a_path_scores_as_a_grid_search_does(estimator, y, warm, monkeypatch):
    calls = []
    monkeypatch.setattr(ce.base, "path", lambda *a, **k: calls.append(1) or cm.path(*a, **k))
    ours = ce.PathCV(estimator, values=3, cv=2).fit(FRAME, y)
    grid = dict.fromkeys(ours.best_params_, ours.values_)
    theirs = GridSearchCV(estimator, grid, cv=2, refit=False).fit(FRAME, y)
    scores = (search.cv_results_["mean_test_score"] for search in (ours, theirs))
    assert_allclose(*scores, atol=1e-4)
    assert bool(calls) == warm and ours.certificate_.ok


def test_the_automatic_grid_is_that_of_lasso_cv():
    scoring = "neg_mean_squared_error"
    ours = ce.PathCV(ce.Lasso(), values=12, cv=3, scoring=scoring, n_jobs=2).fit(X, Y, S)
    theirs = linear_model.LassoCV(alphas=12, cv=3, **TIGHT).fit(X, Y, S)
    assert_allclose(ours.values_, theirs.alphas_)
    agree(ours, theirs, ["alpha_", *LINEAR])


def test_an_integer_label_is_not_taken_for_a_position():
    frame = pd.DataFrame(np.eye(3), columns=[1, 2, 3])
    with pytest.raises(ValueError, match="could be a position"):
        ce.Ridge(bounds={1: (7, 7)}).fit(frame, [1, 2, 3])
    assert ce.Ridge(bounds={"1": (7, 7)}).fit(frame, [1, 2, 3]).coef_[0] == pytest.approx(7)
