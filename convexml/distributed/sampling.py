"""A sample in one pass, whatever the order of the rows and however many there are.

Each class is sampled by itself, and so are its outlying rows, which hold the rare columns. A row's
priority is its importance over a uniform number that its partition seeds, and the highest are kept.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexml.distributed.partitions import Block, Partitions
from convexml.linalg.kkt.inverse import safe_roots
from convexml.linalg.operators import spaced
from convexml.runtime.memory import require_memory

_PROBES = 8
_OUTLYING = 10.0
"""A row is outlying if its leverage is this many times the usual."""


class Drawn(NamedTuple):
    """Sampled rows, with their own weights s, and the weights with which they stand for all."""

    X: np.ndarray
    y: np.ndarray
    s: np.ndarray
    standing: np.ndarray


@dataclass(frozen=True, eq=False)
class Leverage:
    """How unlike some reference rows a row is: about 1 for those, and huge outside their span."""

    probes: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Leverage":
        """From random probes of the inverse of X's covariance."""
        centre = X[0] + (X - X[0]).mean(axis=0)
        covariance = (X - centre).T @ (X - centre) / len(X)
        scale = safe_roots(covariance.diagonal())
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        noise = np.random.default_rng(0).normal(size=(len(scale), _PROBES))
        probes = (vectors / np.sqrt(np.maximum(values, 1e-10))) @ noise / scale[:, None]
        return cls(probes / np.sqrt(noise.size), centre)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        images = X @ self.probes - self.centre @ self.probes
        return np.einsum("ij,ij->i", images, images) + 1 / len(self.centre)


class _Stratum(NamedTuple):
    """The rows of highest priority, the highest priority of the others, and the weight of all."""

    X: np.ndarray
    y: np.ndarray
    s: np.ndarray
    importance: np.ndarray
    priority: np.ndarray
    threshold: float
    total: float

    def drawn(self) -> Drawn:
        standing = self.s * np.maximum(1, self.threshold / self.importance)
        if self.threshold:
            standing *= self.total / standing.sum()
        return Drawn(self.X, self.y, self.s, standing)


_Strata = dict[tuple[Any, bool], _Stratum]


def draw(data: Partitions) -> list[tuple[Any, Drawn]]:
    """One pass: samples with their labels. The standing weights of a label have its true sum."""
    columns = data.width + 1
    size = max(2000, 10 * columns, min(100 * columns, 2_000_000 // columns))
    what = f"A sample of {data.width:,} features"
    require_memory(200 * size * columns, what, "Select or project features first.")
    strata = data.reduce(partial(_of_block, size), partial(_merge, size))
    return [(label, stratum.drawn()) for (label, _), stratum in strata.items()]


def _of_block(size: int, block: Block) -> _Strata:
    n, d = block.X.shape
    leverage = Leverage.of(block.X[spaced(n, 40 * d + 500)])(block.X)
    outlying = leverage > min(_OUTLYING, 0.3 * n / d)
    uniform, found = 1 - np.random.default_rng(block.number).random(size=(n,)), {}
    for label, members in block.groups():
        # A partition may differ from the others in a way that none of its own rows shows.
        outlying[members[0]] = True
        for kind in (False, True):
            rows = members[outlying[members] == kind]
            if not len(rows):
                continue
            importance = np.clip(leverage[rows], _OUTLYING, n) if kind else block.s[rows]
            priority = importance / uniform[rows]
            top, threshold = _highest(priority, size)
            kept = (each[rows[top]] for each in (block.X, block.y, block.s))
            rest = importance[top], priority[top], threshold, block.s[rows].sum()
            found[label, kind] = _Stratum(*kept, *rest)  # type: ignore[call-arg]
    return found


def _highest(priority: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    if len(priority) <= size:
        return np.arange(len(priority)), 0.0
    order = np.argpartition(-priority, size)
    return np.sort(order[:size]), float(priority[order[size]])


def _merge(size: int, parts: list[_Strata]) -> _Strata:
    found = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        *fields, thresholds, totals = zip(*(p[key] for p in parts if key in p), strict=True)
        arrays = [np.concatenate(field) for field in fields]
        top, threshold = _highest(arrays[-1], size)
        rest = max(threshold, *thresholds), sum(totals)
        found[key] = _Stratum(*(each[top] for each in arrays), *rest)  # type: ignore[call-arg]
    return found
