"""Estimators of any formulation, a user's own too."""

from collections.abc import Callable, Iterable
from dataclasses import field, replace
from inspect import Parameter, signature
from numbers import Real
from typing import Any, Self

import cvxpy as cp
import numpy as np
from sklearn.utils import _safe_indexing

from convexml.estimators.base import Classifier, ConvexEstimator, Regressor, Training
from convexml.estimators.constraints import Constrained
from convexml.estimators.conventions import parameters
from convexml.estimators.raw_rows import require_raw_rows
from convexml.formulations import logistic
from convexml.models import LogisticAgainstRest, OneAgainstRest, stacked
from convexml.problem import Problem
from convexml.result import Result
from convexml.runtime.memory import require_memory

_PENALTIES = ("lam", "alpha", "l1", "l2", "radius", "C", "gamma")
_WEAKER_WHEN_LARGER = ("radius", "C", "gamma")


@parameters
class _Custom(ConvexEstimator):
    """An estimator of the formulation that it is given.

    Args:
        formulation: a function of X and y that returns a Problem, built on `convexml.linear(X)`
            or one of our formulations. Weights arrive as `weights=`, or else as repeated rows.
        params: its other arguments, which a grid search varies as `params__name`.
    """

    formulation: Callable[..., cp.Problem] = field(kw_only=False)
    params: dict[str, Any] | None = field(default=None, kw_only=False)

    def _posed(self, data: Training, part: Training) -> tuple[Problem, list[cp.Constraint]]:
        if not callable(self.formulation):
            raise ValueError(
                "formulation must be a function of X and y that returns a Problem, such as "
                f"convexml.huber, not a {type(self.formulation).__name__}."
            )
        # A user's function expects a frame or an array, as if it had been called by hand.
        X, y = part.X if hasattr(part.X, "columns") else part.table.values, part.y
        options = dict(self.params or {})
        if part.weights is not None:
            if _takes_weights(self.formulation):
                options["weights"] = part.weights
            else:
                rows = _repeats(part)
                X, y = _safe_indexing(X, rows), y[rows]
        problem = self.formulation(X, y, **options)
        if not isinstance(problem, cp.Problem):
            raise ValueError(f"formulation must return a Problem, not {type(problem).__name__}.")
        if not isinstance(problem, Problem):
            problem = Problem(problem.objective, problem.constraints)
        # A constraint with an entry for each row goes unreported, or a pickle would grow with X.
        count, width = part.table.shape
        many = count if part.weights is None else np.count_nonzero(part.weights)
        return problem, [c for c in problem.constraints if c.size < many or c.size <= width]

    def _kept(self, result: Result, part: Training) -> Any:
        if not hasattr(result.model, "decision_function"):
            raise ValueError(
                "The formulation's Problem has no model to predict with. Build it on "
                "`w, b, scores = convexml.linear(X)`."
            )
        require_raw_rows(result, part)
        return result.model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, each entry of `params` is listed too, as `params__name`."""
        own = self.params if deep and isinstance(self.params, dict) else {}
        return super().get_params(deep) | {f"params__{key}": value for key, value in own.items()}

    def set_params(self, **given: Any) -> Self:
        """`params__name=value` sets one entry of `params`, so that a grid search can vary it."""
        keys = [key for key in given if key.startswith("params__")]
        own = {key.removeprefix("params__"): given.pop(key) for key in keys}
        super().set_params(**given)
        if own:
            self.params = (self.params or {}) | own
        return self

    def _penalty_range(self, data: Training, name: str | None = None) -> tuple[str, float, float]:
        """Its units are unknown, so the range is four decades either way from its value."""
        defaults = {k: p.default for k, p in signature(self.formulation).parameters.items()}
        given = {k: v for k, v in (self.params or {}).items() if isinstance(v, Real)}
        if name is None:
            choices = [[k for k in _PENALTIES if k in given], list(given)]
            choices.append([k for k in _PENALTIES if k in defaults and k != "radius"])
            found = next(filter(None, choices), [])
            if len(found) != 1:
                raise ValueError("Say which argument of the formulation to vary: parameter=...")
            (name,) = found
        value = (defaults | given).get(name)
        middle = float(value) if isinstance(value, Real) and 0 < float(value) < np.inf else 1.0
        step = 1e-4 if name in _WEAKER_WHEN_LARGER else 1e4
        return f"params__{name}", middle * step, middle / step


def _takes_weights(formulation: Callable[..., Any]) -> bool:
    arguments = signature(formulation).parameters.values()
    return any(p.name == "weights" or p.kind is Parameter.VAR_KEYWORD for p in arguments)


def _repeats(part: Training) -> np.ndarray:
    assert part.weights is not None
    if (part.weights % 1).any():
        raise ValueError(
            "The formulation has no `weights` argument, so sample and class weights must be whole "
            "numbers of repeated rows. Give it weights=None, to multiply each row's loss."
        )
    size = 8 * part.total * part.table.values.size / len(part.y)
    require_memory(int(size), "Repeating rows by weight", "Give the formulation weights=None.")
    return np.repeat(np.arange(len(part.y)), part.weights.astype(int))


@parameters
class ConvexRegressor(Constrained, _Custom, Regressor):
    """The regressor that solves `formulation(X, y, **params)`.

    >>> import convexml as cm
    >>> def chebyshev(X, y):
    ...     w, b, scores = cm.linear(X)
    ...     return cm.Problem(cp.Minimize(cp.norm_inf(scores - y)))
    >>> ConvexRegressor(chebyshev).fit([[0], [1], [2]], [0, 3, 2]).predict([[0]])
    array([1.])
    """


@parameters
class ConvexClassifier(Constrained, _Custom, Classifier):
    """The classifier that solves `formulation(X, t, **params)`, where t is ±1.

    t is +1 for the label that sorts last. With more than two classes, each has a Problem against
    the rest, and the highest score wins.

    >>> import convexml as cm
    >>> ConvexClassifier(cm.norm_svm).fit([[0], [1], [3], [4]], list("aabb")).predict([[5]])
    array(['b'], dtype='<U1')
    """

    @property
    def _gives_probabilities(self) -> bool:
        return getattr(self.formulation, "func", self.formulation) is logistic

    def _parts(self, data: Training) -> Iterable[Training]:
        if len(data.classes) == 2:
            return [replace(data, y=2.0 * data.y - 1)]
        return (
            replace(data, y=2.0 * (data.y == k) - 1, name=f"{label} against the rest")
            for k, label in enumerate(data.classes)
        )

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        first, classes = kept[0], data.classes
        if len(kept) > 1:
            kind = LogisticAgainstRest if hasattr(first, "predict_proba") else OneAgainstRest
            self.model_ = kind(scores=stacked(kept), classes=classes)
        elif hasattr(first, "classes"):
            self.model_ = replace(first, classes=classes)
        else:
            self.model_ = OneAgainstRest(scores=first, classes=classes)
        return self
