"""`show` and `latex`: a problem's mathematics for a terminal, a notebook or a paper."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import cvxpy as cp

from convexml.notation.console import console_safe
from convexml.notation.layout import Row, rows_of
from convexml.notation.spelling import words
from convexml.notation.symbols import Symbols


class Statement:
    """Rows of mathematics, which print as text and show as LaTeX in a notebook."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self._read = rows, False

    @property
    def text(self) -> str:
        """The mathematics in Unicode, as aligned lines."""
        self._read = True
        margin = max(len(row.heading) for row in self.rows) + 2
        width = max((len(row.math.text) for row in self.rows if row.label), default=0)
        return "\n".join(
            heading.ljust(margin) + (f"{x.text:{width}}   ({words(label)})" if label else x.text)
            for heading, x, label in self.rows
        )

    @property
    def latex(self) -> str:
        """The mathematics as a LaTeX `aligned` environment, without delimiters."""
        self._read = True
        lines = [
            f"& {words(row.heading).latex} && {row.math.latex}"
            + (rf" \qquad ({words(row.label).latex})" if row.label else "")
            for row in self.rows
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def __repr__(self) -> str:
        return console_safe(self.text)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


class _Shown(Statement):
    """A Statement that displays itself if it is dropped unread.

    Displaying at once would show it twice at a prompt, in a notebook, and inside `print`.
    """

    def __del__(self) -> None:
        if self._read or sys.is_finalizing():
            return
        ipython = sys.modules.get("IPython")
        if ipython and ipython.get_ipython():
            import_module("IPython.display").display(Statement(self.rows))
        else:
            print(self)


def statement(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> Statement:
    """Return the mathematics of a problem, without displaying it."""
    return Statement(rows_of(problem, Symbols(problem, names)))


def show(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> Statement:
    """Display any cvxpy Problem as mathematics: text in a terminal, LaTeX in a notebook.

    A call on a line of its own displays. The problem need not be convex, and is not solved.

    Args:
        problem: what to display. The middle of a long loop of terms or constraints is left out.
        names: such as `locals()`, to give unnamed variables and arrays your own names.

    Returns:
        The statement. Keep it to print it later, or to take its `text` or `latex`.

    Raises:
        TypeError: `problem` is not a cvxpy Problem, or `names` is not a mapping.

    >>> import numpy as np
    >>> X, y, beta = np.vander(np.arange(5.0), 2), np.arange(5.0) ** 2, cp.Variable(2)
    >>> show(cp.Problem(cp.Minimize(cp.norm1(X @ beta - y)), [beta >= 0]), names=locals())
    minimize    ‖Xβ − y‖₁   over  β ∈ ℝ²
    subject to  β ≥ 0
    where       X ∈ ℝ⁵ˣ², y ∈ ℝ⁵
    """
    return _Shown(statement(problem, names).rows)


def latex(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> str:
    r"""Write any cvxpy Problem in LaTeX, as `show` does in a notebook.

    Args:
        problem: what to write. Its names and labels are escaped, so that they stay text.
        names: such as `locals()`, to give unnamed variables and arrays your own names.

    Returns:
        An `aligned` environment, to be set in math mode.

    Raises:
        TypeError: `problem` is not a cvxpy Problem, or `names` is not a mapping.

    >>> print(latex(cp.Problem(cp.Minimize(cp.exp(cp.Variable(name="theta"))))))
    \begin{aligned}
    & \text{minimize} && \operatorname{exp}(\theta) \qquad \text{over} \quad \theta \in \mathbb{R}
    \end{aligned}
    """
    return statement(problem, names).latex
