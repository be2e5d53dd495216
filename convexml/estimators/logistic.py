"""Logistic and softmax regression."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np

from convexml.estimators.base import Classifier, Training
from convexml.estimators.parameters import Constrained, fraction, parameters
from convexml.estimators.scales import largest_pull, quadratic_range
from convexml.formulations import logistic
from convexml.formulations.parts import setting


@parameters
class LogisticRegression(Constrained, Classifier):
    """minimize C Σ s log(1 + exp(−m)) + ρ‖w‖₁ + ½(1 − ρ)‖w‖², where ρ is `l1_ratio`.

    More than two classes take the softmax loss. `C=inf` leaves the penalty out, and then
    `summary()` has standard errors.

    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict_proba([[1.5]]).round(3)
    array([[0.5, 0.5]])
    """

    _: KW_ONLY
    C: Any = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None

    _gives_probabilities = True

    def _formulation(self, data: Training) -> Any:
        size = 1 / setting(self.C, "C", positive=True, infinite=True)
        ratio = fraction(self.l1_ratio, "l1_ratio")
        l1, l2 = (share * size if share else 0.0 for share in (ratio, (1 - ratio) / 2))
        return partial(logistic, l1=l1, l2=l2, intercept=self.fit_intercept)

    def _iterations(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        if ratio := fraction(self.l1_ratio, "l1_ratio"):
            count = len(data.classes)
            least = ratio / largest_pull(
                data, np.eye(count)[data.y] - 1 / count, self.fit_intercept
            )
            return "C", least, 1e4 * least / ratio
        strong, weak = quadratic_range(data)
        return "C", 1 / strong, 1 / weak
