"""What formulations are made of: checked data, named variables and parameters, and weights."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.closed_forms.data_set import DataSet
from convexml.expressions.leaves import Coefficients, Data
from convexml.inputs.settings import as_number
from convexml.inputs.tables import Table, as_factors, as_table
from convexml.inputs.vectors import as_labels, as_vector, as_weights
from convexml.runtime.memory import require_memory

# A solve holds about ten arrays of the scores' shape at once.
_BYTES_PER_SCORE = 80


def linear(
    X: Any, intercept: bool = True, *, outputs: int | None = None
) -> tuple[Coefficients, Any, cp.Expression]:
    """The variables w and b of a linear model, and its scores Xw + b.

    A Problem that is built on them knows its features by name, and its Result has a model.

    Args:
        X: the features, as an array, a sparse matrix or a data frame.
        intercept: whether there is a constant term b.
        outputs: the number of columns of w and of entries of b. By default w is a vector.

    Returns:
        The coefficients w, the intercept b or None, and the expression Xw + b.

    Raises:
        ValueError: if X is not a table of finite numbers, or `intercept` is not a bool.

    >>> import convexml as cm
    >>> w, b, scores = cm.linear([0, 1, 2])
    >>> cm.solve(cm.Problem(cp.Minimize(cp.sum_squares(scores - [1, 3, 5]))))["w"].round(3)
    array([2.])
    """
    table = as_table(X)
    w, b = variables(table, intercept, outputs)
    return w, w.intercept, Data(table.values, "X") @ w + b


def variables(
    table: Table, intercept: bool, outputs: int | None = None
) -> tuple[Coefficients, Any]:
    """The cvxpy Variables w and b. Without an intercept b is 0, which cvxpy drops from a sum."""
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(f"intercept must be True or False, not a {type(intercept).__name__}.")
    columns = () if outputs is None else (outputs,)
    b = cp.Variable(columns, name="b") if intercept else None
    return Coefficients((table.shape[1], *columns), "w", table.names, b), 0 if b is None else b


def constants(data: DataSet) -> tuple[Data, Data]:
    """X and y as cvxpy Constants that print by name. The labels ±1 of two classes are named t."""
    return Data(data.table.values, "X"), Data(data.y, "y" if data.classes is None else "t")


def weighted(term: Any, data: DataSet, p: int = 1) -> Any:
    """An objective or a norm, with the weights s and the factors f if any were given.

    Over the rows, sum(u) becomes Σ s u and sum_squares(r) becomes Σ s r². Of the coefficients,
    sum_squares(w) becomes Σ f w², and the p-norm becomes Σ f |w| or √(Σ f w²). The atom cannot
    tell p, since cvxpy writes every norm of a single number as norm1.
    """
    if data.weights is None and data.factors is None:
        return term
    if all(arg.shape == () for arg in term.args):
        return term.copy([a if a.is_constant() else weighted(a, data, p) for a in term.args])
    x = term.args[0]
    if isinstance(x, cp.Variable) and not isinstance(term, cp.Sum):
        return term if data.factors is None else _with_factors(term, data.factors, p)
    # The one sum over a matrix is in the softmax loss, whose Y holds the weights already.
    if data.weights is None or x.ndim == 2:
        return term
    s = Data(data.weights, "s", nonneg=True)
    if isinstance(term, cp.quad_over_lin):
        return s @ cp.square(x)
    if isinstance(term, cp.Sum):
        return s @ x
    raise NotImplementedError("To take weights, a loss must be a sum or sum_squares over the rows.")


def _with_factors(penalty: cp.Expression, factors: np.ndarray, p: int) -> cp.Expression:
    w = penalty.args[0]
    f = Data(factors if w.ndim == 1 else np.tile(factors[:, None], w.shape[1]), "f", nonneg=True)
    if isinstance(penalty, cp.quad_over_lin):
        return f @ cp.square(w) if w.ndim == 1 else cp.sum(cp.multiply(f, cp.square(w)))
    return penalty.copy([cp.multiply(f if p == 1 else Data(np.sqrt(factors), "g", nonneg=True), w)])


def setting(value: Any, name: str, **rules: bool) -> Any:
    """A checked number or, for a path to vary, an expression in the caller's own parameters."""
    return value if isinstance(value, cp.Expression) else as_number(value, name, **rules)


def equals(value: Any, name: str, number: float, **rules: bool) -> bool:
    """Whether a setting, once checked, is fixed at this number."""
    return not isinstance(value, cp.Expression) and as_number(value, name, **rules) == number


def parameter(name: str, value: Any, *, positive: bool = False) -> Any:
    """A checked, nonnegative hyper-parameter. An expression stands as it is."""
    if isinstance(value, cp.Expression):
        return value
    result = cp.Parameter(name=name, nonneg=True)
    # It is checked here, and cvxpy's own check takes as long as the rest of a small problem.
    result.save_value(np.array(as_number(value, name, positive=positive)))
    return result


class Coded(NamedTuple):
    """Checked labels: the sorted classes, and each row's position among them."""

    classes: np.ndarray
    codes: np.ndarray


def targets(X: Any, y: Any, intercept: bool, weights: Any, factors: Any = None) -> DataSet:
    """The checked arguments of a regression."""
    table = as_table(X)
    y, weights = as_vector(y, "y", table), as_weights(weights, table, y)
    return DataSet(table, y, intercept, weights, as_factors(factors, table))


def labelled(
    X: Any, y: Any, intercept: bool, weights: Any, factors: Any = None, *, binary: bool = True
) -> DataSet:
    """The checked arguments of a classifier."""
    table = as_table(X)
    weights = as_weights(weights, table, y)
    classes, codes = y if isinstance(y, Coded) else as_labels(y, table, weights)
    if binary and len(classes) > 2:
        raise ValueError(
            f"y has {len(classes)} classes, but this method separates two. Use logistic, or "
            "compare one class with the rest: y == label."
        )
    if len(classes) > 2:
        require_memory(
            _BYTES_PER_SCORE * len(classes) * sum(table.shape),
            f"A classifier of {len(classes):,} classes on {len(codes):,} rows",
            "Merge rare classes or, if y is a quantity, use a regression.",
        )
    y = 2.0 * codes - 1 if len(classes) == 2 else codes
    return DataSet(table, y, intercept, weights, as_factors(factors, table), classes)
