"""scikit-learn's own checks of its conventions, with no expected failures."""

import cvxpy as cp
import pytest
from sklearn.utils.estimator_checks import check_estimator

import convexml as cm
from convexml import estimators as ce


def own_ridge(X, y, lam=1.0):
    w, _, scores = cm.linear(X)
    return cm.Problem(cp.Minimize(cp.sum_squares(scores - y) + lam * cp.sum_squares(w)))


ESTIMATORS = [
    ce.LinearRegression(),
    ce.Ridge(),
    ce.Lasso(),
    ce.ElasticNet(),
    ce.QuantileRegressor(),
    ce.KernelRidge(),
    ce.LogisticRegression(),
    ce.SVC(),
    ce.SVC(kernel="linear"),
    ce.SVC(kernel="poly"),
    ce.FisherDiscriminant(),
    ce.ConvexRegressor(own_ridge),
    ce.ConvexClassifier(cm.logistic, {"l2": 1.0}),
    ce.PathCV(ce.Ridge(), values=2, cv=2),
    ce.PathCV(ce.LogisticRegression(), values=[0.1, 1], cv=2),
]


pytestmark = pytest.mark.filterwarnings("ignore")


def failures(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: repr(e).split(" at ")[0])
def test_check_estimator(estimator):
    assert not failures(estimator)


def test_a_precomputed_kernel_fails_only_where_the_check_gives_no_kernel():
    for error in failures(ce.SVC(kernel="precomputed")).values():
        assert "not positive semidefinite" in str(error.__cause__ or error)


def test_only_the_leading_parameters_are_positional():
    assert ce.Ridge(2).alpha == ce.KernelRidge(2).alpha == ce.RBFFeatures(5, 2).sigma == 2
    for kind in (ce.QuantileRegressor, ce.SVC, ce.LogisticRegression, ce.Perceptron):
        with pytest.raises(TypeError):
            kind(0.5)
