"""Projection and least norm: the two faces of a linear system."""

from functools import partial
from operator import itemgetter
from typing import Any

import cvxpy as cp

from convexml.closed_forms.regression import least_norm_closed_form, projection_closed_form
from convexml.diagnosis.constraint_rows import own
from convexml.expressions.leaves import Data
from convexml.inputs.tables import as_table
from convexml.inputs.vectors import as_vector
from convexml.problem import FormulationInfo, Problem


def projection(x: Any, A: Any) -> Problem:
    """minimize ‖p − x‖²  subject to  p = Ac: the point nearest to x in the span of A's columns.

    Args:
        x, A: the point, and a matrix with a row for each of its entries.

    Returns:
        A Problem in the projection p and its coordinates c.

    Raises:
        ValueError: if the data are malformed or not finite.

    >>> import convexml as cm
    >>> cm.solve(cm.projection([1, 3], [[1], [1]]))["p"].round(3)
    array([2., 2.])
    """
    table = as_table(A, "A")
    A, x = Data(table.values, "A"), Data(as_vector(x, "x", table), "x")
    p, c = cp.Variable(A.shape[0], name="p"), cp.Variable(A.shape[1], name="c")
    problem = Problem(cp.Minimize(cp.sum_squares(p - x)), [(p == A @ c).set_label("in the span")])
    form = partial(projection_closed_form, x.value, A.value)
    return problem.with_info(FormulationInfo(form, fitted=itemgetter("p")))


def least_norm(A: Any, y: Any) -> Problem:
    """minimize ‖x‖²  subject to  Ax = y: the shortest solution of a system that has many.

    Args:
        A, y: the matrix and the right-hand side.

    Returns:
        A Problem in x, which is infeasible if the equations contradict each other.

    Raises:
        ValueError: if the data are malformed or not finite.

    >>> import convexml as cm
    >>> cm.solve(cm.least_norm([[1, 2]], [5]))["x"].round(3)
    array([1., 2.])
    """
    table = as_table(A, "A")
    A, y = Data(table.values, "A"), Data(as_vector(y, "y", table), "y")
    x = cp.Variable(A.shape[1], name="x")
    problem = Problem(cp.Minimize(cp.sum_squares(x)), [own((A @ x == y).set_label("equations"))])
    infeasible = (
        "The equations contradict each other, so no x solves them all. For the x that comes "
        "closest in the least squares sense, use least_squares(A, y, intercept=False)."
    )
    form = partial(least_norm_closed_form, A.value, y.value)
    return problem.with_info(FormulationInfo(form, infeasible=infeasible))
