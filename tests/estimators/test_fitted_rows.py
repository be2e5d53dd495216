"""A fit pairs each row with its own target and weight, and predicts from rows as they are given."""

import copy
import pickle

import cvxpy as cp
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from catalogue import THREE, X, Y
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import factorial

import convexml as cm
from convexml import estimators
from convexml import estimators as ce


def monomials(top, degree):
    """Raw rows, a target, and the features of the kernel (xᵀz / 2 + 1)^degree."""
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.uniform(0, top, 40), rng.uniform(0, 1, 40)])
    y = np.sin(3 / top * rows[:, 0]) + rows[:, 1] ** 2 + 0.05 * rng.normal(size=40)
    u, v = rows.T / np.sqrt(2)
    powers = [(i, j, degree - i - j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    counts = [factorial(degree) / factorial(p).prod() for p in powers]
    return rows, y, np.column_stack([u**i * v**j for i, j, _ in powers]) * np.sqrt(counts)


@pytest.mark.parametrize("lam", [0, 1])
@pytest.mark.parametrize(("top", "degree"), [(1e3, 3), (1e5, 2), (1e4, 4)])
def test_polynomial_kernel_ridge_on_raw_features(top, degree, lam):
    rows, y, F = monomials(top, degree)
    s = np.arange(40) % 3
    stacked = np.vstack([np.sqrt(s)[:, None] * F, lam * np.eye(F.shape[1])])
    scale = np.linalg.norm(stacked, axis=0)
    target = np.append(np.sqrt(s) * y, np.zeros(F.shape[1]))
    expected = F / scale @ np.linalg.lstsq(stacked / scale, target)[0]
    result = cm.solve(
        cm.kernel_ridge(rows, y, cm.kernels.Polynomial(degree, 1, 0.5), lam, weights=s)
    )
    assert_allclose(result.model.predict(rows), expected, atol=1e-7)
    assert result.closed_form_error < 1e-8 and result["alpha"].shape == (40,)
    fitted = ce.KernelRidge(lam, kernel="poly", degree=degree).fit(
        sp.csr_array(rows), np.c_[y, -y], s
    )
    restored = pickle.loads(pickle.dumps(fitted))
    assert_allclose(restored.predict(rows), np.c_[expected, -expected], atol=1e-7)
    if lam:
        assert_allclose(fitted.dual_coef_[:, 0], s * (y - expected), atol=1e-7)


@pytest.mark.parametrize(("top", "degree"), [(1e3, 2), (1e3, 3)])
def test_polynomial_kernel_svm_on_raw_features(top, degree):
    rows, y, F = monomials(top, degree)
    t = y > np.median(y)
    fitted = ce.SVC(kernel="poly", degree=degree, gamma=0.5, coef0=1).fit(rows, t)
    expected = cm.solve(cm.soft_margin_svm(F, t)).model.decision_function(F)
    assert_allclose(fitted.decision_function(rows), expected, atol=1e-5)


FRAME = pd.DataFrame(X, columns=list("abcde")).assign(y=Y, s=np.arange(40.0) + 1, label=THREE)
SHUFFLED = FRAME.sample(frac=1, random_state=0)
COLUMNS = list("abcde")


def parted(data, count=4, sort=False):
    return dd.from_pandas(data, npartitions=count, sort=sort)


@pytest.mark.parametrize("other", [SHUFFLED, FRAME[::-1]], ids=["shuffled", "reversed"])
@pytest.mark.parametrize("form", [lambda y: y, parted, lambda y: parted(y, 3)])
def test_partitions_in_another_order_are_refused(form, other):
    rows, array = parted(FRAME[COLUMNS]), da.from_array(X, chunks=(10, 5))
    for call in (
        lambda: ce.Ridge().fit(rows, form(other.y)),
        lambda: ce.Ridge().fit(rows, form(other[["y", "s"]])),
        lambda: ce.LogisticRegression().fit(rows, form(other.label)),
        lambda: ce.Ridge().fit(rows, Y, form(other.s)),
        lambda: ce.Ridge().fit(array, FRAME.y, form(other.s)),
        lambda: ce.Ridge().fit(parted(other[COLUMNS], sort=True), form(other.y)),
        lambda: ce.Ridge().fit(FRAME[COLUMNS], Y).score(rows, form(other.y)),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()


def test_partitions_that_pair_up_are_fitted():
    expected = ce.Ridge().fit(X, Y, FRAME.s).coef_
    rows = parted(SHUFFLED[COLUMNS])
    for given in (
        (rows, SHUFFLED.y, parted(SHUFFLED.s, 3)),
        (rows, SHUFFLED.y.to_numpy(), SHUFFLED.s),
        (rows, SHUFFLED.y.set_axis(range(100, 140)), SHUFFLED.s.to_numpy()),
        (rows.reset_index(drop=True), *(SHUFFLED[c].reset_index(drop=True) for c in "ys")),
        (parted(FRAME[COLUMNS].set_axis(range(0, 80, 2))), FRAME.y, FRAME.s),
    ):
        assert_allclose(ce.Ridge().fit(*given).coef_, expected)
    with pytest.raises(ValueError, match="partly overlap"):
        ce.Ridge().fit(parted(FRAME[COLUMNS][1:-1]), FRAME.y[2:])


def test_weights_in_another_order_than_y_are_refused():
    y, labels, s = FRAME.y, FRAME.label, SHUFFLED.s
    for call in (
        lambda: cm.least_squares(X, y, weights=s),
        lambda: cm.logistic(X, labels, weights=s),
        lambda: ce.Lasso().fit(X, FRAME[["y", "s"]], s),
        lambda: ce.SVC().fit(X, labels, s),
        lambda: ce.PathCV(ce.Ridge()).fit(X, y, s),
        lambda: ce.KNeighborsRegressor().fit(X, y, s),
        lambda: ce.KNeighborsClassifier().fit(X, labels, s),
    ):
        with pytest.raises(ValueError, match="y and weights are in different orders"):
            call()


def squares(rows, y):
    return cp.Problem(cp.Minimize(cp.sum_squares(cm.linear(rows)[2] - y)))


def by_hand(X, y, change=lambda X: X):
    w, b, _ = cm.linear(X)
    return cp.Problem(cp.Minimize(cp.sum_squares(change(X) @ w + b - y)))


@pytest.mark.parametrize("kind", [ce.ConvexRegressor, ce.ConvexClassifier])
@pytest.mark.parametrize(
    "change",
    [lambda X: X - X.mean(0), lambda X: X / X.std(0), np.tanh, np.fliplr, lambda X: X[:, :2]],
)
def test_a_formulation_that_transforms_its_features_is_refused(change, kind):
    builds = [squares, cm.kernel_ridge, cm.fisher]
    formulations = [lambda X, y, build=build: build(change(X), y) for build in builds]
    if change(X).shape == X.shape:
        formulations.append(lambda X, y: by_hand(X, y, change))
    for formulation in formulations:
        with pytest.raises(ValueError, match="transforms X"):
            kind(formulation).fit(X, 1.0 * (Y > 2))


def test_a_formulation_may_choose_among_its_rows():
    frame = FRAME[COLUMNS]
    for formulation, given, rows in (
        (lambda X, y: squares(X[5:], y[5:]), X, slice(5, None)),
        (lambda X, y: squares(np.vstack([X, X[::-1]]), np.r_[y, y[::-1]]), X, slice(None)),
        (lambda X, y: squares(X[COLUMNS[::-1]], y), frame, slice(None)),
        (squares, sp.csr_array(X), slice(None)),
        (by_hand, X, slice(None)),
    ):
        expected = ce.LinearRegression().fit(X[rows], Y[rows]).predict(X)
        assert_allclose(ce.ConvexRegressor(formulation).fit(given, Y).predict(given), expected)


@pytest.mark.parametrize("y", [THREE, THREE > 0], ids=["three", "two"])
def test_a_copy_of_a_linear_svc_has_its_support_vectors(y):
    fitted = ce.SVC(kernel="linear").fit(X, y)
    for twin in (copy.copy(fitted), copy.deepcopy(fitted), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(twin.support_vectors_, X[fitted.support_])


@pytest.mark.parametrize("name", ["Ridge", "SVC", "KNeighborsRegressor", "Perceptron"])
def test_a_score_refuses_rows_in_another_order(name):
    X = pd.DataFrame({"a": np.arange(20.0) - 9.5})
    y = 1 * (X.a > 0)
    fitted = getattr(estimators, name)().fit(X, y)
    with pytest.raises(ValueError, match="different orders"):
        fitted.score(X, y[::-1])
