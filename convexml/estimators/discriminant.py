"""Fisher's linear discriminant, as a classifier and as a projection."""

from functools import partial
from typing import Any, Self

import numpy as np

from convexml.estimators.base import Classifier, Training
from convexml.estimators.constraints import Constrained
from convexml.estimators.conventions import Transforms, parameters
from convexml.estimators.dispatch import Partitioned, row_by_row
from convexml.formulations.discriminant import discriminant
from convexml.inputs.settings import as_count
from convexml.inputs.tables import Table


@parameters
class FisherDiscriminant(Partitioned, Transforms, Constrained, Classifier):
    """minimize ½wᵀΣw − δᵀw, where Σ is the covariance within the classes and δ = μ₊ − μ₋.

    That is Fisher's direction between the means μ, scaled so that scores are log-odds. With more
    classes, each has its own w, and δ is its mean less the overall one.

    Args:
        n_components: how many coordinates `transform` gives, or None for all.
        priors: each class's probability, or None for its share of the weight.

    Attributes:
        means_, priors_, xbar_: each class's mean and share, and the overall mean.
        scalings_: a column for each direction that `transform` projects on.
        explained_variance_ratio_: each one's share of the variance between the classes.
        rank_: that of Σ, which is singular if this is less than `n_features_in_`.

    >>> FisherDiscriminant().fit([[0], [2], [4], [6]], [0, 0, 1, 1]).transform([[3], [5]]).round(6)
    array([[0.],
           [2.]])
    """

    n_components: int | None = None
    priors: Any = None

    _gives_probabilities = True

    def _formulation(self, data: Training) -> Any:
        return partial(discriminant, priors=self.priors)

    def _adopt(self, data: Training, kept: list[Any]) -> Self:
        (model,) = kept
        count = most = model.scalings.shape[1]
        if self.n_components is not None:
            count = as_count(self.n_components, "n_components", most=most)
        self.means_, self.priors_, self.rank_ = model.means, model.priors, model.rank
        self.xbar_, self.scalings_ = model.priors @ model.means, model.scalings
        self.explained_variance_ratio_ = model.explained_variance_ratio[:count]
        self._n_features_out = count
        return super()._adopt(data, kept)

    @row_by_row
    def transform(self, X: Table) -> np.ndarray:
        """The coordinates of each row along the first `n_components` scalings."""
        return self.model_.transform(X)[:, : self._n_features_out]

    def _remarks(self) -> list[str]:
        if self.rank_ == self.n_features_in_:
            return []
        return [
            f"The within-class scatter is singular: it has rank {self.rank_} of "
            f"{self.n_features_in_}. If the means differ where no class varies, that decides."
        ]
