"""The perceptron against the rule run by hand, and against scikit-learn's."""

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from convexml.estimators import Perceptron


def test_it_does_not_stop_on_a_plateau():
    X = np.arange(6.0, 14)[:, None]
    fitted = Perceptron().fit(X, [-1] * 5 + [1] * 3)
    assert (fitted.coef_.item(), fitted.intercept_.item(), fitted.n_iter_) == (7, -72, 123)
    assert fitted.finished_by_ == ["rule"]
    assert fitted.steps_[0][[0, 1, -1]].tolist() == [[0, 0], [-6, -1], [7, -72]]
    assert len(fitted.steps_[0]) == 1 + fitted.mistakes_[0].sum()
    assert fitted.distance(X) == pytest.approx(X[:, 0] - 72 / 7)


@pytest.mark.parametrize("n", [90, 9000])
def test_it_agrees_with_scikit_learn(n):
    y = np.arange(n) % 3
    X = np.random.default_rng(0).normal(size=(n, 3)) + 9 * np.eye(3)[y] + 3
    options = {"eta0": 0.5, "class_weight": {0: 2, 2: 0.5}}
    ours = Perceptron(**options).fit(X, y)
    theirs = linear_model.Perceptron(**options, shuffle=False, tol=None, max_iter=ours.n_iter_)
    assert ours.coef_ == pytest.approx(theirs.fit(X, y).coef_)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)


@pytest.mark.parametrize(
    ("gap", "offset", "scale"),
    [(1e-4, 0, 1), (1e-7, 0, 1), (1e-10, 0, 1), (1e-13, 0, 1), (0.1, 1e9, 1), (0.1, 5, 1e-8)],
)
@pytest.mark.parametrize("d", [1, 3])
def test_a_thin_margin_is_still_separated(gap, offset, scale, d):
    rng = np.random.default_rng(1)
    X, t = rng.normal(size=(40, d)), np.tile([1, -1], 20)
    X[:, 0] = 1 + t * (gap + np.abs(X[:, 0]) * (np.arange(40) >= 20))
    X = (X @ np.linalg.qr(rng.normal(size=(d, d))).Q + offset) * scale
    fitted = Perceptron(max_iter=30).fit(X, t)
    assert fitted.separable_
    assert fitted.finished_by_ == ["linear program"]
    assert fitted.score(X, t) == 1


def test_overlap_is_reported_with_the_best_iterate():
    X, y = np.arange(-5.0, 6)[:, None], [0, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    with pytest.warns(ConvergenceWarning, match="not linearly separable"):
        fitted = Perceptron().fit(X, y)
    assert not fitted.separable_
    assert fitted.score(X, y) == 10 / 11
