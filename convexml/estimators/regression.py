"""Linear regressors."""

from dataclasses import field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.estimators.base import Regressor, Training
from convexml.estimators.constraints import Constrained
from convexml.estimators.conventions import parameters
from convexml.estimators.dispatch import Partitioned, partitioned
from convexml.estimators.validation import fraction
from convexml.formulations import elastic_net, lasso, least_squares, quantile, ridge
from convexml.formulations.parts import setting
from convexml.inputs.settings import as_number
from convexml.solving.compiled import CompiledProblem
from convexml.structure import read
from convexml.summary import spectrum


@parameters
class Penalised:
    """A regressor with a penalty.

    Args:
        alpha: α ≥ 0, the strength of the penalty, or one for each column of y.
    """

    alpha: Any = field(default=1.0, kw_only=False)

    def _alpha(self, data: Training) -> Any:
        alpha = self.alpha
        if isinstance(alpha, list | tuple | np.ndarray) and np.ndim(alpha):
            outputs = data.y.size // len(data.y)
            if len(alpha) not in (1, outputs):
                raise ValueError(f"alpha has {len(alpha)} entries, but y has {outputs} columns.")
            alpha = alpha[data.output % len(alpha)]
        return setting(alpha, "alpha")


@parameters
class _LinearRegressor(Partitioned, Constrained, Regressor):
    fit_intercept: bool = True
    positive: bool = False


@parameters
class LinearRegression(_LinearRegressor):
    """minimize Σ s (xᵀw + b − y)², for rows x with weights s. Of several minimisers, the least ‖w‖.

    Attributes:
        rank_, singular_: the rank and singular values of a dense X, centred and weighted.

    >>> LinearRegression(bounds={0: (None, 1.5)}).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([1.5])
    """

    _keeps_a_lone_column = True

    def _formulation(self, data: Training) -> Any:
        return partial(least_squares, intercept=self.fit_intercept)

    def _measure(self, compiled: CompiledProblem, part: Training) -> None:
        if part.output or sp.issparse(part.table.values):
            return
        if (canonical := compiled.canonical) is None or canonical.lowering:
            # The constraints have brought in variables that are no part of the loss.
            canonical = read(Regressor._posed(self, part, part)[0])
        w, kept = canonical.spans[canonical.problem["w"].id], canonical.kept
        features = (kept >= w.start) & (kept < w.stop)
        self.rank_, singular = spectrum(canonical.presolved.structure, features)
        self.singular_ = np.pad(singular, (0, min(part.table.shape) - len(singular)))

    def _remarks(self) -> list[str]:
        if getattr(self, "rank_", self.n_features_in_) == self.n_features_in_:
            return []
        return [
            f"X has rank {self.rank_} but {self.n_features_in_} columns, so other coefficients "
            "give the same fitted values."
        ]


@parameters
class Ridge(Penalised, _LinearRegressor):
    """minimize Σ s (xᵀw + b − y)² + α‖w‖², for rows x with weights s.

    >>> Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([1.])
    """

    def _formulation(self, data: Training) -> Any:
        return partial(ridge, lam=self._alpha(data), intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        return "alpha", *data.l2_range()


@parameters
class Lasso(Penalised, _LinearRegressor):
    """minimize Σ s (xᵀw + b − y)² / 2S + α‖w‖₁, for weights s of sum S: `lasso` with λ = 2Sα.

    >>> Lasso(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([0.])
    """

    def _formulation(self, data: Training) -> Any:
        return partial(lasso, lam=2 * data.total * self._alpha(data), intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        largest = data.l1_max(data.y, self.fit_intercept) / data.total
        return "alpha", largest, 1e-3 * largest


@parameters
class ElasticNet(Penalised, _LinearRegressor):
    """minimize Σ s (xᵀw + b − y)² / 2S + αρ‖w‖₁ + ½α(1 − ρ)‖w‖², for weights s that add up to S.

    Args:
        l1_ratio: ρ, from 0 to 1.

    >>> ElasticNet(alpha=2 / 3, l1_ratio=0.5).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([1.])
    """

    l1_ratio: float = 0.5

    def _formulation(self, data: Training) -> Any:
        size, ratio = data.total * self._alpha(data), fraction(self.l1_ratio, "l1_ratio")
        l1, l2 = 2 * ratio * size, (1 - ratio) * size
        return partial(elastic_net, l1=l1, l2=l2, intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        strong, weak = data.l2_range()
        if ratio := fraction(self.l1_ratio, "l1_ratio"):
            strong = data.l1_max(data.y, self.fit_intercept) / ratio
            weak = 1e-3 * ratio * strong
        return "alpha", strong / data.total, weak / data.total


@parameters
class QuantileRegressor(Penalised, _LinearRegressor):
    """minimize Σ s max(−qr, (1 − q)r) / S + α‖w‖₁, for r = xᵀw + b − y and weights s of sum S.

    Args:
        quantile: q, strictly between 0 and 1.

    >>> QuantileRegressor(alpha=0).fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9]).coef_
    array([2.])
    """

    quantile: float = 0.5
    alpha: Any = 1.0

    def _formulation(self, data: Training) -> Any:
        if not 0 < as_number(self.quantile, "quantile", signed=True) < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, not {self.quantile:g}.")
        l1 = data.total * self._alpha(data)
        return partial(quantile, tau=self.quantile, l1=l1, intercept=self.fit_intercept)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> None:
        q = as_number(self.quantile, "quantile", signed=True)
        self._adopt(*partitioned().fit_sampled(self, X, y, sample_weight, slopes=(-q, 1 - q)))

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        q = self.quantile
        level = np.quantile(data.y, q, axis=0, weights=data.weights, method="inverted_cdf")
        slopes = (data.y <= level * self.fit_intercept) - q
        largest = data.l1_max(slopes, self.fit_intercept) / data.total
        return "alpha", largest, 1e-3 * largest
