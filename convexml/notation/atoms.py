"""How each cvxpy atom is written. An atom that is not listed is written as a function call."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import Coefficients
from convexml.notation import typeset as ts
from convexml.notation.spelling import dimensions, number, words
from convexml.notation.typeset import DOTS, ONE, Level, Math, call, fill, tight

_ONES = Math("𝟏", r"\mathbf{1}")
_TWO, _INFINITY = number(2), number(np.inf)
_FROBENIUS = Math("F", "F")
_LONGEST_KEY = 6

Rule = Callable[..., Math]
"""Takes a node and the mathematics of each of its operands."""


def kind(node: Any) -> str:
    """Return the node's class name. Most of these classes are not exported by cvxpy."""
    return type(node).__name__.removesuffix("Approx")


def operands(node: Any) -> list[Any]:
    """Return the nodes whose mathematics the node's rule takes."""
    name, args = kind(node), list(node.args)
    if name in ("Power", "HuberAtom", "HuberPerspectiveAtom", "gmatmul", "PerspectiveAtom"):
        extra = next(getattr(node, key) for key in ("p", "M", "A", "f") if hasattr(node, key))
        args = [*args, cp.Expression.cast_to_const(extra)]
    if name == "PartialProblem":
        return [*_eliminated(node), args[0].objective.expr, *args[0].constraints]
    if name == "Sum" and _total(node) and kind(args[0]) == "multiply":
        left, right = args[0].args
        alike = unbroadcast(left).shape == unbroadcast(right).shape and left.size > 1
        if alike and (_is_matrix(left) or (left.ndim == 1 and not left.args + right.args)):
            return [left, right]
    if _differenced_axis(node) is not None:
        return args[0].args
    if name in _BROADCASTING or isinstance(node, cp.atoms.elementwise.elementwise.Elementwise):
        return [unbroadcast(arg) for arg in args]
    if name in ("Pnorm", "norm1", "norm_inf") and _total(node) and kind(args[0]) == "reshape":
        return list(args[0].args)
    return args


def unbroadcast(node: Any) -> Any:
    """Return the node without the repetition that entrywise operations imply."""
    while kind(node) in ("Promote", "broadcast_to"):
        node = node.args[0]
    return node


def ones(shape: tuple[int, ...]) -> Math:
    """Return 𝟏, 𝟏ᵀ or 𝟏𝟏ᵀ, whichever has this shape."""
    if len(shape) != 2 or shape[1] == 1:
        return _ONES
    return ts.transposed(_ONES) if shape[0] == 1 else ts.product(_ONES, ts.transposed(_ONES))


def written(node: Any, parts: list[Math]) -> Math:
    """Return the mathematics of a node, given that of its operands."""
    return _RULES.get(kind(node), _function)(node, *parts)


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
    name = _NAMES.get(kind(node)) or re.sub(r"\W", "", kind(node), flags=re.ASCII)
    settings = [number(node.k)] if np.isscalar(getattr(node, "k", None)) and node.k else []
    if not _total(node) and node.args[0].ndim > 1:
        settings.append(words(f"axis={node.axis}"))
    return call(name, *parts, *settings)


def _differenced_axis(node: Any) -> int | None:
    """Return the axis along which the node is x[1:] − x[:-1], as `cvxpy.diff` builds it."""
    if kind(node) != "AddExpression" or list(map(kind, node.args)) != ["index", "NegExpression"]:
        return None
    later, earlier = node.args[0], node.args[1].args[0]
    if kind(earlier) != "index" or later.args[0] is not earlier.args[0]:
        return None
    shape = later.args[0].shape
    for axis, size in enumerate(shape):
        before, after = (
            [slice(0, n, 1) for n in side] for side in (shape[:axis], shape[axis + 1 :])
        )
        keys = [(*before, slice(start, size - 1 + start, 1), *after) for start in (1, 0)]
        if [tuple(later.key), tuple(earlier.key)] == keys and later.ndim == len(shape):
            return axis
    return None


def _add(node: Any, *terms: Math) -> Math:
    if (axis := _differenced_axis(node)) is None:
        return ts.added(terms)
    return call("diff", *terms, *[words(f"axis={axis}")] * (node.ndim > 1))


def _multiply(node: Any, left: Math, right: Math) -> Math:
    a, b = operands(node)
    if b.size == 1 and (a.size > 1 or (_is_coefficient(b) and not _is_coefficient(a))):
        return ts.scaled(right, left)
    return ts.scaled(left, right) if a.size == 1 else ts.entrywise(left, right)


def _is_coefficient(node: Any) -> bool:
    return isinstance(node, cp.Constant | cp.Parameter)


def _matmul(node: Any, left: Math, right: Math) -> Math:
    """Write a product in which, as in a textbook, every vector is a column."""
    a, b = node.args
    if a.ndim != 1 or a.size == b.size == 1:
        return ts.product(left, right)
    if b.ndim == 1 and isinstance(b, cp.atoms.elementwise.elementwise.Elementwise):
        # Weights times losses read better as a sum than as an inner product.
        return ts.summed(ts.entrywise(left, right))
    row = ts.product(ts.transposed(left), right)
    if b.ndim == 1 or node.size == 1:
        return row
    return replace(ts.product(ts.transposed(right), left), flipped=row)


def _sum(node: Any, *parts: Math) -> Math:
    if len(parts) == 2:
        if node.args[0].ndim == 1:
            return ts.product(ts.transposed(parts[0]), parts[1])
        if kind(node.args[0].args[1]) == "transpose":
            return call("tr", ts.product(parts[0], ts.transposed(parts[1])))
        return fill("⟨%s, %s⟩", r"\langle %s, %s \rangle", *parts)
    return _summed(node, parts[0]) or _function(node, *parts)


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
        if (axis := _along(node)) is None:
            return _function(node, part, order)
        return ts.norms_along(axis, part, order)
    argument = operands(node)[0]
    if argument.size == 1:
        return _abs(node, part)
    if not _is_matrix(argument):
        return ts.norm(part, order)
    # On a matrix, ‖W‖₁ and ‖W‖₂ would mean the induced norms.
    return ts.norm(part, _FROBENIUS) if order == _TWO else ts.norm(call("vec", part), order)


def _abs(node: Any, part: Math) -> Math:
    return fill("|%s|", r"\lvert %s \rvert", part)


def _extreme(node: Any, part: Math) -> Math:
    return part if node.args[0].size == 1 else _function(node, part)


def _quad_over_lin(node: Any, top: Math, bottom: Math) -> Math:
    squares = ts.power(top if node.args[0].size == 1 else _norm(node, top, _TWO), _TWO)
    return squares if bottom == ONE else ts.quotient(squares, bottom)


def _quad_form(node: Any, vector: Math, matrix: Math, *_: Math) -> Math:
    return ts.product(ts.product(ts.transposed(vector), matrix), vector)


def _matrix_frac(node: Any, vector: Math, matrix: Math) -> Math:
    form = _quad_form(node, vector, _inverse(matrix))
    return call("tr", form) if _is_matrix(node.args[0]) else form


def _inverse(part: Math) -> Math:
    return ts.power(part, number(-1))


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
    equal = len(set(node.w)) == 1
    return _function(node, part) if equal else call("weighted_geomean", part)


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


def _stack(text: str, latex: str) -> Rule:
    return lambda node, *parts: fill("[%s]", "[%s]", ts.joined(parts, text, latex))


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
    return listed if features or array.ndim == 0 else fill("(%s)", "(%s)", listed)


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


def _same(node: Any, part: Math) -> Math:
    return part


_BROADCASTING = {"AddExpression", "NegExpression", "multiply", "DivExpression"}
_WRAPS = ("nonneg", "nonpos", "psd", "nsd", "symmetric", "hermitian", "skew_symmetric")
_LAMBDA_MAX = "λ_max(%s)", r"\lambda_{\max}(%s)"

_NAMES = {
    "maximum": "max",
    "minimum": "min",
    "Trace": "tr",
    "Prod": "prod",
    "Sum": "sum",
    "diag_vec": "diag",
    "diag_mat": "diag",
    "real": "Re",
    "imag": "Im",
    "convolve": "conv",
    "HuberAtom": "huber",
    "HuberPerspectiveAtom": "huber",
    "GeoMean": "geomean",
    "PerspectiveAtom": "perspective",
    "SuppFuncAtom": "support",
    "Concatenate": "concatenate",
    "Pnorm": "norm",
    "norm1": "norm",
    "norm_inf": "norm",
    "quad_over_lin": "norm",
    "And": "and",
    "Or": "or",
    "Not": "not",
    "Xor": "xor",
    "log_det": "logdet",
}

_RULES: dict[str, Rule] = {
    "AddExpression": _add,
    "NegExpression": lambda node, x: ts.negative(x),
    "DivExpression": lambda node, x, y: ts.quotient(x, y),
    "MulExpression": _matmul,
    "multiply": _multiply,
    "kron": lambda node, *xs: fill(
        "%s ⊗ %s", r"%s \otimes %s", *(tight(x, Level.POWER) for x in xs), level=Level.OPEN
    ),
    "Sum": _sum,
    "Promote": _repeated,
    "broadcast_to": _repeated,
    "reshape": _reshape,
    "transpose": _transpose,
    "index": _index,
    "special_index": _index,
    "Hstack": _stack(", ", r",\ "),
    "Vstack": _stack("; ", r";\ "),
    "abs": _abs,
    "max": _extreme,
    "min": _extreme,
    "Power": _power,
    "norm1": lambda node, x: _norm(node, x, ONE),
    "norm_inf": lambda node, x: _norm(node, x, _INFINITY),
    "Pnorm": lambda node, x: _norm(node, x, number(float(node.original_p))),
    "normNuc": lambda node, x: ts.norm(x, Math("*", "*")),
    "sigma_max": lambda node, x: ts.norm(x, _TWO),
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    "SymbolicQuadForm": _quad_form,
    "MatrixFrac": _matrix_frac,
    "tr_inv": lambda node, x: call("tr", _inverse(x)),
    "lambda_max": lambda node, x: fill(*_LAMBDA_MAX, x),
    "gen_lambda_max": lambda node, *xs: fill(*_LAMBDA_MAX, ts.joined(xs)),
    "log_det": lambda node, x: fill("log det(%s)", r"\operatorname{log}\det(%s)", x),
    "log1p": lambda node, x: call("log", ts.added([ONE, x])),
    "logistic": lambda node, x: call("log", ts.added([ONE, call("exp", x)])),
    "log_sum_exp": _log_sum_exp,
    "xexp": lambda node, x: _times(node, x, call("exp", x)),
    "entr": lambda node, x: ts.negative(_times(node, x, call("log", x))),
    "rel_entr": _relative_entropy,
    "kl_div": lambda node, x, y: ts.added([_relative_entropy(node, x, y), ts.negative(x), y]),
    "one_minus_pos": lambda node, x: ts.added([ONE, ts.negative(x)]),
    "GeoMean": _geo_mean,
    "PartialProblem": _partial,
    **{f"{name}_wrap": _same for name in _WRAPS},
}
