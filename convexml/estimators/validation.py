"""The one place where an estimator's X, y and sample_weight are checked.

The conventions are scikit-learn's, and the errors are those of `convexml.data`, which name the
column or row. A clean float64 array is read once and not copied, so copy whatever a fit keeps.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from convexml.inputs.settings import as_number
from convexml.inputs.tables import Table, aligned, as_table, dense, headers, refuse_dask
from convexml.inputs.vectors import as_labels, as_vector, as_weights


class NotANumberError(ValueError, TypeError):
    """An entry of X is some other object: bad data to us, and a TypeError to scikit-learn."""


class Labels(NamedTuple):
    """The sorted classes, each row's position among them, and the weights of the rows, if any."""

    classes: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None


def forget_fit(estimator: Any) -> None:
    """Remove what an earlier fit set, so that none of it outlives the next."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


def training_rows(estimator: Any, X: Any) -> Table:
    """X for a fit. It sets `n_features_in_` and `feature_names_in_`."""
    table = _table(estimator, X)
    if get_tags(estimator).input_tags.pairwise and table.shape[0] != table.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has shape {table.shape}.")
    validate_data(estimator, X if _has_text_names(X) else table.values, skip_check_array=True)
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


def targets(estimator: Any, y: Any, rows: Table) -> np.ndarray:
    """A regressor's y: a vector or, if its tags allow several outputs, a column for each."""
    y = _given(estimator, y)
    if len(y.shape) != 2 or not get_tags(estimator).target_tags.multi_output:
        return as_vector(y, "y", rows)
    table = as_table(y, "y", copy=False)
    # The first column, with the index of the whole, shows whether the rows pair up.
    as_vector(y.iloc[:, 0] if table.index is not None else table.values[:, [0]], "y", rows)
    return dense(table.values)


def labels(
    estimator: Any, y: Any, rows: Table, sample_weight: Any = None, class_weight: Any = None
) -> Labels:
    """A classifier's y, with each row's weight times that of its class.

    A label whose rows all have weight zero is no class, and those rows get any position.
    """
    y, weights = _given(estimator, y), row_weights(sample_weight, rows, y)
    classes, codes = as_labels(y, rows, weights)
    if class_weight is None:
        return Labels(classes, codes, weights)
    factors = _class_factors(class_weight, classes, np.bincount(codes, weights))
    weights = as_weights(factors[codes] * (1.0 if weights is None else weights), rows)
    if not factors.all():
        classes, codes = as_labels(y, rows, weights)
    return Labels(classes, codes, weights)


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
        sparse = get_tags(estimator).input_tags.sparse
        # Only its refusals are wanted: its result would have lost a masked array's mask.
        check_array(
            X, accept_sparse=sparse, dtype=None, ensure_all_finite=False, estimator=estimator
        )
    try:
        return as_table(X, copy=False)
    except ValueError as error:
        if isinstance(X, np.ndarray) and X.dtype == object:
            message = f"{error} This argument must be free of strings, and hold only numbers."
            raise NotANumberError(message) from None
        raise


def _given(estimator: Any, y: Any) -> Any:
    """y with a shape, after scikit-learn's own refusal of None and its warning of a column."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    refuse_dask(y, "y")
    if not hasattr(y, "shape"):
        # As objects, the entries of a list that mixes text with NaN stay what they are.
        given, y = y, np.asarray(y)
        if y.dtype.kind in "US" and not all(
            isinstance(e, str | bytes) for e in np.array(given, object).flat
        ):
            y = np.array(given, dtype=object)
    if isinstance(y, np.ndarray) and y.dtype == object and all(isinstance(e, Real) for e in y.flat):
        y = np.array(y.tolist())
    if y.shape[1:] == (1,) and not get_tags(estimator).target_tags.multi_output:
        column_or_1d(np.empty((1, 1)), warn=True)
    return y
