"""The one place where an estimator's X, y, sample_weight and parameters are checked.

The conventions are scikit-learn's, and the errors are those of `convexml.inputs`, which name the
column or row. A clean float64 array is read once and not copied, so copy whatever a fit keeps.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from convexml.inputs.settings import as_number
from convexml.inputs.tables import Table, aligned, as_array, as_table, dense, headers, refuse_dask
from convexml.inputs.vectors import as_labels, as_vector, as_weights


class NotANumberError(ValueError, TypeError):
    """An entry of X is some other object: bad data to us, and a TypeError to scikit-learn."""


def training_rows(estimator: Any, X: Any, y: Any = "no_validation") -> Table:
    """X for a new fit, which replaces any other. It sets `n_features_in_`, and refuses a None y."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)
    table = _table(estimator, X)
    if get_tags(estimator).input_tags.pairwise and table.shape[0] != table.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has shape {table.shape}.")
    validate_data(estimator, X if _has_text_names(X) else table.values, y, skip_check_array=True)
    # scikit-learn remembers only names that are text.
    estimator._column_names = table.names
    return table


def new_rows(estimator: Any, X: Any) -> Table:
    """X for a fitted estimator, which must have the columns of the fit."""
    check_is_fitted(estimator)
    names = getattr(estimator, "_column_names", None)
    if hasattr(X, "columns"):
        _require_order(tuple(map(str, headers(X))), names)
    if _has_text_names(X):
        # Wrong columns are the likelier cause of any fault in the values.
        table = _table(estimator, validate_data(estimator, X, reset=False, skip_check_array=True))
    else:
        table = _table(estimator, X)
        validate_data(estimator, table.values, reset=False, skip_check_array=True)
    if names is not None:
        aligned(table, names, len(names))
    return table


def _has_text_names(X: Any) -> bool:
    return hasattr(X, "columns") and all(type(header) is str for header in headers(X))


def _require_order(given: tuple[str, ...], names: tuple[str, ...] | None) -> None:
    wanted = names or tuple(map(str, range(len(given))))
    if given != wanted and sorted(given) == sorted(wanted):
        first = next(j for j, name in enumerate(given) if name != wanted[j])
        # scikit-learn's checks ask for its own first two sentences.
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"From column {first}, the order must be {list(wanted[first : first + 10])}, "
            f"but is {list(given[first : first + 10])}."
        )


def row_weights(sample_weight: Any, rows: Table, y: Any = None) -> np.ndarray | None:
    """One nonnegative weight for each row, or None. A single number serves every row."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows.shape[0], sample_weight)
    return as_weights(sample_weight, rows, y)


def weights_or_ones(sample_weight: Any, rows: Table, y: Any = None) -> np.ndarray:
    """`row_weights`, for a method that has no shorter way without them."""
    weights = row_weights(sample_weight, rows, y)
    return np.ones(rows.shape[0]) if weights is None else weights


def targets(y: Any, rows: Table) -> np.ndarray:
    """A regressor's y: a vector, or a column for each output."""
    if len((y := _with_shape(y)).shape) != 2:
        return as_vector(y, "y", rows)
    table = as_table(y, "y", copy=False)
    # The first column, with the index of the whole, shows whether the rows pair up.
    as_vector(y.iloc[:, 0] if table.index is not None else table.values[:, [0]], "y", rows)
    return dense(table.values)


def labels(estimator: Any, y: Any, rows: Table, weights: np.ndarray | None) -> tuple[Any, ...]:
    """The sorted classes, each row's position among them, and its weight times that of its class.

    A label whose rows all have weight zero is no class, and those rows get any position.
    """
    if (y := _with_shape(y)).shape[1:] == (1,):
        # Only scikit-learn's warning of a column is wanted.
        column_or_1d(np.empty((1, 1)), warn=True)
    classes, codes = as_labels(y, rows, weights)
    if estimator.class_weight is not None:
        factors = _class_factors(estimator.class_weight, classes, np.bincount(codes, weights))
        weights = as_weights(factors[codes] * (1.0 if weights is None else weights), rows)
        if not factors.all():
            classes, codes = as_labels(y, rows, weights)
    return classes, codes, weights


def _class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean() / totals
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be a dict, "balanced" or None, not {class_weight!r}.')
    known = classes.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class, so an unknown label is a slip only if some class has no weight.
    if unknown and any(label not in class_weight for label in known):
        raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {known[:20]}.")
    return np.array([as_number(class_weight.get(c, 1.0), f"class_weight[{c!r}]") for c in known])


def _table(estimator: Any, X: Any) -> Table:
    if isinstance(X, Table):
        return X
    if isinstance(X, np.matrix):
        X = np.asarray(X)
    if isinstance(X, list | tuple) and X and np.iterable(X[0]):
        return as_table(X)
    refuse_dask(X, "X")
    if not hasattr(X, "columns"):
        # Only its refusals are wanted: its result would have lost a masked array's mask.
        check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, estimator=estimator)
    try:
        return as_table(X, copy=False)
    except ValueError as error:
        if isinstance(X, np.ndarray) and X.dtype == object:
            message = f"{error} This argument must be free of strings, and hold only numbers."
            raise NotANumberError(message) from None
        raise


def _with_shape(y: Any) -> Any:
    refuse_dask(y, "y")
    y = y if hasattr(y, "shape") else as_array(y, "y")
    if isinstance(y, np.ndarray) and y.dtype == object and all(isinstance(e, Real) for e in y.flat):
        return np.array(y.tolist())
    return y


def one_of(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """The value, which must be among the choices."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, but is {value!r}.")
    return value


def fraction(value: Any, name: str) -> float:
    """A number from 0 to 1."""
    if (number := as_number(value, name)) > 1:
        raise ValueError(f"{name} must lie from 0 to 1, but is {number:g}.")
    return number
