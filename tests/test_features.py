"""Feature maps, against their formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from convexml import features
from convexml.errors import TooLargeError


def test_integer_powers_do_not_overflow():
    assert_array_equal(features.polynomial(np.int32([2025]), 3), [[2025, 2025**2, 2025**3]])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_a_frame_with_readable_names(kind):
    expanded = features.polynomial(kind({"a": [2, 1], "b": [3, 0]}), 2)
    assert isinstance(expanded, kind)
    assert list(expanded.columns) == ["a", "b", "a^2", "a b", "b^2"]
    assert_array_equal(expanded.to_numpy(), [[2, 3, 4, 6, 9], [1, 0, 1, 0, 0]])


def test_the_index_is_kept():
    frame = pd.DataFrame({"a": [2, 1]}, index=[7, 3])
    assert list(features.polynomial(frame, 2).index) == [7, 3]


def test_sparse_stays_sparse():
    expanded = features.polynomial(sp.coo_array([[2, 0], [0, 3]]), 2)
    assert_array_equal(expanded.toarray(), [[2, 0, 4, 0, 0], [0, 3, 0, 0, 9]])


def test_refusals():
    with pytest.raises(TooLargeError, match=r"kernels\.Polynomial"):
        features.polynomial(np.ones((10, 5000)), 500)
    with pytest.raises(ValueError, match="overflow"):
        features.polynomial([1e200], 2)
    with pytest.raises(ValueError, match="whole number"):
        features.polynomial([1], 1.5)
    with pytest.raises(ValueError, match="sigma must be positive"):
        features.rbf([1], [1], 0)
    with pytest.raises(ValueError, match="centers has 1 columns"):
        features.rbf([[1, 2]], [[1]])


def test_rbf_follows_its_formula_and_matches_columns_by_name():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])
    squares = ((X.to_numpy()[:, None] - X.to_numpy()[:3]) ** 2).sum(axis=2)
    assert_allclose(features.rbf(X, X[["b", "a"]][:3], 2), np.exp(-squares / 8))
