"""Colours, markers and labels that every plot shares."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"]
_MARKERS = "os^DvP<X>*"
_DASHES = ["-", "--", "-.", ":"]


def colour(k: int) -> str:
    """The colour of the k-th series."""
    return _COLOURS[k % len(_COLOURS)]


def marked(k: int) -> dict[str, Any]:
    """The colour and marker of the k-th series."""
    return {"color": colour(k), "marker": _MARKERS[k % len(_MARKERS)]}


def lined(k: int, points: int) -> dict[str, Any]:
    """The look of the k-th line, which has that many points."""
    dashes = _DASHES[k // len(_COLOURS) % len(_DASHES)]
    return {**marked(k), "ls": dashes, "ms": 5, "markevery": 1 if points <= 30 else 0.1}


def text(name: Any) -> str:
    """A name that Matplotlib neither sets as mathematics nor hides for its leading underscore."""
    name = str(name)
    name = name if len(name) <= 40 else f"{name[:17]}...{name[-20:]}"
    return " " * name.startswith("_") + name.replace("$", r"\$")


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def labelled(ax: Axes, names: Sequence[Any], beside: bool = False) -> Axes:
    """The axes with their two labels, and a legend if there is anything to put in it."""
    ax.set(xlabel=text(names[0]), ylabel=text(names[1]))
    if ax.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
        ax.legend(fontsize="small", **place)
    return ax
