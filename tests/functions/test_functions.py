"""Each function of the Structure, against its definition and finite differences."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from convexml.functions import Piecewise
from convexml.functions.balls import Ball1, Ball2
from convexml.functions.exponential import Exponential, Logistic, LogSumExp
from convexml.functions.maximum import Max
from convexml.functions.norms import Norms
from convexml.functions.quadratic import Quadratic
from convexml.kernels import KernelMatrix

W, ZERO, ROWS = np.array([0.5, 0.5, 0.5, 2, 2, 2]), np.zeros(6), np.arange(6)
TILT, GROUPS = np.linspace(-1, 1, 6), np.repeat([0, 1], 3)
P = np.cov(np.random.default_rng(0).normal(size=(6, 4)))


def piecewise(lo, hi, m):
    return Piecewise.of(lo, hi, m, W)


FUNCTIONS = {
    "square": (piecewise(-np.inf, np.inf, 0.5), lambda r: W @ r**2),
    "huber": (piecewise(-2, 2, 0.5), lambda r: W @ cp.huber(r, 1).value),
    "squared_hinge": (piecewise(0, np.inf, 0.5), lambda r: W @ np.maximum(r, 0) ** 2),
    "absolute": (piecewise(-1, 1, 0), lambda r: W @ np.abs(r)),
    "hinge": (piecewise(0, 1, 0), lambda r: W @ np.maximum(r, 0)),
    "pinball": (piecewise(-0.8, 0.2, 0), lambda r: W @ np.maximum(-0.8 * r, 0.2 * r)),
    "logistic": (
        Logistic.weighted(W, ROWS).tilted(TILT),
        lambda r: W @ np.logaddexp(0, r) + TILT @ r,
    ),
    "exponential": (Exponential.weighted(W, ROWS).tilted(TILT), lambda r: W @ np.exp(r) + TILT @ r),
    "log_sum_exp": (
        LogSumExp(W, TILT, 3),
        lambda r: W[::3] @ logsumexp(r.reshape(2, 3), axis=1) + TILT @ r,
    ),
    "norms": (Norms(W[::3], GROUPS), lambda r: W[::3] @ np.linalg.norm(r.reshape(2, 3), axis=1)),
    "max": (Max(W[::3], GROUPS), lambda r: W[::3] @ r.reshape(2, 3).max(axis=1)),
    "form": (Quadratic(KernelMatrix("precomputed", P), 3.0), lambda r: 1.5 * r @ P @ r),
}

# Points from a continuous law lie on no breakpoint.
points = st.integers(0, 10**6).map(lambda seed: np.random.default_rng(seed).normal(0, 2, (2, 6)))


def slope(f, r, v):
    return (f(r + 1e-6 * v) - f(r - 1e-6 * v)) / 2e-6


@pytest.mark.parametrize("name", FUNCTIONS)
@given(points)
def test_value_gradient_and_curvature(name, pair):
    (f, definition), (r, v) = FUNCTIONS[name], pair
    assert f.value(r) == pytest.approx(definition(r))
    assert f.as_gradient(f.gradient(r)) @ v == pytest.approx(
        slope(definition, r, v), rel=1e-6, abs=1e-6
    )
    if f.smooth:
        change = slope(lambda at: f.as_gradient(f.gradient(at)), r, v)
        assert f.curvature(r).matvec(v) == pytest.approx(change, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
@given(points)
def test_the_fenchel_gap_is_the_height_above_a_tangent(name, pair):
    (f, definition), (r, s) = FUNCTIONS[name], pair
    a = f.gradient(s)
    assert f.clip(a) == pytest.approx(a)
    assert f.gap(s, a, ZERO).sum() == pytest.approx(0, abs=1e-10)
    height = definition(r) - definition(s) - f.as_gradient(a) @ (r - s)
    assert f.gap(r, a, ZERO).sum() == pytest.approx(height, abs=1e-10)


@pytest.mark.parametrize(("kind", "order", "dual"), [(Ball1, 1, np.inf), (Ball2, 2, 2)])
@given(points)
def test_balls(kind, order, dual, pair):
    ball, (r, a) = kind(2.0), pair
    r = r / np.linalg.norm(r, order)
    assert ball.violation(r, W, ZERO) == 0
    assert ball.violation(3 * r, W, ZERO) == pytest.approx(0.5)
    assert ball.gap(r, a, ZERO).sum() == pytest.approx(2 * np.linalg.norm(a, dual) - a @ r)


@given(points)
def test_linear_constraints(pair):
    (r, a), ones = np.abs(pair), np.ones(6)
    below, equal = piecewise(0, np.inf, 0), piecewise(-np.inf, np.inf, 0)
    assert below.violation(-r, ones, ZERO) == below.value(-r) == 0
    assert below.violation(r, ones, ZERO) == equal.violation(-r, ones, ZERO) == r.max()
    assert below.gap(-r, a, ZERO).sum() == pytest.approx(a @ r)
    assert not below.clip(-a).any()
