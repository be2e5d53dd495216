"""X, y and weights as checked partitions that pair up, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from numbers import Real
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.base import get_scheduler
from dask.callbacks import Callback
from distributed import Client, as_completed
from tqdm import tqdm

from convexml.distributed.pairing import Comparisons, compared, require_pairs
from convexml.inputs.tables import Table, as_table, dense, index_of, is_dask
from convexml.inputs.vectors import as_labels, as_vector, as_weights
from convexml.runtime.memory import require_memory
from convexml.runtime.threads import ONE_BLAS_THREAD

_FAN_IN = 8
_CHUNK = 2**20
_SECONDS_BEFORE_THE_BAR = 5.0


class Block(NamedTuple):
    """The rows of positive weight in one partition.

    y has a column for each target or, with `labels`, holds each row's position among those.
    """

    number: int
    X: np.ndarray
    y: np.ndarray
    s: np.ndarray
    labels: np.ndarray | None

    def groups(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Each label with its rows. Without labels there is one group, that of None."""
        if self.labels is None:
            yield None, np.arange(len(self.s))
        else:
            yield from ((label, np.flatnonzero(self.y == k)) for k, label in enumerate(self.labels))


class MisalignedError(ValueError):
    """Partitions of unknown length were paired by position, and their lengths differ."""


class Partitions:
    """The data of a fit, where it lies. y holds labels if `labelled`, and may be None.

    Attributes:
        passes: how many times X has been read.
        rows: how many rows X has, which is known after a pass.
    """

    def __init__(self, X: Any, y: Any, weights: Any, labelled: bool) -> None:
        self.X = as_rows(X)
        self.columns = getattr(self.X, "columns", None)
        self.width = self.X.shape[1] if self.columns is None else len(self.columns)
        self.labelled, self.passes, self.rows = labelled, 0, 0
        self._others = {"y": _collection(y), "sample_weight": _collection(weights)}
        self.y_is_vector = getattr(self._others["y"], "ndim", 0) == 1
        self._blocks = blocks_of(self.X)
        self._paired = {name: self._by_position(each) for name, each in self._others.items()}
        if None in self._paired.values():
            self._realign()

    def reduce(self, work: Callable[[Block], Any], merge: Callable[[list[Any]], Any]) -> Any:
        """One pass: `work` of each partition, merged in a tree whose shape never varies."""
        try:
            self.rows, indexes, found = self._pass(work, merge)
        except MisalignedError:
            self._realign()
            self.rows, indexes, found = self._pass(work, merge)
        require_pairs(indexes)
        if found is None:
            why = "Every weight is zero" if self.rows else "X is empty"
            raise ValueError(f"{why}: no partition has a row to fit.")
        return found

    def _pass(self, work: Callable[[Block], Any], merge: Callable[[list[Any]], Any]) -> Any:
        self.passes += 1
        visit = partial(_visit, work, self.labelled, not self.rows)
        visit = dask.delayed(visit, name="visit", pure=False)
        triples = enumerate(zip(self._blocks, *self._paired.values(), strict=True))  # type: ignore[arg-type]
        level = leaves = [visit(k, *triple) for k, triple in triples]
        while len(level) > 1:
            runs = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_merged)(merge, *run) for run in runs]
        return _computed(level[0], leaves, f"Pass {self.passes}")

    def _by_position(self, other: Any) -> list[Any] | None:
        """A partition for each of X's, unless they are known not to pair up."""
        if not _has_rows(other):
            return [other] * len(self._blocks)
        ours, theirs = lengths_of(self.X), lengths_of(other)
        differ = len(ours) != len(theirs) or (np.abs(ours - theirs) > 0).any()
        return None if differ else blocks_of(other)

    def _realign(self) -> None:
        """Cut y and the weights where X is cut. Lengths that are unknown take a pass to count."""
        self.passes += bool(np.isnan(lengths_of(self.X)).any())
        others = {name: each for name, each in self._others.items() if _has_rows(each)}
        counted = dask.compute(*map(_counted, [self.X, *others.values()]))
        ours, *rest = (np.cumsum([0, *lengths], dtype=int) for lengths in counted)
        for (name, other), theirs in zip(others.items(), rest, strict=True):
            if ours[-1] != theirs[-1]:
                raise ValueError(
                    f"X and {name} have different lengths: X has {ours[-1]} rows, but {name} "
                    f"has {theirs[-1]}."
                )
            blocks = blocks_of(other)
            self._paired[name] = [_span(blocks, theirs, *ends) for ends in pairwise(ours)]


def together(parts: Sequence[Sequence[Any]]) -> Sequence[np.ndarray]:
    """Several tuples of arrays as one, with the rows of all."""
    return parts[0] if len(parts) == 1 else [*map(np.concatenate, zip(*parts, strict=True))]


def by_key(merge: Callable[[list[Any]], Any], parts: list[dict[Any, Any]]) -> dict[Any, Any]:
    """Several dictionaries as one, with the values of each key merged."""
    keys = dict.fromkeys(chain(*parts))
    return {key: merge([part[key] for part in parts if key in part]) for key in keys}


def as_rows(X: Any) -> Any:
    """X as a Dask data frame, or as a matrix whose chunks hold whole rows."""
    if not hasattr(X, "ndim") or X.ndim != 2:
        raise ValueError("X must be a Dask data frame, or a Dask array of two dimensions.")
    if isinstance(X, da.Array) and np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return _collection(X)


def blocks_of(collection: Any) -> list[Any]:
    """The partitions. They are not fused, so that X and y can share what they are read from."""
    if not is_dask(collection):
        rows, starts = getattr(collection, "iloc", collection), range(0, len(collection), _CHUNK)
        return [dask.delayed(rows[at : at + _CHUNK], traverse=False) for at in starts]
    found = collection.to_delayed(optimize_graph=False)
    return list(found.ravel()) if isinstance(found, np.ndarray) else found


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Say which partition a complaint about the data is for."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _has_rows(data: Any) -> bool:
    return not (data is None or isinstance(data, Real))


def _collection(data: Any) -> Any:
    """The data with whole rows in each chunk. A pandas object stays as it is, for its index."""
    if isinstance(data, da.Array):
        return data.rechunk({1: -1}) if data.ndim == 2 else data
    is_plain = _has_rows(data) and not is_dask(data) and index_of(data) is None
    return np.asarray(data) if is_plain else data


def lengths_of(collection: Any) -> np.ndarray:
    """The rows in each partition, with NaN where that is unknown."""
    if isinstance(collection, da.Array):
        return np.array(collection.chunks[0], float)
    if not is_dask(collection):
        return np.diff([*range(0, len(collection), _CHUNK), len(collection)]).astype(float)
    return np.full(collection.npartitions, np.nan)


def _counted(collection: Any) -> list[Any]:
    pairs = zip(lengths_of(collection), blocks_of(collection), strict=True)
    return [block.shape[0] if np.isnan(length) else length for length, block in pairs]


def _span(blocks: list[Any], edges: np.ndarray, start: int, stop: int) -> Any:
    """Rows `start` to `stop` of blocks that begin at `edges`."""
    some = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start))
    cuts = [(max(start - edges[k], 0), stop - edges[k]) for k in some]
    return dask.delayed(_joined)(cuts, *(blocks[k] for k in some))


def _joined(cuts: list[tuple[int, int]], *blocks: Any) -> Any:
    pairs = zip(cuts, blocks, strict=True)
    parts = [getattr(block, "iloc", block)[a:b] for (a, b), block in pairs]
    if not parts:
        return np.empty(0)
    return np.concatenate(parts) if index_of(parts[0]) is None else pd.concat(parts)


Visited = tuple[int, list[Comparisons], Any]
"""Of some partitions: their length, how the indexes compare in each, and the result or None."""


def _visit(
    work: Callable[[Block], Any], labelled: bool, first: bool, number: int, X: Any, y: Any, s: Any
) -> Visited:
    """Check a partition and work on it. The first pass compares the indexes too."""
    if any(np.shape(each)[:1] not in ((), X.shape[:1]) for each in (y, s)):
        raise MisalignedError(f"Partition {number} of X differs in length from its partners.")
    if not X.shape[0]:
        return 0, [], None
    indexes = [compared(X=X, y=y, sample_weight=s)] if first else []
    with in_partition(number):
        block = _checked(number, replace(as_table(X, copy=False), index=None), y, s, labelled)
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        return X.shape[0], indexes, work(block) if len(block.s) else None


def _checked(number: int, table: Table, y: Any, s: Any, labelled: bool) -> Block:
    n, d = table.shape
    require_memory(8 * n * d, "A dense partition", "Use smaller chunks.")
    s = 1.0 if s is None else s
    s = as_vector(np.full(n, s) if isinstance(s, Real) else s, "sample_weight", table)
    if s.any():
        as_weights(s, table)
    rows = slice(None) if s.all() else s > 0
    if labelled:
        codes, labels = _coded(y, rows)
        return Block(number, dense(table.values)[rows], codes, s[rows], labels)
    if y is None or y.ndim == 1:
        y = np.empty((n, 0)) if y is None else as_vector(y, "y", table)[:, None]
    else:
        y = dense(as_table(y, "y", copy=False).values)
    return Block(number, dense(table.values)[rows], y[rows], s[rows], None)


def _coded(y: Any, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the labels that occur, of which there may be only one."""
    if y.shape[1:] not in ((), (1,)):
        raise ValueError(f"y must be a vector or one column, but has shape {y.shape}.")
    y = np.asarray(y).ravel()
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y has a missing (NaN) label in row {missing.argmax()}.")
    codes, labels = pd.factorize(y[rows])
    if len(labels) > 1:
        as_labels(labels, Table(np.empty((len(labels), 1))))
    return codes, labels.astype(y.dtype)


def _merged(merge: Callable[[list[Any]], Any], *results: Visited) -> Visited:
    rows, indexes, found = zip(*results, strict=True)
    kept = [each for each in found if each is not None]
    with ONE_BLAS_THREAD:
        return sum(rows), list(chain(*indexes)), merge(kept) if kept else None


def _computed(root: Any, leaves: list[Any], title: str) -> Any:
    """The root's value, on the user's scheduler. A long wait gets a bar that counts the leaves."""
    client = getattr(get_scheduler(), "__self__", None)
    style: dict[str, Any] = {"delay": _SECONDS_BEFORE_THE_BAR, "leave": False, "unit": "partition"}
    with tqdm(desc=title, total=len(leaves), **style) as bar:
        if not isinstance(client, Client):
            keys = {leaf.key for leaf in leaves}
            with Callback(posttask=lambda key, *_: bar.update(key in keys)):
                return root.compute(optimize_graph=False)
        # A leaf's own future would keep its result in memory, so a mark stands in for it.
        marks = [dask.delayed(bool)(leaf) for leaf in leaves]
        result, *futures = client.compute([root, *marks], optimize_graph=False)
        for future in as_completed(futures):
            if future.status == "error":
                future.result()
            bar.update()
        return result.result()
