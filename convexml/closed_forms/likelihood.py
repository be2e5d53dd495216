"""Logistic and softmax regression, by reweighted least squares."""

from functools import partial

import numpy as np

from convexml.closed_forms.active_set import ROUNDING, Coordinates, minimum, pruned, ridge_root
from convexml.closed_forms.data_set import DataSet, Solution
from convexml.closed_forms.linear_algebra import (
    EPS,
    MOST_UNKNOWNS,
    Standardised,
    affordable,
    scaled_eigenpairs,
)
from convexml.problem import Values


def logistic_closed_form(data: DataSet, values: Values) -> Solution | None:
    """w ← w − (XᵀWX)⁻¹∇loss until it stands still, where W = diag(s p(1 − p)).

    p is each row's probability of the wrong label. Each round is a Newton step, or reweighted
    least squares, and with an L1 penalty a lasso, whose zeros are tested afresh.
    """
    if not affordable(data.table.values):
        return None
    data = data.counted()
    model, binary = Standardised(data), len(data.classes) == 2
    A, solved = model.A, model.z(values)
    if solved.size > MOST_UNKNOWNS and not binary:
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


def _binary_round(data: DataSet, A: np.ndarray, z: np.ndarray, l2: np.ndarray) -> Coordinates:
    """Least squares with the weights s p(1 − p), where p is the chance of the wrong label."""
    p, q = (np.exp(-np.logaddexp(0, sign * data.y * (A @ z))) for sign in (1, -1))
    weights, slopes = data.s * p * q, -data.s * data.y * p
    terms = np.full(len(z), np.abs(slopes).sum())

    def gradient(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (slopes + weights * (A @ (at - z))) @ A + 2 * l2 * at, terms

    return Coordinates(gradient, partial(ridge_root, np.sqrt(weights)[:, None] * A, 2 * l2))


def _softmax_round(data: DataSet, A: np.ndarray, z: np.ndarray, l2: np.ndarray) -> Coordinates:
    """The same, with the matrix of weights s (diag p − ppᵀ) for each row."""
    d, classes = A.shape[1], len(data.classes)
    scores = A @ z.reshape(d, classes)
    P = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    slope = (A.T @ (data.s[:, None] * P - memberships(data))).ravel() + 2 * l2 * z
    H = np.zeros((d, classes, d, classes))
    for j, k in zip(*np.triu_indices(classes, 1), strict=True):
        # A sum over pairs of classes never forms 1 − p, which loses its digits where p is near 1.
        pair = A.T * (data.s * P[:, j] * P[:, k]) @ A
        H[:, j, :, k] = H[:, k, :, j] = -pair
        H[:, j, :, j] += pair
        H[:, k, :, k] += pair
    H, terms = H.reshape(z.size, z.size) + np.diag(2 * l2), np.full(len(z), data.s.sum())

    def root(free: np.ndarray) -> np.ndarray:
        values, vectors, scale = scaled_eigenpairs(H[np.ix_(free, free)], ROUNDING)
        return ((vectors * np.sqrt(values)).T * scale)[values > 0]

    return Coordinates(lambda at: (slope + H @ (at - z), terms), root)


def memberships(data: DataSet) -> np.ndarray:
    """Y, which holds each row's weight in the column of its class."""
    Y = np.zeros((len(data.y), len(data.classes)))
    Y[np.arange(len(Y)), data.y] = data.s
    return Y


def softmax_fitted(data: DataSet, values: Values) -> np.ndarray:
    """Adding one number to all of a row's scores changes none of its probabilities."""
    scores = data.fitted(values)
    return scores - scores.mean(axis=1, keepdims=True)
