"""Where a Dask collection leaves the ordinary path. Nothing here imports Dask until one comes."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from convexml.estimators.validation import new_rows
from convexml.inputs.tables import Table, is_dask


def partitioned() -> Any:
    """The module of that name, which imports Dask."""
    return import_module("convexml.estimators.partitioned")


def row_by_row(method: Callable[[Any, Table], Any]) -> Callable[[Any, Any], Any]:
    """Give a method X as a checked Table: all of it or, lazily, each of its Dask partitions."""

    @wraps(method)
    def checked(self: Any, X: Any) -> Any:
        if is_dask(X):
            return partitioned().lazily(self, method.__name__, X)
        return method(self, new_rows(self, X))

    return checked


class Partitioned:
    """An estimator that fits Dask partitions: by their means and scatter, unless it says otherwise.

    Attributes:
        n_passes_: after a fit on Dask partitions, how many times they were read.
    """

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> None:
        partitioned().fit_condensed(self, X, y, sample_weight)
