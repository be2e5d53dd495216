"""The constants of the primal, frozen under the names that they print with."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, islice
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.explain.duality.formulas import Factors, named, ratio, shared_factor
from convexml.expressions import nodes
from convexml.expressions.leaves import Data, Gram
from convexml.linalg import storage
from convexml.notation import Symbols
from convexml.notation.naming import FreshNames
from convexml.structure.reader.linear import constant

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    nodes.Add: lambda *summands: sum(summands),
    nodes.Negate: np.negative,
    nodes.Multiply: np.multiply,
    nodes.Divide: np.divide,
    nodes.Promote: np.positive,
}


class Vocabulary:
    """Gives the reader the problem's Parameters as formulas, and names the arrays that it returns.

    An array is known by its entries, as it is in `Symbols`.
    """

    def __init__(self, problem: cp.Problem, symbols: Symbols) -> None:
        self.fresh = FreshNames(symbols)
        every = nodes.every([problem.objective, *problem.constraints])
        self._grams = [node for node in every if isinstance(node, Gram)]
        self._frozen = {
            id(p): Data(np.array(storage.to_dense(constant(p))), symbols.name(p))
            for p in symbols.parameters
        }
        self._arrays = [
            Data(value if storage.is_sparse(value) else np.asarray(value, float), name)
            for name, (_, value) in symbols.data.items()
            if value is not None
        ]
        self._arrays += [frozen for frozen in self._frozen.values() if frozen.size > 1]
        self._values: dict[int, Any] = {}

    def value_of(self, node: Any) -> Any:
        """The value of a constant expression, as a Formula if it holds a scalar Parameter."""
        if id(node) not in self._values:
            # Holding the node keeps its address from being used again.
            self._values[id(node)] = node, self._formula(node, constant(node))
        return self._values[id(node)][1]

    def _formula(self, node: Any, value: Any) -> Any:
        if not node.parameters() or storage.is_sparse(value) or not value.any():
            return value
        if type(node) in _ARITHMETIC:
            args = (storage.to_dense(self.value_of(arg)) for arg in node.args)
            return np.asanyarray(_ARITHMETIC[type(node)](*args) * np.ones(node.shape))
        if node.size > 1:
            return value
        # Any other function of Parameters is a symbol of its own, if cvxpy can tell its sign.
        frozen = node.tree_copy(self._frozen)
        if frozen.parameters() or not (frozen.is_nonneg() or frozen.is_nonpos()):
            return value
        return named(cp.sum(frozen) if node.ndim else frozen, value.item()).reshape(node.shape)

    def split(
        self, array: Any, letters: str, picks: np.ndarray | None = None
    ) -> tuple[Any, Factors]:
        """An array as a scalar times known arrays, or else times one under a new letter.

        `picks` are the entries of the user's arrays that it may have been made from.
        """
        if not np.any(array):
            return 0.0, ()
        scalar = shared_factor(array)
        rest = np.asarray(array) / float(scalar)
        for factors, value in self._products(rest, picks):
            if (number := ratio(rest, value)) is not None:
                return number * scalar, factors
        sign = -1.0 if rest.max() <= 0 else 1.0
        self._arrays.append(Data(sign * rest, self.fresh(letters)))
        return sign * scalar, [(self._arrays[-1], 1)]

    def _products(
        self, like: np.ndarray, picks: np.ndarray | None
    ) -> Iterator[tuple[Factors, Any]]:
        """Products and quotients of up to two known arrays, with their values, simplest first."""
        yield (), 1.0
        fitting = (_fitted(array, like.shape, picks) for array in self._arrays)
        known = [(e, constant(e)) for e in islice((e for e in fitting if e is not None), 32)]
        if like.min() > 0 or like.max() < 0:
            # cvxpy must be able to tell the sign of a weight from those of its factors.
            known = [(e, value) for e, value in known if value.min() > 0]
        singles = [((e, 1), value) for e, value in known]
        singles += [((e, -1), 1 / value) for e, value in known if value.all()]
        for count, among in ((1, singles), (2, singles[:12])):
            for some in combinations_with_replacement(among, count):
                yield [factor for factor, _ in some], math.prod(value for _, value in some)

    def transposed(
        self, block: Any, rows: np.ndarray | None = None, letters: str = "A B D F G H M"
    ) -> cp.Expression:
        """The transpose of some rows of a block, which is not copied."""
        block = block if storage.is_sparse(block) else np.asarray(block)
        for gram in self._grams:
            if gram.shape == block.shape and gram.value is block:
                return gram if rows is None else gram[rows].T
        for array in self._arrays:
            if array.shape == block.shape and storage.equal(array.value, block):
                return (array if rows is None else array[rows]).T
            if array.shape == block.shape[::-1] and storage.equal(array.value.T, block):
                return array if rows is None else array[:, rows]
        self._arrays.append(Data(block, self.fresh(letters)))
        return self.transposed(self._arrays[-1].value, rows)

    def form(self, matrix: Any) -> Gram:
        """The matrix of a quadratic form."""
        for gram in self._grams:
            if gram.matrix is matrix:
                return gram
        named = (a for a in self._arrays if a.shape == matrix.shape)
        same = (a.name() for a in named if storage.equal(a.value, matrix.dense()))
        self._grams.append(Gram(matrix, next(same, None) or self.fresh("P Q")))
        return self._grams[-1]


def _fitted(array: Data, shape: tuple[int, ...], picks: np.ndarray | None) -> Any:
    """The array, or some of its entries, in this shape. None if it does not fit."""
    if storage.is_sparse(array.value) or not shape:
        return None
    size = int(np.prod(shape))
    if array.size == size:
        return array if array.shape == shape else cp.reshape(array, shape, order="C")
    if len(shape) == 2 and array.shape == shape[:1]:
        return cp.reshape(array, (shape[0], 1), order="C")
    if picks is not None and array.ndim == len(shape) == 1 and picks.max() < array.size:
        return array[picks]
    if picks is not None and array.ndim == 2 == len(shape) and array.shape[1] == shape[1]:
        rows = picks[:: shape[1]] // shape[1]
        return array[rows] if rows.max() < array.shape[0] else None
    return None
