"""An exact change of variables that takes large offsets out of the data.

Scaling needs no such step: every factorisation equilibrates its own columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from convexml.linalg import storage
from convexml.linalg.operators import Design, design
from convexml.structure.core import Structure, Term
from convexml.structure.reductions.base import Reduction

_FAR = 30.0
"""A column this many of its spreads from zero costs three digits of a Gram matrix."""


@dataclass(eq=False)
class Centring(Reduction):
    """The variable `anchor` is replaced by z[anchor] + meansᵀz[columns] + shift.

    With a matrix of variables, `anchor` is a row of it and `columns` are all its rows.
    """

    anchor: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    shift: float

    def apply(self, z: np.ndarray) -> np.ndarray:
        return self._moved(z, 1.0)

    def invert(self, z: np.ndarray) -> np.ndarray:
        return self._moved(z, -1.0)

    def direction(self, v: np.ndarray) -> np.ndarray:
        """A centred direction in the original variables. Means that cancel leave nothing."""
        v, local = v.copy(), v[self.columns]
        size = np.abs(self.means) @ np.abs(local)
        v[self.anchor] -= storage.unless_cancelled(self.means @ local, size, len(local))
        return v

    def _moved(self, z: np.ndarray, sign: float) -> np.ndarray:
        z = z.copy()
        z[self.anchor] += sign * (self.means @ z[self.columns] + self.shift)
        return z

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the centred variables."""
        result = gradient.copy()
        result[self.columns] -= np.multiply.outer(self.means, gradient[self.anchor])
        return result

    def applied(self, structure: Structure) -> Structure:
        """The structure in the centred variables."""
        linear = self.slope(structure.linear)
        constant = structure.constant - self.shift * float(linear[self.anchor].sum())
        terms = [self._term(term) for term in structure.terms]
        return Structure(terms, linear, constant, structure.intercepts)

    def _term(self, term: Term) -> Term:
        matrix = term.matrix
        if not np.isin(self.anchor, matrix.columns).any():
            return term
        pointer = np.zeros(matrix.width)
        pointer[self.anchor] = 1
        moved = self.shift * matrix.matvec(pointer)
        term = replace(term, offset=term.offset - moved, removed=float(np.abs(moved).max()))
        if not self.means.any():
            return term
        if isinstance(matrix, Design) and np.array_equal(matrix.columns, self.columns):
            return replace(term, matrix=self._same_columns(matrix))
        block = np.array(storage.to_dense(matrix.explicit(np.arange(matrix.width))))
        columns = self.columns.reshape(len(self.means), -1)
        for some, anchor in zip(columns.T, np.ravel(self.anchor), strict=True):
            block[:, some] -= np.outer(block[:, anchor], self.means)
        return replace(term, matrix=design(block, matrix.width))

    def _same_columns(self, matrix: Design) -> Design:
        is_anchor = (self.columns == self.anchor).reshape(len(self.means), -1)[:, 0]
        along = matrix.column(int(is_anchor.argmax()))
        block = np.concatenate([storage.to_dense(block) for block in matrix.blocks], axis=1)
        for j in np.flatnonzero(self.means):
            block[:, j] -= self.means[j] * along
        removed = np.abs(self.means) * np.sqrt(along @ along / len(along))
        return replace(matrix, blocks=[block], removed=removed)


def centring(structure: Structure) -> Centring | None:
    """The change of variables that the tallest term calls for, if it calls for one."""
    tall = (term for term in structure.terms if isinstance(term.matrix, Design))
    term = max(tall, key=lambda term: term.height, default=None)
    if term is None or term.height < 2:
        return None
    matrix, offset = term.matrix, term.offset
    assert isinstance(matrix, Design)
    # Centring would fill in a sparse matrix.
    if matrix.is_sparse:
        return None
    if matrix.entries > storage.SMALL:
        matrix, offset = matrix.sample, offset[matrix.few_rows]
    data = storage.side_by_side([storage.to_dense(block) for block in matrix.blocks])
    at = matrix.intercept if matrix.intercept is not None else _constant_column(data)
    if at is None:
        return None
    means = _far_means(data, data[:, at])
    means[at] = 0
    along = matrix.scale * data[:, at].repeat(matrix.copies)
    shift = float(_far_means(offset[:, None], along)[0])
    if not (shift or means.any()):
        return None
    return Centring(matrix.columns[at], matrix.columns, means, shift)


def _constant_column(data: np.ndarray) -> int | None:
    """A column that is an intercept's, perhaps but for the signs of rows, as in max(e, −e)."""
    for entries in (data, np.abs(data)):
        if len(constant := np.flatnonzero((entries == entries[0]).all(axis=0) & (data[0] != 0))):
            return int(constant[0])
    return None


def _far_means(data: np.ndarray, along: np.ndarray) -> np.ndarray:
    """The multiple of `along` in each column that is nearly such a multiple, and 0 elsewhere."""
    length = along @ along
    means = along @ data / (length or 1.0)
    far = means**2 * length > (1 - _FAR**-2) * np.einsum("ij,ij->j", data, data)
    if not far.any():
        return np.zeros(len(means))
    # A column's own entry is subtracted without rounding, so a constant column becomes zero.
    row = np.abs(along).argmax()
    own = data[row] / along[row]
    return far * np.where(np.abs(own - means) <= 1e-12 * np.abs(means), own, means)
