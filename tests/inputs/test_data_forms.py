"""Data as people hold it gives the clean result, or an error that names the column or row."""

import pickle
from decimal import Decimal
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

import convexml as cm
from convexml import estimators as es
from convexml.inputs.tables import dense

pytestmark = [
    pytest.mark.filterwarnings("ignore::PendingDeprecationWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning"),
]

# Small whole numbers, which every type holds exactly.
_rng = np.random.default_rng(0)
X = np.column_stack([_rng.integers(0, 100, (16, 2)), np.arange(16) % 2]).astype(float)
Y = (X @ [0.5, -0.2, 9] + 5 * _rng.normal(size=16)).round()
LABELS = (X[:, 0] > X[:, 1]).astype(int)
WEIGHTS = _rng.integers(1, 4, 16).astype(float)
NAMES = ["age", "dose", "male"]
KERNEL = cm.kernels.RBF(1e-3)


def frame(values=X):
    return pd.DataFrame(values, columns=NAMES)


class Formulation:
    """A formulation with an estimator's `fit`, which gives the Result's model."""

    def __init__(self, build, target, **params):
        self.build, self.target = partial(build, **params), target

    def fit(self, X, y, sample_weight=None):
        data = (X,) if self.target is None else (X, y)
        return cm.solve(self.build(*data, weights=sample_weight)).model


METHODS = {
    "least_squares": Formulation(cm.least_squares, Y),
    "ridge": Formulation(cm.ridge, Y, lam=1),
    "lasso": Formulation(cm.lasso, Y, lam=1),
    "elastic_net": Formulation(cm.elastic_net, Y, l1=1, l2=1),
    "least_absolute": Formulation(cm.least_absolute, Y),
    "quantile": Formulation(cm.quantile, Y, tau=0.3),
    "huber": Formulation(cm.huber, Y, delta=3),
    "kernel_ridge": Formulation(cm.kernel_ridge, Y, kernel=KERNEL),
    "slack_lp": Formulation(cm.slack_lp, LABELS),
    "norm_svm": Formulation(cm.norm_svm, LABELS, gamma=1),
    "hard_margin_svm": Formulation(cm.hard_margin_svm, LABELS),
    "soft_margin_svm": Formulation(cm.soft_margin_svm, LABELS),
    "kernel_svm": Formulation(cm.kernel_svm, LABELS, kernel=KERNEL),
    "logistic": Formulation(cm.logistic, LABELS, l2=1),
    "fisher": Formulation(cm.fisher, LABELS),
    "pca": Formulation(cm.pca, None),
}
_ARGUMENTS = {
    "ConvexClassifier": {"formulation": cm.soft_margin_svm},
    "ConvexRegressor": {"formulation": cm.least_squares},
    "KMeans": {"n_clusters": 2, "n_init": 1, "random_state": 0},
    "PCA": {"n_components": 2},
    "PathCV": {"estimator": es.Ridge(), "cv": 2, "values": [1, 10]},
    "RBFFeatures": {"centers": 2},
}
METHODS |= {name: getattr(es, name)(**_ARGUMENTS.get(name, {})) for name in es.__all__}


def target(name):
    method = METHODS[name]
    if isinstance(method, Formulation):
        return method.target
    return LABELS if is_classifier(method) else Y if is_regressor(method) else None


SUPERVISED = [name for name in METHODS if target(name) is not None]
CLASSIFIERS = [name for name in METHODS if target(name) is LABELS]
WEIGHTED = [name for name in METHODS if has_fit_parameter(METHODS[name], "sample_weight")]


def fit(name, X=X, y=None, **more):
    return clone(METHODS[name], safe=False).fit(X, target(name) if y is None else y, **more)


def output(model, X):
    ways = ("decision_function", "transform", "predict")
    return next(getattr(model, way) for way in ways if hasattr(model, way))(X)


@cache
def clean(name, weighted=False):
    return output(fit(name, **{"sample_weight": WEIGHTS} if weighted else {}), X)


def same(found, wanted, form):
    assert_allclose(found, wanted, rtol=0, atol=1e-6 * np.abs(wanted).max(), err_msg=form)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def decimals(values):
    return np.frompyfunc(Decimal, 1, 1)(values)


def repeated_entries(values):
    """Each entry stored as two halves."""
    A = sp.csr_array(values / 2)
    return sp.csr_array((A.data.repeat(2), A.indices.repeat(2), 2 * A.indptr), A.shape)


ARRAYS = {
    "list": np.ndarray.tolist,
    "tuple": lambda a: tuple(a.tolist()),
    "int8": np.int8,
    "float16": np.float16,
    "float32": np.float32,
    "longdouble": np.longdouble,
    "big-endian": lambda a: a.astype(">f8"),
    "object": lambda a: a.astype(object),
    "Decimal": lambda a: decimals(a.astype(float)),
    "read-only": read_only,
    "strided": lambda a: a.repeat(2, axis=0)[::2],
    "backwards": lambda a: a[::-1].copy()[::-1],
    "masked": lambda a: np.ma.array(a, mask=False),
}
TABLES = ARRAYS | {
    "Fortran": np.asfortranarray,
    "matrix": np.asmatrix,
    "pandas": frame,
    "unnamed": pd.DataFrame,
    "numbered": lambda a: pd.DataFrame(a, columns=[2020, 2010, 2000]),
    "mixed names": lambda a: pd.DataFrame(a, columns=["age", 1, 2.5]),
    "two levels": lambda a: pd.DataFrame(a, columns=pd.MultiIndex.from_product([["x"], NAMES])),
    "boolean": lambda a: frame(a).astype({"male": bool}),
    "nullable": lambda a: frame(a).astype({"age": "Int64", "dose": "Float32", "male": "boolean"}),
    "object columns": lambda a: frame(a).astype({"male": bool}).astype(object),
    "Decimal columns": lambda a: frame(decimals(a)),
    "sparse columns": lambda a: frame(a).astype(pd.SparseDtype(float, 0)),
    "arrow columns": lambda a: (
        frame(a).astype({"male": bool}).convert_dtypes(dtype_backend="pyarrow")
    ),
    "arrow table": lambda a: pa.table(dict(zip(NAMES, a.T, strict=True))),
    "polars": lambda a: pl.DataFrame(a, NAMES),
    "polars types": lambda a: pl.DataFrame(a, NAMES).cast(
        {"age": pl.UInt8, "dose": pl.Decimal(9, 2), "male": pl.Boolean}
    ),
    "repeated entries": repeated_entries,
    "sparse int8": lambda a: sp.csr_array(np.int8(a)),
}
for _format in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil"):
    TABLES |= {kind: getattr(sp, kind) for kind in (f"{_format}_array", f"{_format}_matrix")}
VECTORS = ARRAYS | {
    "column": lambda a: a[:, None],
    "matrix": lambda a: np.asmatrix(a).T,
    "Series": pd.Series,
    "nullable": lambda a: pd.Series(a, dtype="Int64"),
    "arrow": lambda a: pd.Series(a, dtype="double[pyarrow]"),
    "arrow array": pa.array,
    "one-column frame": lambda a: pd.DataFrame({"y": a}),
    "polars": pl.Series,
    "polars frame": lambda a: pl.DataFrame({"y": a}),
}


def contents(data):
    """Enough of the caller's data to show any change."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.to_csv(), str(data.dtypes)
    return pickle.dumps(data)


@pytest.mark.parametrize("form", TABLES)
def test_forms_of_X(form):
    data = TABLES[form](X)
    before = contents(data)
    for name in METHODS:
        same(output(fit(name, data), data), clean(name), name)
    assert contents(data) == before


@pytest.mark.parametrize("form", TABLES)
def test_forms_without_a_model(form):
    data = TABLES[form](X)
    same(dense(cm.features.polynomial(data, 3)), cm.features.polynomial(X, 3), form)
    same(cm.features.rbf(data, data, 30), cm.features.rbf(X, X, 30), form)
    same(cm.solve(cm.projection(Y, data))["c"], np.linalg.lstsq(X, Y)[0], form)
    same(cm.solve(cm.least_norm(data, X @ [1, 2, 3]))["x"], [1, 2, 3], form)
    same(
        cm.kmeans_relaxation(data).constants()[1].value,
        cm.kmeans_relaxation(X).constants()[1].value,
        form,
    )


def test_memory_mapped(tmp_path):
    np.save(tmp_path / "X.npy", X)
    data = np.load(tmp_path / "X.npy", mmap_mode="r")
    for name in METHODS:
        same(output(fit(name, data), data), clean(name), name)


@pytest.mark.parametrize("name", METHODS)
def test_a_model_shares_no_memory_with_the_caller(name):
    data, y = X.copy(), np.array(Y if target(name) is None else target(name))
    model = fit(name, data, y)
    data[:], y[:] = 0, 0
    same(output(model, X), clean(name), name)


@pytest.mark.parametrize("form", VECTORS)
def test_forms_of_y_and_weights(form):
    for name in SUPERVISED:
        y = VECTORS[form](target(name))
        before = contents(y)
        same(np.ravel(output(fit(name, X, y), X)).astype(float), clean(name), name)
        assert contents(y) == before
    weights = VECTORS[form](WEIGHTS)
    before = contents(weights)
    for name in WEIGHTED:
        same(output(fit(name, sample_weight=weights), X), clean(name, True), name)
    assert contents(weights) == before


WORDS = np.array(["no", "yes"])[LABELS].tolist()
LABEL_FORMS = {
    "text": WORDS,
    "bool": LABELS > 0,
    "boolean": pd.Series(LABELS, dtype="boolean"),
    "string": pd.Series(WORDS, dtype="string"),
    "arrow": pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
    "categorical": pd.Series(pd.Categorical(WORDS, ["yes", "maybe", "no"])),
    "bare categorical": pd.Categorical(WORDS),
    "categorical frame": pd.DataFrame({"y": pd.Categorical(WORDS)}),
    "polars": pl.Series(WORDS, dtype=pl.Categorical),
    "enum": pl.Series(WORDS, dtype=pl.Enum(["yes", "no"])),
    "large integers": LABELS + 2**60,
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_forms_of_labels(form):
    y = LABEL_FORMS[form]
    classes = np.unique(np.asarray(y))
    for name in CLASSIFIERS:
        assert list(fit(name, X, y).predict(X)) == list(classes[fit(name).predict(X)]), name


def holed(values, hole, **options):
    return pd.Series([*values[:5], hole, *values[6:]], **options)


_HOLE = np.arange(16) == 5
_DAYS = pd.date_range("2024-01-01", periods=16)
BAD_TABLES = {
    "text": (frame().assign(dose="high"), "'dose'"),
    "one word": (frame().assign(dose=holed(X[:, 1], "n/a")), "'dose'.*row 5"),
    "categorical": (frame().astype({"dose": "category"}), "'dose'"),
    "dates": (frame().assign(dose=_DAYS), "'dose'"),
    "zoned dates": (frame().assign(dose=_DAYS.tz_localize("UTC")), "'dose'"),
    "durations": (frame().assign(dose=_DAYS - _DAYS[0]), "'dose'"),
    "NaN": (frame().assign(dose=holed(X[:, 1], np.nan)), "'dose', row 5"),
    "inf": (frame().assign(dose=holed(X[:, 1], np.inf)), "infinite.*'dose', row 5"),
    "object inf": (frame().assign(dose=holed(X[:, 1], np.inf, dtype=object)), "inf.*'dose', row 5"),
    "NA": (frame().assign(male=holed(X[:, 2], None, dtype="boolean")), "'male', row 5"),
    "arrow null": (
        frame().assign(dose=holed(X[:, 1], None, dtype="int64[pyarrow]")),
        "'dose', row 5",
    ),
    "polars null": (pl.from_pandas(frame().assign(dose=holed(X[:, 1], None))), "'dose', row 5"),
    "polars date": (pl.from_pandas(frame().assign(dose=_DAYS.date)), "'dose'"),
    "polars text": (pl.from_pandas(frame().assign(dose="1")), "'dose'"),
    "arrow table": (pa.table(frame().assign(dose="high")), "'dose'"),
    "masked": (np.ma.array(X, mask=np.outer(_HOLE, [0, 1, 0])), "column 1, row 5"),
    "None": (np.where(np.outer(_HOLE, [0, 1, 0]), None, X).tolist(), "column 1, row 5"),
    "word in a list": ([*X[:5].tolist(), [1, "n/a", 1], *X[6:].tolist()], "row 5, column 1"),
    "short row": ([*X[:5].tolist(), [1, 1], *X[6:].tolist()], "[Rr]ow 5"),
    "sparse NaN": (
        sp.lil_array(np.where(np.outer(_HOLE, [0, 1, 0]), np.nan, X)),
        "column 1, row 5",
    ),
}


@pytest.mark.parametrize("form", BAD_TABLES)
def test_faults_in_X_are_named(form):
    data, named = BAD_TABLES[form]
    for name in METHODS:
        model = fit(name, frame() if hasattr(data, "columns") else X)
        for use in (partial(fit, name), partial(output, model)):
            with pytest.raises(ValueError, match=named):
                use(data)
    for use in (partial(cm.features.polynomial, degree=2), partial(cm.features.rbf, centers=X)):
        with pytest.raises(ValueError, match=named):
            use(data)


HOLES = {
    "NaN": lambda a: holed(a, np.nan),
    "None": lambda a: [*a[:5], None, *a[6:]],
    "NA": lambda a: holed(a, None, dtype="Int64"),
    "masked": lambda a: np.ma.array(a, mask=_HOLE),
    "masked objects": lambda a: np.ma.array(a.astype(object), mask=_HOLE),
    "Decimal": lambda a: holed(decimals(a.astype(float)), Decimal("NaN")),
    "polars": lambda a: pl.from_pandas(holed(a, None)),
}


@pytest.mark.parametrize("form", HOLES)
def test_missing_targets_and_weights_are_named(form):
    for name in SUPERVISED:
        with pytest.raises(ValueError, match=r"y has a missing.*row 5"):
            fit(name, X, HOLES[form](target(name)))
    for name in WEIGHTED:
        with pytest.raises(ValueError, match=r"weights has a missing.*row 5"):
            fit(name, sample_weight=HOLES[form](WEIGHTS))


BAD_LABELS = {
    "case": holed(WORDS, "Yes"),
    "space": holed(WORDS, "no "),
    "full stop": holed(WORDS, "yes."),
    "full width": holed(WORDS, "ｎｏ"),
    "NaN among text": [*WORDS[:5], np.nan, *WORDS[6:]],
    "string": holed(WORDS, None, dtype="string"),
    "categorical": holed(WORDS, None, dtype="category"),
    "polars": pl.Series([*WORDS[:5], None, *WORDS[6:]]),
    "mixed": [*WORDS[:5], 1, *WORDS[6:]],
    "mixed column": [[label] for label in [*WORDS[:5], 1, *WORDS[6:]]],
}


@pytest.mark.parametrize("form", BAD_LABELS)
def test_bad_labels_are_named(form):
    for name in CLASSIFIERS:
        with pytest.raises(ValueError, match="row 5"):
            fit(name, X, BAD_LABELS[form])


@pytest.mark.parametrize("index", [np.roll(range(1, 17), 1), range(2, 18), [*range(1, 16), 99]])
def test_indexes_that_disagree(index):
    rows = frame().set_axis(range(1, 17))
    for name in SUPERVISED:
        for y in (pd.Series(target(name), index), pd.DataFrame(target(name), index)):
            with pytest.raises(ValueError, match=r"indexes of X and y.*row \d"):
                fit(name, rows, y)
    for name in WEIGHTED:
        with pytest.raises(ValueError, match=r"indexes of X and weights.*row \d"):
            fit(name, rows, sample_weight=pd.Series(WEIGHTS, index))


@pytest.mark.parametrize("columns", [NAMES, [0, 1, 2], [2020, 2010, 2000], ["age", 1, 2.5]])
def test_columns_are_never_taken_in_the_wrong_order(columns):
    data = pd.DataFrame(X, columns=columns)
    for name, method in METHODS.items():
        model = fit(name, data)
        if isinstance(method, Formulation):
            same(output(model, data.iloc[:, ::-1]), clean(name), name)
        else:
            with pytest.raises(ValueError, match=f"order.*{columns[0]}.*{columns[2]}"):
                output(model, data.iloc[:, ::-1])


def test_a_file_read_with_the_wrong_separator_leaves_no_columns():
    data = pd.DataFrame({"age;y": ["34;1", "51;2"]})
    with pytest.raises(ValueError, match=r"no columns.*\(2, 0\)"):
        cm.least_squares(data.iloc[:, :-1], data.iloc[:, -1])
