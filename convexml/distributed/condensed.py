"""A few weighted rows that have the same total weight, mean and scatter as many.

Sums of squares, Fisher's discriminant and principal axes cannot tell the two apart.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexml.distributed.partitions import Block, Partitions, by_key, together
from convexml.linalg.moments import rough_median
from convexml.runtime.memory import require_memory
from convexml.structure.reductions.tall_squares import triangular_factor


class Weighted(NamedTuple):
    """Rows and their weights."""

    values: np.ndarray
    s: np.ndarray


def condensed(values: np.ndarray, s: np.ndarray) -> Weighted:
    """μ + diag(q)^(−½) Q R with the weights q, where RᵀR is the scatter, QᵀQ = I and Qᵀ√q = 0.

    >>> few = condensed(np.arange(7.0)[:, None], np.ones(7))
    >>> few.s, float(np.cov(few.values.T, fweights=few.s, ddof=0).round(9))
    (array([4., 3.]), 4.0)
    """
    count = values.shape[1] + 1
    if len(values) <= count:
        return Weighted(values, s)
    anchor = rough_median(values, s)
    # With the ones first, the factor's top row holds the mean and the rest is centred.
    R = triangular_factor([np.ones((len(s), 1)), values - anchor], s)
    q = _split(s, count)
    noise = np.random.default_rng(0).normal(size=(count, count - 1))
    Q = np.linalg.qr(np.column_stack([np.sqrt(q), noise])).Q[:, 1:]
    return Weighted(anchor + (R[0, 1:] / R[0, 0] + Q @ R[1:, 1:] / np.sqrt(q)[:, None]), q)


def _split(s: np.ndarray, count: int) -> np.ndarray:
    """Similar weights with the same sum. Standard errors need them whole only if s is."""
    if (s == s.round()).all():
        share, extra = divmod(s.sum(), count)
        return share + (np.arange(count) < extra)
    shares = np.sqrt(np.linspace(2, 3, count))
    return s.sum() * shares / shares.sum()


def joined(parts: list[Weighted]) -> Weighted:
    """The condensed rows of several sets of rows."""
    return condensed(*together(parts))


def condense(data: Partitions) -> dict[Any, Weighted]:
    """One pass: the condensed rows of X by label, or of [X y] under None."""
    what = f"The triangular factors of {data.width:,} features"
    require_memory(200 * data.width**2, what, "Select or project features first.")
    return data.reduce(_of_block, partial(by_key, joined))


def _of_block(block: Block) -> dict[Any, Weighted]:
    if block.labels is None:
        return {None: condensed(np.hstack([block.X, block.y]), block.s)}
    return {label: condensed(block.X[rows], block.s[rows]) for label, rows in block.groups()}
