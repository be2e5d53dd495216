"""Semidefinite problems, which see the data only through its covariance or its distances."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.closed_forms.spectral import pca_closed_form, pca_model
from convexml.expressions.leaves import Data
from convexml.inputs.settings import as_count
from convexml.inputs.tables import as_table
from convexml.inputs.vectors import as_weights
from convexml.kernels import squared_distances
from convexml.linalg.moments import moments
from convexml.problem import FormulationInfo, Problem
from convexml.runtime.memory import require_memory

# A generous allowance for cvxpy's compilation and SCS's factors, per entry of a matrix variable.
_SEMIDEFINITE_BYTES = 4000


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
    model = partial(pca_model, Sigma.value, k, found.means[0], table.names)
    info = FormulationInfo(partial(pca_closed_form, Sigma.value, k), model=model)
    return Problem(cp.Maximize(cp.trace(Sigma @ P)), constraints).with_info(info)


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
