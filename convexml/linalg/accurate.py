"""Dot products as if in twice the precision (Ogita, Rump and Oishi), with float64 alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]
"""A number as the sum of two floats, of which the second is a correction to the first."""


def accurate_dots(a: np.ndarray, x: np.ndarray, row: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` rows, the sum of a·x over the entries that `row` gives it."""
    add = partial(np.bincount, row, minlength=count)
    return np.add(*_sum(product(a, (x, 0 * x)), add, row))


def product(a: np.ndarray, x: Pair) -> Pair:
    """a ∘ x, by Dekker's method."""
    (a_high, a_low), (x_high, x_low), rounded = _halves(a), _halves(x[0]), a * x[0]
    error = a_high * x_high - rounded + a_high * x_low + a_low * x_high + a_low * x_low
    return rounded, error + a * x[1]


def column_sums(terms: Pair) -> Pair:
    """The sum down each column."""
    high, low = _sum(terms, partial(np.sum, axis=0), slice(None))
    # Knuth's two-sum makes the second part small again where the terms have cancelled.
    total = high + low
    seen = total - high
    return total, (high - (total - seen)) + (low - seen)


def _sum(terms: Pair, add: Callable[..., Any], owner: np.ndarray | slice) -> Pair:
    """`add` of the terms, where `owner` gives the sum that each goes into."""
    rounded, errors = terms
    # Adding a large power of two and taking it away leaves parts on one grid, which add exactly.
    grid = np.ldexp(2.0, np.frexp(add(np.abs(rounded)))[1])[owner]
    coarse = (grid + rounded) - grid
    return add(coarse), add(rounded - coarse + errors)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two parts of 26 bits each, whose products are exact."""
    fraction, exponent = np.frexp(x)
    high = np.ldexp(np.round(fraction * 2**26), exponent - 26)
    return high, x - high
