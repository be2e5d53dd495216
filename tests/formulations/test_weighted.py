"""Weights and factors enter a finished objective as the documentation says."""

import cvxpy as cp
import numpy as np
import pytest
from catalogue import LABELS, WEIGHTS, X, Y

import convexml as cm
from convexml.formulations.parts import targets, weighted


@pytest.mark.parametrize("width", [1, 3])
def test_factors_multiply_the_squares_within_a_norm(width):
    """With one feature, cvxpy writes the 2-norm as norm1."""
    table, factors = X[:, :width], np.full(width, 4.0)
    svm = cm.norm_svm(table, LABELS, factors=factors)
    ridge = cm.ridge(table, Y, radius=0, factors=factors)
    svm["w"].value = ridge["w"].value = np.ones(width)
    svm["u"].value = np.zeros(len(Y))
    assert svm.objective.value == pytest.approx(2 * width**0.5)
    assert ridge.constraints[0].violation() == pytest.approx(2 * width**0.5)


def test_a_sum_of_parameters_is_not_taken_for_a_loss():
    lam = cp.sum(cp.Parameter(len(Y), nonneg=True, value=np.ones(len(Y))))
    problem = cm.lasso(X, Y, lam, weights=2 * WEIGHTS, intercept=False)
    problem["w"].value = w = np.ones(X.shape[1])
    expected = 2 * WEIGHTS @ (X @ w - Y) ** 2 + len(Y) * w.sum()
    assert problem.objective.value == pytest.approx(expected)


def test_a_loss_that_cannot_take_weights_is_refused():
    loss = cp.norm1(X @ cp.Variable(X.shape[1]) - Y)
    with pytest.raises(NotImplementedError, match="sum_squares"):
        weighted(loss, targets(X, Y, False, WEIGHTS))
