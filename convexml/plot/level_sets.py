"""The objective's contours, with the feasible set, the optimum and a solver's way there."""

from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.axes import Axes

from convexml.notation import Symbols
from convexml.plot.plane import Field, Plane
from convexml.plot.style import axes, colour, labelled
from convexml.result import Result
from convexml.solving.verbs import solve

_COARSE, _FINE = 45, 121


def contours(
    problem: cp.Problem | Result,
    variable: str | None = None,
    *,
    limits: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Level sets of the objective over two variables, or over w ∈ ℝ² with the rest at their best.

    Args:
        problem: a Problem, which is solved first, or a Result, whose iterates are drawn too.
        variable: the name of the one to draw, where several have size two.
        limits: ((left, right), (bottom, top)). By default, around the answer and the origin.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: the problem has no such plane, or more than slacks and one number beside it.

    >>> x = cp.Variable(2, name="x")
    >>> contours(cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [x <= 0.5])).get_xlabel()
    'x[0]'
    """
    result = problem if isinstance(problem, Result) else solve(problem)
    with result.as_solved(), np.errstate(all="ignore"):
        plane = Plane(result, variable)
        symbols, variables = Symbols(result.problem, result.names), plane.variables
        answer = np.concatenate([np.ravel(result[v]) for v in variables])
        kept = [result.iterates[symbols.name(v)] for v in variables if result.iterates]
        steps = np.hstack([p.reshape(len(p), -1) for p in kept]) if kept else np.zeros((0, 2))
        window, ax = _window(answer, steps, limits), axes(ax)
        _draw_levels(ax, *_sampled([plane.objective], window, _COARSE), result.value)
        _draw_feasible_set(ax, plane, window)
    if len(steps):
        ax.plot(steps[:, 0], steps[:, 1], "o-", color=colour(1), ms=3.5, lw=1.2, label="iterates")
    label = "optimum" if result.certificate.ok else "last point"
    ax.plot(answer[0], answer[1], "*", color=colour(3), mec="black", ms=15, label=label)
    ax.set(xlim=window[0], ylim=window[1])
    return labelled(ax, [name for v in variables for name in _names(v, symbols)], beside=True)


def _names(variable: cp.Variable, symbols: Symbols) -> list[str]:
    stem, features = symbols.name(variable), getattr(variable, "features", None)
    if features and len(features) == variable.size:
        return [f"coefficient of {feature}" for feature in features]
    return [stem] if variable.size == 1 else [f"{stem}[0]", f"{stem}[1]"]


def _window(answer: np.ndarray, steps: np.ndarray, limits: Any) -> np.ndarray:
    """The two axes' limits, one in each row."""
    if limits is not None:
        window = np.asarray(limits, dtype=float)
        if window.shape != (2, 2) or not np.isfinite(window).all() or np.diff(window).min() <= 0:
            raise ValueError(f"limits must be ((left, right), (bottom, top)), but is {limits!r}.")
        return window
    points = np.vstack([answer, steps if len(steps) else np.zeros(2)])
    pad = (np.ptp(points, axis=0).max() or 1.0) * (0.4 if len(steps) else 1.2)
    return np.column_stack([points.min(axis=0) - pad, points.max(axis=0) + pad])


def _sampled(fields: list[Field], window: np.ndarray, count: int) -> tuple[Any, Any, Any]:
    """A grid, and the largest of the fields on it."""
    x, y = (np.linspace(low, high, count) for low, high in window)
    values = [[max(field(np.array([a, b])) for field in fields) for a in x] for b in y]
    return x, y, np.ma.masked_invalid(values)


def _draw_levels(ax: Axes, x: np.ndarray, y: np.ndarray, values: Any, best: float) -> None:
    # Squared shares of the area give rings that are evenly spaced, whatever the function.
    found = values.compressed()
    if not len(found) or not np.ptp(found):
        return
    shares = np.linspace(0.1, 0.95, 8) ** 2
    concave = np.ma.median(np.diff(values, 2, axis=0)) + np.ma.median(np.diff(values, 2)) < 0
    levels = np.unique(np.quantile(found, 1 - shares if concave else shares))
    lines = ax.contour(x, y, values, levels, colors="0.55", linewidths=0.8, linestyles="solid")
    ax.clabel(lines, fmt="%.4g", fontsize="x-small", colors="0.3")
    if np.quantile(found, 0.005) < best < np.quantile(found, 0.995):
        ax.contour(x, y, values, [best], colors=colour(3), linewidths=1.3, linestyles="solid")


def _draw_feasible_set(ax: Axes, plane: Plane, window: np.ndarray) -> None:
    if plane.inequalities:
        x, y, excess = _sampled(plane.inequalities, window, _FINE)
        if excess.min() < 0:
            ax.contourf(x, y, excess, [-np.inf, 0], colors=[colour(0)], alpha=0.2)
            ax.contour(x, y, excess, [0], colors=colour(0), linewidths=1.2)
        label = "inequalities hold" if plane.equations else "feasible set"
        ax.fill([], [], color=colour(0), alpha=0.3, label=label)
    for equation in plane.equations:
        ax.contour(*_sampled([equation], window, 3), [0], colors=colour(0), linewidths=2.5)
    if plane.equations:
        ax.plot([], [], color=colour(0), lw=2.5, label="equation holds")
