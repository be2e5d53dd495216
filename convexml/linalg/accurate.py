"""Dot products as if in twice the precision (Ogita, Rump and Oishi)."""

import numpy as np


def accurate_dots(a: np.ndarray, x: np.ndarray, row: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` rows, the sum of a·x over the entries that `row` gives it."""
    (a_high, a_low), (x_high, x_low), terms = _halves(a), _halves(x), a * x
    errors = a_high * x_high - terms + a_high * x_low + a_low * x_high + a_low * x_low
    # Parts that lie on one grid add up exactly.
    grid = np.ldexp(2.0, np.frexp(np.bincount(row, np.abs(terms), count))[1])[row]
    coarse = (grid + terms) - grid
    return np.bincount(row, coarse, count) + np.bincount(row, terms - coarse + errors, count)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two parts of 26 bits each, whose products are exact."""
    fraction, exponent = np.frexp(x)
    high = np.ldexp(np.round(fraction * 2**26), exponent - 26)
    return high, x - high
