"""Read an affine cvxpy expression as an `Affine`."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.expressions import nodes
from convexml.expressions.leaves import Data, Gram
from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg import storage
from convexml.linalg.congruence import triangle
from convexml.structure.affine import Affine, Part, added, stacked

_LONGEST_CUMSUM = 2000
_LINEAR = nodes.REARRANGEMENTS | {nodes.Add, nodes.Negate, nodes.Sum, nodes.Trace, nodes.CumSum}


def constant(node: Any) -> Any:
    """The value of a constant expression: an ndarray of floats, or a sparse array."""
    if type(node) in (Data, Gram):
        return node.value
    if type(node) is nodes.Negate and type(node.args[0]) is cp.Constant:
        value = -node.args[0].value
    else:
        value = nodes.evaluate(node) if node.args else node.value
    if type(value) is np.ndarray and value.dtype == float:
        return value
    if np.iscomplexobj(value):
        raise UnknownExpressionError(node)
    if sp.issparse(value) and value.ndim <= 2:
        return sp.csr_array(value, dtype=float)
    return np.asarray(value.toarray() if sp.issparse(value) else value, float)


class AffineReader:
    """Reads the affine expressions of one problem, each shared node once.

    Every constant enters through `value_of`. The dual passes one whose arrays keep their
    Parameters through NumPy's arithmetic, so the reader says `x.item()` and not `float(x)`.
    """

    def __init__(
        self, variables: list[cp.Variable], value_of: Callable[[Any], Any] = constant
    ) -> None:
        self.variables, self.value_of = list[cp.Variable](), value_of
        self.spans: dict[int, slice] = {}
        self.patterns: dict[int, Affine] = {}
        """The maps of the variables some of whose entries are copies of others, or zero."""
        self.width = 0
        for variable in variables:
            self.declare(variable)
        self._done: dict[int, Affine] = {}
        self.known_pieces: dict[int, list[Affine]] = {}
        self._labels: dict[tuple[int, ...], np.ndarray] = {}

    def declare(self, variable: cp.Variable) -> None:
        """Give a variable the next columns."""
        self.variables.append(variable)
        self.spans[variable.id] = slice(self.width, self.width + variable.size)
        self.width += variable.size

    def read(self, expression: cp.Expression) -> Affine:
        """The expression, flattened in C order."""
        return nodes.bottom_up(expression, affine_operands, self.combine, self._done)

    def read_cones(self, constraint: cp.Constraint) -> Affine:
        """The X of `SOC(t, X)`, one cone after another."""
        inside = constraint.args[1]
        if inside.ndim > 2 and constraint.axis:
            raise UnknownExpressionError(constraint)
        return self.read(inside).take(nodes.by_cone(constraint, self.grid(inside.shape)).ravel())

    def read_triangles(self, matrices: cp.Expression) -> Affine:
        """The symmetric parts of a stack of matrices, as the rows of a semidefinite cone."""
        side, whole = matrices.shape[-1], self.read(matrices)
        (i, j, factor), grid = triangle(side), self.grid(matrices.shape).reshape(-1, side, side)
        halves = [whole.take(grid[:, k, m].ravel()) for k, m in ((i, j), (j, i))]
        return added(halves).scaled(np.tile(factor / 2, len(grid)))

    def broadcast(self, affine: Affine, old: tuple[int, ...], new: tuple[int, ...]) -> Affine:
        """A map of one shape, broadcast to another."""
        return affine if old == new else affine.take(np.broadcast_to(self.grid(old), new).ravel())

    def grid(self, shape: tuple[int, ...]) -> np.ndarray:
        """0, 1, 2, … in this shape. It is kept, or a loop over x[i] would take quadratic time."""
        if shape not in self._labels:
            self._labels[shape] = np.arange(int(np.prod(shape))).reshape(shape)
        return self._labels[shape]

    def sources(self, node: Any) -> np.ndarray:
        """For each entry of a rearrangement, its place among the arguments' entries, or −1."""
        if type(node) is nodes.Promote:
            return np.zeros(node.size, int)
        if type(node) in nodes.WRAPS:
            return np.arange(node.size)
        if len(node.args) == 1 and node.size <= node.args[0].size:
            found = node.numeric([self.grid(node.args[0].shape)])
            return storage.to_dense(np.asarray(found)).astype(int).ravel()
        # Counting from one tells the zeros that a node adds from the first entry.
        starts = np.cumsum([1] + [arg.size for arg in node.args])
        found = node.numeric(
            [self.grid(a.shape) + s for a, s in zip(node.args, starts, strict=False)]
        )
        return np.asarray(found.toarray() if sp.issparse(found) else found).astype(int).ravel() - 1

    def combine(self, node: Any, args: list[Affine]) -> Affine:
        """The map of a linear node, from those of its `operands`."""
        kind = type(node)
        if 0 in node.shape:
            raise UnknownExpressionError(node)
        if kind in nodes.VARIABLES:
            span = self.spans[node.id]
            return self.patterns.get(node.id) or _identity(np.arange(span.start, span.stop))
        if not args:
            return Affine([], self.flat(node))
        if kind is nodes.Add:
            pairs = zip(args, node.args, strict=True)
            return added([self.broadcast(a, arg.shape, node.shape) for a, arg in pairs])
        if (scaling := self.elementwise_factor(node)) is not None:
            return self.broadcast(args[0], scaling[0].shape, node.shape).scaled(scaling[1])
        if kind is nodes.MatMul:
            return self._product(node, args[0])
        if kind in nodes.REARRANGEMENTS:
            rows = self.sources(node)
            picked = stacked(args).take(np.maximum(rows, 0))
            return picked if rows.min() >= 0 else picked.scaled(1.0 * (rows >= 0))
        if kind in nodes.POWERS:
            return args[0]
        if kind is nodes.Kron:
            return self._kronecker(node, args[0])
        return args[0].premultiplied(self._summing(node))

    def adjoint(self, node: Any, args: list[Any], weight: np.ndarray) -> list[np.ndarray]:
        """The weights of a linear node's operands, found by reading them as variables."""
        ends = np.cumsum([arg.size for arg in args])
        spans = [np.arange(end - arg.size, end) for arg, end in zip(args, ends, strict=True)]
        (part,) = self.combine(node, list(map(_identity, spans))).parts
        total = np.bincount(part.columns.ravel(), part.rmatvec(weight), ends[-1])
        return [total[span] for span in spans]

    def _product(self, node: Any, operand: Affine) -> Affine:
        left, right = node.args
        if max(left.ndim, right.ndim) > 2:
            return operand.premultiplied(self._batched(node))
        if left.is_constant():
            C = _as_matrix(self.factor(left))
            return operand.premultiplied(C, right.size // right.shape[0])
        # R @ C is the transpose of Cᵀ @ Rᵀ.
        C = _as_matrix(self.factor(right).T)
        copies = left.size // left.shape[-1]
        if copies == 1:
            return operand.premultiplied(C)
        turned = operand.take(self.grid(left.shape).T.ravel()).premultiplied(C, copies)
        return turned.take(self.grid((C.shape[0], copies)).T.ravel())

    def _batched(self, node: Any) -> sp.csr_array:
        """The matrix of a product of stacks of matrices, in which a vector is a row or a column."""
        left, right = (self.grid(arg.shape) for arg in node.args)
        left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        picks = np.broadcast_arrays(left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :])
        fixed = 0 if node.args[0].is_constant() else 1
        entries, columns = finite(self.flat(node.args[fixed]))[picks[fixed]], picks[1 - fixed]
        parts = entries.ravel(), columns.ravel(), left.shape[-1] * np.arange(node.size + 1)
        return sp.csr_array(parts, (node.size, node.args[1 - fixed].size))

    def _kronecker(self, node: Any, operand: Affine) -> Affine:
        """Each entry is one of the operand's times one of the constant's."""
        left, right = (self.grid(arg.shape) for arg in node.args)
        picks = np.kron(left, np.ones_like(right)), np.kron(np.ones_like(left), right)
        fixed = 0 if node.args[0].is_constant() else 1
        by = finite(self.flat(node.args[fixed]))[picks[fixed].ravel()]
        return operand.take(picks[1 - fixed].ravel()).scaled(by)

    def _summing(self, node: Any) -> storage.Storage:
        """The matrix of a node that adds up entries of its argument."""
        grid = self.grid(node.args[-1].shape)
        if type(node) in nodes.CONVOLUTIONS:
            taps = np.asarray(finite(self.flat(node.args[0])))
            shape, below = (node.size, grid.size), -np.arange(len(taps))
            return storage.suited(sp.diags_array(list(taps), offsets=below, shape=shape).tocsr())
        if type(node) is nodes.Sum and node.size == 1:
            return np.ones((1, grid.size))
        if type(node) is nodes.Sum:
            entries = (np.ones(grid.size), (self.groups(node), grid.ravel()))
            return sp.csr_array(entries, (node.size, grid.size))
        if type(node) is nodes.Trace and grid.ndim == 2:
            return np.eye(len(grid)).reshape(1, -1)
        if type(node) is nodes.CumSum:
            return _running_sums(node, grid)
        raise UnknownExpressionError(node)

    def groups(self, node: Any) -> np.ndarray:
        """For each entry of the argument of a node that reduces axes, the entry that it goes to."""
        shape = node.args[0].shape
        if node.size == 1:
            return np.zeros(node.args[0].size, int)
        axes = {axis % len(shape) for axis in np.atleast_1d(node.axis)}
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        return np.broadcast_to(self.grid(kept), shape).ravel()

    def elementwise_factor(self, node: Any) -> tuple[Any, Any] | None:
        """(e, c) if the node is c ∘ e for a constant c, which is a number or else flat."""
        kind = type(node)
        if kind is nodes.Negate:
            return node.args[0], -1.0
        if kind is nodes.Divide and node.args[1].is_constant():
            divisor = self.flat(node.args[1], node.shape)
            if not divisor.all():
                raise ValueError("The problem divides by zero.")
            return node.args[0], 1 / divisor
        if kind is nodes.Multiply:
            for one, other in (node.args, node.args[::-1]):
                if one.is_constant():
                    return other, finite(self.flat(one, node.shape))
        return None

    def factor(self, node: Any) -> Any:
        """The value of a constant that multiplies a variable, and so must be finite."""
        value = self.value_of(node)
        # Our own leaves were checked when they were made.
        if type(node) not in (Data, Gram):
            finite(value.data if storage.is_sparse(value) else value)
        return value

    def flat(self, node: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """The entries of a constant expression, broadcast to a shape."""
        shape = node.shape if shape is None else shape
        value = storage.to_dense(
            self.value_of(node.args[0] if type(node) is nodes.Promote else node)
        )
        if value.shape == shape and value.size > 1:
            return value.ravel()
        return (np.ones(shape) * value).ravel() if shape else value.flatten()


def _identity(columns: np.ndarray) -> Affine:
    return Affine([Part(columns, np.ones(len(columns)))], np.zeros(len(columns)))


def _running_sums(node: Any, grid: np.ndarray) -> storage.Storage:
    """The matrix of `cumsum`. It is triangular, so a long one is left to cvxpy's recurrence."""
    along = grid.ravel() if node.axis is None or not grid.ndim else np.moveaxis(grid, node.axis, 0)
    if len(along) * grid.size > _LONGEST_CUMSUM**2:
        raise UnknownExpressionError(node)
    if along.ndim == 1:
        return np.tri(len(along))
    rows, columns = (along[index].ravel() for index in np.tril_indices(len(along)))
    return storage.suited(sp.csr_array((np.ones(len(rows)), (rows, columns)), (grid.size,) * 2))


def operands(node: Any) -> list[Any]:
    """The arguments in which a node is linear, if it is. Constant factors are not among them."""
    kind = type(node)
    if kind in (nodes.Multiply, nodes.Divide, nodes.MatMul, nodes.Kron):
        varying = [arg for arg in node.args if not arg.is_constant()]
        if len(varying) == 1 and (kind is not nodes.Divide or node.args[1].is_constant()):
            return varying
    elif kind in _LINEAR or (kind in nodes.POWERS and node.p.value == 1):
        return [arg for arg in node.args if 0 not in arg.shape]
    elif kind in nodes.CONVOLUTIONS and node.args[0].is_constant():
        return node.args[1:]
    return []


def affine_operands(node: Any) -> list[Any]:
    """The `operands` of a node of an affine expression, of which a leaf has none."""
    if type(node) in nodes.VARIABLES or type(node) is cp.Constant or node.is_constant():
        return []
    if not (found := operands(node)):
        raise UnknownExpressionError(node)
    return found


def finite(values: np.ndarray) -> np.ndarray:
    """The values, unless one is NaN or infinite."""
    if not np.isfinite(values).all():
        raise ValueError("The problem's data holds a NaN or an infinite value.")
    return values


def _as_matrix(C: Any) -> storage.Storage:
    return C.reshape(1, -1) if C.ndim == 1 else C
