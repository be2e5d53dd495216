"""Read cvxpy's cone constraints, and lay their multipliers out as its dual values."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.functions import Function
from convexml.functions.nonsymmetric import ExponentialCone, PowerCone
from convexml.functions.second_order import SecondOrderCone
from convexml.functions.semidefinite import SemidefiniteCone
from convexml.linalg.congruence import as_matrices
from convexml.structure.affine import Affine, stacked
from convexml.structure.reader.linear import AffineReader
from convexml.structure.symbolic import Builder, Source, soc_multiplier

CONES = {cp.SOC, cp.PSD, cp.ExpCone, cp.PowCone3D, cp.PowCone3DApprox}


def add_cone(reader: AffineReader, builder: Builder, constraint: Any, origin: Any) -> Source:
    """Add one of the `CONES`, whose arguments are affine."""
    kind, args = type(constraint), constraint.args
    if kind is cp.SOC:
        ids = add_norm_bounds(builder, reader.read(args[0]), reader.read_cones(constraint), origin)
        return Source(constraint, ids[None], partial(soc_multiplier, constraint))
    cone: Function = ExponentialCone()
    if kind is cp.PSD:
        cone, rows = SemidefiniteCone(args[0].shape[-1]), reader.read_triangles(args[0])
    else:
        rows = stacked([reader.read(arg) for arg in args])
        rows = rows.take(np.arange(rows.height).reshape(3, -1).T.ravel())
    if kind in (cp.PowCone3D, cp.PowCone3DApprox):
        alpha = reader.flat(constraint.alpha)
        cone = PowerCone(np.column_stack([alpha, 1 - alpha, 0 * alpha]).ravel())
    ids = builder.add(cone, rows, origin, in_objective=False)
    return Source(constraint, ids[None], partial(_multiplier, constraint))


def add_norm_bounds(builder: Builder, heads: Affine, tails: Affine, origin: Any) -> np.ndarray:
    """Add ‖tail‖ ≤ head for equal runs of the tails, and give the rows' numbers, cone by cone."""
    if (unlimited := heads.offset == np.inf).any():  # Such a cone is read as 0 ≤ 1.
        heads = Affine(heads.scaled(1.0 * ~unlimited).parts, np.where(unlimited, 1, heads.offset))
        tails = tails.scaled(1.0 * ~unlimited.repeat(tails.height // heads.height))
    count, rows = heads.height, stacked([heads, tails])
    if count > 1:
        order = np.arange(count, rows.height).reshape(count, -1)
        rows = rows.take(np.column_stack([np.arange(count), order]).ravel())
    return builder.add(SecondOrderCone(rows.height // count), rows, origin, in_objective=False)


def _multiplier(constraint: Any, a: np.ndarray) -> Any:
    if type(constraint) is cp.PSD:
        return as_matrices(-a, constraint.shape[-1])
    return [-a[k::3].reshape(arg.shape) for k, arg in enumerate(constraint.args)]
