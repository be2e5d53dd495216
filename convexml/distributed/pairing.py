"""Whether collections that are paired by position are paired by their pandas indexes too.

It is the rule of `per_row`, for indexes that no one process holds: each partition reports a few
numbers, and they are judged together.
"""

from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexml.inputs.tables import index_of


class Mismatch(NamedTuple):
    """How two indexes compare in one partition.

    Attributes:
        surplus: the sum of the first one's hashes less the second's. Over all partitions it is
            zero, modulo 2⁶⁴, where both hold the same labels.
        runs: for each, its first and last label if it counts up by one, or starts again at 0.
    """

    differ: bool
    overlap: bool
    surplus: int
    runs: tuple[tuple[int, int] | None, ...]


Comparisons = dict[tuple[str, str], Mismatch]


def compared(**blocks: Any) -> Comparisons:
    """Each pair of the blocks of one partition that have an index."""
    indexes = {name: index for name, b in blocks.items() if (index := index_of(b)) is not None}
    return {(a, b): _mismatch(indexes[a], indexes[b]) for a, b in combinations(indexes, 2)}


def _mismatch(ours: pd.Index, theirs: pd.Index) -> Mismatch:
    runs = _run(ours), _run(theirs)
    if ours.equals(theirs) or list(ours) == list(theirs):
        return Mismatch(False, True, 0, runs)
    left, right = (pd.util.hash_pandas_object(index).to_numpy() for index in (ours, theirs))
    return Mismatch(True, bool(np.isin(left, right).any()), int((left - right).sum()), runs)


def _run(index: pd.Index) -> tuple[int, int] | None:
    labels = index.to_numpy()
    counts = labels.dtype.kind in "iu" and ((np.diff(labels) == 1) | (labels[1:] == 0)).all()
    return (int(labels[0]), int(labels[-1])) if counts else None


def _only_counts(runs: tuple[Any, ...]) -> bool:
    """Whether an index is 0, 1, 2, …, perhaps afresh in each file that it was read from."""
    return all(runs) and all(b[0] in (0, a[1] + 1) for a, b in pairwise([(0, -1), *runs]))


def require_pairs(partitions: list[Comparisons]) -> None:
    """Raise if two indexes are in different orders, or only partly overlap."""
    for first, second in partitions[0] if partitions else ():
        differ, overlap, surplus, runs = zip(*(p[first, second] for p in partitions), strict=True)
        counting = [_only_counts(each) for each in zip(*runs, strict=True)]
        if not any(differ) or all(counting):
            continue
        reordered = sum(surplus) % 2**64 == 0
        if reordered or (any(overlap) and not any(counting)):
            fault = "are in different orders" if reordered else "only partly overlap"
            raise ValueError(
                f"The indexes of {first} and {second} {fault}. Take both from one Dask data frame "
                "to pair rows by index: from_pandas sorts by the index, unless sort=False. "
                f"Or pass {second}.values to pair them by position."
            )
