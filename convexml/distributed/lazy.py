"""A function of rows, applied to each partition when its result is asked for."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from convexml.distributed.partitions import as_rows, blocks_of, in_partition, lengths_of


def mapped(function: Callable[[Any], np.ndarray], X: Any) -> da.Array:
    """function(X) as a Dask array that is chunked as X is. Wrong columns are refused at once."""
    X = as_rows(X)
    if isinstance(X, da.Array):
        empty = np.asarray(function(np.zeros((1, X.shape[1]))))[:0]
    else:
        empty = np.asarray(function(pd.DataFrame(0.0, [0], X.columns)))[:0]
    shared = dask.delayed(function, pure=False)
    pieces = [
        da.from_delayed(
            dask.delayed(_applied)(shared, empty, number, block),
            (length if np.isnan(length) else int(length), *empty.shape[1:]),
            meta=empty,
        )
        for number, (block, length) in enumerate(zip(blocks_of(X), lengths_of(X), strict=True))
    ]
    return da.concatenate(pieces)


def _applied(
    function: Callable[[Any], np.ndarray], empty: np.ndarray, number: int, block: Any
) -> np.ndarray:
    with in_partition(number):
        return function(block) if block.shape[0] else empty
