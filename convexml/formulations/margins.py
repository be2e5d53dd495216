"""Linear classifiers that ask each row for a margin t ∘ (Xw + b) of at least 1."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.closed_forms.margins import svm_closed_form, svm_model
from convexml.diagnosis.constraint_rows import own
from convexml.formulations.parts import constants, equals, labelled, parameter, variables, weighted
from convexml.problem import Problem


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
    return Problem(weighted(objective, data), constraints).with_info(
        data.info(None, model=svm_model)
    )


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
    info = data.info(None, model=svm_model)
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
    info = data.info(svm_closed_form, model=svm_model, infeasible=infeasible)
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
    info = data.info(svm_closed_form, model=svm_model)
    return Problem(weighted(objective, data), constraints).with_info(info)


def multipliers(result: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a solved linear SVM whose margin has a positive multiplier α, and those α."""
    margin, rows = result.problem.constraints[0], result.model.support
    alpha = result.multiplier(margin)
    if weights is not None and len(alpha) < len(weights):
        # The hard margin has no constraint for a row of weight zero.
        alpha = np.bincount(np.flatnonzero(weights), alpha, len(weights))
    rows = rows[alpha[rows] > 1e-12 * alpha.max()]
    return rows, alpha[rows]
