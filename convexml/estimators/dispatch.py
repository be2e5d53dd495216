"""Where a Dask collection leaves the ordinary path. Nothing here imports Dask until one comes."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

from convexml.inputs.tables import is_dask

_Method = TypeVar("_Method", bound=Callable[..., Any])


def or_on_partitions(method: _Method) -> _Method:
    """Send a Dask X to `partitioned`: to `fit` or `score` by those names, else to `lazily`."""
    name = method.__name__

    @wraps(method)
    def either(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *args, **kwargs)
        partitioned = import_module("convexml.estimators.partitioned")
        if name in ("fit", "score"):
            return getattr(partitioned, name)(self, X, *args, **kwargs)
        return partitioned.lazily(self, name, X, *args, **kwargs)

    return cast(_Method, either)
