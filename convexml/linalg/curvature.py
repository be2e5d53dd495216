"""Positive semidefinite matrices D over a term's rows, from which AᵀDA is built.

Each is also known through a root B with D = BᵀB, which keeps the digits that AᵀDA loses.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from convexml.linalg import storage
from convexml.linalg.congruence import Congruence
from convexml.linalg.operators import Design, Matrix, Selection, places
from convexml.linalg.spectral import square_root
from convexml.linalg.storage import EPSILON, Storage


@dataclass(eq=False)
class Diagonal:
    """D = diag(weights)."""

    weights: np.ndarray

    def scaled(self, factor: float) -> Diagonal:
        """factor · D."""
        return replace(self, weights=factor * self.weights)

    def matvec(self, r: np.ndarray) -> np.ndarray:
        """Dr."""
        return self.weights * r

    def root(self, r: np.ndarray) -> np.ndarray:
        """Br."""
        return np.sqrt(self.weights) * r

    def root_transposed(self, y: np.ndarray) -> np.ndarray:
        """Bᵀy."""
        return np.sqrt(self.weights) * y

    def gram(self, matrix: Matrix, free: np.ndarray) -> np.ndarray:
        """AᵀDA on the `free` columns, dense."""
        return matrix.gram(self.weights, free)


@dataclass(eq=False)
class Stretched(Diagonal):
    """A diagonal, stretched along a few directions in each group of rows.

    D = √W (I + Σ (stretch − 1) uuᵀ) √W, where `unit` holds one unit vector u per group. This is
    the shape of the Hessian of a norm, of log-sum-exp, and of the barrier of a cone. For several
    orthogonal directions, `unit` and `groups` have a row for each.
    """

    groups: np.ndarray
    unit: np.ndarray
    stretch: np.ndarray

    def _stretched(self, y: np.ndarray, by: np.ndarray) -> np.ndarray:
        along = np.bincount(self.groups.ravel(), (self.unit * y).ravel(), len(by))
        moved = ((by - 1) * along)[self.groups] * self.unit
        return y + (moved if moved.ndim == 1 else moved.sum(axis=0))

    def matvec(self, r: np.ndarray) -> np.ndarray:
        """Dr."""
        return super().root(self._stretched(super().root(r), self.stretch))

    def root(self, r: np.ndarray) -> np.ndarray:
        """Br."""
        return self._stretched(super().root(r), np.sqrt(self.stretch))

    def root_transposed(self, y: np.ndarray) -> np.ndarray:
        """Bᵀy."""
        return super().root(self._stretched(y, np.sqrt(self.stretch)))

    def directions(self, matrix: Matrix, free: np.ndarray) -> Storage:
        """One row uᵀ√W A for each group."""
        entries = super().root(self.unit)
        if len(self.stretch) == 1:
            return matrix.rmatvec(entries)[None, free]
        at = self.groups.ravel(), np.arange(entries.size) % matrix.height
        mixer = sp.csr_array((entries.ravel(), at), (len(self.stretch), matrix.height))
        return storage.suited(mixer @ matrix.explicit(free))

    def gram(self, matrix: Matrix, free: np.ndarray) -> np.ndarray:
        """AᵀDA on the `free` columns, dense."""
        result = matrix.gram(self.weights, free)
        if isinstance(matrix, Design) and matrix.copies > 1 and (self.stretch <= 1).all():
            data_rows = np.arange(matrix.height) // matrix.copies
            if np.array_equal(self.groups, data_rows):
                return result - self._lost_by_rows(matrix, free)
        rows = self.directions(matrix, free)
        return result + storage.to_dense(rows.T @ storage.scale_rows(rows, self.stretch - 1))

    def _lost_by_rows(self, matrix: Design, free: np.ndarray) -> np.ndarray:
        """Σ (1 − stretch)(x ⊗ u)(x ⊗ u)ᵀ over the rows x of the data, a block at a time."""
        mix = (matrix.scale * super().root(self.unit)).reshape(-1, matrix.copies)
        shrink = np.sqrt(1 - self.stretch)

        def gram_of(rows: slice) -> np.ndarray:
            piece = storage.scaled_piece(matrix.blocks, shrink, rows)
            outer = (piece[:, :, None] * mix[rows, None, :]).reshape(len(piece), -1)
            return outer.T @ outer

        place = places(free, matrix.width)[matrix.columns.ravel()]
        result = np.zeros((len(free) + 1, len(free) + 1))
        result[place[:, None], place] = storage.sum_over_rows(gram_of, len(mix), len(place))
        return result[:-1, :-1]


def stretched(
    weights: np.ndarray, groups: np.ndarray, direction: np.ndarray, stretch: np.ndarray
) -> Stretched:
    """A `Stretched` whose directions need not have unit length, and may be zero."""
    length = np.sqrt(np.bincount(groups, direction**2, len(stretch)))
    return Stretched(weights, groups, direction / np.where(length > 0, length, 1)[groups], stretch)


def along_axes(weights: np.ndarray, axes: np.ndarray, stretch: np.ndarray) -> Stretched:
    """For equal blocks of rows, where block k has `stretch[k, j]` along `axes[k, j]`."""
    count, directions, size = axes.shape
    groups = np.arange(stretch.size).reshape(count, directions).T.repeat(size, axis=1)
    unit = axes.transpose(1, 0, 2).reshape(directions, -1)
    return Stretched(weights.ravel(), groups, unit, stretch.ravel())


def of_roots(B: np.ndarray) -> Stretched:
    """BᵀB for each of a stack of small roots. No stretch is below 1, so that nothing cancels."""
    scale = np.sqrt(np.einsum("kij,kij->kj", B, B))
    _, sizes, axes = np.linalg.svd(B / scale[:, None], full_matrices=False)
    least = np.maximum(sizes[:, -1:], EPSILON)
    return along_axes((scale * least) ** 2, axes[:, :-1], (sizes[:, :-1] / least) ** 2)


class Symmetric(Protocol):
    """A symmetric matrix that need not be stored, as a kernel matrix is not."""

    shape: tuple[int, int]

    def matvec(self, v: np.ndarray) -> np.ndarray:
        """Pv."""

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Some entries, as a new array."""

    def dense(self) -> np.ndarray:
        """All the entries."""


@dataclass(eq=False)
class Form:
    """D = factor · P, for a full matrix P."""

    P: Symmetric
    factor: float

    def scaled(self, factor: float) -> Form:
        """factor · D."""
        return Form(self.P, self.factor * factor)

    def matvec(self, r: np.ndarray) -> np.ndarray:
        """Dr."""
        return self.factor * self.P.matvec(r)

    def root(self, r: np.ndarray) -> np.ndarray:
        """Br."""
        return self._root @ r

    def root_transposed(self, y: np.ndarray) -> np.ndarray:
        """Bᵀy."""
        return y @ self._root

    def gram(self, matrix: Matrix, free: np.ndarray) -> np.ndarray:
        """AᵀDA on the `free` columns, dense."""
        if isinstance(matrix, Selection):
            place = places(free, matrix.width)[matrix.columns]
            rows = np.flatnonzero(place >= 0)
            if np.array_equal(place[rows], np.arange(len(free))):
                block, scale = self.P.block(rows, rows), matrix.scale[rows]
                block *= scale
                block *= self.factor * scale[:, None]
                return block
        A = matrix.explicit(free)
        return self.factor * (A.T @ (A.T @ self.P.dense()).T)

    @cached_property
    def _root(self) -> np.ndarray:
        return np.sqrt(self.factor) * square_root(self.P.dense())


Curvature = Diagonal | Form | Congruence
