"""The support vector classifier."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Self

import numpy as np

from convexml.estimators.base import Classifier, Training
from convexml.estimators.constraints import Constrained
from convexml.estimators.conventions import parameters
from convexml.estimators.dispatch import Partitioned, partitioned, row_by_row
from convexml.estimators.kernel_choice import Kernelized
from convexml.estimators.validation import one_of
from convexml.formulations import kernel_svm, soft_margin_svm
from convexml.formulations.margins import multipliers
from convexml.inputs.settings import as_number
from convexml.inputs.tables import Matrix, Table, refuse_dask
from convexml.kernels import Linear
from convexml.models import KernelModel, OneAgainstOne, stacked
from convexml.result import Result


@parameters
class SVC(Partitioned, Kernelized, Constrained, Classifier):
    """minimize ½‖w‖² + C Σ s max(0, 1 − t(φ(x)ᵀw + b)), where φ is the kernel's feature map.

    Each row x has a weight s and a label t = ±1. The linear kernel solves this primal, and takes
    constraints on features. Others solve the dual. Each pair of classes has a Problem and a vote.

    Args:
        C: the weight of the loss. `inf` is a hard margin.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for each pair.
        break_ties: whether the strength of the scores decides a tied vote.

    Attributes:
        support_, n_support_: the support vectors' rows, class by class, and how many each has.
        dual_coef_: their multipliers with the signs of their classes, in scikit-learn's layout.

    >>> model = SVC(kernel="linear", C=np.inf).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.coef_, model.support_
    (array([[1.]]), array([1, 2]))
    """

    C: Any = 1.0
    fit_intercept: bool = True
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    _lists_iterations = True

    def _formulation(self, data: Training) -> Any:
        one_of(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        kernel = self._kernel(data)
        method = soft_margin_svm if kernel == Linear() else partial(kernel_svm, kernel=kernel)
        return partial(method, C=self.C, intercept=self.fit_intercept)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> None:
        if self.kernel != "linear":
            refuse_dask(X, "X")
        C = as_number(self.C, "C", positive=True, infinite=True)
        data, models = partitioned().fit_sampled(self, X, y, sample_weight, slopes=(0.0, C))
        self.model_ = _voting(data, [replace(model, support=np.zeros(0, int)) for model in models])

    def _parts(self, data: Training) -> Iterator[Training]:
        if len(data.classes) == 2:
            yield data
            return
        X, counted = data.table.values, True if data.weights is None else data.weights > 0
        for i, j in combinations(range(len(data.classes)), 2):
            rows = np.flatnonzero(((data.y == i) | (data.y == j)) & counted)
            values = X[rows][:, rows] if self.kernel == "precomputed" else X[rows]
            # As in scikit-learn, a pair's score is positive for its first class.
            yield replace(
                data,
                table=Table(values, data.table.names),
                y=1 * (data.y[rows] == i),
                classes=data.classes[[j, i]],
                weights=None if data.weights is None else data.weights[rows],
                name=f"{data.classes[i]} against {data.classes[j]}",
                rows=rows,
            )

    def _kept(self, result: Result, part: Training) -> tuple[Any, np.ndarray, np.ndarray]:
        """The model, the training rows that are its support vectors, and their signed α."""
        model = result.model
        if isinstance(model, KernelModel):
            support, beta = model.support, model.dual_coef
        else:
            support, alpha = multipliers(result, part.weights)
            beta = alpha * (2 * part.y[support] - 1)
        if part.rows is not None:
            support = part.rows[support]
            model = replace(model, support=support)
        return model, support, beta

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        models, count = [model for model, _, _ in kept], len(data.classes)
        rows = np.flatnonzero(np.bincount(np.concatenate([rows for _, rows, _ in kept])))
        self.support_ = rows[np.argsort(data.y[rows], kind="stable")]
        self.n_support_ = np.bincount(data.y[rows], minlength=count)
        self.dual_coef_, place = np.zeros((count - 1, len(rows))), np.zeros(len(data.y), int)
        place[self.support_] = np.arange(len(rows))
        for (i, j), (_, own, beta) in zip(combinations(range(count), 2), kept, strict=True):
            self.dual_coef_[np.where(data.y[own] == i, j - 1, i), place[own]] = beta
        is_kernel = isinstance(models[0], KernelModel)
        self._vectors = None if is_kernel else data.table.values[self.support_]
        if is_kernel:
            models[0] = replace(models[0], n_features=data.table.shape[1])
        self.model_ = _voting(data, models)
        return self

    @property
    def support_vectors_(self) -> Matrix:
        """The rows of X at `support_`. There are none for a precomputed kernel."""
        model = getattr(self.model_, "scores", self.model_)
        if isinstance(model, KernelModel):
            if model.support_vectors is None:
                return np.empty((0, 0))
            return model.support_vectors[np.searchsorted(model.support, self.support_)]
        if not hasattr(self, "support_"):
            raise AttributeError("The support vectors stay in their partitions.")
        if self._vectors is None:
            raise AttributeError("This SVC was stored without its support vectors, X[support_].")
        return self._vectors

    @row_by_row
    def decision_function(self, X: Table) -> np.ndarray:
        """The scores of each row: one for two classes, else one for each class or for each pair.

        A class's score is its votes, and less than a third more or less for their strength.
        """
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return self.model_.decision_function(X)
        return self._graded_votes(X)

    @row_by_row
    def predict(self, X: Table) -> np.ndarray:
        """The label of each row. A tied vote goes to the first class, unless `break_ties`."""
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self._graded_votes(X).argmax(axis=1)]
        return self.model_.predict(X)

    def _graded_votes(self, rows: Table) -> np.ndarray:
        votes, strength = self.model_.tally(rows)
        return votes + strength / (3 * (np.abs(strength) + 1))

    def _remarks(self) -> list[str]:
        if not hasattr(self, "n_support_"):
            return ["The support vectors stay in their partitions."]
        counts = [f"{n:,} of {c}" for c, n in zip(self.classes_, self.n_support_, strict=True)]
        return [f"Support vectors, by class: {', '.join(counts)}."]

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        if self._kernel(data) == Linear():
            strong, weak = data.l2_range()
            return "C", 1 / strong, 0.1 / weak
        size = self._typical_entry(data)
        return "C", 1e-2 / size, 1e3 / size


def _voting(data: Training, models: list[Any]) -> Any:
    if len(models) == 1:
        return models[0]
    return OneAgainstOne(scores=stacked(models), classes=data.classes)
