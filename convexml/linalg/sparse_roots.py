"""A sparse R with RᵀR = P, for a sparse positive semidefinite P."""

from contextlib import suppress

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from convexml.linalg.spectral import square_root
from convexml.linalg.storage import Storage
from convexml.runtime.memory import require_memory

_ROUNDING = 1e-14
"""The error of a sum of a few thousand products, against the diagonal."""


def sparse_root(P: Storage) -> sp.csr_array:
    """By the first of three ways that applies, each sparser than the next."""
    P = sp.csr_array(P)
    used = np.flatnonzero(P.diagonal() > 0)
    inner, spread = P[used][:, used], sp.eye_array(P.shape[0], format="csr")[used]
    if not len(used):
        return spread
    for way in (_by_differences, _by_elimination):
        if (root := way(inner)) is not None:
            return root @ spread
    return _by_blocks(inner) @ spread


def _by_differences(P: sp.csr_array) -> sp.csr_array | None:
    """If P is diagonally dominant, as a graph's Laplacian is.

    xᵀPx = Σ |Pᵢⱼ| (xᵢ ± xⱼ)² over i < j, plus what that leaves of the diagonal.
    """
    diagonal, edges = P.diagonal(), sp.triu(P, 1, format="coo")
    spare = 2 * diagonal - abs(P).sum(axis=1)
    if (spare < -_ROUNDING * diagonal).any():
        return None
    root, rows = np.sqrt(np.abs(edges.data)), np.tile(np.arange(edges.nnz), 2)
    entries = np.append(root, np.sign(edges.data) * root), (rows, np.append(edges.row, edges.col))
    pairs = sp.csr_array(entries, (edges.nnz, len(diagonal)))
    alone = sp.diags_array(np.sqrt(np.maximum(spare, 0)), format="csr")
    return sp.vstack([pairs, alone[spare > _ROUNDING * diagonal]], format="csr")


def _by_elimination(P: sp.csr_array) -> sp.csr_array | None:
    """LDLᵀ less the pivots that are only rounding, if that gives P back."""
    scale, identity = np.sqrt(P.diagonal()), sp.eye_array(P.shape[0], format="csc")
    scaled = sp.csc_array(P / scale / scale[:, None])
    with suppress(RuntimeError):
        L, D, order = qdldl.Solver(scaled + _ROUNDING / 10 * identity).factors()
        kept = np.flatnonzero(D > _ROUNDING**0.75)
        root = sp.csr_array((L + identity).T)[kept][:, np.argsort(order)] * D[kept, None] ** 0.5
        if abs(root.T @ root - scaled).max() <= _ROUNDING:
            return sp.csr_array(root * scale)
    return None


def _by_blocks(P: sp.csr_array) -> sp.csr_array:
    """From the eigenvectors of each diagonal block."""
    labels = connected_components(P)[1]
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    what = f"The root of a singular quadratic form in {sizes.max():,} variables"
    require_memory(80.0 * sizes.max() ** 2, what, "Write it as a sum_squares.")
    blocks = (P[some][:, some].toarray() for some in np.split(order, sizes.cumsum()[:-1]))
    roots = [sp.coo_array(square_root(block)) for block in blocks]
    return sp.block_diag(roots, format="csr")[:, np.argsort(order)]
