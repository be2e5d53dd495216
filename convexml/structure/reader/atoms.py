"""The atom table: how each of cvxpy's nonlinear atoms is read as functions of affine maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import Gram
from convexml.expressions.nodes import UnknownExpressionError
from convexml.functions import Function, Piecewise
from convexml.functions.exponential import Exponential, Logistic, LogSumExp
from convexml.functions.maximum import Max
from convexml.functions.norms import Norms
from convexml.functions.powers import Power
from convexml.functions.quadratic import Quadratic
from convexml.functions.semidefinite import LogDet, SemidefiniteCone
from convexml.kernels import KernelMatrix
from convexml.linalg import storage
from convexml.linalg.sparse_roots import sparse_root
from convexml.structure.affine import Affine, stacked
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.pieces import (
    Pieces,
    envelope,
    finite_pieces,
    hinges,
    magnitude,
    pieces,
)
from convexml.structure.symbolic import Builder

Weighted = list[tuple[Any, np.ndarray]]
"""Expressions that are left to read, each with the weights of its entries."""


@dataclass
class Reader:
    """Where a rule gets its affine `maps`, and where it puts its terms."""

    maps: AffineReader
    builder: Builder

    def add(self, function: Function, affine: Affine, node: Any) -> None:
        """Add a term of the objective, which came from this node."""
        self.builder.add(function, affine, node, in_objective=True)

    def add_linear(self, affine: Affine, weight: np.ndarray, node: Any) -> None:
        """Add weightᵀ affine."""
        if affine.parts:
            self.add(Piecewise(weight, weight, np.zeros(len(weight))), affine, node)
        else:
            self.builder.add_linear(affine, weight)


Rule = Callable[[Reader, Any, np.ndarray], Weighted | None]
"""Adds weightᵀ node, for weights of the sign that makes it convex."""


def of(kind: type[Function]) -> Rule:
    """The rule for an atom that is one function of an affine map, entrywise or along an axis."""

    def rule(into: Reader, node: Any, weight: np.ndarray) -> None:
        affine = into.maps.read(node.args[0])
        if node.size < affine.height:
            _add_groups(into, kind, node, affine, into.maps.groups(node), weight)
        else:
            into.add(kind.weighted(weight, np.arange(node.size)), affine, node)

    return rule


def _add_groups(
    into: Reader, kind: type[Function], node: Any, affine: Affine, groups: Any, weight: Any
) -> None:
    """Add a function of groups of rows, less the groups of weight zero."""
    if not weight.all():
        rows = np.flatnonzero(weight[groups])
        if not len(rows):
            return
        affine, groups = affine.take(rows), (np.cumsum(weight > 0) - 1)[groups[rows]]
    into.add(kind.weighted(weight[weight > 0], groups), affine, node)


def _largest(into: Reader, node: Any, weight: np.ndarray) -> None:
    """max, min or ‖·‖∞, as the largest of the affine pieces of the entries."""
    if type(node) is cp.norm_inf:
        found = magnitude(into.maps, node.args[0])
    else:
        found = pieces(into.maps, node.args[0], -1.0 if type(node) is cp.min else 1.0)
    _add_maximum(into, node, found, into.maps.groups(node), np.abs(weight))


def _add_maximum(into: Reader, node: Any, found: Pieces, groups: Any, weight: Any) -> None:
    affine, groups = stacked(found), np.tile(groups, len(found))
    if (idle := affine.offset == -np.inf).any() and np.bincount(groups, ~idle).all():
        affine, groups = affine.take(np.flatnonzero(~idle)), groups[~idle]
    _add_groups(into, Max, node, affine, groups, weight)


def _add_power(into: Reader, node: Any, p: float, affine: Affine, weight: np.ndarray) -> None:
    """Add a `Power`. Rows of weight zero keep its domain, as they do in cvxpy."""
    if len(rows := np.flatnonzero(weight)):
        some = affine if weight.all() else affine.take(rows)
        into.add(Power(np.abs(weight[rows]), p), some, node)
    if len(rows := np.flatnonzero(weight == 0)):
        positive = Piecewise.of(-np.inf, 0.0, 0.0, np.ones(len(rows)))
        into.builder.add(positive, affine.take(rows), node, in_objective=False)


def _logarithm(into: Reader, node: Any, weight: np.ndarray) -> None:
    affine = into.maps.read(node.args[0]).shifted(float(type(node) is cp.log1p))
    _add_power(into, node, float(type(node) is cp.entr), affine, weight)


def _relative_entropy(into: Reader, node: Any, weight: np.ndarray) -> None:
    """x log(x / y) for a constant x or y, as a function of their ratio, which has no unit."""
    x, y = (into.maps.broadcast(into.maps.read(e), e.shape, node.shape) for e in node.args)
    fixed, free = (y, x) if x.parts else (x, y)
    level = fixed.offset
    if fixed.parts or (level <= 0 if fixed is y else level < 0).any():
        raise UnknownExpressionError(node)
    ratio = free.scaled(1 / np.where(level > 0, level, 1))
    _add_power(into, node, float(fixed is y), ratio, weight * level)
    if type(node) is cp.kl_div:
        into.add_linear(y.minus(x), weight, node)


def _log_det(into: Reader, node: Any, weight: np.ndarray) -> None:
    if not weight.all():
        raise UnknownExpressionError(node)
    function = LogDet(-weight.item(), SemidefiniteCone(node.args[0].shape[0]))
    into.add(function, into.maps.read_triangles(node.args[0]), node)


def _even(into: Reader, node: Any, arg: Any, slope: float, m: float, weight: np.ndarray) -> None:
    """Add f(arg), for the even function whose slope is at most `slope`."""
    while type(arg) is cp.abs:
        arg = arg.args[0]
    if arg.is_affine():
        into.add(Piecewise.of(-slope, slope, m, weight), into.maps.read(arg), node)
        return
    for rows, found in finite_pieces(magnitude(into.maps, arg)):
        split = hinges(found)
        if split is None or split[0].parts or split[0].offset.any():
            raise UnknownExpressionError(node)
        for excess in split[1]:
            into.add(Piecewise.of(0.0, slope, m, weight[rows]), excess, node)


def _squares(into: Reader, node: Any, arg: Any, weight: np.ndarray) -> None:
    if _is_euclidean(arg):
        arg, weight = arg.args[0], weight[into.maps.groups(arg)]
    _even(into, node, arg, np.inf, 0.5, weight)


def _absolute(into: Reader, node: Any, weight: np.ndarray) -> Weighted | None:
    arg = node.args[0]
    weight = weight if node.size == arg.size else weight[into.maps.groups(node)]
    if not arg.is_affine() and (arg.is_nonneg() or arg.is_nonpos()):
        return [(arg, weight if arg.is_nonneg() else -weight)]
    _even(into, node, arg, 1.0, 0.0, weight)
    return None


def _power(into: Reader, node: Any, weight: np.ndarray) -> None:
    if (p := float(node.p.value)) == 2:
        _squares(into, node, node.args[0], weight)
    elif nodes.is_even_power(node):
        raise UnknownExpressionError(node)
    else:
        _add_power(into, node, p, into.maps.read(node.args[0]), weight)


def _quad_over_lin(into: Reader, node: Any, weight: np.ndarray) -> None:
    arg, divisor = node.args
    if not divisor.is_constant() or not (value := into.maps.flat(divisor)[0]) > 0:
        raise UnknownExpressionError(node)
    _squares(into, node, arg, (weight / value)[into.maps.groups(node)])


def _huber(into: Reader, node: Any, weight: np.ndarray) -> None:
    _even(into, node, node.args[0], 2 * into.maps.flat(node.M).item(), 0.5, weight)


def _extreme(into: Reader, node: Any, weight: np.ndarray) -> None:
    every = pieces(into.maps, node, 1.0 if type(node) is cp.maximum else -1.0)
    for rows, found in finite_pieces(every):
        if (split := hinges(found) or envelope(found)) is None:
            _add_maximum(into, node, found, np.arange(found[0].height), np.abs(weight[rows]))
            continue
        for excess in split[1]:
            into.add(Piecewise.of(0.0, 1.0, 0.0, np.abs(weight[rows])), excess, node)
        into.add_linear(split[0], np.abs(weight[rows]), node)


def _norm(into: Reader, node: Any, weight: np.ndarray) -> Weighted | None:
    if node.size == node.args[0].size and node.is_convex():
        return _absolute(into, node, weight)
    if type(node) is cp.norm_inf:
        return _largest(into, node, weight)  # type: ignore[func-returns-value]
    if not _is_euclidean(node):
        raise UnknownExpressionError(node)
    return of(Norms)(into, node, weight)


def _quad_form(into: Reader, node: Any, weight: np.ndarray) -> None:
    arg, matrix = node.args
    if not matrix.is_constant():
        raise UnknownExpressionError(node)
    if not (by := float(weight[0])):
        return
    while type(matrix) in nodes.WRAPS:
        matrix = matrix.args[0]
    root = None
    if type(matrix) is Gram:
        P = matrix.matrix
        root = None if P.features is None else abs(by) ** 0.5 * P.features.T
    elif storage.is_sparse(value := into.maps.factor(matrix)) and arg.size**2 > storage.SMALL:
        if not (root := sparse_root(by * (value + value.T) / 2)).shape[0]:
            return
    else:
        value = np.sign(by) * np.asarray(storage.to_dense(value)).reshape(arg.size, -1)
        P = KernelMatrix("precomputed", (value + value.T) / 2)
    if root is None:
        into.add(Quadratic(P, 2 * abs(weight.item())), into.maps.read(arg), node)
    else:
        squares = Piecewise.of(-np.inf, np.inf, 0.5, np.ones(root.shape[0]))
        into.add(squares, into.maps.read(arg).premultiplied(root), node)


def _log_sum_exp(into: Reader, node: Any, weight: np.ndarray) -> None:
    classes, groups = node.args[0].size // node.size, into.maps.groups(node)
    in_order = bool((groups[1:] >= groups[:-1]).all())
    order = np.arange(len(groups)) if in_order else np.argsort(groups, kind="stable")
    if classes == 2:
        # log(eᵃ + eᵇ) = a + log(1 + eᵇ⁻ᵃ)
        first, second = (_entries(into, node.args[0], order[k::2]) for k in range(2))
        into.add(Logistic.weighted(weight, np.arange(node.size)), second.minus(first), node)
        into.add_linear(first, weight, node)
        return
    affine = into.maps.read(node.args[0])
    affine = affine if in_order else affine.take(order)
    if classes == 1:
        into.add_linear(affine, weight, node)
    else:
        into.add(LogSumExp(weight.repeat(classes), np.zeros(len(order)), classes), affine, node)


def _entries(into: Reader, node: Any, rows: np.ndarray) -> Affine:
    """Some entries of an expression, from one argument alone if it was stacked from several."""
    while type(node) in nodes.REARRANGEMENTS:
        starts = np.cumsum([0] + [arg.size for arg in node.args])
        sources = into.maps.sources(node)[rows]
        which = int(np.searchsorted(starts, sources.min(), "right")) - 1
        if which < 0 or sources.max() >= starts[which + 1]:
            break
        node, rows = node.args[which], sources - starts[which]
    return into.maps.read(node).take(rows)


def _is_euclidean(node: Any) -> bool:
    if type(node) is cp.sigma_max:
        return min(node.args[0].shape) == 1
    return type(node) in nodes.PNORMS and node.p == 2


ATOMS: dict[type, Rule] = {
    cp.abs: _absolute,
    cp.exp: of(Exponential),
    cp.log_det: _log_det,
    cp.log_sum_exp: _log_sum_exp,
    cp.logistic: of(Logistic),
    cp.max: of(Max),
    cp.min: _largest,
    cp.maximum: _extreme,
    cp.minimum: _extreme,
    cp.norm1: _absolute,
    cp.quad_over_lin: _quad_over_lin,
    nodes.Huber: _huber,
    nodes.QuadForm: _quad_form,
    **dict.fromkeys([cp.entr, cp.log, cp.log1p], _logarithm),
    **dict.fromkeys([cp.kl_div, cp.rel_entr], _relative_entropy),
    **dict.fromkeys(nodes.POWERS, _power),
    **dict.fromkeys({*nodes.PNORMS, cp.sigma_max, cp.norm_inf}, _norm),
}
