"""Regressions whose loss grows only linearly, so that outliers cannot dominate."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.formulations.active_set import ROUNDING, Residuals, best_length, null_space
from convexml.formulations.parts import Sample, Solution, equals, parameter, setting, targets
from convexml.formulations.textbook import Standardised, affordable, regress
from convexml.problem import Problem, Values


def least_absolute(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ s |r|, where r = Xw + b − y: the conditional median.

    >>> least_absolute([0, 1, 2], [1, 2, 30]).is_dcp()
    True
    """
    data = targets(X, y, intercept, weights)
    _, r = data.residuals()
    return Problem(cp.Minimize(data.total(cp.abs(r)))).with_info(data.info(_interpolation_form))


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
    problem = Problem(cp.Minimize(objective)).with_info(data.info(_interpolation_form))
    if equals(setting(l1, "l1"), 0):
        return problem
    return problem.plus(parameter("l1", l1) * data.norm1(w))


def _interpolation_form(data: Sample, values: Values) -> Solution | None:
    """The fit passes through the rows whose residual is zero: Xw + b = y on those.

    Slopes from −τs to (1 − τ)s on them must balance the slopes of the rows above and below.
    """
    if not affordable(data.table.values):
        return None
    data, tau = data.counted(), values.get("tau", 0.5)
    model = Standardised(data)
    rows = Residuals(model.A, data.y, np.zeros(model.A.shape[1]))
    found = rows.minimum(-tau * data.s, (1 - tau) * data.s, model.z(values))
    return None if found is None else model.solution(found[0])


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
    return Problem(cp.Minimize(objective)).with_info(data.info(_huber_form))


def _huber_form(data: Sample, values: Values) -> Solution | None:
    """Least squares on the rows with |r| ≤ δ, while each other row pulls with force 2δ sign r.

    The fit must leave each row where it was taken to be. If not, the rows are sorted again at the
    best point on the way to it.
    """
    if not affordable(data.table.values):
        return None
    data, delta = data.counted(), values["delta"]
    model = Standardised(data)
    A, y, s, z = model.A, data.y, data.s, model.z(values)
    # Each round lowers the loss, and one whose rows leave the fit undetermined brings in another.
    for _ in range(100 + 10 * len(z)):
        r = A @ z - y
        rounding = ROUNDING * (np.abs(z).sum() + np.abs(y))
        inside = np.abs(r) <= delta + rounding
        pull, N = 2 * delta * s * np.sign(r) * ~inside, null_space(A[inside])
        direction = -N @ (N.T @ (pull @ A))
        if np.abs(direction).max() <= ROUNDING * np.abs(pull).sum():
            fit, _ = regress(A, y, s * inside, False, row_slope=pull, near=z)
            after = A @ fit - y
            astray = np.where(inside, np.abs(after) - delta, delta - np.sign(r) * after)
            if (astray <= 2 * rounding).all():
                return model.solution(fit)
            direction = fit - z
        z = z + best_length(partial(_huber_slope, r, A @ direction, s, delta)) * direction
    return None


def _huber_slope(r: np.ndarray, change: np.ndarray, s: np.ndarray, delta: Any, t: float) -> float:
    return s @ (change * np.clip(r + t * change, -delta, delta))
