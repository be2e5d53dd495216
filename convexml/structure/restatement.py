"""Restate a problem as a real DCP problem that cvxpy can evaluate, with the way back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.complex2real.complex2real import Complex2Real
from cvxpy.reductions.dgp2dcp.dgp2dcp import Dgp2Dcp
from cvxpy.reductions.eliminate_zero_sized import EliminateZeroSized
from cvxpy.reductions.solution import Solution

from convexml.expressions import nodes
from convexml.linalg.storage import EPSILON
from convexml.structure.reader.graphs import graph

_NESTED = {nodes.Partial, nodes.Perspective, nodes.Support, cp.transforms.indicator}
"""Expressions whose value is itself the optimum of a problem."""


@dataclass
class Restatement:
    """`problem` has the optimum of the one that was `written`, or for `gp` its logarithm."""

    written: cp.Problem
    problem: cp.Problem
    gp: bool = False
    steps: list[tuple[Any, Any]] = field(default_factory=list)

    def reduce(self, reduction: Any) -> None:
        """Apply one of cvxpy's reductions."""
        before = self.problem
        self.problem, inverse = reduction.apply(before)
        reduction.update_parameters(before)
        self.steps.append((reduction, inverse))

    def apply(self, values: Mapping[int, Any]) -> dict[int, Any]:
        """Values of the written problem's variables, as those of the restated one's."""
        found = dict(values)
        for reduction, _ in self.steps:
            if isinstance(reduction, Complex2Real):
                found = reduction.var_backward(found)
            elif isinstance(reduction, Dgp2Dcp):
                new = reduction.var_id_map
                with np.errstate(all="ignore"):
                    found = {new[key][0]: np.log(x) for key, x in found.items()}
        return found

    def invert(self, values: Mapping[int, Any], duals: Mapping[int, Any]) -> tuple[Any, Any]:
        """Values and multipliers of the restated problem, as those of the written one."""
        solution = Solution(cp.OPTIMAL, 0.0, _Zeros(values), _Zeros(duals), {})
        for reduction, inverse in reversed(self.steps):
            solution = reduction.invert(solution, inverse)
        found = {
            v.id: solution.primal_vars.get(v.id, np.zeros(v.shape))
            for v in self.written.variables()
        }
        return found, dict(solution.dual_vars or {})

    def value(self, restated: float) -> float:
        """The written problem's objective."""
        with np.errstate(over="ignore"):
            return float(np.exp(restated)) if self.gp else restated


class _Zeros(dict[int, Any]):
    """A part of a complex constraint that is not there has no multiplier."""

    def __missing__(self, key: int) -> float:
        return 0.0


def restate(problem: cp.Problem, tree: list[Any], gp: bool) -> Restatement:
    """The restatement of a problem with these nodes, which is nearly always that very problem."""
    found = Restatement(problem, problem, gp)
    if gp:
        found.reduce(Dgp2Dcp())
    if any(0 in getattr(node, "shape", ()) for node in tree if not node.args):
        found.reduce(EliminateZeroSized())
    if any(type(node) in _NESTED for node in tree):
        found.problem = _flattened(found.problem)
    if any(isinstance(node, nodes.Leaf) and node.is_complex() for node in tree):
        found.problem = _rewritten(found.problem, lambda node: node.args, _hermitian)
        found.reduce(Complex2Real())
    if not found.problem.variables():
        # A constant is the optimum of itself plus a square.
        objective, square = found.problem.objective, cp.square(cp.Variable())
        cost = objective.expr + (square if isinstance(objective, cp.Minimize) else -square)
        found.problem = cp.Problem(type(objective)(cost), found.problem.constraints)
    return found


def _flattened(problem: cp.Problem) -> cp.Problem:
    """The problem with the variables and the constraints of those inside it as its own."""
    added: list[cp.Constraint] = []

    def below(node: Any) -> list[Any]:
        if type(node) is nodes.Partial:
            return [node.args[0].objective.expr, *node.args[0].constraints]
        return node.args

    def flatten(node: Any, args: list[Any]) -> Any:
        if type(node) is nodes.Partial:
            added.extend(args[1:])
            return args[0]
        if type(node) in _NESTED:
            value, constraints = graph(node, args)
            added.extend(constraints)
            return value
        return nodes.rebuilt(node, args)

    flat = _rewritten(problem, below, flatten)
    return cp.Problem(flat.objective, flat.constraints + added)


def _hermitian(node: Any, args: list[Any]) -> Any:
    """The node, made Hermitian if it is a matrix of data that is so but for rounding.

    Otherwise the imaginary part of tr(AX) = b would be an equation, made of that rounding.
    """
    if (
        type(node) is cp.Constant
        and node.is_complex()
        and node.ndim
        and node.shape == node.shape[:1] * 2
    ):
        A = node.value
        if 0 < abs(A - A.conj().T).max() <= 4 * A.shape[0] * EPSILON * abs(A).max():
            return cp.Constant((A + A.conj().T) / 2)
    return nodes.rebuilt(node, args)


def _rewritten(
    problem: cp.Problem, below: Callable[[Any], list[Any]], rewrite: Callable[..., Any]
) -> cp.Problem:
    parts, done = [problem.objective, *problem.constraints], dict[int, Any]()
    objective, *constraints = (nodes.bottom_up(part, below, rewrite, done) for part in parts)
    return cp.Problem(objective, constraints)
