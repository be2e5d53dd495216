"""Choose an integer to branch on, and divide a box at it."""

import numpy as np
import scipy.sparse as sp

from convexml.integers.program import ROUNDING, Program, Rows
from convexml.integers.scaling import NEAR


def most_at_fault(box: Program, rows: Rows, unit: np.ndarray, x: np.ndarray) -> int:
    """The integer that is most fractional, or else the one that most affects a broken row.

    Counts come first, since an offset leaves its rows only when its count is fixed. Then come the
    switches that break a row, since no branching on a wide integer makes up for one of those.
    """
    among = box.free_counts if box.free_counts.any() else box.free
    leak, switch = np.abs(x - np.round(x)), box.integer & ~(box.hi - box.lo > 1)
    whole, sizes = np.where(box.integer, np.round(x), x), abs(rows.A)
    rest = sizes @ np.where(switch, 0, unit)
    excess = rows.A @ whole - rows.b - ROUNDING * (sizes @ np.abs(whole))
    broken = np.maximum(excess, 0) / np.where(rest > 0, rest, np.abs(excess) + (excess == 0))
    share = (sp.diags_array(broken / np.maximum(sizes @ box.free, 1e-300)) @ sizes).sum(axis=0)
    if (among & switch & (share > 1 / NEAR)).any():
        among = among & switch
    if leak[among].max() < 1 / NEAR:
        leak = leak + share
    return int(np.argmax(np.where(among, leak, -1)))


def split(box: Program, x: np.ndarray, j: int) -> list[Program]:
    """The parts of a box around x's entry j, with the nearest last."""
    at = np.clip(np.round(x[j]), box.lo[j], box.hi[j])
    spans = [(-np.inf, at - 1), (at + 1, np.inf), (at, at)]
    if abs(x[j] - at) >= 1 / NEAR and box.lo[j] < x[j] < box.hi[j]:
        spans = [spans[0], (at, np.inf)] if x[j] < at else [spans[1], (-np.inf, at)]
    on = np.arange(len(x)) == j
    parts = [box.within(np.where(on, lo, -np.inf), np.where(on, hi, np.inf)) for lo, hi in spans]
    return [part for part in parts if part.lo[j] <= part.hi[j]]
