"""A whole problem as rows: its objective and variables, its constraints, and what is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Coefficients
from convexml.notation import typeset as ts
from convexml.notation.loops import Gap
from convexml.notation.relations import comparison, has_variables, related, remarks, space
from convexml.notation.spelling import number, symbol
from convexml.notation.symbols import Symbols
from convexml.notation.typeset import DOTS, Math, fill

_WIDTH = 100
_LONGEST_VECTOR = 4
_WIDEST_VECTOR = 24
_MOST_GIVEN = 30
_OVER = r"%s \qquad \text{over} \quad %s"


class Row(NamedTuple):
    """One line: a heading such as "subject to" (or none), mathematics, and a label (or none)."""

    heading: str
    math: Math
    label: str = ""


def rows_of(problem: cp.Problem, symbols: Symbols) -> list[Row]:
    """Return the rows that state a problem."""
    sense = "maximize" if isinstance(problem.objective, cp.Maximize) else "minimize"
    objective = symbols.math(problem.objective)
    over = _packed("over", _listed(symbols.variables, _declared, symbols))
    rows = [Row(sense, objective), *over]
    if len(over) == 1 and len(f"subject to  {objective}   over  {over[0].math}") <= _WIDTH:
        rows = [Row(sense, fill("%s   over  %s", _OVER, objective, over[0].math))]
    for k, (math, label) in enumerate(_constraints(symbols)):
        rows.append(Row("" if k else "subject to", math, label))
    given = _listed(symbols.parameters, _given, symbols)
    data = [_datum(name, shape, value) for name, (shape, value) in symbols.data.items()]
    if len(data) > _MOST_GIVEN:
        data[_MOST_GIVEN:] = [DOTS]
    return rows + _packed("where", given + data)


def _listed(leaves: list[Any], write: Callable[..., Math], symbols: Symbols) -> list[Math]:
    """Write a model's coefficients, then the other leaves as they were made; loops abbreviated."""
    ordered = sorted(leaves, key=lambda leaf: (not isinstance(leaf, Coefficients), leaf.id))
    return [DOTS if isinstance(x, Gap) else write(x, symbols) for x in symbols.shortened(ordered)]


def _packed(heading: str, items: list[Math]) -> list[Row]:
    """Return the items, separated by commas, on as few rows as hold them."""
    lines: list[list[Math]] = []
    for item in items:
        if not lines or len(ts.joined([*lines[-1], item]).text) > _WIDTH - len("subject to  "):
            lines.append([])
        lines[-1].append(item)
    return [Row("" if k else heading, ts.joined(line)) for k, line in enumerate(lines)]


def _declared(leaf: Any, symbols: Symbols) -> Math:
    """Return x ∈ ℝⁿ, followed by any bounds and further attributes."""
    name = symbols.math(leaf)
    declared = related(name, "∈", space(leaf.shape, leaf.attributes))
    more = remarks(leaf.attributes)
    low, high = (_bound(end, symbols) for end in leaf.attributes["bounds"] or (None, None))
    if high:
        more.append(related(related(low, "≤", name) if low else name, "≤", high))
    elif low:
        more.append(related(name, "≥", low))
    return fill("%s (%s)", r"%s\ (%s)", declared, ts.joined(more)) if more else declared


def _bound(end: Any, symbols: Symbols) -> Math | None:
    if end is None or (isinstance(end, np.ndarray | float) and np.isinf(end).all()):
        return None
    return symbols.math(end)


def _given(parameter: Any, symbols: Symbols) -> Math:
    value = _small_value(parameter.shape, parameter.value)
    return related(symbols.math(parameter), "=", value) if value else _declared(parameter, symbols)


def _datum(name: str, shape: tuple[int, ...], value: Any) -> Math:
    if small := _small_value(shape, value):
        return related(symbol(name), "=", small)
    is_complex = value is not None and value.dtype.kind == "c"
    return related(symbol(name), "∈", space(shape, {"complex": is_complex}))


def _small_value(shape: tuple[int, ...], value: Any) -> Math | None:
    """Return a number, or a vector that is short enough to read."""
    if not isinstance(value, np.ndarray | np.number | int | float | complex):
        return None
    if np.size(value) == 1:
        return number(np.ravel(value)[0].item())
    if len(shape) > 1 or not 0 < shape[0] <= _LONGEST_VECTOR:
        return None
    entries = ts.joined([number(entry) for entry in np.ravel(value).tolist()])
    return ts.bracketed(entries) if len(entries.text) <= _WIDEST_VECTOR else None


def _constraints(symbols: Symbols) -> list[tuple[Math, str]]:
    """Return each constraint with its label, joining two bounds on one expression in a chain."""
    lines: list[tuple[Math, str]] = []
    waiting: dict[tuple[str, str, bool], tuple[int, Math]] = {}
    for constraint in symbols.constraints:
        if isinstance(constraint, Gap):
            lines.append((ts.VDOTS, constraint.label))
            waiting.clear()
            continue
        label = constraint.label or ""
        if bound := _as_bound(constraint, symbols):
            middle, sign, is_upper, end = bound
            if partner := waiting.pop((middle.text, sign, not is_upper), None):
                line, other = partner
                low, high = (other, end) if is_upper else (end, other)
                labels = dict.fromkeys(filter(None, [lines[line][1], label]))
                lines[line] = related(related(low, sign, middle), sign, high), "; ".join(labels)
                continue
            waiting[middle.text, sign, is_upper] = len(lines), end
        lines.append((symbols.math(constraint), label))
    return lines


def _as_bound(constraint: Any, symbols: Symbols) -> tuple[Math, str, bool, Math] | None:
    """Return what a constraint bounds, its sign, whether from above, and the constant bound."""
    found = comparison(constraint)
    if not found or found.sign == "=" or has_variables(found.small) == has_variables(found.large):
        return None
    is_upper = has_variables(found.small)
    middle, end = (found.small, found.large) if is_upper else (found.large, found.small)
    math = symbols.math(middle)
    # Two abbreviated expressions may differ in the part that is left out.
    return None if DOTS.text in math.text else (math, found.sign, is_upper, symbols.math(end))
