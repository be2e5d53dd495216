"""The certificate of given values, for a problem outside the Structure."""

import math
from collections.abc import Mapping
from contextlib import suppress

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.errors import SolveError
from convexml.inputs.tables import dense
from convexml.solvers.backends.adapter import BackendRun, best_attempt, in_order_for
from convexml.solvers.backends.quiet import quietly
from convexml.solvers.backends.rewrite import remaining
from convexml.solvers.protocol import Answer, Task


def certify_values(
    problem: cp.Problem, values: Mapping[int, np.ndarray], tol: float = 1e-6
) -> Certificate:
    """Measure values, given by variable id, against the constraints and a certified solve.

    Variables that are left out take the best values that the given ones allow.

    >>> x = cp.Variable()
    >>> problem = cp.Problem(cp.Maximize(cp.log(x) - x))
    >>> certify_values(problem, {x.id: 1.0}).ok, certify_values(problem, {x.id: 1.1}).ok
    (True, False)
    """
    given = {v.id: shaped(v, values[v.id]) for v in problem.variables() if v.id in values}
    run, best = _certified_solve(problem, tol)
    finite = all(np.isfinite(value).all() for value in given.values())
    if run.x is None or not finite:
        return Certificate(math.inf, 0.0, math.inf, tol, "residuals")
    assert best.values is not None and best.certificate is not None
    # Where the given values are infeasible by a hair, only the optimum can fill in the others.
    candidates = [best.values | given]
    if 0 < len(given) < len(best.values):
        with suppress(SolveError, ValueError):
            with quietly():
                rest = remaining(problem, given)
            filled, answer = _certified_solve(rest, tol)
            if filled.x is not None and answer.values:
                candidates.append(best.values | answer.values | given)
    with quietly():
        figures = [run.compiled.measure(candidate, run.x) for candidate in candidates]
    violation, gap = min(figures, key=lambda pair: (max(pair[0], tol), pair[1]))
    return Certificate(violation, best.certificate.dual, gap, tol, "residuals")


def shaped(variable: cp.Variable, value: np.ndarray) -> np.ndarray:
    """A user's value for a variable, in the variable's shape."""
    array = dense(value)
    if np.squeeze(array).shape != tuple(n for n in variable.shape if n != 1):
        raise ValueError(
            f"{variable.name()} has the shape {variable.shape}, but its value has {array.shape}."
        )
    return array.reshape(variable.shape).astype(complex if variable.is_complex() else float)


def _certified_solve(problem: cp.Problem, tol: float) -> tuple[BackendRun, Answer]:
    """The first answer, or proof that there is none, whose certificate holds."""
    reasons = []
    for solver in in_order_for(problem):
        try:
            run, answer = best_attempt(solver, Task(problem, tol=tol))
        except SolveError as error:
            reasons.append(str(error))
            continue
        if answer.certificate:
            return run, answer
        reasons.append(f"{solver.name}: {answer.claim}, but not certified")
    raise SolveError("\n  ".join(["No solver found an optimum to compare with.", *reasons]))
