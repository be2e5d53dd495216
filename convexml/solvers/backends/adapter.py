"""Run one of cvxpy's solvers, and check what it says."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from convexml.certificate.cone import ConeProgram
from convexml.errors import NotConvexError, SolveError, TooLargeError
from convexml.expressions import nodes
from convexml.solvers.backends.conic_form import ConicForm
from convexml.solvers.backends.options import BACKEND_OPTIONS, BackendOptions, Call
from convexml.solvers.backends.quiet import quietly
from convexml.solvers.backends.refusal import (
    choose_interface,
    form_of,
    has_integers,
    memory_refusal,
)
from convexml.solvers.protocol import Answer, Step, Task

_INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)

# cvxpy numbers its variables and constraints from one counter, which has no lock.
_compiler = threading.Lock()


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
        if self.name not in _installed():
            require_installed(self.name)
            raise ValueError(
                f"cvxpy finds no solver {self.name}. It has {', '.join(_installed())}."
            )

    @property
    def options(self) -> BackendOptions:
        """What we know of this solver's options and output."""
        return BACKEND_OPTIONS.get(self.name, BackendOptions())

    def refusal(self, task: Task) -> str | None:
        """Say why this solver cannot take the task, without compiling the problem."""
        if not task.problem.variables():
            return "the problem has no variables"
        if math.isfinite(task.deadline) and not self.options.keeps_time:
            return "time_limit cannot be passed to it; use the solver's own option instead"
        with _compiler, quietly():
            _, obstacle = choose_interface(self.name, task.problem)
        return obstacle or memory_refusal(task.problem, self.options)

    def solve(self, task: Task) -> Answer:
        """Solve a private copy of the problem, leaving the user's variables and duals alone."""
        return best_attempt(self, task)[1]


@cache
def _installed() -> list[str]:
    """The solvers that we know come first, the most dependable at the head."""
    names = [n for n in cp.installed_solvers() if n in SOLVER_MAP_CONIC or n in SOLVER_MAP_QP]
    return [n for n in BACKEND_OPTIONS if n in names] + [
        n for n in names if n not in BACKEND_OPTIONS
    ]


def require_installed(name: str) -> None:
    """Raise if this is a solver that cvxpy can use, but whose package is missing."""
    name = name.upper()
    if name in _installed():
        return
    if name in (cp.ECOS, cp.ECOS_BB):
        raise ValueError(
            f"{name} is not installed. It comes with convexml only where it has a wheel, which is "
            'on x86-64 up to Python 3.12. Elsewhere `pip install ecos`, or the extra "ecos", '
            "builds it with a C compiler. CLARABEL takes every continuous problem that it does."
        )
    if name in SOLVER_MAP_CONIC or name in SOLVER_MAP_QP:
        raise ValueError(f"{name} is not installed. cvxpy finds {', '.join(_installed())}.")


def backends() -> list[Backend]:
    """Every convex solver that cvxpy finds."""
    return [Backend(name) for name in _installed()]


def best_attempt(solver: Backend, task: Task) -> tuple["BackendRun", Answer]:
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
    largest, stack = 0.0, [problem.objective.expr]
    while stack:
        node = stack.pop()
        if isinstance(node, cp.quad_over_lin):
            largest = max(largest, float(np.max(nodes.evaluate(node, answer.values))))
        else:
            stack.extend(node.args)
    return largest


def compiled_for(problem: cp.Problem, interface: Any) -> ConicForm:
    """The problem's cone program, in the layout of one of cvxpy's interfaces."""
    with _compiler, quietly():
        compiled = ConicForm(problem, interface, (), None)
    _require_finite(compiled.cone)
    return compiled


def _require_finite(cone: ConeProgram) -> None:
    if not all(np.isfinite(part).all() for part in (cone.P.data, cone.c, cone.A.data, cone.b)):
        raise ValueError("The problem's data hold NaN, or an infinity that is not a bound.")


class BackendRun:
    """One solver at work on one task. After `answer`, `x` is the point it found, if any."""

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
        with _compiler, self._guard():
            interface, _ = choose_interface(self.name, task.problem)
            self.compiled = ConicForm(task.problem, interface, self.options.stalled, near)
            cone = self.compiled.cone
        _require_finite(cone)
        if task.structure is None and self.options.conic and not self.compiled.integer:
            self.compiled.normalise()

    def answer(self) -> Answer:
        """Run the solver. Raise `SolveError` if it has neither a point nor a verdict."""
        compiled = self.compiled
        with self._guard():
            raw, solution, history = self._run(compiled.data)
            if solution.status in _INFEASIBLE:
                answer = self._infeasible()
            elif solution.status in cp.settings.INF_OR_UNB:
                answer = self._unbounded(raw)
            else:
                answer = self._solved(solution)
        answer.iterations = max(int(solution.attr.get(cp.settings.NUM_ITERS) or 0), 0)
        answer.history = [step._replace(value=compiled.objective(step.value)) for step in history]
        return answer

    def bounded(self) -> tuple[Answer, float | None]:
        """Run the solver on an integer problem: its unchecked answer, and any bound it reports."""
        with self._guard():
            raw, solution, _ = self._run(self.compiled.data)
            if solution.status in cp.settings.INF_OR_UNB:
                claim = "infeasible" if solution.status in _INFEASIBLE else "unbounded"
                return Answer(claim=claim), None  # type: ignore[arg-type]
            answer = self._solved(solution)
            answer.iterations = max(int(solution.attr.get(cp.settings.NUM_ITERS) or 0), 0)
            if self.options.bound is None or not self.compiled.integer:
                return answer, None
            return answer, self.compiled.objective(self.options.bound(raw))

    def _run(self, data: dict[str, Any]) -> tuple[Any, Solution, list[Step]]:
        task, compiled = self.task, self.compiled
        options = self.options.arguments(
            self.accuracy, task.seconds_left, compiled.integer, task.options
        )
        call = Call(compiled.interface, data, options, task.verbose, task.seconds_left)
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
            certificate = compiled.confirm(certificate, x)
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
        attempt = BackendRun(
            Backend(self.name), replace(self.task, problem=question), self.accuracy
        )
        _, solution, _ = attempt._run(attempt.compiled.data)
        y = attempt.compiled.multipliers(solution)
        if y is None or solution.status not in _INFEASIBLE:
            return Answer(claim="infeasible")
        duals = attempt.compiled.duals(solution) or {}
        return Answer(
            duals={c.id: duals[c.id] for c in problem.constraints if c.id in duals},
            certificate=attempt.compiled.cone.certify_infeasible(y, self.task.tol),
            claim="infeasible",
        )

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
        return Answer(
            values={key: np.asarray(there[key] - here[key]) for key in here},
            certificate=compiled.cone.certify_unbounded(x, d, self.task.tol),
            claim="unbounded",
        )

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Let out no warning, and no error that does not say whose fault it is."""
        try:
            with quietly():
                yield
        except (KeyboardInterrupt, SystemExit, SolveError, NotConvexError, TooLargeError):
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
    elif PSD in (cones := form_of(problem).cones(True)):
        names = [cp.SCS, cp.CLARABEL]
    elif cones <= {cp.Zero, cp.NonNeg}:
        names = [cp.PIQP, *names]
    return [solver for name in names for solver in backends() if solver.name == name]
