"""Read a convex expression as a sum of terms, by pushing weights down its tree."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.expressions import nodes
from convexml.expressions.leaves import Gram
from convexml.expressions.nodes import UnknownExpressionError
from convexml.functions import LOSSES, Function, Logistic, LogSumExp, Norms, Piecewise, Quadratic
from convexml.kernels import KernelMatrix
from convexml.linalg import storage
from convexml.structure.affine import Affine, added
from convexml.structure.reader.linear import AffineReader, elementwise_factor, factor, finite, flat
from convexml.structure.reader.pieces import envelope, finite_pieces, hinges, magnitude, pieces
from convexml.structure.symbolic import Builder

Weighted = list[tuple[Any, np.ndarray]]


class SumReader:
    """Adds weightᵀ expression to a draft."""

    def __init__(self, reader: AffineReader, builder: Builder) -> None:
        self.reader, self.builder = reader, builder
        self._waiting: dict[int, tuple[Any, np.ndarray]] = {}

    def collect(self, expression: cp.Expression, weight: np.ndarray) -> None:
        """Add weightᵀ expression. The expression is flattened in C order."""
        stack: Weighted = [(expression, weight)]
        while stack or self._waiting:
            if not stack:
                stack, self._waiting = list(reversed(self._waiting.values())), {}
            stack.extend(reversed(self._visit(*stack.pop())))

    def _visit(self, node: Any, weight: np.ndarray) -> Weighted:
        """Read one node, and return the arguments that are left to read with their weights."""
        kind = type(node)
        if node.is_constant():
            self.builder.constant += float(weight @ finite(flat(node)))
            return []
        # A linear sum is kept in the rows that it was written in, so that it can join a loss.
        if (len(weight) > 1 or kind not in _SUMS) and (affine := self._affine(node)):
            return self.linear(affine, weight, node)
        if (below := self._adjoint(node, weight)) is not None:
            return below
        rule = _RULES.get(kind, SumReader._loss if kind in LOSSES else None)
        if rule is None:
            raise UnknownExpressionError(node)
        if (weight < 0).any() if node.is_convex() else (weight > 0).any():
            raise UnknownExpressionError(node)
        return rule(self, node, weight) or []

    def _adjoint(self, node: Any, weight: np.ndarray) -> Weighted | None:
        """The weights of the arguments of a linear node, or None if it is not one."""
        kind = type(node)
        if kind is nodes.Negate:
            return [(node.args[0], -weight)]
        if kind is nodes.Add:
            return self._summands(node, weight)
        if (scaling := elementwise_factor(node)) is not None:
            return [(scaling[0], self.gathered(weight * scaling[1], scaling[0], node.shape))]
        if kind is nodes.Sum or (kind in (cp.max, cp.min) and node.size == node.args[0].size):
            return [(node.args[0], weight[self.reader.groups(node)])]
        if kind is nodes.MatMul and max(arg.ndim for arg in node.args) <= 2:
            left, right = node.args
            if left.is_constant():
                C = factor(left).reshape(-1, right.shape[0])
                return [(right, np.ravel(C.T @ weight.reshape(C.shape[0], -1)))]
            if right.is_constant():
                C = factor(right).reshape(left.shape[-1], -1)
                return [(left, np.ravel(weight.reshape(-1, C.shape[1]) @ C.T))]
        if (kind in nodes.CONVOLUTIONS and node.args[0].is_constant()) or kind in _TOTALS:
            return [(node.args[-1], self.reader.summing(node).T @ weight)]
        if kind in nodes.REARRANGEMENTS and len(node.args) == 1 and node.size < node.args[0].size:
            # A loop may pick many entries of one node, which is read once they are all in.
            if id(arg := node.args[0]) not in self._waiting:
                self._waiting[id(arg)] = arg, np.zeros(arg.size)
            np.add.at(self._waiting[id(arg)][1], self.reader.sources(node), weight)
            return []
        if kind in nodes.REARRANGEMENTS:
            sizes = np.cumsum([arg.size for arg in node.args])
            spread = np.bincount(self.reader.sources(node) + 1, weight, sizes[-1] + 1)[1:]
            return list(zip(node.args, np.split(spread, sizes[:-1]), strict=True))
        return None

    def _summands(self, node: Any, weight: np.ndarray) -> Weighted:
        maps = [(arg, self._affine(arg) if len(weight) > 1 else None) for arg in node.args]
        together = [self.reader.broadcast(a, arg.shape, node.shape) for arg, a in maps if a]
        if together:
            self.linear(added(together), weight, node)
        return [(arg, self.gathered(weight, arg, node.shape)) for arg, a in maps if a is None]

    def gathered(self, weight: np.ndarray, arg: Any, shape: tuple[int, ...]) -> np.ndarray:
        """The weights of an argument that was broadcast to a shape."""
        if arg.size == len(weight):
            return weight
        rows = np.broadcast_to(self.reader.grid(arg.shape), shape).ravel()
        return np.bincount(rows, weight, arg.size)

    def _affine(self, node: Any) -> Affine | None:
        """The node as a map, if it is one. cvxpy also calls 0 · abs(x) affine."""
        try:
            return self.reader.read(node) if node.is_affine() else None
        except UnknownExpressionError:
            return None

    def _add(self, function: Function, affine: Affine, node: Any) -> None:
        self.builder.add(function, affine, node, in_objective=True)

    def linear(self, affine: Affine, weight: np.ndarray, node: Any) -> Weighted:
        """Add weightᵀ affine."""
        if affine.parts:
            self._add(Piecewise(weight, weight, np.zeros(len(weight))), affine, node)
        else:
            self.builder.add_linear(affine, weight)
        return []

    def _even(self, node: Any, arg: Any, slope: float, m: float, weight: np.ndarray) -> None:
        """Add f(arg), for the even function whose slope is at most `slope`."""
        while type(arg) is cp.abs:
            arg = arg.args[0]
        if arg.is_affine():
            self._add(Piecewise.of(-slope, slope, m, weight), self.reader.read(arg), node)
            return
        for rows, found in finite_pieces(magnitude(self.reader, arg)):
            split = hinges(found)
            if split is None or split[0].parts or split[0].offset.any():
                raise UnknownExpressionError(node)
            for excess in split[1]:
                self._add(Piecewise.of(0.0, slope, m, weight[rows]), excess, node)

    def _squares(self, node: Any, arg: Any, weight: np.ndarray) -> None:
        if _is_euclidean(arg):
            arg, weight = arg.args[0], weight[self.reader.groups(arg)]
        self._even(node, arg, np.inf, 0.5, weight)

    def _absolute(self, node: Any, weight: np.ndarray) -> Weighted | None:
        arg = node.args[0]
        weight = weight if node.size == arg.size else weight[self.reader.groups(node)]
        if not arg.is_affine() and (arg.is_nonneg() or arg.is_nonpos()):
            return [(arg, weight if arg.is_nonneg() else -weight)]
        self._even(node, arg, 1.0, 0.0, weight)
        return None

    def _power(self, node: Any, weight: np.ndarray) -> Weighted | None:
        if node.p.value == 1:
            return [(node.args[0], weight)]
        if node.p.value != 2:
            raise UnknownExpressionError(node)
        self._squares(node, node.args[0], weight)
        return None

    def _quad_over_lin(self, node: Any, weight: np.ndarray) -> None:
        arg, divisor = node.args
        if not divisor.is_constant() or not (value := flat(divisor)[0]) > 0:
            raise UnknownExpressionError(node)
        self._squares(node, arg, (weight / value)[self.reader.groups(node)])

    def _huber(self, node: Any, weight: np.ndarray) -> None:
        self._even(node, node.args[0], 2 * float(flat(node.M)[0]), 0.5, weight)

    def _extreme(self, node: Any, weight: np.ndarray) -> None:
        every = pieces(self.reader, node, 1.0 if type(node) is cp.maximum else -1.0)
        for rows, found in finite_pieces(every):
            if (split := hinges(found) or envelope(found)) is None:
                raise UnknownExpressionError(node)
            for excess in split[1]:
                self._add(Piecewise.of(0.0, 1.0, 0.0, np.abs(weight[rows])), excess, node)
            self.linear(split[0], np.abs(weight[rows]), node)

    def _norm(self, node: Any, weight: np.ndarray) -> Weighted | None:
        if node.size == node.args[0].size and node.is_convex():
            return self._absolute(node, weight)
        if not _is_euclidean(node):
            raise UnknownExpressionError(node)
        affine, groups = self.reader.read(node.args[0]), self.reader.groups(node)
        if not weight.all():
            rows = np.flatnonzero(weight[groups])
            if not len(rows):
                return None
            affine, groups = affine.take(rows), (np.cumsum(weight > 0) - 1)[groups[rows]]
        self._add(Norms(weight[weight > 0], groups), affine, node)
        return None

    def _quad_form(self, node: Any, weight: np.ndarray) -> Weighted | None:
        arg, matrix = node.args
        if not matrix.is_constant():
            raise UnknownExpressionError(node)
        if not weight[0]:
            return None
        while type(matrix) in nodes.WRAPS:
            matrix = matrix.args[0]
        root = None
        if type(matrix) is Gram:
            P = matrix.matrix
            root = None if P.features is None else abs(weight[0]) ** 0.5 * P.features.T
        elif storage.is_sparse(value := factor(matrix)) and arg.size**2 > storage.SMALL:
            if (root := _sparse_root(weight[0] * (value + value.T) / 2)) is None:
                raise UnknownExpressionError(node)
        else:
            value = np.sign(weight[0]) * storage.to_dense(value).reshape(arg.size, -1)
            P = KernelMatrix("precomputed", (value + value.T) / 2)
        if root is None:
            self._add(Quadratic(P, 2 * abs(float(weight[0]))), self.reader.read(arg), node)
        else:
            squares = Piecewise.of(-np.inf, np.inf, 0.5, np.ones(root.shape[0]))
            self._add(squares, self.reader.read(arg).premultiplied(root), node)
        return None

    def _loss(self, node: Any, weight: np.ndarray) -> None:
        self._add(LOSSES[type(node)].weighted(weight), self.reader.read(node.args[0]), node)

    def _log_sum_exp(self, node: Any, weight: np.ndarray) -> None:
        classes, groups = node.args[0].size // node.size, self.reader.groups(node)
        in_order = bool((groups[1:] >= groups[:-1]).all())
        order = np.arange(len(groups)) if in_order else np.argsort(groups, kind="stable")
        if classes == 2:
            # log(eᵃ + eᵇ) = a + log(1 + eᵇ⁻ᵃ)
            first, second = (self._entries(node.args[0], order[k::2]) for k in range(2))
            self._add(Logistic.weighted(weight), second.minus(first), node)
            self.linear(first, weight, node)
            return
        affine = self.reader.read(node.args[0])
        affine = affine if in_order else affine.take(order)
        if classes == 1:
            self.linear(affine, weight, node)
        else:
            self._add(
                LogSumExp(weight.repeat(classes), np.zeros(len(order)), classes), affine, node
            )

    def _entries(self, node: Any, rows: np.ndarray) -> Affine:
        """Some entries of an expression, from one argument alone if it was stacked from several."""
        while type(node) in nodes.REARRANGEMENTS:
            starts = np.cumsum([0] + [arg.size for arg in node.args])
            sources = self.reader.sources(node)[rows]
            which = int(np.searchsorted(starts, sources.min(), "right")) - 1
            if which < 0 or sources.max() >= starts[which + 1]:
                break
            node, rows = node.args[which], sources - starts[which]
        return self.reader.read(node).take(rows)


def _sparse_root(P: Any) -> storage.Storage | None:
    """A sparse R with RᵀR = P, if P is diagonally dominant, as a graph's Laplacian is.

    xᵀPx = Σ |Pᵢⱼ| (xᵢ ± xⱼ)² over i < j, plus what that leaves of the diagonal.
    """
    diagonal, edges = P.diagonal(), sp.triu(P, 1, format="coo")
    spare = 2 * diagonal - abs(P).sum(axis=1)
    if (spare < -1e-14 * diagonal).any():
        return None
    root, rows = np.sqrt(np.abs(edges.data)), np.tile(np.arange(edges.nnz), 2)
    entries = np.append(root, np.sign(edges.data) * root), (rows, np.append(edges.row, edges.col))
    pairs = sp.csr_array(entries, (edges.nnz, len(diagonal)))
    alone = sp.diags_array(np.sqrt(np.maximum(spare, 0)), format="csr")[spare > 1e-14 * diagonal]
    return sp.vstack([pairs, alone], format="csr") if diagonal.any() else None


def _is_euclidean(node: Any) -> bool:
    if type(node) is cp.sigma_max:
        return min(node.args[0].shape) == 1
    return type(node) in nodes.PNORMS and node.p == 2


_TOTALS = {nodes.Trace, nodes.CumSum}
_SUMS = {nodes.Add, nodes.Negate, nodes.Multiply, nodes.Divide, nodes.Sum, nodes.MatMul}

_RULES: dict[type, Callable[[SumReader, Any, np.ndarray], Weighted | None]] = {
    cp.abs: SumReader._absolute,
    cp.norm1: SumReader._absolute,
    cp.maximum: SumReader._extreme,
    cp.minimum: SumReader._extreme,
    cp.quad_over_lin: SumReader._quad_over_lin,
    cp.log_sum_exp: SumReader._log_sum_exp,
    nodes.Huber: SumReader._huber,
    nodes.QuadForm: SumReader._quad_form,
    **dict.fromkeys(nodes.POWERS, SumReader._power),
    **dict.fromkeys({*nodes.PNORMS, cp.sigma_max, cp.norm_inf}, SumReader._norm),
}
