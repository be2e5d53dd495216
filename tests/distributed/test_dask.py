"""Fits on Dask partitions, against the same fits in memory."""

import os
import pickle
import subprocess
import sys

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier

import convexml as cm
from convexml import estimators as es
from convexml.distributed import partitions
from convexml.distributed.condensed import condensed

N = 20_000
RULES = {"bounds": {0: (None, 0.4)}, "increasing": [[1, 2]]}
SUM = {"constraints": lambda p: [cp.sum(p["w"]) == 1]}
MAIN = [
    es.LinearRegression(**RULES),
    es.Ridge(alpha=500, **SUM),
    es.Lasso(alpha=0.1, **RULES),
    es.ElasticNet(alpha=0.1, positive=True),
    es.FisherDiscriminant(**RULES),
    es.LogisticRegression(**RULES),
    es.SVC(kernel="linear", **RULES),
    es.QuantileRegressor(quantile=0.8, alpha=0.01, **RULES),
]
LOSSES = [
    es.LinearRegression(),
    es.LogisticRegression(C=np.inf),
    es.SVC(kernel="linear"),
    es.QuantileRegressor(alpha=0),
]


def named(estimator):
    return type(estimator).__name__


def make(estimator, classes=2, n=N):
    """Rows that are sorted by target, so that most partitions hold one class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4)) * [1, 2, 0.5, 1] + [0, 1, 0, -3]
    y = X @ [1, 0.5, -1, 0.02] + rng.logistic(size=n)
    X, y = X[np.argsort(y)], np.sort(y)
    return X, np.digitize(y, [1, -1][: classes - 1][::-1]) if is_classifier(estimator) else y


def chunked(*arrays, rows=3000):
    return [da.from_array(each, chunks=(rows, *each.shape[1:])) for each in arrays]


def agree(estimator, held, lazy=None, passes=12):
    ours = clone(estimator).fit(*(lazy or chunked(*held)))
    theirs = clone(estimator).fit(*held)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6, atol=1e-6)
    assert ours.summary().value == pytest.approx(theirs.summary().value, rel=1e-6)
    assert ours.certificate_.ok and ours.n_passes_ <= passes
    return ours, theirs


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Even with no dashboard the scheduler serves HTTP, on a fixed port unless it is told otherwise.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, scheduler_kwargs=scheduler, **settings) as found:
        yield found


@pytest.fixture
def client(cluster):
    with Client(cluster) as found:
        yield found


@pytest.mark.parametrize("estimator", MAIN, ids=named)
def test_a_cluster_gives_the_fit_in_memory(client, estimator):
    ours, theirs = agree(estimator, make(estimator))
    assert [b.name for b in ours.summary().binding] == [b.name for b in theirs.summary().binding]
    for found, wanted in zip(ours.summary().binding, theirs.summary().binding, strict=True):
        assert found.prices == pytest.approx(wanted.prices, rel=1e-4)


def test_a_cluster_gives_the_principal_axes(client):
    X, _ = make(es.Ridge())
    ours, theirs = es.PCA(2).fit(*chunked(X)), es.PCA(2).fit(X)
    for name in ("components_", "explained_variance_", "mean_", "noise_variance_", "n_samples_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_allclose(ours.transform(*chunked(X)), theirs.transform(X), atol=1e-9)
    assert ours.n_passes_ == 1


def test_killing_a_worker_leaves_the_answer_unchanged(client, tmp_path):
    estimator, ours = es.LogisticRegression(**RULES), os.getpid()
    X, y = chunked(*make(estimator))
    calm = clone(estimator).fit(X, y)

    def die_at_the_second_reading(block, block_id=None):
        if block_id[0] == 4 and os.getpid() != ours:
            with open(tmp_path / "readings", "a") as file:
                file.write(".")
            if (tmp_path / "readings").read_text() == "..":
                (tmp_path / "died").touch()
                os._exit(1)
        return block

    shaken = clone(estimator).fit(X.map_blocks(die_at_the_second_reading, meta=X._meta), y)
    assert (tmp_path / "died").exists()
    np.testing.assert_allclose(shaken.coef_, calm.coef_, rtol=1e-12)
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    "estimator",
    [
        es.LogisticRegression(l1_ratio=1, C=0.003),
        es.LogisticRegression(C=np.inf, class_weight="balanced"),
        es.LogisticRegression(fit_intercept=False, **SUM),
        es.SVC(kernel="linear", class_weight={0: 3}),
        es.FisherDiscriminant(class_weight="balanced"),
    ],
    ids=named,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_classes_and_weights(estimator, classes):
    X, y = make(estimator, classes)
    s = np.random.default_rng(1).uniform(size=N) * (np.arange(N) // 3000 != 1)
    agree(estimator, (X, y, s), passes=12 * classes)


@pytest.mark.parametrize("estimator", LOSSES, ids=named)
def test_unknown_empty_and_unequal_chunks(estimator):
    X, y = make(estimator)
    s, keep = 1.0 + np.arange(N) % 3, (np.arange(N) // 3000 != 2) & (X[:, 0] < 2)
    lazy = [
        da.from_array(X, chunks=(3000, 2))[da.from_array(keep, chunks=3000)],
        da.from_array(y, chunks=2900)[da.from_array(keep, chunks=2900)],
        s[keep] if is_classifier(estimator) else da.from_array(s, 2950)[da.from_array(keep, 2950)],
    ]
    ours, theirs = agree(estimator, (X[keep], y[keep], s[keep]), lazy)
    np.testing.assert_allclose(ours.predict(lazy[0]).compute(), theirs.predict(X[keep]), atol=1e-6)
    assert ours.score(*lazy) == pytest.approx(theirs.score(X[keep], y[keep], s[keep]))


@pytest.mark.parametrize("estimator", LOSSES, ids=named)
def test_rare_columns_and_large_offsets(estimator):
    X, y = make(estimator)
    rare = np.isin(np.arange(N), [5, 7000, 9000, 19_000, 19_500])
    agree(estimator, (np.column_stack([X + np.array([1e6, 0, 0, 0]), rare]), y))


@pytest.mark.parametrize("estimator", LOSSES[1:3], ids=named)
def test_a_rare_class(estimator):
    X, _ = make(estimator)
    y = 1 * np.isin(np.arange(N), np.arange(N - 300, N, 25))
    agree(clone(estimator).set_params(class_weight="balanced"), (X, y))


@pytest.mark.parametrize("estimator", LOSSES, ids=named)
def test_fewer_rows_than_a_sample(estimator):
    X, y = make(estimator, n=41)
    agree(estimator, (X, y), chunked(X, y, rows=3), passes=1)


def test_many_rows_on_their_breakpoint():
    X, y = make(es.Ridge())
    agree(es.QuantileRegressor(), (X, y.round()))
    agree(es.QuantileRegressor(alpha=0, quantile=0.1), (X, np.maximum(y, 3)), passes=20)


@pytest.mark.parametrize("estimator", [es.Ridge(), es.QuantileRegressor(alpha=0)], ids=named)
def test_several_outputs(estimator):
    X, y = make(estimator)
    agree(estimator, (X, np.column_stack([y, y**2])), passes=24)


def test_least_squares_keeps_its_standard_errors_and_rank():
    X, y = make(es.Ridge())
    ours, theirs = agree(es.LinearRegression(), (X, y), passes=1)
    assert ours.summary().standard_errors == pytest.approx(theirs.summary().standard_errors)
    assert ours.summary().degrees_of_freedom == N - 5
    ours, _ = agree(es.LinearRegression(), (X, y, np.full(N, 0.3)))
    assert "whole numbers" in ours.summary().reason
    ours, _ = agree(es.LinearRegression(), (np.column_stack([X, X[:, 0], np.ones(N)]), y))
    assert ours.rank_ == 4


def test_separation_is_that_of_the_whole():
    X, _ = make(es.Ridge())
    y, plain = 1 * (X[:, 0] > 0), es.LogisticRegression(C=np.inf)
    with pytest.raises(cm.UnboundedError, match="separa"):
        plain.fit(*chunked(X, y))
    agree(es.SVC(kernel="linear", C=np.inf), (X, y))
    y[np.argmin(np.abs(X[:, 0] - 0.3))] = 0
    agree(plain, (X, y), passes=25)
    with pytest.raises(cm.InfeasibleError):
        es.SVC(kernel="linear", C=np.inf).fit(*chunked(X, y))


@pytest.mark.parametrize("estimator", [*LOSSES[1:3], es.FisherDiscriminant()], ids=named)
def test_frames_with_names_and_text_labels(estimator):
    X, y = make(estimator)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=np.array(["no", "yes"])[y])
    lazy, names = dd.from_pandas(frame, npartitions=5), list("abcd")
    estimator = clone(estimator).set_params(bounds={"a": (None, 0.2)})
    ours, theirs = agree(estimator, (frame[names], frame.y), (lazy[names], lazy.y))
    assert list(ours.feature_names_in_) == names and list(ours.classes_) == ["no", "yes"]
    ours = pickle.loads(pickle.dumps(ours))
    assert (ours.predict(lazy[names]).compute() == theirs.predict(frame[names])).all()
    for name in {"decision_function", "predict_proba", "transform"} & set(dir(ours)):
        if hasattr(ours, name):
            found, wanted = getattr(ours, name)(lazy[names]), getattr(theirs, name)(frame[names])
            np.testing.assert_allclose(found.compute(), wanted, atol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(lazy[list("abc")])


def test_bad_data_is_named():
    X, y = make(es.Ridge())
    with pytest.raises(ValueError, match="different lengths"):
        es.Ridge().fit(*chunked(X, y[1:]))
    with pytest.raises(ValueError, match="continuous"):
        es.LogisticRegression().fit(*chunked(X, y))
    with pytest.raises(ValueError, match="only one class"):
        es.LogisticRegression().fit(*chunked(X, 0 * y))
    with pytest.raises(ValueError, match="Every weight is zero"):
        es.Ridge().fit(*chunked(X, y, 0 * y))
    X[6007, 2] = np.nan
    with pytest.raises(ValueError, match=r"partition 2: .*NaN.* column 2, row 7"):
        es.Ridge().fit(*chunked(X, y))


@pytest.mark.parametrize(
    "call",
    [
        es.SVC().fit,
        es.KernelRidge().fit,
        es.KNeighborsClassifier().fit,
        es.KMeans().fit,
        es.Perceptron().fit,
        es.RBFFeatures().fit,
        es.PathCV(es.Lasso()).fit,
        es.ConvexRegressor(cm.huber).fit,
        es.Ridge().formulate,
        cm.lasso,
        cm.projection,
        lambda X, y: cm.pca(X, k=1),
        lambda X, y: cm.features.polynomial(X, 2),
        lambda X, y: cm.ridge(np.eye(9), y),
        lambda X, y: es.Ridge().fit(np.eye(9), y),
    ],
)
def test_what_cannot_run_distributed_says_so_and_computes_nothing(call):
    with (
        dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was gathered.")),
        pytest.raises(ValueError, match="cannot run distributed"),
    ):
        call(da.ones((9, 2)), da.ones(9))


def test_predictions_are_lazy_and_outlast_a_later_fit():
    X, y = make(es.Ridge())
    model = es.Ridge().fit(X, y)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was computed.")):
        lazy, wanted = model.predict(*chunked(X)), model.predict(X)
    model.fit(X, -y)
    np.testing.assert_allclose(lazy.compute(), wanted)


def test_passes_are_counted_truly_and_shown(monkeypatch, capsys):
    monkeypatch.setattr(partitions, "_SECONDS_BEFORE_THE_BAR", 0)
    (X, y), readings = chunked(*make(es.SVC())), []
    X = X.map_blocks(lambda block: readings.append(1) or block, meta=X._meta)
    model = es.SVC(kernel="linear").fit(X, y)
    assert len(readings) == model.n_passes_ * X.npartitions
    assert f"Pass {model.n_passes_}" in capsys.readouterr().err


@given(st.integers(1, 30), st.integers(1, 4), st.sampled_from([0, 1e6]), st.booleans())
def test_condensed_rows_keep_their_moments(n, d, offset, whole):
    rng = np.random.default_rng(n)
    X, s = rng.normal(size=(n, d)) + offset, rng.integers(1, 5, n) * (1.0 if whole else 0.37)
    few, q = condensed(X, s)
    assert len(few) <= d + 1 and q.sum() == pytest.approx(s.sum())
    np.testing.assert_allclose(q @ (few - offset), s @ (X - offset), atol=1e-7)
    wanted = np.cov(X.T, aweights=s, ddof=0)
    np.testing.assert_allclose(np.cov(few.T, aweights=q, ddof=0), wanted, atol=1e-8)


def test_a_fit_in_memory_does_not_import_dask():
    code = "import sys, convexml.estimators as e; e.Ridge().fit([[0], [1]], [0, 1]).predict([[2]])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'dask' not in sys.modules"], check=True)


def test_outliers_and_an_offset_hide_no_row_that_changed_sides():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(20_000, 3))
    y = X @ [1, 2, 3] + rng.normal(size=len(X))
    y[[5, 9000, 17_000]] = 1e3
    clean = es.QuantileRegressor(alpha=0).fit(X, y)
    y[[5, 9000, 17_000]] = 1e13
    found = es.QuantileRegressor(alpha=0).fit(
        da.from_array(X, (7000, 3)), da.from_array(y + 1e6, 7000)
    )
    assert found.coef_ == pytest.approx(clean.coef_, rel=1e-7)
