"""Linear classifiers that ask each row for a margin m = t ∘ (Xw + b) of at least 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.requirements import own
from convexml.formulations.active_set import Residuals
from convexml.formulations.parts import Sample, Solution, equals, labelled, parameter, setting
from convexml.formulations.textbook import EPS, Standardised, affordable
from convexml.models import MarginClassifier
from convexml.problem import Problem, Values


def slack_lp(X: Any, y: Any, *, intercept: bool = True, weights: Any = None) -> Problem:
    """minimize Σ s u  subject to  m ≥ 1 − u, u ≥ 0. It is 0 if a hyperplane separates the classes.

    >>> slack_lp([0, 1, 2, 3], ["no", "no", "yes", "yes"])["u"].shape
    (4,)
    """
    data = labelled(X, y, intercept, weights)
    _, m = data.margins()
    u, constraints = _slack(m)
    problem = Problem(cp.Minimize(data.total(u)), constraints)
    return problem.with_info(data.info(None, model=partial(_model, data)))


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
    return problem.with_info(data.info(None, model=partial(_model, data)))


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
    return problem.with_info(
        data.info(_svm_form, model=partial(_model, data), infeasible=infeasible)
    )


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
    return problem.with_info(data.info(_svm_form, model=partial(_model, data)))


def _slack(m: cp.Expression) -> tuple[cp.Variable, list[cp.Constraint]]:
    u = cp.Variable(m.shape, name="u")
    return u, [(m >= 1 - u).set_label("margin"), (u >= 0).set_label("slack")]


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
    """The rows of a solved linear SVM whose margin has a price α, and those prices."""
    margin, rows = result.problem.constraints[0], result.model.support
    alpha = result.multiplier(margin)
    if weights is not None and len(alpha) < len(weights):
        # The hard margin has no constraint for a row of weight zero.
        alpha = np.bincount(np.flatnonzero(weights), alpha, len(weights))
    rows = rows[alpha[rows] > 1e-12 * alpha.max()]
    return rows, alpha[rows]
