"""The support vector classifier."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from functools import partial
from itertools import combinations
from typing import Any, Self

import numpy as np

from convexml.estimators import validation
from convexml.estimators.base import Classifier, Training
from convexml.estimators.dispatch import or_on_partitions
from convexml.estimators.kernel_choice import chosen_kernel, typical_entry
from convexml.estimators.parameters import Constrained, parameters
from convexml.estimators.scales import quadratic_range
from convexml.formulations import kernel_svm, soft_margin_svm
from convexml.formulations.margins import multipliers
from convexml.inputs.tables import Matrix, Table
from convexml.kernels import Linear
from convexml.models import KernelModel, OneAgainstOne, stacked
from convexml.result import Result


@parameters
class SVC(Constrained, Classifier):
    """minimize ½‖w‖² + C Σ s max(0, 1 − m), in a kernel's feature space. `C=inf` is a hard margin.

    The linear kernel solves this primal, and takes constraints on features. Others solve the
    dual. With more than two classes, each pair has a Problem and a vote.

    Attributes:
        support_, n_support_: the support vectors' rows, class by class, and how many each has.
        dual_coef_: their multipliers with the signs of their classes, in scikit-learn's layout.

    >>> model = SVC(kernel="linear", C=np.inf).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.coef_, model.support_
    (array([[1.]]), array([1, 2]))
    """

    _: KW_ONLY
    C: Any = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    def _formulation(self, data: Training) -> Any:
        if self.decision_function_shape not in ("ovr", "ovo"):
            shape = self.decision_function_shape
            raise ValueError(f'decision_function_shape must be "ovr" or "ovo", not {shape!r}.')
        kernel = chosen_kernel(self, data)
        method = soft_margin_svm if kernel == Linear() else partial(kernel_svm, kernel=kernel)
        return partial(method, C=self.C, intercept=self.fit_intercept)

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
        if count == 2:
            self.model_ = models[0]
            return self
        if is_kernel:
            models[0] = replace(models[0], n_features=data.table.shape[1])
        self.model_ = OneAgainstOne(scores=stacked(models), classes=data.classes)
        return self

    def _iterations(self, counts: np.ndarray) -> np.ndarray:
        return counts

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

    @or_on_partitions
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row: one for two classes, else one for each class or for each pair.

        A class's score is its votes, and less than a third more or less for their strength.
        """
        rows = validation.new_rows(self, X)
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return self.model_.decision_function(rows)
        return self._graded_votes(rows)

    @or_on_partitions
    def predict(self, X: Any) -> np.ndarray:
        """The label of each row. A tied vote goes to the first class, unless `break_ties`."""
        rows = validation.new_rows(self, X)
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self._graded_votes(rows).argmax(axis=1)]
        return self.model_.predict(rows)

    def _graded_votes(self, rows: Table) -> np.ndarray:
        votes, strength = self.model_.tally(rows)
        return votes + strength / (3 * (np.abs(strength) + 1))

    def _remarks(self) -> list[str]:
        if not hasattr(self, "n_support_"):
            return ["The support vectors stay in their partitions."]
        counts = ", ".join(
            f"{n:,} of {c}" for c, n in zip(self.classes_, self.n_support_, strict=True)
        )
        return [f"Support vectors, by class: {counts}."]

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        if (kernel := chosen_kernel(self, data)) == Linear():
            strong, weak = quadratic_range(data)
            return "C", 1 / strong, 0.1 / weak
        size = typical_entry(kernel, data)
        return "C", 1e-2 / size, 1e3 / size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
