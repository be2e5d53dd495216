"""Standard errors, for the two models in which the Hessian gives them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.functions import Piecewise
from convexml.linalg.kkt.dense import DenseSystem
from convexml.structure import CanonicalForm, Presolved, Structure, Term
from convexml.summary.rank import spectrum

_WIDEST = 2000


class NoStandardErrors(Exception):
    """Standard errors would not be valid. The message says why."""


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """One standard error for each entry of z.

    `degrees_of_freedom` is that of Student's t for least squares, and None for a normal z.
    """

    values: np.ndarray
    degrees_of_freedom: int | None


def standard_errors(
    problem: cp.Problem, canonical: CanonicalForm, presolved: Presolved, z: np.ndarray
) -> StandardErrors:
    """√diag(σ²(XᵀSX)⁻¹) for least squares, and √diag(H⁻¹) for binary logistic regression.

    z is the optimum of `reading.structure`. Raises `NoStandardErrors` for any other problem.
    """
    original = canonical.structure
    squares = _is_least_squares(canonical)
    if original.width > _WIDEST:
        raise NoStandardErrors(f"they are computed for at most {_WIDEST:,} coefficients")
    unit, count = _observations(problem, canonical)
    if count <= original.width:
        raise NoStandardErrors("there are no more observations than coefficients")
    z, freedom = presolved.apply(z), count - original.width
    variances = _inverse_diagonal(presolved, z)
    if variances is None:
        raise NoStandardErrors("the features are linearly dependent" + _rank(canonical, presolved))
    if not squares:
        return StandardErrors(np.sqrt(unit * variances), None)
    # The loss and its Hessian carry the same factor, which cancels.
    (term,) = _squared(presolved.structure).terms
    loss = term.function.value(term.residual(z))
    return StandardErrors(np.sqrt(2 * loss / freedom * variances), freedom)


def _is_least_squares(canonical: CanonicalForm) -> bool:
    """True for least squares and False for binary logistic regression. Otherwise it raises."""
    structure = _squared(canonical.structure)
    functions = [term.function for term in structure.terms]
    squares = [f.squares for f in functions]
    logistic = [f.observations() is not None and not f.squares for f in functions]
    costs = [k for k, function in enumerate(functions) if not function.constraint]
    loss = max(costs, key=lambda k: structure.terms[k].height, default=None)
    if loss is None or not (squares[loss] or logistic[loss]):
        raise NoStandardErrors("the loss is neither least squares nor binary logistic")
    if len(costs) < len(functions):
        raise NoStandardErrors("the problem has constraints")
    if structure.linear.any() or not (squares == [True] or all(logistic)):
        raise NoStandardErrors("the objective has a penalty, or another term beside its loss")
    if any(variable.size > max(variable.shape, default=1) for variable in canonical.variables):
        raise NoStandardErrors("the model has several outputs")
    return squares[0]


def _squared(structure: Structure) -> Structure:
    """‖r‖² in place of a lone ‖r‖, which has the same minimiser."""
    if len(structure.terms) == 1:
        (term,) = structure.terms
        if (root := term.function.root()) is not None and (root.p, root.power) == (2, 1):
            squares = Piecewise.of(-np.inf, np.inf, 0.5, np.ones(term.height))
            return structure.with_terms([replace(term, function=squares)])
    return structure


def _observations(problem: cp.Problem, canonical: CanonicalForm) -> tuple[float, int]:
    """The weight that one observation has in the objective, and how many there are.

    The Structure cannot tell a halved loss from halved weights, but the expression can: an array
    counts repeated rows, and a scalar only scales.
    """
    weights = np.concatenate(
        [_weights(term) for term in _squared(canonical.structure).terms], axis=1
    )
    origins = {id(origin) for symbolic in canonical.symbolic for origin in symbolic.origins}
    factors, weighted = _factors(problem.objective.expr, origins)
    scales = np.array(factors) if weighted else weights.sum(axis=0)
    if np.ptp(scales) > 1e-12 * scales[0]:
        raise NoStandardErrors("the terms of the loss have different factors")
    counts = weights / scales[0]
    whole = np.abs(counts.round())
    if not (np.array_equal(counts, whole) or np.allclose(counts, whole, rtol=1e-9, atol=1e-12)):
        raise NoStandardErrors("the weights or outcomes are not whole numbers of repeated rows")
    return float(scales[0]), int(whole.sum())


def _weights(term: Term) -> np.ndarray:
    """Arrays that add up to each row's weight: for a logistic loss, one for each class."""
    weights = term.function.observations()
    assert weights is not None
    return weights


def _factors(objective: cp.Expression, losses: set[int]) -> tuple[list[float], bool]:
    """The scalar by which each loss is multiplied, and whether an array multiplies any too."""
    factors, any_weighted = [], False
    pending = [(objective, 1.0, False)]
    while pending:
        node, factor, weighted = pending.pop()
        if node.is_affine():
            continue
        if id(node) in losses:
            factors.append(factor)
            any_weighted |= weighted
            continue
        constants = [arg for arg in node.args if arg.is_constant()]
        is_quotient = isinstance(node, nodes.Divide)
        if constants and (is_quotient or isinstance(node, nodes.MatMul | nodes.Multiply)):
            constant = constants[0]
            # cvxpy broadcasts a scalar that multiplies a vector.
            if constant.size == 1 or isinstance(constant, nodes.Promote):
                size = float(np.max(np.abs(nodes.evaluate(constant))))
                factor = factor / size if is_quotient else factor * size
            else:
                weighted = True
        pending += [(arg, factor, weighted) for arg in node.args]
    return factors, any_weighted


def _rank(canonical: CanonicalForm, presolved: Presolved) -> str:
    """The rank of X as a clause, for the least squares of one dense linear model."""
    models = [v for v in canonical.variables if isinstance(v, Coefficients)]
    structure = _squared(presolved.structure)
    if len(models) != 1 or not _is_least_squares(canonical):
        return ""
    if getattr(structure.terms[0].matrix, "is_sparse", True):
        return ""
    w = canonical.spans[models[0].id]
    features = (canonical.kept >= w.start) & (canonical.kept < w.stop)
    return f" (X has rank {spectrum(structure, features)[0]})"


def _inverse_diagonal(presolved: Presolved, z: np.ndarray) -> np.ndarray | None:
    """The diagonal of H⁻¹ in the user's coordinates, or None if H is singular."""
    structure = _squared(presolved.structure)
    width, matrices = structure.width, [term.matrix for term in structure.terms]
    curvatures = [term.function.curvature(term.residual(z)) for term in structure.terms]
    factor = DenseSystem(matrices, [], np.arange(width), width).factor(curvatures)
    if factor.singular:
        return None

    def variance(row: np.ndarray) -> float:
        x = factor.solve(-row, np.zeros(0))[0]
        if factor.error < 1e-12:
            return float(row @ x)
        # eᵀH⁻¹e is the maximum of 2eᵀx − xᵀHx, so this squares the error that is in x.
        images = [c.root(matrix.matvec(x)) for matrix, c in zip(matrices, curvatures, strict=True)]
        return float(2 * row @ x - sum(image @ image for image in images))

    outward = np.array([presolved.direction(column) for column in np.eye(width)]).T
    return np.array([variance(row) for row in outward])
