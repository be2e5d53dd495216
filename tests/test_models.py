"""Predictors, against scikit-learn's and against geometry."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from catalogue import CATALOGUE, LABELS, SEPARABLE, SPARSE, THREE, WEIGHTS, X, Y, values_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from convexml import formulations as fm
from convexml.expressions.leaves import linear_model
from convexml.kernels import RBF, Linear

NEW = np.random.default_rng(5).normal(size=(30, 5))
FRAME = pd.DataFrame(X, columns=list("abcde"))


def fit(problem, accuracy=1e-10):
    return problem.info.model(values_of(problem, accuracy))


@pytest.mark.parametrize(
    "name", [n for n in CATALOGUE if n.endswith("sparse") and "norm-" not in n]
)
def test_models_pickle_without_cvxpy_and_take_sparse_rows(name):
    model = fit(CATALOGUE[name]())
    stored = pickle.dumps(model)
    assert b"cvxpy" not in stored
    got, wanted = pickle.loads(stored).predict(SPARSE), model.predict(SPARSE.toarray())
    if got.dtype.kind == "f":
        assert_allclose(got, wanted, atol=1e-10)
    else:
        assert_array_equal(got, wanted)


@pytest.mark.parametrize("build", [fm.ridge, fm.kernel_ridge, lambda X, y: fm.pca(X)])
def test_columns_are_matched_by_name(build):
    model = fit(build(FRAME, Y))
    assert_allclose(model.predict(FRAME[list("cabed")]), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks \['e'\] and adds \['z'\]"):
        model.predict(FRAME.rename(columns={"e": "z"}))
    with pytest.raises(ValueError, match=r"single row as \[row\]"):
        model.predict(X[0])


@pytest.mark.parametrize("y", [LABELS, THREE])
def test_logistic(y):
    model, peer = fit(fm.logistic(X, y, l2=1)), LogisticRegression(alpha=2, tol=1e-10).fit(X, y)
    assert_allclose(model.predict_proba(NEW), peer.predict_proba(NEW), atol=1e-5)
    assert_array_equal(model.predict(NEW), peer.predict(NEW))


def test_the_margin_is_the_width_of_the_band():
    model = fit(
        fm.hard_margin_svm([100, 101, 105, 107, 103], list("aabba"), weights=[1, 1, 1, 1, 0])
    )
    assert model.margin == pytest.approx(4)
    assert model.support.tolist() == [1, 2]
    assert_allclose(model.distance([101, 110]), [-2, 7])
    assert model.predict([102, 104]).tolist() == ["a", "b"]


@pytest.mark.parametrize("accuracy", [1e-10, 1e-7])
@pytest.mark.parametrize(("y", "C"), [(LABELS, 2), (SEPARABLE, np.inf)])
def test_kernel_svm(y, C, accuracy):
    model = fit(fm.kernel_svm(X, y, RBF(0.1), C, weights=WEIGHTS), accuracy)
    kept = np.flatnonzero(WEIGHTS)
    peer = SVC(C=min(C, 1e9), gamma=0.1, tol=1e-10).fit(X[kept], y[kept], WEIGHTS[kept])
    # A gap of ε in the objective leaves an error of order √ε in the scores.
    error = 10 * accuracy**0.5
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=error)
    assert_array_equal(model.support, np.sort(kept[peer.support_]))
    assert_array_equal(model.support_vectors, X[model.support])
    assert not hasattr(model, "coef")


@pytest.mark.parametrize("intercept", [True, False])
def test_the_linear_kernel_gives_the_primal_model(intercept):
    dual = fit(fm.kernel_svm(X, LABELS, Linear(), 2, intercept=intercept))
    primal = fit(fm.soft_margin_svm(X, LABELS, 2, intercept=intercept))
    assert_allclose(dual.coef, primal.coef, atol=1e-6)
    assert_allclose(dual.distance(NEW), primal.distance(NEW), atol=1e-6)
    assert_array_equal(dual.support, primal.support)
    assert dual.margin == pytest.approx(primal.margin)


def test_with_no_free_support_vector_the_intercept_is_the_middle_of_its_interval():
    model = fit(fm.kernel_svm([0, 1, 2, 3, 4, 20], [0, 0, 0, 1, 1, 1], Linear(), 2.0**-10))
    assert model.intercept == pytest.approx((-1 + 0.53125) / 2)


def test_a_precomputed_kernel():
    kernel = RBF(0.1)
    model = fit(fm.kernel_svm(kernel(X, X), LABELS, "precomputed"))
    direct = fit(fm.kernel_svm(X, LABELS, kernel))
    assert_allclose(model.decision_function(kernel(NEW, X)), direct.decision_function(NEW))


@pytest.mark.parametrize(("kernel", "name"), [(RBF(0.1), "rbf"), (Linear(), "linear")])
def test_kernel_ridge(kernel, name):
    model = fit(fm.kernel_ridge(X, Y, kernel, 0.5, weights=WEIGHTS))
    peer = KernelRidge(alpha=0.5, kernel=name, gamma=0.1).fit(X, Y, WEIGHTS)
    assert_allclose(model.predict(NEW), peer.predict(NEW), atol=1e-7)
    assert WEIGHTS[model.support].all()


def test_fisher_decides_as_linear_discriminant_analysis_does():
    model, peer = fit(fm.fisher(X, LABELS)), LinearDiscriminantAnalysis().fit(X, LABELS)
    ratio = peer.coef_[0, 0] / model.coef[0]
    assert_allclose(ratio * (model.transform(NEW) - model.threshold), peer.decision_function(NEW))
    assert_array_equal(model.predict(NEW), peer.predict(NEW))


def test_pca():
    model, peer = fit(fm.pca(X, 2)), PCA(2).fit(X)
    assert_allclose(model.explained_variance, peer.explained_variance_)
    assert_allclose(model.transform(sp.csr_array(NEW)), peer.transform(NEW), atol=1e-6)
    assert_allclose(model.predict(NEW), peer.inverse_transform(peer.transform(NEW)), atol=1e-6)


def test_the_model_of_a_users_own_problem():
    w, _, _ = fm.linear(FRAME)
    model = linear_model(w, np.arange(5), np.array(2.0))
    assert_allclose(model.decision_function(FRAME[list("edcba")]), X @ np.arange(5) + 2)
    assert linear_model(w, np.arange(5)).intercept == 0
