"""Fisher's discriminant: for two classes, and for any number on the scale of log-odds."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.closed_forms import spectral as forms
from convexml.closed_forms.data_set import DataSet
from convexml.diagnosis.constraint_rows import own
from convexml.expressions.leaves import Coefficients, Data
from convexml.formulations.parts import labelled
from convexml.inputs.tables import as_table
from convexml.linalg.moments import Moments, moments
from convexml.problem import FormulationInfo, Problem
from convexml.runtime.memory import require_memory

# A solve holds about ten arrays of the scatter matrix's shape at once.
_BYTES_PER_ENTRY = 80


def fisher(X: Any, y: Any, *, weights: Any = None) -> Problem:
    """minimize wᵀSw  subject to  δᵀw = 1: class means one apart, with the least spread.

    S is the scatter within the classes. δ is the mean of the class that sorts last less the other.

    Args:
        X, y: the features, with a column for each coefficient in w, and labels of two classes.
        weights: how many times each row counts.

    Returns:
        A Problem in the direction w, which is infeasible if δ = 0.

    Raises:
        ValueError: if the data are malformed, or y does not have two classes.
        TooLargeError: if S is too large for the memory.

    >>> import convexml as cm
    >>> cm.solve(cm.fisher([0, 1, 4, 5], [0, 0, 1, 1]))["w"].round(3)
    array([0.25])
    """
    data = labelled(as_table(X, copy=False), y, True, weights)
    found, names = _class_moments(data), data.table.names
    S, delta = Data(found.scatter, "S"), Data(found.difference(1, 0), "delta")
    w = Coefficients(delta.shape, "w", names)
    objective = cp.Minimize(cp.quad_form(w, S, assume_PSD=True))
    constraints = [own((delta @ w == 1).set_label("means one apart"))]
    info = FormulationInfo(
        partial(forms.fisher_closed_form, S.value, delta.value),
        partial(forms.fisher_fitted, S.value, delta.value),
        partial(forms.fisher_model, found, data.classes, names),
        infeasible="The two classes have the same mean, so no direction sets them apart. Add "
        "features in which they differ, such as features.polynomial, or use kernel_svm.",
        remarks=partial(forms.fisher_remarks, S.value),
        rows=data.table.values,
    )
    return Problem(objective, constraints).with_info(info)


def discriminant(X: Any, y: Any, *, priors: Any = None, weights: Any = None) -> Problem:
    """minimize ½‖Rw‖² − δᵀw, where RᵀR = Σ is the covariance within the classes, δ = μ₊ − μ₋.

    So w = Σ⁻¹δ: the direction of `fisher`, scaled so that scores are log-odds. With more than two
    classes, w and δ have a column for each, and δₖ is that class's mean less the overall one.
    A direction with no variance within the classes gets a tiny one, and so counts the most.

    >>> discriminant([0, 1, 3, 4, 7, 9], list("aabbcc"))["w"].shape
    (1, 3)
    """
    data = labelled(as_table(X, copy=False), y, True, weights, binary=False)
    count = len(data.classes)
    found = _class_moments(data)
    priors = _priors(found.totals if priors is None else priors, count)
    offsets = np.array([found.difference(k, 0) for k in range(count)])
    offsets -= priors @ offsets
    R, rank = forms.covariance_root(found.scatter / found.totals.sum(), priors @ offsets**2)
    delta = found.difference(1, 0) if count == 2 else offsets.T
    w = Coefficients(delta.shape, "w", data.table.names)
    gain = Data(delta, "delta") @ w if count == 2 else cp.sum(cp.multiply(Data(delta, "delta"), w))
    problem = Problem(cp.Minimize(0.5 * cp.sum_squares(Data(R, "R") @ w) - gain))
    known = {"classes": data.classes, "features": data.table.names, "rank": rank}
    model = partial(forms.discriminant_model, R, found.means, priors, known)
    form = partial(forms.discriminant_closed_form, R, delta)
    return problem.with_info(FormulationInfo(form, model=model))


def _priors(given: Any, count: int) -> np.ndarray:
    priors = np.asarray(given, dtype=float)
    if priors.shape != (count,) or not (np.isfinite(priors) & (priors > 0)).all():
        raise ValueError(f"priors must hold a positive number for each of the {count} classes.")
    return priors / priors.sum()


def _class_moments(data: DataSet) -> Moments:
    """The classes' means and scatter, if there is room to solve with that matrix too."""
    d = data.table.shape[1]
    require_memory(
        _BYTES_PER_ENTRY * d * d,
        f"The scatter matrix of {d:,} features, with its factors,",
        "Project the features first, with the PCA estimator, or use logistic with a penalty.",
    )
    groups = (data.y > 0).astype(int) if len(data.classes) == 2 else data.y
    return moments(data.table.values, groups, data.weights)
