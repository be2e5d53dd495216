"""Principal axes: the eigenvectors of the scatter Σ s (x − μ)(x − μ)ᵀ, widest first."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, svds

from convexml.algorithms.rows import EPS, shifted, squares
from convexml.inputs.tables import Matrix, dense
from convexml.linalg.moments import moments, rough_median
from convexml.runtime.memory import require_memory
from convexml.runtime.threads import BLOCK


class Spectrum(NamedTuple):
    """The mean, the leading eigenvalues of the scatter, their axes as rows, and its trace."""

    mean: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    trace: float

    def leading(self, wanted: float) -> tuple[np.ndarray, np.ndarray]:
        """That many eigenvalues and axes or, for a fraction, the fewest that explain more."""
        enough = 1 + np.searchsorted(np.cumsum(self.values)[:-1], wanted * self.trace, "right")
        k, d = int(wanted if wanted >= 1 else enough), len(self.mean)
        require_memory(24 * k * d, f"{k:,} components of {d:,} features", "Lower n_components.")
        rank = min(k, int(np.sum(self.values > (16 * EPS) ** 2 * self.values[0])))
        values, axes = np.zeros(k), np.zeros((k, d))
        values[:rank], axes[:rank] = self.values[:rank], self.axes[:rank]
        if rank < k:
            # Roundoff would pick the axes without variance; this lets the others pick them.
            axes[rank:] = np.linalg.qr(axes.T).Q.T[rank:]
        largest = axes[np.arange(k), np.abs(axes).argmax(axis=1)]
        return values, axes * np.sign(largest)[:, None]


def spectrum(X: Matrix, weights: np.ndarray | None, wanted: float, solver: str) -> Spectrum:
    """Enough of the spectrum for `wanted` axes, or for that fraction of the variance."""
    n, d = X.shape
    s = np.ones(n) if weights is None else weights
    if solver == "auto" and d > 1000 and 1 <= wanted < min(n, d) / (1 if sp.issparse(X) else 20):
        return _by_lanczos(X, s, int(wanted))
    if solver == "full" or (solver == "auto" and n <= d):
        return _by_svd(X, s)
    rows = moments(X, np.zeros(n, dtype=int), weights)
    values, vectors = np.linalg.eigh(rows.scatter)
    found = Spectrum(rows.means[0], values[::-1].clip(0), vectors.T[::-1], rows.scatter.trace())
    # An eigenvalue keeps eight digits down to 1e-8 of the largest. A constant column's 0 is exact.
    needed = found.leading(wanted)[0][: np.count_nonzero(rows.scatter.diagonal())]
    return found if solver != "auto" or (needed >= 1e-8 * values[-1]).all() else _by_svd(X, s)


def _by_svd(X: Matrix, s: np.ndarray) -> Spectrum:
    """The SVD of an R whose RᵀR is the scatter keeps twice the digits of its eigenvalues.

    Rows are centred a block at a time, and folded into a triangle once they outnumber d.
    """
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
    _, singular, axes = np.linalg.svd(R, full_matrices=False)
    return Spectrum(anchor + shift, singular**2, axes, float(singular @ singular))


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
