"""Logistic and softmax regression: classifiers of maximum likelihood."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Data
from convexml.formulations.active_set import ROUNDING, Coordinates, minimum, pruned
from convexml.formulations.parts import (
    Sample,
    Solution,
    constants,
    equals,
    labelled,
    parameter,
    variables,
    weighted,
)
from convexml.formulations.textbook import EPS, Standardised, affordable
from convexml.models import LogisticClassifier
from convexml.problem import Problem, Values

_SEPARATED = "Where classes are separable, add a penalty on those features, such as l2=1."


def logistic(
    X: Any,
    y: Any,
    l1: float = 0.0,
    l2: float = 0.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize Σ log(1 + exp(−t ∘ (Xw + b))) + l1‖w‖₁ + l2‖w‖².

    t is +1 for the label that sorts last and −1 for the other. With more than two classes, w has
    a column and b an entry for each, Σb = 0, and a row's loss is log Σₖ exp(scoreₖ) less the
    score of its own class.

    Args:
        X, y: the features, with a column for each coefficient in w, and a label for each row.
        l1, l2: the strengths of the two penalties. One of strength 0 is left out.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's loss, and of each feature's penalty.

    Returns:
        A Problem in w and b, with a Parameter `l1` or `l2` for each penalty.

    Raises:
        ValueError: if the data or a setting are malformed, or y has only one class.
        TooLargeError: if there are too many classes for the memory.

    >>> import convexml as cm
    >>> cm.solve(cm.logistic([0, 0, 0, 1, 1, 1], list("aababb"))).model.predict_proba([1]).round(3)
    array([[0.333, 0.667]])
    """
    data = labelled(X, y, intercept, weights, factors, binary=False)
    X, t = constants(data)
    if len(data.classes) == 2:
        w, b = variables(data.table, intercept)
        objective = cp.sum(cp.logistic(-cp.multiply(t, X @ w + b)))
        constraints, fitted = [], Sample.fitted
    else:
        w, b = variables(data.table, intercept, outputs=len(data.classes))
        scores, Y = X @ w + b, Data(_memberships(data), "Y", nonneg=True)
        objective = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(Y, scores))
        constraints = [(cp.sum(b) == 0).set_label("centred intercepts")] if intercept else []
        fitted = _score_differences
    if not equals(l1, "l1", 0):
        objective += parameter("l1", l1) * cp.norm1(w)
    if not equals(l2, "l2", 0):
        objective += parameter("l2", l2) * cp.sum_squares(w)
    model = partial(Sample.model, kind=LogisticClassifier)
    info = data.info(_reweighted_form, fitted, model, unbounded=_SEPARATED)
    return Problem(cp.Minimize(weighted(objective, data)), constraints).with_info(info)


def _memberships(data: Sample) -> np.ndarray:
    """Y, which holds each row's weight in the column of its class."""
    Y = np.zeros((len(data.y), len(data.classes)))
    Y[np.arange(len(Y)), data.y] = data.s
    return Y


def _score_differences(data: Sample, values: Values) -> np.ndarray:
    """Adding one number to all of a row's scores changes none of its probabilities."""
    scores = data.fitted(values)
    return scores - scores.mean(axis=1, keepdims=True)


def _reweighted_form(data: Sample, values: Values) -> Solution | None:
    """The fixed point of reweighted least squares, with the weights s p(1 − p).

    Each round is a Newton step, and with an L1 penalty a lasso, whose zeros are tested afresh.
    """
    if not affordable(data.table.values):
        return None
    data = data.counted()
    model, binary = Standardised(data), len(data.classes) == 2
    A, solved = model.A, model.z(values)
    if solved.size > 3000 and not binary:
        return None
    l1, l2 = (
        model.padded(values.get(name, 0.0) * data.f / unit).repeat(solved[0].size)
        for name, unit in (("l1", model.scale), ("l2", model.scale**2))
    )

    def objective(z: np.ndarray) -> float:
        scores = A @ z.reshape(solved.shape)
        if binary:
            losses = np.logaddexp(0, -data.y * scores)
        else:
            own = scores[np.arange(len(A)), data.y]
            losses = np.logaddexp.reduce(scores - own[:, None], axis=1)
        return data.s @ losses + l1 @ np.abs(z) + l2 @ z**2

    z = pruned(solved.ravel(), np.abs(solved).ravel(), objective)
    for _ in range(100):
        near = (_binary_round if binary else _softmax_round)(data, A, z, l2)
        found = minimum(near, -l1, l1, z, (z == 0) & (l1 > 0), 10 * A.size * len(z))
        if found is None:
            return None
        step, before = found[0] - z, objective(z)
        # Newton's method doubles the digits, so a step of √ε ends at the optimum to rounding.
        if np.abs(A @ step.reshape(solved.shape)).max() <= EPS**0.5 * (1 + np.abs(z).max()):
            solution = model.solution(found[0].reshape(solved.shape))
            if data.intercept and not binary:
                solution["b"] = solution["b"] - solution["b"].mean()
            return solution
        while objective(z + step) > before * (1 + ROUNDING * (1 + np.abs(z).sum())):
            step = step / 2
        z = z + step
    return None


def _binary_round(data: Sample, A: np.ndarray, z: np.ndarray, l2: np.ndarray) -> Coordinates:
    """Least squares with the weights s p(1 − p), where p is the chance of the wrong label."""
    p, q = (np.exp(-np.logaddexp(0, sign * data.y * (A @ z))) for sign in (1, -1))
    weights, slopes = data.s * p * q, -data.s * data.y * p
    terms = np.full(len(z), np.abs(slopes).sum())

    def gradient(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (slopes + weights * (A @ (at - z))) @ A + 2 * l2 * at, terms

    def root(free: np.ndarray) -> np.ndarray:
        penalty = np.diag(np.sqrt(2 * l2[free]))[l2[free] > 0]
        return np.vstack([np.sqrt(weights)[:, None] * A[:, free], penalty])

    return Coordinates(gradient, root)


def _softmax_round(data: Sample, A: np.ndarray, z: np.ndarray, l2: np.ndarray) -> Coordinates:
    """The same, with the matrix of weights s (diag p − ppᵀ) for each row."""
    d, classes = A.shape[1], len(data.classes)
    scores = A @ z.reshape(d, classes)
    P = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    slope = (A.T @ (data.s[:, None] * P - _memberships(data))).ravel() + 2 * l2 * z
    H = np.zeros((d, classes, d, classes))
    for j, k in zip(*np.triu_indices(classes, 1), strict=True):
        # A sum over pairs of classes never forms 1 − p, which loses its digits where p is near 1.
        pair = A.T * (data.s * P[:, j] * P[:, k]) @ A
        H[:, j, :, k] = H[:, k, :, j] = -pair
        H[:, j, :, j] += pair
        H[:, k, :, k] += pair
    H, terms = H.reshape(z.size, z.size) + np.diag(2 * l2), np.full(len(z), data.s.sum())

    def root(free: np.ndarray) -> np.ndarray:
        block = H[np.ix_(free, free)]
        unit = np.sqrt(np.where(block.diagonal() > 0, block.diagonal(), 1))
        values, vectors = np.linalg.eigh(block / np.outer(unit, unit))
        kept = values > ROUNDING * values.max(initial=0)
        return np.sqrt(values[kept, None]) * vectors.T[kept] * unit

    return Coordinates(lambda at: (slope + H @ (at - z), terms), root)
