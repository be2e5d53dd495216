"""Kernels k(x, z), and their matrices Kᵢⱼ = k(xᵢ, xⱼ), which are computed block by block.

A kernel is any function of two blocks of rows that returns the matrix of k over their pairs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from convexml.errors import NotAKernelError
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Matrix, as_table, dense
from convexml.linalg.definiteness import negative_eigenvalue
from convexml.linalg.fast_exp import exp_in_place
from convexml.runtime.memory import fits, require_memory
from convexml.runtime.threads import BLOCK, in_parallel, slices

__all__ = ["RBF", "KernelMatrix", "Linear", "Mercer", "Polynomial", "mercer"]

type Kernel = Callable[[Any, Any], Any] | Literal["precomputed"]
type Index = np.ndarray | slice

# A matrix that was computed in single precision is asymmetric by about this much of its size.
_ROUNDING = 1e-6
_MOST_FEATURES = 500
_MOST_TESTED = 5000
_TILE_COLUMNS = 512


class _Builtin:
    def __call__(self, A: Any, B: Any) -> np.ndarray:
        """The matrix of k(a, b) over the rows a of A and b of B."""
        left, right = as_table(A, "A", copy=False), as_table(B, "B", copy=False)
        return KernelMatrix(self, left.values, right.values).dense()


@dataclass(frozen=True)
class Linear(_Builtin):
    """k(x, z) = xᵀz.

    >>> Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """


@dataclass(frozen=True)
class Polynomial(_Builtin):
    """k(x, z) = (γ xᵀz + c)^degree.

    >>> Polynomial(2, 1)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int = 2
    c: float = 1.0
    gamma: float = 1.0

    def __post_init__(self) -> None:
        as_count(self.degree, "degree", least=0)
        as_number(self.c, "c", signed=True)
        as_number(self.gamma, "gamma")


@dataclass(frozen=True)
class RBF(_Builtin):
    """k(x, z) = exp(−γ‖x − z‖²).

    >>> RBF(0.5)([[0, 0]], [[0, 0], [1, 1]]).round(3)
    array([[1.   , 0.368]])
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        as_number(self.gamma, "gamma")


class KernelMatrix:
    """Kᵢⱼ = k(xᵢ, zⱼ), over the rows of X and of Z, which is X unless given.

    X and Z are clean float64 arrays or CSR arrays, and are not copied.
    `KernelMatrix("precomputed", K)` holds the matrix K itself.
    """

    def __init__(self, kernel: Kernel, X: Matrix, Z: Matrix | None = None) -> None:
        self.kernel, self.X = kernel, X
        self._dense: np.ndarray | None = None
        self._last: tuple[np.ndarray, np.ndarray, float] | None = None
        self._left, self._right = X, X if Z is None else Z
        self.shape: tuple[int, int] = (X.shape[0], self._right.shape[0])
        self._exponent_is_product = False
        self.features: np.ndarray | None = None
        if isinstance(kernel, str) and kernel == "precomputed":
            self._dense, self.shape = dense(X), X.shape
        elif not callable(kernel) or isinstance(kernel, type):
            raise ValueError(
                "kernel must be Linear(), Polynomial(degree, c), RBF(gamma), a function of two "
                f'blocks of rows, or "precomputed", but is {kernel!r}.'
            )
        elif X.shape[1] != self._right.shape[1]:
            raise ValueError(
                f"A kernel compares rows of one length, not {X.shape[1]} and "
                f"{self._right.shape[1]}."
            )
        elif isinstance(kernel, RBF) and (factors := _rbf_factors(kernel.gamma, X, self._right)):
            (self._left, self._right), self._exponent_is_product = factors, True

    def block(self, rows: Index, columns: Index) -> np.ndarray:
        """K[rows][:, columns], as a new array."""
        if self._dense is not None:
            if isinstance(rows, slice) or isinstance(columns, slice):
                return np.array(self._dense[rows, columns])
            return self._dense[np.ix_(rows, columns)]
        left, right = self._left[rows], self._right[columns]
        result = np.empty((left.shape[0], right.shape[0]))
        if result.size:
            self._each(lambda some: self._fill(result[some], left[some], right), *result.shape)
        return result

    def matvec(self, v: np.ndarray) -> np.ndarray:
        """Kv, from the columns where v is not zero, or where it differs from the last v."""
        v = np.array(v, dtype=float)
        if self.features is not None:
            return self.features @ (self.features.T @ v)
        if self._dense is not None or self.shape[0] * self.shape[1] <= BLOCK:
            return self.dense() @ v
        if isinstance(self.kernel, Linear):
            return self._left @ (self._right.T @ v)
        start, change, size = 0.0, v, float(np.abs(v).sum())
        summed = size
        if (last := self._last) is not None and last[0].shape == v.shape:
            step = v - last[0]
            # Rounding grows with all that was ever added, so start afresh once that dwarfs v.
            total = last[2] + float(np.abs(step).sum())
            if np.count_nonzero(step) < np.count_nonzero(v) and total <= 100 * size:
                start, change, summed = last[1], step, total  # type: ignore[assignment]
        product = start + self._product(change)
        self._last = (v, product, summed)
        return product.copy()

    def dense(self) -> np.ndarray:
        """The whole matrix, which is built once."""
        if self._dense is None:
            require_memory(
                8 * self.shape[0] * self.shape[1],
                f"The whole {self.shape[0]:,} × {self.shape[1]:,} kernel matrix",
                "Use fewer rows, or a linear model on features.rbf with a few thousand centers.",
            )
            self._dense = self.block(slice(None), slice(None))
        return self._dense

    def expand_if_large(self, weight: float, most: int = _MOST_FEATURES) -> None:
        """Hold K as ΦΦᵀ, with Φ in `features`, where that is small and K has lost its digits.

        A polynomial of columns far from zero is huge, and what tells rows apart is in its last
        digits. Φ loses half as many. `weight` is the size of the vectors that K will multiply, and
        Φ may have `most` columns.
        """
        kernel = Polynomial(1, 0.0) if isinstance(self.kernel, Linear) else self.kernel
        if not isinstance(kernel, Polynomial) or kernel.c < 0 or not kernel.degree:
            return
        (n, d), degree = self.X.shape, int(kernel.degree)
        largest = kernel.gamma * (self.X * self.X).sum(axis=1).max() + kernel.c
        count = math.comb(d + int(kernel.c > 0) + degree - 1, degree)
        if largest > (1e6 / weight) ** (1 / degree) and count <= most and fits(40 * n * count):
            self.features = feature_map(kernel, self.X)

    def require_psd(self) -> None:
        """Raise unless K is symmetric and positive semidefinite.

        A function's matrix on more than 5,000 rows is never built, so its rows are tested in random
        groups of that many. So are those of a precomputed matrix that leaves no room for a factor.
        """
        n = self.shape[0]
        if n != self.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, not {self.shape}.")
        if isinstance(self.kernel, _Builtin) and getattr(self.kernel, "c", 0) >= 0:
            # It is a kernel by construction, but may overflow, and first of all on the longest row.
            longest = np.argmax((self.X * self.X).sum(axis=1), keepdims=True)
            self.block(longest, longest)
            return
        # A function that gives no matrix is told so before blocks of unequal sides trip it up.
        self.block(slice(2), slice(2))
        groups = 1 if isinstance(self.kernel, str) and fits(40 * n * n) else -(-n // _MOST_TESTED)
        for rows in np.array_split(np.random.default_rng(0).permutation(n), groups):
            K = self.block(np.sort(rows), np.sort(rows))
            if not _is_symmetric(K):
                fault = "symmetric"
            elif (eigenvalue := negative_eigenvalue((K + K.T) / 2)) is not None:
                fault = "positive semidefinite: scaled to a unit diagonal, it has the eigenvalue "
                fault += f"{eigenvalue:g}"
            else:
                continue
            raise NotAKernelError(
                f"The kernel's matrix on X is not {fault}. So this is not a kernel and the "
                "problem is not convex. kernels.mercer(kernel, X) gives the evidence."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out of a pickle what can be computed again."""
        kept = self._dense if isinstance(self.kernel, str) else None
        return {**self.__dict__, "_dense": kept, "_last": None}

    def _each(self, work: Callable[[slice], None], rows: int, columns: int) -> None:
        """Do the work on every block of rows. A user's function need not be safe on threads."""
        if isinstance(self.kernel, _Builtin):
            in_parallel(work, slices(rows, columns))
        else:
            for block in slices(rows, columns):
                work(block)

    def _product(self, v: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(v if v.ndim == 1 else v.any(axis=1))
        groups = [used[i : i + _TILE_COLUMNS] for i in range(0, len(used), _TILE_COLUMNS)]
        parts = [(self._right[group], v[group]) for group in groups]
        product = np.zeros((self.shape[0], *v.shape[1:]))

        def add(rows: slice) -> None:
            left = self._left[rows]
            for right, entries in parts:
                tile = np.empty((left.shape[0], right.shape[0]))
                self._fill(tile, left, right)
                product[rows] += tile @ entries

        self._each(add, self.shape[0], min(len(used), _TILE_COLUMNS))
        return product

    def _fill(self, out: np.ndarray, left: Matrix, right: Matrix) -> None:
        kernel = self.kernel
        if not isinstance(kernel, _Builtin):
            out[:] = _call(kernel, left, right)
        elif isinstance(kernel, RBF) and not self._exponent_is_product:
            np.exp(-kernel.gamma * squared_distances(left, right), out=out)
        else:
            if sp.issparse(left) or sp.issparse(right):
                out[:] = dense(left @ right.T)
            else:
                np.matmul(left, right.T, out=out)
            if isinstance(kernel, RBF):
                exp_in_place(out, compiled=self.shape[0] * self.shape[1] > 4e6)
            elif isinstance(kernel, Polynomial):
                _raise_to_power(out, kernel)


def feature_map(kernel: Any, X: Matrix) -> np.ndarray:
    """Φ, the weighted monomials for which a linear or polynomial kernel's matrix is ΦΦᵀ."""
    if isinstance(kernel, Linear):
        return dense(X)
    degree, base = int(kernel.degree), kernel.gamma**0.5 * dense(X)
    base = np.column_stack([base, np.full(len(base), kernel.c**0.5)]) if kernel.c else base
    products = list(combinations_with_replacement(range(base.shape[1]), degree))
    repeats = [math.prod(map(math.factorial, np.bincount(p or [0]))) for p in products]
    columns = np.column_stack([base[:, list(p)].prod(axis=1) for p in products])
    return columns * np.sqrt(math.factorial(degree) / np.array(repeats, float))


def _raise_to_power(products: np.ndarray, kernel: Polynomial) -> None:
    base = kernel.gamma * products + kernel.c
    products[:] = 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        # Squaring and multiplying is many times faster than pow.
        for bit in f"{int(kernel.degree):b}":
            products *= products
            if bit == "1":
                products *= base
    if not np.isfinite(products).all():
        raise ValueError(f"{kernel} overflows on this data. Scale X, or lower gamma or degree.")


def _call(kernel: Any, left: Matrix, right: Matrix) -> np.ndarray:
    values, shape = dense(kernel(left, right)), (left.shape[0], right.shape[0])
    if values.shape != shape:
        raise ValueError(
            f"kernel must take two blocks of rows and return one value for each pair: shape "
            f"{shape} here, but it returned shape {values.shape}."
        )
    if np.iscomplexobj(values) or not np.isfinite(values).all():
        raise ValueError("kernel returned a value that is not a finite real number.")
    return values


def _rbf_factors(gamma: float, X: Matrix, Z: Matrix) -> tuple[Matrix, Matrix] | None:
    """L and R with LRᵀ = −γ‖x − z‖², or None if that product would cancel too many digits."""
    stack: Any = np.hstack
    if sp.issparse(X) or sp.issparse(Z):
        X, Z = sp.csr_array(X), sp.csr_array(Z)
        stack = lambda parts: sp.hstack([sp.csr_array(p) for p in parts], format="csr")  # noqa: E731
    elif len(Z):
        centre = Z.mean(axis=0)
        X, Z = X - centre, Z - centre
    x, z = (-gamma * (A * A).sum(axis=1)[:, None] for A in (X, Z))
    # A row of X that is far from all of Z has k = 0 whatever the rounding.
    if z.min(initial=0.0) < -1e4:
        return None
    return stack([2 * gamma * X, x, np.ones_like(x)]), stack([Z, np.ones_like(z), z])


def squared_distances(A: Matrix, B: Matrix) -> np.ndarray:
    """‖a − b‖² over the rows of A and of B, from differences wherever products would cancel."""
    if not (sp.issparse(A) or sp.issparse(B)):
        return cdist(A, B, "sqeuclidean")
    A, B = sp.csr_array(A), sp.csr_array(B)
    squares = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1)
    result = squares - 2 * dense(A @ B.T)
    i, j = np.nonzero(result < 1e-4 * squares)
    for some in slices(len(i), A.nnz // max(A.shape[0], 1)):
        result[i[some], j[some]] = (A[i[some]] - B[j[some]]).power(2).sum(axis=1)
    return result


@dataclass(frozen=True)
class Mercer:
    """Whether a Gram matrix K is symmetric and positive semidefinite. It is true if so.

    Attributes:
        psd: the verdict.
        symmetric: whether K = Kᵀ.
        smallest_eigenvalue: that of K's symmetric part.
        witness: a unit vector v with vᵀKv < 0, or None if there is none.
    """

    psd: bool
    symmetric: bool
    smallest_eigenvalue: float
    witness: np.ndarray | None

    def __bool__(self) -> bool:
        return self.psd


def mercer(kernel: Kernel, X: Any) -> Mercer:
    """Mercer's condition on these rows: vᵀKv ≥ 0 for every v, up to rounding.

    Args:
        kernel: k, whose Gram matrix is Kᵢⱼ = k(xᵢ, xⱼ).
        X: the rows xᵢ, or K itself if the kernel is "precomputed".

    Returns:
        The verdict, with a vector v that shows it if the condition fails.

    Raises:
        ValueError: the kernel gives no finite matrix of the right shape, or that is too large.

    >>> bool(mercer(RBF(1.0), [0, 1, 2]))
    True
    >>> verdict = mercer(lambda A, B: abs(A - B.T), [0, 1])
    >>> verdict.psd, verdict.smallest_eigenvalue
    (False, -1.0)
    """
    matrix = KernelMatrix(kernel, as_table(X, copy=False).values)
    n = matrix.shape[0]
    if n != matrix.shape[1]:
        matrix.require_psd()
    require_memory(40 * n * n, f"Mercer's test on {n:,} rows", "Test a sample of the rows.")
    K, symmetric = (matrix.dense() + matrix.dense().T) / 2, _is_symmetric(matrix.dense())
    values, vectors = np.linalg.eigh(K)
    witness = None if negative_eigenvalue(K) is None else vectors[:, 0].copy()
    return Mercer(symmetric and witness is None, symmetric, float(values[0]), witness)


def _is_symmetric(K: np.ndarray) -> bool:
    return bool(np.abs(K - K.T).max() <= _ROUNDING * np.abs(K).max())
