"""A private copy of a problem, spelled so that cvxpy compiles it correctly.

Variables and constraints keep their ids, so an answer to the copy is an answer to the original.
"""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.logic import LogicExpression
from cvxpy.transforms.partial_optimize import PartialProblem

from convexml.expressions import nodes
from convexml.inputs.tables import dense
from convexml.linalg.spectral import square_root

_INFINITY = np.array([0.0, np.inf, -np.inf])  # Indexed by a sign.


def with_sums_of_squares(problem: cp.Problem) -> cp.Problem:
    """The problem with ‖e‖² written as a sum of squares, which QP solvers take. Reads no data."""
    return _Rewriter().problem(problem)


def private_copy(
    problem: cp.Problem, quadratic: bool = True, near: Mapping[int, np.ndarray] | None = None
) -> cp.Problem:
    """The problem on variables of its own, with numbers for parameters.

    `quadratic` says whether the solver takes a quadratic objective as it stands. If not, squares
    become cones, which are scaled for the values `near`, or for zero.
    """
    if quadratic:
        return _Copier({}).problem(problem)
    zero = {v.id: np.zeros(v.shape) for v in problem.variables()}
    return _Copier({}, near=_Copier(near or zero)).problem(problem)


def with_values(problem: cp.Problem, values: Mapping[int, Any]) -> cp.Problem:
    """A private copy of the problem, with arrays or expressions for the variables of these ids."""
    return _Copier(values).problem(problem)


def remaining(problem: cp.Problem, values: Mapping[int, Any]) -> cp.Problem:
    """The same, without the constraints that have no variable left."""
    fixed = with_values(problem, values)
    return cp.Problem(fixed.objective, [c for c in fixed.constraints if c.variables()])


class _Rewriter:
    def problem(self, problem: cp.Problem) -> cp.Problem:
        objective = type(problem.objective)(self.visit(problem.objective.expr, top=True))
        # A constraint that is listed twice has one multiplier.
        constraints = {constraint.id: constraint for constraint in problem.constraints}
        return cp.Problem(objective, self.visit(list(constraints.values())))

    def visit(self, node: Any, top: bool = False) -> Any:
        """`top` is true where only affine operations lie between the node and the objective."""
        if isinstance(node, list):
            return [self.visit(item) for item in node]
        if not node.args:
            return self.leaf(node)
        affine = top and isinstance(node, cp.atoms.atom.Atom) and node.is_atom_affine()
        return self.branch(node, [self.visit(arg, affine) for arg in node.args], top)

    def leaf(self, node: Any) -> Any:
        return node

    def branch(self, node: Any, args: list[Any], top: bool) -> Any:
        squared = type(node) in nodes.POWERS and node.p.value == 2
        if squared and type(norm := args[0]) in nodes.PNORMS and norm.p == 2 and norm.shape == ():
            return cp.sum_squares(norm.args[0])
        return nodes.rebuilt(node, args)


class _Copier(_Rewriter):
    def __init__(self, fixed: Mapping[int, np.ndarray], near: _Copier | None = None) -> None:
        self.near = near
        self.leaves = {key: cp.Expression.cast(value) for key, value in fixed.items()}

    def leaf(self, node: Any) -> Any:
        if isinstance(node, cp.Constant):
            return node
        if node.id not in self.leaves:
            self.leaves[node.id] = twin(node)
        return self.leaves[node.id]

    def branch(self, node: Any, args: list[Any], top: bool) -> Any:
        if isinstance(node, nodes.Inequality):
            return _finite_inequality(args[0], args[1], node.id)
        if isinstance(node, cp.maximum | cp.minimum):
            args = _finite_pieces(args, 1 if isinstance(node, cp.maximum) else -1)
        if isinstance(node, cp.SOC) and (height := _infinities(args[0]))[1].any():
            (t, level), X = height, args[1]
            kept = 1.0 * (level == 0)
            across = kept.reshape(-1, 1) if node.axis and X.ndim == 2 else kept
            args = [cp.multiply(kept, t) + level, cp.multiply(across, X)]
        if isinstance(node, LogicExpression) and all(arg.is_constant() for arg in args):
            return cp.Constant(node.numeric([arg.value for arg in args]))
        if isinstance(node, PartialProblem):
            inner, outer = (self.visit(list(vs)) for vs in (node.opt_vars, node.dont_opt_vars))
            free = [v for v in outer if isinstance(v, cp.Variable)]
            return PartialProblem(args[0], inner, free, node.solver, **node._solve_kwargs)
        if isinstance(node, nodes.QuadForm) and not node.args[1].is_complex():
            sign = 1 if node.args[1].is_psd() else -1
            return sign * self.convex_form(args[0], sign * args[1].value, top)
        return self.balanced(super().branch(node, args, top))

    def convex_form(self, x: cp.Expression, P: Any, top: bool) -> cp.Expression:
        P = (P + P.T) / 2
        if (top and self.near is None) or sp.issparse(P):
            return nodes.QuadForm(x, cp.psd_wrap(cp.Constant(P)))
        # cvxpy's own factorisation takes a matrix that is singular to rounding for indefinite.
        root = square_root(P)
        return self.balanced(cp.sum_squares((root if len(root) else 0 * P) @ x))

    def balanced(self, node: Any) -> Any:
        """‖e‖² as s·(‖e‖²/s): the cone for ‖e‖² ≤ t adds t to 1, which loses digits if t is large.

        s = √‖e‖ shares the imbalance between the cone and the objective, which suits ECOS best.
        """
        if self.near is None or not isinstance(node, cp.quad_over_lin):
            return node
        e, divisor = node.args
        s = np.sqrt(np.linalg.norm(dense(self.near.visit(e).value)))
        return s * node.copy([e, s * divisor]) if 0 < s < np.inf else node


def twin(leaf: cp.Variable | cp.Parameter, **changes: Any) -> cp.Expression:
    """A parameter's value, or a new variable of the same id, with `changes` to its attributes."""
    if isinstance(leaf, cp.Parameter):
        return cp.Constant(leaf.value)
    attributes = leaf.attributes | changes
    if leaf.bounds is not None:
        attributes["bounds"] = [
            bound.value if isinstance(bound, cp.Expression) else bound for bound in leaf.bounds
        ]
    return cp.Variable(leaf.shape, leaf.name(), var_id=leaf.id, **attributes)


def _finite_inequality(low: cp.Expression, high: cp.Expression, key: int) -> cp.Constraint:
    """low ≤ high, with 0 ≤ 1 in the rows that an infinite side makes true, 0 ≤ −1 if false."""
    (low, below), (high, above) = _infinities(low), _infinities(high)
    if not (below.any() or above.any()):
        return nodes.Inequality(low, high, key)
    kept = 1.0 * ((below == 0) & (above == 0))
    return nodes.Inequality(cp.multiply(kept, low - high), cp.Constant(np.sign(above - below)), key)


def _finite_pieces(args: list[Any], sign: int) -> list[Any]:
    """The arguments of a maximum, with another one's entries where one is −∞; so for a minimum."""
    for k, arg in enumerate(args):
        finite, level = _infinities(arg)
        if level.any() and (idle := sign * level < 0).sum() == np.count_nonzero(level):
            for other, its_level in map(_infinities, args[:k] + args[k + 1 :]):
                taken = idle & (its_level == 0)
                finite = cp.multiply(1.0 * ~taken, finite) + cp.multiply(1.0 * taken, other)
                idle = idle & ~taken
            args = args if idle.any() else [*args[:k], finite, *args[k + 1 :]]
    return args


def _infinities(node: Any) -> tuple[Any, np.ndarray]:
    """An affine expression with zeros for its infinite constants, and the signs of those."""
    if node.is_constant():
        if not sp.issparse(value := node.value) and (infinite := np.isinf(value)).any():
            return cp.Constant(np.where(infinite, 0.0, value)), np.sign(value) * infinite
    elif isinstance(node, AffAtom):
        # The constant of a product is a coefficient, which carries the other side's infinities.
        factors = [type(node) in nodes.PRODUCTS and arg.is_constant() for arg in node.args]
        pairs = list(zip(node.args, factors, strict=True))
        found = [(arg, np.zeros(())) if factor else _infinities(arg) for arg, factor in pairs]
        if any(level.any() for _, level in found):
            inputs = [
                arg.value if factor else np.broadcast_to(_INFINITY[np.int8(level)], arg.shape)
                for (arg, factor), (_, level) in zip(pairs, found, strict=True)
            ]
            with np.errstate(all="ignore"):
                level = np.broadcast_to(np.sign(dense(node.numeric(inputs))), node.shape)
            # ∞ − ∞ and 0·∞ have no meaning.
            if not np.isnan(level).any():
                return node.copy([arg for arg, _ in found]), level
    return node, np.zeros(())
