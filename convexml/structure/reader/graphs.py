"""The graphs of atoms that no Function stands for: expressions in new variables, with constraints.

cvxpy has one for each of its atoms. Ours replace those that round an exponent to a fraction, or
that add 1 to a square, which loses all digits in large or small units.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints.psd import SvecPSD
from cvxpy.reductions.cone2cone.approx import ApproxCone2Cone
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.utilities.solver_context import SolverInfo

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg.congruence import triangle
from convexml.linalg.sparse_roots import sparse_root
from convexml.linalg.spectral import square_root

Graph = tuple[Any, list[cp.Constraint]]
"""An expression that the constraints let fall to a convex atom, or rise to a concave one."""

_CONES = [cp.Zero, cp.NonNeg, cp.SOC, cp.PSD, cp.ExpCone, cp.PowCone3D]
_READER = SolverInfo(cp.CLARABEL, frozenset(_CONES))
"""What cvxpy's canonicalizers are told about the solver that they work for."""


def graph(node: Any, args: list[Any]) -> Graph:
    """The graph of an atom at affine arguments."""
    if (own := _GRAPHS.get(type(node))) is not None:
        return own(node, *args)
    if type(node) not in CANON_METHODS:
        raise UnknownExpressionError(node)
    return CANON_METHODS[type(node)](node, args, solver_context=_READER)


def _power(node: Any, x: Any) -> Graph:
    p, t, one = float(node.p.value), cp.Variable(node.shape), np.ones(node.shape)
    if p in (0, 1):
        return x if p else cp.Constant(one), []
    if p < 1:
        return t, [cp.PowCone3D(x, one, t, p) if p > 0 else cp.PowCone3D(x, t, one, p / (p - 1))]
    return t, [cp.PowCone3D(t, one, x, 1 / p), *[x >= 0] * (not nodes.is_even_power(node))]


def _quad_over_lin(node: Any, x: Any, y: Any) -> Graph:
    t, length = cp.Variable(node.shape), x
    if x.size > node.size:
        length = cp.Variable(node.shape)
        norm = cp.pnorm(x, 2, node.axis, node.keepdims)
    cone = cp.PowCone3D(t, y * np.ones(node.shape), length.reshape(node.shape, "C"), 0.5)
    return t, [cone] if length is x else [cone, norm <= length]


def _quad_form(node: Any, x: Any, P: Any) -> Graph:
    if not P.is_constant():
        return nodes.MatMul(nodes.MatMul(x.T, P), x), []
    sign, value = 1 if node.is_convex() else -1, nodes.evaluate(P)
    value = sign * (value + value.T) / 2
    root = sparse_root(value) if sp.issparse(value) else square_root(np.atleast_2d(value))
    return sign * cp.sum_squares(root @ x.flatten("C")) if root.shape[0] else cp.Constant(0.0), []


def _huber(node: Any, x: Any) -> Graph:
    inner = cp.Variable(node.shape)
    return cp.square(inner) + 2 * node.M * cp.abs(x - inner), []


def _sum_largest(node: Any, x: Any) -> Graph:
    """The least kq + Σ pos(x − q), which is reached where q is the k-th largest entry."""
    total = cp.sum(x, axis=node.axis, keepdims=True)
    if node.k >= x.size // node.size:
        return total.reshape(node.shape, "C"), []
    q = cp.Variable(total.shape if node.size > 1 else ())
    above = cp.sum(cp.pos(x - q), axis=node.axis, keepdims=node.keepdims)
    return node.k * q.reshape(node.shape, "C") + above, []


def _exact(kind: type) -> Callable[..., Graph]:
    return lambda node, x: CANON_METHODS[kind](node, [x], solver_context=_READER)


_GRAPHS: dict[type, Callable[..., Graph]] = {
    cp.quad_over_lin: _quad_over_lin,
    cp.sum_largest: _sum_largest,
    cp.GeoMeanApprox: _exact(cp.GeoMean),
    cp.PnormApprox: _exact(cp.Pnorm),
    nodes.Huber: _huber,
    nodes.QuadForm: _quad_form,
    **dict.fromkeys(nodes.POWERS, _power),
}


def simpler(constraint: Any, args: list[Any]) -> list[cp.Constraint]:
    """Constraints on simpler cones that say the same of these arguments."""
    if type(constraint) is cp.PowConeND:
        # t ≤ Π wᵅ for t ≥ 0 says that Σ α t log(t / w) ≤ 0.
        W, z = args
        shape = (W.size // z.size, z.size)
        W, alpha = (
            (e.T if constraint.axis else e).reshape(shape, "C") for e in (W, constraint.alpha)
        )
        t = cp.Variable(z.size)
        logs = cp.rel_entr(np.ones((shape[0], 1)) @ t[None], W)
        return [cp.sum(cp.multiply(alpha.value, logs), axis=0) <= 0, cp.abs(z.flatten("C")) <= t]
    if type(constraint) is SvecPSD:
        side, count = constraint.cone_sizes()[0], constraint.num_cones()
        (i, j, factor), place = triangle(side), np.zeros((side, side), int)
        place[i, j] = place[j, i] = np.arange(len(i))
        rows = args[0].reshape((count, len(i)), "C") / factor[None]
        return [rows[k][place.ravel()].reshape(place.shape, "C") >> 0 for k in range(count)]
    if type(constraint) is cp.RSOC:
        t, u, X = (args[0].flatten("C"), args[1].flatten("C"), args[2])
        length = cp.Variable(t.size)
        return [cp.SOC(length, X, constraint.axis), cp.PowCone3D(2 * t, u, length, 0.5)]
    if type(constraint) not in ApproxCone2Cone.CANON_METHODS:
        raise UnknownExpressionError(constraint)
    lead, rest = ApproxCone2Cone.CANON_METHODS[type(constraint)](constraint.copy(args), args)
    return [lead, *rest]
