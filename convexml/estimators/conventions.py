"""Habits that the estimators without a Problem share."""

from typing import Any

from sklearn.base import BaseEstimator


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
