"""The estimators on Dask collections: which reduction each takes, and what it keeps of it."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from convexml.distributed.condensed import Weighted, condense, condensed, joined
from convexml.distributed.fit import Choice, DistributedFit, Rows, Solved
from convexml.distributed.lazy import mapped
from convexml.distributed.likelihood import fit_likelihood
from convexml.distributed.partitions import Block, Partitions
from convexml.distributed.piecewise import PiecewiseLoss, fit_piecewise
from convexml.distributed.sampling import draw
from convexml.estimators.base import Training
from convexml.estimators.decomposition import PCA
from convexml.estimators.discriminant import FisherDiscriminant
from convexml.estimators.logistic import LogisticRegression
from convexml.estimators.regression import (
    ElasticNet,
    Lasso,
    LinearRegression,
    QuantileRegressor,
    Ridge,
)
from convexml.estimators.svm import SVC
from convexml.estimators.validation import forget_fit
from convexml.inputs.settings import as_number
from convexml.inputs.tables import Table, refuse_dask
from convexml.models import OneAgainstOne, stacked
from convexml.summary import digest

_BY_MOMENTS = LinearRegression, Ridge, Lasso, ElasticNet, FisherDiscriminant, PCA


def fit(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """Fit where the rows lie, and set `n_passes_`."""
    method = None if isinstance(estimator, _BY_MOMENTS) else _method(estimator, X)
    if isinstance(estimator, PCA):
        y = None
    elif y is None:
        raise ValueError(f"{type(estimator).__name__} requires y, but the target y is None.")
    data = Partitions(X, y, sample_weight, is_classifier(estimator))
    forget_fit(estimator)
    if method is None:
        _fit_condensed(estimator, data)
    else:
        _fit_sampled(estimator, data, method)
    estimator.n_passes_ = data.passes
    return estimator


def _method(estimator: Any, X: Any) -> Callable[[DistributedFit], Solved]:
    """How a loss that is not a sum of squares is fitted. Raises if it cannot be."""
    if isinstance(estimator, LogisticRegression):
        if str(estimator.solver).lower() not in ("auto", "newton"):
            raise ValueError('On partitions, LogisticRegression takes solver="auto" or "newton".')
        return fit_likelihood
    if isinstance(estimator, QuantileRegressor):
        level = as_number(estimator.quantile, "quantile", signed=True)
        return partial(fit_piecewise, loss=PiecewiseLoss(-level, 1 - level))
    if not (isinstance(estimator, SVC) and estimator.kernel == "linear"):
        refuse_dask(X, "X")
    C = as_number(estimator.C, "C", positive=True, infinite=True)
    return partial(fit_piecewise, loss=PiecewiseLoss(0.0, C, margins=True))


def _arguments(data: Partitions, groups: list[tuple[Any, Any, Any]], s: Any) -> tuple[Any, ...]:
    """X, y and sample_weight as a user would give them, from groups of a label, X and y."""
    labels, blocks, targets = zip(*groups, strict=True)
    X = np.concatenate(blocks)
    if data.labelled:
        kind = object if any(type(label) is str for label in labels) else None
        y = np.array(labels, kind).repeat([len(block) for block in blocks])
    else:
        y = np.concatenate(targets)
        y = y[:, 0] if data.y_is_vector else y
    return X if data.columns is None else pd.DataFrame(X, columns=data.columns), y, s


def _fit_condensed(estimator: Any, data: Partitions) -> None:
    found, d = condense(data), data.width
    groups = [(label, rows[:, :d], rows[:, d:]) for label, (rows, _) in found.items()]
    estimator.fit(*_arguments(data, groups, np.concatenate([s for _, s in found.values()])))
    if isinstance(estimator, PCA):
        estimator.n_samples_ = data.rows


def _fit_sampled(
    estimator: Any, data: Partitions, method: Callable[[DistributedFit], Solved]
) -> None:
    found = draw(data)
    own = np.concatenate([each.s for _, each in found])
    standing = np.concatenate([each.standing for _, each in found])
    groups = [(label, each.X, each.y) for label, each in found]
    # The standing weights have the true totals, which penalties and class weights depend on.
    training = estimator._training(*_arguments(data, groups, standing))
    models, digests = [], []
    for name, subject in _subjects(estimator, data, training, own / standing):
        compiled, result, shown = (
            subject.solve(subject.sample) if subject.is_whole else method(subject)
        )
        models.append(result.model)
        digests.append(digest(result, compiled.canonical, shown, name))
        if method is fit_likelihood and not subject.is_whole:
            digests[-1] = replace(digests[-1], reason="this loss has none on partitions")
    estimator._record(digests)
    if not isinstance(estimator, SVC):
        estimator._adopt(training, models)
    elif len(models) == 1:
        estimator.model_ = replace(models[0], support=np.zeros(0, int))
    else:
        estimator.model_ = OneAgainstOne(scores=stacked(models), classes=training.classes)


def _subjects(
    estimator: Any, data: Partitions, training: Training, shrink: np.ndarray
) -> Iterator[tuple[str, DistributedFit]]:
    """Each Problem of the fit. `shrink` turns the sample's standing weights into its own."""
    for part in estimator._parts(training):
        assert part.weights is not None and training.counts is not None
        kept = np.flatnonzero(part.weights)
        rows = kept if part.rows is None else part.rows[kept]
        X, y, standing = part.table.values[kept], part.y[kept], part.weights[kept]
        choice = Choice(part.output)
        if part.classes is not None:
            factors = np.bincount(y, standing) / np.bincount(y, training.counts[rows])
            choice = Choice(classes=list(part.classes), factors=factors)
        sample = Rows(X, y, standing * shrink[rows])
        anchor = np.median(X, axis=0) * bool(estimator.fit_intercept)
        pose = partial(_posed, estimator, training, part)
        settings = estimator.solver, estimator.tol
        yield part.name, DistributedFit(data, choice, sample, standing, pose, anchor, *settings)


def _posed(estimator: Any, training: Training, part: Training, rows: Rows) -> Any:
    part = replace(part, table=Table(rows.X, part.table.names), y=rows.y, weights=rows.s)
    return estimator._posed(training, part)[1:]


def lazily(estimator: Any, name: str, X: Any) -> Any:
    """A method's result as a Dask array. A later fit does not change it."""
    check_is_fitted(estimator)
    chosen = getattr(estimator, "_sklearn_output_config", {})
    if name == "transform" and chosen.get(name, get_config()["transform_output"]) != "default":
        raise ValueError('set_output would gather a Dask array. Use transform="default" with one.')
    return mapped(getattr(copy(estimator), name), X)


def score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The accuracy or R², in one pass."""
    lazily(estimator, "predict", X)
    data = Partitions(X, y, sample_weight, is_classifier(estimator))
    values, s = data.reduce(partial(_outcomes, estimator, data.columns), joined)
    if data.labelled:
        return float(np.average(values[:, 0], weights=s))
    return float(r2_score(*np.hsplit(values, 2), sample_weight=s))


def _outcomes(estimator: Any, columns: Any, block: Block) -> Weighted:
    found = estimator.predict(block.X if columns is None else pd.DataFrame(block.X, None, columns))
    if block.labels is not None:
        return condensed(1.0 * (found == block.labels[block.y])[:, None], block.s)
    return condensed(np.column_stack([block.y, found]), block.s)
