"""Say where a problem breaks the rules of DCP, which rule it is, and what to write instead."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexml.diagnosis.broadcasting import warn_of_broadcasts
from convexml.diagnosis.messages import Names
from convexml.diagnosis.problem_data import blame, check_definite, check_finite, place_of
from convexml.errors import NotConvexError
from convexml.expressions import nodes
from convexml.notation import Symbols, console_safe
from convexml.notation.atoms import unbroadcast

_PRODUCTS = (nodes.MatMul, nodes.Multiply)
_NORMS = (*nodes.PNORMS, cp.norm1, cp.norm_inf)


def check_problem(problem: cp.Problem, names: Names, gp: bool = False) -> list[Any]:
    """Raise if a problem cannot be solved as it is written, or warn of a slip. Gives its nodes."""
    for parameter in problem.parameters():
        if parameter.value is None:
            name = Symbols(problem, names).name(parameter)
            raise ValueError(console_safe(f"The parameter {name} has no value."))
    tree = list(nodes.every([problem.objective.expr, *problem.constraints]))
    check_finite(problem, tree, names)
    if gp:
        if not problem.is_dgp():
            raise _not_geometric(problem, names)
        return tree
    if problem.is_dcp():
        for form in (node for node in tree if type(node) is nodes.QuadForm):
            check_definite(form, problem, names)
        warn_of_broadcasts(problem, tree, names)
        return tree
    symbols = Symbols(problem, names)
    part = next(p for p in [problem.objective, *problem.constraints] if not p.is_dcp())
    path: list[Any] = [part]
    while below := [arg for arg in path[-1].args if not arg.is_dcp()]:
        path.append(below[0])
    culprit = path[-1]
    lines = [
        f"The problem breaks a rule of disciplined convex programming (DCP), in {place_of(part)}:",
        f"    {symbols.math(culprit).text}",
        _rule(culprit, symbols),
        _unsigned(part, symbols) or _rewrite(path, symbols),
        _other_discipline(problem),
    ]
    raise NotConvexError(console_safe("\n".join(filter(None, lines))), culprit)


def _other_discipline(problem: cp.Problem) -> str:
    if problem.is_dgp():
        return "It is a geometric program, which is convex in the logarithms. Pass gp=True."
    if problem.is_dqcp():
        return (
            "It is a quasiconvex program, which cvxpy solves by bisection: problem.solve(qcp=True)."
        )
    return ""


def _not_geometric(problem: cp.Problem, names: Names) -> NotConvexError:
    part = culprit = next(p for p in [problem.objective, *problem.constraints] if not p.is_dgp())
    while below := [arg for arg in culprit.args if not arg.is_dgp()]:
        culprit = below[0]
    advice = "Its variables and parameters need pos=True, and its constants must be positive."
    message = (
        f"The problem is not a geometric program, because of this in {place_of(part)}:\n"
        f"    {Symbols(problem, names).math(culprit).text}\n"
        + ("It is convex as it stands, so leave out gp=True." if problem.is_dcp() else advice)
    )
    return NotConvexError(console_safe(message), culprit)


def _curvature(node: Any) -> str:
    return "affine" if node.is_affine() else "convex" if node.is_convex() else "concave"


def _rule(node: Any, symbols: Symbols) -> str:
    """The rule that a node breaks, although its operands keep to them all."""
    if isinstance(node, cp.Minimize | cp.Maximize):
        needs = "convex" if isinstance(node, cp.Minimize) else "concave"
        return f"This is {_curvature(node.expr)}, but only a {needs} function can be {node.NAME}d."
    curved = [arg for arg in node.args if not arg.is_affine()]
    facts = " and ".join(f"{symbols.math(arg).text} is {_curvature(arg)}" for arg in curved[:2])
    if type(node) is nodes.Equality:
        return f"Both sides of an equation must be affine, but {facts}."
    if type(node) is nodes.Inequality:
        return f"An inequality must have the form convex ≤ concave, but {facts}."
    if isinstance(node, cp.Constraint):
        return f"The arguments of this constraint must be affine, but {facts}."
    if type(node) in _PRODUCTS and not any(arg.is_constant() for arg in node.args):
        return "A product needs one constant factor, but both of these hold variables."
    if type(node) is nodes.Divide and not node.args[1].is_constant():
        return "A divisor must be constant, but this one holds variables."
    if type(node) in (*_PRODUCTS, nodes.Divide):
        return f"Here {facts}, so the entries that multiply it must have one known sign."
    if type(node) is nodes.Add:
        kinds = {_curvature(arg): symbols.math(arg).text for arg in curved}
        facts = " and ".join(f"{text} is {name}" for name, text in kinds.items())
        return f"The terms of a sum must be all convex or all concave, but {facts}."
    if type(node) is nodes.QuadForm and not (node.is_atom_convex() or node.is_atom_concave()):
        return blame(node, -1 if node.args[1].value.trace() < 0 else 1, symbols)
    if not (node.is_atom_convex() or node.is_atom_concave()):
        return "This function is neither convex nor concave in these arguments."
    same, other = ("convex", "concave") if node.is_atom_convex() else ("concave", "convex")
    return (
        f"A {same} function takes a {same} argument only where it increases, and a {other} one "
        f"only where it decreases, but {facts}."
    )


def _unsigned(part: Any, symbols: Symbols) -> str:
    """Advice to declare the signs of parameters, if that is all that is wrong."""
    unsigned = [p for p in part.parameters() if p.sign == "UNKNOWN" and np.all(p.value >= 0)]
    needed = [
        p for p in unsigned if not _is_dcp_with_signs(part, [q for q in unsigned if q is not p])
    ]
    if not needed or not _is_dcp_with_signs(part, unsigned):
        return ""
    listed = " and ".join(map(symbols.name, needed))
    return f"The sign of {listed} is not declared. Create it with cp.Parameter(nonneg=True)."


def _is_dcp_with_signs(part: Any, parameters: list[cp.Parameter]) -> bool:
    signed = {id(p): cp.Parameter(p.shape, nonneg=True) for p in parameters}
    return bool(part.tree_copy(signed).is_dcp())


def _rewrite(path: list[Any], symbols: Symbols) -> str:
    """What to write for one of the usual slips. `path` leads down to the culprit."""
    node, atom = path[-1], type(path[-1])
    args = [unbroadcast(arg) for arg in node.args]

    def text(part: Any) -> str:
        return symbols.math(part).text

    def write(code: str, part: Any) -> str:
        return f"Write it as {code}, where e is {text(part)}."

    if atom in _PRODUCTS and not any(arg.is_constant() for arg in args):
        left, right = (_bare(arg) for arg in args)
        if text(left) == text(right):
            return write("cp.square(e)" if atom is nodes.Multiply else "cp.sum_squares(e)", right)
        if type(left) is nodes.MatMul and text(_bare(left.args[0])) == text(right):
            return write(f"cp.quad_form(e, {text(left.args[1])})", right)
        for factor, log in (args, args[::-1]):
            if type(log) is cp.log and text(log.args[0]) == text(_bare(factor)):
                return write("-cp.entr(e), which is e·log(e) entry by entry", log.args[0])
    if atom in (cp.log, cp.log1p):
        power = _softplus_of(args[0]) if atom is cp.log else _exponent(args[0])
        if power is not None:
            return write("cp.logistic(e)", power)
        if type(args[0]) is nodes.Sum and (power := _exponent(args[0].args[0])) is not None:
            return write("cp.log_sum_exp(e), along the same axis", power)
    if atom in nodes.POWERS and node.p.value == 0.5 and (inside := _squared(args[0])) is not None:
        return write("cp.norm(e, 2)", inside)
    if atom is nodes.Divide and not args[1].is_constant():
        if type(args[1]) in _NORMS and isinstance(path[0], cp.Maximize):
            return (
                f"This is largest where {text(args[1])} is smallest, so minimize that norm "
                "instead, as in cp.Minimize(cp.norm(w))."
            )
        if (power := _softplus_of(args[1])) is not None:
            return f"Write log(1/(1 + exp(e))) as -cp.logistic(e), where e is {text(power)}."
        if args[0].is_constant() and args[1].is_concave():
            return f"If e = {text(args[1])} is positive, write 1/e as cp.inv_pos(e)."
    if isinstance(node, cp.Minimize | cp.Maximize):
        other = "Maximize" if isinstance(node, cp.Minimize) else "Minimize"
        return f"Check its sign, or whether you meant cp.{other}."
    if type(node) is nodes.Equality and any(type(arg) in _NORMS for arg in args):
        return "A sphere is not a convex set, but a ball is: bound the norm with <= instead."
    return ""


def _bare(node: Any) -> Any:
    """The node without transposes."""
    while type(node) is cp.transpose:
        node = node.args[0]
    return node


def _exponent(node: Any) -> Any:
    return node.args[0] if type(node) is cp.exp else None


def _softplus_of(node: Any) -> Any:
    """The e for which the node is 1 + exp(e), if there is one."""
    if type(node) is nodes.Add and len(node.args) == 2:
        for one, other in (node.args, node.args[::-1]):
            if one.is_constant() and np.all(one.value == 1):
                return _exponent(other)
    return None


def _squared(node: Any) -> Any:
    """The e for which the node is Σe², if there is one."""
    if type(node) is cp.quad_over_lin and node.args[1].value == 1:
        return node.args[0]
    if (
        type(node) is nodes.Sum
        and type(square := node.args[0]) in nodes.POWERS
        and square.p.value == 2
    ):
        return square.args[0]
    return None
