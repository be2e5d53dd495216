"""How far values break a problem's own constraints, relative to the size of their terms."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.constraints import ExpCone, PowCone3D, PowConeND

from convexml.certificate.cone import Cones, relative
from convexml.inputs.tables import dense


def worst_violation(
    problem: cp.Problem, values: Mapping[int, np.ndarray], units: Mapping[int, float]
) -> float:
    """The largest relative violation of a constraint or of a variable's attributes.

    This stores the values in the variables, so `problem` must be a private copy. `units` gives a
    least size for each variable, without which nothing near zero could be judged.
    """
    errors = [0.0]
    constraints = list(problem.constraints)
    for variable in problem.variables():
        value = values[variable.id]
        variable.save_value(value)
        constraints += variable.domain
        errors += _attribute_errors(variable, value, _size(variable, units))
    for constraint in constraints:
        size = max(_size(arg, units) for arg in constraint.args)
        errors.append(relative(violation(constraint), size))
    return max(errors)


def violation(constraint: cp.Constraint) -> float:
    """cvxpy measures the exponential and power cones by a loose solve, so we do not ask it."""
    if not isinstance(constraint, ExpCone | PowCone3D | PowConeND):
        return constraint.violation()
    if isinstance(constraint, PowConeND):
        W, alpha = (
            np.moveaxis(part.value, constraint.axis, -1)
            for part in (constraint.W, constraint.alpha)
        )
        blocks = np.column_stack([np.atleast_2d(W), np.ravel(constraint.z.value)])
        cones = Cones(power=np.atleast_2d(alpha).tolist())
    else:
        blocks = np.column_stack([np.ravel(arg.value) for arg in constraint.args])
        if isinstance(constraint, ExpCone):
            cones = Cones(exp=len(blocks))
        else:
            cones = Cones(power=[(a, 1 - a) for a in np.ravel(constraint.alpha.value)])
    return _largest(cones.violations(blocks.ravel()))


def _attribute_errors(variable: cp.Variable, value: np.ndarray, size: float) -> list[float]:
    """The distance to each attribute that `Variable.domain` leaves out."""
    errors = []
    symmetric = variable.is_symmetric() and variable.ndim > 1
    attributes = variable.attributes | {"symmetric": symmetric}
    for name in ("symmetric", "hermitian", "diag", "sparsity"):
        if attributes[name]:
            nearest = cp.Variable(variable.shape, **{name: attributes[name]}).project(value)
            errors.append(relative(_largest(dense(nearest) - value), size))
    return errors


def _size(node: Any, units: Mapping[int, float]) -> float:
    """The size of an expression's terms before they cancel."""
    if isinstance(node, cp.Variable):
        return max(_largest(node.value), units.get(node.id, 0.0))
    if node.is_constant() or not isinstance(node, cp.atoms.atom.Atom):
        return _largest(node.value)
    sizes = [_size(arg, units) for arg in node.args]
    if isinstance(node, DivExpression):
        return sizes[0] / sizes[1]
    if isinstance(node, MulExpression):
        return sizes[0] * sizes[1]
    # The argument of a curved function may be in other units, so it gives only a floor.
    return max(sizes) if node.is_atom_affine() else max(_largest(node.value), 1e-3 * sizes[0])


def _largest(value: Any) -> float:
    return float(np.abs(value.data if sp.issparse(value) else value).max(initial=0.0))
