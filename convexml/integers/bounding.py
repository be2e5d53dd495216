"""Find a point and a lower bound for a scaled node, and decide whether that bound counts."""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from convexml.certificate.scales import COLUMN_ROUNDING
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.integers.program import ROUNDING, Program, Rows
from convexml.integers.scaling import ACCURACY, LARGE, NEAR, Scaled
from convexml.solvers.auxiliary import briefly
from convexml.solvers.backends.adapter import Backend, BackendRun
from convexml.solvers.backends.lowered import solve_program
from convexml.solvers.candidate import Candidate
from convexml.solvers.cone_program import ConeProgram
from convexml.solvers.protocol import Task

MAX_SIZE = 1e-7 / ROUNDING
"""About 3e7. The solvers' linear programs hold to 1e-7, which is the rounding of such a number."""

_OTHER_UNITS = 2.0**10
"""Three digits move a row well clear of a tolerance, and a power of two rounds nothing."""

SolveContinuous = Callable[[cp.Problem, Task], Candidate]
"""Gives a certified answer to a problem that has no integers, or raises `SolveError`."""


@dataclass
class NodeSolution:
    """A solver's point, if it has one, and its bound, which is +∞ if it says that there is none.

    It has `stopped` if the user's options made it leave a gap. The bound of a relaxation holds
    for points near y, and falls by at most `slope` for each step along a column. Only the
    point is of use if the solver has not `resolved` the program.
    """

    y: np.ndarray | None
    bound: float
    iterations: int = 0
    stopped: bool = False
    slope: np.ndarray | float = 0.0
    resolved: bool = True
    unbounded: bool = False

    def over_box(self, scaled: Scaled, tol: float) -> float:
        """The bound on the whole box. Nearly dependent columns put the optimum far from y."""
        width = np.nan_to_num(scaled.width, posinf=0.0)
        return scaled.bound(self.bound - float(np.sum(self.slope * width)), tol)


def resolves(
    scaled: Scaled, cone: ConeProgram, solver: Backend | None, y: np.ndarray | None = None
) -> bool:
    """Whether a solver's tolerances tell apart what matters in `cone`, a relaxation of `scaled`.

    No constant and no entry of the solver's point y may exceed `MAX_SIZE`. A coefficient below
    1/`MAX_SIZE` of its row's largest, or a cost below `ACCURACY` of the largest, may be taken for
    zero. So over its variable's range it may come to no more than `NEAR` times that threshold,
    which is what an ordinary variable would make of it. A brittle solver may meet no such
    coefficient, and no cost below 1/`MAX_SIZE` of the largest. No `solver` stands for Clarabel.
    """
    sizes = np.abs(np.r_[cone.b, [] if y is None else y])
    if not sizes.max(initial=0) <= MAX_SIZE:
        return False
    extent = np.where(np.isfinite(scaled.width), scaled.width, MAX_SIZE)
    rows = Rows(abs(cone.A), cone.b)
    faint = rows.largest(rows.A.data)[rows.row] / MAX_SIZE
    if ((rows.A.data < faint) & (rows.A.data * extent[rows.column] > NEAR * faint)).any():
        return False
    costs = np.maximum(np.abs(cone.c), cone.P.diagonal())
    if solver is not None and solver.options.brittle:
        cheap = MAX_SIZE * costs[costs > 0] < costs.max(initial=0)
        return not (cheap.any() or (rows.A.data < faint).any())
    # The objective has no slack in which to lose a term: it must stay below the gap's tolerance.
    lost = costs < ACCURACY / 2 * costs.max(initial=0)
    return bool(costs[lost] @ extent[lost] <= NEAR * ACCURACY)


def by_solver(scaled: Scaled, solver: Backend | None, task: Task, lazy: np.ndarray) -> NodeSolution:
    """What an integer solver says of the node, or else Clarabel of its relaxation."""

    def solve(cone: ConeProgram) -> NodeSolution:
        if solver is None:
            found = of_relaxation(cone, task)
        else:
            found = of_integers(solver, cone, scaled.integer, task)
        return replace(found, resolved=found.resolved and resolves(scaled, cone, solver, found.y))

    return _lazily(scaled, solve, lazy)


def by_certificate(scaled: Scaled, solve_continuous: SolveContinuous, task: Task) -> NodeSolution:
    """What our own certificate shows of the node's relaxation."""
    tol = min(task.tol, 1 / LARGE)
    # The multipliers balance each cost to rounding only, and branching shrinks what that is worth.
    slope = 4 * COLUMN_ROUNDING * np.abs(scaled.cone.c) * scaled.integer

    def solve(cone: ConeProgram) -> NodeSolution:
        problem = _problem(cone, y := cp.Variable(len(cone.c)))
        try:
            found = solve_continuous(problem, Task(problem, None, tol, task.deadline))
        except SolveError as error:
            bound = math.inf if isinstance(error, InfeasibleError) else -math.inf
            return NodeSolution(None, bound, unbounded=isinstance(error, UnboundedError))
        bound = found.certificate.lower if found.certificate.kind == "bound" else -math.inf
        return NodeSolution(found.values.get(y.id, np.zeros(y.size)), bound, slope=slope)

    return _lazily(scaled, solve, scaled.lazy)


def _lazily(scaled: Scaled, solve: Callable[..., NodeSolution], lazy: np.ndarray) -> NodeSolution:
    """Solve without the `lazy` rows, and add those that turn out to matter."""
    if not len(scaled.cone.c):
        return NodeSolution(np.zeros(0), 0.0)
    iterations = 0
    while True:
        found = solve(scaled.without(lazy))
        iterations += found.iterations
        if found.y is None:
            needed = lazy & (found.bound < 0)
        else:
            needed = lazy & scaled.far & (scaled.cone.A @ found.y > scaled.cone.b)
        if not needed.any():
            return replace(found, iterations=iterations)
        lazy = lazy & ~(needed & scaled.far if (needed & scaled.far).any() else needed)


def of_relaxation(cone: ConeProgram, task: Task) -> NodeSolution:
    """What Clarabel says of the program without its integer conditions."""
    raw = solve_program(cp.CLARABEL, cone, ACCURACY / 100, replace(task, options={}, verbose=False))
    y, multipliers, status = raw.x, raw.y, raw.status
    if status == "PrimalInfeasible":
        # The multipliers refute only the points that are too small to make up their residual.
        refuted = -cone.b @ multipliers > MAX_SIZE * np.abs(cone.A.T @ multipliers).max(initial=0)
        return NodeSolution(None, math.inf, raw.iterations, resolved=bool(refuted))
    if "DualInfeasible" in status or not np.isfinite(y).all():
        return NodeSolution(None, -math.inf, raw.iterations)
    # Weak duality holds at any iterate, up to what the dual residual is worth at the optimum.
    residual = np.abs(cone.P @ y + cone.A.T @ multipliers + cone.c)
    bound = -y @ (cone.P @ y) / 2 - cone.b @ multipliers - residual @ (1 + 2 * np.abs(y))
    return NodeSolution(y, bound, raw.iterations, slope=residual, resolved="Solved" in status)


def tightened(scaled: Scaled, box: Program, cutoff: float, task: Task) -> Program:
    """The box, narrowed along the columns of its big-M rows to what costs at most `cutoff`."""
    cone, lo, hi = scaled.without(scaled.lazy), box.lo.copy(), box.hi.copy()
    upper, columns = (cutoff - scaled.base) / scaled.cost + 1, np.flatnonzero(scaled.kept)
    in_big_m = columns[np.unique(scaled.cone.A[scaled.big_m].indices)]
    for j, (sign, side) in itertools.product(in_big_m, [(1, lo), (-1, hi)]):
        if abs(side[j] - scaled.centre[j]) < NEAR * scaled.unit[j]:
            continue
        # If f + t·y ≥ L everywhere, then f ≤ U needs t·y ≥ L − U.
        tilt = sign * max(1.0, abs(upper) / NEAR)
        for t in (tilt, tilt / NEAR):
            found = of_relaxation(tilted := replace(cone, c=cone.c + t * (columns == j)), task)
            usable = found.resolved and math.isfinite(found.bound)
            if usable and resolves(scaled, tilted, None, found.y):
                end = scaled.centre[j] + scaled.unit[j] * ((found.bound - upper) / t - sign)
                side[j] = (np.floor if sign == 1 else np.ceil)(end) if box.integer[j] else end
                break
    return box.within(lo, hi)


def of_integers(
    solver: Backend, cone: ConeProgram, integer: np.ndarray, task: Task
) -> NodeSolution:
    """What an integer solver says of the program, lowered to what a second run finds."""
    began = time.perf_counter()
    first = _one_run(solver, cone, integer, task)
    if solver.options.second_run is None or first.stopped or first.bound == -math.inf:
        return first
    # A solver loses points beside one that misses a row by about its tolerance. In other units,
    # those are other points. The second run can only correct, so it need not finish.
    larger = replace(cone, A=_OTHER_UNITS * cone.A, b=_OTHER_UNITS * cone.b)
    again = briefly(task, 1 + 2 * (time.perf_counter() - began))
    options = {**solver.options.second_run, **task.options}
    with suppress(SolveError):
        second = _one_run(solver, larger, integer, replace(again, options=options))
        if second.y is not None and cone.value(second.y) < first.bound - ACCURACY * NEAR:
            return replace(second, stopped=second.stopped and bool(task.options))
    return first


def _one_run(solver: Backend, cone: ConeProgram, integer: np.ndarray, task: Task) -> NodeSolution:
    entries = [(j,) for j in np.flatnonzero(integer).tolist()]
    y = cp.Variable(len(integer), integer=entries or False)
    # With a tolerance below the rounding of the constants, it would refute feasible points.
    accuracy = max(ACCURACY, ROUNDING * min(np.abs(cone.b).max(initial=0), MAX_SIZE))
    run = BackendRun(solver, replace(task, problem=_problem(cone, y)), accuracy)
    answer = run.answer()
    if answer.values is None:
        return NodeSolution(None, math.inf if answer.claim == "infeasible" else -math.inf)
    value, bound = cone.value(answer.values[y.id]), run.bound
    # A solver that reports no bound has been told to allow no gap.
    if math.isnan(bound):
        bound = value if answer.claim == "solved" else -math.inf
    has_gap = answer.claim != "solved" or value - bound > (1 + abs(value)) / NEAR
    stopped = has_gap and bool(task.options)
    return NodeSolution(answer.values[y.id], bound, answer.iterations, stopped)


def _problem(cone: ConeProgram, y: cp.Variable) -> cp.Problem:
    """The program in cvxpy's terms."""
    cones, start = cone.cones, 0

    def take(count: int) -> cp.Expression:
        nonlocal start
        rows, start = slice(start, start + count), start + count
        return cone.b[rows] - cone.A[rows] @ y

    constraints: list[cp.Constraint] = [take(cones.zero) == 0] if cones.zero else []
    constraints += [take(cones.nonneg) >= 0] if cones.nonneg else []
    constraints += [cp.SOC(s[0], s[1:]) for s in map(take, cones.soc)]
    for side in cones.psd:
        # The upper triangle by columns is the lower one by rows.
        i, j = np.tril_indices(side)
        place = np.zeros((side, side), int)
        place[i, j] = place[j, i] = np.arange(len(i))
        constraints.append(cp.multiply(take(len(i)), np.where(i == j, 1, 0.5**0.5))[place] >> 0)
    if cones.exp:
        s = take(3 * cones.exp)
        constraints.append(cp.ExpCone(s[0::3], s[1::3], s[2::3]))
    for alpha in cones.power:
        s = take(len(alpha) + 1)
        constraints.append(cp.PowConeND(s[:-1], s[-1], np.array(alpha)))
    cost = cone.c @ y
    if cone.P.count_nonzero():
        curved = np.flatnonzero(diagonal := cone.P.diagonal())
        if cone.P.count_nonzero() == len(curved):
            # As a cone, ‖e‖² ≤ t adds t to 1, which loses digits unless t is moderate.
            weight = diagonal[curved].mean()
            e = cp.multiply(np.sqrt(diagonal[curved] / weight), y[curved])
            cost += weight / 2 * cp.sum_squares(e)
        else:
            cost += cp.quad_form(y[curved], cp.psd_wrap(cone.P[curved][:, curved].toarray() / 2))
    return cp.Problem(cp.Minimize(cost), constraints)
