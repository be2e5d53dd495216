"""One term f(Az + c) of the primal, with its arrays and its transpose in the user's symbols."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.explain.duality.monomials import Monomial, Summand
from convexml.explain.duality.vocabulary import Vocabulary
from convexml.linalg import storage
from convexml.structure.affine import Entries, Product
from convexml.structure.symbolic import SymbolicTerm


@dataclass
class Pull:
    """A share of Σ Aᵀa, whose entries belong to these columns of z.

    `rows` are those of its block that it uses, if not all.
    """

    summand: Summand
    columns: np.ndarray
    rows: np.ndarray | None = None


@dataclass(eq=False)
class NamedTerm:
    """A term, beside the same term with the parameters nudged.

    `places` gives, for each column of z, its position within its own variable.
    """

    symbolic: SymbolicTerm
    nudged: SymbolicTerm
    vocabulary: Vocabulary
    places: np.ndarray
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        height, block = self.symbolic.affine.height, self.function.block
        for part in self.symbolic.affine.parts:
            if isinstance(part, Product) and part.rows is None and part.columns.ndim == 2:
                block = max(block, part.columns.shape[1]) if block == 1 else block
        self.shape = (height // block, block) if block > 1 else (height,) * (height > 1)

    @property
    def function(self) -> Any:
        """f."""
        return self.symbolic.function

    @cached_property
    def selection(self) -> Entries | None:
        """The map, if each row is a multiple of a variable of its own."""
        parts = self.symbolic.affine.parts
        if len(parts) != 1 or not isinstance(part := parts[0], Entries) or not part.scale.all():
            return None
        return part if len(np.unique(part.columns)) == len(part.columns) else None

    @cached_property
    def _picks(self) -> np.ndarray | None:
        """Which of the rows that were written are left."""
        if self.selection is not None:
            return self.places[self.selection.columns]
        products = [part for part in self.symbolic.affine.parts if isinstance(part, Product)]
        return products[0].rows if products else None

    def named(self, get: Callable[[SymbolicTerm], Any], letters: str = "c d h g") -> Monomial:
        """An array of the term. One with an entry for each row takes the term's shape."""
        pair = [np.asarray(get(term)) for term in (self.symbolic, self.nudged)]
        if pair[0].size == self.symbolic.affine.height:
            pair = [array.reshape(self.shape) for array in pair]
        return self.vocabulary.monomial(pair[0], pair[1], letters, self._picks)

    def setting(self, get: Callable[[Any], Any]) -> Monomial:
        """An array of the function."""
        return self.named(lambda term: get(term.function), "h g k")

    def scale(self, k: int) -> Monomial:
        """The scale of the rows in part k of the map."""
        return self.named(lambda term: term.affine.parts[k].scale, "d g h")

    @cached_property
    def offset(self) -> Monomial:
        """c."""
        return self.named(lambda term: term.affine.offset)

    def pulls(self, a: Summand) -> list[Pull]:
        """Aᵀa, part by part."""
        found, parts = [], self.symbolic.affine.parts
        if len(parts) > 1 and all(isinstance(p, Entries) and not p.is_broadcast for p in parts):
            columns = np.unique(np.concatenate([part.columns for part in parts]))
            if len(columns) < len(parts) * self.symbolic.affine.height:
                return [self._through_differences(a, columns)]
        for k, part in enumerate(parts):
            weight = self.scale(k) * a.coefficient
            if isinstance(part, Entries):
                found.append(self._through_entries(part, weight, a.expression))
            else:
                scalar, arrays = weight.split()
                pull = self._through_product(k, part, arrays.times(a.expression))
                found.append(Pull(pull.scaled(scalar), part.columns, part.rows))
        return found

    def _through_differences(self, a: Summand, columns: np.ndarray) -> Pull:
        """Shifted copies of the same variables read best as one matrix D."""
        matrix = self.symbolic.affine.matrix(len(self.places)).explicit(columns)
        turned = self.vocabulary.transposed(matrix, letters="D F G H")
        return Pull(Summand(a.coefficient, turned @ shaped(a.expression, (-1,))), columns)

    def _through_entries(self, part: Entries, weight: Monomial, e: Any) -> Pull:
        if part.is_broadcast:
            return Pull(weight.dot(e), part.columns[:1])
        (scalar, arrays), columns = weight.split(), part.columns.reshape(self.shape)
        if columns.ndim == 2 and (columns == columns[0]).all():
            return Pull(Summand(scalar, cp.sum(arrays.times(e), axis=0)), columns[0])
        return Pull(Summand(scalar, arrays.times(e)), columns)

    def _through_product(self, k: int, part: Product, e: Any) -> Summand:
        block, columns, rows = part.block, part.columns, part.rows
        if not self.shape and columns.ndim == 1:
            parts = (term.affine.parts[k].unscaled()[0] for term in (self.symbolic, self.nudged))
            row, nudged = (storage.to_dense(one)[0] for one in parts)
            scalar, arrays = self.vocabulary.monomial(row, nudged, "a g h").split()
            return Summand(scalar, arrays.times(e) if arrays.powers else e * np.ones(len(row)))
        if columns.ndim == 1:
            return Summand(Monomial(), self.vocabulary.transposed(block, rows) @ shaped(e, (-1,)))
        shape = (block.shape[0], columns.shape[1])
        if rows is not None:
            e = gathered(e, rows, shape[0] * shape[1], self.vocabulary)
        return Summand(Monomial(), self.vocabulary.transposed(block) @ shaped(e, shape))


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
