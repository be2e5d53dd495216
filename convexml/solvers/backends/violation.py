"""How far values break a problem's own constraints, relative to the size of their terms."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.certificate.cone import Cones, relative
from convexml.expressions import nodes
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
        # These are the attributes that `Variable.domain` leaves out.
        symmetric = variable.is_symmetric() and variable.ndim > 1
        attributes = variable.attributes | {"symmetric": symmetric}
        for name in filter(attributes.get, ("symmetric", "hermitian", "diag", "sparsity")):
            nearest = cp.Variable(variable.shape, **{name: attributes[name]}).project(value)
            errors.append(relative(_largest(dense(nearest) - value), _size(variable, units)))
    for constraint in constraints:
        size = max(_size(arg, units) for arg in constraint.args)
        errors.append(relative(violation(constraint), size))
    return max(errors)


def violation(constraint: cp.Constraint) -> float:
    """cvxpy measures the exponential and power cones by a loose solve, so we do not ask it."""
    if not isinstance(constraint, cp.ExpCone | cp.PowCone3D | cp.PowConeND):
        return constraint.violation()
    columns = [np.ravel(arg.value) for arg in constraint.args]
    if isinstance(constraint, cp.ExpCone):
        cones = Cones(exp=len(columns[0]))
    elif isinstance(constraint, cp.PowCone3D):
        cones = Cones(power=[(a, 1 - a) for a in np.ravel(constraint.alpha.value)])
    else:
        columns[0] = np.atleast_2d(np.moveaxis(constraint.W.value, constraint.axis, -1))
        alpha = np.atleast_2d(np.moveaxis(constraint.alpha.value, constraint.axis, -1))
        cones = Cones(power=alpha.tolist())
    return _largest(cones.violations(np.column_stack(columns).ravel()))


def _size(node: Any, units: Mapping[int, float]) -> float:
    """The size of an expression's largest term, in norms, with no variable below its unit."""
    if isinstance(node, cp.Variable):
        return max(_largest(node.value), units.get(node.id, 0.0))
    if node.is_constant() or not isinstance(node, cp.atoms.atom.Atom):
        return _largest(node.value)
    sizes = [_size(arg, units) for arg in node.args]
    if isinstance(node, nodes.Divide):
        return sizes[0] / sizes[1]
    if isinstance(node, nodes.MatMul):
        return sizes[0] * sizes[1]
    # The argument of a curved function may be in other units, so it gives only a floor.
    return max(sizes) if node.is_atom_affine() else max(_largest(node.value), 1e-3 * sizes[0])


def _largest(value: Any) -> float:
    return float(np.abs(value.data if sp.issparse(value) else value).max(initial=0.0))
