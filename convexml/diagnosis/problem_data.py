"""Faults in a problem's numbers that the rules of DCP do not see: NaN, and indefinite matrices."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.diagnosis.messages import Names
from convexml.errors import NotConvexError
from convexml.expressions import nodes
from convexml.expressions.leaves import Data, Gram
from convexml.inputs.tables import dense, fault_in_words
from convexml.linalg.definiteness import negative_eigenvalue
from convexml.notation import Symbols, console_safe

_TAKE_INFINITY = (nodes.Inequality, cp.NonNeg, cp.SOC, cp.maximum, cp.minimum, cp.max, cp.min)
_NUMBERS = (cp.Constant, cp.Parameter)


def place_of(part: Any) -> str:
    """The objective or a constraint, in words."""
    if not isinstance(part, cp.Constraint):
        return "the objective"
    return f"the constraint {part.label!r}" if part.label else "a constraint"


def check_finite(problem: cp.Problem, tree: list[Any], names: Names) -> None:
    """Raise if the data among the problem's nodes is not finite where it must be, and say where."""
    # Our own leaves were checked when they were made.
    if not all(
        _is_finite(leaf.value)
        for leaf in tree
        if not leaf.args and type(leaf) not in (Data, Gram) and isinstance(leaf, _NUMBERS)
    ):
        for part in [problem.objective, *problem.constraints]:
            _require_numbers(part, problem, names)


def _is_finite(value: Any) -> bool:
    if sp.issparse(value):
        value = value.data
    elif type(value) is np.ndarray and value.dtype == float and not value.ndim:
        return math.isfinite(value)
    return bool(np.isfinite(value).all())


def _require_numbers(part: Any, problem: cp.Problem, names: Names) -> None:
    """An infinity may be a cap or a floor, and a NaN may be left out by an index."""
    stack, seen = [(part, False)], set()
    while stack:
        node, is_limit = stack.pop()
        if (id(node), is_limit) in seen:
            continue
        seen.add((id(node), is_limit))
        if type(node) is list:
            stack += [(each, False) for each in node]
        elif not (isinstance(node, cp.Expression) and node.is_constant()):
            stack += [(arg, _is_limit(arg, node, is_limit)) for arg in node.args]
        elif type(node) is not Gram and _first_fault(node, is_limit):
            # The array itself is named, where the fault did not arise from arithmetic on it.
            leaves = (leaf for leaf in nodes.every([node]) if not leaf.args)
            culprit = next((leaf for leaf in leaves if _first_fault(leaf, is_limit)), node)
            symbols = Symbols(problem, names)
            name = symbols.math(culprit).text if culprit.size > 1 else "a number"
            name = symbols.name(culprit) if isinstance(culprit, cp.Parameter) else name
            shown = symbols.math(part if isinstance(part, cp.Constraint) else part.expr).text
            fault = _first_fault(culprit, is_limit)
            raise ValueError(console_safe(f"In {place_of(part)}, {name} has {fault}:\n    {shown}"))


def _is_limit(arg: Any, node: Any, is_limit: bool) -> bool:
    """Whether an infinite entry of a node's argument only lifts a limit, or divides."""
    if type(node) in _TAKE_INFINITY or (type(node) is nodes.Divide and arg is node.args[1]):
        return True
    is_factor = type(node) in nodes.PRODUCTS and arg.is_constant()
    return is_limit and type(node) in nodes.AFFINE and not is_factor


def _first_fault(node: Any, is_limit: bool) -> str:
    with np.errstate(all="ignore"):
        value = nodes.evaluate(node)
    entries = sp.coo_array(value) if sp.issparse(value) else None
    numbers = np.ravel(value) if entries is None else entries.data
    if not (faulty := np.isnan(numbers) if is_limit else ~np.isfinite(numbers)).any():
        return ""
    k = faulty.argmax()
    at = np.unravel_index(k, node.shape) if entries is None else [c[k] for c in entries.coords]
    return fault_in_words(numbers[k]) + f" at {list(map(int, at))}" * (node.size > 1)


def check_definite(form: Any, problem: cp.Problem, names: Names) -> None:
    """Raise if a quadratic form is not as definite as DCP assumed.

    A wrap is only a claim, and cvxpy's own test passes any matrix whose entries are small.
    """
    matrix = form.args[1]
    # A kernel's matrix was tested when it was made.
    if any(type(node) is Gram for node in nodes.every([matrix])):
        return
    sign = 1 if matrix.is_psd() else -1
    if _eigenvalue(matrix, sign) is None and (sign < 0 or not matrix.is_nsd()):
        return
    if matrix.is_psd() and matrix.is_nsd():
        # To cvxpy such a form is affine. It is whichever of convex and concave it has to be.
        as_concave = {id(matrix): nodes.wraps.nsd_wrap(matrix)}
        parts = [problem.objective, *problem.constraints]
        sign = -1 if all(part.tree_copy(as_concave).is_dcp() for part in parts) else 1
    if _eigenvalue(matrix, sign) is not None:
        raise NotConvexError(console_safe(blame(form, sign, Symbols(problem, names))), form)


def _eigenvalue(matrix: Any, sign: int) -> float | None:
    """One that is negative in sign · matrix. A matrix without parameters is factorised once."""
    known = {} if matrix.parameters() else vars(matrix).setdefault("_lazy_eigenvalues", {})
    if sign not in known:
        value = nodes.evaluate(matrix)
        P = sp.csr_array(value) if sp.issparse(value) else np.atleast_2d(dense(value))
        known[sign] = negative_eigenvalue((P + P.conj().T) * (sign / 2))
    return known[sign]


def blame(form: Any, sign: int, symbols: Symbols) -> str:
    """Why a quadratic form is not convex or, with a negative sign, not concave."""
    kind, wrap = ("positive", "cp.psd_wrap(P)") if sign > 0 else ("negative", "-cp.psd_wrap(-P)")
    subject = f"The matrix {symbols.math(form.args[1]).text} in {symbols.math(form).text}"
    if (eigenvalue := _eigenvalue(form.args[1], sign)) is None:
        return (
            f"{subject} is {kind} semidefinite but for the rounding of an eigenvalue, which "
            f"cvxpy does not allow for. In place of that matrix P, pass {wrap}."
        )
    return (
        f"{subject} is not {kind} semidefinite, so the form is not "
        f"{'convex' if sign > 0 else 'concave'}: scaled to a unit diagonal, it has the eigenvalue "
        f"{sign * eigenvalue:g}. If rounding or missing data did that, compute it again in full "
        "precision, or set such eigenvalues to zero."
    )
