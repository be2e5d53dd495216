"""Symmetric matrices as rows, and the curvature that functions of them have."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from convexml.linalg import storage
from convexml.linalg.operators import Matrix
from convexml.runtime import clock
from convexml.runtime.memory import require_memory
from convexml.runtime.threads import ONE_BLAS_THREAD


@cache
def triangle(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The i and j of each row, and its factor: √2 off the diagonal, so that aᵀr = ⟨A, R⟩."""
    i, j = np.tril_indices(side)
    return i, j, np.where(i == j, 1.0, np.sqrt(2))


def as_matrices(rows: np.ndarray, side: int) -> np.ndarray:
    """A stack of symmetric matrices, from their triangles laid end to end."""
    i, j, factor = triangle(side)
    entries = rows.reshape(-1, len(i)) / factor
    X = np.empty((len(entries), side, side))
    X[:, i, j] = X[:, j, i] = entries
    return X


def as_rows(X: np.ndarray) -> np.ndarray:
    """The triangles of the symmetric parts of a stack of matrices."""
    i, j, factor = triangle(X.shape[-1])
    return ((X[..., i, j] + X[..., j, i]) * (factor / 2)).ravel()


def turned(X: np.ndarray) -> np.ndarray:
    """Each matrix of a stack, transposed."""
    return X.swapaxes(-1, -2)


@dataclass(eq=False)
class Congruence:
    """D = BᵀB, where B takes each symmetric matrix X of a stack to LᵀXR."""

    L: np.ndarray
    R: np.ndarray

    def scaled(self, factor: float) -> Congruence:
        """factor · D."""
        return Congruence(self.L * np.sqrt(factor), self.R)

    def matvec(self, r: np.ndarray) -> np.ndarray:
        """Dr."""
        return self.root_transposed(self.root(r))

    def root(self, r: np.ndarray) -> np.ndarray:
        """Br, or the same for several r laid end to end."""
        X = as_matrices(r, self.L.shape[1]).reshape(-1, *self.L.shape)
        return (turned(self.L) @ X @ self.R).ravel()

    def root_transposed(self, y: np.ndarray) -> np.ndarray:
        """Bᵀy."""
        return as_rows(self.L @ y.reshape(self.L.shape) @ turned(self.R))

    def gram(self, matrix: Matrix, free: np.ndarray) -> np.ndarray:
        """AᵀDA on the `free` columns, dense."""
        used = np.flatnonzero(np.isin(free, matrix.columns))
        A, result = matrix.explicit(free[used]), np.zeros((len(free), len(free)))
        # Writing D out pays where a matrix has about as many variables as entries.
        if len(self.L) == 1 and storage.is_sparse(A) and 4 * len(used) > matrix.height:
            result[np.ix_(used, used)] = A.T @ (A.T @ self._written_out()).T
        elif len(used):
            what = f"A semidefinite constraint on {len(used):,} variables"
            require_memory(40 * len(used) * self.L.size, what, "Use smaller matrices.")
            clock.require_time(work := len(used) * self.L.size * (len(used) + 4 * self.L.shape[1]))
            with ONE_BLAS_THREAD.lifted(work):
                images = self.root(storage.to_dense(A).T).reshape(len(used), -1)
                result[np.ix_(used, used)] = images @ images.T
        return result

    def _written_out(self) -> np.ndarray:
        P, Q = self.L[0] @ self.L[0].T, self.R[0] @ self.R[0].T
        i, j, factor = triangle(len(P))
        require_memory(32 * len(i) ** 2, f"A {len(P)} × {len(P)} matrix", "Use a smaller one.")
        D = np.zeros((len(i), len(i)))
        for k, m in ((i, j), (j, i)):
            D += P[i][:, k] * Q[j][:, m] + Q[i][:, k] * P[j][:, m]
        return D * (factor / 4) * factor[:, None]
