"""Logistic and softmax regression: classifiers of maximum likelihood."""

from functools import partial
from typing import Any

import cvxpy as cp

from convexml.closed_forms.data_set import DataSet
from convexml.closed_forms.likelihood import logistic_closed_form, memberships, softmax_fitted
from convexml.expressions.leaves import Data
from convexml.formulations.parts import constants, equals, labelled, parameter, variables, weighted
from convexml.models import LogisticClassifier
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
        constraints = []
    else:
        w, b = variables(data.table, intercept, outputs=len(data.classes))
        scores, Y = X @ w + b, Data(memberships(data), "Y", nonneg=True)
        objective = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(Y, scores))
        constraints = [(cp.sum(b) == 0).set_label("centred intercepts")] if intercept else []
    if not equals(l1, "l1", 0):
        objective += parameter("l1", l1) * cp.norm1(w)
    if not equals(l2, "l2", 0):
        objective += parameter("l2", l2) * cp.sum_squares(w)
    fitted = DataSet.fitted if w.ndim == 1 else softmax_fitted
    model = partial(DataSet.model, kind=LogisticClassifier)
    info = data.info(logistic_closed_form, fitted, model, unbounded=_SEPARATED)
    return Problem(cp.Minimize(weighted(objective, data)), constraints).with_info(info)
