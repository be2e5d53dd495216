"""Branch and bound around an integer solver, in which only a verified point counts."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from contextlib import suppress
from copy import copy
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from convexml.certificate import Certificate
from convexml.certificate.cone import relative
from convexml.certificate.misreading import term_sizes
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.integers.bounding import (
    Claim,
    SolveContinuous,
    of_integers,
    of_relaxation,
    proved,
    rough_optimum,
)
from convexml.integers.branching import most_at_fault, split
from convexml.integers.fixing import Fixed, Values, rounded
from convexml.integers.offsets import unresolved, without_offsets
from convexml.integers.program import ROUNDING, Program
from convexml.integers.scaling import (
    ACCURACY,
    LARGE,
    NEAR,
    Scaled,
    natural_units,
    spread,
    steps_costing,
)
from convexml.judging import Verdict, objective_at
from convexml.solvers.outside import OutsideSolver
from convexml.solvers.outside.adapter import compiled_for
from convexml.solvers.protocol import Task

_MOST_NODES = 50_000
"""With no time limit, this ends a search among unbounded integers, which need have no end."""

_PROOF = 10
"""A certified relaxation takes about as long as this many of Clarabel's."""


class Search:
    """The best verified point of a minimisation, and the bounds that solvers give on it.

    Attributes:
        best: the best point whose integers are exact and whose other variables are certified.
        lower: the bound on the optimum from the last `run`.
    """

    def __init__(self, problem: cp.Problem, task: Task, solve_continuous: SolveContinuous) -> None:
        self.problem, self.task, self._solve = problem, task, solve_continuous
        interface = copy(SOLVER_MAP_CONIC[cp.CLARABEL])
        interface.MIP_CAPABLE = True
        self._compiled = compiled = compiled_for(problem, interface)
        boolean, integer = compiled.integers()
        A = compiled.cone.A.copy()
        A.eliminate_zeros()
        box = np.where(boolean, 0, -np.inf), np.where(boolean, 1, np.inf)
        stated = Program(replace(compiled.cone, A=A), compiled.offset, boolean | integer, *box)
        self._root, self._lift = without_offsets(stated)
        self._rows = self._root.inequalities()
        self.best: Verdict | None = None
        self.lower, self.iterations, self._began = -math.inf, 0, time.perf_counter()
        self._best_x: np.ndarray | None = None
        self._verified: dict[bytes, float] = {}
        # The error in the best value, the least cost of a step, and the costs at the best point.
        self._noise, self._cost, self._spent = 0.0, 1.0, 0.0
        self._centre = np.zeros(len(self._root.lo))
        if (tight := self._root.propagated(self._rows)) is not None:
            self._root = self._root.without_idle(tight)
            self._centre = np.clip(self._centre, tight.lo, tight.hi)
        self._doubtful = unresolved(self._root)
        self._unit = natural_units(self._root, self._centre)
        self._recentre()

    def completed(self, values: Values) -> Verdict | None:
        """The certified best point that has these integers, or None if no point has them."""
        values = rounded(self.problem, values)
        fixed = Fixed.at(self.problem, values)
        if fixed.broken:
            return None
        found = Verdict({}, {}, 0.0, Certificate(0.0, 0.0, 0.0, self.task.tol))
        if fixed.rest.variables():
            # A solver that stops at the time limit has left no time to verify its point.
            now = time.perf_counter()
            deadline = max(self.task.deadline, now + 1 + (now - self._began) / 2)
            try:
                found = self._solve(fixed.rest, Task(fixed.rest, None, self.task.tol, deadline))
            except InfeasibleError:
                return None
        values = rounded(self.problem, values | found.values)
        value = objective_at(self.problem, values)
        return Verdict(values, {}, value, found.certificate) if math.isfinite(value) else None

    def offer(self, verdict: Verdict, x: np.ndarray | None = None) -> None:
        """Keep a verified point if it is the best so far."""
        if self.best is None or verdict.value < self.best.value:
            self.best, self._best_x = verdict, x
            self._noise = ROUNDING * float(term_sizes(self.problem.objective.expr, verdict.values))
            if math.isfinite(verdict.certificate.lower):
                self._noise += abs(verdict.value - verdict.certificate.lower)

    def gap(self, value: float, bound: float) -> float:
        """How far a value lies above a bound, beyond rounding, against the problem's least cost.

        A constant or one large cost inflates the value, so the value may only make that scale
        smaller. But no solver resolves less than `ACCURACY` of the costs that it adds up.
        """
        assert self.best is not None
        size, share = abs(self.best.value), min(1.0, ACCURACY / self.task.tol)
        scale = min(size, max(self._cost, share * self._spent))
        if size <= 2 * self._noise:
            scale = max(scale, share * self._cost)  # Zero has no relative gap.
        return relative(max(value - bound - self._noise, 0.0), scale)

    def run(self, solver: OutsideSolver | None, task: Task) -> None:
        """Close the gap with an integer solver, or else with continuous relaxations alone."""
        self.lower, closed, order = -math.inf, math.inf, itertools.count(0, -1)
        # Depth first until there is a point, and from then on the least bound first.
        nodes, visits = [(-math.inf, next(order), self._root)], 0
        while nodes and task.seconds_left > 0:
            visits += _PROOF if self._doubtful else 1
            if visits > _MOST_NODES and math.isinf(task.deadline):
                break
            diving = self.best is None
            bound, _, node = nodes.pop() if diving else heapq.heappop(nodes)
            children: list[Program] = []
            if not self._closes(bound):
                found, children = self._visit(node, solver, task)
                bound = max(bound, found)
            if not children:
                closed = min(closed, bound)
            if diving:
                nodes += [(bound, next(order), child) for child in children]
                if self.best is not None:
                    heapq.heapify(nodes)
            else:
                for child in children:
                    heapq.heappush(nodes, (bound, next(order), child))
        self.lower = min([closed, *(node[0] for node in nodes)])

    def propose(self, solver: OutsideSolver, task: Task) -> Values | None:
        """The point of a solver whose bound is not wanted."""
        box = self._root.propagated(self._rows)
        x = None if box is None else self._guess(box, solver, task)
        return None if x is None else self._compiled.values(self._lift @ x)

    def _guess(self, box: Program, solver: OutsideSolver, task: Task) -> np.ndarray | None:
        """A solver's point, sought first near the centre if that makes big-Ms small."""
        scaled, near, x = Scaled.of(box, self._centre, self._unit), None, None
        if scaled.big_m.any():
            radius = np.where(box.integer & (box.hi - box.lo <= 1), np.inf, NEAR * self._unit)
            near = box.within(scaled.centre - radius, scaled.centre + radius).propagated(self._rows)
        for tried in [Scaled.of(near, self._centre, self._unit), scaled] if near else [scaled]:
            y = self._claim(tried, solver, task, tried.far).y
            if y is not None and self._verify(x := tried.point(y)) < math.inf:
                break
        return x

    def _closes(self, bound: float) -> bool:
        return self.best is not None and self.gap(self.best.value, bound) <= self.task.tol

    def _box(self, node: Program) -> Program | None:
        """The part of a node that may hold a point about as good as the best."""
        if self.best is None:
            return node.propagated(self._rows)
        # The quadratic part is never negative. The margin leaves the box an interior.
        margin = min(abs(self.best.value), self._cost) + self._cost / LARGE + 2 * self._noise
        cutoff = self.best.value - node.offset + margin
        return node.propagated(self._rows.plus(node.cone.c, cutoff))

    def _visit(
        self, node: Program, solver: OutsideSolver | None, task: Task
    ) -> tuple[float, list[Program]]:
        """A bound on a node, and its parts if that does not settle it."""
        box = self._box(node)
        if box is not None and self._doubtful and unresolved(box):
            return self._visit_with_proof(box, solver if node is self._root else None, task)
        if box is not None and node is self._root:
            box = self._box(self._defused(box, solver, task))
        if box is None:
            return self._credible(math.inf, node), []
        scaled = Scaled.of(box, self._centre, self._unit)
        if not box.free.any() and solver is None:
            return self._verify(scaled.centre), []
        spared = scaled.big_m | scaled.far
        if solver is not None and node is not self._root and self.best is not None:
            # Most parts of a node that was almost settled need no more than their relaxation.
            bound = _across(scaled, self._claim(scaled, None, task, spared), task.tol)
            if self._closes(bound) and not self._contradicts(bound, node):
                return bound, []
        claim = self._claim(scaled, solver, task, spared)
        bound = _across(scaled, claim, task.tol)
        if claim.y is None:
            if claim.bound < 0 and solver is None and np.isfinite(box.hi - box.lo)[box.free].all():
                return self._visit_with_proof(box, None, task)
            if claim.bound < 0:
                raise SolveError("it says that the objective is unbounded, unconfirmed")
            return self._credible(bound, node), []
        x, before = scaled.point(claim.y), self.best
        if solver is not None or (np.abs(x - np.round(x))[box.free] < 1 / NEAR).all():
            value = self._verify(x)
            if self.best is not before:
                y, cone = np.abs(claim.y), scaled.cone
                self._spent = scaled.cost * float(np.abs(cone.c) @ y + cone.P.diagonal() @ y**2)
                if self._refined(x):
                    return -math.inf, [node]
            if not box.free.any():
                return value, []
        if self._closes(self._credible(bound, node)) or claim.stopped:
            return bound, []
        if self._closes(scaled.bound(claim.bound, task.tol)):
            return self._visit_with_proof(box, None, task)
        return bound, split(box, x, most_at_fault(box, self._rows, self._unit, x))

    def _visit_with_proof(
        self, box: Program, solver: OutsideSolver | None, task: Task
    ) -> tuple[float, list[Program]]:
        """The same, where no solver's word counts: one may give a point, but never the bound."""
        if solver is not None:
            with suppress(SolveError):
                self._guess(box, solver, task)
        scaled = Scaled.of(box, self._centre, self._unit)
        if not box.free.any():
            return self._verify(scaled.centre), []
        claim = proved(scaled.without(scaled.big_m | scaled.far), self._solve, task)
        if (bound := scaled.bound(claim.bound, task.tol)) == math.inf:
            return self._credible(bound, box), []
        x = scaled.centre if claim.y is None else scaled.point(claim.y)
        if (np.abs(x - np.round(x))[box.free] < 1 / NEAR).all():
            self._verify(x)
        if self._closes(self._credible(bound, box)):
            return bound, []
        return bound, split(box, x, most_at_fault(box, self._rows, self._unit, x))

    def _credible(self, bound: float, node: Program) -> float:
        if self._contradicts(bound, node):
            raise SolveError("a verified point contradicts its bound")
        return bound

    def _contradicts(self, bound: float, node: Program) -> bool:
        """Whether the best point lies in a node, and below this bound on it."""
        if self.best is None or (x := self._best_x) is None:
            return False
        inside = ((node.lo <= x) & (x <= node.hi))[node.integer].all()
        return bool(inside) and self.gap(bound, self.best.value) > self.task.tol

    def _claim(
        self, scaled: Scaled, solver: OutsideSolver | None, task: Task, spared: np.ndarray
    ) -> Claim:
        """A solver's claim, without the `spared` rows unless they turn out to matter."""
        while True:
            cone = scaled.without(spared)
            if not len(cone.c):
                return Claim(np.zeros(0), 0.0)
            if solver is None:
                claim = of_relaxation(cone, task)
            else:
                claim = of_integers(solver, cone, scaled.integer, task)
            self.iterations += claim.iterations
            if claim.y is None:
                needed = spared & (claim.bound < 0)
            else:
                needed = spared & scaled.far & (scaled.cone.A @ claim.y > scaled.cone.b)
            if not needed.any():
                return claim
            spared = spared & ~(needed & scaled.far if (needed & scaled.far).any() else needed)

    def _verify(self, x: np.ndarray) -> float:
        """Round the integers of x and solve the rest. Gives a bound on what they allow."""
        x = np.where(self._root.integer, np.round(x) + 0.0, x)
        integer = self._root.integer
        if (key := x[integer].tobytes()) not in self._verified:
            box = self._root.within(np.where(integer, x, -np.inf), np.where(integer, x, np.inf))
            try:
                # Propagation refutes most bad points for much less than a solve.
                refuted = box.propagated(self._rows) is None
                found = None if refuted else self.completed(self._compiled.values(self._lift @ x))
            except SolveError as error:
                if self.best is None or isinstance(error, UnboundedError):
                    raise
                return self._verified.setdefault(key, -math.inf)
            if found is not None:
                self.offer(found, x)
            self._verified[key] = math.inf if found is None else found.value
        return self._verified[key]

    def _recentre(self) -> None:
        """Move the origin to the relaxation's optimum, where that takes offsets out of the rows."""
        box = self._root.propagated(self._rows) or self._root
        scaled = Scaled.of(box, self._centre, self._unit)
        # Each round leaves about `ACCURACY` of an offset, so two use up its digits.
        for _ in range(2):
            if (y := rough_optimum(scaled, self.task)) is None:
                break
            centre = scaled.point(np.where(np.abs(y) < NEAR, 0, np.round(y)))
            if (moved := Scaled.of(box, centre, self._unit)).bulk >= scaled.bulk:
                break
            self._centre, scaled = moved.centre, moved
        self._cost = scaled.cost

    def _refined(self, x: np.ndarray) -> bool:
        """Take smaller units around x, if its value shows that offsets were taken for steps."""
        assert self.best is not None
        root, size = self._root, abs(self.best.value)
        if not self._noise < size < self._cost / NEAR:
            return False
        known = np.where(root.integer, 1.0, steps_costing(root.cone, size))
        unit = np.minimum(self._unit, spread(root, known, np.zeros(len(root.cone.b))))
        offset = ~root.integer & (np.abs(x - self._centre) > NEAR * unit)
        if not offset.any() and (NEAR * unit > self._unit).all():
            return False
        self._centre, self._unit = np.where(offset, x, self._centre), unit
        self._recentre()
        return True

    def _defused(self, box: Program, solver: OutsideSolver | None, task: Task) -> Program:
        """Where big-Ms remain, find a point, and from its value bounds that make them smaller."""
        scaled = Scaled.of(box, self._centre, self._unit)
        if not scaled.big_m.any():
            return box
        if self.best is None and solver is not None:
            self._guess(box, solver, task)
        if self.best is None or (cut := self._box(box)) is None:
            return box
        scaled = Scaled.of(cut, self._centre, self._unit)
        cone, lo, hi = scaled.without(scaled.big_m | scaled.far), cut.lo.copy(), cut.hi.copy()
        room = (self.best.value + self._noise - scaled.base) / scaled.cost + 1
        columns = np.flatnonzero(scaled.kept)
        for k in np.unique(scaled.cone.A[scaled.big_m].indices):
            j = columns[k]
            for sign, side in ((1, lo), (-1, hi)):
                if abs(side[j] - scaled.centre[j]) < NEAR * scaled.unit[j]:
                    continue
                # If f + t·y ≥ L everywhere, then f ≤ U needs t·y ≥ L − U.
                tilt = sign * max(1.0, abs(room) / NEAR)
                for t in (tilt, tilt / NEAR):
                    c = cone.c + t * (np.arange(len(columns)) == k)
                    if math.isfinite(least := of_relaxation(replace(cone, c=c), task).bound):
                        side[j] = scaled.centre[j] + scaled.unit[j] * ((least - room) / t - sign)
                        break
        return cut.within(lo, hi)


def _across(scaled: Scaled, claim: Claim, tol: float) -> float:
    """A claim's bound on the whole box. Nearly dependent columns put the optimum far from y."""
    return scaled.bound(claim.bound - float(np.sum(claim.slope * scaled.width)), tol)
