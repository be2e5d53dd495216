"""Data as people hold it gives the clean array, or an error that says where the fault is."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import convexml as cm
from convexml import formulations as fm
from convexml.expressions.leaves import Data
from convexml.inputs.tables import as_factors, as_table, dense
from convexml.inputs.vectors import as_labels, as_vector, as_weights

CLEAN = np.array([[1.0, 0], [2, 1], [3, 1]])
FRAME = pd.DataFrame(CLEAN, columns=["age", "smoker"])
FORMATS = [sp.csr_array, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array, sp.dia_array]


@pytest.mark.parametrize(
    "X",
    [
        CLEAN.tolist(),
        CLEAN.astype(np.int8),
        CLEAN.astype(np.float32),
        CLEAN.astype(">f8"),
        CLEAN.astype(object),
        np.asfortranarray(CLEAN),
        np.repeat(CLEAN, 2, axis=1)[:, ::2],
        np.broadcast_to(CLEAN, (3, 2)),
        np.ma.array(CLEAN),
        FRAME,
        FRAME.astype({"age": int, "smoker": bool}),
        FRAME.astype({"age": "Int64", "smoker": "boolean"}),
        FRAME.astype("float64[pyarrow]"),
        FRAME.assign(age=[Decimal(1), Decimal(2), Decimal(3)]),
        pl.DataFrame({"age": [1, 2, 3], "smoker": [False, True, True]}),
        *(kind(CLEAN.astype(int)) for kind in [*FORMATS, sp.bsr_array, sp.csr_matrix]),
    ],
)
def test_every_container_gives_the_clean_array(X):
    table = as_table(X)
    assert table.values.dtype == np.float64
    assert type(table.values) is (sp.csr_array if sp.issparse(X) else np.ndarray)
    assert_array_equal(dense(table.values), CLEAN)
    assert table.names == (("age", "smoker") if hasattr(X, "columns") else None)


def test_a_memory_map_becomes_a_plain_copy(tmp_path):
    np.save(tmp_path / "X.npy", CLEAN)
    values = as_table(np.load(tmp_path / "X.npy", mmap_mode="r")).values
    assert type(values) is np.ndarray and values.flags.owndata
    assert_array_equal(values, CLEAN)


@pytest.mark.parametrize("copy", [True, False])
def test_repeated_sparse_entries_add_up_and_the_original_stays(copy):
    X = sp.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    values = as_table(X, copy=copy).values
    assert (values.data.tolist(), X.data.tolist(), X.indices.tolist()) == (
        [2, 4],
        [1, 2, 3],
        [1, 0, 1],
    )


def test_repeated_small_integers_do_not_overflow():
    entries = np.int8([100, 100])
    for X in (sp.coo_array((entries, ([0, 0], [0, 0]))), sp.csr_array((entries, [0, 0], [0, 2]))):
        assert as_table(X).values[0, 0] == 200
        assert X.data.tolist() == [100, 100]


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, sp.csr_array, sp.csc_array])
def test_editing_the_data_leaves_the_problem_alone(kind):
    X, y = kind(CLEAN.copy()), np.ones(3)
    problem = fm.least_squares(X, y)
    (X.iloc if kind is pd.DataFrame else X)[0, 0] = y[0] = 99
    held = {c.name(): c.value for c in problem.constants() if isinstance(c, Data)}
    assert (held["X"][0, 0], held["y"][0]) == (1, 1)


def test_a_table_is_used_without_a_copy():
    problem = fm.least_squares(as_table(CLEAN, copy=False), [1, 2, 3])
    assert any(constant.value is CLEAN for constant in problem.constants())


@given(st.integers(0, 5999), st.integers(0, 99), st.sampled_from("CF"))
def test_large_data_keeps_its_order_and_any_fault_is_found(row, column, order):
    X = np.arange(600_000.0).reshape((6000, 100), order=order)
    values = as_table(X).values
    assert values.strides == X.strides and np.array_equal(values, X)
    X[row, column] = np.inf
    with pytest.raises(ValueError, match=rf"infinite .* column {column}, row {row}\."):
        as_table(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(city=["a", "b", "c"]), "'city' of X holds text"),
        (FRAME.assign(day=pd.date_range("2020", periods=3)), "'day' of X holds dates"),
        (FRAME.assign(day=pd.date_range("2020", periods=3, tz="UTC")), "'day' of X holds"),
        (FRAME.astype({"age": "category"}), "'age' of X is categorical"),
        (FRAME.assign(age=pd.array([1, None, 3], "Int64")), "missing.*'age', row 1"),
        (FRAME.assign(age=pd.array([True, None, True], "boolean")), "missing.*'age', row 1"),
        (FRAME.set_axis(["a", "a"], axis=1), "duplicate columns named 'a'"),
        (pl.DataFrame({"a": [True, None]}), "missing.*'a', row 1"),
        (pl.DataFrame({"a": ["1", "2"]}), "'a' of X holds text"),
        (pl.DataFrame({"a": [1, 2]}).cast(pl.Date), "'a' of X holds dates"),
        (np.ma.masked_equal(CLEAN, 2), "missing.*column 0, row 1"),
        (sp.csr_array([[0, 1], [0, np.nan]]), "missing.*column 1, row 1"),
        ([[1, 2], [3, "x"]], "text in row 1, column 1"),
        ([[1, 2], [3]], "different lengths"),
        (CLEAN * 1j, "complex"),
        (np.zeros((2, 2, 2)), "rows and columns"),
        (np.zeros((0, 2)), "empty"),
        (FRAME[[]], "empty"),
        (pl.DataFrame(), "empty"),
        ([], "empty"),
        (None, "array of numbers"),
    ],
)
def test_bad_tables(X, message):
    with pytest.raises(ValueError, match=message):
        as_table(X)


@pytest.mark.parametrize(
    "y", [[1, 2, 3], CLEAN[:, :1], FRAME["age"], FRAME[["age"]], pl.Series([1, 2, 3])]
)
def test_a_vector_or_one_column(y):
    assert_array_equal(as_vector(y, "y", as_table(FRAME)), [1.0, 2, 3], strict=True)
    assert_array_equal(as_table(y).values, CLEAN[:, :1], strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, "X has 3 rows, but y has 2"),
        ({"y": CLEAN}, "one column"),
        ({"y": [1, None, 2]}, "y has a missing value .* row 1"),
        ({"y": FRAME["age"][::-1]}, "X and y are in different orders"),
        ({"weights": FRAME["age"][::-1]}, "X and weights are in different orders"),
        ({"weights": [1, -1, 1]}, "negative, but row 1"),
        ({"weights": [0, 0, 0]}, "weight is zero"),
        ({"factors": [1]}, "each of the 2 columns"),
        ({"factors": [1, -1]}, "column 'smoker'"),
        ({"factors": {"aeg": 1}}, "'aeg'"),
    ],
)
def test_bad_vectors(arguments, message):
    with pytest.raises(ValueError, match=message):
        fm.ridge(FRAME, **{"y": [1, 2, 3], **arguments})


def test_factors_by_name():
    table = as_table(FRAME)
    assert_array_equal(as_factors(pd.Series({"smoker": 2, "age": 3}), table), [3, 2])
    assert_array_equal(as_factors({"smoker": 0}, table), [1, 0])


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("pair", [("no", "yes"), (False, True), (-1, 7), (0.5, 1.5)])
def test_labels(kind, pair):
    classes, codes = as_labels(kind([pair[1], pair[0], pair[1]]), as_table(CLEAN))
    assert (classes.tolist(), codes.tolist()) == (list(pair), [1, 0, 1])


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (["a", "a", "a"], None, "only one class"),
        (["a", "b", "a"], [1, 0, 1], "only one class among"),
        (["a", None, "b"], None, "missing.*row 1"),
        (["a", np.nan, "b"], None, "missing.*row 1"),
        ([0, np.nan, 1], None, "missing.*row 1"),
        (pd.Series(["a", None, "b"], dtype="string"), None, "missing.*row 1"),
        (["a", 1, "a"], None, "mixes"),
    ],
)
def test_bad_labels(y, weights, message):
    table = as_table(CLEAN)
    with pytest.raises(ValueError, match=message):
        as_labels(y, table, as_weights(weights, table))


def test_features_by_name_or_position():
    w = fm.linear(FRAME)[0]
    assert [w.position(feature) for feature in ("smoker", 0, -1)] == [1, 0, 1]
    with pytest.raises(ValueError, match="Did you mean 'smoker'"):
        w.position("Smokr")
    with pytest.raises(ValueError, match="2 columns"):
        w.position(2)
    with pytest.raises(ValueError, match="no column names"):
        fm.linear(CLEAN)[0].position("age")


def test_an_index_that_only_counts_rows_pairs_by_position():
    X, y = pd.DataFrame({"a": [0.0, 1, 2]}), pd.Series([1.0, 3, 5], index=[7, 0, 2])
    assert cm.solve(cm.least_squares(X, y))["w"] == pytest.approx([2])
