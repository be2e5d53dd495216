"""Logistic and softmax regression."""

from functools import partial
from typing import Any

import numpy as np

from convexml.estimators.base import Classifier, Training
from convexml.estimators.constraints import Constrained
from convexml.estimators.conventions import parameters
from convexml.estimators.dispatch import Partitioned, partitioned
from convexml.estimators.validation import fraction
from convexml.formulations import logistic
from convexml.formulations.parts import setting


@parameters
class LogisticRegression(Partitioned, Constrained, Classifier):
    """minimize C Σ s log(1 + exp(−t(xᵀw + b))) + αρ‖w‖₁ + ½α(1 − ρ)‖w‖².

    Each row x has a weight s and a label t = ±1. More than two classes take the softmax loss.

    Args:
        C: the weight of the loss. With `inf` there is no penalty, and there are standard errors.
        alpha: α, the weight of the penalty. Only α/C matters, so set one of the two.
        l1_ratio: ρ, from 0 to 1.

    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict_proba([[1.5]]).round(3)
    array([[0.5, 0.5]])
    """

    C: Any = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    alpha: float = 1.0

    _gives_probabilities = True
    _lists_iterations = True

    def _formulation(self, data: Training) -> Any:
        size = setting(self.alpha, "alpha") / setting(self.C, "C", positive=True, infinite=True)
        ratio = fraction(self.l1_ratio, "l1_ratio")
        l1, l2 = (share * size if share else 0.0 for share in (ratio, (1 - ratio) / 2))
        return partial(logistic, l1=l1, l2=l2, intercept=self.fit_intercept)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> None:
        if str(self.solver).lower() not in ("auto", "newton"):
            raise ValueError('On partitions, LogisticRegression takes solver="auto" or "newton".')
        self._adopt(*partitioned().fit_sampled(self, X, y, sample_weight))

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        alpha = setting(self.alpha, "alpha", positive=True)
        if ratio := fraction(self.l1_ratio, "l1_ratio"):
            slopes = np.eye(count := len(data.classes))[data.y] - 1 / count
            least = alpha * ratio / data.l1_max(slopes, self.fit_intercept)
            return "C", least, 1e4 * least / ratio
        strong, weak = data.l2_range()
        return "C", alpha / strong, alpha / weak
