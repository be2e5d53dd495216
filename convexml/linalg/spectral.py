"""Decompositions that reveal a rank, taken in units where no column outweighs another."""

import numpy as np


def safe_roots(squares: np.ndarray) -> np.ndarray:
    """Square roots to divide by, with 1 in place of 0."""
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def rank_cutoff(order: int) -> float:
    """The spectral values that roundoff alone can cause, in a matrix whose columns are of size 1.

    Each entry errs by about 4ε, independent errors add up to √order times that, and the
    decomposition adds as much as two more entries would.
    """
    return 1e-15 * (2 + order**0.5)


def scaled_eigh(P: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """λ and V with P = S V diag(λ) Vᵀ S, where S = diag(scale)."""
    return np.linalg.eigh(P / scale / scale[:, None])


def square_root(P: np.ndarray) -> np.ndarray:
    """F with FᵀF = P, less the eigenvalues that are only roundoff."""
    diagonal = np.maximum(P.diagonal(), 0)
    values, vectors = scaled_eigh(P, safe_roots(diagonal))
    kept = values > rank_cutoff(len(P)) * max(values[-1], 1)
    return np.sqrt(values[kept, None]) * vectors.T[kept] * np.sqrt(diagonal)


def truncated_svd(A: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, S and Vᵀ of an equilibrated A, less the singular values that have under two digits."""
    U, S, V = np.linalg.svd(A, full_matrices=False)
    rank = np.count_nonzero(1e-14 * S.max(initial=1.0) < S)
    return U[:, :rank], S[:rank], V[:rank]
