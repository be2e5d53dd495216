"""Put checked evidence into words: the cause, the evidence, and a remedy."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.conflicts import Conflict, grouped
from convexml.diagnosis.recession import RecessionDirection
from convexml.errors import InfeasibleError, Rows, UnboundedError
from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.notation import Symbols, console_safe
from convexml.problem import info_of

Names = Mapping[str, Any] | None

_MOST = 12
"""A message lists this many things at most. The error's attributes have them all."""
_LOSSES = {cp.exp, cp.logistic, cp.log_sum_exp}


def infeasible(problem: cp.Problem, conflict: Conflict, names: Names) -> InfeasibleError:
    """The error for a conflict."""
    symbols, rows, lines = Symbols(problem, names), Rows(), []
    for source, some in (groups := grouped(conflict.rows)).items():
        constraint = source.constraint
        user_rows = getattr(constraint, "user_rows", None)
        numbers = some if user_rows is None else user_rows[some].tolist()
        math = symbols.math(constraint).text
        rows.add(constraint.label or math, constraint, numbers)
        line = f"{constraint.label}:  {math}" if constraint.label else math
        if constraint.size > 1 and source.has_rows:
            line += f",  row{'s' * (len(some) > 1)} {_listed(_with_features(constraint, numbers))}"
        if source.variable is not None:
            line += f"  (declared with the variable {symbols.name(source.variable)})"
        lines.append(line + "  (or the objective is undefined)" * source.implied)
    if len(lines) > _MOST:
        lines[_MOST:] = [f"and {len(lines) - _MOST} more, which are in error.rows"]
    alone = len(conflict.rows) == 1
    evidence = "This can never hold:" if alone else "These cannot all hold together:"
    remedy = "Loosen or remove it." if alone else "Loosen or remove some of them."
    if conflict.minimal and not alone:
        remedy = "Remove any one of these rows, or loosen it enough, and this conflict ends."
    if all(source.is_own for source in groups):
        remedy = info_of(problem).infeasible or remedy
    message = "\n    ".join([f"No point meets the constraints. {evidence}", *lines]) + f"\n{remedy}"
    constraints = [source.constraint for source in groups]
    return InfeasibleError(console_safe(message), constraints, rows)


def undefined(problem: cp.Problem, duals: Mapping[int, Any], names: Names) -> InfeasibleError:
    """The error for constraints, with these multipliers, that leave the objective no domain."""
    symbols = Symbols(problem, names)
    parts = {key: dual if isinstance(dual, list) else [dual] for key, dual in duals.items()}
    used = [c for c in problem.constraints if any(map(np.any, parts[c.id]))]
    lines = [symbols.math(c).text for c in used[:_MOST]]
    headline = (
        "The objective is infinite at every point that meets the constraints: the argument of a "
        "logarithm or of a reciprocal cannot be positive, or a determinant is always zero."
    )
    remedy = "\nLoosen the constraints, or check the data for a rank or a capacity that is too low."
    return InfeasibleError(console_safe("\n    ".join([headline, *lines]) + remedy), used)


def _with_features(constraint: cp.Constraint, rows: list[int]) -> list[str]:
    """Row numbers, each with its feature's name where the row is about one coefficient."""
    for side in constraint.args:
        w = side.args[0] if type(side) in {*nodes.INDEXINGS, cp.abs} else side
        if isinstance(w, Coefficients) and w.features and side.size == constraint.size:
            feature = np.indices(w.shape)[0]
            picked = np.ravel(nodes.evaluate(side, {w.id: feature})).astype(int)
            return [f"{row} ({w.features[picked[row]]})" for row in rows]
    return [str(row) for row in rows]


def unbounded(
    problem: cp.Problem,
    moves: Mapping[int, Any],
    names: Names,
    found: RecessionDirection,
) -> UnboundedError:
    """The error for a direction, which is given by variable id."""
    symbols, info = Symbols(problem, names), info_of(problem)
    values = {v: np.array(moves.get(v.id, np.zeros(v.shape))) for v in problem.variables()}
    largest = max(np.abs(value).max(initial=0) for value in values.values()) or 1.0
    values = {v: x / largest for v, x in values.items()}
    steps = _listed([step for v, x in values.items() for step in _steps(symbols.name(v), v, x)])
    features = [name for v, x in values.items() for name in _features(v, x)]
    if found.kind == "descent":
        way = "rises" if isinstance(problem.objective, cp.Maximize) else "falls"
        cause = f"The problem is unbounded: the objective {way} for ever, and no constraint breaks."
        remedy = "Add a constraint or a squared penalty that stops this, or check the signs."
        # The info keeps its closed form only while the problem is the formulation's own.
        remedy = info.unbounded if info.unbounded and info.closed_form else remedy
    elif found.kind == "norm":
        cause = (
            "The optimum is never reached. In this direction the other terms pay exactly for the "
            "growth of a Euclidean norm, and the objective only nears its limit."
        )
        remedy = "Bound these variables, or give the norm a larger weight."
    elif found.kind == "curve" or not _LOSSES & set(problem.objective.expr.atoms()):
        cause = (
            "There is no optimum. From any point, a step in this direction lets the objective "
            "improve further, although ever more slowly."
        )
        remedy = "Bound these variables, or give them a cost."
    else:
        cause = _never_reached(problem, found, features)
        remedy = info.unbounded or (
            "Add a penalty on these variables, such as cp.sum_squares of them, or bound them."
        )
    message = f"{cause}\n    Direction: {steps}\n{remedy}"
    direction = {symbols.name(v): x for v, x in values.items()}
    return UnboundedError(console_safe(message), direction, features)


def _never_reached(
    problem: cp.Problem, found: RecessionDirection, features: list[str | int]
) -> str:
    rows = f"{found.rows:,} row{'s' * (found.rows > 1)}"
    named = [repr(f) if isinstance(f, str) else f"column {f}" for f in features]
    by = f" by {_listed(named)}" if named else ""
    if not {cp.logistic, cp.log_sum_exp} & set(problem.objective.expr.atoms()):
        return (
            f"The optimum is never reached. On {rows}, singled out{by or ' by this direction'}, "
            "an exponential falls towards 0 for ever, as it does where counts are all zero."
        )
    degree = {"complete": "complete ", "partial": "quasi-complete "}.get(found.kind, "")
    effect = "every row" if found.kind == "complete" else f"{rows}, and rises on none"
    return (
        f"There is no finite solution, because of {degree}separation{by}. As the coefficients "
        f"grow in this direction, the loss keeps falling on {effect}."
    )


def _features(variable: cp.Variable, move: np.ndarray) -> list[str | int]:
    if not isinstance(variable, Coefficients):
        return []
    used = np.flatnonzero(move.reshape(len(move), -1).any(axis=1)).tolist()
    return [variable.features[j] if variable.features else j for j in used]


def _steps(name: str, variable: cp.Variable, move: np.ndarray) -> list[str]:
    features, steps = getattr(variable, "features", None), []
    for place in np.argwhere(move).tolist():
        labels = [features[place[0]], *place[1:]] if features else place
        entry = f"{name}[{', '.join(map(str, labels))}]" if place else name
        steps.append(f"{entry} {move[tuple(place)]:+.3g}")
    return steps


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST:,} more" if len(items) > _MOST else ""
    return ", ".join(items[:_MOST]) + more
