"""What the perceptron, neighbours, k-means, PCA and RBF features all promise."""

import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexml as cm
from convexml.estimators import (
    PCA,
    KMeans,
    KNeighborsClassifier,
    KNeighborsRegressor,
    Perceptron,
    RBFFeatures,
)

ESTIMATORS = [
    Perceptron(),
    KNeighborsClassifier(),
    KNeighborsRegressor(),
    KMeans(n_init=2, random_state=0),
    PCA(),
    RBFFeatures(),
]
CODES = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 2)) + np.array([[0, 0], [12, 0], [0, 12]])[CODES]
FRAME, LABELS = pd.DataFrame(X, columns=["a", "b"]), np.array(["x", "y", "z"])[CODES]


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("held", [FRAME, pl.from_pandas(FRAME), sp.coo_matrix(X), X.tolist()])
def test_any_container_gives_the_clean_result_and_pickles_plainly(estimator, held):
    y = CODES if is_regressor(estimator) else LABELS
    method = next(m for m in ("transform", "decision_function", "predict") if hasattr(estimator, m))
    expected = getattr(clone(estimator).fit(X, y), method)(X)
    stored = pickle.dumps(clone(estimator).fit(held, y))
    assert b"sklearn." not in stored
    assert stored.count(b"convexml.") == 1
    assert getattr(pickle.loads(stored), method)(held).ravel() == pytest.approx(expected.ravel())


def test_small_fits_do_not_load_numba():
    code = (
        "import sys; from convexml.estimators import *; X = [[0], [1], [5], [6]];"
        "Perceptron().fit(X, [0, 0, 1, 1]); KMeans(2).fit(X); assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_rbf_features_let_a_line_fit_a_curve():
    x = np.linspace(0, 6, 100)[:, None]
    model = make_pipeline(RBFFeatures(), LinearRegression()).fit(x, np.sin(x[:, 0]))
    assert model.score(x, np.sin(x[:, 0])) > 0.999
    given = RBFFeatures([0, 2, 4]).fit(x)
    assert given.transform(x) == pytest.approx(np.exp(-((x - [0, 2, 4]) ** 2) / 8))


@pytest.mark.parametrize("rows", [FRAME, X[:, :1], np.hstack([X, X**2]), sp.csr_array(X)])
def test_clusters_draws_every_row_and_centre(rows):
    ax = cm.plot.clusters(KMeans(3, random_state=0).fit(rows), rows, steps=True)
    *groups, centres = [np.asarray(c.get_offsets()) for c in ax.collections]
    assert sum(map(len, groups)) == 60
    assert centres == pytest.approx(np.array([group.mean(axis=0) for group in groups]))
    assert np.array([line.get_xydata()[-1] for line in ax.lines]) == pytest.approx(centres)


def test_elbow_starts_at_the_total_scatter_and_stays_above_its_bound():
    curve, bound = (line.get_ydata() for line in cm.plot.elbow(X[:12], [2, 1], bound=True).lines)
    assert curve[0] == pytest.approx(12 * X[:12].var(axis=0).sum())
    assert (bound <= curve).all()


def test_the_other_plots_take_these_estimators():
    for model, y in [
        (Perceptron(), LABELS),
        (Perceptron(), CODES > 1),
        (KNeighborsClassifier(), LABELS),
    ]:
        assert cm.plot.boundary(model.fit(FRAME, y), FRAME, y).get_xlabel() == "a"
    regressor = KNeighborsRegressor().fit(FRAME[["a"]], CODES)
    assert cm.plot.fit(regressor, FRAME[["a"]], CODES).get_xlabel() == "a"
    assert cm.plot.projection(PCA().fit(FRAME), FRAME, LABELS).get_xlabel() == "component 1"
