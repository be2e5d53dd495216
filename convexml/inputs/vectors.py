"""What comes with one entry for each row of a Table: targets, labels and weights."""

from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.inputs.spellings import lookalikes
from convexml.inputs.tables import (
    Table,
    as_array,
    as_numbers,
    columns_of,
    fault_in_words,
    index_of,
    is_missing,
    refuse_dask,
    row_in_words,
)


def as_vector(y: Any, name: str, rows: Table) -> np.ndarray:
    """A copy of y, with one finite number for each of the rows. A column counts as a vector."""
    values = np.array(_one_per_row(as_numbers(_column(y, name, rows), name), name, rows), float)
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise ValueError(
            f"{name} has {fault_in_words(values[row])} in {row_in_words(row, index_of(y))}."
        )
    return values


def as_weights(weights: Any, rows: Table, y: Any = None) -> np.ndarray | None:
    """One nonnegative weight for each row, not all zero. They must pair with the rows of y too."""
    if weights is None:
        return None
    require_pairs(index_of(y), "y", index_of(weights), "weights")
    values = as_vector(weights, "weights", rows)
    if values.min() < 0:
        row = int(values.argmin())
        raise ValueError(f"weights must not be negative, but row {row} has {values[row]:g}.")
    if not values.any():
        raise ValueError("Every weight is zero: weights must have at least one positive entry.")
    return values


def as_labels(
    y: Any, rows: Table, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them.

    A label that only rows of weight zero carry is no class, and those rows get any position.
    """
    labels = _one_per_row(as_array(_column(y, "y", rows), "y"), "y", rows)
    if labels.dtype.kind == "c":
        raise ValueError("y holds complex numbers, which cannot be class labels.")
    if (row := _first_missing(labels)) is not None:
        raise ValueError(
            f"y has a missing (NaN) or infinite label in {row_in_words(row, index_of(y))}."
        )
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
            f"{labels[row]!r:.40} in {row_in_words(row, index_of(y))}."
        ) from None
    if len(classes) < 2:
        among = "" if weights is None else " among the rows of positive weight"
        raise ValueError(
            f"y has only one class{among}, {classes.tolist()[0]!r}; a classifier needs two."
        )
    if pair := lookalikes(classes.tolist()):
        told = (f"{c!r} in {row_in_words(labels.tolist().index(c), index_of(y))}" for c in pair)
        raise ValueError(
            f"y has {' and '.join(told)}. Spell them alike or, if they are two classes, rename one."
        )
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("y holds continuous values, not class labels. Use a regression.")
    return classes, codes


def _first_missing(labels: np.ndarray) -> int | None:
    if labels.dtype == object:
        return next((row for row, label in enumerate(labels) if is_missing(label)), None)
    if labels.dtype.kind in "fMm" and not (finite := np.isfinite(labels)).all():
        return int(finite.argmin())
    return None


def _column(y: Any, name: str, rows: Table) -> Any:
    """y itself, or the only column of a frame, once its rows are known to pair with the table's."""
    if y is None:
        raise ValueError(f"{name} is None, but one value for each row of {rows.name} is needed.")
    refuse_dask(y, name)
    require_pairs(rows.index, rows.name, index_of(y), name)
    if hasattr(y, "columns") and len(y.columns) == 1:
        return columns_of(y)[0]
    return y.toarray() if sp.issparse(y) and y.shape[1:] in ((), (1,)) else y


def require_pairs(first: Any, owner: str, index: Any, name: str) -> None:
    """Raise if pairing by position is not pairing by index. Unrelated indexes say nothing."""
    if index is None or first is None or index.equals(first):
        return
    ours, theirs = list(first), list(index)
    if ours == theirs or len(ours) != len(theirs) or set(ours).isdisjoint(theirs):
        return
    # An index that only counts the rows, as after a scaler or `reset_index`, pairs by position.
    if Counter(ours) != Counter(theirs) and list(range(len(ours))) in (ours, theirs):
        return
    row = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b)
    fault, remedy = "only partly overlap, and differ", f"{owner}.align({name}, 'inner', axis=0)"
    if Counter(ours) == Counter(theirs):
        fault, remedy = "are in different orders,", f"{name}.loc[{owner}.index]"
    raise ValueError(
        f"The indexes of {owner} and {name} {fault} first in row {row}. Use {remedy} to pair "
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
