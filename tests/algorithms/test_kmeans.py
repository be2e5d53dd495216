"""k-means against scikit-learn's steps, exact optima and the published iris clusters."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from convexml.estimators import KMeans

LINE = np.c_[[0, 1, 2, 3, 4, 8, 9, 10, 14, 15, 16, 17, 23, 24, 30, 31, 32, 40]]


@pytest.mark.parametrize(("n", "max_iter", "tol"), [(300, 300, 0), (300, 3, 0), (20_000, 60, 1e-4)])
@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("stray", [0, 100])
def test_it_follows_scikit_learn_from_the_same_start(n, max_iter, tol, held, stray):
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(n, 8)), rng.uniform(0.5, 2, n)
    start = X[:6] + stray * (np.arange(6) > 3)[:, None]
    options = {"init": start, "n_init": 1, "tol": tol, "max_iter": max_iter}
    ours = KMeans(6, **options).fit(held(X), sample_weight=s)
    theirs = cluster.KMeans(6, **options).fit(X, sample_weight=s)
    assert ours.n_iter_ == theirs.n_iter_ == len(ours.steps_) - 1
    assert (ours.labels_ == theirs.labels_).all()
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(held(X)) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("offset", [0, 1e12])
def test_several_starts_find_the_best_split_of_a_line(seed, offset):
    fitted = KMeans(4, random_state=seed).fit(LINE + offset)
    assert fitted.inertia_ == pytest.approx(152.67857142857142, rel=1e-9)
    centres = np.sort(fitted.cluster_centers_[:, 0])
    assert centres == pytest.approx(
        np.array([2, 89 / 7, 23.5, 33.25]) + offset, rel=1e-15, abs=1e-9
    )


def test_groups_far_apart_keep_their_own_detail():
    X = np.c_[[0, 1, 10, 11, 1e10, 1e10 + 1, 1e10 + 10, 1e10 + 11]]
    assert KMeans(4, random_state=0, tol=0).fit(X).inertia_ == 2


def test_fewer_distinct_rows_than_clusters():
    X = np.repeat([[0, 0], [5, 1], [2, 7]], [3, 2, 3], axis=0)
    with pytest.warns(ConvergenceWarning, match="3 distinct rows"):
        assert KMeans(4, random_state=0).fit(X).inertia_ == 0


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_the_relaxation_bounds_the_inertia(scale):
    assert 0.9 * 152.6785 < KMeans(4).lower_bound(LINE * scale) / scale**2 <= 152.6786


def test_iris(shared_data):
    cases = json.loads((shared_data / "published.json").read_text())["cases"]
    published = cases["iris_kmeans"]["published"]
    fitted = KMeans(3, random_state=0).fit(pd.read_csv(shared_data / "iris.csv").iloc[:, :4])
    assert fitted.inertia_ == pytest.approx(published["total_withinss"], rel=1e-8)
    centres = np.array(sorted(fitted.cluster_centers_.tolist()))
    assert centres == pytest.approx(np.array(published["centers"]), rel=1e-8)


def test_a_row_between_two_centres_goes_to_the_first():
    assert KMeans(2, init=[[0], [4]]).fit([[0], [4]]).predict([[2], [3]]).tolist() == [0, 1]
