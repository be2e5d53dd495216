"""Kernels and their matrices, against scikit-learn's and against plain differences."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise

from convexml import formulations as fm
from convexml.errors import TooLargeError
from convexml.kernels import RBF, KernelMatrix, Linear, Polynomial, mercer

X = np.random.default_rng(0).normal(size=(1100, 4)).clip(0)
PAIRS = [
    (Linear(), pairwise.linear_kernel(X)),
    (Polynomial(5, 1, 0.3), pairwise.polynomial_kernel(X, degree=5, gamma=0.3, coef0=1)),
    (RBF(0.3), pairwise.rbf_kernel(X, gamma=0.3)),
    (pairwise.laplacian_kernel, pairwise.laplacian_kernel(X)),
]


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
@pytest.mark.parametrize(("kernel", "K"), PAIRS)
def test_blocks_products_and_the_whole(kernel, K, kind):
    matrix, rows, v = KernelMatrix(kernel, kind(X)), np.array([5, 0, 5]), np.cos(np.arange(1100))
    for built in (matrix, pickle.loads(pickle.dumps(matrix)), KernelMatrix("precomputed", K)):
        assert_allclose(built.block(rows, rows[:2]), K[np.ix_(rows, rows[:2])])
        assert_allclose(built.block(slice(3, 9), rows), K[3:9, rows])
        assert built.block(rows[:0], rows).shape == (0, 3)
        assert_allclose(built.matvec(v), K @ v, atol=1e-9)
    assert_allclose(matrix.dense(), K)


@settings(max_examples=15, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 1, -2, 1e12])), max_size=6))
def test_a_product_does_not_depend_on_earlier_ones(edits):
    (kernel, K), v = PAIRS[2], np.ones(1100)
    matrix = KernelMatrix(kernel, X)
    for position, value in [(0, 1), *edits]:
        v[position] = value
        product = matrix.matvec(v)
        assert_allclose(product, K @ v, atol=1e-13 * np.abs(v).sum(), rtol=0)
        product[:] = 0


def test_a_product_computes_only_the_columns_that_it_needs():
    entries = []

    def counting(A, B):
        entries.append(len(A) * len(B))
        return A @ B.T

    matrix, v = KernelMatrix(counting, X), np.where(np.arange(1100) < 50, 1.0, 0)
    matrix.matvec(v)
    v[:2] = 3
    matrix.matvec(v)
    assert sum(entries) == 1100 * (50 + 2)


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
@pytest.mark.parametrize("offset", [1e9, 1e9 * (np.arange(60) % 2)[:, None]])
def test_rbf_is_accurate_far_from_the_origin(offset, kind):
    far = X[:60] + offset
    K = np.exp(-0.5 * ((far[:, None] - far) ** 2).sum(axis=2))
    assert_allclose(RBF(0.5)(kind(far), kind(far)), K, atol=1e-13)


def test_mercer_gives_a_witness():
    def sigmoid(A, B):
        return np.tanh(A @ B.T - 1)

    verdict = mercer(sigmoid, X[:50])
    assert not verdict
    assert verdict.witness @ sigmoid(X[:50], X[:50]) @ verdict.witness < -1
    assert mercer(RBF(1e-3), X[:200]).witness is None
    assert mercer("precomputed", RBF(1e-3)(X[:200], X[:200]).astype(np.float32))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Polynomial(3, -1), "not positive semidefinite"),
        (lambda A, B: A @ B.T + A[:, :1], "not symmetric"),
        (lambda A, B: np.sum(A * B), "one value for each pair"),
        (Polynomial(900, 10), "overflows"),
        ("precomputed", "square"),
        ("rbf", "kernel must be"),
        (RBF, "kernel must be"),
    ],
)
def test_what_is_no_kernel_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        fm.kernel_ridge(X, X[:, 0], kernel)


def test_a_huge_matrix_can_be_stated_but_not_built():
    x = np.linspace(0, 1, 1_000_000)
    assert fm.kernel_svm(x, x > 0.5).is_dcp()
    with pytest.raises(TooLargeError, match=r"about 8 TB.*fewer rows"):
        KernelMatrix(RBF(1), x[:, None]).dense()
