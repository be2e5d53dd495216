"""Take the units out of a solver's data, since its tolerances are partly absolute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.linalg.equilibration import largest_entries
from convexml.solvers.cone_program import ConeProgram


@dataclass
class Units:
    """A program whose rows are divided by `rows`, its x by `point` and its costs by `cost`.

    All are powers of two, and 1 where the numbers are moderate already.
    """

    rows: np.ndarray
    point: float
    cost: float

    @classmethod
    def of(cls, program: ConeProgram) -> Units:
        """The units that bring a program's numbers near 1."""
        sizes = largest_entries(program.A, program.cones.labels)
        rows = _power(sizes, 1e3)
        levels = np.abs(program.b / rows)[(program.b != 0) & (sizes > 0)]
        # The level nearest to 1, so that a far bound does not shrink all the others.
        point = float(_power(np.clip(1, levels.min(), levels.max()), 100)) if len(levels) else 1.0
        cost = max(np.abs(program.c).max(), point * np.abs(program.P.data).max(initial=0))
        return cls(rows, point, float(_power(cost, 30)))

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        """cvxpy's data for a cone solver, in these units."""
        data, start = data | {"c": data["c"] / self.cost}, 0
        if "P" in data:
            data["P"] = data["P"] * (self.point / self.cost)
        for matrix, side in (("A", "b"), ("G", "h")):
            if data.get(matrix) is not None:
                rows = self.rows[start : start + len(data[side])]
                data[matrix] = type(data[matrix])(sp.diags_array(1 / rows) @ data[matrix])
                data[matrix].sort_indices()
                data[side], start = data[side] / rows / self.point, start + len(rows)
        return data

    def invert(self, found: Any, constraints: list[Any]) -> None:
        """Put the units back into a cvxpy `Solution` of the program with these constraints."""
        found.primal_vars = {k: self.point * np.asarray(x) for k, x in found.primal_vars.items()}
        start, duals = 0, found.dual_vars
        for key in (c.id for c in constraints if c.id in duals):
            shape, size = np.shape(duals[key]), np.size(duals[key])
            rows = self.rows[start : start + size].reshape(shape, order="F")
            duals[key], start = self.cost / rows * duals[key], start + size


def _power(sizes: Any, moderate: float) -> np.ndarray:
    extreme = (sizes > moderate) | ((sizes > 0) & (sizes < 1 / moderate))
    return np.where(extreme, np.exp2(np.frexp(sizes)[1]), 1.0)
