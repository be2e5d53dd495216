"""Arrays that keep the Parameters that they were computed from, and their cvxpy expressions.

Numbers alone cannot tell C = 1 from 1. So the reader is given each Parameter as a `Formula`, and
every scale, offset and weight that it computes from them is one too.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partialmethod, reduce
from itertools import product
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nonneg_wrap

_MOST_TERMS = 16
"""A longer sum would not be worth printing, and is left as numbers."""


@dataclass(frozen=True)
class Symbol:
    """A scalar `constant` that prints by name, and is not zero."""

    key: Hashable
    constant: cp.Expression = field(compare=False)
    value: float = field(compare=False)


Monomial = frozenset[tuple[Symbol, int]]
"""A product of symbols, each to a power."""

Terms = dict[Monomial, Any]
"""A sum of monomials, each times an array of plain numbers."""

Factors = Sequence[tuple[Any, int]]
"""A product of cvxpy constants, each to a power."""


class Formula(np.ndarray):
    """An array of numbers that also knows itself as a sum of `terms`.

    Arithmetic and rearrangements carry the terms along. Any other operation gives plain numbers.
    """

    terms: Terms | None = None

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        terms = _by_rule(ufunc, *args) if method == "__call__" else {}
        return _formula(getattr(ufunc, method)(*map(np.asarray, args), **options), terms)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.concatenate, np.stack):
            return _linear(lambda *arrays: function(arrays, *args[1:], **options), *args[0])
        if function is np.where:
            return _linear(lambda *sides: np.where(args[0], *sides), *args[1:])
        if function is np.bincount:
            return _linear(lambda weights: np.bincount(args[0], weights, *args[2:]), args[1])
        return super().__array_function__(function, types, args, options)

    def _moved(self, method: str, *args: Any, **options: Any) -> Any:
        return _linear(operator.methodcaller(method, *args, **options), self)

    __getitem__: Any = partialmethod(_moved, "__getitem__")
    flatten: Any = partialmethod(_moved, "flatten")
    ravel: Any = partialmethod(_moved, "ravel")
    repeat: Any = partialmethod(_moved, "repeat")
    reshape: Any = partialmethod(_moved, "reshape")
    item: Any = partialmethod(_moved, "reshape", ())
    T: Any = property(lambda self: self._moved("transpose"))


def _terms(x: Any) -> Terms:
    return getattr(x, "terms", None) or {frozenset(): np.asarray(x)}


def _formula(value: Any, terms: Terms) -> Any:
    terms = {monomial: numbers for monomial, numbers in terms.items() if np.any(numbers)}
    if not any(terms) or len(terms) > _MOST_TERMS:
        return value
    result = np.asarray(value).view(Formula)
    result.terms = terms
    return result


def _linear(function: Callable[..., Any], *args: Any) -> Any:
    """A function that is linear in all its arguments at once acts on each monomial's numbers."""
    each = [(_terms(arg), np.zeros(np.shape(arg))) for arg in args]
    monomials = dict.fromkeys(monomial for terms, _ in each for monomial in terms)
    found = {
        monomial: function(*(terms.get(monomial, zero) for terms, zero in each))
        for monomial in (monomials if len(monomials) <= _MOST_TERMS else ())
    }
    return _formula(function(*map(np.asarray, args)), found)


def _by_rule(ufunc: Any, x: Any, y: Any = None) -> Terms:
    """The terms of ufunc(x) or of ufunc(x, y), or none if there is no rule for it."""
    if ufunc in (np.add, np.subtract, np.negative, np.positive):
        return _terms(_linear(ufunc, x) if y is None else _linear(ufunc, x, y))
    if ufunc in (np.maximum, np.minimum):
        return _terms(np.where(x > y if ufunc is np.maximum else x < y, x, y))
    if ufunc is np.absolute:
        return _terms(np.sign(x) * x)
    if ufunc is np.square or (ufunc is np.power and np.isscalar(y) and y in (1, 2)):
        return _terms(x if y == 1 else x * x)
    if ufunc is np.divide:
        monomial = _common(y)
        inverse = frozenset((symbol, -power) for symbol, power in monomial)
        return _product(np.multiply, _terms(x), {inverse: _value(monomial) / np.asarray(y)})
    return _product(ufunc, _terms(x), _terms(y)) if ufunc in (np.multiply, np.matmul) else {}


def _product(ufunc: Any, left: Terms, right: Terms) -> Terms:
    terms: Terms = {}
    for (first, a), (second, b) in product(left.items(), right.items()):
        powers = Counter(dict(first))
        powers.update(dict(second))
        monomial = frozenset(item for item in powers.items() if item[1])
        terms[monomial] = terms.get(monomial, 0.0) + ufunc(a, b)
    return terms


def _value(monomial: Monomial) -> float:
    return math.prod(symbol.value**power for symbol, power in monomial)


def _unit(monomial: Monomial) -> Any:
    return _formula(np.float64(_value(monomial)), {monomial: np.float64(1)})


def _common(x: Any) -> Monomial:
    """The monomial that all entries share. A sum that they share, as 1 − τ, is one more symbol."""
    terms = _terms(x)
    common, lead = frozenset.intersection(*terms), next(iter(terms.values()))
    if len(terms) == 1 or None in (ratios := [ratio(c, lead) for c in terms.values()]):
        return common
    shares = [k * _unit(monomial - common) for k, monomial in zip(ratios, terms, strict=True)]
    if not (value := float(sum(shares))):
        return common
    signed = sorted((Summand(np.sign(value) * k) for k in shares), key=lambda s: s.coefficient < 0)
    # cvxpy must know the sign of what may come to weigh a concave function.
    written = written if (written := total(signed)).is_nonneg() else nonneg_wrap(written)
    return common | {(Symbol(str(written), written, abs(value)), 1)}


def named(constant: cp.Expression, value: float) -> Any:
    """A scalar constant, as a Formula."""
    return _unit(frozenset({(Symbol(id(constant), constant, value), 1)}))


def shared_factor(x: Any) -> Any:
    """The product of symbols that all entries of an array share, as a scalar Formula."""
    return _unit(_common(x))


def ratio(top: Any, bottom: Any) -> float | None:
    """The number k with top = k · bottom up to rounding, if there is one."""
    top, bottom = (side.ravel() for side in np.broadcast_arrays(top, bottom))
    if not 0 < abs(bottom[largest := np.abs(bottom).argmax()]) < np.inf:
        return None
    # A few dozen roundings, of ε each, may lie between the two.
    k = float(top[largest] / bottom[largest])
    k = short if abs((short := float(f"{k:.8g}")) - k) < 2e-15 * abs(k) else k
    return k if np.allclose(top, k * bottom, rtol=1e-14, atol=0) else None


def times(k: Any, expression: Any = None, arrays: Factors = ()) -> Any:
    """k · arrays ∘ expression as a fraction, for a scalar k. Alone, a plain number is a float."""
    monomial = _common(k)
    if not (number := ratio(float(k), _value(monomial))):
        return 0.0
    if number < 0:
        return -times(-k, expression, arrays)
    symbols = sorted(
        monomial, key=lambda item: (bool(item[0].constant.args), str(item[0].constant))
    )
    factors = [*((symbol.constant, power) for symbol, power in symbols), *arrays]
    top = [factor for factor, power in factors for _ in range(power)]
    bottom = [factor for factor, power in factors for _ in range(-power)]
    whole = float(np.round(1 / number))
    if whole > 1 and abs(whole * number - 1) < 1e-14 and (bottom or whole > 10):
        bottom.insert(0, whole)
    elif number != 1:
        top.insert(0, number)
    top += [] if expression is None else [expression]
    above = reduce(cp.multiply, top) if top else 1.0
    return above / reduce(cp.multiply, bottom) if bottom else above


class Summand(NamedTuple):
    """A scalar coefficient times an expression, or the coefficient alone."""

    coefficient: Any
    expression: Any = None


def total(summands: list[Summand], by: Any = 1.0) -> Any:
    """by · Σ summands, as an expression or a float."""
    parts = [times(k * by, expression) for k, expression in summands if k]
    return reduce(operator.add, parts) if parts else 0.0


def factored(summands: list[Summand]) -> Summand:
    """The sum as k · e, with e free of a leading sign, and of any coefficient if it is alone."""
    if len(summands) == 1:
        return summands[0]
    sign = float(np.sign(summands[0].coefficient))
    return Summand(sign, total(summands, sign))
