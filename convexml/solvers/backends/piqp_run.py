"""Run PIQP. As a script, this reads the arguments of `solve` and writes its result, as pickles.

It imports neither cvxpy nor the rest of this package, so that its process starts quickly.
"""

import os
import pickle
import sys
from types import SimpleNamespace
from typing import Any


def solve(matrices: dict[str, Any], options: dict[str, Any]) -> SimpleNamespace:
    """What cvxpy reads of PIQP's result, which itself does not pickle."""
    import piqp

    solver: Any = piqp.SparseSolver()
    settings = dict(options)
    if (backend := settings.pop("backend", "sparse")) == "dense":
        solver = piqp.DenseSolver()
        matrices = matrices | {key: matrices[key].toarray() for key in "PAG"}
    elif backend != "sparse":
        raise ValueError(f"backend is 'sparse' or 'dense', not {backend!r}")
    for name, value in settings.items():
        try:
            setattr(solver.settings, name, value)
        except (AttributeError, TypeError) as error:
            raise TypeError(f"it has no setting {name} that takes {value!r}") from error
    solver.setup(**matrices)
    status, found = SimpleNamespace(name=solver.solve().name), solver.result
    figures = {name: getattr(found.info, name) for name in ("run_time", "primal_obj", "iter")}
    vectors = {name: getattr(found, name).copy() for name in ("x", "y", "z_u")}
    return SimpleNamespace(info=SimpleNamespace(status=status, **figures), **vectors)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # PIQP's log must not mix with the result.
        try:
            pickle.dump(solve(*pickle.load(sys.stdin.buffer)), results)
        except Exception as error:
            pickle.dump(error, results)
