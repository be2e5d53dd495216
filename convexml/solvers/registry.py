"""Every solver by name, and the order in which `auto` tries them."""

from collections.abc import Iterator
from dataclasses import replace

from convexml.solvers.direct import Direct
from convexml.solvers.gradient_descent import GradientDescent
from convexml.solvers.interior import InteriorPoint
from convexml.solvers.newton import Newton
from convexml.solvers.outside import in_order_for, outside_solvers
from convexml.solvers.protocol import Solver, Task

OURS: dict[str, Solver] = {
    solver.name: solver for solver in (Direct(), InteriorPoint(), Newton(), GradientDescent())
}

_registered: dict[str, Solver] = {}


def register_solver(solver: Solver) -> None:
    """Make a solver of your own available to `solve`, `plan` and `compare`, under its `name`.

    It follows the `Solver` protocol. Registering a name again replaces the earlier solver.
    """
    key = _checked(solver).name.lower()
    if key == "auto" or key in OURS or any(key == s.name.lower() for s in outside_solvers()):
        raise ValueError(f"The name {solver.name!r} is taken. Give the solver another.")
    _registered[key] = solver


def _checked(solver: Solver) -> Solver:
    methods = all(callable(getattr(solver, name, None)) for name in ("refusal", "solve"))
    if isinstance(solver, type) or not (methods and isinstance(getattr(solver, "name", 0), str)):
        raise TypeError(
            "A solver is a name, or an object with a string `name` and the methods "
            f"`refusal(task)` and `solve(task)`, but this is {solver!r}."
        )
    return solver


def every_solver() -> list[Solver]:
    """Ours, then cvxpy's, then those that were registered."""
    return [*OURS.values(), *outside_solvers(), *_registered.values()]


def solver_named(name: str | Solver) -> Solver:
    """A solver by its name in any letter case. A solver itself is passed through."""
    if not isinstance(name, str):
        return _checked(name)
    key = name.lower()
    found = OURS.get(key) or _registered.get(key)
    found = found or next((s for s in outside_solvers() if s.name.lower() == key), None)
    if found is None:
        names = ", ".join(solver.name for solver in every_solver())
        raise ValueError(f"There is no solver named {name!r}. The solvers are auto, {names}.")
    return found


def automatic(task: Task) -> Iterator[tuple[Solver, Task]]:
    """The solvers that `auto` tries, in order, each with its task."""
    for solver, attempt in _preferences(task):
        if solver.refusal(attempt) is None:
            yield solver, attempt


def _preferences(task: Task) -> Iterator[tuple[Solver, Task]]:
    structure = task.structure
    if structure is not None:
        yield OURS["direct"], task
        if any(term.function.asymptotic for term in structure.terms):
            yield OURS["newton"], task
        yield OURS["interior_point"], task
        yield OURS["interior_point"], replace(task, options={"exact": True})
    for solver in in_order_for(task.problem):
        yield solver, task
