"""Linear regressors. Throughout, r = Xw + b − y, the weights are s, and S = Σ s."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.estimators.base import Regressor, Training
from convexml.estimators.parameters import Constrained, alpha_for, fraction, parameters
from convexml.estimators.scales import largest_pull, quadratic_range
from convexml.formulations import elastic_net, lasso, least_squares, quantile, ridge
from convexml.inputs.settings import as_number
from convexml.solving.compiled import CompiledProblem
from convexml.structure import read
from convexml.summary import spectrum


@parameters
class _LinearRegressor(Constrained, Regressor):
    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False


@parameters
class LinearRegression(_LinearRegressor):
    """minimize Σ s r². Of several minimisers, the one of least ‖w‖.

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
        # A constraint may keep the whole Problem from being read, but never the loss alone.
        canonical = compiled.canonical or read(self._problem(part, part))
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
class Ridge(_LinearRegressor):
    """minimize Σ s r² + α‖w‖². `alpha` may have an entry for each column of y.

    >>> Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([1.])
    """

    alpha: Any = 1.0

    def _formulation(self, data: Training) -> Any:
        return partial(ridge, lam=alpha_for(self.alpha, data), intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        return "alpha", *quadratic_range(data)


@parameters
class Lasso(_LinearRegressor):
    """minimize Σ s r² / 2S + α‖w‖₁, which is `lasso` with λ = 2Sα.

    >>> Lasso(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([0.])
    """

    alpha: Any = 1.0

    def _formulation(self, data: Training) -> Any:
        lam = 2 * data.total * alpha_for(self.alpha, data)
        return partial(lasso, lam=lam, intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        largest = largest_pull(data, data.y, self.fit_intercept) / data.total
        return "alpha", largest, 1e-3 * largest


@parameters
class ElasticNet(_LinearRegressor):
    """minimize Σ s r² / 2S + αρ‖w‖₁ + ½α(1 − ρ)‖w‖², where ρ is `l1_ratio`.

    >>> ElasticNet(alpha=2 / 3, l1_ratio=0.5).fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([1.])
    """

    alpha: Any = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5

    def _formulation(self, data: Training) -> Any:
        size, ratio = data.total * alpha_for(self.alpha, data), fraction(self.l1_ratio, "l1_ratio")
        l1, l2 = 2 * ratio * size, (1 - ratio) * size
        return partial(elastic_net, l1=l1, l2=l2, intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        strong, weak = quadratic_range(data)
        if ratio := fraction(self.l1_ratio, "l1_ratio"):
            strong = largest_pull(data, data.y, self.fit_intercept) / ratio
            weak = 1e-3 * ratio * strong
        return "alpha", strong / data.total, weak / data.total


@parameters
class QuantileRegressor(_LinearRegressor):
    """minimize Σ s max(−qr, (1 − q)r) / S + α‖w‖₁, where q is `quantile`.

    >>> QuantileRegressor(alpha=0).fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9]).coef_
    array([2.])
    """

    _: KW_ONLY
    quantile: float = 0.5
    alpha: Any = 1.0

    def _formulation(self, data: Training) -> Any:
        if not 0 < as_number(self.quantile, "quantile", signed=True) < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, not {self.quantile:g}.")
        l1 = data.total * alpha_for(self.alpha, data)
        return partial(quantile, tau=self.quantile, l1=l1, intercept=self.fit_intercept)

    def _penalty_range(self, data: Training) -> tuple[str, float, float]:
        level = np.quantile(
            data.y, self.quantile, axis=0, weights=data.weights, method="inverted_cdf"
        )
        slopes = (data.y <= level * self.fit_intercept) - self.quantile
        largest = largest_pull(data, slopes, self.fit_intercept) / data.total
        return "alpha", largest, 1e-3 * largest
