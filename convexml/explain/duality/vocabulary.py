"""Recognise the numbers of a Structure as products of the constants that the user wrote."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, combinations, islice, product
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.explain.duality.monomials import Factor, Monomial
from convexml.expressions.leaves import Data, Gram
from convexml.expressions.nodes import Add, evaluate
from convexml.linalg import storage
from convexml.notation import Symbols
from convexml.notation.loops import nodes
from convexml.notation.naming import FreshNames
from convexml.structure import CanonicalForm, read

_MOST_SYMBOLS = 8


class Vocabulary:
    """The primal's constants, frozen under the names that they print with.

    Numbers alone cannot tell C = 1 from 1, or λ = 2 from 2. So the problem is read a second
    time with each parameter nudged by its own factor, and a match must hold in both readings.
    """

    def __init__(self, problem: cp.Problem, symbols: Symbols, canonical: CanonicalForm) -> None:
        self.fresh = FreshNames(symbols)
        scalars = [p for p in symbols.parameters if p.size == 1][:_MOST_SYMBOLS]
        self._nudges = {
            p.id: np.asarray(p.value * (1 - 1e-3 / np.sqrt(k + np.pi)))
            for k, p in enumerate(scalars)
        }
        self.nudged = self._nudged_reading(problem, scalars, canonical)
        every = list(nodes([problem.objective, *problem.constraints]))
        self._grams = [node for node in every if isinstance(node, Gram)]
        self._frozen = {p.id: _frozen(p.value, symbols.name(p)) for p in symbols.parameters}
        self._arrays = [
            Data(value, name) if storage.is_sparse(value) else _frozen(value, name, copy=False)
            for name, (_, value) in symbols.data.items()
            if value is not None
        ]
        self._arrays += [self._frozen[p.id] for p in symbols.parameters if p.size > 1]
        sums = (n for n in every if type(n) is Add and n.size == 1 and n.is_constant())
        self._scalars = [self._scalar(node) for node in chain(scalars, islice(sums, 2))]
        self._factors: dict[Any, Factor] = {}

    def _nudged_reading(
        self, problem: cp.Problem, scalars: list[Any], canonical: CanonicalForm
    ) -> CanonicalForm:
        if not scalars:
            return canonical
        values = [p.value for p in scalars]
        try:
            for p in scalars:
                p.save_value(self._nudges[p.id])
            nudged = read(problem)
        finally:
            for p, value in zip(scalars, values, strict=True):
                p.save_value(value)
        return nudged if _outline(nudged) == _outline(canonical) else canonical

    def _scalar(self, node: Any) -> Factor:
        frozen = node.tree_copy({id(p): self._frozen[p.id] for p in node.parameters()})
        value, nudged = (np.reshape(evaluate(node, at), ()) for at in ({}, self._nudges))
        return Factor(cp.sum(frozen) if node.ndim else frozen, value, nudged)

    def monomial(
        self, value: Any, nudged: Any, letters: str, picks: np.ndarray | None = None
    ) -> Monomial:
        """An array as a product of known constants, or else under one of these new letters.

        `picks` are the entries of the user's arrays that it may have been made from.
        """
        value, nudged = np.asarray(value, float), np.asarray(nudged, float)
        if not value.any():
            return Monomial(0.0)
        scalar = self._dependence(value, nudged)
        rest = value / scalar.value
        for arrays in self._products(rest, picks):
            if (number := _ratio(rest, arrays.value)) is not None:
                return scalar * arrays * number
        sign = -1.0 if rest.max() <= 0 else 1.0
        self._arrays.append(_frozen(sign * rest, self.fresh(letters)))
        return scalar * Monomial(sign, {self._factor(self._arrays[-1], rest.shape, None): 1})

    def _dependence(self, value: np.ndarray, nudged: np.ndarray) -> Monomial:
        """The product of parameters that changes between the readings as the value does."""
        change = _ratio(nudged, value)
        usable = [f for f in self._scalars if f.value and f.nudged != f.value]
        for size in range(3 if change else 0):
            for some in combinations(usable, size):
                for powers in product((1, -1), repeat=size):
                    pairs = dict(zip(some, powers, strict=True))
                    expected = np.prod([(f.nudged / f.value) ** p for f, p in pairs.items()])
                    if abs(expected - change) < 1e-12:
                        return Monomial(1.0, pairs)
        return Monomial()

    def _products(self, value: np.ndarray, picks: np.ndarray | None) -> Iterator[Monomial]:
        """The products of up to two arrays that could be the value, simplest first."""
        yield Monomial()
        fitting = (self._factor(array, value.shape, picks) for array in self._arrays)
        factors = list(islice(filter(None, fitting), 4 * _MOST_SYMBOLS))
        if value.min() > 0 or value.max() < 0:
            # cvxpy must be able to tell the sign of a weight from those of its factors.
            factors = [f for f in factors if f.value.min() > 0]
        yield from (Monomial(1.0, {f: 1}) for f in factors)
        yield from (Monomial(1.0, {f: -1}) for f in factors if f.value.all())
        yield from (Monomial(1.0, {f: 1, g: 1}) for f, g in combinations(factors[:8], 2))

    def _factor(self, array: Data, shape: tuple[int, ...], picks: np.ndarray | None) -> Any:
        """The array, or some of its entries, as a factor of this shape. None if it is not one."""
        key = id(array), shape, None if picks is None else picks.tobytes()
        if key not in self._factors and (found := _fitted(array, shape, picks)) is not None:
            value = np.broadcast_to(evaluate(found), shape)
            self._factors[key] = Factor(found, value, value)
        return self._factors.get(key)

    def transposed(
        self, block: Any, rows: np.ndarray | None = None, letters: str = "A B D F G H M"
    ) -> cp.Expression:
        """The transpose of some rows of a block, which is not copied."""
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
        return Gram(matrix, next(same, None) or self.fresh("P Q"))


def _frozen(value: Any, name: str, copy: bool = True) -> Data:
    value = value.toarray() if sp.issparse(value) else value
    return Data(np.array(value, float) if copy else np.asarray(value, float), name)


def _fitted(array: Data, shape: tuple[int, ...], picks: np.ndarray | None) -> Any:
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


def _ratio(top: np.ndarray, bottom: np.ndarray) -> float | None:
    """The number k with top = k · bottom up to rounding, if there is one."""
    top, bottom = (side.ravel() for side in np.broadcast_arrays(top, bottom))
    if not bottom[largest := np.abs(bottom).argmax()]:
        return None
    ratio = float(top[largest] / bottom[largest])
    ratio = short if abs((short := float(f"{ratio:.8g}")) - ratio) < 1e-15 * abs(ratio) else ratio
    return ratio if np.allclose(top, ratio * bottom, rtol=1e-14, atol=0) else None


def _outline(canonical: CanonicalForm) -> list[Any]:
    terms = canonical.symbolic
    return [(type(t.function), t.ids.tobytes(), len(t.affine.parts)) for t in terms]
