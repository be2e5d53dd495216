"""What the convex estimators share: check the data, pose the Problems, solve, keep plain arrays."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexml.errors import SolveError
from convexml.estimators import validation
from convexml.estimators.constraints import requested
from convexml.estimators.conventions import Classifies, Regresses
from convexml.estimators.dispatch import or_on_partitions
from convexml.explain.path import path
from convexml.formulations.parts import Coded
from convexml.inputs.tables import Table
from convexml.models import stacked
from convexml.problem import Problem
from convexml.result import Result
from convexml.solving.compiled import CompiledProblem
from convexml.solving.verbs import solve_compiled
from convexml.summary import Summary, digest, summary_of

FORMAT = 2
"""The version of what a pickle holds. Raise it with any change, and convert in `__setstate__`."""


@dataclass(frozen=True, eq=False)
class Training:
    """The checked data of a fit, or of one of its Problems.

    Attributes:
        X: as the user gave it.
        y: the targets or, for a classifier, each row's position among `classes`.
        weights: those of the rows times those of their classes, or None if all are 1.
        counts: those of the rows alone.
        name, output: which Problem this is for, if the fit takes several.
        rows: the positions of its rows in X, if it takes only some.
    """

    X: Any
    table: Table
    y: np.ndarray
    weights: np.ndarray | None
    counts: np.ndarray | None
    classes: Any = None
    name: str = ""
    output: int = 0
    rows: np.ndarray | None = None

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(len(self.y) if self.weights is None else self.weights.sum())


class ConvexEstimator(BaseEstimator):
    """An estimator that solves a Problem. A subclass maps its parameters in `_formulation`.

    Attributes:
        model_: the predictor, in plain arrays.
        certificate_: how far the fit is from optimal; of several Problems, the worst.
        n_iter_: the solver's iterations; of several Problems, the most.
    """

    model_: Any
    solver: Any
    tol: float

    def _formulation(self, data: Training) -> Callable[..., cp.Problem]:
        """The formulation, with every argument but X, y and weights."""
        raise NotImplementedError

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        raise NotImplementedError

    def _parts(self, data: Training) -> Iterable[Training]:
        """The data of each Problem."""
        return [data]

    def _problem(self, data: Training, part: Training) -> Problem:
        y = part.y if part.classes is None else Coded(part.classes, part.y)
        formulation = self._formulation(replace(data, output=part.output))
        return formulation(part.table, y, weights=part.weights)

    def _pose(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Training, Iterator[tuple[Training, Problem, list[cp.Constraint]]]]:
        """The checked data, and each part of it with its Problem and the constraints to report.

        This is the only way from a user's data to Problems. They are built one at a time.
        """
        data = self._training(X, y, sample_weight)
        return data, (self._posed(data, part) for part in self._parts(data))

    def _posed(
        self, data: Training, part: Training
    ) -> tuple[Training, Problem, list[cp.Constraint]]:
        problem = self._problem(data, part)
        added = requested(self, problem)
        shown = self._reported(problem, part) + added
        return part, problem.subject_to(added) if added else problem, shown

    def _reported(self, problem: Problem, part: Training) -> list[cp.Constraint]:
        """Those of the formulation's own constraints that `summary` lists when they bind."""
        return []

    def formulate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The Problem that `fit` would solve; a list, if one for each output or pair of classes."""
        problems = [problem for _, problem, _ in copy(self)._pose(X, y, sample_weight)[1]]
        return problems[0] if len(problems) == 1 else problems

    @or_on_partitions
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the Problem of this data. An integer weight equals a repeated row."""
        validation.forget_fit(self)
        data, posed = self._pose(X, y, sample_weight)
        kept, digests = [], []
        for part, problem, shown in posed:
            began, compiled = time.perf_counter(), CompiledProblem(problem, self.tol)
            try:
                result = solve_compiled(compiled, self.solver, compiled.task, False, began)
            except SolveError as error:
                if part.name:
                    error.add_note(f"This is the problem for {part.name}, with its rows only.")
                raise
            kept.append(self._kept(result, part))
            digests.append(digest(result, compiled.canonical, shown, part.name))
            self._measure(compiled, part)
        self._record(digests)
        self._adopt(data, kept)
        return self

    def _record(self, digests: list[Any]) -> None:
        self._digests = digests
        self.certificate_ = max((each.certificate for each in digests), key=lambda c: c.worst)
        self.n_iter_ = self._iterations(np.array([max(each.iterations, 1) for each in digests]))

    def along(
        self, leaf: cp.Parameter, values: Sequence[float], X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[Self] | None:
        """Warm-started predictors for each value of `leaf`, which one of our parameters holds.

        None, if the formulation needs a number there.
        """
        try:
            data, lazily = self._pose(X, y, sample_weight)
            posed = list(lazily)
        except Exception:
            # cvxpy raises a bare Exception where an expression is used as a number.
            return None
        if not all(leaf.name() in problem and problem.is_dcp() for _, problem, _ in posed):
            return None
        sweep: dict[str, Any] = {leaf.name(): values}
        columns = [
            [self._kept(result, part) for result in path(p, self.solver, tol=self.tol, **sweep)]
            for part, p, _ in posed
        ]
        return (copy(self)._adopt(data, list(kept)) for kept in zip(*columns, strict=True))

    def _kept(self, result: Result, part: Training) -> Any:
        """What `_adopt` needs of a Result."""
        return result.model

    def _measure(self, compiled: CompiledProblem, part: Training) -> None:
        """Set the attributes that come from the problem as it was read."""

    def _iterations(self, counts: np.ndarray) -> Any:
        return int(counts.max())

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        """Set `model_`, and the attributes that follow from it."""
        raise NotImplementedError

    def _remarks(self) -> list[str]:
        return []

    def summary(self) -> Summary:
        """Coefficients by name, binding constraints with prices, and standard errors if valid."""
        check_is_fitted(self)
        features, classes = getattr(self, "feature_names_in_", None), getattr(self, "classes_", ())
        outputs = list(map(str, classes)) if len(classes) > 2 else []
        return summary_of(self._digests, self.model_, features, outputs, self._remarks())

    @or_on_partitions
    def predict(self, X: Any) -> np.ndarray:
        """The fitted value, or the label, of each row."""
        rows = validation.new_rows(self, X)
        return self.model_.predict(rows)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > FORMAT:
            raise ValueError("This estimator was saved by a later release of convexml. Upgrade.")
        super().__setstate__({key: value for key, value in state.items() if key != "_format"})


class Regressor(Regresses, ConvexEstimator):
    """A regressor. Each column of a two-dimensional y is a Problem of its own."""

    _keeps_a_lone_column = False

    @or_on_partitions
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return super().score(X, y, sample_weight)

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        table = validation.training_rows(self, X)
        y, weights = (
            validation.targets(self, y, table),
            validation.row_weights(sample_weight, table, y),
        )
        y = y[:, 0] if y.shape[1:] == (1,) and not self._keeps_a_lone_column else y
        return Training(X, table, y, weights, weights)

    def _parts(self, data: Training) -> Iterable[Training]:
        if data.y.ndim == 1:
            return [data]
        return (replace(data, y=y, name=f"y[{k}]", output=k) for k, y in enumerate(data.y.T))

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        self.model_ = kept[0] if data.y.ndim == 1 else stacked(kept)
        return self

    @property
    def coef_(self) -> np.ndarray:
        """w, with a row for each output if y had columns."""
        return self.model_.coef.T

    @property
    def intercept_(self) -> Any:
        """b, with an entry for each output if y had columns."""
        return self.model_.intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _has_probabilities(estimator: Any) -> bool:
    if hasattr(estimator, "model_"):
        return hasattr(estimator.model_, "predict_proba")
    return estimator._gives_probabilities


class Classifier(Classifies, ConvexEstimator):
    """A classifier of any labels, with `class_weight`."""

    class_weight: Any
    _gives_probabilities = False

    @or_on_partitions
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose label is predicted."""
        return super().score(X, y, sample_weight)

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        table = validation.training_rows(self, X)
        counts = validation.row_weights(sample_weight, table, y)
        classes, codes, weights = validation.labels(self, y, table, counts, self.class_weight)
        return Training(X, table, codes, weights, counts, classes)

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        (self.model_,) = kept
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        return self.model_.classes

    @property
    def coef_(self) -> np.ndarray:
        """w: one row for two classes, and otherwise a row for each score."""
        return np.atleast_2d(self.model_.coef.T)

    @property
    def intercept_(self) -> np.ndarray:
        """b, with an entry for each row of `coef_`."""
        return np.atleast_1d(self.model_.intercept)

    @or_on_partitions
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row. With two classes there is one, which is positive for the last."""
        rows = validation.new_rows(self, X)
        return self.model_.decision_function(rows)

    @available_if(_has_probabilities)
    @or_on_partitions
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, one column for each."""
        rows = validation.new_rows(self, X)
        return self.model_.predict_proba(rows)

    @available_if(_has_probabilities)
    @or_on_partitions
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
