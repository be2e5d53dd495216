"""Warn where a column meets a vector or a row, and n numbers silently become n × n."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.messages import Names
from convexml.errors import BroadcastWarning, warn
from convexml.expressions import nodes
from convexml.notation import Symbols, console_safe
from convexml.notation.atoms import unbroadcast


def warn_of_broadcasts(problem: cp.Problem, tree: list[Any], names: Names) -> None:
    """Warn of the first such place. Beside a true n × n operand, it is taken to be meant."""
    for node in tree:
        if len(node.args) < 2 or isinstance(node, cp.Problem) or len(shape := node.shape) != 2:
            continue
        if not shape[0] == shape[1] > 1 or type(node) is nodes.MatMul:
            continue
        n, found = shape[0], {part.shape: part for part in map(_unspread, node.args)}
        column, row = found.get((n, 1)), found.get((n,), found.get((1, n)))
        if column is not None and row is not None and shape not in found:
            first, second = (Symbols(problem, names).math(part).text for part in (column, row))
            message = (
                f"{first} has shape {column.shape} and {second} has shape {row.shape}, so together "
                f"they broadcast to {n} × {n}: every entry of one meets every entry of the other. "
                f"To pair them entry by entry, give both the shape ({n},) with .flatten('C')."
            )
            warn(console_safe(message), BroadcastWarning)
            return


def _unspread(node: Any) -> Any:
    """An operand as it was written. cvxpy spreads a 2-D one by a product with ones."""
    while type(node := unbroadcast(node)) is nodes.Negate:
        node = node.args[0]
    if type(node) is nodes.MatMul and node.args[0].shape[1:] == (1,):
        for ones, other in (node.args, node.args[::-1]):
            if type(ones) is cp.Constant and np.array_equal(ones.value, np.ones(ones.shape)):
                return other
    return node
