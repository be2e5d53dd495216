"""Ask a solver for a point of a scaled program, and for a lower bound on its objective."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import psd_wrap
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from convexml.certificate.cone import ConeProgram
from convexml.certificate.scales import COLUMN_ROUNDING
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.integers.program import Program
from convexml.integers.scaling import ACCURACY, LARGE, NEAR, Scaled
from convexml.integers.trust import MAX_SIZE, resolves, tolerance
from convexml.solvers.auxiliary import briefly
from convexml.solvers.backends import Backend
from convexml.solvers.backends.adapter import BackendRun
from convexml.solvers.backends.options import BACKEND_OPTIONS, Call
from convexml.solvers.candidate import Candidate
from convexml.solvers.protocol import Task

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

    def across(self, scaled: Scaled, tol: float) -> float:
        """The bound on the whole box. Nearly dependent columns put the optimum far from y."""
        width = np.nan_to_num(scaled.width, posinf=0.0)
        return scaled.bound(self.bound - float(np.sum(self.slope * width)), tol)


@dataclass
class _Dims:
    """The sizes of the cones, as cvxpy's interface to Clarabel reads them."""

    zero: int
    nonneg: int
    soc: list[int]
    psd: list[int]
    exp: int
    pnd: list[list[float]]
    p3d: list[float] = field(default_factory=list)


def claim_on(scaled: Scaled, solver: Backend | None, task: Task, lazy: np.ndarray) -> NodeSolution:
    """The claim of an integer solver, or else Clarabel's about the relaxation."""

    def ask(cone: ConeProgram) -> NodeSolution:
        if solver is None:
            claim = of_relaxation(cone, task)
        else:
            claim = of_integers(solver, cone, scaled.integer, task)
        return replace(claim, resolved=claim.resolved and resolves(scaled, cone, solver, claim.y))

    return _sparing(scaled, ask, lazy)


def _sparing(
    scaled: Scaled, ask: Callable[[ConeProgram], NodeSolution], lazy: np.ndarray
) -> NodeSolution:
    """A claim about the program without the `lazy` rows, unless they turn out to matter."""
    if not len(scaled.cone.c):
        return NodeSolution(np.zeros(0), 0.0)
    iterations = 0
    while True:
        claim = ask(scaled.without(lazy))
        iterations += claim.iterations
        if claim.y is None:
            needed = lazy & (claim.bound < 0)
        else:
            needed = lazy & scaled.far & (scaled.cone.A @ claim.y > scaled.cone.b)
        if not needed.any():
            return replace(claim, iterations=iterations)
        lazy = lazy & ~(needed & scaled.far if (needed & scaled.far).any() else needed)


def of_relaxation(cone: ConeProgram, task: Task) -> NodeSolution:
    """Clarabel's claim about the program without its integer conditions."""
    cones, known = cone.cones, BACKEND_OPTIONS[cp.CLARABEL]
    powers = [list(alpha) for alpha in cones.power]
    dims = _Dims(cones.zero, cones.nonneg, list(cones.soc), list(cones.psd), cones.exp, powers)
    data = {"P": cone.P.tocsc(), "c": cone.c, "A": cone.A.tocsc(), "b": cone.b, "dims": dims}
    options = known.arguments(ACCURACY / 100, task.seconds_left, False, {})
    raw, _ = known.run(Call(SOLVER_MAP_CONIC[cp.CLARABEL], data, options, False, math.inf))
    y, multipliers, status = np.array(raw.x), np.array(raw.z), str(raw.status)
    if status == "PrimalInfeasible":
        # The multipliers refute only the points that are too small to make up their residual.
        refuted = -cone.b @ multipliers > MAX_SIZE * np.abs(cone.A.T @ multipliers).max(initial=0)
        return NodeSolution(None, math.inf, raw.iterations, resolved=bool(refuted))
    if "DualInfeasible" in status or not np.isfinite(y).all():
        return NodeSolution(None, -math.inf, raw.iterations)
    # Weak duality holds at any iterate, up to what the dual residual is worth at the optimum.
    residual = cone.P @ y + cone.A.T @ multipliers + cone.c
    bound = -y @ (cone.P @ y) / 2 - cone.b @ multipliers - np.abs(residual) @ (1 + 2 * np.abs(y))
    return NodeSolution(
        y, bound, raw.iterations, slope=np.abs(residual), resolved="Solved" in status
    )


def proved(scaled: Scaled, solve: SolveContinuous, task: Task) -> NodeSolution:
    """What our own certificate shows of the program without its integer conditions."""
    claim = _sparing(scaled, lambda cone: _certified(cone, solve, task), scaled.lazy)
    # The multipliers balance each cost to rounding only, and branching shrinks what that is worth.
    return replace(claim, slope=4 * COLUMN_ROUNDING * np.abs(scaled.cone.c) * scaled.integer)


def _certified(cone: ConeProgram, solve: SolveContinuous, task: Task) -> NodeSolution:
    y = cp.Variable(len(cone.c))
    problem = _problem(cone, y)
    try:
        found = solve(problem, Task(problem, None, min(task.tol, 1 / LARGE), task.deadline))
    except SolveError as error:
        bound = math.inf if isinstance(error, InfeasibleError) else -math.inf
        return NodeSolution(None, bound, unbounded=isinstance(error, UnboundedError))
    bound = found.certificate.lower if found.certificate.kind == "bound" else -math.inf
    return NodeSolution(found.values.get(y.id, np.zeros(y.size)), bound)


def below(scaled: Scaled, box: Program, value: float, task: Task) -> Program:
    """The box, narrowed along the columns of its big-M rows to what costs at most `value`."""
    cone, lo, hi = scaled.without(scaled.lazy), box.lo.copy(), box.hi.copy()
    room, columns = (value - scaled.base) / scaled.cost + 1, np.flatnonzero(scaled.kept)
    for k in np.unique(scaled.cone.A[scaled.big_m].indices):
        j = columns[k]
        for sign, side in ((1, lo), (-1, hi)):
            if abs(side[j] - scaled.centre[j]) < NEAR * scaled.unit[j]:
                continue
            # If f + t·y ≥ L everywhere, then f ≤ U needs t·y ≥ L − U.
            tilt = sign * max(1.0, abs(room) / NEAR)
            for t in (tilt, tilt / NEAR):
                tilted = replace(cone, c=cone.c + t * (np.arange(len(columns)) == k))
                claim = of_relaxation(tilted, task)
                if (
                    claim.resolved
                    and math.isfinite(claim.bound)
                    and resolves(scaled, tilted, None, claim.y)
                ):
                    end = scaled.centre[j] + scaled.unit[j] * ((claim.bound - room) / t - sign)
                    side[j] = (np.floor if sign == 1 else np.ceil)(end) if box.integer[j] else end
                    break
    return box.within(lo, hi)


def rough_optimum(scaled: Scaled, task: Task) -> np.ndarray | None:
    """The relaxation's optimum, sought in units that suit the offsets among its constants."""
    cone = scaled.cone
    # A row that the centre breaks shows an offset. One that it meets may be a far bound.
    sizes = np.abs(cone.b[~scaled.far])
    size = float(sizes.max(initial=1.0))
    cone = scaled.without(scaled.big_m | (scaled.far & (cone.b > NEAR * size)))
    weight = max(np.abs(cone.c).max(initial=0), size * cone.P.diagonal().max(initial=0)) or 1.0
    shrunk = replace(cone, P=cone.P * (size / weight), c=cone.c / weight, b=cone.b / size)
    y = of_relaxation(shrunk, task).y if size > NEAR and len(cone.c) else None
    return None if y is None else size * y


def of_integers(
    solver: Backend, cone: ConeProgram, integer: np.ndarray, task: Task
) -> NodeSolution:
    """An integer solver's claim about the program, lowered to what a second run finds."""
    began = time.perf_counter()
    first = _of_one_run(solver, cone, integer, task)
    if solver.options.second_run is None or first.stopped or first.bound == -math.inf:
        return first
    # A solver loses points beside one that misses a row by about its tolerance. In other units,
    # those are other points. The second run can only correct, so it need not finish.
    larger = replace(cone, A=_OTHER_UNITS * cone.A, b=_OTHER_UNITS * cone.b)
    again = briefly(task, 1 + 2 * (time.perf_counter() - began))
    options = {**solver.options.second_run, **task.options}
    with suppress(SolveError):
        second = _of_one_run(solver, larger, integer, replace(again, options=options))
        if second.y is not None and cone.value(second.y) < first.bound - ACCURACY * NEAR:
            return replace(second, stopped=second.stopped and bool(task.options))
    return first


def _of_one_run(
    solver: Backend, cone: ConeProgram, integer: np.ndarray, task: Task
) -> NodeSolution:
    entries = [(j,) for j in np.flatnonzero(integer).tolist()]
    y = cp.Variable(len(integer), integer=entries or False)
    attempt = BackendRun(solver, replace(task, problem=_problem(cone, y)), tolerance(cone))
    answer, bound = attempt.bounded()
    if answer.values is None:
        return NodeSolution(None, math.inf if answer.claim == "infeasible" else -math.inf)
    found = answer.values[y.id]
    value = cone.value(found)
    # A solver that reports no bound has been told to allow no gap.
    if bound is None or math.isnan(bound):
        bound = value if answer.claim == "solved" else -math.inf
    stopped = answer.claim != "solved" or value - bound > (1 + abs(value)) / NEAR
    return NodeSolution(found, bound, answer.iterations, stopped and bool(task.options))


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
            cost += cp.quad_form(y[curved], psd_wrap(cone.P[curved][:, curved].toarray() / 2))
    return cp.Problem(cp.Minimize(cost), constraints)
