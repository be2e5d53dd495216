"""A formulation's checked data, and the linear model on it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexml.inputs.tables import Table
from convexml.models import LinearModel
from convexml.problem import FormulationInfo, Values

Solution = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class DataSet:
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

    def counted(self) -> DataSet:
        """The rows of positive weight."""
        if self.weights is None or self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        table = Table(self.table.values[kept], self.table.names)
        return replace(self, table=table, y=self.y[kept], weights=self.weights[kept])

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
        self, form: Any, fitted: Any = fitted, model: Any = model, *, given: tuple = (), **more: Any
    ) -> FormulationInfo:
        """Bind a closed form or None, `fitted` and `model`. Each takes (data, *given, values)."""
        form, fitted, model = (f and partial(f, self, *given) for f in (form, fitted, model))
        return FormulationInfo(form, fitted, model, **more)
