"""Run one of cvxpy's solvers, and check what it says."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from convexml.errors import NotConvexError, SolveError, TooLargeError
from convexml.expressions import nodes
from convexml.solvers.backends.conic_form import COMPILER, ConicForm
from convexml.solvers.backends.options import BACKEND_OPTIONS, BackendOptions, Call
from convexml.solvers.backends.quiet import quietly
from convexml.solvers.backends.refusal import choose_interface, form_of, has_integers, obstacle
from convexml.solvers.protocol import Answer, Step, Task

_INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)


@dataclass(frozen=True)
class Backend:
    """One of cvxpy's solvers, by its name there.

    >>> x = cp.Variable()
    >>> answer = Backend("CLARABEL").solve(Task(cp.Problem(cp.Minimize(cp.exp(x) - 2 * x))))
    >>> round(float(answer.values[x.id]), 3), answer.certificate.ok
    (0.693, True)
    """

    name: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name.upper())
        require_installed(self.name)
        if self.name not in _installed():
            found = ", ".join(_installed())
            raise ValueError(f"cvxpy finds no solver {self.name}. It has {found}.")

    @property
    def options(self) -> BackendOptions:
        """What we know of this solver's options and output."""
        return BACKEND_OPTIONS.get(self.name, BackendOptions())

    def refusal(self, task: Task) -> str | None:
        """Say why this solver cannot take the task, without compiling the problem."""
        with COMPILER, quietly():
            return obstacle(self.name, self.options, task)

    def solve(self, task: Task) -> Answer:
        """Solve a private copy of the problem, leaving the user's variables and duals alone."""
        return best_attempt(self, task)[1]


@cache
def _installed() -> list[str]:
    """The solvers that we know come first, the most dependable at the head."""
    names = [n for n in cp.installed_solvers() if n in SOLVER_MAP_CONIC or n in SOLVER_MAP_QP]
    return [name for name in dict.fromkeys([*BACKEND_OPTIONS, *names]) if name in names]


def require_installed(name: str) -> None:
    """Raise if this is a solver that cvxpy can use, but whose package is missing."""
    name = name.upper()
    if name in _installed():
        return
    if name in (cp.ECOS, cp.ECOS_BB):
        raise ValueError(
            f"{name} is not installed, since it has no wheel. `pip install ecos`, or the extra "
            '"ecos", builds it with a C compiler. CLARABEL takes its continuous problems too.'
        )
    if name in SOLVER_MAP_CONIC or name in SOLVER_MAP_QP:
        raise ValueError(f"{name} is not installed. cvxpy finds {', '.join(_installed())}.")


def backends() -> list[Backend]:
    """Every convex solver that cvxpy finds."""
    return [Backend(name) for name in _installed()]


def best_attempt(solver: Backend, task: Task) -> tuple[BackendRun, Answer]:
    """Solve, and solve once more if the units of the data may have spoilt the first answer."""
    accuracy = task.tol / 100 if task.structure is not None else min(task.tol / 100, 1e-9)
    first = BackendRun(solver, task, accuracy)
    answer = first.answer()
    residuals = answer.certificate
    if first.x is None or residuals is None or task.seconds_left <= 0:
        return first, answer
    # A large sum of squares loses digits in a cone, and the cone's own residuals do not show it.
    squares_in_cones = not first.compiled.interface.supports_quad_obj()
    lopsided = squares_in_cones and _largest_square(task.problem, answer) > 1e3
    if not residuals.ok and answer.claim == "solved":
        # The solvers' tolerances are partly absolute, and so too loose for small numbers.
        accuracy *= max(task.tol / residuals.worst / 100, 1e-9)
    elif not (lopsided if residuals.ok else squares_in_cones):
        return first, answer
    with suppress(SolveError):
        second = BackendRun(solver, task, accuracy, near=answer.values)
        again = second.answer()
        found = again.certificate
        better = found is not None and (found.ok or found.worst < residuals.worst)
        if better and second.x is not None:
            return second, again
    return first, answer


def _largest_square(problem: cp.Problem, answer: Answer) -> float:
    """The largest value of a sum of squares in the objective."""
    squares = (n for n in nodes.every([problem.objective]) if isinstance(n, cp.quad_over_lin))
    return max((np.max(nodes.evaluate(n, answer.values)) for n in squares), default=0.0)


class BackendRun:
    """One backend at work on one task.

    Attributes:
        x: the point of the cone program that `answer` found, if any.
        bound: the lower bound that came with it, if there are integers and the backend gives one.
    """

    def __init__(
        self, solver: Backend, task: Task, accuracy: float, near: dict[int, Any] | None = None
    ) -> None:
        if reason := solver.refusal(task):
            raise SolveError(f"{solver.name} cannot take this problem: {reason}")
        if unset := [p.name() for p in task.problem.parameters() if p.value is None]:
            raise ValueError(f"The parameter {unset[0]} has no value.")
        self.name, self.options, self.task = solver.name, solver.options, task
        self.accuracy = accuracy
        self.x: np.ndarray | None = None
        self.bound = math.nan
        with COMPILER, self._guard():
            interface, _ = choose_interface(self.name, task.problem)
            self.compiled = ConicForm(task.problem, interface, self.options.stalled, near)
        self.compiled.require_finite()
        if task.structure is None and self.options.conic and not self.compiled.integer:
            self.compiled.normalise()

    def answer(self, rays: bool = True) -> Answer:
        """Run the solver. Raise `SolveError` if it has neither a point nor a verdict.

        With `rays`, look for the evidence of a claim that there is no optimum.
        """
        compiled = self.compiled
        with self._guard():
            raw, solution, history = self._run(compiled.data)
            if solution.status in _INFEASIBLE:
                answer = self._infeasible() if rays else Answer(claim="infeasible")
            elif solution.status in cp.settings.INF_OR_UNB:
                answer = self._unbounded(raw) if rays else Answer(claim="unbounded")
            else:
                answer = self._solved(solution)
                if compiled.integer and self.options.bound:
                    self.bound = compiled.objective(self.options.bound(raw))
        answer.iterations = max(int(solution.attr.get(cp.settings.NUM_ITERS) or 0), 0)
        answer.history = [step._replace(value=compiled.objective(step.value)) for step in history]
        return answer

    def _run(self, data: dict[str, Any]) -> tuple[Any, Solution, list[Step]]:
        task, compiled = self.task, self.compiled
        seconds = task.seconds_left
        options = self.options.arguments(self.accuracy, seconds, compiled.integer, task.options)
        call = Call(compiled.interface, data, options, task.verbose, seconds)
        raw, history = self.options.run(call)
        return raw, compiled.read(raw), history

    def _solved(self, solution: Solution) -> Answer:
        compiled = self.compiled
        self.x = x = compiled.point(solution)
        if x is None:
            late = self.task.seconds_left <= 0
            cause = "ran out of time" if late else f"stopped with the status {solution.status}"
            raise SolveError(f"{self.name} {cause}, and has no point to return.")
        y = None if compiled.integer else compiled.multipliers(solution)
        certificate = None if y is None else compiled.cone.certify(x, y, self.task.tol)
        if certificate is not None and self.task.structure is None:
            # It may be no better than the user's own expressions bear out.
            violation, error = compiled.measure(compiled.values(x), x)
            primal, gap = max(certificate.primal, violation), max(certificate.gap, error)
            certificate = replace(certificate, primal=primal, gap=gap)
        return Answer(
            values=compiled.values(x),
            duals=compiled.duals(solution),
            certificate=certificate,
            # SCS calls whatever it holds at a limit "optimal_inaccurate".
            claim="solved" if solution.status == cp.OPTIMAL else "stopped",
        )

    def _infeasible(self) -> Answer:
        """Ask again without the objective, whose huge values can pass for infeasibility."""
        problem = self.compiled.problem
        domain = [c for c in problem.objective.expr.domain if c.is_dcp()]
        nothing = sum(0 * cp.sum(v) for v in problem.variables()[:1] if v.is_real())
        question = cp.Problem(cp.Minimize(nothing), problem.constraints + domain)
        run = BackendRun(Backend(self.name), replace(self.task, problem=question), self.accuracy)
        _, solution, _ = run._run(run.compiled.data)
        y = run.compiled.multipliers(solution)
        if y is None or solution.status not in _INFEASIBLE:
            return Answer(claim="infeasible")
        found = run.compiled.duals(solution) or {}
        duals = {c.id: found[c.id] for c in problem.constraints if c.id in found}
        certificate = run.compiled.cone.certify_infeasible(y, self.task.tol)
        return Answer(duals=duals, certificate=certificate, claim="infeasible")

    def _unbounded(self, raw: Any) -> Answer:
        """An infeasible problem can have a ray too, so look for a point from which it starts."""
        compiled = self.compiled
        _, solution, _ = self._run(compiled.without_objective())
        if solution.status in _INFEASIBLE:
            return self._infeasible()
        x = compiled.point(solution)
        if x is None or self.options.direction is None:
            return Answer(claim="unbounded")
        d = np.asarray(self.options.direction(raw), dtype=float)
        d *= max(np.abs(x).max(), 1.0) / np.abs(d).max()
        if not np.isfinite(d).all():
            return Answer(claim="unbounded")
        # cvxpy projects values onto the variables' bounds, so a direction cannot be mapped alone.
        here, there = compiled.values(x), compiled.values(x + d)
        ray = {key: np.asarray(there[key] - here[key]) for key in here}
        certificate = compiled.cone.certify_unbounded(x, d, self.task.tol)
        return Answer(values=ray, certificate=certificate, claim="unbounded")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Let out no warning, and no error that does not say whose fault it is."""
        try:
            with quietly():
                yield
        except KeyboardInterrupt, SystemExit, SolveError, NotConvexError, TooLargeError:
            raise
        except cp.error.DCPError as error:
            raise NotConvexError(str(error)) from error
        except BaseException as error:  # A panic in Clarabel is not an Exception.
            given = [*self.task.options, *self.task.options.get(self.options.nest or "", ())]
            words = re.findall(r"\w+", str(error))
            if blamed := [repr(option) for option in given if option in words]:
                message = f"{self.name} does not accept the option {', '.join(blamed)}: {error}"
                raise TypeError(message) from error
            raise SolveError(f"{self.name} failed: {error}") from error


def in_order_for(problem: cp.Problem) -> list[Backend]:
    """The solvers that `auto` may try, those most apt for this problem first."""
    names = [cp.CLARABEL, cp.ECOS, cp.SCS, cp.HIGHS]
    if has_integers(problem):
        # ECOS_BB gives wrong answers to problems of a few variables.
        names = [cp.HIGHS, cp.SCIP, cp.GLPK_MI, *_installed()]
        names = [name for name in dict.fromkeys(names) if name != cp.ECOS_BB]
    elif cp.PSD in (cones := form_of(problem).cones(True)):
        names = [cp.SCS, cp.CLARABEL]
    elif cones <= {cp.Zero, cp.NonNeg}:
        names = [cp.PIQP, *names]
    return [solver for name in names for solver in backends() if solver.name == name]
