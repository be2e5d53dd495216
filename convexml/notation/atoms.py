"""How each cvxpy atom is written. An atom that is not listed is written as a function call."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.notation import typeset as ts
from convexml.notation.spelling import dimensions, number, words
from convexml.notation.typeset import DOTS, ONE, TWO, Level, Math, call, fill, tight

_ONES = Math("𝟏", r"\mathbf{1}")
_FROBENIUS = Math("F", "F")
_MINUS_ONE = number(-1)
_LONGEST_KEY = 6


def kind(node: Any) -> str:
    """Return the node's class name, for printing."""
    return type(node).__name__.removesuffix("Approx")


def operands(node: Any) -> list[Any]:
    """Return the nodes whose mathematics the node's rule takes."""
    args = list(node.args)
    if setting := _SETTINGS.get(type(node)):
        args.append(cp.Expression.cast_to_const(getattr(node, setting)))
    if type(node) is nodes.Partial:
        return [*_eliminated(node), args[0].objective.expr, *args[0].constraints]
    if type(node) in _ARITHMETIC or isinstance(node, nodes.Elementwise):
        return list(map(unbroadcast, args)) if _differenced_axis(node) is None else args[0].args
    if type(node) is nodes.Sum and _total(node) and type(args[0]) is nodes.Multiply:
        left, right = args[0].args
        alike = unbroadcast(left).shape == unbroadcast(right).shape and left.size > 1
        if alike and (_is_matrix(left) or (left.ndim == 1 and not left.args + right.args)):
            return [left, right]
    if type(node) in _NORMS and _total(node) and type(args[0]) is cp.reshape:
        return list(args[0].args)
    return args


def unbroadcast(node: Any) -> Any:
    """Return the node without the repetition that entrywise operations imply."""
    while type(node) in nodes.BROADCASTS:
        node = node.args[0]
    return node


def ones(shape: tuple[int, ...]) -> Math:
    """Return 𝟏, 𝟏ᵀ or 𝟏𝟏ᵀ, whichever has this shape."""
    if len(shape) != 2 or shape[1] == 1:
        return _ONES
    return ts.transposed(_ONES) if shape[0] == 1 else ts.product(_ONES, ts.transposed(_ONES))


def written(node: Any, parts: list[Math]) -> Math:
    """Return the mathematics of a node, given that of its operands."""
    return _RULES.get(type(node), _function)(node, *parts)


def _is_matrix(node: Any) -> bool:
    return sum(n > 1 for n in node.shape) > 1


def _total(node: Any) -> bool:
    """Say whether a reduction runs over all entries."""
    return getattr(node, "axis", None) is None or node.size == 1


def _along(node: Any) -> int | None:
    """Return 0 or 1 if the node reduces each column, or each row, of a matrix."""
    if _total(node) or node.args[0].ndim != 2 or not isinstance(node.axis, int):
        return None
    return node.axis % 2


def _function(node: Any, *parts: Math) -> Math:
    name = re.sub(r"\W", "", kind(node), flags=re.ASCII)
    if type(node).__module__.startswith("cvxpy."):
        name = _NAMES.get(type(node), name.removesuffix("Atom").lower())
    settings = [number(node.k)] if np.isscalar(getattr(node, "k", None)) and node.k else []
    if not _total(node) and node.args[0].ndim > 1:
        settings.append(words(f"axis={node.axis}"))
    return call(name, *parts, *settings)


def _differenced_axis(node: Any) -> int | None:
    """Return the axis along which the node is x[1:] − x[:-1], as `cvxpy.diff` builds it."""
    if type(node) is not nodes.Add or list(map(type, node.args)) != [nodes.Index, nodes.Negate]:
        return None
    later, earlier = node.args[0], node.args[1].args[0]
    if type(earlier) is not nodes.Index or later.args[0] is not earlier.args[0]:
        return None
    whole = [slice(0, size, 1) for size in later.args[0].shape]
    for axis, size in enumerate(later.args[0].shape):
        keys = [(*whole[:axis], slice(k, size - 1 + k, 1), *whole[axis + 1 :]) for k in (1, 0)]
        if [tuple(later.key), tuple(earlier.key)] == keys and later.ndim == len(whole):
            return axis
    return None


def _add(node: Any, *terms: Math) -> Math:
    if (axis := _differenced_axis(node)) is None:
        return ts.added(terms)
    return call("diff", *terms, *[words(f"axis={axis}")] * (node.ndim > 1))


def _multiply(node: Any, left: Math, right: Math) -> Math:
    a, b = operands(node)
    # A scalar goes first, and of two scalars a coefficient does.
    known = [isinstance(factor, cp.Constant | cp.Parameter) for factor in (a, b)]
    if b.size == 1 and (a.size > 1 or known == [False, True]):
        return ts.scaled(right, left)
    return ts.scaled(left, right) if a.size == 1 else ts.entrywise(left, right)


def _matmul(node: Any, left: Math, right: Math) -> Math:
    """Write a product in which, as in a textbook, every vector is a column."""
    a, b = node.args
    if a.ndim != 1 or a.size == b.size == 1:
        return ts.product(left, right)
    if b.ndim == 1 and isinstance(b, nodes.Elementwise):
        # Weights times losses read better as a sum than as an inner product.
        return ts.summed(ts.entrywise(left, right))
    row = ts.inner(left, right)
    if b.ndim == 1 or node.size == 1:
        return row
    return replace(ts.inner(right, left), flipped=row)


def _sum(node: Any, *parts: Math) -> Math:
    if len(parts) == 1:
        return _summed(node, *parts) or _function(node, *parts)
    (product,), (left, right) = node.args, parts
    if product.ndim > 1 and type(product.args[1]) is cp.transpose:
        return call("tr", ts.product(left, ts.transposed(right)))
    return ts.inner(left, right, of_vectors=product.ndim == 1)


def _summed(node: Any, part: Math) -> Math | None:
    if node.args[0].size == 1:
        return part
    if _total(node):
        return ts.summed(part, "ij" if node.args[0].ndim == 2 and _is_matrix(node.args[0]) else "")
    return None if (axis := _along(node)) is None else ts.summed(part, "ij"[axis])


def _log_sum_exp(node: Any, part: Math) -> Math:
    inner = _summed(node, call("exp", part))
    return call("log", inner) if inner else _function(node, part)


def _norm(node: Any, part: Math, order: Math) -> Math:
    if not _total(node):
        axis = _along(node)
        return _function(node, part, order) if axis is None else ts.norm(part, order, axis)
    argument = operands(node)[0]
    if argument.size == 1:
        return _abs(node, part)
    if not _is_matrix(argument):
        return ts.norm(part, order)
    # On a matrix, ‖W‖₁ and ‖W‖₂ would mean the induced norms.
    return ts.norm(part, _FROBENIUS) if order == TWO else ts.norm(call("vec", part), order)


def _abs(node: Any, part: Math) -> Math:
    return fill("|%s|", r"\lvert %s \rvert", part)


def _extreme(node: Any, part: Math) -> Math:
    return part if node.args[0].size == 1 else _function(node, part)


def _quad_over_lin(node: Any, top: Math, bottom: Math) -> Math:
    squares = ts.power(top if node.args[0].size == 1 else _norm(node, top, TWO), TWO)
    return squares if bottom == ONE else ts.quotient(squares, bottom)


def _quad_form(node: Any, vector: Math, matrix: Math, *_: Math) -> Math:
    return ts.product(ts.inner(vector, matrix), vector)


def _matrix_frac(node: Any, vector: Math, matrix: Math) -> Math:
    form = _quad_form(node, vector, ts.power(matrix, _MINUS_ONE))
    return call("tr", form) if _is_matrix(node.args[0]) else form


def _power(node: Any, base: Math, exponent: Math) -> Math:
    if exponent.text == "0.5":
        return Math(f"√{tight(base, Level.ATOM).text}", rf"\sqrt{{{base.latex}}}", Level.POWER)
    return base if exponent == ONE else ts.power(base, exponent)


def _times(node: Any, left: Math, right: Math) -> Math:
    """Multiply two pieces of an entrywise node."""
    return ts.scaled(left, right) if node.size == 1 else ts.entrywise(left, right)


def _relative_entropy(node: Any, x: Math, y: Math) -> Math:
    return _times(node, x, call("log", ts.quotient(x, y)))


def _geo_mean(node: Any, part: Math) -> Math:
    return _function(node, part) if len(set(node.w)) == 1 else call("weighted_geomean", part)


def _reshape(node: Any, part: Math) -> Math:
    (old,) = node.args
    if old.shape == node.shape or old.size == 1:
        return part
    if not _is_matrix(old) and not _is_matrix(node):
        # Only a change between a row and a column shows.
        return part if (old.shape[0] == 1) == (node.shape[0] == 1) else ts.transposed(part)
    if old.ndim == 2 and node.shape[0] == node.size:
        return call("vec", part if node.order == "F" else ts.transposed(part))
    return call("reshape", part, dimensions(node.shape), *[words("by rows")] * (node.order == "C"))


def _transpose(node: Any, part: Math) -> Math:
    if node.ndim > 2:
        return call("transpose", part, *map(number, node.axes or ()))
    same = node.size == 1 or (node.axes is not None and list(node.axes) == sorted(node.axes))
    return part if same else ts.transposed(part)


def _repeated(node: Any, part: Math) -> Math:
    if node.args[0].size == 1:
        return part if node.size == 1 else ts.scaled(part, ones(node.shape))
    return call("broadcast", part, dimensions(node.shape))


def _index(node: Any, part: Math) -> Math:
    (whole,), key = node.args, node.get_data()[-1]
    first, *others = key if isinstance(key, tuple) and key else (key,)
    features = whole.features if isinstance(whole, Coefficients) else None
    keys = ts.joined([_key(first, features), *(_key(other, None) for other in others)])
    # The braces keep the brackets from being read as an optional argument.
    indexed = fill("%s[%s]", "%s{[%s]}", tight(part, Level.ATOM), keys)
    return replace(indexed, wordy=part.wordy and part.level == Level.ATOM)


def _key(key: Any, features: tuple[str, ...] | None) -> Math:
    """Write one axis of an index as Python does, but with features by name."""
    if key is None or key is Ellipsis:
        return DOTS if key else words("newaxis")
    if isinstance(key, slice):
        ends = [key.start, key.stop, *([] if key.step is None else [key.step])]
        return ts.joined([Math("", "") if k is None else _position(k) for k in ends], ":", "{:}")
    array = np.asarray(key)
    if array.dtype == bool and array.ndim != 1:
        return words(f"{array.sum()} entries")
    positions = np.flatnonzero(array) if array.dtype == bool else array.ravel()
    long = len(positions) > _LONGEST_KEY
    entries = [
        words(str(features[k])) if features else _position(k)
        for k in (positions[[0, 1, 2, -1]] if long else positions).astype(int)
    ]
    listed = ts.joined([*entries[:-1], *[DOTS] * long, *entries[-1:]])
    if long and np.ptp(np.diff(positions)):
        # The dots alone would suggest an even run.
        listed = ts.joined([listed, words(f"{len(positions)} in all")])
    return listed if features or array.ndim == 0 else ts.bracketed(listed)


def _position(k: int) -> Math:
    return Math(str(k).replace("-", "−"), str(k))


def _eliminated(node: Any) -> list[Any]:
    """Return the variables that a partial problem optimises over: copies of its `opt_vars`."""
    kept = {variable.id for variable in node.dont_opt_vars}
    return [variable for variable in node.args[0].variables() if variable.id not in kept]


def _partial(node: Any, *parts: Math) -> Math:
    count = len(_eliminated(node))
    name = "inf" if isinstance(node.args[0].objective, cp.Minimize) else "sup"
    over = fill("over %s", r"\text{over } %s", ts.joined(parts[:count]))
    return call(name, parts[count], over, *parts[count + 1 :])


_ARITHMETIC = {nodes.Add, nodes.Negate, nodes.Multiply, nodes.Divide}
_NORMS = {cp.norm1, cp.norm_inf, *nodes.PNORMS}
_WRAPS = {cp.hermitian_wrap, cp.skew_symmetric_wrap, *nodes.WRAPS}
_LAMBDA_MAX = "λ_max(%s)", r"\lambda_{\max}(%s)"

# The attribute in which an atom keeps one more operand.
_SETTINGS = {
    **dict.fromkeys(nodes.POWERS, "p"),
    **dict.fromkeys([nodes.Huber, cp.HuberPerspectiveAtom], "M"),
    cp.gmatmul: "A",
    nodes.Perspective: "f",
}

# cvxpy's other functions go by the name of their class, in small letters.
_NAMES = {
    cp.maximum: "max",
    cp.minimum: "min",
    nodes.Trace: "tr",
    cp.real: "Re",
    cp.imag: "Im",
    cp.convolve: "conv",
    cp.HuberPerspectiveAtom: "huber",
    nodes.Support: "support",
    **dict.fromkeys(nodes.DIAGONALS, "diag"),
    **dict.fromkeys([cp.quad_over_lin, *_NORMS], "norm"),
}

# A rule takes a node and the mathematics of each of its operands.
_RULES: dict[type, Callable[..., Math]] = {
    nodes.Add: _add,
    nodes.Negate: lambda node, x: ts.negative(x),
    nodes.Divide: lambda node, x, y: ts.quotient(x, y),
    nodes.MatMul: _matmul,
    nodes.Multiply: _multiply,
    nodes.Kron: lambda node, *xs: fill(
        "%s ⊗ %s", r"%s \otimes %s", *(tight(x, Level.POWER) for x in xs), level=Level.OPEN
    ),
    nodes.Sum: _sum,
    nodes.Hstack: lambda node, *xs: fill("[%s]", "[%s]", ts.joined(xs)),
    nodes.Vstack: lambda node, *xs: fill("[%s]", "[%s]", ts.joined(xs, "; ", r";\ ")),
    nodes.Partial: _partial,
    cp.reshape: _reshape,
    cp.transpose: _transpose,
    cp.abs: _abs,
    cp.max: _extreme,
    cp.min: _extreme,
    cp.norm1: lambda node, x: _norm(node, x, ONE),
    cp.norm_inf: lambda node, x: _norm(node, x, number(np.inf)),
    cp.normNuc: lambda node, x: ts.norm(x, Math("*", "*")),
    cp.sigma_max: lambda node, x: ts.norm(x, TWO),
    cp.quad_over_lin: _quad_over_lin,
    cp.MatrixFrac: _matrix_frac,
    cp.tr_inv: lambda node, x: call("tr", ts.power(x, _MINUS_ONE)),
    cp.lambda_max: lambda node, x: fill(*_LAMBDA_MAX, x),
    cp.gen_lambda_max: lambda node, *xs: fill(*_LAMBDA_MAX, ts.joined(xs)),
    cp.log_det: lambda node, x: fill("log det(%s)", r"\operatorname{log}\det(%s)", x),
    cp.log1p: lambda node, x: call("log", ts.added([ONE, x])),
    cp.logistic: lambda node, x: call("log", ts.added([ONE, call("exp", x)])),
    cp.log_sum_exp: _log_sum_exp,
    cp.xexp: lambda node, x: _times(node, x, call("exp", x)),
    cp.entr: lambda node, x: ts.negative(_times(node, x, call("log", x))),
    cp.rel_entr: _relative_entropy,
    cp.kl_div: lambda node, x, y: ts.added([_relative_entropy(node, x, y), ts.negative(x), y]),
    cp.one_minus_pos: lambda node, x: ts.added([ONE, ts.negative(x)]),
    **dict.fromkeys(nodes.BROADCASTS, _repeated),
    **dict.fromkeys(nodes.INDEXINGS, _index),
    **dict.fromkeys(nodes.POWERS, _power),
    **dict.fromkeys(nodes.PNORMS, lambda node, x: _norm(node, x, number(float(node.original_p)))),
    **dict.fromkeys(nodes.QUAD_FORMS, _quad_form),
    **dict.fromkeys(nodes.GEO_MEANS, _geo_mean),
    **dict.fromkeys(_WRAPS, lambda node, x: x),
}
