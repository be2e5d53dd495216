"""An estimator's `positive`, `bounds`, `increasing` and `constraints`, as cvxpy constraints."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.estimators.base import ConvexEstimator, Training
from convexml.estimators.conventions import parameters
from convexml.expressions.leaves import Coefficients
from convexml.inputs.settings import as_number
from convexml.problem import Problem, find


@parameters
class Constrained(ConvexEstimator):
    """An estimator that takes constraints on w. They hold for each output, class or pair.

    Args:
        bounds: `{"bmi": (0, None)}`, by a feature's name or position, or one pair for all.
        increasing: `[["grade_b", "grade_c"]]`, lists along which the coefficients do not fall.
        constraints: `lambda p: [cp.sum(p["w"]) == 1]`, a function of the Problem.
    """

    bounds: Any = None
    increasing: Any = None
    constraints: Callable[..., Any] | None = None

    def _posed(self, data: Training, part: Training) -> tuple[Problem, list[cp.Constraint]]:
        problem, shown = super()._posed(data, part)
        added = []
        if getattr(self, "positive", False):
            added.append((_coefficients(problem) >= 0).set_label("positive"))
        if self.bounds is not None:
            added += _bounds(_coefficients(problem), self.bounds)
        if self.increasing is not None:
            added += _orders(_coefficients(problem), self.increasing)
        if self.constraints is not None:
            added += _called(self.constraints, problem)
        return problem.subject_to(added) if added else problem, shown + added


def _coefficients(problem: Problem) -> Any:
    found = [v for v in problem.variables() if isinstance(v, Coefficients)]
    if len(found) != 1:
        raise ValueError(
            'Constraints on features need a linear model: kernel="linear", or a formulation that '
            "is built on `w, b, scores = convexml.linear(X)`."
        )
    return found[0]


def _position(w: Coefficients, feature: Any) -> int:
    """The row of a feature, with the advice that a pipeline's user needs if there is none."""
    if isinstance(feature, str) and w.features is None:
        raise ValueError(
            f"There is no feature named {feature!r}, because X has no column names. Pass a data "
            f"frame, or give a position from 0 to {w.shape[0] - 1}. After a ColumnTransformer or "
            'in a Pipeline, call .set_output(transform="pandas") on it, with '
            "OneHotEncoder(sparse_output=False)."
        )
    if isinstance(feature, str) and w.features and feature not in w.features:
        prefixed = [name for name in w.features if name.endswith(f"__{feature}")]
        if prefixed:
            raise ValueError(
                f"There is no feature named {feature!r}. Did you mean {prefixed[0]!r}? "
                "ColumnTransformer(verbose_feature_names_out=False) leaves such prefixes out."
            )
    return w.position(feature)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping | set)


def _bounds(w: Coefficients, bounds: Any) -> Iterator[cp.Constraint]:
    lower, upper = np.full(w.shape[0], -np.inf), np.full(w.shape[0], np.inf)
    if isinstance(bounds, Mapping):
        for feature, pair in bounds.items():
            j, (low, high) = _position(w, feature), _interval(pair, f"bounds[{feature!r}]")
            lower[j], upper[j] = max(lower[j], low), min(upper[j], high)
    else:
        lower[:], upper[:] = _interval(bounds, "bounds, unless it is a dict by feature,")
    for label, limits in (("lower bound", lower), ("upper bound", upper)):
        if len(rows := np.flatnonzero(np.isfinite(limits))):
            limit = limits[rows] if w.ndim == 1 else np.tile(limits[rows, None], w.shape[1])
            yield (w[rows] >= limit if limits is lower else w[rows] <= limit).set_label(label)


def _interval(pair: Any, name: str) -> tuple[float, float]:
    if not _is_list(pair) or len(pair) != 2:
        raise ValueError(f"{name} must be (lower, upper), with None for no bound, not {pair!r}.")
    low, high = (
        default
        if end is None
        else as_number(end, f"Each end of {name}", signed=True, infinite=True)
        for end, default in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if low > high or low == np.inf or high == -np.inf:
        raise ValueError(f"{name} is {pair!r}, but no number lies from {low:g} up to {high:g}.")
    return low, high


def _orders(w: Coefficients, increasing: Any) -> Iterator[cp.Constraint]:
    chains: list[Any] = list(increasing) if _is_list(increasing) else [None]
    if chains and _is_list(increasing) and not any(map(_is_list, chains)):
        chains = [chains]
    for number, chain in enumerate(chains):
        if not _is_list(chain) or len(chain) < 2:
            raise ValueError(
                "increasing must hold lists of two or more features, the smallest coefficient "
                f'first, such as [["grade_b", "grade_c"]], but is {increasing!r}.'
            )
        rows = [_position(w, feature) for feature in chain]
        label = "increasing" if len(chains) == 1 else f"increasing[{number}]"
        yield (w[rows[:-1]] <= w[rows[1:]]).set_label(label)


class _OneScore(Problem):
    """A Problem whose w and b are those of one class, where it has a column for each."""

    column: int | None = None

    def __getitem__(self, name: str) -> Any:
        leaf: Any = find(self, name)
        if self.column is None:
            return leaf
        w, k = _coefficients(self), self.column
        return w[:, k] if leaf is w else leaf[k] if leaf is w.intercept else leaf

    def coef(self, features: Any) -> cp.Expression:
        w = _coefficients(self)
        many = isinstance(features, Iterable) and not isinstance(features, str)
        rows = super().coef([_position(w, f) for f in features] if many else _position(w, features))
        return rows if self.column is None else rows[:, self.column] if many else rows[self.column]


def _called(function: Any, problem: Problem) -> Iterator[cp.Constraint]:
    if not callable(function):
        raise ValueError(
            "constraints must be a function of the Problem, such as "
            f'lambda p: [cp.sum(p["w"]) == 1], not a {type(function).__name__}.'
        )
    widths = [v.shape[1] for v in problem.variables() if isinstance(v, Coefficients) and v.ndim > 1]
    view = _OneScore(problem.objective, problem.constraints)
    for view.column in range(widths[0]) if widths else [None]:
        yield from view.subject_to(function(view)).constraints[len(problem.constraints) :]
