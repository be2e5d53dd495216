"""Neighbours against scikit-learn's, and against every distance worked out."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import neighbors

from convexml.estimators import KNeighborsClassifier, KNeighborsRegressor


def test_a_tied_vote_goes_to_the_nearest_row():
    fitted = KNeighborsClassifier(2).fit([[1], [4], [10], [11]], list("baab"))
    assert fitted.predict([[1.5], [10.9]]).tolist() == ["b", "b"]
    assert fitted.predict_proba([[1.5]]).argmax() == 1


def test_every_row_at_the_last_distance_votes():
    fitted = KNeighborsClassifier(1).fit([[1, 0], [0, 1], [-1, 0], [5, 5]], [0, 1, 1, 0])
    assert fitted.predict([[0, 0]]).tolist() == [1]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
def test_they_agree_with_scikit_learn(weights, p, held):
    rng = np.random.default_rng(0)
    X, new, Y = rng.normal(size=(80, 20)), rng.normal(size=(30, 20)), rng.normal(size=(80, 2))
    ours = KNeighborsRegressor(weights=weights, p=p).fit(held(X), Y)
    theirs = neighbors.KNeighborsRegressor(weights=weights, p=p).fit(X, Y)
    assert ours.predict(held(new)) == pytest.approx(theirs.predict(new))
    for rows in (new, None):
        assert np.array(ours.kneighbors(rows)) == pytest.approx(np.array(theirs.kneighbors(rows)))
    ours = KNeighborsClassifier(weights=weights, p=p).fit(held(X), Y[:, 0] > 0)
    theirs = neighbors.KNeighborsClassifier(weights=weights, p=p).fit(X, Y[:, 0] > 0)
    assert ours.predict_proba(new) == pytest.approx(theirs.predict_proba(new))


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([2, 20]), st.sampled_from([0, 1e9]))
def test_ties_ignore_row_order_and_label_names(seed, k, d, offset):
    rng = np.random.default_rng(seed)
    X, new = (rng.integers(3, size=(60, d)) + offset * rng.integers(2, size=(60, 1)) for _ in "ab")
    y, order, renamed = np.arange(60) % 3, rng.permutation(60), np.array([2, 0, 1])
    first = KNeighborsClassifier(k).fit(X, y).predict(new)
    second = KNeighborsClassifier(k).fit(X[order], renamed[y][order]).predict(new)
    assert (renamed[first] == second).all()
    D = cdist(new, X)
    inside = np.sort(D)[:, [k - 1]] >= D
    means = KNeighborsRegressor(k).fit(X, y).predict(new)
    assert means == pytest.approx(inside @ y / inside.sum(axis=1))


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="only 2 rows"):
        KNeighborsRegressor(3).fit([[0], [1]], [0, 1]).predict([[0]])
