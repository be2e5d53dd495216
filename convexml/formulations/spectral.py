"""Methods that see the data only through a matrix of scatter or of distances."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.requirements import own
from convexml.expressions.leaves import Coefficients, Data
from convexml.formulations.parts import Solution, class_moments, labelled
from convexml.formulations.textbook import EPS
from convexml.inputs.settings import as_count
from convexml.inputs.tables import as_table
from convexml.inputs.vectors import as_weights
from convexml.kernels import squared_distances
from convexml.linalg.moments import Moments, moments
from convexml.models import FisherClassifier, Subspace
from convexml.problem import FormulationInfo, Problem, Values
from convexml.runtime.memory import require_memory

Names = tuple[str, ...] | None

# A generous allowance for cvxpy's compilation and SCS's factors, per entry of a matrix variable.
_SEMIDEFINITE_BYTES = 4000


def fisher(X: Any, y: Any, *, weights: Any = None) -> Problem:
    """minimize wᵀSw  subject to  δᵀw = 1: class means one apart, with the least spread.

    S is the scatter within the classes. δ is the mean of the class that sorts last less the other.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        weights: how many times each row counts.

    Returns:
        A Problem in the direction w, which is infeasible if δ = 0.

    Raises:
        ValueError: if the data are malformed, or y does not have two classes.
        TooLargeError: if S is too large for the memory.

    >>> import convexml as cm
    >>> cm.solve(cm.fisher([0, 1, 4, 5], [0, 0, 1, 1]))["w"].round(3)
    array([0.25])
    """
    data = labelled(as_table(X, copy=False), y, True, weights)
    found, names = class_moments(data), data.table.names
    S, delta = Data(found.scatter, "S"), Data(found.difference(1, 0), "delta")
    w = Coefficients(delta.shape, "w", names)
    objective = cp.Minimize(cp.quad_form(w, S, assume_PSD=True))
    constraints = [own((delta @ w == 1).set_label("means one apart"))]
    info = FormulationInfo(
        partial(_fisher_form, S.value, delta.value),
        partial(_fisher_fitted, S.value, delta.value),
        partial(_fisher_model, found, data.classes, names),
        infeasible="The two classes have the same mean, so no direction sets them apart. Add "
        "features in which they differ, such as features.polynomial, or use kernel_svm.",
        remarks=partial(_fisher_remarks, S.value),
        rows=data.table.values,
    )
    return Problem(objective, constraints).with_info(info)


def _fisher_remarks(S: np.ndarray) -> list[str]:
    rank = len(_eigenpairs(S, np.zeros(len(S)))[0])
    told = f"The within-class scatter is singular: it has rank {rank} of {len(S)}."
    return [told] if rank < len(S) else []


def _eigenpairs(S: np.ndarray, delta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nonzero eigenpairs of S + cδδᵀ scaled to a unit diagonal, and that scale.

    On δᵀw = 1 the added term is constant, so any c > 0 will do; this one keeps it from swamping S.
    """
    spread = S.diagonal() > 0
    c = 1 / max(1.0, float(np.sum(delta[spread] ** 2 / S.diagonal()[spread])))
    M = S + c * np.outer(delta, delta)
    scale = np.sqrt(np.where(M.diagonal() > 0, M.diagonal(), 1))
    values, vectors = np.linalg.eigh(M / np.outer(scale, scale))
    kept = values > 8 * len(S) * EPS * values[-1]
    return values[kept], vectors[:, kept], scale


def _fisher_form(S: np.ndarray, delta: np.ndarray, values: Values) -> Solution | None:
    """w ∝ S⁻¹δ. Written as (S + δδᵀ)⁺δ, it holds for a singular S too."""
    if not delta.any():
        return None
    eigenvalues, V, scale = _eigenpairs(S, delta)
    w = V @ (V.T @ (delta / scale) / eigenvalues) / scale
    return {"w": w / (delta @ w)}


def _fisher_fitted(S: np.ndarray, delta: np.ndarray, values: Values) -> np.ndarray:
    """The part of w that the centred data sees."""
    eigenvalues, V, scale = _eigenpairs(S, delta)
    return np.sqrt(eigenvalues) * (V.T @ (scale * values["w"]))


def _fisher_model(
    found: Moments, classes: np.ndarray, names: Names, values: Values
) -> FisherClassifier:
    """The threshold is midway between the means, moved towards the rarer class."""
    w = np.array(values["w"])
    variance = w @ found.scatter @ w / found.totals.sum()
    prior = variance * np.log(found.totals[1] / found.totals[0])
    intercept = float(prior - found.means.mean(axis=0) @ w)
    return FisherClassifier(coef=w, intercept=intercept, classes=classes, features=names)


def pca(X: Any, k: int = 1, *, weights: Any = None) -> Problem:
    """maximize tr(ΣP)  subject to  0 ⪯ P ⪯ I, tr P = k.

    Σ is the covariance: the scatter over n − 1, where n is the sum of the weights, or over n if
    that is less than 2. I is the identity.

    Args:
        X, k: the data, with a point in each row, and the number of directions to keep.
        weights: how many times each row counts.

    Returns:
        A Problem in P, which at the optimum projects onto the k directions of most variance.

    Raises:
        ValueError: if the data are malformed, or k is not from 1 to the number of columns.
        TooLargeError: if P is too large for the memory.

    >>> import convexml as cm
    >>> cm.solve(cm.pca([[0, 0], [3, 4], [6, 8]], k=1)).model.components.round(3)
    array([[0.6, 0.8]])
    """
    table = as_table(X, copy=False)
    n, d = table.shape
    k = as_count(k, "k", most=d)
    _require_room(d, "features", "Use the PCA estimator, which needs only eigenvectors.")
    found = moments(table.values, np.zeros(n, dtype=int), as_weights(weights, table))
    total = found.totals[0]
    Sigma = Data(found.scatter / (total - 1 if total >= 2 else total), "Sigma")
    P = cp.Variable((d, d), name="P", symmetric=True)
    constraints = [
        (P >> 0).set_label("semidefinite"),
        (P << Data(np.eye(d), "I")).set_label("at most the identity"),
        (cp.trace(P) == k).set_label("dimension"),
    ]
    model = partial(_pca_model, Sigma.value, k, found.means[0], table.names)
    info = FormulationInfo(partial(_pca_form, Sigma.value, k), model=model)
    return Problem(cp.Maximize(cp.trace(Sigma @ P)), constraints).with_info(info)


def _pca_form(Sigma: np.ndarray, k: int, values: Values) -> Solution | None:
    """P = VVᵀ for the top k eigenvectors V of Σ, unless the next eigenvalue ties with them."""
    eigenvalues, V = np.linalg.eigh(Sigma)
    if k < len(V) and eigenvalues[-k] - eigenvalues[-k - 1] <= 1e-12 * eigenvalues[-1]:
        return None
    return {"P": V[:, -k:] @ V[:, -k:].T}


def _pca_model(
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


def kmeans_relaxation(X: Any, k: int = 2) -> Problem:
    """minimize ½⟨D, Z⟩  subject to  Z ⪰ 0, Z ≥ 0, Z1 = 1, tr Z = k.

    D holds the squared distances between rows. A clustering is the Z with 1 / (cluster size)
    wherever two rows share a cluster, and then the objective is its inertia.

    Args:
        X, k: the data, with a point in each row, and the number of clusters.

    Returns:
        A Problem in Z, whose optimum is a lower bound on every clustering's inertia.

    Raises:
        ValueError: if the data are malformed, or k is not from 1 to the number of rows.
        TooLargeError: if Z is too large for the memory.

    >>> import convexml as cm
    >>> round(cm.solve(cm.kmeans_relaxation([0, 1, 5, 6], k=2)).value, 3)
    1.0
    """
    table = as_table(X, copy=False)
    n = table.shape[0]
    k = as_count(k, "k", most=n)
    _require_room(n, "rows", "Use a sample of the rows, or the KMeans estimator.")
    D = Data(squared_distances(table.values, table.values), "D")
    Z = cp.Variable((n, n), name="Z", symmetric=True)
    constraints = [
        (Z >> 0).set_label("semidefinite"),
        (Z >= 0).set_label("nonnegative"),
        (cp.sum(Z, axis=1) == 1).set_label("rows sum to one"),
        (cp.trace(Z) == k).set_label("clusters"),
    ]
    return Problem(cp.Minimize(0.5 * cp.sum(cp.multiply(D, Z))), constraints)


def _require_room(side: int, what: str, alternative: str) -> None:
    problem = f"A semidefinite problem over {side:,} {what}"
    require_memory(_SEMIDEFINITE_BYTES * side**2, problem, alternative)
