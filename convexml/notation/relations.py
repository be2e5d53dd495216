"""How constraints, and the sets that variables lie in, are written."""

from itertools import islice
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.notation import typeset as ts
from convexml.notation.atoms import kind, unbroadcast
from convexml.notation.spelling import dimensions, words
from convexml.notation.typeset import Level, Math, call, fill

_SIGNS = {"≤": r"\le", "≥": r"\ge", "⪯": r"\preceq", "⪰": r"\succeq", "=": "=", "∈": r"\in"}
_MIRRORED = {"≤": "≥", "⪯": "⪰", "=": "="}
_ZERO = cp.Constant(0)
_RELATIONS = {nodes.Inequality: "≤", cp.NonPos: "≤", nodes.Equality: "=", cp.Zero: "="}
_CONES = {
    cp.ExpCone: "exponential cone",
    **dict.fromkeys([cp.PowCone3D, cp.PowCone3DApprox, cp.PowConeND], "power cone"),
    cp.RSOC: "rotated second-order cone",
    cp.RelEntrConeQuad: "relative entropy cone",
    cp.OpRelEntrConeQuad: "operator relative entropy cone",
    cp.constraints.psd.SvecPSD: "semidefinite cone",
}
_FIELDS = {
    "boolean": Math("{0, 1}", r"\{0, 1\}"),
    "integer": Math("ℤ", r"\mathbb{Z}"),
    "complex": Math("ℂ", r"\mathbb{C}"),
    "imag": Math("ℂ", r"\mathbb{C}"),
}
_REALS = Math("ℝ", r"\mathbb{R}")
_SYMMETRIC, _HERMITIAN = Math("𝕊", r"\mathbb{S}"), Math("ℍ", r"\mathbb{H}")
_ORTHANTS = {"nonneg": "+", "pos": "++", "nonpos": "−", "neg": "−−"}


class Comparison(NamedTuple):
    """A constraint as `small sign large`, where the sign is ≤, ⪯ or =."""

    small: Any
    sign: str
    large: Any


def comparison(constraint: Any) -> Comparison | None:
    """Return the two sides of a constraint that has them."""
    args = [*map(unbroadcast, constraint.args), _ZERO]
    if type(constraint) in _RELATIONS:
        return Comparison(args[0], _RELATIONS[type(constraint)], args[1])
    if type(constraint) is cp.NonNeg:
        return Comparison(_ZERO, "≤", args[0])
    if type(constraint) is not cp.PSD:
        return None
    # cvxpy keeps A ⪰ B as the difference A − B.
    terms = [unbroadcast(term) for term in args[0].args]
    if type(args[0]) is nodes.Add and type(terms[-1]) is nodes.Negate:
        rest = terms[0] if len(terms) == 2 else nodes.Add(args[0].args[:-1])
        return Comparison(unbroadcast(terms[-1].args[0]), "⪯", rest)
    return Comparison(_ZERO, "⪯", args[0])


def sides(constraint: Any) -> list[Any]:
    """Return the nodes whose mathematics `stated` takes."""
    if found := comparison(constraint):
        small, sign, large = found
        # One bound on every entry of |x| is a bound on ‖x‖∞.
        if sign == "≤" and type(small) is cp.abs and small.size > 1 == large.size:
            small = cp.norm_inf(small.args[0])
        return [small, large]
    alpha = getattr(constraint, "alpha", None)
    return [*constraint.args, *([] if alpha is None else [cp.Expression.cast_to_const(alpha)])]


def stated(constraint: Any, parts: list[Math]) -> Math:
    """Return the mathematics of a constraint, with the side that says more on the left."""
    if found := comparison(constraint):
        small, large = _weight(found.small), _weight(found.large)
        if large > small and (found.sign != "=" or not small):
            return related(parts[1], _MIRRORED[found.sign], parts[0])
        return related(parts[0], found.sign, parts[1])
    if type(constraint) is cp.SOC:
        axis = constraint.axis if constraint.args[0].size > 1 else None
        return related(ts.norm(parts[1], ts.TWO, axis), "≤", parts[0])
    if type(constraint) is cp.FiniteSet:
        return related(parts[0], "∈", call("entries", parts[1]))
    count = len(constraint.args)
    cone = words(_CONES.get(type(constraint), kind(constraint)))
    if parts[count:]:
        cone = fill("%s(%s)", "%s(%s)", cone, parts[count])
    return related(ts.bracketed(*parts[:count]), "∈", cone)


def related(left: Math, sign: str, right: Math) -> Math:
    """Return `left sign right`, for one of ≤ ≥ ⪯ ⪰ = ∈."""
    return fill(f"%s {sign} %s", f"%s {_SIGNS[sign]} %s", left, right, level=Level.SUM)


def has_variables(node: Any) -> bool:
    """Say whether any variable stands under the node."""
    return any(isinstance(below, cp.Variable) for below in nodes.every([node]))


def space(shape: tuple[int, ...], attributes: dict[str, Any]) -> Math:
    """Return the set of arrays of this shape that have these cvxpy attributes, bounds apart."""
    on = {key for key, value in attributes.items() if value and np.isscalar(value)}
    marks, base = _ORTHANTS, next((_FIELDS[key] for key in _FIELDS if key in on), _REALS)
    if on & {"PSD", "NSD", "symmetric", "hermitian"} and len(shape) == 2:
        marks, shape = {"PSD": "+", "NSD": "−"}, shape[:1]
        base = _HERMITIAN if "hermitian" in on else _SYMMETRIC
    for mark in [marks[key] for key in marks if key in on][:1]:
        base = ts.subscript(base, Math(mark, mark.replace("−", "-")))
    return ts.power(base, dimensions(shape)) if shape else base


def remarks(attributes: dict[str, Any]) -> list[Math]:
    """Return in words the attributes that `space` has no sign for."""
    said = {"diag": "diagonal", "imag": "imaginary", "sparsity": "fixed pattern of zeros"}
    if any(attributes.get(key) for key in ("PSD", "NSD", "symmetric", "hermitian")):
        said |= {"nonneg": "nonnegative", "nonpos": "nonpositive", "pos": "positive"}
        said |= {"neg": "negative", "boolean": "boolean", "integer": "integer"}
    found = [text for key, text in said.items() if attributes.get(key)]
    for key in ("boolean", "integer"):
        if attributes.get(key) and not np.isscalar(attributes[key]):
            found.append(f"partly {key}")
    return [words(text) for text in found]


def _weight(side: Any) -> int:
    """Return 0 for a side without variables, else its number of leaves, counted up to a point."""
    leaves = (node for node in nodes.every([side]) if not node.args)
    return len(list(islice(leaves, 20))) if has_variables(side) else 0
