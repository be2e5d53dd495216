"""The convex problem that a geometric program is, for the verbs that show its mathematics."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from convexml import diagnosis
from convexml.notation import Symbols
from convexml.structure.restatement import restate


def log_transform(problem: cp.Problem, names: Mapping[str, Any] | None) -> cp.Problem:
    """The problem in the logarithms of its variables, with their values and its multipliers."""
    way = restate(problem, diagnosis.check_problem(problem, names, gp=True), gp=True)
    logs = way.apply({v.id: v.value for v in problem.variables() if v.value is not None})
    (reduction, inverse), symbols = way.steps[0], Symbols(problem, names)
    called = {reduction.var_id_map[v.id][0]: symbols.name(v) for v in problem.variables()}
    for variable in way.problem.variables():
        variable.save_value(logs.get(variable.id))
        if variable.id in called:
            variable._name = f"log_{called[variable.id]}"
    stated = {c.id: c for c in way.problem.constraints}
    for constraint in problem.constraints:
        if constraint.dual_value is not None:
            stated[inverse.cons_id_map[constraint.id]].save_dual_value(constraint.dual_value)
    return way.problem
