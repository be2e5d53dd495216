"""Give a long sum a variable of its own, where cvxpy's compiler would copy it into many rows.

`w <= sum(w) / n` has n² entries as it stands, and 3n as `w <= t`, `t == sum(w) / n`.
"""

from collections.abc import Hashable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.reductions.reduction import Reduction

from convexml.expressions import nodes
from convexml.inputs.tables import dense
from convexml.runtime.memory import require_memory
from convexml.solvers.backends.refusal import BYTES_PER_ENTRY, compiled_need

_FEW = 3e7 / BYTES_PER_ENTRY
"""So many entries take 30 MB, which is not worth changing a problem for."""


class Lifting(Reduction):
    """A step of cvxpy's chain, by which all is affine but the objective's quadratic forms.

    It counts the coefficients in each entry of each expression, from the leaves up.
    """

    def accepts(self, problem: cp.Problem) -> bool:
        return True

    def apply(self, problem: cp.Problem) -> tuple[cp.Problem, Any]:
        """The lifted problem. Raises `TooLargeError` if even that would not fit in memory."""
        roots = [problem.objective, *problem.constraints]
        if sum(v.size for v in problem.variables()) * sum(map(_rows, roots)) <= _FEW:
            return problem, None
        self.equations: list[cp.Constraint] = []
        self.entries = 0.0
        self.sums: dict[Hashable, cp.Variable | None] = {}
        objective, *constraints = map(self._root, roots)
        return cp.Problem(objective, constraints + self.equations), None

    def invert(self, solution: Any, inverse_data: Any) -> Any:
        """The steps before this one pick out the variables and constraints that they know."""
        return solution

    def _root(self, node: Any) -> Any:
        if isinstance(node, nodes.Equality | nodes.Inequality):
            # Only the difference of the two sides shows how they are broadcast.
            node = type(node)(node.expr, cp.Constant(0.0), node.id)
        args = [self._visit(arg) for arg in node.args]
        self._count(sum(counts.sum() for _, counts in args))
        return nodes.rebuilt(node, [arg for arg, _ in args])

    def _count(self, entries: float) -> None:
        self.entries += entries
        require_memory(*compiled_need(int(self.entries)))

    def _visit(self, node: Any) -> tuple[Any, np.ndarray]:
        if node.is_constant() or not isinstance(node, AffAtom):
            return node, np.broadcast_to(float(not node.is_constant()), node.shape)
        key = (type(node), *map(id, node.args), node.shape)
        if (known := self.sums.get(key)) is not None:
            return known, np.ones(node.shape)
        args = [self._visit(arg) for arg in node.args]
        counts = _counts(node, args)
        for i, (arg, own) in enumerate(args):
            if counts.sum() <= _FEW or own.max(initial=0) <= 1 or not arg.is_affine():
                continue
            ones = np.ones(arg.shape)
            fewer = _counts(node, [*args[:i], (arg, ones), *args[i + 1 :]])
            # X @ (u − v) has twice the entries of X @ t, which a solver takes in its stride.
            if counts.sum() > 4 * (fewer.sum() + own.sum()):
                args[i], counts = (self._lifted(arg, own), ones), fewer
        new = nodes.rebuilt(node, [arg for arg, _ in args])
        # A loop over the rows broadcasts a sum too, by meeting it again and again.
        if type(node) in (nodes.Sum, nodes.MatMul) and node.size == 1 and counts.sum() > 4:
            if key in self.sums and self.entries > _FEW and new.is_affine():
                self.sums[key] = self._lifted(new, counts)
                return self.sums[key], np.ones(node.shape)
            self.sums[key] = None
        return new, counts

    def _lifted(self, node: Any, counts: np.ndarray) -> cp.Variable:
        variable = cp.Variable(node.shape)
        self.equations.append(cp.Zero(variable - node))
        self._count(counts.sum())
        return variable


def _rows(node: Any) -> int:
    """The size of the largest expression in a tree."""
    return max([getattr(node, "size", 1), *map(_rows, node.args)]) if node.args else 1


def _counts(node: Any, args: list[tuple[Any, np.ndarray]]) -> np.ndarray:
    """An affine atom adds up its arguments' counts as it does their values, if factors are 1."""
    values = [counts for _, counts in args]
    if type(node) in nodes.PRODUCTS:
        values = [1.0 * (arg.value != 0) if arg.is_constant() else n for arg, n in args]
    return np.abs(dense(node.numeric(values))).reshape(node.shape)
