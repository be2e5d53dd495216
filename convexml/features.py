"""Feature maps, which let a linear model fit a curve."""

import math
from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table, aligned, as_table
from convexml.kernels import RBF, KernelMatrix
from convexml.runtime.memory import require_memory

__all__ = ["polynomial", "rbf"]


def polynomial(X: Any, degree: int) -> Any:
    """Every product of 1 to `degree` features: x₁, x₂, x₁², x₁x₂, x₂², and so on.

    Args:
        X: a column for each feature xⱼ.
        degree: the most factors in a product.

    Returns:
        The products, with no constant column, since models have an intercept. A frame gives a frame
        with columns such as "age^2" and "age bmi", and a sparse matrix gives a sparse one.

    Raises:
        ValueError: the products overflow, would not fit in memory, or two would share a name.

    >>> polynomial([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    table, degree = as_table(X, copy=False), as_count(degree, "degree", most=1000)
    columns = math.comb(table.shape[1] + degree, degree) - 1
    require_memory(
        _expanded_bytes(table, degree, columns),
        f"The polynomial features of degree {degree} in {table.shape[1]:,} variables",
        "Lower the degree, or use kernels.Polynomial, which never forms them.",
    )
    from sklearn.preprocessing import PolynomialFeatures

    expansion = PolynomialFeatures(degree, include_bias=False).set_output(transform="default")
    with np.errstate(over="ignore", invalid="ignore"):
        values = expansion.fit_transform(table.values)
    if not np.isfinite(values.data if sp.issparse(values) else values).all():
        raise ValueError(f"The powers of X overflow at degree {degree}. Scale X first.")
    if table.names is None or not hasattr(X, "columns"):
        return values
    names = list(expansion.get_feature_names_out(table.names))
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"Two of the products would be named {repeated!r}. Rename that column.")
    if table.index is not None:
        return type(X)(values, index=table.index, columns=names)
    columns_by_name = dict(zip(names, values.T, strict=True))
    return getattr(type(X), "from_pydict", type(X))(columns_by_name)


def _expanded_bytes(table: Table, degree: int, columns: int) -> int:
    if not sp.issparse(table.values):
        return 8 * table.shape[0] * columns
    rows_by_length = np.bincount(np.diff(table.values.indptr)).tolist()
    entries = sum(n * math.comb(k + degree, degree) for k, n in enumerate(rows_by_length) if n)
    return 16 * entries + 8 * columns


def rbf(X: Any, centers: Any, sigma: float = 1.0) -> np.ndarray:
    """φⱼ(x) = exp(−‖x − cⱼ‖² / (2σ²)), for each row x and each centre cⱼ.

    Args:
        X: the rows x.
        centers: the rows cⱼ, with the columns of X.
        sigma: the width σ > 0.

    Returns:
        An array with a column for each centre.

    Raises:
        ValueError: the columns differ, or the array would not fit in memory.

    >>> rbf([0, 1], centers=[0], sigma=1).round(3)
    array([[1.   ],
           [0.607]])
    """
    table, sigma = as_table(X, copy=False), as_number(sigma, "sigma", positive=True)
    centers = aligned(as_table(centers, "centers", copy=False), table.names, table.shape[1])
    n, k = table.shape[0], centers.shape[0]
    require_memory(8 * n * k, f"{k:,} RBF features of {n:,} rows", "Use fewer centers.")
    return KernelMatrix(RBF(0.5 / sigma / sigma), table.values, centers).dense()
