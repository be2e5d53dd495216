"""A model with its data, from whatever the caller holds."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Data, Gram
from convexml.inputs.tables import Table, aligned, as_table, dense
from convexml.result import Result


class ModelOnData:
    """The model of a Result, or any model, with the given X and y or else those of its problem."""

    def __init__(self, fitted: Any, X: Any, y: Any) -> None:
        if isinstance(fitted, cp.Problem):
            raise TypeError("This plot takes a Result or a fitted model. Solve the Problem first.")
        self.model = model = fitted.model if isinstance(fitted, Result) else fitted
        if model is None:
            raise ValueError("This Result has no model. Build its problem on convexml.linear(X).")
        if X is None and isinstance(fitted, Result):
            X, recovered = _data_of(fitted.problem, model)
            y = recovered if y is None else y
        if X is None:
            raise ValueError("This model does not hold its data. Pass X and y after it.")
        self.X, self.y_name = as_table(X, copy=False), getattr(y, "name", None) or "y"
        if features := getattr(model, "features", None):
            self.X = Table(aligned(self.X, features, len(features)), features)
        n, d = self.X.shape
        if y is not None and np.shape(y) not in ((n,), (n, 1)):
            raise ValueError(f"y must have {n} entries, but has shape {np.shape(y)}.")
        self.y = None if y is None else np.asarray(y).ravel()
        self.names = self.X.names or tuple(f"feature {j}" for j in range(d))
        # An estimator that was fitted on named columns must be given those.
        self._frame = X if hasattr(X, "columns") and hasattr(model, "feature_names_in_") else None

    def fitted(self, name: str, default: Any = None) -> Any:
        """An attribute of the model, as we spell it or as scikit-learn does."""
        return getattr(self.model, name, getattr(self.model, f"{name}_", default))

    def targets(self) -> np.ndarray:
        """y, for a plot that cannot do without it."""
        if self.y is None:
            raise ValueError("This plot needs y. Pass X and y after the model.")
        return self.y

    def call(self, method: str, rows: Any = None) -> np.ndarray:
        """One of the model's methods, on rows like those of X or else on X itself."""
        if not hasattr(self.model, method):
            raise TypeError(f"This plot needs a model with `{method}`, not {type(self.model)}.")
        rows = self.X.values if rows is None else rows
        if self._frame is not None:
            rows = type(self._frame)(dict(zip(self._frame.columns, dense(rows).T, strict=True)))
        return np.asarray(getattr(self.model, method)(rows))


def _data_of(problem: cp.Problem, model: Any) -> tuple[Any, np.ndarray | None]:
    """X and y among the problem's constants, or None for one that is not there."""
    constants = problem.constants()
    named = {c.name(): c.value for c in constants if isinstance(c, Data)}
    grams = [c.matrix.X for c in constants if isinstance(c, Gram)]
    if (X := named.get("X", next(iter(grams), None))) is None:
        return None, None
    if hasattr(model, "classes"):
        return X, model.classes[named["Y"].argmax(axis=1) if "Y" in named else 1 * (named["t"] > 0)]
    vectors = [c.value for c in constants if c.shape == X.shape[:1]]
    return X, named.get("y", vectors[0] if len(vectors) == 1 else None)
