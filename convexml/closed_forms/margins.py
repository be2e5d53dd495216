"""The linear SVM from its support vectors. A row's margin is m = t ∘ (Xw + b)."""

from collections.abc import Callable

import numpy as np

from convexml.closed_forms.active_set import Optimum, Residuals
from convexml.closed_forms.data_set import DataSet, Solution
from convexml.closed_forms.linear_algebra import EPS, MOST_UNKNOWNS, Standardised, affordable
from convexml.models import MarginClassifier
from convexml.problem import Values


def svm_closed_form(given: DataSet, values: Values) -> Solution | None:
    """Fw = Σ α t x and Σ α t = 0, with α = Cs inside the margin, 0 outside it, and m = 1 on it."""
    if not affordable(given.table.values) or given.table.shape[1] > MOST_UNKNOWNS:
        return None
    if (found := support_vectors(given.counted(), values)) is None:
        return None
    slack = {"u": np.maximum(0, 1 - given.y * given.scores(found[0]))} if "C" in values else {}
    return found[0] | slack


def support_vectors(data: DataSet, values: Values) -> tuple[Solution, np.ndarray] | None:
    """The w and b of an SVM whose weights are positive, and its α."""
    model = Standardised(data)
    curvature, start = model.padded(data.f / model.scale**2), model.z(values)
    rows = Residuals(data.y[:, None] * model.A, np.ones(len(data.y)), curvature)
    guess = curvature @ start**2 + curvature.sum() or 1.0
    found = within_caps(lambda cap: rows.minimum(-cap, 0 * cap, start), data.s, values, guess)
    return None if found is None else (model.solution(found[0]), -found[1])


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


def svm_model(data: DataSet, values: Values) -> MarginClassifier:
    """The support vectors are the rows with m ≤ 1, to the default `tol` and the rounding of b."""
    rounding = 64 * EPS * np.abs(values.get("b", 0.0))
    inside = data.y * data.scores(values) <= 1 + 1e-6 + rounding
    return data.model(values, MarginClassifier, support=np.flatnonzero(inside & (data.s > 0)))
