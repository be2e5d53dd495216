"""Run one of cvxpy's solvers through cvxpy's own compiler."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from convexml.errors import SolveError
from convexml.solvers.backends.conic_form import COMPILER, ConicForm
from convexml.solvers.backends.options import BACKEND_OPTIONS, BackendOptions, Call
from convexml.solvers.backends.quiet import guarded, quietly
from convexml.solvers.backends.refusal import choose_interface, obstacle
from convexml.solvers.protocol import Answer, Step, Task

_INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)


@dataclass(frozen=True)
class Backend:
    """One of cvxpy's solvers, by its name there.

    >>> x = cp.Variable()
    >>> answer = Backend("CLARABEL").solve(Task(cp.Problem(cp.Minimize(cp.exp(x) - 2 * x))))
    >>> round(float(answer.values[x.id]), 3)
    0.693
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
        return BackendRun(self, task, task.tol / 100).answer()

    def again(self, task: Task, first: Answer) -> Answer:
        """Solve with tighter tolerances, and with squares in the units of a first answer."""
        return BackendRun(self, task, task.tol / 1e6, near=first.values).answer()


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


class BackendRun:
    """One backend at work on one task.

    Attributes:
        bound: the lower bound that came with an answer on integers, if the backend gives one.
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
        self.bound = math.nan
        with COMPILER, guarded(self.name, self.task, self.options.nest):
            interface, _ = choose_interface(self.name, task.problem)
            self.compiled = ConicForm(task.problem, interface, self.options.stalled, near)
        self.compiled.require_finite()
        if near is not None and self.options.conic and not self.compiled.integer:
            self.compiled.normalise()

    def answer(self) -> Answer:
        """Run the solver. Raise `SolveError` if it has neither a point nor a verdict."""
        compiled = self.compiled
        with guarded(self.name, self.task, self.options.nest):
            raw, solution, history = self._run(compiled.data)
            if solution.status in _INFEASIBLE:
                answer = Answer(claim="infeasible")
            elif solution.status in cp.settings.INF_OR_UNB:
                answer = Answer(claim="unbounded")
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
        if (x := compiled.point(solution)) is None:
            late = self.task.seconds_left <= 0
            cause = "ran out of time" if late else f"stopped with the status {solution.status}"
            raise SolveError(f"{self.name} {cause}, and has no point to return.")
        return Answer(
            values=compiled.values(x),
            duals=compiled.duals(solution),
            # SCS calls whatever it holds at a limit "optimal_inaccurate".
            claim="solved" if solution.status == cp.OPTIMAL else "stopped",
        )


def integer_solvers() -> list[Backend]:
    """Those that `auto` may try on integers, the most dependable first."""
    # ECOS_BB gives wrong answers to problems of a few variables.
    names = dict.fromkeys([cp.HIGHS, cp.SCIP, cp.GLPK_MI, *_installed()])
    return [Backend(name) for name in names if name in _installed() and name != cp.ECOS_BB]
