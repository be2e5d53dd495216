"""Users' tables as clean float64 arrays, or a ValueError that names the column or row at fault.

Data frames are read through their methods, so that none of pandas, Polars or Arrow is imported.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.runtime.threads import in_parallel, slices

type Matrix = Any
"""A float64 ndarray of two dimensions, or a canonical SciPy CSR array."""

_KINDS = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations"}


@dataclass(frozen=True, eq=False)
class Table:
    """Checked data. Formulations and models take a Table as X without a copy or a scan.

    Attributes:
        values: a finite float64 matrix, dense or CSR, which nobody edits afterwards.
        names: the names of the columns, if they have any.
        index: the pandas index of the rows, if they have one.
        name: what messages call it.
    """

    values: Matrix
    names: tuple[str, ...] | None = None
    index: Any = None
    name: str = "X"

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape


def dense(matrix: Any) -> np.ndarray:
    """A dense or sparse matrix as an ndarray."""
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def is_dask(data: Any) -> bool:
    """Whether it is a Dask collection, which NumPy would silently compute whole."""
    return type(data).__module__.startswith("dask")


def refuse_dask(data: Any, name: str) -> None:
    """Raise if the data is a Dask collection."""
    if is_dask(data):
        raise ValueError(
            f"{name} is a Dask collection, and this cannot run distributed. With X in partitions, "
            "the estimators LinearRegression, Ridge, Lasso, ElasticNet, QuantileRegressor, "
            'LogisticRegression, SVC(kernel="linear"), FisherDiscriminant and PCA can fit. '
            f"If it fits in memory, pass {name}.compute()."
        )


def as_table(X: Any, name: str = "X", *, copy: bool = True) -> Table:
    """Check X and copy it once. With `copy=False`, clean input may be used where it lies.

    >>> as_table([1, 2, 3]).shape
    (3, 1)
    """
    if isinstance(X, Table):
        return X
    refuse_dask(X, name)
    names, index = _column_names(X, name), index_of(X)
    if sp.issparse(X):
        values = _sparse(X, name, copy)
    elif hasattr(X, "columns"):
        values, copy = _frame(X, name), False
    else:
        values = as_numbers(X, name)
        values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2:
        raise ValueError(f"{name} must be a table of rows and columns, not shape {values.shape}.")
    if 0 in values.shape:
        lacking = "columns" if values.shape[0] else "rows"
        raise ValueError(f"{name} is empty: it has no {lacking}, and its shape is {values.shape}.")
    if sp.issparse(values):
        finite = np.isfinite(values.data).all()
    else:
        values, finite = _floats(values, copy)
    table = Table(values, names, index, name)
    if not finite:
        raise _not_finite(table)
    return table


def as_factors(factors: Any, table: Table) -> np.ndarray | None:
    """One nonnegative factor for each column. A dict or a Series gives them by name."""
    if factors is None:
        return None
    index = index_of(factors)
    if table.names and index is not None and list(index) != list(range(len(index))):
        factors = dict(factors.items())
    if isinstance(factors, Mapping):
        names = table.names or tuple(map(str, range(table.shape[1])))
        given = {str(key): value for key, value in factors.items()}
        if unknown := sorted(given.keys() - set(names)):
            raise ValueError(f"factors names {unknown[0]!r}, which is not a column of X.")
        factors = [given.get(name, 1.0) for name in names]
    values = np.array(as_numbers(factors, "factors"), float)
    if values.shape != table.shape[1:]:
        raise ValueError(
            f"factors must have one entry for each of the {table.shape[1]} columns of X, "
            f"but has shape {values.shape}."
        )
    if not (good := np.isfinite(values) & (values >= 0)).all():
        column = int(good.argmin())
        raise ValueError(
            f"factors must be finite and not negative, but that of "
            f"{_label(column, table.names)} is {values[column]:g}."
        )
    return values


def aligned(table: Table, names: tuple[str, ...] | None, count: int) -> Matrix:
    """The table's values, with the `count` columns that a model knows, in the model's order."""
    if table.names is not None:
        wanted = names or tuple(map(str, range(count)))
        if table.names != wanted and set(table.names) == set(wanted):
            position = {name: j for j, name in enumerate(table.names)}
            return table.values[:, [position[name] for name in wanted]]
        if names is not None and table.names != names:
            faults = {"lacks": set(names) - set(table.names), "adds": set(table.names) - set(names)}
            told = " and ".join(f"{verb} {sorted(c)[:10]}" for verb, c in faults.items() if c)
            raise ValueError(f"{table.name} must have the model's columns, but it {told}.")
    if table.shape[1] != count:
        hint = " Give a single row as [row]." if table.shape == (count, 1) else ""
        raise ValueError(
            f"{table.name} has {table.shape[1]} columns, but {count} are expected.{hint}"
        )
    return table.values


def headers(frame: Any) -> list[Any]:
    """The names of a frame's columns, which need not be text."""
    arrow = hasattr(type(frame), "column_names")
    return list(frame.column_names if arrow else frame.columns)


def index_of(data: Any) -> Any:
    """The pandas index of the rows, or None."""
    return data.index if hasattr(data, "iloc") else None


def _column_names(X: Any, name: str) -> tuple[str, ...] | None:
    if not hasattr(X, "columns"):
        title = getattr(X, "name", None)
        return (title,) if isinstance(title, str) and title else None
    columns = headers(X)
    if columns == list(range(len(columns))):
        return None
    names = tuple(map(str, columns))
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"{name} has duplicate columns named {repeated!r}. Rename or drop one.")
    return names


def columns_of(frame: Any) -> list[Any]:
    """The columns of a frame, in order."""
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return [frame[header] for header in headers(frame)]


def _frame(frame: Any, name: str) -> np.ndarray:
    """A new array of the frame's numbers."""
    if hasattr(frame, "iloc") and all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes
    ):
        return frame.to_numpy(dtype=float, copy=True)
    values = np.empty(frame.shape, order="F")
    for j, (header, column) in enumerate(zip(headers(frame), columns_of(frame), strict=True)):
        where = f"Column {header!r} of {name}"
        numbers = as_numbers(column, where)
        if numbers.ndim != 1:
            raise ValueError(f"{where} holds nested values. Give each number its own column.")
        values[:, j] = numbers
    return values


def _sparse(X: Any, name: str, copy: bool) -> Matrix:
    if X.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers; only real ones can be used.")
    if X.ndim > 2:
        return X
    X = X.reshape((-1, 1)) if X.ndim == 1 else X
    # Repeated entries are added up on the way to CSR, which could overflow a small integer type.
    values = sp.csr_array(X.astype(float, copy=False), copy=copy and X.format == "csr")
    if not values.has_canonical_format:
        values = values if copy else values.copy()
        values.sum_duplicates()
    return values


def as_array(data: Any, name: str) -> np.ndarray:
    """The data as an array, perhaps the caller's own, whose entries keep their kinds."""
    refuse_dask(data, name)
    if np.ma.isMaskedArray(data) and np.ma.is_masked(data):
        return np.where(data.mask, None, data.data)  # type: ignore[call-overload]
    try:
        values = np.asarray(data)
    except ValueError:
        lengths = [len(row) if isinstance(row, Sized) else None for row in data]
        odd = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        where = "" if odd is None else f": row {odd} is unlike row 0"
        raise ValueError(f"The rows of {name} have different lengths{where}.") from None
    if values.dtype.kind in "US" and isinstance(data, list | tuple):
        # NumPy makes text of every entry of a list that has any, even of NaN.
        entries = np.array(data, dtype=object)
        return values if all(isinstance(e, str | bytes) for e in entries.flat) else entries
    return values


def as_numbers(data: Any, name: str) -> np.ndarray:
    """An array of booleans, integers or floats, perhaps the caller's own; missing is NaN."""
    if str(getattr(getattr(data, "dtype", None), "name", "")) == "category":
        raise ValueError(f"{name} is categorical. Encode it as numbers, one-hot for example.")
    values = as_array(data, name)
    kind = values.dtype.kind
    if kind in "biuf":
        return values
    if values.ndim == 0:
        raise ValueError(f"{name} must be an array of numbers, not {type(data).__name__}.")
    if kind == "c":
        raise ValueError(f"{name} holds complex numbers; only real ones can be used.")
    if kind != "O":
        raise ValueError(f"{name} holds {_KINDS.get(kind, 'records')}. Encode it as numbers.")
    numbers = np.full(values.shape, np.nan)
    for at, entry in np.ndenumerate(values):
        if isinstance(entry, Real | Decimal | np.bool_):
            numbers[at] = entry
        elif not is_missing(entry):
            what = "text" if isinstance(entry, str | bytes) else f"a {type(entry).__name__}"
            where = ", column ".join(map(str, at))
            raise ValueError(
                f"{name} holds {what} in row {where}: {entry!r:.40}. Encode it as numbers."
            )
    return numbers


def is_missing(entry: Any) -> bool:
    """Whether an entry of an object array stands for no value."""
    if isinstance(entry, float | np.floating | Decimal):
        return not math.isfinite(entry)
    return entry is None or type(entry).__name__ in ("NAType", "NaTType")


def _floats(source: np.ndarray, copy: bool) -> tuple[np.ndarray, bool]:
    """`source` as contiguous float64, and whether it is finite, in one pass over memory."""
    copy = copy or source.dtype != np.float64 or not source.flags.forc
    by_column = abs(source.strides[0]) < abs(source.strides[1])
    values = np.empty(source.shape, order="F" if by_column else "C") if copy else source
    old, new = (source.T, values.T) if by_column else (source, values)

    def check(block: slice) -> bool:
        if copy:
            new[block] = old[block]
        return bool(np.isfinite(new[block]).all())

    return values, all(in_parallel(check, slices(*new.shape)))


def _not_finite(table: Table) -> ValueError:
    if sp.issparse(table.values):
        entries = table.values.tocoo()
        first = np.isfinite(entries.data).argmin()
        row, column = entries.row[first], entries.col[first]
    else:
        row, column = np.unravel_index(np.isfinite(table.values).argmin(), table.shape)
    return ValueError(
        f"{table.name} has {fault_in_words(table.values[row, column])} in "
        f"{_label(column, table.names)}, {row_in_words(row, table.index)}. "
        "Fill it in or drop the row."
    )


def fault_in_words(value: float) -> str:
    """What is wrong with a value that is not finite."""
    return "a missing value (NaN)" if np.isnan(value) else "an infinite value (inf)"


def _label(column: int, names: tuple[str, ...] | None) -> str:
    return f"column {names[column]!r}" if names else f"column {column}"


def row_in_words(row: int, index: Any) -> str:
    """A row's position, and its index if that differs."""
    if index is None or str(index[row]) == str(row):
        return f"row {row}"
    return f"row {row} (index {index[row]})"
