"""Whether a matrix is positive semidefinite, by a factorisation, in any units."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_lapack_funcs
from scipy.sparse.linalg import splu

# Entries that were stored in single precision or to six digits err by up to 5e-6 of their size,
# with a deviation of 5e-6/√3. The norm of such a matrix of errors is about twice that of its rows.
_ROUNDING = 6e-6

# cvxpy's own tolerance for an eigenvalue, here against the largest entry.
_NEGLIGIBLE = 1e-10


def negative_eigenvalue(P: Any) -> float | None:
    """The least eigenvalue of a symmetric P scaled to a unit diagonal, to two digits.

    None, if P is positive semidefinite but for the rounding of its entries.
    """
    if not sp.issparse(P) and _is_definite(P, np.zeros(len(P))):
        return None
    diagonal, sums = P.diagonal().real, abs(P).sum(axis=1)
    if (sums <= (2 + _NEGLIGIBLE) * diagonal).all():
        return None  # by Gershgorin's theorem
    # What is left of a row that cancelled has no unit to scale by. A variable in small units is
    # another matter: it is apart from the large ones, or its diagonal is far below the rest.
    small = sums <= _NEGLIGIBLE * np.abs(diagonal).max()
    # A negative entry that cvxpy would refuse is no residue if it stands alone, or above rounding.
    alone, rounding = sums == -diagonal, len(sums) * np.finfo(float).eps * diagonal.max()
    small &= (diagonal >= -_NEGLIGIBLE) | ~(alone | (diagonal < -rounding))
    beside_large = (abs(P) @ ~small > 0) & (diagonal > _ROUNDING * sums)
    scale = np.sqrt(np.where(diagonal != 0, np.abs(diagonal), sums))
    scale = 1 / np.where(small & ((diagonal <= 0) | beside_large), np.inf, scale)
    scaled = P * scale * scale[:, None]
    norms = np.sqrt(np.maximum((abs(scaled) ** 2).sum(axis=1), 1))
    if _is_definite(scaled, _ROUNDING * norms):
        return None
    low, high = _ROUNDING, 2 * abs(scaled).sum(axis=1).max()
    while high > 1.002 * low:
        shift = np.sqrt(low * high)
        low, high = (
            (low, shift) if _is_definite(scaled, np.full(len(norms), shift)) else (shift, high)
        )
    return -float(f"{low:.2g}")


def _is_definite(P: Any, shift: np.ndarray) -> bool:
    """Whether P + diag(shift) has a Cholesky factor."""
    if not sp.issparse(P):
        shifted = np.array(P.T, order="F")
        shifted.flat[:: len(P) + 1] += shift
        return get_lapack_funcs("potrf", [shifted])(shifted, overwrite_a=True)[1] == 0
    try:
        # With pivots from the diagonal alone, LU is LDLᵀ, and U's diagonal is D.
        shifted, options = sp.csc_array(P + sp.diags_array(shift)), {"SymmetricMode": True}
        factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    except RuntimeError:
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal().real > 0).all())
