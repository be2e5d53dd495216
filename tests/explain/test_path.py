"""A path gives what separate solves give."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

import convexml as cm

X, Y = load_diabetes(return_X_y=True)


def test_lasso_path_agrees_with_scikit_learn():
    problem, lams = cm.lasso(X, Y, lam=7), [100, 1000, 10]
    path = cm.path(problem, lam=lams)
    assert (path.parameter, list(path.values), problem["lam"].value) == ("lam", lams, 7)
    for lam, w in zip(lams, path["w"], strict=True):
        theirs = Lasso(lam / (2 * len(Y)), tol=1e-13, max_iter=10**5).fit(X, Y)
        assert w == pytest.approx(theirs.coef_, abs=1e-6)
    assert list(path[1:].values) == lams[1:] and path[-1]["lam"] == 10 and "1000" in str(path)


def test_each_solve_starts_from_the_last():
    first, again = cm.path(cm.logistic(X + 1e3, Y > 140, l2=1), l2=[0.01, 0.01], solver="newton")
    assert again.iterations == 1 < first.iterations


def test_the_parameter_is_restored_after_an_error():
    problem = cm.lasso(X, Y, radius=5)
    with pytest.raises(cm.InfeasibleError):
        cm.path(problem.subject_to(problem["w"] >= 1), radius=[100, 1])
    assert problem["radius"].value == 5


@pytest.mark.parametrize(
    "given", [{"lam": []}, {"lam": 1}, {"lam": [1, -1]}, {"lam": [np.nan]}, {"w": [1]}]
)
def test_bad_values_are_named(given):
    with pytest.raises(ValueError, match=f"^{next(iter(given))} "):
        cm.path(cm.ridge(X, Y, lam=1), **given)
