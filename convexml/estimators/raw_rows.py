"""Whether a user's formulation fitted its model to X itself, which is what `predict` is given."""

from typing import Any

import numpy as np

from convexml.estimators.training import Training
from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients, Data, Gram
from convexml.inputs.tables import Matrix, aligned
from convexml.problem import info_of
from convexml.result import Result

# A row's key is a sum of products, whose roundoff is well within this much of its terms.
_ROUNDOFF = 1e-13


def require_raw_rows(result: Result, data: Training) -> None:
    """Raise unless the model's rows are those of X.

    They may be reordered, repeated, left out or added to, and carry their signs t or their weights.
    """
    model, width = result.model, data.table.shape[1]
    fitted = _fitted_rows(result.problem, len(data.y))
    names, given = model.features, data.table.names
    same_columns = (getattr(model, "n_features", None) or len(model.coef)) == width
    if same_columns and (names is None or given is None or set(names) == set(given)):
        X = aligned(data.table, names, width)
        scales: list[Any] = [1.0] if data.classes is None else [1.0, data.y]
        scales += [] if data.weights is None else [np.sqrt(data.weights)]
        if not fitted or any(_share_rows(rows, X, by) for rows in fitted for by in scales):
            return
    raise ValueError(
        "The formulation transforms X before it builds its model, so the model cannot predict from "
        "X as it is given. Move the transformation in front, as in "
        "make_pipeline(StandardScaler(), estimator), and build the model on the X that it receives."
    )


def _fitted_rows(problem: Any, count: int) -> list[Matrix]:
    """The matrices that the model was built on or, failing those, that multiply w row by row."""
    if (rows := info_of(problem).rows) is not None:
        return [rows]
    own, by_hand = [], []
    for node in nodes.every([problem.objective, *problem.constraints]):
        if type(node) is Gram:
            own.append(node.matrix.X)
        elif type(node) is nodes.MatMul and isinstance(node.args[1], Coefficients):
            left = node.args[0]
            if type(left) is Data:
                own.append(left.value)
            elif left.ndim == 2 and left.shape[0] == count != left.shape[1]:
                by_hand.append(left.value)
    return own or by_hand


def _share_rows(rows: Matrix, X: Matrix, scale: Any) -> bool:
    """Whether the rows of one are among those of the other, once X's are scaled."""
    if rows.ndim != 2 or rows.shape[1] != X.shape[1]:
        return False
    # Each column counts alike in a row's key, whatever its units.
    size = np.ones(X.shape[0]) @ abs(X) / X.shape[0]
    mix = np.random.default_rng(0).uniform(1, 2, len(size)) / np.where(size > 0, size, 1)
    keys = np.sort(rows @ mix), np.sort(scale * (X @ mix))
    return _among(*keys, mix @ size) or _among(*keys[::-1], mix @ size)


def _among(keys: np.ndarray, others: np.ndarray, size: float) -> bool:
    roundoff = _ROUNDOFF * (size + np.abs(keys))
    nearest = others[np.searchsorted(others[:-1], keys - roundoff)]
    return bool((np.abs(nearest - keys) <= roundoff).all())
