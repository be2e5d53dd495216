"""What the convex estimators share: check the data, pose the Problems, solve, keep plain arrays."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexml.errors import SolveError
from convexml.estimators.conventions import Classifies, Estimator, Regresses, parameters
from convexml.estimators.dispatch import row_by_row
from convexml.estimators.training import Training
from convexml.estimators.validation import labels, row_weights, targets, training_rows
from convexml.explain.path import path
from convexml.formulations.parts import Coded
from convexml.inputs.tables import Table, is_dask, refuse_dask
from convexml.models import stacked
from convexml.problem import Problem
from convexml.result import Result
from convexml.solving.compiled import CompiledProblem
from convexml.solving.verbs import solve_compiled
from convexml.summary import Summary, digest, summary_of

FORMAT = 2
"""The version of what a pickle holds. Raise it with any change, and convert in `__setstate__`."""


@parameters
class ConvexEstimator(Estimator):
    """An estimator that solves a Problem. A subclass gives `_training` and `_formulation`.

    Args:
        solver, tol: the solver and the certificate's tolerance, as in `convexml.solve`.

    Attributes:
        coef_, intercept_: w of a linear model, and b, with a row for each output or score.
        model_: the predictor, in plain arrays.
        certificate_: how far the fit is from optimal; of several Problems, the worst.
        n_iter_: the solver's iterations: the most of any Problem or, as in scikit-learn, an array.

    Raises:
        SolveError: from `fit`, if a Problem is infeasible, unbounded or left unsolved.
    """

    solver: Any = "auto"
    tol: float = 1e-6

    _lists_iterations = False

    def _formulation(self, data: Training) -> Callable[..., cp.Problem]:
        """The formulation, with every argument but X, y and weights."""
        raise NotImplementedError

    def _parts(self, data: Training) -> Iterable[Training]:
        """The data of each Problem."""
        return [data]

    def _posed(self, data: Training, part: Training) -> tuple[Problem, list[cp.Constraint]]:
        """The Problem of one part, and the constraints that `summary` lists when they bind."""
        y = part.y if part.classes is None else Coded(part.classes, part.y)
        formulation = self._formulation(replace(data, output=part.output))
        return formulation(part.table, y, weights=part.weights), []

    def formulate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The Problem that `fit` would solve; a list, if one for each output or pair of classes."""
        data = copy(self)._training(X, y, sample_weight)
        problems = [self._posed(data, part)[0] for part in self._parts(data)]
        return problems[0] if len(problems) == 1 else problems

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the Problem of this data. An integer weight equals a repeated row."""
        if is_dask(X):
            self._fit_partitions(X, y, sample_weight)
            return self
        data, kept, digests = self._training(X, y, sample_weight), [], []
        for part in self._parts(data):
            problem, shown = self._posed(data, part)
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
        return self._adopt(data, kept)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> None:
        refuse_dask(X, "X")

    def _record(self, digests: list[Any]) -> None:
        self._digests = digests
        self.certificate_ = max((each.certificate for each in digests), key=lambda c: c.worst)
        counts = [max(each.iterations, 1) for each in digests]
        self.n_iter_ = np.array(counts) if self._lists_iterations else int(max(counts))

    def along(
        self, leaf: cp.Parameter, values: Sequence[float], X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[Self] | None:
        """Warm-started predictors for each value of `leaf`, which one of our parameters holds.

        None, if the formulation needs a number there.
        """
        try:
            data = self._training(X, y, sample_weight)
            posed = [(part, self._posed(data, part)[0]) for part in self._parts(data)]
        except Exception:
            # cvxpy raises a bare Exception where an expression is used as a number.
            return None
        if not all(leaf.name() in problem and problem.is_dcp() for _, problem in posed):
            return None
        sweep: dict[str, Any] = {leaf.name(): values}
        columns = [
            [self._kept(result, part) for result in path(p, self.solver, tol=self.tol, **sweep)]
            for part, p in posed
        ]
        return (copy(self)._adopt(data, list(kept)) for kept in zip(*columns, strict=True))

    def _kept(self, result: Result, part: Training) -> Any:
        """What `_adopt` needs of a Result."""
        return result.model

    def _measure(self, compiled: CompiledProblem, part: Training) -> None:
        """Set the attributes that come from the problem as it was read."""

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        """Set `model_`, and the attributes that follow from it."""
        self.model_: Any = stacked(kept) if data.y.ndim == 2 else kept[0]
        return self

    def _remarks(self) -> list[str]:
        return []

    def summary(self) -> Summary:
        """Coefficients by name, binding constraints' shadow prices, and valid standard errors."""
        check_is_fitted(self)
        features, classes = getattr(self, "feature_names_in_", None), getattr(self, "classes_", ())
        outputs = list(map(str, classes)) if len(classes) > 2 else []
        return summary_of(self._digests, self.model_, features, outputs, self._remarks())

    @row_by_row
    def predict(self, X: Table) -> np.ndarray:
        """The fitted value, or the label, of each row."""
        return self.model_.predict(X)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > FORMAT:
            raise ValueError("This estimator was saved by a later release of convexml. Upgrade.")
        super().__setstate__({key: value for key, value in state.items() if key != "_format"})


class Regressor(Regresses, ConvexEstimator):
    """A regressor. Each column of a two-dimensional y is a Problem of its own."""

    _keeps_a_lone_column = False

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        table = training_rows(self, X, y)
        y, weights = targets(y, table), row_weights(sample_weight, table, y)
        y = y[:, 0] if y.shape[1:] == (1,) and not self._keeps_a_lone_column else y
        return Training(X, table, y, weights, weights)

    def _parts(self, data: Training) -> Iterable[Training]:
        if data.y.ndim == 1:
            return [data]
        return (replace(data, y=y, name=f"y[{k}]", output=k) for k, y in enumerate(data.y.T))

    @property
    def coef_(self) -> np.ndarray:
        """w, with a row for each output if y had columns."""
        return self.model_.coef.T

    @property
    def intercept_(self) -> Any:
        """b, with an entry for each output if y had columns."""
        return self.model_.intercept


def _has_probabilities(estimator: Any) -> bool:
    if hasattr(estimator, "model_"):
        return hasattr(estimator.model_, "predict_proba")
    return getattr(estimator, "_gives_probabilities", False)


@parameters
class Classifier(Classifies, ConvexEstimator):
    """A classifier, whose Problems take each row's weight times that of its class."""

    class_weight: Any = None

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        table = training_rows(self, X, y)
        counts = row_weights(sample_weight, table, y)
        classes, codes, weights = labels(self, y, table, counts)
        return Training(X, table, codes, weights, counts, classes)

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

    @row_by_row
    def decision_function(self, X: Table) -> np.ndarray:
        """The scores of each row. With two classes there is one, which is positive for the last."""
        return self.model_.decision_function(X)

    @available_if(_has_probabilities)
    @row_by_row
    def predict_proba(self, X: Table) -> np.ndarray:
        """The probability of each of `classes_`, one column for each."""
        return self.model_.predict_proba(X)

    @available_if(_has_probabilities)
    @row_by_row
    def predict_log_proba(self, X: Table) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.model_.predict_proba(X))
