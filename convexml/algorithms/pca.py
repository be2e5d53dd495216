"""Principal axes: the eigenvectors of the scatter Σ s (x − μ)(x − μ)ᵀ, widest first.

Data that is held elsewhere needs to supply only its `Moments`, or a factor R whose RᵀR is the
scatter: see `from_moments` and `from_factor`.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, svds

from convexml.algorithms.rows import EPS, shifted, squares
from convexml.inputs.tables import Matrix, dense
from convexml.linalg.moments import Moments, moments, rough_median
from convexml.runtime.memory import require_memory
from convexml.runtime.threads import BLOCK

_FEW_COLUMNS = 1000

_RESOLVED = 1e-8
"""An eigenvalue of the scatter keeps eight digits down to this share of the largest."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The mean, the leading eigenvalues of the scatter, their axes as rows, and its trace."""

    mean: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    trace: float

    def count(self, wanted: float) -> int:
        """A whole number as it is; for a fraction, the fewest axes that explain more than that."""
        if wanted >= 1:
            return int(wanted)
        return 1 + int(np.searchsorted(np.cumsum(self.values)[:-1], wanted * self.trace, "right"))

    def leading(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """k eigenvalues and their axes, in each of which the largest entry is positive."""
        d = len(self.mean)
        require_memory(24 * k * d, f"{k:,} components of {d:,} features", "Lower n_components.")
        rank = min(k, int(np.sum(self.values > (16 * EPS) ** 2 * self.values[0])))
        values, axes = np.zeros(k), np.zeros((k, d))
        values[:rank], axes[:rank] = self.values[:rank], self.axes[:rank]
        if rank < k:
            # Rounding would pick the axes without variance; this lets the others pick them.
            axes[rank:] = np.linalg.qr(axes.T).Q.T[rank:]
        largest = axes[np.arange(k), np.abs(axes).argmax(axis=1)]
        return values, axes * np.sign(largest)[:, None]


def from_moments(found: Moments) -> Spectrum:
    """By the eigenvectors of the scatter of one group."""
    values, vectors = np.linalg.eigh(found.scatter)
    trace = float(found.scatter.trace())
    return Spectrum(found.means[0], np.maximum(values[::-1], 0), vectors.T[::-1], trace)


def from_factor(mean: np.ndarray, R: np.ndarray) -> Spectrum:
    """By the SVD of any R whose RᵀR is the scatter, which keeps twice the digits."""
    _, singular, axes = np.linalg.svd(R, full_matrices=False)
    return Spectrum(mean, singular**2, axes, float(singular @ singular))


def spectrum(X: Matrix, weights: np.ndarray | None, wanted: float, solver: str) -> Spectrum:
    """Enough of the spectrum for `wanted` axes, or for that fraction of the variance."""
    n, d = X.shape
    s = np.ones(n) if weights is None else weights
    few = 1 <= wanted < min(n, d) / (1 if sp.issparse(X) else 20)
    if d > _FEW_COLUMNS and few and solver == "auto":
        return _by_lanczos(X, s, int(wanted))
    if solver == "covariance_eigh" or (solver == "auto" and n > d):
        found = from_moments(moments(X, np.zeros(n, dtype=int), weights))
        # The axes of constant columns are exact, though they have no variance.
        needed = found.values[: found.count(wanted)]
        constant = found.axes[: len(needed)].max(axis=1) == 1
        if solver != "auto" or ((needed >= _RESOLVED * needed[0]) | constant & (needed == 0)).all():
            return found
    return _by_svd(X, s)


def _by_svd(X: Matrix, s: np.ndarray) -> Spectrum:
    """Rows are centred a block at a time, and folded into a triangle once they outnumber d."""
    n, d = X.shape
    step = max(2 * d, BLOCK // d)
    what = f"Every component of {n:,} rows and {d:,} features"
    require_memory(40 * min(n, step) * d, what, "Give n_components as a small whole number.")
    anchor, blocks = rough_median(X, s), [slice(at, at + step) for at in range(0, n, step)]
    shift = sum(s[rows] @ shifted(X[rows], anchor) for rows in blocks) / s.sum()
    R: Matrix = np.empty((0, d))
    for rows in blocks:
        R = np.vstack([R, (dense(X[rows]) - anchor - shift) * np.sqrt(s[rows, None])])
        R = np.linalg.qr(R, mode="r") if len(R) > d else R
    return from_factor(anchor + shift, R)


def _by_lanczos(X: Matrix, s: np.ndarray, k: int) -> Spectrum:
    """A few axes from products with the centred rows, which are never formed."""
    anchor, root = rough_median(X, s), np.sqrt(s)
    D = shifted(X, anchor)
    shift = s @ D / s.sum()
    trace = float(s @ squares(D) - s.sum() * shift @ shift)
    if trace <= 0:
        return Spectrum(anchor + shift, np.zeros(k), np.eye(k, X.shape[1]), 0.0)
    centred = LinearOperator(
        X.shape,
        matvec=lambda v: root * (D @ v.ravel() - shift @ v.ravel()),
        rmatvec=lambda u: (root * u.ravel()) @ D - (root @ u.ravel()) * shift,
        dtype=float,
    )
    _, singular, axes = svds(centred, k, v0=np.random.default_rng(0).normal(size=min(X.shape)))
    order = np.argsort(-singular)
    return Spectrum(anchor + shift, singular[order] ** 2, axes[order], trace)
