"""The estimators on Dask collections. Each calls the fit that suits its loss."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from convexml.distributed.condensed import Weighted, condense, condensed, joined
from convexml.distributed.fit import Choice, DistributedFit, Rows
from convexml.distributed.lazy import mapped
from convexml.distributed.likelihood import fit_likelihood
from convexml.distributed.partitions import Block, Partitions
from convexml.distributed.piecewise import PiecewiseLoss, fit_piecewise
from convexml.distributed.sampling import draw
from convexml.estimators.training import Training
from convexml.inputs.tables import Table
from convexml.summary import digest


def fit_condensed(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Partitions:
    """Fit a few weighted rows that have the mean and scatter of all, in one pass."""
    data = _partitions(estimator, X, y, sample_weight)
    found, d = condense(data), data.width
    groups = [(label, rows[:, :d], rows[:, d:]) for label, (rows, _) in found.items()]
    estimator.fit(*_arguments(data, groups), np.concatenate([s for _, s in found.values()]))
    estimator.n_passes_ = data.passes
    return data


def fit_sampled(
    estimator: Any, X: Any, y: Any, sample_weight: Any, slopes: tuple[float, float] | None = None
) -> tuple[Training, list[Any]]:
    """A sample, and the model of each Problem, which passes over all the rows have corrected.

    The loss is logistic, or else has these two `slopes` in a residual or in a margin's shortfall.
    """
    data = _partitions(estimator, X, y, sample_weight)
    method = (
        partial(fit_piecewise, loss=PiecewiseLoss(*slopes, data.labelled))
        if slopes
        else fit_likelihood
    )
    found = draw(data)
    own = np.concatenate([each.s for _, each in found])
    standing = np.concatenate([each.standing for _, each in found])
    groups = [(label, each.X, each.y) for label, each in found]
    # The standing weights have the true totals, which penalties and class weights depend on.
    training = estimator._training(*_arguments(data, groups), standing)
    models, digests = [], []
    for name, fit in _fits(estimator, data, training, own / standing):
        whole = fit.is_whole
        compiled, result, shown = fit.solve(fit.sample) if whole else method(fit)
        models.append(result.model)
        digests.append(digest(result, compiled.canonical, shown, name))
        if not (slopes or whole):
            digests[-1] = replace(digests[-1], reason="this loss has none on partitions")
    estimator._record(digests)
    estimator.n_passes_ = data.passes
    return training, models


def _partitions(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Partitions:
    if y is None and get_tags(estimator).target_tags.required:
        raise ValueError(f"{type(estimator).__name__} requires y, but the target y is None.")
    return Partitions(X, y, sample_weight, is_classifier(estimator))


def _arguments(data: Partitions, groups: list[tuple[Any, Any, Any]]) -> tuple[Any, np.ndarray]:
    """X and y as a user would give them, from groups of a label, X and y."""
    labels, blocks, targets = zip(*groups, strict=True)
    X = np.concatenate(blocks)
    if data.labelled:
        kind = object if any(type(label) is str for label in labels) else None
        y = np.array(labels, kind).repeat([len(block) for block in blocks])
    else:
        y = np.concatenate(targets)
        y = y[:, 0] if data.y_is_vector else y
    return X if data.columns is None else pd.DataFrame(X, columns=data.columns), y


def _fits(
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
    return estimator._posed(training, part)


def lazily(estimator: Any, name: str, X: Any) -> Any:
    """A method's result as a Dask array. A later fit does not change it."""
    check_is_fitted(estimator)
    chosen = getattr(estimator, "_sklearn_output_config", {})
    if name == "transform" and chosen.get(name, get_config()["transform_output"]) != "default":
        raise ValueError('set_output would gather a Dask array. Use transform="default" with one.')
    return mapped(getattr(copy(estimator), name), X)


def score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The accuracy or R², in one pass."""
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
