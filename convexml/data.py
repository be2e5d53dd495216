"""Users' input as clean float64 arrays, or a ValueError that names the column or row at fault.

Data frames are read through their methods, so that none of pandas, Polars or Arrow is imported.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from convexml.blocks import in_parallel, slices
from convexml.spellings import lookalikes

Matrix: TypeAlias = Any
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
    names, index = _column_names(X, name), _index(X)
    if sp.issparse(X):
        values = _sparse(X, name, copy)
    elif hasattr(X, "columns"):
        values, copy = _frame(X, name), False
    else:
        values = _numbers(X, name)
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


def as_vector(y: Any, name: str, rows: Table) -> np.ndarray:
    """A copy of y, with one finite number for each of the rows. A column counts as a vector."""
    values = np.array(_one_per_row(_numbers(_column(y, name, rows), name), name, rows), float)
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise ValueError(f"{name} has {_fault(values[row])} in {_row(row, _index(y))}.")
    return values


def as_weights(weights: Any, rows: Table) -> np.ndarray | None:
    """One nonnegative weight for each row, not all zero."""
    if weights is None:
        return None
    values = as_vector(weights, "weights", rows)
    if values.min() < 0:
        row = int(values.argmin())
        raise ValueError(f"weights must not be negative, but row {row} has {values[row]:g}.")
    if not values.any():
        raise ValueError("Every weight is zero: weights must have at least one positive entry.")
    return values


def as_factors(factors: Any, table: Table) -> np.ndarray | None:
    """One nonnegative factor for each column. A dict or a Series gives them by name."""
    if factors is None:
        return None
    index = _index(factors)
    if table.names and index is not None and list(index) != list(range(len(index))):
        factors = dict(factors.items())
    if isinstance(factors, Mapping):
        names = table.names or tuple(map(str, range(table.shape[1])))
        given = {str(key): value for key, value in factors.items()}
        if unknown := sorted(given.keys() - set(names)):
            raise ValueError(f"factors names {unknown[0]!r}, which is not a column of X.")
        factors = [given.get(name, 1.0) for name in names]
    values = np.array(_numbers(factors, "factors"), float)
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


def as_labels(
    y: Any, rows: Table, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them.

    A label that only rows of weight zero carry is no class, and those rows get any position.
    """
    labels = _one_per_row(_array(_column(y, "y", rows), "y"), "y", rows)
    if labels.dtype.kind == "c":
        raise ValueError("y holds complex numbers, which cannot be class labels.")
    if (row := _first_missing(labels)) is not None:
        raise ValueError(f"y has a missing (NaN) or infinite label in {_row(row, _index(y))}.")
    try:
        counted = labels if weights is None else labels[weights > 0]
        if labels.dtype == object:
            classes = np.fromiter(sorted(set(counted)), dtype=object)
        else:
            classes = np.unique(counted)
        codes = np.searchsorted(classes[:-1], labels)
    except TypeError:
        row = next((i for i, c in enumerate(labels) if type(c) is not type(labels[0])), 1)
        raise ValueError(
            f"y mixes labels that cannot be sorted together: {labels[0]!r:.40} in row 0 and "
            f"{labels[row]!r:.40} in {_row(row, _index(y))}."
        ) from None
    if len(classes) < 2:
        among = "" if weights is None else " among the rows of positive weight"
        raise ValueError(
            f"y has only one class{among}, {classes.tolist()[0]!r}; a classifier needs two."
        )
    if pair := lookalikes(classes.tolist()):
        told = (f"{c!r} in {_row(labels.tolist().index(c), _index(y))}" for c in pair)
        raise ValueError(
            f"y has {' and '.join(told)}. Spell them alike or, if they are two classes, rename one."
        )
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("y holds continuous values, not class labels. Use a regression.")
    return classes, codes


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


def _index(data: Any) -> Any:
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


def _columns(frame: Any) -> list[Any]:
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
    for j, (header, column) in enumerate(zip(headers(frame), _columns(frame), strict=True)):
        where = f"Column {header!r} of {name}"
        numbers = _numbers(column, where)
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


def _array(data: Any, name: str) -> np.ndarray:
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


def _numbers(data: Any, name: str) -> np.ndarray:
    """An array of booleans, integers or floats, perhaps the caller's own; missing is NaN."""
    if str(getattr(getattr(data, "dtype", None), "name", "")) == "category":
        raise ValueError(f"{name} is categorical. Encode it as numbers, one-hot for example.")
    values = _array(data, name)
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
        elif not _is_missing(entry):
            what = "text" if isinstance(entry, str | bytes) else f"a {type(entry).__name__}"
            where = ", column ".join(map(str, at))
            raise ValueError(
                f"{name} holds {what} in row {where}: {entry!r:.40}. Encode it as numbers."
            )
    return numbers


def _is_missing(entry: Any) -> bool:
    if isinstance(entry, float | np.floating | Decimal):
        return not math.isfinite(entry)
    return entry is None or type(entry).__name__ in ("NAType", "NaTType")


def _first_missing(labels: np.ndarray) -> int | None:
    if labels.dtype == object:
        return next((row for row, label in enumerate(labels) if _is_missing(label)), None)
    if labels.dtype.kind in "fMm" and not (finite := np.isfinite(labels)).all():
        return int(finite.argmin())
    return None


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
        f"{table.name} has {_fault(table.values[row, column])} in {_label(column, table.names)}, "
        f"{_row(row, table.index)}. Fill it in or drop the row."
    )


def _fault(value: float) -> str:
    return "a missing value (NaN)" if np.isnan(value) else "an infinite value (inf)"


def _label(column: int, names: tuple[str, ...] | None) -> str:
    return f"column {names[column]!r}" if names else f"column {column}"


def _row(row: int, index: Any) -> str:
    if index is None or str(index[row]) == str(row):
        return f"row {row}"
    return f"row {row} (index {index[row]})"


def _column(y: Any, name: str, rows: Table) -> Any:
    """y itself, or the only column of a frame, once its rows are known to pair with the table's."""
    if y is None:
        raise ValueError(f"{name} is None, but one value for each row of {rows.name} is needed.")
    refuse_dask(y, name)
    _require_pairs(rows, _index(y), name)
    if hasattr(y, "columns") and len(y.columns) == 1:
        return _columns(y)[0]
    return y.toarray() if sp.issparse(y) and y.shape[1:] in ((), (1,)) else y


def _require_pairs(rows: Table, index: Any, name: str) -> None:
    """Raise if pairing by position is not pairing by index. Unrelated indexes say nothing."""
    if index is None or rows.index is None or index.equals(rows.index):
        return
    ours, theirs = list(rows.index), list(index)
    if ours == theirs or len(ours) != len(theirs) or set(ours).isdisjoint(theirs):
        return
    # An index that only counts the rows, as after a scaler or `reset_index`, pairs by position.
    if Counter(ours) != Counter(theirs) and list(range(len(ours))) in (ours, theirs):
        return
    row = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b)
    fault, remedy = "only partly overlap, and differ", f"{rows.name}.align({name}, 'inner', axis=0)"
    if Counter(ours) == Counter(theirs):
        fault, remedy = "are in different orders,", f"{name}.loc[{rows.name}.index]"
    raise ValueError(
        f"The indexes of {rows.name} and {name} {fault} first in row {row}. Use {remedy} to pair "
        f"rows by index, or {name}.to_numpy() to pair them by position."
    )


def _one_per_row(values: np.ndarray, name: str, rows: Table) -> np.ndarray:
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a vector or one column, but has shape {values.shape}.")
    if len(values) != rows.shape[0]:
        raise ValueError(
            f"{rows.name} and {name} have different lengths: {rows.name} has {rows.shape[0]} "
            f"rows, but {name} has {len(values)}."
        )
    return values.reshape(-1)
