"""Read a convex expression as a sum of terms, by pushing weights down its tree."""

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.structure.affine import Affine, added
from convexml.structure.reader.atoms import ATOMS, Reader, Weighted
from convexml.structure.reader.linear import finite, operands


@dataclass
class SumReader(Reader):
    """Pushes weights through the affine nodes, and hands each other node to its rule."""

    _waiting: dict[int, tuple[Any, list[np.ndarray], list[np.ndarray]]] = field(
        default_factory=dict
    )

    def collect(self, expression: cp.Expression, weight: np.ndarray) -> None:
        """Add weightᵀ expression. The expression is flattened in C order."""
        stack: Weighted = [(expression, weight)]
        while stack or self._waiting:
            if not stack:
                for node, rows, weights in reversed(self._waiting.values()):
                    total = np.bincount(np.concatenate(rows), np.concatenate(weights), node.size)
                    stack.append((node, total))
                self._waiting = {}
            stack.extend(reversed(self._visit(*stack.pop())))

    def _visit(self, node: Any, weight: np.ndarray) -> Weighted:
        """Read one node, and return the arguments that are left to read with their weights."""
        kind = type(node)
        if node.is_constant():
            self.builder.constant += (weight @ finite(self.maps.flat(node))).item()
            return []
        # A linear sum is kept in the rows that it was written in, so that it can join a loss.
        if (len(weight) > 1 or kind not in _SUMS) and (affine := self._affine(node)):
            self.add_linear(affine, weight, node)
            return []
        if (below := self._adjoint(node, weight)) is not None:
            return below
        if (rule := ATOMS.get(kind)) is None:
            raise UnknownExpressionError(node)
        if (weight < 0).any() if node.is_convex() else (weight > 0).any():
            raise UnknownExpressionError(node)
        return rule(self, node, weight) or []

    def _adjoint(self, node: Any, weight: np.ndarray) -> Weighted | None:
        """The weights of the arguments of a linear node, or None if it is not one."""
        kind = type(node)
        if kind is nodes.Add:
            return self._summands(node, weight)
        if (scaling := self.maps.elementwise_factor(node)) is not None:
            return [(scaling[0], self.gathered(weight * scaling[1], scaling[0], node.shape))]
        if kind is nodes.Sum or (kind in (cp.max, cp.min) and node.size == node.args[0].size):
            return [(node.args[0], weight[self.maps.groups(node)])]
        if kind in nodes.REARRANGEMENTS and len(node.args) == 1 and node.size < node.args[0].size:
            # A loop may pick many entries of one node, which is read once they are all in.
            _, rows, weights = self._waiting.setdefault(id(node.args[0]), (node.args[0], [], []))
            rows.append(self.maps.sources(node))
            weights.append(weight)
            return []
        if args := operands(node):
            return list(zip(args, self.maps.adjoint(node, args, weight), strict=True))
        return None

    def _summands(self, node: Any, weight: np.ndarray) -> Weighted:
        maps = [(arg, self._affine(arg) if len(weight) > 1 else None) for arg in node.args]
        together = [self.maps.broadcast(a, arg.shape, node.shape) for arg, a in maps if a]
        if together:
            self.add_linear(added(together), weight, node)
        return [(arg, self.gathered(weight, arg, node.shape)) for arg, a in maps if a is None]

    def gathered(self, weight: np.ndarray, arg: Any, shape: tuple[int, ...]) -> np.ndarray:
        """The weights of an argument that was broadcast to a shape."""
        if arg.size == len(weight):
            return weight
        rows = np.broadcast_to(self.maps.grid(arg.shape), shape).ravel()
        return np.bincount(rows, weight, arg.size)

    def _affine(self, node: Any) -> Affine | None:
        """The node as a map, if it is one. cvxpy also calls 0 · abs(x) affine."""
        try:
            return self.maps.read(node) if node.is_affine() else None
        except UnknownExpressionError:
            return None


_SUMS = {nodes.Add, nodes.Negate, nodes.Multiply, nodes.Divide, nodes.Sum, nodes.MatMul}
