"""Branch and bound around an integer solver, in which only a verified point counts."""

from __future__ import annotations

import heapq
import itertools
import math
from copy import copy
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from convexml.errors import SolveError, UnboundedError
from convexml.integers.bounding import SolveContinuous, below, claim_on, proved
from convexml.integers.branching import most_at_fault, split
from convexml.integers.fixing import Values
from convexml.integers.incumbent import Incumbent
from convexml.integers.offsets import unresolved, without_offsets
from convexml.integers.program import Program
from convexml.integers.scaling import NEAR, Scaled
from convexml.integers.trust import resolves
from convexml.solvers.backends import Backend
from convexml.solvers.backends.adapter import compiled_for
from convexml.solvers.protocol import Task

_MOST_NODES = 50_000
"""With no time limit, this ends a search among unbounded integers, which need have no end."""

_PROOF = 10
"""A certified relaxation takes about as long as this many of Clarabel's."""


class _ContradictedError(SolveError):
    """A bound lies above a verified point."""


class Search(Incumbent):
    """The best verified point of a minimisation, and the bounds that solvers give on it.

    Attributes:
        lower: the bound on the optimum from the last `run`.
    """

    def __init__(self, problem: cp.Problem, task: Task, solve_continuous: SolveContinuous) -> None:
        interface = copy(SOLVER_MAP_CONIC[cp.CLARABEL])
        interface.MIP_CAPABLE = True
        compiled = compiled_for(problem, interface)
        boolean, integer = compiled.integers()
        A = compiled.cone.A.copy()
        A.eliminate_zeros()
        box = np.where(boolean, 0, -np.inf), np.where(boolean, 1, np.inf)
        stated = Program(replace(compiled.cone, A=A), compiled.offset, boolean | integer, *box)
        root, lift = without_offsets(stated)
        super().__init__(problem, task, solve_continuous, root, lambda x: compiled.values(lift @ x))
        self.lower, self.iterations = -math.inf, 0
        self._has_offset, self._wary, self._visits = unresolved(self._root), False, 0

    def run(self, solver: Backend | None, task: Task) -> None:
        """Close the gap with an integer solver, or else with continuous relaxations alone."""
        self._wary = False
        try:
            self._branch(solver, task)
        except _ContradictedError:
            if solver is not None:
                raise
            # No other solver is left to ask, so only proofs count.
            self._wary = True
            self._branch(None, task)

    def _branch(self, solver: Backend | None, task: Task) -> None:
        self.lower, closed, order = -math.inf, math.inf, itertools.count(0, -1)
        # Depth first until there is a point, and from then on the least bound first.
        nodes, self._visits = [(-math.inf, next(order), self._root)], 0
        while nodes and task.seconds_left > 0:
            self._visits += 1
            if self._visits > _MOST_NODES and math.isinf(task.deadline):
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

    def propose(self, solver: Backend, task: Task) -> Values | None:
        """The point of a solver whose bound is not wanted."""
        box = self._root.propagated(self._rows)
        x = None if box is None else self._guess(box, solver, task)
        return None if x is None else self._read(x)

    def _guess(self, box: Program, solver: Backend, task: Task) -> np.ndarray | None:
        """A solver's point, sought first near the centre if that makes big-Ms small."""
        frame = self._frame
        scaled, near, x = frame.view(box), None, None
        if scaled.big_m.any():
            radius = np.where(box.integer & (box.hi - box.lo <= 1), np.inf, NEAR * frame.unit)
            near = box.within(scaled.centre - radius, scaled.centre + radius).propagated(self._rows)
        for tried in [frame.view(near), scaled] if near else [scaled]:
            claim = claim_on(tried, solver, task, tried.far)
            self.iterations += claim.iterations
            if claim.y is None:
                continue
            value = self._verify(x := tried.point(claim.y))
            if tried.big_m.any():
                # A switch that is open by less than the tolerance was probably meant to be open.
                self._verify(np.where(box.hi - box.lo == 1, np.clip(np.ceil(x), box.lo, box.hi), x))
            if value < math.inf:
                break
        return x

    def _trusted(self, box: Program, solver: Backend | None) -> Scaled | None:
        """A view of a box in which a solver's word counts, if there is one."""
        if self._wary or (self._has_offset and unresolved(box)):
            return None
        views = self._frame.views(box, self._best_x)
        return next((v for v in views if resolves(v, v.without(v.lazy), solver)), None)

    def _visit(
        self, node: Program, solver: Backend | None, task: Task
    ) -> tuple[float, list[Program]]:
        """A bound on a node, and its parts if that does not settle it."""
        box = self._box(node)
        if box is not None and node is self._root:
            box = self._box(self._defused(box, solver, task))
        if box is None:
            return self._credible(math.inf, node), []
        if not box.free.any() and (solver is None or self.best is not None):
            return self._verify(np.clip(self._frame.centre, box.lo, box.hi)), []
        if (scaled := self._trusted(box, solver)) is None:
            return self._visit_with_proof(box, task)
        if solver is not None and node is not self._root and self.best is not None:
            # Most parts of a node that was almost settled need no more than their relaxation.
            claim = claim_on(scaled, None, task, scaled.lazy)
            bound = claim.across(scaled, task.tol)
            if claim.resolved and self._closes(bound) and not self._contradicts(bound, node):
                return bound, []
        claim = claim_on(scaled, solver, task, scaled.lazy)
        self.iterations += claim.iterations
        bound = claim.across(scaled, task.tol)
        if claim.y is None:
            if claim.resolved and claim.bound > 0:
                return self._credible(bound, node), []
            return self._visit_with_proof(box, task)
        x, before = scaled.point(claim.y), self.best
        if solver is not None or _nearly_whole(box, x):
            value = self._verify(x)
            if self.best is not None and self.best is not before:
                size = abs(self.best.value)
                if size > self._noise and self._frame.refined(x, size):
                    return -math.inf, [node]
            if not box.free.any():
                return value, []
        if not claim.resolved:
            return (-math.inf, []) if claim.stopped else self._visit_with_proof(box, task)
        if self._closes(self._credible(bound, node)) or claim.stopped:
            return bound, []
        if self._closes(scaled.bound(claim.bound, task.tol)):
            return self._visit_with_proof(box, task)
        return bound, split(box, x, most_at_fault(box, self._rows, self._frame.unit, x))

    def _visit_with_proof(self, box: Program, task: Task) -> tuple[float, list[Program]]:
        """The same, where no solver's word counts."""
        self._visits += _PROOF
        # A certificate's gap is relative, so it is finest where the best point's value is zero.
        scaled = self._frame.view(box, self._best_x)
        if not box.free.any():
            return self._verify(scaled.centre), []
        claim = proved(scaled, self._solve, task)
        if (bound := claim.across(scaled, task.tol)) == math.inf:
            return self._credible(bound, box), []
        endless = np.isinf(box.hi - box.lo)[box.free]
        if claim.y is None and claim.unbounded and endless.any():
            raise SolveError("it says that the objective is unbounded, unconfirmed")
        x = scaled.centre if claim.y is None else scaled.point(claim.y)
        if _nearly_whole(box, x):
            self._verify(x)
        if self._closes(self._credible(bound, box)):
            return bound, []
        return bound, split(box, x, most_at_fault(box, self._rows, self._frame.unit, x))

    def _credible(self, bound: float, node: Program) -> float:
        if self._contradicts(bound, node):
            raise _ContradictedError("a verified point contradicts its bound")
        return bound

    def _defused(self, box: Program, solver: Backend | None, task: Task) -> Program:
        """Where numbers are extreme, find a point, and from its value bounds that temper them."""
        scaled = self._trusted(box, solver)
        if scaled is not None and not scaled.big_m.any():
            return box
        if self.best is None and solver is not None:
            try:
                self._guess(box, solver, task)
            except SolveError as error:
                # A solver may fail on what it does not resolve, and the proofs do without it.
                if scaled is not None or isinstance(error, UnboundedError):
                    raise
        if self.best is None or (cut := self._box(box)) is None:
            return box
        if (scaled := self._trusted(cut, None)) is None:
            return cut
        return below(scaled, cut, self.best.value + self._noise, task)


def _nearly_whole(box: Program, x: np.ndarray) -> bool:
    """Whether x is worth verifying."""
    return bool((np.abs(x - np.round(x))[box.free] < 1 / NEAR).all())
