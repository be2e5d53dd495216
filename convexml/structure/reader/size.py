"""Whether reading a problem would fit in memory, decided from the shapes in its trees."""

import math

import cvxpy as cp

from convexml.expressions import nodes
from convexml.runtime.memory import fits, require_memory

_BYTES_PER_ENTRY = 64
"""An offset, and a scale and an index in each of a few parts. The map of every node is kept."""


def require_readable_size(problem: cp.Problem) -> None:
    """Raise `TooLargeError` at the node that is one too many, such as an outer sum."""
    for variable in problem.variables():
        what = f"A variable of the shape {variable.shape}"
        require_memory(2 * _BYTES_PER_ENTRY * variable.size, what, "Use a smaller one.")
    entries, seen, stack = 0, set(), [problem.objective.expr, *problem.constraints]
    while stack:
        node = stack.pop()
        if not node.args or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, cp.Expression) and node.is_constant():
            continue
        entries += math.prod(node.shape)
        if type(node) is nodes.Sum or type(node) in nodes.CONVOLUTIONS:
            entries += math.prod(arg.size for arg in node.args)
        if not fits(_BYTES_PER_ENTRY * entries):
            what = f"The problem, with an expression of the shape {node.shape},"
            require_memory(_BYTES_PER_ENTRY * entries, what, "Use fewer rows, or check that shape.")
        stack += [arg for arg in node.args if isinstance(arg, cp.Expression)]
