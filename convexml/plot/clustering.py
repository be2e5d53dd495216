"""Clusters, and how many of them to take."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from convexml.algorithms.rows import distinct
from convexml.inputs.tables import Table, as_table, dense
from convexml.plot.model_data import ModelOnData
from convexml.plot.style import axes, colour, labelled, lined, marked

_NAMED = 12


def clusters(model: Any, X: Any, *, steps: bool = False, ax: Axes | None = None) -> Axes:
    """The rows by cluster, and the centres. More than two features are drawn along two by PCA.

    Args:
        model: a fitted `KMeans`, or anything whose `predict` numbers clusters.
        X: the rows.
        steps: also draw the way that each centre came.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: `steps` is asked of a model that keeps none.

    >>> from convexml.estimators import KMeans
    >>> X = [[0, 0], [1, 0], [5, 4], [6, 5]]
    >>> clusters(KMeans(2).fit(X), X).get_xlabel()
    'feature 0'
    """
    data = ModelOnData(model, X, None)
    labels, rows = data.call("predict"), data.X.values
    if steps and not hasattr(model, "steps_"):
        raise ValueError("steps=True needs a KMeans of convexml, which keeps its steps.")
    found, (n, d) = np.unique(labels), rows.shape
    flatten, names = dense, [*data.names, "cluster"]
    if d > 2:
        from convexml.estimators import PCA

        plane = PCA(2).set_output(transform="default").fit(Table(rows))
        flatten, names = plane.transform, ["component 1", "component 2"]

    def place(points: Any, numbers: np.ndarray) -> np.ndarray:
        """Two coordinates for each point; with one feature, the second is its cluster."""
        return np.column_stack([flatten(points), numbers])[:, :2].T

    ax, (x1, x2) = axes(ax), place(rows, labels)
    for k in found:
        label = f"cluster {k}" if len(found) <= _NAMED else None
        own = labels == k
        ax.scatter(x1[own], x2[own], s=20 if n < 2000 else 4, alpha=0.7, label=label, **marked(k))
    if steps:
        ways = np.array([place(step, np.arange(len(step))) for step in model.steps_])
        ax.plot(ways[:, 0], ways[:, 1], ".-", color="0.15", lw=1, ms=5)[0].set_label("steps")
    if (centres := getattr(model, "cluster_centers_", None)) is not None:
        x1, x2 = place(centres, np.arange(len(centres)))
        ax.scatter(x1, x2, s=150, c="black", marker="X", ec="white", zorder=4, label="centres")
    if d == 1:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return labelled(ax, names, beside=True)


def elbow(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    model: Any = None,
    bound: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The inertia of k-means, Σ ‖row − its centre‖², against the number of clusters k.

    Args:
        X: the rows.
        ks: the values of k. By default, 1 to 10.
        model: a `KMeans` whose other settings are used.
        bound: also draw the relaxation's lower bound.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: a k is not between 1 and the number of rows.

    >>> elbow([0, 1, 5, 6]).get_ylabel()
    'inertia'
    """
    from convexml.estimators import KMeans

    table = as_table(X, copy=False)
    ks = sorted(range(1, min(10, len(distinct(table.values)[0])) + 1) if ks is None else ks)
    inertias = (KMeans(random_state=0) if model is None else model).elbow(table, ks)
    bounds = [KMeans(k).lower_bound(table) for k in ks] if bound else None
    ax = axes(ax)
    ax.plot(ks, inertias, label="k-means" if bound else None, **lined(0, len(ks)))
    if bounds:
        ax.plot(ks, bounds, "--", color=colour(1), label="lower bound")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return labelled(ax, ["clusters", "inertia"])
