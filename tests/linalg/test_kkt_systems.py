"""The ways to factor a system, against NumPy on the whole saddle matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from convexml.linalg.curvature import Diagonal, stretched
from convexml.linalg.kkt import sparse
from convexml.linalg.kkt.dense import DenseSystem
from convexml.linalg.kkt.iterative import IterativeSystem
from convexml.linalg.kkt.sparse import SparseSystem
from convexml.linalg.kkt.wide import WideSystem
from convexml.linalg.operators import Selection, design

WIDTH = 12


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("kind", [DenseSystem, WideSystem, SparseSystem])
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(4, 20),
    equations=st.integers(0, 3),
    unpenalised=st.integers(0, 2),
    fixed=st.integers(0, 2),
    stretch=st.sampled_from([1.0, 5.0]),
    stored=st.sampled_from([np.asarray, sp.csr_array]),
)
def test_a_solve_is_numpys(kind, exact, seed, rows, equations, unpenalised, fixed, stretch, stored):
    rng, free = np.random.default_rng(seed), np.arange(WIDTH - fixed)
    A, E = rng.normal(size=(rows, WIDTH)), rng.normal(size=(equations, WIDTH))
    g, e, weights = rng.normal(size=WIDTH), rng.normal(size=equations), rng.lognormal(size=rows)
    columns = np.arange(unpenalised, WIDTH)
    h, scale, u = rng.lognormal(size=(3, len(columns)))
    u /= np.linalg.norm(u)
    penalty = Diagonal(h)
    if stretch != 1:
        penalty = stretched(h, np.zeros(len(h), int), u, np.array([stretch]))
    curved = [design(stored(A), WIDTH), Selection(columns, scale, WIDTH)]
    system = kind(curved, [design(stored(E), WIDTH)] if equations else [], free, WIDTH)
    step, y = system.factor([Diagonal(weights), penalty], exact).solve(g, e)

    S = scale[:, None] * np.eye(WIDTH)[columns]
    H = A.T * weights @ A + S.T @ np.array([penalty.matvec(row) for row in np.eye(len(h))]) @ S
    E, zeros = E[:, free], np.zeros((equations, equations))
    saddle = np.block([[H[np.ix_(free, free)], E.T], [E, zeros]])
    expected = np.linalg.solve(saddle, -np.concatenate([g[free], e]))
    assert np.concatenate([step[free], y]) == pytest.approx(expected, rel=1e-7, abs=1e-8)
    assert not step[len(free) :].any()


@pytest.mark.parametrize("equations", [0, 2])
@pytest.mark.parametrize("kind", [IterativeSystem, SparseSystem])
def test_refinement_reaches_roundoff_in_any_units(kind, equations):
    rng, width = np.random.default_rng(0), 150
    units = 10.0 ** rng.uniform(-4, 4, width)
    A = sp.random_array((600, width), density=0.05, rng=rng, format="csr").toarray() * units
    E, z, y = (rng.normal(size=shape) for shape in [(equations, width), width, equations])
    E, z, H = E * units, z / units, A.T @ A
    system = kind([design(A, width)], [design(E, width)][:equations], np.arange(width), width)

    def residuals(at, multipliers):
        return H @ (at - z) + (multipliers - y) @ E, E @ (at - z)

    factor = system.factor([Diagonal(np.ones(600))])
    found, multipliers = factor.refine(residuals, (0 * z, 0 * y), steps=8, scales=units)
    assert found * units == pytest.approx(z * units, abs=1e-12)
    assert multipliers == pytest.approx(y, abs=1e-8)


@pytest.mark.parametrize("pivot", [1.0, 1e-18, 0.0])
def test_a_sparse_factor_pivots_only_where_it_must(pivot, monkeypatch):
    K = sp.csc_array([[pivot, 1.0], [1.0, -pivot]])
    if pivot == 1:
        monkeypatch.setattr(sparse, "splu", pytest.fail)
    assert sparse._factored(K)(K @ np.array([2.0, 3.0])) == pytest.approx([2, 3], rel=1e-14)
