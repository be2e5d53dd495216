"""Regressions whose loss grows only linearly, so that outliers cannot dominate."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.parts import Sample, Solution, equals, parameter, setting, targets
from convexml.formulations.textbook import (
    Standardised,
    affordable,
    balanced,
    best_active_set,
    regress,
)
from convexml.notes import Values
from convexml.problem import Problem


def least_absolute(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ s |r|, where r = Xw + b − y: the conditional median.

    >>> least_absolute([0, 1, 2], [1, 2, 30]).is_dcp()
    True
    """
    data = targets(X, y, intercept, weights)
    _, r = data.residuals()
    return Problem(cp.Minimize(data.total(cp.abs(r)))).noted(data.notes(_interpolation_form))


def quantile(
    X: Any,
    y: Any,
    tau: float = 0.5,
    *,
    l1: float = 0.0,
    intercept: bool = True,
    weights: Any = None,
) -> Problem:
    """minimize Σ s max(−τr, (1 − τ)r): a share τ of the targets lies below the fit.

    `l1` adds the penalty l1‖w‖₁.

    >>> float(quantile([0, 1, 2], [1, 2, 30], tau=0.9)["tau"].value)
    0.9
    """
    level = parameter("tau", tau, positive=True)
    if tau >= 1:
        raise ValueError(f"tau must lie strictly between 0 and 1, but is {tau:g}.")
    data = targets(X, y, intercept, weights)
    w, r = data.residuals()
    objective = data.total(cp.maximum(-level * r, (1 - level) * r))
    problem = Problem(cp.Minimize(objective)).noted(data.notes(_interpolation_form))
    if equals(setting(l1, "l1"), 0):
        return problem
    return problem.plus(parameter("l1", l1) * data.norm1(w))


def _interpolation_form(data: Sample, values: Values) -> Solution | None:
    """The fit passes through the rows whose residual is zero: Xw + b = y on those."""
    if not affordable(data.table.values):
        return None
    data, tau = data.counted(), values.get("tau", 0.5)
    model = Standardised(data)
    A, solved = model.A, model.z(values)
    r = A @ solved - data.y
    size = np.abs(solved).sum() + np.median(np.abs(r))
    slopes = data.s * np.where(r > 0, 1 - tau, -tau)
    # A vertex rests on as many rows as there are unknowns, however inexact the answer.
    nearest = np.sort(np.abs(r))[: len(solved)].max()

    def read(zero: float) -> np.ndarray:
        return np.abs(r) <= (zero * size if zero < 1e-2 else nearest)

    def solve(through: np.ndarray) -> np.ndarray | None:
        if not balanced(A, through, slopes):
            return None
        return solved - np.linalg.lstsq(A[through], r[through])[0]

    def objective(z: np.ndarray) -> float:
        r = A @ z - data.y
        return data.s @ np.maximum(-tau * r, (1 - tau) * r)

    z = best_active_set(read, solve, objective)
    return None if z is None else model.solution(z)


def huber(
    X: Any, y: Any, delta: float = 1.0, *, intercept: bool = True, weights: Any = None
) -> Problem:
    """minimize Σ s h(r), where h(r) = r² up to |r| = δ, and 2δ|r| − δ² beyond.

    δ is in the units of y.

    >>> huber([0, 1, 2], [1, 2, 30], delta=2).is_dcp()
    True
    """
    data = targets(X, y, intercept, weights)
    _, r = data.residuals()
    objective = data.total(cp.huber(r, parameter("delta", delta, positive=True)))
    return Problem(cp.Minimize(objective)).noted(data.notes(_huber_form))


def _huber_form(data: Sample, values: Values) -> Solution | None:
    """Least squares on the rows with |r| ≤ δ, while each other row pulls with force 2δ sign r."""
    if not affordable(data.table.values):
        return None
    data, delta = data.counted(), values["delta"]
    model = Standardised(data)
    A, solved = model.A, model.z(values)
    r = A @ solved - data.y
    inside, pull = np.abs(r) <= delta, 2 * delta * data.s * np.sign(r)
    if not balanced(A, inside, pull):
        return None
    z, _ = regress(A, data.y, data.s * inside, False, row_slope=pull * ~inside, near=solved)
    return model.solution(z)
