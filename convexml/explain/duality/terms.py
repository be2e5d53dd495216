"""One term f(Az + c) of the primal, with its arrays and its transpose in the user's symbols."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.explain.duality.formulas import Factors, Summand, times
from convexml.explain.duality.vocabulary import Vocabulary
from convexml.expressions import nodes
from convexml.linalg import storage
from convexml.structure.affine import Part
from convexml.structure.symbolic import SymbolicTerm


@dataclass
class Pull:
    """A share of Σ Aᵀa, whose entries belong to these columns of z.

    `rows` are those of its block that it uses, if not all.
    """

    summand: Summand
    columns: np.ndarray
    rows: np.ndarray | None = None


class NamedTerm:
    """A term whose arrays are formulas. `places` gives each column's position in its variable.

    Attributes:
        shape: that of its multiplier.
        selection: its map, if each row is a multiple of a variable of its own.
    """

    def __init__(self, term: SymbolicTerm, vocabulary: Vocabulary, places: np.ndarray) -> None:
        self.function, self.affine = term.function, term.affine
        self.vocabulary, self.width = vocabulary, len(places)
        height, parts = term.affine.height, term.affine.parts
        products = [part for part in parts if not part.is_selection]
        widths = [self.function.block, *(part.copies for part in products if part.rows is None)]
        block = next((width for width in widths if width > 1), 1)
        self.shape = (height // block, block) if block > 1 else (height,) * (height > 1)
        self.selection = parts[0] if len(parts) == 1 and parts[0].is_invertible else None
        self._picks = products[0].rows if products else None
        if self.selection is not None:
            self._picks = places[self.selection.columns]
        self.slopes = self.function.slopes(height)
        self.conjugate = self.function.conjugate(self.named)

    def split(self, array: Any, letters: str) -> tuple[Any, Factors]:
        """An array as a scalar times named arrays, in the term's shape if it has that size."""
        array = array.reshape(self.shape) if np.size(array) == self.affine.height > 1 else array
        return self.vocabulary.split(array, letters, self._picks)

    def named(self, array: Any) -> Any:
        """An array of the function, as a number or a constant."""
        if array is self.slopes.span:
            return self.vocabulary.form(array)
        scalar, arrays = self.split(array, "h g k")
        return times(scalar, None, arrays)

    def scaled(self, array: Any, e: Any) -> Summand:
        """array ∘ e."""
        scalar, arrays = self.split(array, "d g h")
        return Summand(scalar, times(1.0, e, arrays))

    def dot(self, array: Any, e: Any, letters: str = "h g k") -> Summand:
        """Σ array ∘ e."""
        scalar, arrays = self.split(array, letters)
        if not e.ndim:
            return Summand(scalar, e)
        if e.ndim == 1 and [power for _, power in arrays] == [1]:
            return Summand(scalar, arrays[0][0] @ e)
        if not arrays and type(e) in nodes.POWERS and e.p.value == 2:
            return Summand(scalar, cp.sum_squares(e.args[0]))
        return Summand(scalar, cp.sum(times(1.0, e, arrays)))

    def pulls(self, a: Summand) -> list[Pull]:
        """Aᵀa, part by part."""
        (k, e), parts = a, self.affine.parts
        if len(parts) > 1 and all(p.is_selection and not p.is_broadcast for p in parts):
            columns = np.unique(np.concatenate([part.columns for part in parts]))
            if len(columns) < len(parts) * self.affine.height:
                # Shifted copies of the same variables read best as one matrix D.
                matrix = self.affine.matrix(self.width).explicit(columns)
                turned = self.vocabulary.transposed(matrix, letters="D F G H")
                return [Pull(Summand(k, turned @ shaped(e, (-1,))), columns)]
        return [self._pull(part, k * part.scale, e) for part in parts]

    def _pull(self, part: Part, scale: Any, e: Any) -> Pull:
        if part.is_broadcast:
            return Pull(self.dot(scale, e, "d g h"), part.columns[:1])
        (k, e), columns, rows = self.scaled(scale, e), part.columns, part.rows
        if part.is_selection:
            columns = columns.reshape(self.shape)
            if columns.ndim == 2 and (columns == columns[0]).all():
                e, columns = cp.sum(e, axis=0), columns[0]
        elif columns.ndim == 2:
            shape = (part.block.shape[0], part.copies)
            e = e if rows is None else gathered(e, rows, shape[0] * shape[1], self.vocabulary)
            e = self.vocabulary.transposed(part.block) @ shaped(e, shape)
        elif self.shape:
            e = self.vocabulary.transposed(part.block, rows) @ shaped(e, (-1,))
        else:
            k, arrays = self.vocabulary.split(k * storage.to_dense(part.unscaled()[0])[0], "a g h")
            e = times(1.0, e, arrays) if arrays else e * np.ones(len(columns))
        return Pull(Summand(k, e), columns, rows)


def shaped(e: Any, shape: tuple[int, ...]) -> Any:
    """An expression in another shape, row by row."""
    shape = (e.size,) if shape == (-1,) else shape
    return e if e.shape == shape else cp.reshape(e, shape, order="C")


def gathered(e: Any, targets: np.ndarray, size: int, vocabulary: Vocabulary) -> Any:
    """The vector to whose entry targets[i] entry i of e is added. A target of −1 drops it."""
    used = np.flatnonzero(targets >= 0)
    if len(used) == size == len(np.unique(targets[used])):
        order = used[np.argsort(targets[used])]
        run = (np.diff(order) == 1).all()
        return shaped(e, (-1,))[slice(int(order[0]), int(order[-1]) + 1) if run else order]
    picking = sp.csr_array((np.ones(len(used)), (used, targets[used])), (len(targets), size))
    return vocabulary.transposed(picking, letters="E") @ shaped(e, (-1,))
