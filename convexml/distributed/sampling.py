"""A sample in one pass, whatever the order of the rows and however many there are.

Each class is sampled by itself, and so are its outlying rows, which hold the rare columns. A row's
priority is its importance over a uniform number that its partition seeds, and the highest are kept.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexml.distributed.partitions import Block, Partitions, by_key, together
from convexml.linalg.leverage import leverage_among
from convexml.linalg.operators import spaced
from convexml.runtime.memory import require_memory
from convexml.solvers.screening import nearest

_OUTLYING = 10.0
"""A row is outlying if its leverage is this many times the usual."""


class Stratum(NamedTuple):
    """The sampled rows of one class and kind, with their own weights s.

    `threshold` is the highest priority among the other rows, and `total` the weight of all.
    """

    X: np.ndarray
    y: np.ndarray
    s: np.ndarray
    importance: np.ndarray
    priority: np.ndarray
    threshold: float
    total: float

    @property
    def standing(self) -> np.ndarray:
        """The weights with which they stand for all: s over the chance of being sampled."""
        standing = self.s * np.maximum(1, self.threshold / self.importance)
        return standing * (self.total / standing.sum()) if self.threshold else standing


def draw(data: Partitions) -> list[tuple[Any, Stratum]]:
    """One pass: samples with their labels. The standing weights of a label have its true sum."""
    columns = data.width + 1
    size = max(2000, 10 * columns, min(100 * columns, 2_000_000 // columns))
    what = f"A sample of {data.width:,} features"
    require_memory(200 * size * columns, what, "Select or project features first.")
    strata = data.reduce(partial(_of_block, size), partial(by_key, partial(_merged, size)))
    return [(label, stratum) for (label, _), stratum in strata.items()]


def _of_block(size: int, block: Block) -> dict[tuple[Any, bool], Stratum]:
    n, d = block.X.shape
    leverage = leverage_among(block.X[spaced(n, 40 * d + 500)])(block.X)
    outlying = leverage > min(_OUTLYING, 0.3 * n / d)
    uniform, found = 1 - np.random.default_rng(block.number).random(size=(n,)), {}
    for label, members in block.groups():
        # A partition may differ from the others in a way that none of its own rows shows.
        outlying[members[0]] = True
        for kind in np.unique(outlying[members]):
            rows = members[outlying[members] == kind]
            importance = np.clip(leverage, _OUTLYING, n) if kind else block.s
            every = Stratum(*block[1:4], importance, importance / uniform, 0.0, block.s[rows].sum())
            found[label, kind] = _highest(size, every, rows)
    return found


def _merged(size: int, parts: list[Stratum]) -> Stratum:
    rest = max(part.threshold for part in parts), sum(part.total for part in parts)
    every = Stratum._make([*together([part[:5] for part in parts]), *rest])
    return _highest(size, every, np.arange(len(every.s)))


def _highest(size: int, every: Stratum, rows: np.ndarray) -> Stratum:
    """The `size` of these rows whose priority is highest."""
    top = nearest(-every.priority[rows], size)
    threshold = every.priority[np.delete(rows, top)].max(initial=every.threshold)
    return Stratum._make([*(field[rows[top]] for field in every[:5]), threshold, every.total])
