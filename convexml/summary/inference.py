"""Standard errors, for the two models in which the Hessian gives them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.functions import Piecewise
from convexml.linalg.kkt.dense import DenseSystem
from convexml.structure import CanonicalForm, Structure
from convexml.structure.canonical import read_with
from convexml.structure.reader.linear import AffineReader
from convexml.summary.rank import spectrum

_WIDEST = 2000


class NoStandardErrors(Exception):
    """Standard errors would not be valid. The message says why."""


def standard_errors(
    problem: cp.Problem,
    values: Mapping[int, Any],
    certificate: Certificate,
    canonical: CanonicalForm | None = None,
) -> tuple[dict[int, np.ndarray], int | None]:
    """√diag(σ²(XᵀSX)⁻¹) for least squares, and √diag(H⁻¹) for binary logistic regression.

    They are by variable id, with NaN for a variable that others define, and come with the degrees
    of freedom of least squares. The `canonical` of the solve saves a pass over the data.
    """
    if not certificate.ok:
        raise NoStandardErrors("the answer is not certified")
    try:
        canonical = canonical or read_with(AffineReader(problem.variables()), problem)
    except nodes.UnknownExpressionError:
        raise NoStandardErrors("the problem is not read as least squares or logistic") from None
    original = _likelihood(canonical)
    unit, count = _observations(canonical, original)
    if (freedom := count - original.width) <= 0:
        raise NoStandardErrors("there are no more observations than coefficients")
    structure, z = _squared(canonical.presolved.structure), canonical.point(values)
    if squares := original.terms[0].function.squares:
        # The loss and its Hessian carry the same factor, which cancels.
        (term,) = structure.terms
        unit = 2 * term.function.value(term.residual(z)) / freedom
    errors = canonical.stack({})
    errors[canonical.kept] = np.sqrt(unit * _inverse_diagonal(canonical, structure, z))
    return canonical.split(errors), freedom if squares else None


def _likelihood(canonical: CanonicalForm) -> Structure:
    """The Structure, if it is one sum of squares, or binary logistic losses, and nothing else."""
    structure = _squared(canonical.structure)
    costs = [term for term in structure.terms if not term.function.constraint]
    if not costs or max(costs, key=lambda term: term.height).function.observations() is None:
        raise NoStandardErrors("the loss is neither least squares nor binary logistic")
    if len(costs) < len(structure.terms):
        raise NoStandardErrors("the problem has constraints")
    logistic = all(t.function.observations() is not None and not t.function.squares for t in costs)
    if structure.linear.any() or not (len(costs) == 1 or logistic):
        raise NoStandardErrors("the objective has a penalty, or another term beside its loss")
    if any(variable.size > max(variable.shape, default=1) for variable in canonical.variables):
        raise NoStandardErrors("the model has several outputs")
    if structure.width > _WIDEST:
        raise NoStandardErrors(f"they are computed for at most {_WIDEST:,} coefficients")
    return structure


def _squared(structure: Structure) -> Structure:
    """‖r‖² in place of a lone ‖r‖, which has the same minimiser."""
    root = structure.terms[0].function.root() if len(structure.terms) == 1 else None
    if root is None or (root.p, root.power) != (2, 1):
        return structure
    squares = Piecewise.of(-np.inf, np.inf, 0.5, np.ones(structure.terms[0].height))
    return structure.with_terms([replace(structure.terms[0], function=squares)])


def _observations(canonical: CanonicalForm, structure: Structure) -> tuple[float, int]:
    """The weight that one observation has in the objective, and how many there are.

    The Structure cannot tell a halved loss from halved weights, but the expression can: an array
    counts repeated rows, and a scalar only scales.
    """
    weights = np.hstack([np.asarray(term.function.observations()) for term in structure.terms])
    origins = {id(origin) for symbolic in canonical.symbolic for origin in symbolic.origins}
    factors, weighted = _factors(canonical.problem.objective.expr, origins)
    scales = np.array(factors) if weighted else weights.sum(axis=0)
    if np.ptp(scales) > 1e-12 * scales[0]:
        raise NoStandardErrors("the terms of the loss have different factors")
    counts = weights / scales[0]
    whole = np.abs(counts.round())
    if not (np.array_equal(counts, whole) or np.allclose(counts, whole, rtol=1e-9, atol=1e-12)):
        raise NoStandardErrors("the weights or outcomes are not whole numbers of repeated rows")
    return float(scales[0]), int(whole.sum())


def _factors(objective: cp.Expression, losses: set[int]) -> tuple[list[float], bool]:
    """The scalar by which each loss is multiplied, and whether an array multiplies any too."""
    factors, any_weighted, pending = [], False, [(objective, 1.0, False)]
    while pending:
        node, factor, weighted = pending.pop()
        if node.is_affine():
            continue
        if id(node) in losses:
            factors.append(factor)
            any_weighted |= weighted
            continue
        constants = [arg for arg in node.args if arg.is_constant()]
        if constants and isinstance(node, nodes.Divide | nodes.MatMul | nodes.Multiply):
            # cvxpy broadcasts a scalar that multiplies a vector.
            if constants[0].size == 1 or isinstance(constants[0], nodes.Promote):
                size = float(np.max(np.abs(nodes.evaluate(constants[0]))))
                factor = factor / size if isinstance(node, nodes.Divide) else factor * size
            else:
                weighted = True
        pending += [(arg, factor, weighted) for arg in node.args]
    return factors, any_weighted


def _rank(canonical: CanonicalForm, structure: Structure) -> str:
    """The rank of X as a clause, for the least squares of one dense linear model."""
    models = [v for v in canonical.variables if isinstance(v, Coefficients)]
    loss = structure.terms[0]
    if len(models) != 1 or not loss.function.squares or getattr(loss.matrix, "is_sparse", True):
        return ""
    w = canonical.spans[models[0].id]
    features = (canonical.kept >= w.start) & (canonical.kept < w.stop)
    return f" (X has rank {spectrum(structure, features)[0]})"


def _inverse_diagonal(canonical: CanonicalForm, structure: Structure, z: np.ndarray) -> np.ndarray:
    """The diagonal of H⁻¹ in the user's coordinates, from the presolved Structure and its z."""
    width, matrices = structure.width, [term.matrix for term in structure.terms]
    curvatures = [term.function.curvature(term.residual(z)) for term in structure.terms]
    factor = DenseSystem(matrices, [], np.arange(width), width).factor(curvatures)
    if factor.singular:
        raise NoStandardErrors("the features are linearly dependent" + _rank(canonical, structure))

    def variance(row: np.ndarray) -> float:
        x = factor.solve(-row, np.zeros(0))[0]
        if factor.error < 1e-12:
            return float(row @ x)
        # eᵀH⁻¹e is the maximum of 2eᵀx − xᵀHx, so this squares the error that is in x.
        images = [c.root(matrix.matvec(x)) for matrix, c in zip(matrices, curvatures, strict=True)]
        return float(2 * row @ x - sum(image @ image for image in images))

    back = np.column_stack([canonical.presolved.direction(e) for e in np.eye(width)])
    return np.array([variance(row) for row in back])
