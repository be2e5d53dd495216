"""Discriminants and principal components, from the eigenvectors of a scatter matrix."""

from typing import Any

import numpy as np

from convexml.closed_forms.data_set import Solution
from convexml.closed_forms.linear_algebra import scaled_eigenpairs
from convexml.linalg.moments import Moments
from convexml.models import DiscriminantClassifier, FisherClassifier, Subspace
from convexml.problem import Values

Names = tuple[str, ...] | None


_FLOOR = 1e-6
"""The variance, beside a feature's own, that stands in where the classes have none."""


def fisher_closed_form(S: np.ndarray, delta: np.ndarray, values: Values) -> Solution | None:
    """w = S⁻¹δ / δᵀS⁻¹δ. With (S + δδᵀ)⁺ in place of S⁻¹, it holds for a singular S too."""
    if not delta.any():
        return None
    eigenvalues, V, scale = _fisher_eigenpairs(S, delta)
    w = V @ (V.T @ (delta / scale) / eigenvalues) / scale
    return {"w": w / (delta @ w)}


def fisher_fitted(S: np.ndarray, delta: np.ndarray, values: Values) -> np.ndarray:
    """The part of w that the centred data sees."""
    eigenvalues, V, scale = _fisher_eigenpairs(S, delta)
    return np.sqrt(eigenvalues) * (V.T @ (scale * values["w"]))


def fisher_remarks(S: np.ndarray) -> list[str]:
    rank = np.count_nonzero(scaled_eigenpairs(S)[0])
    told = f"The within-class scatter is singular: it has rank {rank} of {len(S)}."
    return [told] if rank < len(S) else []


def _fisher_eigenpairs(S: np.ndarray, delta: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nonzero `scaled_eigenpairs` of S + cδδᵀ.

    On δᵀw = 1 the added term is constant, so any c > 0 will do; this one keeps it from swamping S.
    """
    spread = S.diagonal() > 0
    c = 1 / max(1.0, float(np.sum(delta[spread] ** 2 / S.diagonal()[spread])))
    values, vectors, scale = scaled_eigenpairs(S + c * np.outer(delta, delta))
    return values[values > 0], vectors[:, values > 0], scale


def fisher_model(
    found: Moments, classes: np.ndarray, names: Names, values: Values
) -> FisherClassifier:
    """The threshold is midway between the means, moved towards the rarer class."""
    w = np.array(values["w"])
    variance = w @ found.scatter @ w / found.totals.sum()
    prior = variance * np.log(found.totals[1] / found.totals[0])
    intercept = float(prior - found.means.mean(axis=0) @ w)
    return FisherClassifier(coef=w, intercept=intercept, classes=classes, features=names)


def discriminant_closed_form(R: np.ndarray, delta: np.ndarray, values: Values) -> Solution:
    """w = Σ⁻¹δ = R⁻¹R⁻ᵀδ."""
    return {"w": np.linalg.solve(R, np.linalg.solve(R.T, delta))}


def covariance_root(within: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, int]:
    """R with RᵀR = Σ, and the rank of Σ, which is decided with every feature at unit variance."""
    values, vectors, scale = scaled_eigenpairs(within, fallback=between)
    R = (vectors * np.sqrt(np.where(values > 0, values, _FLOOR))).T * scale
    return R, int(np.count_nonzero(values))


def discriminant_model(
    R: np.ndarray, means: np.ndarray, priors: np.ndarray, known: dict[str, Any], values: Values
) -> DiscriminantClassifier:
    """The scalings are the principal axes of w's columns, as Σ measures them."""
    w, logs = np.array(values["w"]), np.log(priors)
    if w.ndim == 1:
        b, columns = float(logs[1] - logs[0] - means.mean(axis=0) @ w), w[:, None]
    else:
        b, columns = logs - np.sum((means + priors @ means) * w.T, axis=1) / 2, w * np.sqrt(priors)
    _, sigma, turn = np.linalg.svd(R @ columns, full_matrices=False)
    sigma = sigma[: len(priors) - 1]
    axes = columns @ turn[: len(sigma)].T / np.where(sigma > 1e-12 * sigma[0], sigma, np.inf)
    # Each axis points from the first class towards the last.
    axes *= np.where((means[-1] - means[0]) @ axes < 0, -1, 1)
    return DiscriminantClassifier(
        coef=w,
        intercept=b,
        means=means,
        priors=priors,
        scalings=axes,
        explained_variance_ratio=sigma**2 / (sigma @ sigma or 1.0),
        **known,
    )


def pca_closed_form(Sigma: np.ndarray, k: int, values: Values) -> Solution | None:
    """P = VVᵀ for the top k eigenvectors V of Σ, unless the next eigenvalue ties with them."""
    eigenvalues, V = np.linalg.eigh(Sigma)
    if k < len(V) and eigenvalues[-k] - eigenvalues[-k - 1] <= 1e-12 * eigenvalues[-1]:
        return None
    return {"P": V[:, -k:] @ V[:, -k:].T}


def pca_model(
    Sigma: np.ndarray, k: int, mean: np.ndarray, names: Names, values: Values
) -> Subspace:
    """P gives the subspace, and Σ the axes within it. Each axis's largest entry is positive."""
    basis = np.linalg.eigh(values["P"]).eigenvectors[:, -k:]
    variance, rotation = np.linalg.eigh(basis.T @ Sigma @ basis)
    axes = (basis @ rotation).T[::-1]
    signs = np.sign(axes[np.arange(k), np.abs(axes).argmax(axis=1)])
    return Subspace(
        components=signs[:, None] * axes,
        mean=mean,
        explained_variance=np.maximum(variance[::-1], 0),
        features=names,
    )
