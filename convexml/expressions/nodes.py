"""cvxpy's internals: its node classes, their values, and where a solution is stored."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms import affine
from cvxpy.atoms.affine import wraps
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.quad_form import SymbolicQuadForm
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution
from cvxpy.transforms.partial_optimize import PartialProblem

from convexml.expressions.leaves import Coefficients, Data, Gram
from convexml.linalg import storage

# cvxpy's node classes, to be matched by exact type, since a subclass may mean something else.
# A class that is also the function that users call, such as `cp.abs`, needs no line here.
Add = cp.AddExpression
Negate = affine.unary_operators.NegExpression
Multiply = cp.multiply
Divide = affine.binary_operators.DivExpression
MatMul = cp.MulExpression
Kron = cp.kron
Sum = cp.Sum
CumSum = cp.cumsum
Trace = cp.Trace
Promote = affine.promote.Promote
Index = affine.index.index
Hstack = affine.hstack.Hstack
Vstack = affine.vstack.Vstack
Huber = cp.HuberAtom
QuadForm = cp.QuadForm
Perspective = PerspectiveAtom
Support = SuppFuncAtom
Partial = PartialProblem
Equality = cp.constraints.Equality
Inequality = cp.constraints.Inequality
AffineAtom = affine.affine_atom.AffAtom
Leaf = cp.expressions.leaf.Leaf
Elementwise = cp.atoms.elementwise.elementwise.Elementwise

VARIABLES = {cp.Variable, Coefficients}
CONVOLUTIONS = {cp.conv, cp.convolve}
POWERS = {cp.Power, cp.PowerApprox}
PNORMS = {cp.Pnorm, cp.PnormApprox}
GEO_MEANS = {cp.GeoMean, cp.GeoMeanApprox}
QUAD_FORMS = {QuadForm, SymbolicQuadForm}
INDEXINGS = {Index, affine.index.special_index}
BROADCASTS = {Promote, cp.broadcast_to}
STACKS = {Hstack, Vstack, affine.concatenate.Concatenate}
DIAGONALS = {affine.diag.diag_mat, affine.diag.diag_vec}
WRAPS = {wraps.psd_wrap, wraps.nsd_wrap, wraps.symmetric_wrap, wraps.nonneg_wrap, wraps.nonpos_wrap}
REARRANGEMENTS = {cp.reshape, cp.transpose, cp.upper_tri}
REARRANGEMENTS |= INDEXINGS | BROADCASTS | STACKS | DIAGONALS | WRAPS
"""Nodes each of whose entries is one entry of an argument, or zero."""
PRODUCTS = {MatMul, Multiply, Divide, Kron, *CONVOLUTIONS}
"""Affine nodes whose constant argument is a coefficient."""
AFFINE = REARRANGEMENTS | PRODUCTS | {Add, Negate, Sum, CumSum, Trace, cp.real, cp.imag, cp.conj}

Matvec = Callable[[Any, np.ndarray], np.ndarray]


class UnknownExpressionError(Exception):
    """Part of a problem that the Structure cannot hold."""

    def __init__(self, culprit: cp.Expression | cp.Constraint) -> None:
        super().__init__(type(culprit).__name__)
        self.culprit = culprit


def is_even_power(node: Any) -> bool:
    """Whether a power is defined for negative numbers too. To cvxpy, only 2, 4, 8, … are."""
    return bool(node.p.value > 1 and np.log2(node.p.value) % 1 == 0)


def bottom_up[T](
    root: Any, children: Callable[[Any], list[Any]], combine: Callable[..., T], done: dict[int, T]
) -> T:
    """Fold a tree without recursion, visiting a shared node once. `done` is keyed by `id`."""
    stack = [(root, None)]
    while stack:
        node, below = stack.pop()
        if below is not None:
            done[id(node)] = combine(node, [done[id(child)] for child in below])
        elif id(node) not in done:
            found = children(node)
            stack.append((node, found))  # type: ignore[arg-type]
            stack.extend((child, None) for child in found)
    return done[id(root)]


def rebuilt(node: Any, args: list[Any]) -> Any:
    """The node on these arguments, which is a copy only if one of them is new."""
    unchanged = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if unchanged else node.copy(args)


def every(roots: list[Any], left_to_right: bool = False) -> Iterator[Any]:
    """The nodes of some trees, each once and before those below it, without recursion."""
    step = -1 if left_to_right else 1
    stack: list[Any] = [list(roots)]
    seen = set()
    while stack:
        if type(node := stack.pop()) is list:
            stack += node[::step]  # the roots, or the constraints of a `partial_optimize`
        elif id(node) not in seen:
            seen.add(id(node))
            stack += node.args[::step]
            yield node


def evaluate(
    expression: cp.Expression,
    values: Mapping[int, Any] | None = None,
    done: dict[int, Any] | None = None,
    matvec: Matvec = storage.matvec,
) -> Any:
    """cvxpy's value of an expression, with leaves replaced by `values`, which are keyed by id.

    Unlike `expression.value`, it reads no variable that is given and builds no kernel matrix.
    Calls that share `done` evaluate a shared node once. `matvec` multiplies data by variables.
    """
    given = values or {}

    def combine(node: Any, args: list[Any]) -> Any:
        if 0 in node.shape:
            return np.zeros(node.shape)
        if type(node) is Gram:
            return node.matrix if node is not expression else node.value
        if not node.args:
            return given[node.id] if getattr(node, "id", None) in given else node.value
        if type(node) in (Partial, Support):
            return _inner_optimum(node, given)
        if type(node) is QuadForm and type(node.args[1]) is Gram:
            return np.ravel(args[0]) @ args[1].matvec(np.ravel(args[0]))
        if type(node) is MatMul and type(node.args[0]) is Gram and type(node.args[1]) is not Gram:
            return args[0].matvec(args[1])
        on_data = type(node) is MatMul and type(node.args[0]) is Data and args[0].ndim == 2
        if on_data and type(args[1]) is np.ndarray and args[1].ndim <= 2:
            return matvec(*args)
        pairs = zip(node.args, args, strict=True)
        args = [arg.value if type(arg) is Gram else value for arg, value in pairs]
        value = (
            _matrix_frac(*args)
            if type(node) is MatrixFrac
            else _with_settings(node, given).numeric(args)
        )
        # `upper_tri` gives a vector for a column.
        return np.reshape(value, node.shape) if type(node) is cp.upper_tri else value

    return bottom_up(expression, _needed, combine, {} if done is None else done)


def _inner_optimum(node: Any, given: Mapping[int, Any]) -> Any:
    """The value of a node that is a problem of its own, which cvxpy solves at the given values."""
    held = [(leaf, leaf.value) for leaf in node.variables() if leaf.id in given]
    try:
        for leaf, _ in held:
            leaf.save_value(given[leaf.id])
        return node.value
    finally:
        for leaf, value in held:
            leaf.save_value(value)


def _matrix_frac(X: Any, P: Any) -> float:
    """tr XᵀP⁻¹X, also where P is singular, as it often is at an optimum. cvxpy's value raises."""
    X, P = (storage.to_dense(each) for each in (X, P))
    scale = np.sqrt(np.maximum(np.abs(np.diag(P)), 1e-300))
    values, vectors = np.linalg.eigh(np.nan_to_num(P / scale / scale[:, None]))
    along = np.abs(vectors.conj().T @ (X.reshape(len(P), -1) / scale[:, None])) ** 2
    return float(along.sum(axis=1) @ (1 / np.maximum(values, len(P) * storage.EPSILON)))


def _with_settings(node: Any, given: Mapping[int, Any]) -> Any:
    """The node with the given values in what it keeps beside its arguments, such as huber's M."""
    for key in vars(node).keys() & ("M", "p", "A"):
        if isinstance(setting := vars(node)[key], cp.Expression) and setting.parameters():
            # cvxpy's own `copy` would share the setting.
            node, fields = object.__new__(type(node)), vars(node)
            vars(node).update(fields, **{key: cp.Constant(evaluate(setting, given))})
    return node


def _needed(node: Any) -> list[Any]:
    # An empty slice of variables counts as a constant, though they may hold no value.
    return [] if 0 in node.shape or type(node) in (Partial, Support) else node.args


def store_solution(
    problem: cp.Problem,
    status: str,
    value: float,
    values: Mapping[int, Any],
    duals: Mapping[int, Any],
    stats: tuple[str, float, int] | None = None,
) -> None:
    """Fill in what `problem.solve()` would, and clear whatever is not given.

    `problem.unpack` would evaluate the objective again, and leave old duals and statistics.
    """
    for variable in problem.variables():
        variable.save_value(values.get(variable.id))
    for constraint in problem.constraints:
        found, count = duals.get(constraint.id), len(constraint.dual_variables)
        parts = found if isinstance(found, list) else [found] * count
        for dual, part in zip(constraint.dual_variables, parts, strict=True):
            dual.save_value(part)
    problem._status, problem._value = status, value
    problem._solution = Solution(status, value, dict(values), dict(duals), {})
    problem._solver_stats = stats and SolverStats(stats[0], stats[1], None, stats[2])


def forget_status(problem: cp.Problem) -> None:
    """Make a problem unsolved. Its variables keep their values, as they do if cvxpy fails."""
    problem._status = problem._value = problem._solution = problem._solver_stats = None


SIDES: dict[type, tuple[float, ...]] = {
    Inequality: (1.0, -1.0),
    Equality: (1.0, -1.0),
    cp.Zero: (1.0,),
    cp.NonNeg: (-1.0,),
    cp.NonPos: (1.0,),
}
"""The signs with which a linear constraint's arguments add up to what must be ≤ 0, or = 0."""

EQUATIONS = (Equality, cp.Zero)


def excess(
    constraint: cp.Constraint,
    values: Mapping[int, Any],
    done: dict[int, Any],
    matvec: Matvec = storage.matvec,
) -> tuple[np.ndarray, float]:
    """By how much each row of a constraint is broken, and the size of its largest finite side.

    It is an equation, an inequality, or an `SOC`, whose rows are its cones.
    """
    found = (evaluate(arg, values, done, matvec) for arg in constraint.args)
    sides = [side.toarray() if sp.issparse(side) else np.asarray(side) for side in found]
    size = max(np.abs(side).max(initial=0.0, where=np.isfinite(side)) for side in sides)
    if type(constraint) is cp.SOC:
        return np.linalg.norm(by_cone(constraint, sides[1]), axis=1) - sides[0].ravel(), size
    total = sum(sign * side for sign, side in zip(SIDES[type(constraint)], sides, strict=True))
    return np.asarray(np.abs(total) if isinstance(constraint, EQUATIONS) else total), size


def summands(constraint: cp.Constraint) -> list[tuple[Any, float]]:
    """Signed expressions that add up to what must be ≤ 0."""
    stack, found = list(zip(constraint.args, SIDES[type(constraint)], strict=True)), []
    while stack:
        node, sign = stack.pop()
        if node.is_affine() or type(node) not in (Add, Negate):
            found.append((node, sign))
        else:
            stack += [(arg, sign if type(node) is Add else -sign) for arg in node.args]
    return found


def by_cone(constraint: Any, entries: np.ndarray) -> np.ndarray:
    """An array shaped like the X of `SOC(t, X)`, with one row for each cone."""
    return (entries if constraint.axis else entries.T).reshape(constraint.args[0].size, -1)
