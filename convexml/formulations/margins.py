"""Linear classifiers that ask each row for a margin m = t ∘ (Xw + b) of at least 1."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.requirements import own
from convexml.formulations.active_set import Residuals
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
from convexml.models import MarginClassifier
from convexml.problem import Problem, Values


def slack_lp(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σu  subject to  t ∘ (Xw + b) ≥ 1 − u, u ≥ 0: zero if a plane separates the classes.

    t is +1 for the label that sorts last and −1 for the other, and u is each row's slack.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        intercept: whether to fit the constant b.
        weights: a multiple of each row's slack.

    Returns:
        A Problem in w, b and u.

    Raises:
        ValueError: if the data or a setting are malformed, or y does not have two classes.

    >>> import convexml as cm
    >>> round(cm.solve(cm.slack_lp([0, 1, 2], ["no", "yes", "no"])).value, 3)
    2.0
    """
    data = labelled(X, y, intercept, weights)
    X, t = constants(data)
    w, b = variables(data.table, intercept)
    u = cp.Variable(t.shape, name="u")
    margin = (cp.multiply(t, X @ w + b) >= 1 - u).set_label("margin")
    constraints = [margin, (u >= 0).set_label("slack")]
    objective = cp.Minimize(cp.sum(u))
    return Problem(weighted(objective, data), constraints).with_info(data.info(None, model=_model))


def norm_svm(
    X: Any,
    y: Any,
    gamma: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ‖w‖ + γ Σu  subject to  t ∘ (Xw + b) ≥ 1 − u, u ≥ 0.

    t is +1 for the label that sorts last and −1 for the other, and u is each row's slack.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        gamma: γ > 0, the cost of a unit of slack.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's slack, and of each w² within the norm.

    Returns:
        A Problem in w, b and u, with the Parameter `gamma`.

    Raises:
        ValueError: if the data or a setting are malformed, or y does not have two classes.

    >>> import convexml as cm
    >>> cm.solve(cm.norm_svm([0, 1, 2, 3], [0, 0, 1, 1], gamma=2))["w"].round(3)
    array([2.])
    """
    data = labelled(X, y, intercept, weights, factors)
    X, t = constants(data)
    w, b = variables(data.table, intercept)
    u = cp.Variable(t.shape, name="u")
    margin = (cp.multiply(t, X @ w + b) >= 1 - u).set_label("margin")
    constraints = [margin, (u >= 0).set_label("slack")]
    gamma = parameter("gamma", gamma, positive=True)
    objective = cp.Minimize(cp.norm(w, 2) + gamma * cp.sum(u))
    info = data.info(None, model=_model)
    return Problem(weighted(objective, data, p=2), constraints).with_info(info)


def hard_margin_svm(
    X: Any, y: Any, *, intercept: bool = True, weights: Any = None, factors: Any = None
) -> Problem:
    """minimize ½‖w‖²  subject to  t ∘ (Xw + b) ≥ 1: the widest band between the classes.

    t is +1 for the label that sorts last and −1 for the other.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        intercept: whether to fit the constant b.
        weights: a row of weight zero has no constraint. Other weights make no difference.
        factors: a multiple of each w².

    Returns:
        A Problem in w and b, which is infeasible unless a plane separates the classes.

    Raises:
        ValueError: if the data or a setting are malformed, or y does not have two classes.

    >>> import convexml as cm
    >>> cm.solve(cm.hard_margin_svm([0, 1, 2, 3], [0, 0, 1, 1]))["w"].round(3)
    array([2.])
    """
    data = labelled(X, y, intercept, weights, factors)
    X, t = constants(data.counted())
    w, b = variables(data.table, intercept)
    margin = (cp.multiply(t, X @ w + b) >= 1).set_label("margin")
    objective = cp.Minimize(0.5 * cp.sum_squares(w))
    infeasible = (
        "The classes are not linearly separable: no plane puts even these rows on their own "
        "sides. Use soft_margin_svm, whose soft margin lets rows cross at a price C."
    )
    info = data.info(_svm_form, model=_model, infeasible=infeasible)
    return Problem(weighted(objective, data), [own(margin, np.flatnonzero(data.s))]).with_info(info)


def soft_margin_svm(
    X: Any,
    y: Any,
    C: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ½‖w‖² + C Σu  subject to  t ∘ (Xw + b) ≥ 1 − u, u ≥ 0.

    t is +1 for the label that sorts last and −1 for the other, and u is each row's slack.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        C: the positive cost of a unit of slack. `inf` gives the hard margin.
        intercept: whether to fit the constant b.
        weights, factors: a multiple of each row's slack, and of each w².

    Returns:
        A Problem in w, b and u, with the Parameter `C`.

    Raises:
        ValueError: if the data or a setting are malformed, or y does not have two classes.

    >>> import convexml as cm
    >>> cm.solve(cm.soft_margin_svm([0, 1, 2, 3], [0, 0, 1, 1], C=1))["w"].round(3)
    array([1.])
    """
    if equals(C, "C", np.inf, positive=True, infinite=True):
        return hard_margin_svm(X, y, intercept=intercept, weights=weights, factors=factors)
    data = labelled(X, y, intercept, weights, factors)
    X, t = constants(data)
    w, b = variables(data.table, intercept)
    u = cp.Variable(t.shape, name="u")
    margin = (cp.multiply(t, X @ w + b) >= 1 - u).set_label("margin")
    constraints = [margin, (u >= 0).set_label("slack")]
    C = parameter("C", C)
    objective = cp.Minimize(0.5 * cp.sum_squares(w) + C * cp.sum(u))
    info = data.info(_svm_form, model=_model)
    return Problem(weighted(objective, data), constraints).with_info(info)


def _svm_form(given: Sample, values: Values) -> Solution | None:
    """w = Σ α t x and Σ α t = 0, with α = Cs inside the margin, 0 outside it, and m = 1 on it."""
    if not affordable(given.table.values) or given.table.shape[1] > 3000:
        return None
    if (found := support_vectors(given.counted(), values)) is None:
        return None
    slack = {"u": np.maximum(0, 1 - given.y * given.scores(found[0]))} if "C" in values else {}
    return found[0] | slack


def support_vectors(data: Sample, values: Values) -> tuple[Solution, np.ndarray] | None:
    """The w and b of an SVM whose weights are positive, and its α."""
    model = Standardised(data)
    curvature, start = model.padded(data.f / model.scale**2), model.z(values)
    rows = Residuals(data.y[:, None] * model.A, np.ones(len(data.y)), curvature)
    guess = curvature @ start**2 + curvature.sum() or 1.0
    found = within_caps(lambda cap: rows.minimum(-cap, 0 * cap, start), data.s, values, guess)
    return None if found is None else (model.solution(found[0]), -found[1])


Optimum = tuple[np.ndarray, np.ndarray] | None


def within_caps(
    solve: Callable[[np.ndarray], Optimum], s: np.ndarray, values: Values, guess: float
) -> Optimum:
    """The point and the multipliers −α that `solve` finds for the caps Cs on α.

    The hard margin has no C. It is the soft one for any cap that no α reaches, so the cap is
    raised from a guess of Σα until none does.
    """
    if "C" in values:
        return solve(values["C"] * s)
    for cap in guess * np.logspace(1, 19, 7):
        if (found := solve(cap * (s > 0))) is None or found[1].min() > -cap:
            return found
    return None


def _model(data: Sample, values: Values) -> MarginClassifier:
    rounding = 64 * EPS * np.abs(values.get("b", 0.0))
    inside = data.y * data.scores(values) <= 1 + 1e-6 + rounding
    return data.model(values, MarginClassifier, support=np.flatnonzero(inside & (data.s > 0)))


def multipliers(result: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a solved linear SVM whose margin has a positive multiplier α, and those α."""
    margin, rows = result.problem.constraints[0], result.model.support
    alpha = result.multiplier(margin)
    if weights is not None and len(alpha) < len(weights):
        # The hard margin has no constraint for a row of weight zero.
        alpha = np.bincount(np.flatnonzero(weights), alpha, len(weights))
    rows = rows[alpha[rows] > 1e-12 * alpha.max()]
    return rows, alpha[rows]
