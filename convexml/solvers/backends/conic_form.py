"""A problem compiled for one backend, and the ways between it and its cone program."""

import threading
from collections.abc import Iterable
from copy import copy
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.problems.problem_form import make_problem_form
from cvxpy.reductions.cone_format import format_cone_prog
from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeMatrixStuffing
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.solver_inverse_data import SolverInverseData
from cvxpy.reductions.solvers.solving_chain import _build_solving_chain
from cvxpy.reductions.solvers.utilities import expcone_permutor

from convexml.inputs.tables import dense
from convexml.solvers.backends.lifting import Lifting
from convexml.solvers.backends.rewrite import private_copy
from convexml.solvers.backends.units import Units
from convexml.solvers.cone_program import ConeProgram, Cones

COMPILER = threading.Lock()
"""Held while compiling: cvxpy takes its ids from one counter, which has no lock."""


class ConicForm:
    """A backend's `data` for a private copy of a problem, whose squares are scaled for `near`."""

    def __init__(
        self,
        problem: cp.Problem,
        interface: Any,
        stalled: Iterable[Any],
        near: dict[int, Any] | None,
    ) -> None:
        self.problem = private_copy(problem, interface.supports_quad_obj(), near)
        self.interface = interface = copy(interface)
        # The backend gets bounds as constraints, since those that cvxpy infers can be wrong.
        interface.BOUNDED_VARIABLES = False
        if stalled:
            interface.STATUS_MAP = interface.STATUS_MAP | dict.fromkeys(stalled, cp.USER_LIMIT)
        self.sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
        program = self.problem
        if interface.REQUIRES_CONSTR:  # SCS refuses a program without rows.
            program = cp.Problem(program.objective, [*program.constraints, cp.Constant(0) <= 1])
        # The public route takes no changed interface under the solver's own name.
        form = make_problem_form(program, gp=False, ignore_dpp=True)
        self._chain = _build_solving_chain(program, interface, form, ignore_dpp=True)
        # Stuffing turns the trees into matrices, so it is the last chance to lift a sum.
        steps = self._chain.reductions
        steps.insert([type(step) for step in steps].index(ConeMatrixStuffing), Lifting())
        self.data, self._inverse = self._chain.apply(program)
        self._program = self.data[cp.settings.PARAM_PROB]
        self.integer = bool(self._program.is_mixed_integer())
        self.scaling: Units | None = None
        self.offset = float(np.sum(self._inverse[-1].get(cp.settings.OFFSET, 0.0)))
        self.cone = self._cone_program()

    def require_finite(self) -> None:
        """Raise `ValueError` if the data are not all finite."""
        cone = self.cone
        if not all(np.isfinite(part).all() for part in (cone.P.data, cone.c, cone.A.data, cone.b)):
            raise ValueError("The problem's data hold NaN, or an infinity that is not a bound.")

    def normalise(self) -> None:
        """Take the units out of a cone solver's `data`. `read` puts them back."""
        if len(self.cone.b):
            self.scaling = Units.of(self.cone)
            self.data = self.scaling.apply(self.data)

    def read(self, raw: Any) -> Solution:
        """A solver's raw output as a solution of the cone program."""
        found = self.interface.invert(raw, SolverInverseData(self._inverse[-1], self.interface, {}))
        if self.scaling is not None:
            self.scaling.invert(found, self._program.constraints)
        return found

    def objective(self, reported: float) -> float:
        """The problem's objective, from the one that the solver reports."""
        unit = 1.0 if self.scaling is None else self.scaling.point * self.scaling.cost
        return self.sign * (unit * reported + self.offset)

    def point(self, solution: Solution) -> np.ndarray | None:
        """The x of a solution, if it has a finite one."""
        # cvxpy's interface to SCIP appends a column for each row of a second-order cone.
        size = self._program.x.size
        return _finite([np.ravel(x)[:size] for x in (solution.primal_vars or {}).values()], size)

    def integers(self) -> tuple[np.ndarray, np.ndarray]:
        """Which entries of x are boolean, and which are integer."""
        x, index = self._program.x, np.arange(self._program.x.size)
        return np.isin(index, x.boolean_idx), np.isin(index, x.integer_idx)

    def multipliers(self, solution: Solution) -> np.ndarray | None:
        """The y of a solution, if it has a finite one."""
        duals = solution.dual_vars or {}
        parts = [duals[c.id] for c in self._program.constraints if c.id in duals]
        return _finite(parts, self._program.constr_size)

    def values(self, x: np.ndarray) -> dict[int, np.ndarray]:
        """The user's variables at x, by id."""
        values = self._invert(
            Solution(cp.OPTIMAL, 0.0, {self._program.x.id: x}, {}, {})
        ).primal_vars
        return {v.id: np.array(dense(values[v.id])) for v in self.problem.variables()}

    def duals(self, solution: Solution) -> dict[int, Any] | None:
        """The multipliers of the user's constraints, by id, laid out as their `dual_value`."""
        if self.multipliers(solution) is None:
            return None
        x = {self._program.x.id: np.zeros(self._program.x.size)}
        duals = self._invert(Solution(cp.OPTIMAL, 0.0, x, solution.dual_vars, {})).dual_vars
        found = {}
        for constraint in (c for c in self.problem.constraints if c.id in duals):
            # A copy, since a constraint on constants alone is still the user's own.
            (own := constraint.copy()).save_dual_value(duals[constraint.id])
            found[constraint.id] = own.dual_value
        return found

    def _invert(self, solution: Solution) -> Solution:
        steps = list(zip(self._chain.reductions, self._inverse, strict=True))[:-1]
        for reduction, inverse in reversed(steps):
            solution = reduction.invert(solution, inverse)
        return solution

    def _cone_program(self) -> ConeProgram:
        """The program in one layout, whichever the solver was given."""
        program = format_cone_prog(self._program, [0, 1, 2])
        *P, c, _, A, b = program.apply_parameters(quad_obj=program.has_quad_obj)
        dims, kind = program.cone_dims, self.interface.PSD_TRIANGLE_KIND
        power = [(alpha, 1 - alpha) for alpha in dims.p3d] + list(dims.pnd)
        triangle = kind and kind.name.lower()
        cones = Cones(dims.zero, dims.nonneg, dims.soc, dims.psd, dims.exp, power, triangle)
        rows = np.arange(len(b))
        if dims.exp:
            start = cones.starts[-dims.exp - len(power)]
            order = expcone_permutor(dims.exp, self.interface.EXP_CONE_ORDER)
            rows[start : start + len(order)] = start + order
        quadratic = sp.csr_array(P[0] if P else (len(c), len(c)))
        return ConeProgram(quadratic, c, -sp.csr_array(A)[rows], b[rows], cones)


def _finite(parts: list[Any], size: int) -> np.ndarray | None:
    vector = np.concatenate([[], *(np.ravel(part, order="F") for part in parts)]).astype(float)
    return vector if len(vector) == size and np.isfinite(vector).all() else None
