"""Functions with a domain, and cones, against their definitions and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexml.functions.nonsymmetric import ExponentialCone, PowerCone
from convexml.functions.powers import Power
from convexml.functions.second_order import SecondOrderCone
from convexml.functions.semidefinite import LogDet, SemidefiniteCone
from convexml.linalg.congruence import as_matrices, as_rows

W, ZERO, ONES = np.array([0.5, 0.5, 0.5, 2, 2, 2]), np.zeros(6), np.ones(6)
generators = st.integers(0, 10**6).map(np.random.default_rng)


def positive(rng):
    return np.exp(rng.normal(size=6))


def definite(rng):
    return as_rows(np.cov(rng.normal(size=(3, 12))))


FUNCTIONS = {
    "log": (Power(W, 0.0), lambda r: -W @ np.log(r), positive),
    "entropy": (Power(W, 1.0), lambda r: W @ (r * np.log(r)), positive),
    "root": (Power(W, 0.5), lambda r: -W @ np.sqrt(r), positive),
    "inverse": (Power(W, -1.0), lambda r: W @ (1 / r), positive),
    "cube": (Power(W, 3.0), lambda r: W @ r**3, positive),
    "log_det": (
        LogDet(2.0, SemidefiniteCone(3)),
        lambda r: -2 * np.linalg.slogdet(as_matrices(r, 3)[0])[1],
        definite,
    ),
}


def slope(f, r, v):
    return (f(r + 1e-7 * v) - f(r - 1e-7 * v)) / 2e-7


@pytest.mark.parametrize("name", FUNCTIONS)
@given(generators)
def test_value_gradient_and_curvature(name, rng):
    f, definition, inside = FUNCTIONS[name]
    r, v = inside(rng), rng.normal(size=6)
    assert f.value(r) == pytest.approx(definition(r))
    assert f.gradient(r) @ v == pytest.approx(slope(definition, r, v), rel=1e-5, abs=1e-4)
    assert f.curvature(r).matvec(v) == pytest.approx(slope(f.gradient, r, v), rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
@given(generators)
def test_the_fenchel_gap_is_the_height_above_a_tangent(name, rng):
    f, definition, inside = FUNCTIONS[name]
    r, s = inside(rng), inside(rng)
    a = f.gradient(s)
    assert f.clip(a) == pytest.approx(a)
    assert f.gap(s, a, ZERO).sum() == pytest.approx(0, abs=1e-10)
    assert f.gap(r, a, ZERO).sum() == pytest.approx(definition(r) - definition(s) - a @ (r - s))
    assert f.violation(r, ONES, ZERO) == 0 < f.violation(-r, ONES, ZERO)


# A cone, and points on its boundary and on that of its dual that are orthogonal.
CONES = {
    "second-order": (SecondOrderCone(3), [5, 3, 4, 1, -1, 0], [5, -3, -4, 2, 2, 0]),
    "exponential": (ExponentialCone(), [1, 1, np.e, 0, 2, 2], [-np.e, 0, 1, -1, -1, 1]),
    "power": (PowerCone(np.tile([0.25, 0.75, 0], 2)), [16, 1, 2] * 2, [1 / 32, 1.5, -1] * 2),
    "semidefinite": (
        SemidefiniteCone(3),
        as_rows(np.outer([1, 2, 3], [1, 2, 3])),
        as_rows(np.outer([1, 1, -1], [1, 1, -1])),
    ),
}


@pytest.mark.parametrize("name", CONES)
def test_boundary_points_are_inside_and_their_neighbours_are_not(name):
    cone, r, y = CONES[name]
    r, y, rounding = np.array(r, float), np.array(y, float), 1e-14 * ONES
    assert cone.violation(r, ONES, rounding) == 0 and cone.clip(-y) == pytest.approx(-y)
    assert cone.gap(r, -y, rounding).sum() == 0
    # Each of these has a negative product with a point of the other cone.
    assert 1e-6 < cone.violation(r - 1e-4 * y, ONES, rounding) < 1e-2
    assert np.abs(cone.clip(1e-4 * r - y) - (1e-4 * r - y)).max() > 1e-6


@pytest.mark.parametrize("name", CONES)
@given(generators)
def test_a_clipped_multiplier_lies_in_the_dual_cone(name, rng):
    cone, r, _ = CONES[name]
    y = -cone.clip(rng.normal(size=6))
    assert y @ np.array(r) >= -1e-12 and y @ cone.interior(positive(rng)) >= -1e-12
