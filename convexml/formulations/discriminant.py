"""Fisher's discriminant for any number of classes, on the scale of log-odds."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Coefficients, Data
from convexml.formulations.parts import class_moments, labelled
from convexml.formulations.textbook import EPS
from convexml.inputs.tables import as_table
from convexml.models import DiscriminantClassifier
from convexml.problem import FormulationInfo, Problem, Values

_FLOOR = 1e-6
"""The variance, beside a feature's own, that stands in where the classes have none."""


def discriminant(X: Any, y: Any, *, priors: Any = None, weights: Any = None) -> Problem:
    """minimize ½‖Rw‖² − δᵀw, where RᵀR = Σ is the covariance within the classes, δ = μ₊ − μ₋.

    So w = Σ⁻¹δ: the direction of `fisher`, scaled so that scores are log-odds. With more than two
    classes, w and δ have a column for each, and δₖ is that class's mean less the overall one.
    A direction with no variance within the classes gets a tiny one, and so counts the most.

    >>> discriminant([0, 1, 3, 4, 7, 9], list("aabbcc"))["w"].shape
    (1, 3)
    """
    data = labelled(as_table(X, copy=False), y, True, weights, binary=False)
    count = len(data.classes)
    found = class_moments(data)
    priors = _priors(found.totals if priors is None else priors, count)
    offsets = np.array([found.difference(k, 0) for k in range(count)])
    offsets -= priors @ offsets
    R, rank = _root(found.scatter / found.totals.sum(), priors @ offsets**2)
    delta = found.difference(1, 0) if count == 2 else offsets.T
    w = Coefficients(delta.shape, "w", data.table.names)
    gain = Data(delta, "delta") @ w if count == 2 else cp.sum(cp.multiply(Data(delta, "delta"), w))
    problem = Problem(cp.Minimize(0.5 * cp.sum_squares(Data(R, "R") @ w) - gain))
    known = {"classes": data.classes, "features": data.table.names, "rank": rank}
    model = partial(_model, R, found.means, priors, known)
    return problem.with_info(FormulationInfo(partial(_form, R, delta), model=model))


def _priors(given: Any, count: int) -> np.ndarray:
    priors = np.asarray(given, dtype=float)
    if priors.shape != (count,) or not (np.isfinite(priors) & (priors > 0)).all():
        raise ValueError(f"priors must hold a positive number for each of the {count} classes.")
    return priors / priors.sum()


def _root(within: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, int]:
    """R, and the rank of the covariance, which is decided with every feature at unit variance."""
    variances = np.where(within.diagonal() > 0, within.diagonal(), between)
    scale = np.sqrt(np.where(variances > 0, variances, 1.0))
    values, vectors = np.linalg.eigh(within / np.outer(scale, scale))
    real = values > 8 * len(values) * EPS * values[-1]
    return (vectors * np.sqrt(np.where(real, values, _FLOOR))).T * scale, int(real.sum())


def _form(R: np.ndarray, delta: np.ndarray, values: Values) -> dict[str, np.ndarray]:
    """w = Σ⁻¹δ."""
    return {"w": np.linalg.solve(R, np.linalg.solve(R.T, delta))}


def _model(
    R: np.ndarray, means: np.ndarray, priors: np.ndarray, known: dict[str, Any], values: Values
) -> DiscriminantClassifier:
    """The scalings are the principal axes of w's columns, as Σ measures them."""
    w, logs = np.array(values["w"]), np.log(priors)
    if w.ndim == 1:
        b, columns = float(logs[1] - logs[0] - means.mean(axis=0) @ w), w[:, None]
    else:
        b, columns = logs - np.sum((means + priors @ means) * w.T, axis=1) / 2, w * np.sqrt(priors)
    _, sigma, turn = np.linalg.svd(R @ columns, full_matrices=False)
    sigma = sigma[: len(priors) - 1]
    axes = columns @ turn[: len(sigma)].T / np.where(sigma > 1e-12 * sigma[0], sigma, np.inf)
    # Each axis points from the first class towards the last.
    axes *= np.where((means[-1] - means[0]) @ axes < 0, -1, 1)
    return DiscriminantClassifier(
        coef=w,
        intercept=b,
        means=means,
        priors=priors,
        scalings=axes,
        explained_variance_ratio=sigma**2 / (sigma @ sigma or 1.0),
        **known,
    )
