"""Every solver by name."""

from convexml.solvers.backends import backends
from convexml.solvers.backends.adapter import require_installed
from convexml.solvers.coordinate.solver import CoordinateDescent
from convexml.solvers.direct import Direct
from convexml.solvers.gradient_descent import GradientDescent
from convexml.solvers.interior_point import InteriorPoint
from convexml.solvers.newton.solver import Newton
from convexml.solvers.protocol import Solver
from convexml.solvers.smo import SMO

_KINDS = Direct, InteriorPoint, Newton, CoordinateDescent, SMO, GradientDescent
OURS: dict[str, Solver] = {kind.name: kind() for kind in _KINDS}

_registered: dict[str, Solver] = {}


def register_solver(solver: Solver) -> None:
    """Make a solver of your own available to `solve`, `plan` and `compare`, under its `name`.

    Registering a name again replaces the earlier solver. `auto` never picks a registered solver,
    and its answers are certified as any other's are.

    Args:
        solver: an object with a string `name`, a method `refusal(task)` that says why it cannot
            take a `Task` or returns None, and a method `solve(task)` that returns an `Answer`.

    Raises:
        TypeError: if it lacks one of those three.
        ValueError: if the name is "auto", or that of a solver of ours or of cvxpy's.

    >>> import convexml as cm
    >>> class Origin:
    ...     name = "origin"
    ...     def refusal(self, task):
    ...         return None if task.structure else "it needs a structure"
    ...     def solve(self, task):
    ...         return cm.Answer(z=0 * task.structure.linear, polish=True, multipliers=[None])
    >>> problem = cm.least_squares([[0.0], [1.0], [2.0]], [1.0, 2.0, 4.0])
    >>> cm.solve(problem, Origin()).status  # polishing alone solves a quadratic
    'optimal'
    >>> cm.register_solver(Origin())  # doctest: +SKIP
    >>> cm.solve(problem, "origin").solver  # doctest: +SKIP
    'origin'
    """
    key = _checked(solver).name.lower()
    if key == "auto" or key in OURS or any(key == s.name.lower() for s in backends()):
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
    return [*OURS.values(), *backends(), *_registered.values()]


def solver_named(name: str | Solver) -> Solver:
    """A solver by its name in any letter case. A solver itself is passed through."""
    if not isinstance(name, str):
        return _checked(name)
    key = name.lower()
    found = OURS.get(key) or _registered.get(key)
    found = found or next((s for s in backends() if s.name.lower() == key), None)
    if found is None:
        require_installed(name)
        names = ", ".join(solver.name for solver in every_solver())
        raise ValueError(f"There is no solver named {name!r}. The solvers are auto, {names}.")
    return found
