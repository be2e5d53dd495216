"""What plain cvxpy and Clarabel find out about a base problem, before any disguise."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

from tests.sweep.bases import N
from tests.sweep.checks import TIGHT

REACH = 10.0
"""No entry of a point that is kept is larger. Disguises are idle within this distance."""

CONDITION = 100.0
"""A change in the rows moves the minimiser, and the value, by at most this multiple of it."""

PLAINLY = 0.02
"""How much worse, or how infeasible, a bad point is: 20 times what rounding may excuse."""


@dataclass
class Truth:
    """The status and the answer, and points that are not the answer, where there are any."""

    status: str
    value: float | None = None
    minimiser: np.ndarray | None = None
    worse: np.ndarray | None = None
    infeasible: np.ndarray | None = None


def truth_of(function, status, data, unknown):
    """The truth of a base, or None unless its minimiser is unique and well conditioned."""
    if status != "optimal":  # No point is optimal. The unbounded bases all admit the origin.
        return Truth(status, **{"worse" if status == "unbounded" else status: np.zeros(N)})
    rng, x = np.random.default_rng([*data, 1]), unknown()
    cost, constraints = function(np.random.default_rng(data), x)
    best = _minimiser(x, cost, constraints, **TIGHT)
    if best is None:
        return None
    value = float(cost.value)

    # Opposite tilts send a minimiser that is not unique to opposite ends of the optimal set.
    # A random change can miss the worst direction, so it may use only a fifth of the bound.
    step, tilt = 1e-3, rng.normal(size=N)
    for sign in (1, -1):
        y = unknown(shake=lambda shape: rng.uniform(-step, step, shape))
        shaken, rules = function(np.random.default_rng(data), y)
        moved = _minimiser(y, shaken + sign * step * tilt @ y.z, rules)
        if moved is None or np.abs(moved - best).max() > step * CONDITION / 5:
            return None
        if abs(shaken.value - value) > step * CONDITION / 5:
            return None

    # Zeros, bounds and planted entries are hundredths, which a barrier only comes close to.
    best = np.where(np.abs(best - best.round(2)) < 1e-8, best.round(2), best)
    truth = Truth(status, value if abs(value) > 1e-9 else 0.0, best)
    pull = 20 * cp.sum_squares(x.z - best - rng.normal(size=N) / 2)
    worse = _minimiser(x, cost + pull, constraints)
    if worse is not None and cost.value > value + PLAINLY * (1 + abs(value)):
        truth.worse = worse
        # With a slack, a value of x alone breaks no constraint.
        if constraints and all(v is x.z for rule in constraints for v in rule.variables()):
            truth.infeasible = _infeasible_twin(x, cost, constraints, truth)
    return truth


def _minimiser(x, cost, constraints, **settings):
    problem = cp.Problem(cp.Minimize(cost), constraints)
    try:
        with warnings.catch_warnings(action="ignore"):
            problem.solve(cp.CLARABEL, **settings)
    except cp.SolverError:
        return None
    solved = problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return x.z.value if solved and np.abs(x.z.value).max() <= REACH / 2 else None


def _infeasible_twin(x, cost, constraints, truth):
    """A point of the optimal value, on the way from one that is too good to the worse one."""
    better = _minimiser(x, cost + cp.sum_squares(x.z - truth.minimiser), [])
    if better is None or cost.value > truth.value - PLAINLY:
        return None

    def excess(t):
        x.z.value = better + t * (truth.worse - better)
        return cost.value - truth.value

    excess(brentq(excess, 0, 1))
    return x.z.value if max(np.max(rule.violation()) for rule in constraints) > PLAINLY else None
