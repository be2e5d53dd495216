"""Hand a cone program straight to PIQP, Clarabel or SCS, with no use of cvxpy's compiler."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from convexml.errors import SolveError, TooLargeError
from convexml.runtime.memory import require_memory
from convexml.solvers.backends.options import BACKEND_OPTIONS, Call
from convexml.solvers.backends.quiet import guarded
from convexml.solvers.backends.refusal import compiled_need
from convexml.solvers.base import StructureSolver
from convexml.solvers.cone_program import ConeProgram
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer, Task
from convexml.solvers.standard_form import StandardForm
from convexml.structure import Structure


@dataclass
class ConeSolution:
    """A backend's point, its multipliers, and its own word for how it ended."""

    x: np.ndarray
    y: np.ndarray
    status: str
    iterations: int


def solve_program(name: str, program: ConeProgram, accuracy: float, task: Task) -> ConeSolution:
    """Run one of the three, with the task's options, on a program whose triangles are upper."""
    known, cones, order = BACKEND_OPTIONS[name], program.cones, np.arange(len(program.b))
    if name == cp.SCS:  # It takes the lower triangles.
        starts = cones.starts[cones.linear + len(cones.soc) :]
        for start, side in zip(starts, cones.psd, strict=False):
            j, i = np.triu_indices(side)
            order[start : start + len(i)] = start + i * (i + 1) // 2 + j
    P, A, b = program.P.tocsc(), program.A[order].tocsc(), program.b[order]
    A.sort_indices()
    if name == cp.PIQP:
        equal, below = slice(cones.zero), slice(cones.zero, None)
        data = {"P": P, "q": program.c, "A": A[equal], "b": b[equal], "F": A[below], "G": b[below]}
    else:
        pairs = [alphas[0] for alphas in cones.power if len(alphas) == 2]
        dims = SimpleNamespace(**vars(cones), p3d=pairs, pnd=cones.power[len(pairs) :])
        data = {"P": P, "c": program.c, "A": A, "b": b, "dims": dims}
    interface = (SOLVER_MAP_QP if name == cp.PIQP else SOLVER_MAP_CONIC)[name]
    options = known.arguments(accuracy, task.seconds_left, False, task.options)
    raw, _ = known.run(Call(interface, data, options, task.verbose, task.seconds_left))
    found = ConeSolution(*_PARTS[name](raw))
    found.x, found.y = np.array(found.x), np.array(found.y)[np.argsort(order)]
    return found


_PARTS: dict[str, Any] = {
    cp.CLARABEL: lambda raw: (raw.x, raw.z, str(raw.status), raw.iterations),
    cp.PIQP: lambda raw: (raw.x, np.r_[raw.y, raw.z_u], raw.info.status.name, raw.info.iter),
    cp.SCS: lambda raw: (raw["x"], raw["y"], raw["info"]["status"], raw["info"]["iter"]),
}


@dataclass
class Lowered(StructureSolver):
    """One of the three, on the standard form of a Structure. Only `auto` runs it so."""

    name: str

    def unfit(self, structure: Structure) -> str | None:
        """It is only ever given cones that it takes."""
        return None

    def run(self, structure: Structure, task: Task, progress: Progress) -> Answer:
        require_memory(*compiled_need(sum(term.matrix.entries for term in structure.terms)))
        form, known = StandardForm(structure), BACKEND_OPTIONS[self.name]
        for side in form.program.cones.psd:
            what = f"The {side:,} × {side:,} semidefinite block"
            require_memory(known.psd_bytes(side), what, "Use a smaller matrix.")
        with guarded(self.name, task):
            found = solve_program(self.name, form.program, task.tol / 1000, task)
        status = found.status.lower()
        if "infeasible" in status or "unbounded" in status:
            claim: Any = "unbounded" if "dual" in status or "unbounded" in status else "infeasible"
            return Answer(claim=claim, iterations=found.iterations)
        if found.iterations >= task.options.get("max_iters", np.inf):
            # Going on from such a point would cost more than the next solver does.
            raise TooLargeError(f"{self.name} needs over {found.iterations:,} iterations.")
        if not np.isfinite(found.x.sum() + found.y.sum()):
            raise SolveError(f"{self.name} stopped with the status {found.status}, and no point.")
        return Answer(*form.invert(found.x, found.y), iterations=found.iterations, polish=True)
