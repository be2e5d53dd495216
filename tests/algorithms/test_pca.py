"""PCA against scikit-learn's SVD, the convex form and exact eigenpairs."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import decomposition

import convexml as cm
from convexml.estimators import PCA


def test_a_large_mean_costs_no_digits():
    first = [0, 2, 4, 3, 5, 7, 6, 1, 3, 2, 4, 6, 5, 7, 2, 1, 3, 5, 4, 6, 8, 0, 2, 4]
    second = [0, 1, 2, 3, 4, 10, 11, -2, -1, 0, 6, 7, 8, 9, -4, 2, 3, 4, 5, 6, 12, -1, 0, 1]
    for solver in ("auto", "full"):
        fitted = PCA(2, svd_solver=solver).fit(np.c_[first, second] + 1e9)
        assert fitted.explained_variance_ == pytest.approx(
            [22.769369401484, 0.98425378692177], 1e-8
        )
        assert fitted.components_[0] == pytest.approx([0.43281412559936, 0.90148318491343], 1e-8)


@pytest.mark.parametrize(
    ("shape", "k"), [((50, 6), None), ((50, 6), 0.7), ((8, 30), 5), ((70, 1100), 3)]
)
@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
def test_weights_agree_with_scikit_learn_on_repeated_rows(shape, k, held):
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=shape).clip(0), rng.integers(1, 4, shape[0])
    ours = PCA(k, whiten=True).fit(held(X), sample_weight=s)
    theirs = decomposition.PCA(k, whiten=True, svd_solver="full").fit(X.repeat(s, axis=0))
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-9)
    Z = theirs.transform(X)
    assert ours.transform(held(X)) == pytest.approx(Z)
    assert ours.inverse_transform(Z) == pytest.approx(theirs.inverse_transform(Z))


def test_small_variances_are_kept():
    rng = np.random.default_rng(0)
    noise, singular = rng.normal(size=(100, 3)), np.array([1, 1e-4, 1e-9])
    U, V = np.linalg.qr(noise - noise.mean(axis=0)).Q, np.linalg.qr(noise[:3]).Q
    assert PCA().fit(U * singular @ V).singular_values_ == pytest.approx(singular, rel=1e-6, abs=0)


def test_it_spans_the_convex_forms_projection():
    X = np.random.default_rng(0).normal(size=(30, 4)) * [4, 3, 2, 1]
    axes = PCA(2).fit(X).components_
    assert cm.solve(cm.pca(X, k=2))["P"] == pytest.approx(axes.T @ axes, abs=1e-5)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_rows_are_neither_copied_nor_made_dense(sparse):
    rng = np.random.default_rng(0)
    X = (
        sp.random_array((2000, 3000), density=0.002, rng=rng)
        if sparse
        else rng.random((60_000, 100))
    )
    tracemalloc.start()
    PCA(2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6_000_000 / 2
