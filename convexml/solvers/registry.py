"""Every solver by name."""

from convexml.solvers.backends import backends
from convexml.solvers.backends.adapter import require_installed
from convexml.solvers.coordinate import CoordinateDescent
from convexml.solvers.direct import Direct
from convexml.solvers.gradient_descent import GradientDescent
from convexml.solvers.interior_point.solver import InteriorPoint
from convexml.solvers.newton import Newton
from convexml.solvers.protocol import Solver
from convexml.solvers.smo import SMO

OURS: dict[str, Solver] = {
    solver.name: solver
    for solver in (
        Direct(),
        InteriorPoint(),
        Newton(),
        CoordinateDescent(),
        SMO(),
        GradientDescent(),
    )
}

_registered: dict[str, Solver] = {}


def register_solver(solver: Solver) -> None:
    """Make a solver of your own available to `solve`, `plan` and `compare`, under its `name`.

    It follows the `Solver` protocol. Registering a name again replaces the earlier solver.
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
