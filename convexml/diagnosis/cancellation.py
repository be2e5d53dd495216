"""How large the terms of an expression were before they cancelled, as T does in (a − T) − (b − T).

What is left of them carries their rounding, which the rows of a Structure do not show.
"""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.expressions import nodes
from convexml.expressions.nodes import AFFINE

_HUGE = 1e100
"""At variables of this size, no constant counts."""


def constant_sizes(expression: cp.Expression) -> np.ndarray:
    """For each entry, the sum of the sizes of the constants that it adds up."""
    return _sizes(expression, {}, AFFINE | {cp.abs})


def linear_sizes(expression: cp.Expression, values: Mapping[int, Any]) -> np.ndarray:
    """The same for its linear terms, at these values by variable id."""
    return _sizes(expression, {key: _HUGE * abs(x) for key, x in values.items()}, AFFINE) / _HUGE


def _sizes(expression: cp.Expression, values: Mapping[int, Any], through: set[Any]) -> np.ndarray:
    def parts(node: Any) -> list[Any]:
        return node.args if type(node) in through and not node.is_constant() else []

    def size(node: Any, args: list[Any]) -> Any:
        if args:
            return abs(node.numeric(args))
        if node.is_constant():
            return abs(nodes.evaluate(node))
        return np.full(node.shape, values.get(node.id, 0.0) if not node.args else 0.0)

    with np.errstate(all="ignore"):
        sizes = nodes.bottom_up(expression, parts, size, {})
    return np.nan_to_num(np.ravel(sizes.toarray() if sp.issparse(sizes) else sizes), posinf=0)
