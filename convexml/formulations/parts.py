"""What formulations are made of: checked data, the linear model, sums and penalties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Coefficients, Data
from convexml.inputs.settings import as_number
from convexml.inputs.tables import Table, as_factors, as_table
from convexml.inputs.vectors import as_labels, as_vector, as_weights
from convexml.linalg.moments import Moments, moments
from convexml.models import LinearModel
from convexml.problem import FormulationInfo, Values
from convexml.runtime.memory import require_memory

Solution = dict[str, np.ndarray]

# A solve holds about ten arrays of each of these shapes at once.
_BYTES_PER_SCORE = _BYTES_PER_SCATTER_ENTRY = 80


def linear(
    X: Any, intercept: bool = True, *, outputs: int | None = None
) -> tuple[Coefficients, Any, cp.Expression]:
    """The variables w and b of a linear model, and its scores Xw + b.

    A Problem that is built on them knows its features by name, and its Result has a model.
    Without an intercept, b is None. With `outputs`, w has that many columns.

    >>> w, b, scores = linear([[1, 2], [3, 4], [5, 6]])
    >>> w.shape, b.shape, scores.shape
    ((2,), (), (3,))
    """
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(f"intercept must be True or False, not a {type(intercept).__name__}.")
    table = as_table(X)
    columns = () if outputs is None else (outputs,)
    b = cp.Variable(columns, name="b") if intercept else None
    w = Coefficients((table.shape[1], *columns), "w", table.names, b)
    scores = Data(table.values, "X") @ w
    return w, b, scores if b is None else scores + b


def setting(value: Any, name: str, **rules: bool) -> Any:
    """A checked number or, for a path to vary, an expression in the caller's own parameters."""
    return value if isinstance(value, cp.Expression) else as_number(value, name, **rules)


def equals(value: Any, number: float) -> bool:
    """Whether a setting is fixed at this number."""
    return not isinstance(value, cp.Expression) and value == number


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


@dataclass(frozen=True, eq=False)
class Sample:
    """A formulation's checked arguments.

    For a classifier, y holds t = ±1, or with more than two classes each row's class number.
    """

    table: Table
    y: np.ndarray
    intercept: bool = True
    weights: np.ndarray | None = None
    factors: np.ndarray | None = None
    classes: Any = None

    @property
    def s(self) -> np.ndarray:
        """The weights, which are 1 unless given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def f(self) -> np.ndarray:
        """The factors, which are 1 unless given."""
        return np.ones(self.table.shape[1]) if self.factors is None else self.factors

    def counted(self) -> "Sample":
        """The rows of positive weight."""
        if self.weights is None or self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        table = Table(self.table.values[kept], self.table.names)
        return replace(self, table=table, y=self.y[kept], weights=self.weights[kept])

    def residuals(self) -> tuple[Coefficients, cp.Expression]:
        """w, and r = Xw + b − y."""
        w, _, scores = linear(self.table, self.intercept)
        return w, scores - Data(self.y, "y")

    def margins(self) -> tuple[Coefficients, cp.Expression]:
        """w, and m = t ∘ (Xw + b)."""
        w, _, scores = linear(self.table, self.intercept)
        return w, cp.multiply(Data(self.y, "t"), scores)

    def total(self, losses: cp.Expression) -> cp.Expression:
        """Σ s · losses."""
        if self.weights is None:
            return cp.sum(losses)
        return Data(self.weights, "s", nonneg=True) @ losses

    def squares(self, r: cp.Expression) -> cp.Expression:
        """Σ s r²."""
        return cp.sum_squares(r) if self.weights is None else self.total(cp.square(r))

    def norm1(self, w: cp.Variable) -> cp.Expression:
        """Σ f |w|."""
        return cp.norm1(w if self.factors is None else cp.multiply(self._factors_like(w), w))

    def norm2_squared(self, w: cp.Variable) -> cp.Expression:
        """Σ f w²."""
        if self.factors is None:
            return cp.sum_squares(w)
        f = self._factors_like(w)
        return f @ cp.square(w) if w.ndim == 1 else cp.sum(cp.multiply(f, cp.square(w)))

    def norm2(self, w: cp.Variable) -> cp.Expression:
        """√(Σ f w²)."""
        if self.factors is None:
            return cp.norm(w, 2)
        return cp.norm(cp.multiply(Data(np.sqrt(self.factors), "g", nonneg=True), w), 2)

    def _factors_like(self, w: cp.Variable) -> Data:
        f = self.f if w.ndim == 1 else np.tile(self.f[:, None], w.shape[1])
        return Data(f, "f", nonneg=True)

    def scores(self, values: Values) -> np.ndarray:
        """Xw + b at the given values."""
        return self.table.values @ values["w"] + values.get("b", 0.0)

    def fitted(self, values: Values) -> np.ndarray:
        """The scores of the rows that count."""
        return self.scores(values)[self.s > 0]

    def solution(self, w: np.ndarray, b: Any) -> Solution:
        """w and b by name."""
        return {"w": w, "b": np.asarray(b)} if self.intercept else {"w": w}

    def model(self, values: Values, kind: type[LinearModel] = LinearModel, **more: Any) -> Any:
        """The linear predictor of that kind."""
        w = np.array(values["w"])
        b = np.array(values.get("b", np.zeros(w.shape[1:])))
        if self.classes is not None:
            more["classes"] = self.classes
        return kind(coef=w, intercept=b if b.ndim else float(b), features=self.table.names, **more)

    def info(
        self, closed_form: Callable[["Sample", Values], Solution | None] | None, **more: Any
    ) -> FormulationInfo:
        """The notes of a linear model; `more` adds to them or replaces some."""
        bound = None if closed_form is None else partial(closed_form, self)
        return replace(FormulationInfo(bound, self.fitted, self.model), **more)


def targets(X: Any, y: Any, intercept: bool, weights: Any, factors: Any = None) -> Sample:
    """The checked arguments of a regression."""
    table = as_table(X)
    y, weights = as_vector(y, "y", table), as_weights(weights, table, y)
    return Sample(table, y, intercept, weights, as_factors(factors, table))


def labelled(
    X: Any, y: Any, intercept: bool, weights: Any, factors: Any = None, *, binary: bool = True
) -> Sample:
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
    return Sample(table, y, intercept, weights, as_factors(factors, table), classes)


def class_moments(data: Sample) -> Moments:
    """The classes' means and scatter, if there is room to solve with that matrix too."""
    d = data.table.shape[1]
    require_memory(
        _BYTES_PER_SCATTER_ENTRY * d * d,
        f"The scatter matrix of {d:,} features, with its factors,",
        "Project the features first, with the PCA estimator, or use logistic with a penalty.",
    )
    groups = (data.y > 0).astype(int) if len(data.classes) == 2 else data.y
    return moments(data.table.values, groups, data.weights)
