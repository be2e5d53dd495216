"""What the plots draw, read back from their axes."""

import subprocess
import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import convexml as cm
from convexml.plot.plane import Plane

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2)) + np.repeat([[0, 0], [2, 2]], 15, axis=0)
FRAME, LABELS = pd.DataFrame(X, columns=["$\\nope_$", "_b"]), np.repeat(["_no", "yes"], 15)
Y = X @ [2, -1] + 5 + RNG.normal(size=30)


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def drawn(ax):
    ax.figure.canvas.draw()
    return {a.get_label().strip(): a for a in [*ax.lines, *ax.collections, *ax.patches]}


def test_plot_loads_on_first_use():
    code = "import sys, convexml; assert 'matplotlib' not in sys.modules; convexml.plot.fit"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_fit_draws_the_least_squares_line_on_the_given_axes():
    _, ax = plt.subplots()
    _, _, scores = cm.linear(X[:, 0])
    assert cm.plot.fit(cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(scores - Y)))), ax=ax) is ax
    x, y = drawn(ax)["fit"].get_data()
    assert y == pytest.approx(np.polyval(np.polyfit(X[:, 0], Y, 1), x))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_support_vectors_are_scikit_learns(kernel):
    theirs = SVC(kernel=kernel, gamma=1, tol=1e-9).fit(FRAME, LABELS)
    ours = cm.solve((cm.soft_margin_svm if kernel == "linear" else cm.kernel_svm)(FRAME, LABELS))
    for ax in (cm.plot.boundary(ours), cm.plot.boundary(theirs, FRAME, LABELS)):
        found = drawn(ax)
        ringed = found["support vector"].get_offsets().tolist()
        assert sorted(ringed) == sorted(theirs.support_vectors_.tolist())
        assert np.array_equal(found["_no"].get_offsets(), X[:15])
        assert "_no" in [label.get_text().strip() for label in ax.get_legend().get_texts()]


def test_slacks_end_on_the_margin():
    result = cm.solve(cm.soft_margin_svm(X, LABELS))
    ends = np.array(drawn(cm.plot.boundary(result))["slack"].get_segments())[:, 1]
    assert np.abs(result.model.decision_function(ends)) == pytest.approx(1)
    assert len(ends) == (result["u"] > 1e-3).sum()


def test_several_classes():
    y = np.arange(30) // 10
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    for ax in (cm.plot.boundary(model, X, y), cm.plot.boundary(cm.solve(cm.logistic(X, y, l2=1)))):
        assert np.array_equal(drawn(ax)["2"].get_offsets(), X[20:])


def test_path_convergence_and_comparison():
    problem = cm.ridge(FRAME, Y, lam=1)
    path = cm.path(problem, lam=[100, 10, 0, 1])
    assert drawn(cm.plot.path(path))["_b"].get_ydata()[-1] == path[0]["w"][1]
    table = cm.compare(problem, ["direct", "gradient_descent"])
    errors = drawn(cm.plot.convergence(table))["gradient_descent"].get_ydata()
    assert errors[0] == pytest.approx(table[1].history[0].value / table[0].value - 1)
    assert drawn(cm.plot.comparison(table))["direct"].get_xdata() == [table[0].seconds]


def test_contours_put_the_rest_at_their_best():
    result, w = cm.solve(cm.least_squares(FRAME, Y), "gradient_descent"), np.array([0.5, 3])
    assert Plane(result, None).objective(w) == pytest.approx(30 * np.var(X @ w - Y))
    assert (drawn(cm.plot.contours(result))["iterates"].get_xydata() == result.iterates["w"]).all()
    (excess,) = Plane(cm.solve(cm.hard_margin_svm([[0, 0], [1, 0]], [0, 1])), None).inequalities
    assert excess(np.array([2.1, 7])) < 0 < excess(np.array([1.9, 7]))


def test_projections():
    ours = drawn(cm.plot.projection(cm.solve(cm.pca(X, k=2)), X))["data"].get_offsets()
    assert np.abs(ours.data) == pytest.approx(np.abs(PCA().fit_transform(X)), abs=1e-6)
    assert "threshold" in drawn(cm.plot.projection(cm.solve(cm.fisher(X, LABELS)), X, LABELS))


def test_wrong_input_is_explained():
    wide = cm.solve(cm.logistic(np.c_[X, Y], LABELS, l2=1))
    for plot, given, message in [
        (cm.plot.boundary, wide, "2 features, but it has 3"),
        (cm.plot.contours, wide, "size 2"),
        (cm.plot.fit, wide, "use boundary"),
        (cm.plot.boundary, wide.model, "Pass X and y"),
        (cm.plot.convergence, cm.solve(cm.least_squares(X, Y)), "history"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(given)
