"""Choose an integer to branch on, and divide a box at it."""

import numpy as np

from convexml.integers.program import ROUNDING, Program, Rows
from convexml.integers.scaling import NEAR


def branch(box: Program, rows: Rows, unit: np.ndarray, x: np.ndarray) -> list[Program]:
    """The parts of a box around one entry of x, with the nearest last."""
    j = _most_at_fault(box, rows, unit, x)
    at = np.clip(np.round(x[j]), box.lo[j], box.hi[j])
    spans = [(-np.inf, at - 1), (at + 1, np.inf), (at, at)]
    if abs(x[j] - at) >= 1 / NEAR and box.lo[j] < x[j] < box.hi[j]:
        spans = [spans[0], (at, np.inf)] if x[j] < at else [spans[1], (-np.inf, at)]
    parts = [box.within(lo, hi, np.arange(len(x)) == j) for lo, hi in spans]
    return [part for part in parts if part.lo[j] <= part.hi[j]]


def _most_at_fault(box: Program, rows: Rows, unit: np.ndarray, x: np.ndarray) -> int:
    """The integer that is most fractional, or else the one that most affects a broken row.

    Counts come first, since an offset leaves its rows only when its count is fixed. Then come the
    switches that break a row, since no branching on a wide integer makes up for one of those.
    """
    among = box.free_counts if box.free_counts.any() else box.free
    fraction, switch = np.abs(x - np.round(x)), box.binary
    whole, sizes = np.where(box.integer, np.round(x), x), abs(rows.A)
    rest = sizes @ np.where(switch, 0, unit)
    excess = rows.A @ whole - rows.b - ROUNDING * (sizes @ np.abs(whole))
    broken = np.maximum(excess, 0) / np.where(rest > 0, rest, np.abs(excess) + (excess == 0))
    share = sizes.T @ (broken / np.maximum(sizes @ box.free, 1e-300))
    if (among & switch & (share > 1 / NEAR)).any():
        among = among & switch
    if fraction[among].max() < 1 / NEAR:
        fraction = fraction + share
    return int(np.argmax(np.where(among, fraction, -1)))
