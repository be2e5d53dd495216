"""Fix a problem's integers, which leaves constraints to check and a continuous problem."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate.misreading import term_sizes
from convexml.expressions import nodes
from convexml.functions.base import relative
from convexml.integers.program import ROUNDING
from convexml.solvers.backends.rewrite import remaining, twin
from convexml.structure.reader.cones import CONES, add_cone
from convexml.structure.reader.linear import AffineReader
from convexml.structure.symbolic import Builder

Values = Mapping[int, np.ndarray]


def entries(variable: cp.Variable, *kinds: str) -> np.ndarray:
    """Which entries of a variable are "boolean" or "integer", by default either."""
    found = np.zeros(variable.shape, bool)
    for kind in kinds or ("boolean", "integer"):
        if variable.attributes[kind]:
            index = variable._discrete_numpy_index(getattr(variable, f"{kind}_idx"))
            np.atleast_1d(found)[index] = True
    return found


def rounded(problem: cp.Problem, values: Values) -> dict[int, np.ndarray]:
    """The values, with each entry that must be an integer at the nearest that it may be."""
    found = dict(values)
    for v in problem.variables():
        if v.id in values:
            x = np.where(entries(v, "boolean"), np.clip(np.real(values[v.id]), 0, 1), values[v.id])
            found[v.id] = np.where(entries(v), np.round(x) + 0.0, x)
    return found


def fix_integers(problem: cp.Problem, values: Values) -> tuple[cp.Problem, float]:
    """The problem in its other variables, at the rounded integers of `values`.

    Also gives the worst relative violation, beyond rounding, of a constraint on integers alone.
    """
    whole = {v.id for v in problem.variables() if entries(v).all()}
    stand_ins: dict[int, Any] = {key: values[key] for key in whole}
    equations, checks = [], _with_domains(problem)
    for v in problem.variables():
        if v.id in whole:
            checks += v.domain + ([v == v.T] if v.ndim == 2 and v.is_symmetric() else [])
        elif (mask := entries(v)).any():
            relaxed = twin(v, boolean=False, integer=False)
            # As constants, the integers cannot leak through a tolerance into a big-M.
            stand_ins[v.id] = cp.multiply(1.0 - mask, relaxed) + np.where(mask, values[v.id], 0)
            equations.append(relaxed[mask] == values[v.id][mask])
    checks = [c for c in checks if all(v.id in whole for v in c.variables())]
    broken = max((_broken(c, values) for c in checks), default=0.0)
    rest = remaining(problem, stand_ins)
    return cp.Problem(rest.objective, rest.constraints + equations), broken


def holds(problem: cp.Problem, values: Values) -> bool:
    """Whether the values meet every constraint and domain, to the rounding of its own terms."""
    # A solver uses up any allowance that its rows were given, so this one must be smaller.
    return not any(_broken(c, values, ROUNDING / 8) for c in _with_domains(problem))


def _with_domains(problem: cp.Problem) -> list[cp.Constraint]:
    sides = [arg for part in [problem.objective, *problem.constraints] for arg in part.args]
    return [*problem.constraints, *(c for side in sides for c in side.domain)]


def _broken(constraint: cp.Constraint, values: Values, rounding: float = ROUNDING) -> float:
    """The worst violation of a row, over that row's own terms, or 0 if it may be their rounding."""
    # A big-M that its switch cancels exactly leaves no rounding.
    sizes = [term_sizes(arg, values, 2 / rounding) for arg in constraint.args]
    if type(constraint) in nodes.SIDES:
        excess, size = nodes.excess(constraint, values, {})[0], sum(sizes)
    else:
        sides = [cp.Constant(nodes.evaluate(arg, values)) for arg in constraint.args]
        size = max(map(np.max, sizes))
        excess = np.array(_outside(constraint.copy(sides), rounding * size))
    excess, size = np.broadcast_arrays(excess, size)
    bad = ~(excess <= rounding * size)
    return max(map(relative, excess[bad], size[bad], strict=True), default=0.0)


def _outside(cone: cp.Constraint, roundoff: float) -> float:
    """How far constants lie outside a cone, if further than `roundoff`."""
    if type(cone) not in CONES:
        return float(np.max(cone.violation()))
    add_cone(AffineReader([]), builder := Builder(0), cone, cone)
    f, r = builder.terms[0].function, builder.terms[0].affine.offset
    beyond = f.violation(r, np.ones(len(r)), np.full(len(r), roundoff))
    return beyond and beyond + roundoff
