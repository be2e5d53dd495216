"""Logistic and softmax regression: classifiers of maximum likelihood."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.parts import (
    Sample,
    Solution,
    equals,
    labelled,
    linear,
    parameter,
    setting,
)
from convexml.formulations.textbook import Standardised, affordable, best_active_set, regress
from convexml.leaves import Coefficients, Data
from convexml.models import LogisticClassifier
from convexml.notes import Values
from convexml.problem import Problem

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
    """minimize Σ s log(1 + exp(−m)) + l1‖w‖₁ + l2‖w‖², where m = t ∘ (Xw + b).

    With more than two classes, w has a column and b an entry for each, Σb = 0, and a row's loss
    is log Σₖ exp(scoreₖ) less the score of its own class. A penalty of weight 0 is left out.

    >>> logistic([0, 1, 2, 3], ["a", "b", "c", "a"], l2=1)["w"].shape
    (1, 3)
    """
    data = labelled(X, y, intercept, weights, factors, binary=False)
    constraints: list[cp.Constraint] = []
    if len(data.classes) == 2:
        w, m = data.margins()
        objective, fitted = data.total(cp.logistic(-m)), data.fitted
    else:
        w, objective, constraints = _softmax_loss(data)
        fitted = partial(_score_differences, data)
    if not equals(setting(l1, "l1"), 0):
        objective += parameter("l1", l1) * data.norm1(w)
    if not equals(setting(l2, "l2"), 0):
        objective += parameter("l2", l2) * data.norm2_squared(w)
    model = partial(data.model, kind=LogisticClassifier)
    notes = data.notes(_reweighted_form, fitted=fitted, model=model, unbounded=_SEPARATED)
    return Problem(cp.Minimize(objective), constraints).noted(notes)


def _softmax_loss(data: Sample) -> tuple[Coefficients, cp.Expression, list[cp.Constraint]]:
    w, b, scores = linear(data.table, data.intercept, outputs=len(data.classes))
    Y = Data(_memberships(data), "Y", nonneg=True)
    loss = data.total(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(Y, scores))
    return w, loss, [] if b is None else [(cp.sum(b) == 0).set_label("centred intercepts")]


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
    """One round of reweighted least squares on the nonzero coefficients.

    That is a Newton step, and the optimum is the only point that it leaves where it is.
    """
    if not affordable(data.table.values):
        return None
    data = data.counted()
    model, binary = Standardised(data), len(data.classes) == 2
    A, solved = model.A, model.z(values)
    l1, l2 = (
        np.broadcast_to(model.padded(values.get(name, 0.0) * data.f / unit), solved.T.shape).T
        for name, unit in (("l1", model.scale), ("l2", model.scale**2))
    )

    def solve(on: np.ndarray) -> np.ndarray | None:
        step = _binary_round if binary else _softmax_round
        return step(data, A, solved * on, on, l1 * np.sign(solved), l2)

    def objective(z: np.ndarray) -> float:
        scores = A @ z
        if binary:
            losses = np.logaddexp(0, -data.y * scores)
        else:
            losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(A)), data.y]
        return data.s @ losses + np.sum(l1 * np.abs(z) + l2 * z**2)

    z = best_active_set(lambda zero: (np.abs(solved) > zero) | (l1 == 0), solve, objective)
    if z is None:
        return None
    found = model.solution(z)
    if data.intercept and not binary:
        found["b"] = found["b"] - found["b"].mean()
    return found


def _binary_round(
    data: Sample, A: np.ndarray, z: np.ndarray, on: np.ndarray, slope: np.ndarray, l2: np.ndarray
) -> np.ndarray:
    """Least squares with the weights s p(1 − p), where p is the chance of the wrong label."""
    scores, result = A @ z, np.zeros_like(z)
    p, q = (np.exp(-np.logaddexp(0, sign * data.y * scores)) for sign in (1, -1))
    result[on], _ = regress(
        A[:, on],
        scores,
        data.s * p * q / 2,
        intercept=False,
        ridge=l2[on],
        slope=slope[on],
        row_slope=-data.s * data.y * p,
        near=z[on],
    )
    return result


def _softmax_round(
    data: Sample, A: np.ndarray, z: np.ndarray, on: np.ndarray, slope: np.ndarray, l2: np.ndarray
) -> np.ndarray | None:
    """The same, with the matrix of weights s (diag p − ppᵀ) for each row."""
    if z.size > 3000:
        return None
    scores, (d, classes) = A @ z, z.shape
    P = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    gradient = A.T @ (data.s[:, None] * P - _memberships(data)) + slope + 2 * l2 * z
    H = np.empty((d, classes, d, classes))
    for j, k in zip(*np.triu_indices(classes), strict=True):
        H[:, j, :, k] = H[:, k, :, j] = A.T * (data.s * P[:, j] * ((j == k) - P[:, k])) @ A
    H = (H.reshape(z.size, z.size) + np.diag(2 * l2.ravel()))[np.ix_(on.ravel(), on.ravel())]
    unit = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1))
    result = z.copy()
    result[on] -= np.linalg.lstsq(H / np.outer(unit, unit), gradient[on] / unit, 1e-12)[0] / unit
    return result
