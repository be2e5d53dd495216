"""`show` and `latex`: a problem's mathematics for a terminal, a notebook or a paper."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import cvxpy as cp

from convexml.notation.console import console_safe
from convexml.notation.layout import Row, as_latex, as_text, rows_of
from convexml.notation.symbols import Symbols


class Statement:
    """Rows of mathematics, which print as text and show as LaTeX in a notebook."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    @property
    def rows(self) -> Sequence[Row]:
        """The lines, each with its heading and label."""
        return self._rows

    @property
    def text(self) -> str:
        """The mathematics in Unicode."""
        return as_text(self.rows)

    @property
    def latex(self) -> str:
        """The mathematics in LaTeX, without delimiters."""
        return as_latex(self.rows)

    def __repr__(self) -> str:
        return console_safe(self.text)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


class _Shown(Statement):
    """A Statement that displays itself if it is dropped unread.

    Displaying at once would show it twice at a prompt, in a notebook, and inside `print`.
    """

    _unread = True

    @property
    def rows(self) -> Sequence[Row]:
        self._unread = False
        return self._rows

    def __del__(self) -> None:
        if not self._unread or sys.is_finalizing():
            return
        ipython = sys.modules.get("IPython")
        if ipython and ipython.get_ipython():
            import_module("IPython.display").display(Statement(self._rows))
        else:
            print(self)


def statement(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> Statement:
    """Return the mathematics of a problem, without displaying it."""
    return Statement(rows_of(problem, Symbols(problem, names)))


def show(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> Statement:
    """Display any cvxpy Problem as mathematics: text in a terminal, LaTeX in a notebook.

    Unnamed variables and arrays get short symbols; `names=locals()` gives them your own. A call
    on a line of its own displays. Keep the result instead to print it later, or to take its
    `text` or `latex`.

    >>> import numpy as np
    >>> X, y, beta = np.vander(np.arange(5.0), 2), np.arange(5.0) ** 2, cp.Variable(2)
    >>> show(cp.Problem(cp.Minimize(cp.norm1(X @ beta - y)), [beta >= 0]), names=locals())
    minimize    ‖Xβ − y‖₁   over  β ∈ ℝ²
    subject to  β ≥ 0
    where       X ∈ ℝ⁵ˣ², y ∈ ℝ⁵
    """
    return _Shown(statement(problem, names).rows)


def latex(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> str:
    r"""Return any cvxpy Problem as a LaTeX `aligned` environment, to be set in math mode.

    >>> print(latex(cp.Problem(cp.Minimize(cp.exp(cp.Variable(name="theta"))))))
    \begin{aligned}
    & \text{minimize} && \operatorname{exp}(\theta) \qquad \text{over} \quad \theta \in \mathbb{R}
    \end{aligned}
    """
    return statement(problem, names).latex
