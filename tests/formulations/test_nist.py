"""Ill-conditioned least squares, against NIST's certified values and against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import convexml as cm
from convexml.estimators import LinearRegression, Ridge
from tests import nist


@pytest.mark.parametrize("route", nist.OURS)
@pytest.mark.parametrize("name", nist.NAMES)
def test_within_a_digit_of_the_ceiling(shared_data, name, route):
    case = nist.load(shared_data, name)
    assert case.digits(route(case)) >= case.ceiling - 1


def exact(X, y, s, lam):
    """(b, w) from the normal equations, by Gauss-Jordan elimination on fractions."""
    rational = np.frompyfunc(Fraction, 1, 1)
    A = rational(np.column_stack([np.ones(len(y)), X, y]))
    M = (A[:, :-1].T * rational(s)) @ A
    for j in range(1, len(M)):
        M[j, j] += Fraction(lam)
    for j in range(len(M)):
        pivot = M[j] / M[j, j]
        M -= np.outer(M[:, j], pivot)
        M[j] = pivot
    return M[:, -1].astype(float)


def powers(rng):
    return np.vander(rng.uniform(3, 9, 40), 9, increasing=True)[:, 1:]


def nearly_collinear(rng):
    return rng.normal(size=(40, 1)) + 1e-7 * rng.normal(size=(40, 4))


def timestamps(rng):
    return rng.normal(size=(40, 3)) * [100, 1e-6, 1e5] + [1.7e9, 1, 0]


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("lam", [0, 1e-9, 0.3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("design", [powers, nearly_collinear, timestamps])
def test_against_exact_arithmetic(design, weighted, lam, form):
    rng = np.random.default_rng(0)
    X = design(rng)
    y = X @ (1 / X.std(axis=0)) + rng.normal(size=len(X))
    s = rng.uniform(0.1, 5, len(X)) if weighted else np.ones(len(X))
    wanted, weights, X = exact(X, y, s, lam), s if weighted else None, form(X)
    problem = (
        cm.ridge(X, y, lam, weights=weights) if lam else cm.least_squares(X, y, weights=weights)
    )
    estimator = Ridge(lam) if lam else LinearRegression()
    for model in (cm.solve(problem).model, estimator.fit(X, y, weights).model_):
        assert_allclose(np.append(model.intercept, model.coef), wanted, rtol=1e-12)
