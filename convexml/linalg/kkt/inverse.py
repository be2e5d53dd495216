"""Solve with a Gram matrix G = BᵀB, as accurately as B itself allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from convexml.linalg.spectral import rank_cutoff, safe_roots, scaled_eigh
from convexml.runtime import clock
from convexml.runtime.threads import ONE_BLAS_THREAD

_SHIFTS = [1e-13 * 30**k for k in range(7)]
"""What is added in turn to the unit diagonal of a matrix that is only roughly factored."""

_WEAK = 1e-9
"""An eigenvalue below this, of a matrix with unit diagonal, has lost half its digits."""


class Root(NamedTuple):
    """The products Bv and Bᵀ(Bv)."""

    matvec: Callable[[np.ndarray], np.ndarray]
    normal: Callable[[np.ndarray], np.ndarray]


@dataclass
class Cholesky:
    """G = S L Lᵀ S, for a diagonal S. `error` estimates the relative error of one solve."""

    L: np.ndarray
    scale: np.ndarray
    error: float

    def solve(self, v: np.ndarray) -> np.ndarray:
        """G⁻¹v."""
        return lapack.dpotrs(self.L, v / self.scale, lower=True)[0] / self.scale

    def whitened(self, V: np.ndarray) -> np.ndarray:
        """W with WᵀW = VᵀG⁻¹V."""
        return lapack.dtrtrs(self.L, V / self.scale[:, None], lower=True)[0]


@dataclass
class Spectral:
    """TTᵀ is a generalised inverse of G.

    The columns of `weak` span the directions in which G is nearly singular. Those of `null` span
    the ones among them in which B is zero to rounding, once divided by `scale`.
    """

    T: np.ndarray
    scale: np.ndarray
    weak: np.ndarray
    null: np.ndarray | None
    error: float = 1e-3

    def solve(self, v: np.ndarray) -> np.ndarray:
        """G⁻v."""
        return self.T @ (v @ self.T)

    def whitened(self, V: np.ndarray) -> np.ndarray:
        """W with WᵀW = VᵀG⁻V."""
        return self.T.T @ V


Inverse = Cholesky | Spectral


def cholesky(G: np.ndarray) -> tuple[np.ndarray, bool]:
    """The lower triangle of the factor, and whether G turned out not to be positive definite."""
    clock.require_time(len(G) ** 3 / 3)
    with ONE_BLAS_THREAD.lifted(len(G) ** 3 / 3):
        L, failed = lapack.dpotrf(G.T, lower=True, clean=False)
    return L, bool(failed)


def rough_inverse(G: np.ndarray, squares: np.ndarray) -> Cholesky:
    """The Cholesky factor of G plus the least shift that lets it exist.

    `squares` is the size of what was added up in each diagonal entry.
    """
    scale = safe_roots(squares)
    G = G / scale / scale[:, None]
    for shift in _SHIFTS:
        G.flat[:: len(G) + 1] += shift
        L, failed = cholesky(G)
        if not failed:
            return Cholesky(L, scale, 1e-3)
    raise np.linalg.LinAlgError("a matrix that should be positive semidefinite is not")


def exact_inverse(G: np.ndarray, squares: np.ndarray, removed: np.ndarray, root: Root) -> Inverse:
    """Cholesky if G is well conditioned. Otherwise its weak directions are measured again on B.

    Rank is decided against `squares + removed`, the squared column norms before centring, since
    rounding in the data is relative to those.
    """
    if not len(G):
        return Spectral(G, squares, G, None, 0.0)
    scale = safe_roots(squares)
    L, failed = cholesky(G / scale / scale[:, None])
    if not failed:
        smallest = lapack.dpocon(L, 1.0, uplo="L")[0]
        if smallest > max(_WEAK, 1e-26 * (removed / scale**2).max()):
            return Cholesky(L, scale, 1e-16 / smallest)
    return _spectral(G, safe_roots(squares + removed), root)


def _spectral(G: np.ndarray, scale: np.ndarray, root: Root) -> Spectral:
    clock.require_time(10 * len(G) ** 3)
    with ONE_BLAS_THREAD.lifted(10 * len(G) ** 3):
        values, vectors = scaled_eigh(G, scale)
    vectors /= scale[:, None]
    strong = values > _WEAK * max(values[-1], 1)
    T, weak = vectors[:, strong] / np.sqrt(values[strong]), vectors[:, ~strong]
    if strong.all():
        return Spectral(T, scale, weak, None)
    # The weak eigenvectors hold a little of the strong ones, which would swamp their images.
    weak -= T @ (T.T @ np.array([root.normal(v) for v in weak.T]).T)
    images = np.array([root.matvec(v) for v in weak.T]).T
    _, found, turn = np.linalg.svd(np.linalg.qr(images, mode="r"))
    sizes = np.concatenate([found, np.zeros(len(turn) - len(found))])
    weak, real = weak @ turn.T, sizes > rank_cutoff(len(G))
    T = np.concatenate([T, weak[:, real] / sizes[real]], axis=1)
    least = min(values[strong].min(initial=1.0), sizes[real].min(initial=1.0) ** 2)
    null = None if real.all() else weak[:, ~real] * scale[:, None]
    return Spectral(T, scale, weak, null, min(1e-16 / least, 1e-3))
