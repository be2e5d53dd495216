"""Branch and bound, in which a node's bound may come from an integer solver."""

import heapq
import itertools
import math

import numpy as np

from convexml.errors import SolveError, UnboundedError
from convexml.integers.bounding import by_certificate, by_solver, resolves, tightened
from convexml.integers.branching import branch
from convexml.integers.fixing import Values
from convexml.integers.incumbent import Incumbent
from convexml.integers.offsets import has_offset
from convexml.integers.program import Program
from convexml.integers.scaling import NEAR, Scaled
from convexml.solvers.backends import Backend
from convexml.solvers.protocol import Task

_MOST_NODES = 50_000
"""With no time limit, this ends a search among unbounded integers, which need have no end."""

_PROOF = 10
"""A certified relaxation takes about as long as this many of Clarabel's."""

Visit = tuple[float, list[Program]]
"""A lower bound on a node, and its children if that bound does not prune it."""


class _ContradictedError(SolveError):
    """A bound lies above a verified point."""


class Search(Incumbent):
    """The incumbent, and the `lower` bound on the optimum from the last `run`."""

    lower, iterations = -math.inf, 0

    def run(self, solver: Backend | None, task: Task, trusting: bool = True) -> str | None:
        """Close the gap with an integer solver, or else with relaxations. Gives any failure."""
        self._solver, self._task, self._trusting = solver, task, trusting
        try:
            self._branch_and_bound()
        except UnboundedError:
            raise
        except SolveError as error:
            if isinstance(error, _ContradictedError) and solver is None and trusting:
                # No other solver is left to ask, so only certificates count.
                return self.run(None, task, trusting=False)
            return str(error)
        return None

    def _branch_and_bound(self) -> None:
        self.lower, pruned, newest = -math.inf, math.inf, itertools.count(0, -1)
        queue, self._visits = [(-math.inf, next(newest), -math.inf, self.root)], 0
        most = _MOST_NODES if math.isinf(self._task.deadline) else math.inf
        while queue and self._task.seconds_left > 0 and self._visits < most:
            self._visits += 1
            _, _, inherited, node = heapq.heappop(queue)
            bound, children = (inherited, []) if self._prunes(inherited) else self._visit(node)
            bound = max(bound, inherited)
            if not children:
                pruned = min(pruned, bound)
            # Depth first until there is an incumbent, and from then on the least bound first.
            priority = -math.inf if self.best is None else bound
            for child in children:
                heapq.heappush(queue, (priority, next(newest), bound, child))
        self.lower = min([pruned, *(bound for _, _, bound, _ in queue)])

    def _visit(self, node: Program) -> Visit:
        box = self.propagated(node)
        if box is not None and node is self.root:
            box = self.propagated(self._with_smaller_big_ms(box))
        if box is None:
            return self._checked(math.inf, node), []
        if not box.free.any() and (self._solver is None or self.best is not None):
            return self.verify(np.clip(self.frame.centre, box.lo, box.hi)), []
        return self._visit_by_solver(node, box) or self._visit_by_certificate(box)

    def _visit_by_solver(self, node: Program, box: Program) -> Visit | None:
        """None where the solver's word does not count."""
        solver, task = self._solver, self._task
        if (scaled := self._trusted(box, solver)) is None:
            return None
        if solver is not None and node is not self.root and self.best is not None:
            # Most children of a node that was almost pruned need no more than their relaxation.
            relaxed = by_solver(scaled, None, task, scaled.lazy)
            bound = relaxed.over_box(scaled, task.tol)
            if relaxed.resolved and self._prunes(bound) and not self.contradicts(bound, node):
                return bound, []
        found = by_solver(scaled, solver, task, scaled.lazy)
        self.iterations += found.iterations
        bound = found.over_box(scaled, task.tol)
        if found.y is None:
            return (self._checked(bound, node), []) if found.resolved and found.bound > 0 else None
        x, before = scaled.point(found.y), self.best
        if solver is not None or _nearly_whole(box, x):
            value = self.verify(x)
            if self.best is not before and self.rescaled_at(x):
                return -math.inf, [node]
            if not box.free.any():
                return value, []
        if not found.resolved:
            return (-math.inf, []) if found.stopped else None
        if self._prunes(self._checked(bound, node)) or found.stopped:
            return bound, []
        if self._prunes(scaled.bound(found.bound, task.tol)):
            return None  # Only the solver's dual residual keeps the node open.
        return bound, branch(box, self.rows, self.frame.unit, x)

    def _visit_by_certificate(self, box: Program) -> Visit:
        self._visits += _PROOF
        # A certificate's gap is relative, so it is finest where the incumbent's value is zero.
        scaled = self.frame.view(box, self.best_x)
        if not box.free.any():
            return self.verify(scaled.centre), []
        found = by_certificate(scaled, self.solve_continuous, self._task)
        if (bound := found.over_box(scaled, self._task.tol)) == math.inf:
            return self._checked(bound, box), []
        if found.unbounded and np.isinf(box.hi - box.lo)[box.free].any():
            raise SolveError("it says that the objective is unbounded, unconfirmed")
        x = scaled.centre if found.y is None else scaled.point(found.y)
        if _nearly_whole(box, x):
            self.verify(x)
        if self._prunes(self._checked(bound, box)):
            return bound, []
        return bound, branch(box, self.rows, self.frame.unit, x)

    def _prunes(self, bound: float) -> bool:
        return self.best is not None and self.gap(self.best.value, bound) <= self.task.tol

    def _checked(self, bound: float, node: Program) -> float:
        if self.contradicts(bound, node):
            raise _ContradictedError("a verified point contradicts its bound")
        return bound

    def _trusted(self, box: Program, solver: Backend | None) -> Scaled | None:
        """A view of a box in which a solver's word counts, if there is one."""
        if not self._trusting or (self.root_has_offset and has_offset(box)):
            return None
        views = self.frame.views(box, self.best_x)
        return next((v for v in views if resolves(v, v.without(v.lazy), solver)), None)

    def _with_smaller_big_ms(self, box: Program) -> Program:
        """Where numbers are extreme, find a point, and from its value bounds that temper them."""
        scaled = self._trusted(box, self._solver)
        if scaled is not None and not scaled.big_m.any():
            return box
        if self.best is None and self._solver is not None:
            try:
                self.propose(box, self._solver, self._task)
            except SolveError as error:
                # A solver may fail on what it does not resolve, and certificates do without it.
                if scaled is not None or isinstance(error, UnboundedError):
                    raise
        if self.best is None or (cut := self.propagated(box)) is None:
            return box
        if (scaled := self._trusted(cut, None)) is None:
            return cut
        return tightened(scaled, cut, self.best.value + self.roundoff, self._task)

    def propose(self, box: Program, solver: Backend, task: Task) -> Values | None:
        """A solver's point without its bound, sought first near the centre if there are big-Ms."""
        scaled, near, x = self.frame.view(box), None, None
        if scaled.big_m.any():
            radius = np.where(box.binary, np.inf, NEAR * self.frame.unit)
            near = box.within(scaled.centre - radius, scaled.centre + radius).propagated(self.rows)
        for tried in [self.frame.view(near), scaled] if near else [scaled]:
            found = by_solver(tried, solver, task, tried.far)
            self.iterations += found.iterations
            if found.y is None:
                continue
            value = self.verify(x := tried.point(found.y))
            if tried.big_m.any():
                # A switch that is open by less than the tolerance was probably meant to be open.
                self.verify(np.where(box.hi - box.lo == 1, np.clip(np.ceil(x), box.lo, box.hi), x))
            if value < math.inf:
                break
        return None if x is None else self.values(x)


def _nearly_whole(box: Program, x: np.ndarray) -> bool:
    """Whether x is worth verifying."""
    return bool((np.abs(x - np.round(x))[box.free] < 1 / NEAR).all())
