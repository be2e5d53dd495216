"""Several solves side by side: along a path, or by different solvers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from convexml.explain.comparison import Row
from convexml.explain.path import Path
from convexml.expressions.leaves import Coefficients
from convexml.notation import Symbols
from convexml.plot.style import axes, labelled, lined, marked, text
from convexml.problem import find
from convexml.result import Result

_MOST_NAMED = 14
_ROUNDING = 1e-16


def path(results: Path, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each coefficient, or each entry of the named variable, against the path's parameter.

    Args:
        results: what `convexml.path` returns.
        variable: the name of the one to draw. By default, the coefficients.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: `results` is not the path of a scalar parameter.

    >>> import convexml as cm
    >>> path(cm.path(cm.ridge([0, 1, 2], [1, 3, 4], lam=1), lam=[1, 10, 100])).get_xscale()
    'log'
    """
    if not isinstance(results, Path) or not results or results.values.ndim != 1:
        raise TypeError("This plot takes what convexml.path returns for a scalar parameter.")
    problem, names = results[0].problem, results[0].names
    leaf = min(problem.variables(), key=lambda v: not isinstance(v, Coefficients))
    leaf = leaf if variable is None else find(problem, variable, names)
    stem, features = Symbols(problem, names).name(leaf), getattr(leaf, "features", None)
    order = np.argsort(results.values)
    x, lines = results.values[order], results[leaf][order].reshape(len(order), -1).T
    named, ax = np.sort(np.argsort(-np.abs(lines).max(axis=1))[:_MOST_NAMED]), axes(ax)
    for k, j in enumerate(named):
        index = [int(i) for i in np.unravel_index(j, leaf.shape or (1,))]
        name, index = (features[index[0]], index[1:]) if features else (stem, index[: leaf.ndim])
        ax.plot(x, lines[j], label=text(f"{name}{index or ''}"), **lined(k, len(x)))
    ax.plot(x, np.delete(lines, named, axis=0).T, color="0.75", lw=0.7, zorder=1)
    positive = x[x > 0]
    if x[0] >= 0 and len(positive) > 1 and np.median(positive) < 0.3 * x[-1] > 6 * positive[0]:
        ax.set_xscale("log") if x[0] else ax.set_xscale("symlog", linthresh=positive[0])
    ylabel = "coefficient" if isinstance(leaf, Coefficients) else stem
    return labelled(ax, [results.parameter, ylabel], beside=True)


def _runs(given: Any) -> list[tuple[str, Result]]:
    """Each Result with its name, from a Comparison, a Result, or a list or dict of them."""
    given = [given] if isinstance(given, Result | Row) else given
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        items = given if isinstance(given, Sequence) else getattr(given, "rows", [given])
        pairs = [(getattr(item, "solver", ""), item) for item in items]
    if not all(isinstance(item, Result | Row) for _, item in pairs):
        raise TypeError("This plot takes what compare returns, or Results in a list or a dict.")
    runs = [(name, item.result if isinstance(item, Row) else item) for name, item in pairs]
    if not (answered := [(text(name), result) for name, result in runs if result is not None]):
        raise ValueError("There is nothing to draw, since no solver gave an answer.")
    return answered


def convergence(
    results: Any, x: Literal["iterations", "seconds"] = "iterations", *, ax: Axes | None = None
) -> Axes:
    """|f − f*| / |f*| at each iteration, where f is the objective and f* the best certified value.

    If no Result is certified, or they solve different problems, each solver's own gap is drawn.

    Args:
        results: what `compare` returns, a Result, a list of them, or a dict of them by label.
        x: what lies along the horizontal axis.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: no solver has a history.

    >>> import convexml as cm
    >>> convergence(cm.solve(cm.logistic([0, 1, 2, 3], [0, 1, 0, 1]))).get_yscale()
    'log'
    """
    if x not in ("iterations", "seconds"):
        raise ValueError(f'x must be "iterations" or "seconds", but is {x!r}.')
    runs = _runs(results)
    if not (told := [(k, *run) for k, run in enumerate(runs) if run[1].history]):
        raise ValueError("None of these solvers has a history. Try newton or interior_point.")
    certified = sorted((r for _, r in runs if r.certificate.ok), key=lambda r: r.certificate.worst)
    best = certified[0].value if certified else np.nan
    shared = bool(certified) and all(
        r.problem is certified[0].problem and np.isclose(r.value, best, rtol=1e-3, atol=1e-9)
        for r in certified
    )
    ax = axes(ax)
    for k, name, result in told:
        seconds, values, gaps = np.array(result.history, dtype=float).T
        # An optimum of zero has no size of its own.
        size = max(abs(best), 1e-9 * abs(values[0])) or 1.0
        errors = np.maximum(np.abs(values - best) / size if shared else gaps, _ROUNDING)
        along = seconds if x == "seconds" else np.arange(1, len(errors) + 1)
        ax.semilogy(along, errors, label=name, **lined(k, len(errors)))
    lengths = [len(result.history) for _, _, result in told]
    if x == "seconds" or max(lengths) > 20 * min(lengths):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ylabel = "relative error in the objective" if shared else "the solver's own gap"
    return labelled(ax, [x, ylabel], beside=True)


def comparison(results: Any, *, ax: Axes | None = None) -> Axes:
    """Each solver's time against the largest error of its certificate. Lower left is best.

    Args:
        results: what `compare` returns, a Result, a list of them, or a dict of them by label.
        ax: the axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: no solver gave an answer.

    >>> import convexml as cm
    >>> comparison(cm.compare(cm.ridge([0, 1, 2], [1, 3, 4], lam=1), "direct")).get_xlabel()
    'seconds'
    """
    runs = _runs(results)
    ax = axes(ax)
    for k, (name, result) in enumerate(runs):
        error = np.clip(result.certificate.worst, _ROUNDING, 1e3)
        label = name if result.certificate.ok else f"{name} (inaccurate)"
        ax.loglog(result.seconds, error, ls="", ms=9, label=label, **marked(k))
    ax.axhline(runs[0][1].certificate.tol, color="0.4", ls="--", lw=1, label="tolerance")
    decades = np.log10([result.seconds for _, result in runs])
    ax.set_xlim(10 ** np.floor(decades.min() - 0.08), 10 ** np.ceil(decades.max() + 0.08))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    return labelled(ax, ["seconds", "certificate's largest error"], beside=True)
