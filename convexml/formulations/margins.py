"""Linear classifiers that ask each row for a margin m = t ∘ (Xw + b) of at least 1."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.requirements import own
from convexml.formulations.parts import Sample, Solution, equals, labelled, parameter, setting
from convexml.formulations.textbook import (
    EPS,
    Standardised,
    affordable,
    balanced,
    best_active_set,
)
from convexml.models import MarginClassifier
from convexml.notes import Values
from convexml.problem import Problem


def slack_lp(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ s u  subject to  m ≥ 1 − u, u ≥ 0. It is 0 if a hyperplane separates the classes.

    >>> slack_lp([0, 1, 2, 3], ["no", "no", "yes", "yes"])["u"].shape
    (4,)
    """
    data = labelled(X, y, intercept, weights)
    _, m = data.margins()
    u, constraints = _slack(m)
    problem = Problem(cp.Minimize(data.total(u)), constraints)
    return problem.noted(data.notes(None, model=partial(_model, data)))


def norm_svm(
    X: Any,
    y: Any,
    gamma: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ‖w‖ + γ Σ s u  subject to  m ≥ 1 − u, u ≥ 0.

    >>> float(norm_svm([0, 1, 2, 3], [0, 0, 1, 1], gamma=2)["gamma"].value)
    2.0
    """
    data = labelled(X, y, intercept, weights, factors)
    w, m = data.margins()
    u, constraints = _slack(m)
    objective = data.norm2(w) + parameter("gamma", gamma, positive=True) * data.total(u)
    problem = Problem(cp.Minimize(objective), constraints)
    return problem.noted(data.notes(None, model=partial(_model, data)))


def hard_margin_svm(
    X: Any, y: Any, *, intercept: bool = True, weights: Any = None, factors: Any = None
) -> Problem:
    """minimize ½‖w‖²  subject to  m ≥ 1: the widest band that separates the classes.

    Rows of weight zero have no constraint; other weights make no difference.

    >>> hard_margin_svm([0, 1, 2, 3], [0, 0, 1, 1]).constraints[0].label
    'margin'
    """
    data = labelled(X, y, intercept, weights, factors)
    w, m = data.counted().margins()
    margin = own((m >= 1).set_label("margin"), rows=np.flatnonzero(data.s))
    problem = Problem(cp.Minimize(0.5 * data.norm2_squared(w)), [margin])
    infeasible = (
        "The classes are not linearly separable: no plane puts even these rows on their own "
        "sides. Use soft_margin_svm, whose soft margin lets rows cross at a price C."
    )
    return problem.noted(data.notes(_svm_form, model=partial(_model, data), infeasible=infeasible))


def soft_margin_svm(
    X: Any,
    y: Any,
    C: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    factors: Any = None,
) -> Problem:
    """minimize ½‖w‖² + C Σ s u  subject to  m ≥ 1 − u, u ≥ 0. `C=inf` is the hard margin.

    >>> [c.label for c in soft_margin_svm([0, 1, 2, 3], [0, 1, 0, 1], C=10).constraints]
    ['margin', 'slack']
    """
    if equals(setting(C, "C", positive=True, infinite=True), np.inf):
        return hard_margin_svm(X, y, intercept=intercept, weights=weights, factors=factors)
    data = labelled(X, y, intercept, weights, factors)
    w, m = data.margins()
    u, constraints = _slack(m)
    objective = 0.5 * data.norm2_squared(w) + parameter("C", C) * data.total(u)
    problem = Problem(cp.Minimize(objective), constraints)
    return problem.noted(data.notes(_svm_form, model=partial(_model, data)))


def _slack(m: cp.Expression) -> tuple[cp.Variable, list[cp.Constraint]]:
    u = cp.Variable(m.shape, name="u")
    return u, [(m >= 1 - u).set_label("margin"), (u >= 0).set_label("slack")]


def _svm_form(given: Sample, values: Values) -> Solution | None:
    """w = Σ α t x and Σ α t = 0, with α = Cs inside the margin, 0 outside it, and m = 1 on it."""
    if not affordable(given.table.values) or given.table.shape[1] > 3000:
        return None
    data = given.counted()
    model, soft = Standardised(data), "C" in values
    A, solved = data.y[:, None] * model.A, model.z(values)
    price, curvature = values.get("C", 0.0) * data.s, model.padded(data.f / model.scale**2)
    m = A @ solved

    def solve(on: np.ndarray) -> np.ndarray | None:
        alpha = price * ((m < 1) & ~on)
        if not curvature.all() and not balanced(A[:, curvature == 0], on, alpha):
            return None
        z = solved + np.linalg.lstsq(A[on], 1 - m[on])[0]
        return z + _best_step(_null_space(A[on]), curvature, curvature * z - alpha @ A)

    def objective(z: np.ndarray) -> float:
        m = A @ z
        if soft:
            return 0.5 * curvature @ z**2 + price @ np.maximum(0, 1 - m)
        return 0.5 * curvature @ z**2 / m.min() ** 2 if m.min() > 0 else np.inf

    z = best_active_set(lambda zero: np.abs(m - 1) <= zero, solve, objective)
    if z is None:
        return None
    found = model.solution(z)
    return found | {"u": np.maximum(0, 1 - given.y * given.scores(found))} if soft else found


def _null_space(A: np.ndarray) -> np.ndarray:
    _, sigma, Vt = np.linalg.svd(A, full_matrices=len(A) < A.shape[1])
    return Vt[np.sum(sigma > max(A.shape) * EPS * sigma.max(initial=0)) :].T


def _best_step(N: np.ndarray, curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """−N(NᵀHN)⁺Nᵀg: the step along N's columns to the minimum of a diagonal quadratic."""
    inverse = np.linalg.pinv(np.sqrt(curvature)[:, None] * N)
    return -N @ (inverse @ (inverse.T @ (N.T @ gradient)))


def _model(data: Sample, values: Values) -> MarginClassifier:
    rounding = 64 * EPS * np.abs(values.get("b", 0.0))
    inside = data.y * data.scores(values) <= 1 + 1e-6 + rounding
    return data.model(values, MarginClassifier, support=np.flatnonzero(inside & (data.s > 0)))


def multipliers(result: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a solved linear SVM whose margin has a price α, and those prices."""
    margin, rows = result.problem.constraints[0], result.model.support
    alpha = result.multiplier(margin)
    if weights is not None and len(alpha) < len(weights):
        # The hard margin has no constraint for a row of weight zero.
        alpha = np.bincount(np.flatnonzero(weights), alpha, len(weights))
    rows = rows[alpha[rows] > 1e-12 * alpha.max()]
    return rows, alpha[rows]
