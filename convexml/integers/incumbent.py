"""The best verified point of a minimisation, and how far it lies from a bound."""

import math
import time
from contextlib import suppress
from copy import copy
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from convexml.certificate import Certificate
from convexml.certificate.misreading import term_sizes
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.functions.base import relative
from convexml.integers.bounding import SolveContinuous
from convexml.integers.fixing import Values, fix_integers, holds, rounded
from convexml.integers.frames import Frame
from convexml.integers.offsets import has_offset, without_offsets
from convexml.integers.program import ROUNDING, Program
from convexml.integers.scaling import ACCURACY, LARGE, NEAR
from convexml.solvers.backends.conic_form import COMPILER, ConicForm
from convexml.solvers.candidate import Candidate, objective_at
from convexml.solvers.protocol import Task


class Incumbent:
    """Verifies points x of `root`, the presolved program of a minimisation.

    Attributes:
        best, best_x: the best point whose integers are exact and whose rest is certified.
        roundoff: the error in its value.
    """

    def __init__(self, problem: cp.Problem, task: Task, solve_continuous: SolveContinuous) -> None:
        self.problem, self.task, self.solve_continuous = problem, task, solve_continuous
        interface = copy(SOLVER_MAP_CONIC[cp.CLARABEL])
        interface.MIP_CAPABLE = True
        with COMPILER:
            self._form = form = ConicForm(problem, interface, (), None)
        form.require_finite()
        form.cone.A.eliminate_zeros()
        boolean, integer = form.integers()
        box = np.where(boolean, 0, -np.inf), np.where(boolean, 1, np.inf)
        root, self._lift = without_offsets(Program(form.cone, form.offset, boolean | integer, *box))
        self._began, self.rows = time.perf_counter(), root.inequalities()
        tight = root.propagated(self.rows)
        self.root = root if tight is None else root.without_idle(tight)
        self.root_has_offset = has_offset(self.root)
        self.frame = Frame(self.root, self.rows, task)
        self.best: Candidate | None = None
        self.best_x: np.ndarray | None = None
        self.roundoff, self._incurred = 0.0, 0.0
        self._verified: dict[bytes, Candidate | float] = {}

    def values(self, x: np.ndarray) -> Values:
        """The problem's variables at x."""
        return self._form.values(self._lift @ x)

    def completed(self, values: Values) -> Candidate | None:
        """The certified best point that has these integers, or None if no point has them."""
        values = rounded(self.problem, values)
        rest, broken = fix_integers(self.problem, values)
        if broken:
            return None
        found = Candidate({}, {}, 0.0, Certificate(0.0, 0.0, 0.0, self.task.tol))
        if rest.variables():
            # A solver that stops at the time limit has left no time to verify its point.
            now = time.perf_counter()
            deadline = max(self.task.deadline, now + 1 + (now - self._began) / 2)
            try:
                found = self._closely(Task(rest, None, self.task.tol, deadline))
            except InfeasibleError:
                return None
        values = rounded(self.problem, values | found.values)
        value = objective_at(self.problem, values)
        return Candidate(values, {}, value, found.certificate) if math.isfinite(value) else None

    def _closely(self, task: Task) -> Candidate:
        """Solve, and again more closely if a step of the least cost could hide in the gap."""
        found = self.solve_continuous(task.problem, task)
        size, gap = abs(found.value), _slack(found)
        wanted = max(self.frame.least / NEAR, NEAR * ROUNDING * size)
        if wanted < min(gap, task.tol * size):
            with suppress(SolveError):
                again = self.solve_continuous(task.problem, replace(task, tol=wanted / size))
                if _slack(again) < gap:
                    return replace(again, certificate=replace(again.certificate, tol=task.tol))
        return found

    def offer(self, candidate: Candidate, x: np.ndarray | None = None) -> None:
        """Keep a verified point if it is the best so far."""
        if self.best is None or candidate.value < self.best.value:
            self.best, self.best_x = candidate, x
            # Rounding explains at most all of a value, so a penalty that is zero excuses nothing.
            sizes = term_sizes(self.problem.objective.expr, candidate.values, 1 / ROUNDING)
            self.roundoff = ROUNDING * float(sizes) + self._excused(candidate)
            if x is not None and (box := self.propagated(self.root)) is not None:
                self.frame.narrow(box)
                cone, centre = box.cone, np.clip(self.frame.centre, box.lo, box.hi)
                step, slope = np.abs(x - centre), np.abs(cone.c + cone.P @ centre)
                self._incurred = float(slope @ step + cone.P.diagonal() @ step**2)

    def _excused(self, candidate: Candidate) -> float:
        """The part of a continuous answer's own gap in which no other choice could hide."""
        return min(_slack(candidate), self.frame.least / NEAR)

    def gap(self, value: float, bound: float) -> float:
        """How far a value lies above a bound, beyond rounding, against the problem's least cost.

        A constant or one large cost inflates the value, so the value may only make that scale
        smaller. But no solver resolves less than `ACCURACY` of the costs that it adds up.
        """
        assert self.best is not None
        size, share = abs(self.best.value), min(1.0, ACCURACY / self.task.tol)
        scale = min(size, max(self.frame.cost, share * self._incurred))
        if size <= 2 * self.roundoff:
            scale = max(scale, share * self.frame.cost)  # Zero has no relative gap.
        return relative(max(value - bound - self.roundoff, 0.0), scale)

    def rescaled_at(self, x: np.ndarray) -> bool:
        """Whether the value of a new incumbent at x has led to smaller units."""
        size = 0.0 if self.best is None else abs(self.best.value)
        return size > self.roundoff and self.frame.refined(x, size)

    def propagated(self, node: Program) -> Program | None:
        """The part of a node that may hold a point about as good as the best."""
        if self.best is None:
            return node.propagated(self.rows)
        # The quadratic part is never negative. The margin leaves the box an interior.
        cost = self.frame.cost
        margin = min(abs(self.best.value), cost) + cost / LARGE + 2 * self.roundoff
        cutoff = self.best.value - node.offset + margin + ROUNDING * abs(node.offset)
        return node.propagated(self.rows.plus(node.cone.c, cutoff))

    def contradicts(self, bound: float, node: Program) -> bool:
        """Whether the best point lies in a node, and below this bound on it."""
        if self.best is None or (x := self.best_x) is None:
            return False
        inside = ((node.lo <= x) & (x <= node.hi))[node.integer].all()
        return bool(inside) and self.gap(bound, self.best.value) > self.task.tol

    def verify(self, x: np.ndarray) -> float:
        """Round the integers of x and solve the rest. Gives a bound on what they allow."""
        root = self.root
        x = np.where(root.integer, np.round(x) + 0.0, x)
        if (key := x[root.integer].tobytes()) not in self._verified:
            self._verified[key] = self._completed_at(x)
        if not isinstance(found := self._verified[key], Candidate):
            return found
        # Under a large offset, a certified value may lie whole steps above the solver's own.
        if root.offset + root.cone.value(x) < found.value - self.frame.cost / NEAR:
            values = rounded(self.problem, self.values(x))
            value = objective_at(self.problem, values)
            if -math.inf < value < found.value and holds(self.problem, values):
                found = self._verified[key] = Candidate(values, {}, value, found.certificate)
        self.offer(found, x)
        return found.value - self._excused(found)

    def _completed_at(self, x: np.ndarray) -> Candidate | float:
        """The best point with x's integers, or else +∞ if there is none and −∞ if it is unknown."""
        # Propagation refutes most bad points for much less than a solve.
        if self.root.within(x, x, self.root.integer).propagated(self.rows) is None:
            return math.inf
        try:
            found = self.completed(self.values(x))
        except SolveError as error:
            if self.best is None or isinstance(error, UnboundedError):
                raise
            return -math.inf
        return math.inf if found is None else found


def _slack(candidate: Candidate) -> float:
    """How far a continuous answer may lie above its optimum, where its certificate says."""
    lower = candidate.certificate.lower
    return max(candidate.value - lower, 0.0) if math.isfinite(lower) else 0.0
