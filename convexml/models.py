"""Predictors: what is left of a solved problem, in plain arrays that pickle.

Those with a `decision_function` have the `predict` of `Predictor`.
Each takes X in any form that a formulation takes. A frame's columns are matched by name.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, softmax

from convexml.inputs.tables import Matrix, aligned, as_table
from convexml.kernels import RBF, Kernel, KernelMatrix, Linear, Polynomial, feature_map
from convexml.runtime.threads import slices


def _rows(X: Any, features: tuple[str, ...] | None, count: int) -> Matrix:
    return aligned(as_table(X, copy=False), features, count)


def _width(norm: float) -> float:
    return 2 / norm if norm else np.inf


class Predictor:
    """A model that predicts from the scores of its `decision_function`."""

    def predict(self: Any, X: Any) -> np.ndarray:
        """The score of each row or, if the model has `classes`, the label that its scores pick."""
        scores = self.decision_function(X)
        if not hasattr(self, "classes"):
            return scores
        return self.classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]


@dataclass(eq=False, kw_only=True)
class LinearModel(Predictor):
    """f(x) = xᵀw + b. With several outputs, `coef` has one column for each.

    >>> LinearModel(coef=np.array([2.0]), intercept=1.0).predict([0, 1])
    array([1., 3.])
    """

    coef: np.ndarray
    intercept: float | np.ndarray = 0.0
    features: tuple[str, ...] | None = None

    def decision_function(self, X: Any) -> np.ndarray:
        """Xw + b."""
        return _rows(X, self.features, len(self.coef)) @ self.coef + self.intercept

    def distance(self, X: Any) -> np.ndarray:
        """(Xw + b) / ‖w‖: the signed distance of each row from the hyperplane f(x) = 0."""
        return self.decision_function(X) / np.linalg.norm(self.coef, axis=0)


@dataclass(eq=False, kw_only=True)
class LinearClassifier(LinearModel):
    """The last of two classes where xᵀw + b > 0; of more, the one with the highest score."""

    classes: np.ndarray


@dataclass(eq=False, kw_only=True)
class MarginClassifier(LinearClassifier):
    """A linear classifier whose `support` lists the training rows on or inside the margin."""

    support: np.ndarray = field(repr=False)

    @property
    def margin(self) -> float:
        """2 / ‖w‖: the width of the band from f(x) = −1 to f(x) = 1."""
        return _width(float(np.linalg.norm(self.coef)))


@dataclass(eq=False, kw_only=True)
class LogisticClassifier(LinearClassifier):
    """A linear classifier whose scores are log-odds."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes`, one column for each."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.column_stack([expit(-scores), expit(scores)])
        return softmax(scores, axis=1)


@dataclass(eq=False, kw_only=True)
class FisherClassifier(LinearClassifier):
    """The last class where the projection xᵀw exceeds `threshold`."""

    @property
    def threshold(self) -> float:
        """Where the classes are equally likely, if both are Gaussian with one variance."""
        return -float(self.intercept)

    def transform(self, X: Any) -> np.ndarray:
        """The projections Xw."""
        return _rows(X, self.features, len(self.coef)) @ self.coef


@dataclass(eq=False, kw_only=True)
class DiscriminantClassifier(LogisticClassifier):
    """Gaussian classes with one covariance, whose log-odds are linear.

    Attributes:
        scalings: a column for each direction that sets the means apart, the best first. Along
            each, the variance within the classes is 1.
        explained_variance_ratio: each direction's share of the variance between the classes.
        rank: that of the within-class scatter.
    """

    means: np.ndarray
    priors: np.ndarray
    scalings: np.ndarray
    explained_variance_ratio: np.ndarray
    rank: int

    def transform(self, X: Any) -> np.ndarray:
        """The coordinates of each row along the scalings, from the overall mean."""
        rows = _rows(X, self.features, len(self.coef))
        return rows @ self.scalings - self.priors @ self.means @ self.scalings


@dataclass(eq=False, kw_only=True)
class KernelModel(Predictor):
    """f(x) = Σᵢ βᵢ k(x, xᵢ) + b, over the training rows where βᵢ is not zero.

    Attributes:
        support: the positions of those rows in the training data.
        support_vectors: the rows xᵢ, or None for a precomputed kernel, where X holds the kernel
            between new rows and all training rows.
        dual_coef: β. With several outputs, it has a column for each.
        monomial_coef: where the sum over rows would cancel its digits, as a polynomial's does on
            large features, the w for which f(x) = φ(x)ᵀw + b. Predictions then come from that.
    """

    kernel: Kernel
    support: np.ndarray = field(repr=False)
    support_vectors: Matrix | None = field(repr=False)
    dual_coef: np.ndarray = field(repr=False)
    n_features: int
    intercept: float | np.ndarray = 0.0
    features: tuple[str, ...] | None = None
    monomial_coef: np.ndarray | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A user's kernel may be a lambda, which only cloudpickle can store."""
        if isinstance(self.kernel, str | Linear | Polynomial | RBF):
            return vars(self)
        return vars(self) | {"kernel": cloudpickle.dumps(self.kernel)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["kernel"], bytes):
            self.kernel = pickle.loads(state["kernel"])

    @property
    def coef(self) -> np.ndarray:
        """w = Σᵢ βᵢxᵢ, for the linear kernel."""
        if not isinstance(self.kernel, Linear) or self.support_vectors is None:
            raise AttributeError("Only a model with the Linear() kernel has coef.")
        return self._primal()

    def _primal(self) -> np.ndarray:
        """w, for a linear or polynomial kernel."""
        if self.monomial_coef is not None:
            return self.monomial_coef
        rows: Any = self.support_vectors
        Phi = rows if isinstance(self.kernel, Linear) else feature_map(self.kernel, rows)
        return Phi.T @ self.dual_coef

    def decision_function(self, X: Any) -> np.ndarray:
        """f(x) for each row."""
        rows = _rows(X, self.features, self.n_features)
        if self.support_vectors is None:
            return rows[:, self.support] @ self.dual_coef + self.intercept
        if (w := self.monomial_coef) is not None:
            blocks = (feature_map(self.kernel, rows[at]) for at in slices(rows.shape[0], len(w)))
            return np.concatenate([Phi @ w for Phi in blocks]) + self.intercept
        if not len(self.support):
            return np.full((rows.shape[0], *self.dual_coef.shape[1:]), self.intercept)
        matrix = KernelMatrix(self.kernel, rows, self.support_vectors)
        return matrix.matvec(self.dual_coef) + self.intercept


@dataclass(eq=False, kw_only=True)
class KernelClassifier(KernelModel):
    """The last of two classes where f(x) > 0. `norm` is ‖w‖ = √(βᵀKβ), in feature space."""

    classes: np.ndarray
    norm: float

    @property
    def margin(self) -> float:
        """2 / ‖w‖: the width of the band from f(x) = −1 to f(x) = 1."""
        return _width(self.norm)

    def distance(self, X: Any) -> np.ndarray:
        """f(x) / ‖w‖: the signed distance of each row from the boundary, in feature space."""
        return self.decision_function(X) * self.margin / 2


def stacked(models: Sequence[Any]) -> LinearModel | KernelModel:
    """One model with an output for each of these, which are all linear or all of one kernel."""
    first, intercept = models[0], np.array([model.intercept for model in models])
    if isinstance(first, LinearModel):
        coef = np.column_stack([model.coef for model in models])
        return LinearModel(coef=coef, intercept=intercept, features=first.features)
    support, at = np.unique(np.concatenate([m.support for m in models]), return_index=True)
    beta, vectors = np.zeros((len(support), len(models))), first.support_vectors
    for k, model in enumerate(models):
        beta[np.searchsorted(support, model.support), k] = model.dual_coef
    if vectors is not None:
        stack: Any = sp.vstack if sp.issparse(vectors) else np.vstack
        vectors = stack([model.support_vectors for model in models])[at]
    shared = {name: getattr(first, name) for name in ("kernel", "n_features", "features")}
    own: dict[str, Any] = {"support": support, "support_vectors": vectors, "dual_coef": beta}
    if any(model.monomial_coef is not None for model in models):
        own["monomial_coef"] = np.column_stack([model._primal() for model in models])
    return KernelModel(**shared | own, intercept=intercept)


@dataclass(eq=False, kw_only=True)
class OneAgainstRest(Predictor):
    """The class with the highest of `scores`. Two classes need one score, that of the last."""

    scores: LinearModel | KernelModel
    classes: np.ndarray

    @property
    def coef(self) -> np.ndarray:
        """A column for each score."""
        return self.scores.coef

    @property
    def intercept(self) -> float | np.ndarray:
        """An entry for each score."""
        return self.scores.intercept

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row."""
        return self.scores.decision_function(X)


@dataclass(eq=False, kw_only=True)
class LogisticAgainstRest(OneAgainstRest):
    """The same, where each score is the log-odds of its class against the rest."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability against the rest, scaled so that a row's add up to 1."""
        return softmax(log_expit(self.decision_function(X)), axis=1)


@dataclass(eq=False, kw_only=True)
class OneAgainstOne(OneAgainstRest):
    """A vote, with a score for each pair of classes i < j that is positive for i."""

    def tally(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each row and class, the votes won, and the sum of the scores in its favour."""
        scores, unit = self.decision_function(X), np.eye(len(self.classes))
        first, second = unit[np.array(list(combinations(range(len(unit)), 2))).T]
        return (scores > 0) @ first + (scores <= 0) @ second, scores @ (first - second)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes; of several, the first."""
        return self.classes[self.tally(X)[0].argmax(axis=1)]


@dataclass(eq=False, kw_only=True)
class Subspace:
    """The plane through `mean` along the orthonormal rows of `components`, widest first."""

    components: np.ndarray
    mean: np.ndarray
    explained_variance: np.ndarray
    features: tuple[str, ...] | None = None

    def transform(self, X: Any) -> np.ndarray:
        """The coordinates of each row along the components."""
        rows = _rows(X, self.features, len(self.mean))
        if sp.issparse(rows):
            return rows @ self.components.T - self.mean @ self.components.T
        return (rows - self.mean) @ self.components.T

    def inverse_transform(self, Z: Any) -> np.ndarray:
        """The points of the plane that have these coordinates."""
        coordinates = aligned(as_table(Z, "Z", copy=False), None, len(self.components))
        return coordinates @ self.components + self.mean

    def predict(self, X: Any) -> np.ndarray:
        """The point of the plane that is nearest to each row."""
        return self.inverse_transform(self.transform(X))
