"""Habits that the estimators without a Problem share."""

from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from convexml.inputs.tables import index_of
from convexml.inputs.vectors import require_pairs


class TakesSparse(BaseEstimator):
    """An estimator whose X may be a sparse matrix."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def one_of(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """The value, which must be among the choices."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, but is {value!r}.")
    return value


def _require_paired(X: Any, y: Any, sample_weight: Any) -> None:
    require_pairs(index_of(X), "X", index_of(y), "y")
    require_pairs(index_of(y), "y", index_of(sample_weight), "weights")


class Regresses(RegressorMixin):
    """A regressor whose score, like its fit, refuses rows that do not pair up."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        _require_paired(X, y, sample_weight)
        return super().score(X, y, sample_weight)


class Classifies(ClassifierMixin):
    """A classifier whose score, like its fit, refuses rows that do not pair up."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose label is predicted."""
        _require_paired(X, y, sample_weight)
        return super().score(X, y, sample_weight)
