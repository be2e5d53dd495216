"""Choose a penalty by cross-validation along a warm-started path."""

from dataclasses import field
from functools import partial
from numbers import Integral
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy.stats import rankdata
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from convexml.estimators.base import ConvexEstimator, Training
from convexml.estimators.conventions import Estimator, parameters
from convexml.inputs.settings import as_count


def _delegated(name: str) -> Any:
    """The best estimator's method of this name, if it has one."""

    def method(search: Any, *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(search, "best_estimator_")
        return getattr(search.best_estimator_, name)(*args, **kwargs)

    def offered(search: Any) -> bool:
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    method.__name__, method.__doc__ = name, f"The best estimator's `{name}`."
    return available_if(offered)(method)


@parameters
class PathCV(MetaEstimatorMixin, Estimator):
    """The estimator at the penalty with the best mean score on held-out rows.

    Of penalties that tie, the first wins: in an automatic grid, the strongest. The fitted
    attributes of the best estimator, such as `coef_` and `certificate_`, are also this one's.

    Args:
        estimator: a convex estimator, with any constraints.
        parameter: the one to vary, if not its `alpha` or `C`. An argument of the formulation of a
            `ConvexRegressor` or `ConvexClassifier` goes by its own name.
        values: those to try, in that order, or how many to spread over a range that suits the data.
        cv, scoring: the folds and the score, as in scikit-learn's `GridSearchCV`.
        progress: show a bar once a run has taken two seconds.

    Attributes:
        best_estimator_, best_params_, best_score_, best_index_, cv_results_: as in `GridSearchCV`.
        values_, n_splits_, scorer_: the values that were tried, the number of folds, and the score.

    >>> from convexml.estimators import Lasso
    >>> X = np.arange(12.0)[:, None]
    >>> PathCV(Lasso(), values=[10, 0.01], cv=3).fit(X, 2 * X[:, 0]).best_params_
    {'alpha': 0.01}
    """

    estimator: Any = field(kw_only=False)
    parameter: str | None = None
    values: Any = 30
    cv: Any = None
    scoring: Any = None
    n_jobs: int | None = None
    progress: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every value on every fold, then fit the best on all rows. Weights count in both."""
        if not isinstance(self.estimator, ConvexEstimator):
            raise ValueError(
                f"PathCV takes one of convexml's convex estimators, not a "
                f"{type(self.estimator).__name__}. In a Pipeline, make PathCV the last step."
            )
        data = clone(self.estimator)._training(X, y, sample_weight)
        name, values = self._grid(data)
        rows = X if hasattr(X, "columns") else data.table.values
        targets = data.y if data.classes is None else data.classes[data.y]
        cv = check_cv(self.cv, data.y, classifier=is_classifier(self.estimator))
        folds = list(cv.split(rows, data.y, groups))
        self.scorer_ = check_scoring(self.estimator, self.scoring)
        job = partial(delayed(_fold_scores), self, name, values, (rows, targets, data.counts))
        runs = Parallel(self.n_jobs, return_as="generator")(map(job, folds))
        bar = {"delay": 2, "disable": not self.progress, "leave": False}
        self._tabulate(name, values, np.array(list(tqdm(runs, "PathCV", len(folds), **bar))))
        best = clone(self.estimator).set_params(**self.best_params_)
        self.best_estimator_ = best.fit(X, y, sample_weight)
        return self

    def _grid(self, data: Training) -> tuple[str, np.ndarray]:
        """The name that `set_params` knows the parameter by, and its values."""
        estimator, name, ends = self.estimator, self.parameter, None
        if hasattr(estimator, "formulation"):
            name, *ends = estimator._penalty_range(data, name and name.removeprefix("params__"))
        elif hasattr(estimator, "_penalty_range"):
            penalty, *own_ends = estimator._penalty_range(data)
            name, ends = (penalty, own_ends) if name in (None, penalty) else (name, None)
        if name is None:
            raise ValueError(f"{type(estimator).__name__} has no penalty for PathCV to choose.")
        if isinstance(self.values, Integral):
            if ends is None:
                raise ValueError(f"There is no automatic grid for {name}. Give values=[...].")
            return name, np.geomspace(ends[0], ends[1], as_count(self.values, "values"))
        values = np.array(self.values, dtype=float)
        if values.ndim != 1 or not len(values):
            raise ValueError(f"values must be a count or a list of numbers, not {self.values!r}.")
        return name, values

    def _tabulate(self, name: str, values: np.ndarray, scores: np.ndarray) -> None:
        means = scores.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("Some fold has no score (NaN) at every value. Use fewer folds.")
        # Scores that differ only by roundoff tie.
        rounded = np.array([-np.inf if np.isnan(mean) else float(f"{mean:.11e}") for mean in means])
        self.values_, self.n_splits_ = values, len(scores)
        self.cv_results_ = {
            "params": [{name: value} for value in values.tolist()],
            f"param_{name}": values,
            **{f"split{k}_test_score": row for k, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "rank_test_score": rankdata(-rounded, method="min"),
        }
        self.best_index_ = int(rounded.argmax())
        self.best_params_ = {name: float(values[self.best_index_])}
        self.best_score_ = float(means[self.best_index_])

    def __getattr__(self, name: str) -> Any:
        """A fitted attribute of the best estimator or, as `alpha_` or `C_`, its parameter."""
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            for key, value in self.best_params_.items():
                if name[:-1] == key.removeprefix("params__"):
                    return value
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"'PathCV' object has no attribute {name!r}")

    predict = _delegated("predict")
    decision_function = _delegated("decision_function")
    predict_proba = _delegated("predict_proba")
    summary = _delegated("summary")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best estimator's score, by `scoring`."""
        check_is_fitted(self, "best_estimator_")
        return _score(self.scorer_, self.best_estimator_, X, y, sample_weight)

    def formulate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The Problem at the best value or, before a fit, at the estimator's own."""
        return getattr(self, "best_estimator_", self.estimator).formulate(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _score(scorer: Any, fitted: Any, X: Any, y: Any, weights: Any) -> float:
    return scorer(fitted, X, y, **({} if weights is None else {"sample_weight": weights}))


def _fold_scores(search: PathCV, name: str, values: Any, data: Any, fold: Any) -> list[float]:
    """The held-out score at each value: along one path, or else by a fit for each."""
    X, y, weights = data

    def part(rows: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray | None]:
        some = _safe_indexing(X, rows)
        if get_tags(search).input_tags.pairwise:
            some = _safe_indexing(some, fold[0], axis=1)
        return some, y[rows], None if weights is None else weights[rows]

    def at(value: Any) -> Any:
        return clone(search.estimator).set_params(**{name: value})

    (train, test), fits = map(part, fold), None
    # At zero or infinity, a formulation may leave a term out.
    if np.isfinite(values).all() and values.min() > 0:
        leaf = cp.Parameter(name="penalty", nonneg=True, value=values[0])
        fits = at(leaf).along(leaf, values, *train)
    fits = fits or (at(value).fit(*train) for value in values.tolist())
    return [_score(search.scorer_, fitted, *test) for fitted in fits]
