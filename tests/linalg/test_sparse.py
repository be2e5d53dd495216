"""Sparse roots and the cost of a sparse factor, against dense algebra and SuperLU."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from convexml.linalg.fill import elimination_cost
from convexml.linalg.sparse_roots import sparse_root

STEPS = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(29, 30))
THIN = sp.random_array((20, 30), density=0.2, rng=0)
GRID = sp.csr_array(sp.kronsum(STEPS.T @ STEPS, STEPS.T @ STEPS) + sp.eye_array(900))


@pytest.mark.parametrize("P", [GRID, STEPS.T @ STEPS, THIN.T @ THIN, 0 * GRID])
def test_a_root_gives_its_matrix_back(P):
    root = sparse_root(P)
    assert abs(root.T @ root - P).max() <= 1e-12


def test_the_cost_of_a_factor_is_near_that_of_minimum_degree():
    L = splu(GRID.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).L
    operations = np.sum(np.diff(L.indptr) ** 2.0)
    assert operations < elimination_cost(GRID, 1e6) < 10 * operations < 900**3 / 100
    assert elimination_cost(GRID, 1e3) == np.inf
