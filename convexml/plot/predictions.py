"""A model drawn over its data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from convexml.inputs.tables import dense
from convexml.plot.model_data import ModelOnData
from convexml.plot.style import axes, colour, labelled, marked, text

_GRID = 250
_ON_THE_MARGIN = 1e-3


def fit(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The data and the curve of predictions f(x); with several features, y against f(x).

    Args:
        model: a Result, or anything with `predict`.
        X, y: the rows and their targets. By default, those in the Result's problem.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: the model is a classifier, or the data is missing.

    >>> import convexml as cm
    >>> fit(cm.solve(cm.least_squares([0, 1, 2], [1, 3, 4]))).get_ylabel()
    'y'
    """
    data = ModelOnData(model, X, y)
    if data.fitted("classes") is not None:
        raise ValueError("fit draws a regression. For a classifier, use boundary.")
    y, single = data.targets(), data.X.shape[1] == 1
    x = dense(data.X.values)[:, 0] if single else data.call("predict")
    line = np.linspace(x.min(), x.max(), 400)
    heights = data.call("predict", line[:, None]) if single else line
    ax = axes(ax)
    # A further fit on the same axes takes the next colour.
    shade, label = colour(len(ax.lines) + 1), "fit" if single else "perfect fit"
    ax.scatter(x, y, s=18, alpha=0.7, label=None if ax.lines else "data", **marked(0))
    ax.plot(line, heights, color=shade, lw=2.5, label=label)
    return labelled(ax, [data.names[0] if single else f"predicted {data.y_name}", data.y_name])


def boundary(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The regions of a classifier of two features; for an SVM, margins, support and slacks too.

    Args:
        model: a Result, or anything with `predict`.
        X, y: the rows and their labels. By default, those in the Result's problem.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: the model is no classifier of two features, or the data is missing.

    >>> import convexml as cm
    >>> boundary(cm.solve(cm.hard_margin_svm([[0, 0], [1, 2]], ["a", "b"]))).get_xlabel()
    'feature 0'
    """
    data = ModelOnData(model, X, y)
    if data.X.shape[1] != 2:
        raise ValueError(
            f"boundary draws a plane, so X must have 2 features, but it has {data.X.shape[1]}. "
            "Fit the model on two of them, or use projection."
        )
    points, y = dense(data.X.values), data.targets()
    classes = np.asarray(data.fitted("classes", np.unique(y)))
    if data.fitted("classes") is None and len(classes) != 2:
        raise ValueError("boundary draws a classifier. For a regression, use fit.")
    if not np.isin(y, classes).all():
        raise ValueError(f"y has labels other than the model's, which are {classes.tolist()}.")
    pad = 0.1 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 10)
    low, high = points.min(axis=0) - pad, points.max(axis=0) + pad
    grid = np.meshgrid(*np.linspace(low, high, _GRID).T)
    rows = np.column_stack([side.ravel() for side in grid])
    # Each class's lead is positive where that class is predicted.
    if len(classes) == 2 and hasattr(data.model, "decision_function"):
        leads = np.outer([-1, 1], data.call("decision_function", rows))
    else:
        leads = (data.call("predict", rows) == classes[:, None]) - 0.5
    leads, ax = leads.reshape(-1, _GRID, _GRID), axes(ax)
    for k, lead in enumerate(leads):
        ax.contourf(*grid, lead, [0, np.inf], colors=[colour(k)], alpha=0.13)
        ax.contour(*grid, lead, [0], colors="black", linewidths=1.3)
    _scatter_by_class(ax, points, y, classes)
    ax.plot([], [], color="black", lw=1.3, label="boundary")
    support = data.fitted("support_vectors")
    last = data.model.steps[-1][1] if hasattr(data.model, "steps") else data.model
    if len(classes) == 2 and (hasattr(last, "margin") or hasattr(last, "support_")):
        ax.contour(*grid, leads[1], [-1, 1], colors="black", linewidths=0.8, linestyles="dashed")
        ax.plot([], [], "k--", lw=0.8, label="margin")
        t = np.where(y == classes[1], 1, -1)
        slack = 1 - t * data.call("decision_function")
        if (inside := slack > _ON_THE_MARGIN).any():
            _draw_slacks(ax, points[inside], (t * slack)[inside], np.ravel(data.fitted("coef", 0)))
        support = points[slack >= -_ON_THE_MARGIN] if support is None else support
    if support is not None:
        x1, x2 = dense(support).T
        ax.scatter(x1, x2, s=100, facecolors="none", ec="0.2", lw=0.7, label="support vector")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return labelled(ax, data.names, beside=True)


def _scatter_by_class(ax: Axes, points: np.ndarray, y: np.ndarray, classes: np.ndarray) -> None:
    for k, label in enumerate(classes):
        x1, x2 = points[y == label].T
        ax.scatter(x1, x2, s=22, label=text(label), zorder=3, **marked(k))


def _draw_slacks(ax: Axes, points: np.ndarray, shortfall: np.ndarray, w: np.ndarray) -> None:
    """Join points to a straight margin, given what their scores lack, or else cross them."""
    if w.any():
        segments = np.stack([points, points + np.outer(shortfall, w / (w @ w))], axis=1)
        ax.add_collection(LineCollection(list(segments), colors=colour(3), lw=1, label="slack"))
    else:
        x1, x2 = points.T
        ax.scatter(x1, x2, s=14, c="black", marker="x", lw=0.8, zorder=4, label="has slack")


def projection(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows as Fisher's discriminant or PCA projects them, by class if y is given.

    One direction gives histograms, and more give a scatter of the first two.

    Args:
        model: a Result, or anything with `transform` or else with `decision_function`.
        X, y: the rows and their labels. By default, those in the Result's problem.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: X is missing, or y has more than 30 values.

    >>> import convexml as cm
    >>> X, y = [[0, 1], [1, 0], [3, 3], [4, 5]], [0, 0, 1, 1]
    >>> projection(cm.solve(cm.fisher(X, y)), X, y).get_xlabel()
    'projection'
    """
    data = ModelOnData(model, X, y)
    scored = hasattr(data.model, "decision_function") and not hasattr(data.model, "transform")
    Z = data.call("decision_function" if scored else "transform").reshape(data.X.shape[0], -1)
    y = np.full(len(Z), "data") if data.y is None else data.y
    if len(classes := np.unique(y)) > 30:
        raise ValueError(f"y must hold classes, but has {len(classes):,} values. Leave it out.")
    ax = axes(ax)
    if Z.shape[1] > 1:
        _scatter_by_class(ax, Z[:, :2], y, classes)
        return labelled(ax, ["component 1", "component 2"])
    bins = np.histogram_bin_edges(Z, min(40, 5 + int(2 * len(Z) ** 0.5))).tolist()
    for k, label in enumerate(classes):
        look: dict[str, Any] = {"histtype": "stepfilled", "hatch": ["", "//", "..", "\\\\"][k % 4]}
        ax.hist(Z[y == label, 0], bins, color=colour(k), alpha=0.55, label=text(label), **look)
    if hasattr(data.model, "threshold"):
        ax.axvline(data.model.threshold, color="black", ls="--", label="threshold")
    return labelled(ax, ["projection", "rows"])
