"""Checks of an answer to a disguised problem against the truth of its base, in the base's units."""

import cvxpy as cp
import numpy as np

from tests.sweep.checks import ACCURACY, BLUR, TOL, require
from tests.sweep.truth import CONDITION, REACH

KNOWN = 1e-8
"""The relative error of a base's optimal value: ten times the gap that Clarabel may leave."""


def confirms(case, statement, outcome):
    """True, if a Result, "infeasible" or "unbounded" is right. Otherwise raises `WrongError`."""
    truth, x = case.truth, statement.x
    status = outcome if isinstance(outcome, str) else outcome.status
    require(status == truth.status, f"called {status}, but is {truth.status}")
    if status != "optimal":
        return True

    error = np.abs((outcome[x.z] - x.offset) / x.unit - truth.minimiser).max()
    allowed = ACCURACY + CONDITION * case.rounding
    require(error <= allowed, f"x is off by {error:.1g}, of {allowed:.1g} allowed")
    if statement.neighbour:
        found, best = (outcome[part] for part in statement.neighbour)
        require(abs(found / best - 1) <= ACCURACY, f"the neighbour is {found:.9g}, not {best:.9g}")

    for rule in statement.base_constraints:
        excess = outcome[rule.expr]
        excess = np.abs(excess) if isinstance(rule, cp.constraints.Equality) else excess
        # A row's terms add up to about REACH, unless its slack is as large as an outlier.
        size = REACH + sum(np.abs(outcome[v]) for v in rule.variables() if v is not x.z)
        broken = np.max(excess - TOL * size - case.rounding)
        require(broken <= 0, f"breaks a constraint by {np.max(excess):.1g}")

    optimum, noise = _optimum(case, statement)
    # An optimum of zero has no size, so the base's unit of cost stands in.
    allowed = TOL * (abs(optimum) + abs(statement.scale)) + noise
    for value in (outcome.value, outcome[statement.cost] * statement.scale):
        require(abs(value - optimum) <= allowed, f"the value is {value:.9g}, not {optimum:.9g}")
    return True


def missed_bracket(case, statement, certificate):
    """What is wrong with the certificate's bracket around the optimum, if anything."""
    if case.truth.value is None:
        return None
    optimum, noise = _optimum(case, statement)
    lower, upper = getattr(certificate, "lower", -np.inf), getattr(certificate, "upper", np.inf)
    if lower - noise <= optimum <= upper + noise:
        return None
    return f"[{lower:.15g}, {upper:.15g}] misses {optimum:.15g} ± {noise:.1g}"


def _optimum(case, statement):
    """The disguised optimal value, and how far rounding and the truth's own error can move it."""
    value, constants = case.truth.value, np.abs(statement.added).sum()
    noise = KNOWN * (1 + abs(value)) * bool(value) + CONDITION * case.rounding + BLUR * constants
    return statement.scale * (value + sum(statement.added)), abs(statement.scale) * noise
