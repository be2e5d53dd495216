"""Gradients as mathematics, by the chain rule from the top of an expression down."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from convexml.notation import Math, Symbols, atoms, number
from convexml.notation import typeset as ts
from convexml.notation.loops import Gap, nodes
from convexml.notation.typeset import DOTS, ONE, Level

_DEEPEST = 60
_SMOOTH = {"HuberAtom", "log_sum_exp", "log_det", "entr", "rel_entr", "kl_div", "log1p"}


class _NoRuleError(Exception):
    """The chain rule has no short spelling here."""


class Derivatives:
    """Writes derivatives with respect to one variable.

    A weight is what the nodes above multiply a node by: one number for all of its entries if it
    is `uniform`, and otherwise an array of the node's shape.

    Attributes:
        is_set: whether a subdifferential has been written, so that the sum is a set.
    """

    def __init__(self, variable: cp.Variable, symbols: Symbols) -> None:
        self.variable, self.symbols, self.is_set = variable, symbols, False

    def enters(self, node: Any) -> bool:
        """Whether the variable stands under a node."""
        return any(below is self.variable for below in nodes(node))

    def of(self, node: Any, weight: Math, uniform: bool, depth: int = 0) -> list[Math]:
        """The summands of the gradient of ⟨weight, node⟩."""
        if not self.enters(node):
            return []
        if node is self.variable:
            return [_spread(weight, node) if uniform else weight]
        try:
            if depth > _DEEPEST:
                raise _NoRuleError
            return self._below(node, weight, uniform or node.size == 1, depth + 1)
        except _NoRuleError:
            return [self._unexpanded(node, weight, uniform or node.size == 1)]

    def _below(self, node: Any, weight: Math, uniform: bool, depth: int) -> list[Math]:
        kind, math, first = atoms.kind(node), self.symbols.math, node.args[0]
        if kind == "AddExpression":
            return self._summands(node, weight, uniform, depth)
        if kind == "index" and first is self.variable and first.ndim == 1 == node.size:
            unit = Math("𝐞", r"\mathbf{e}")
            return [ts.scaled(weight, ts.subscript(unit, number(node.key[0].start)))]
        if kind in ("multiply", "DivExpression", "MulExpression"):
            return self._product(node, weight, uniform, depth)
        if kind in ("Promote", "broadcast_to") and not uniform:
            total = ts.summed(weight, "" if first.size == 1 else "i")
            return self.of(first, _as_inner_product(weight) or total, first.size == 1, depth)
        if kind == "Promote":
            return self.of(first, ts.scaled(number(node.size), weight), True, depth)
        if kind == "NegExpression":
            return self.of(first, ts.negative(weight), uniform, depth)
        if kind == "Sum" and uniform:
            return self.of(first, weight, True, depth)
        if kind == "transpose" and node.ndim <= 2:
            return self.of(first, weight if uniform else ts.transposed(weight), uniform, depth)
        if kind == "Trace":
            return self.of(first, ts.scaled(weight, Math("I", "I")), False, depth)
        if (slope := self._slope(node)) is not None:
            weight = _doubled(weight) if kind == "HuberAtom" else weight
            return self._chained(first, weight, slope, uniform, depth)
        if kind == "QuadForm":
            slope = ts.product(math(node.args[1]), math(first))
            return self._chained(first, _doubled(weight), slope, True, depth)
        if kind == "quad_over_lin" and node.size == 1 and node.args[1].is_constant():
            below = math(node.args[1])
            factor = _doubled(weight) if below == ONE else ts.quotient(_doubled(weight), below)
            return self._square(first, factor, True, depth)
        if kind == "Power" and node.p.value == 2:
            if atoms.kind(first) == "Pnorm" and first.p == 2 and first.size == 1:
                first = first.args[0]
            if uniform:
                return self._square(first, _doubled(weight), True, depth)
            return [_doubled(term) for term in self._square(first, weight, False, depth)]
        raise _NoRuleError

    def _square(self, base: Any, weight: Math, uniform: bool, depth: int) -> list[Math]:
        if not base.is_affine():
            raise _NoRuleError
        return self._chained(base, weight, self.symbols.math(base), uniform, depth)

    def _chained(
        self, inner: Any, weight: Math, slope: Math, uniform: bool, depth: int
    ) -> list[Math]:
        """The chain rule, with a uniform weight kept in front."""
        if not uniform:
            return self.of(inner, ts.entrywise(weight, slope), False, depth)
        return [ts.scaled(weight, term) for term in self.of(inner, slope, False, depth)]

    def _summands(self, node: Any, weight: Math, uniform: bool, depth: int) -> list[Math]:
        if any(arg.size != node.size and self.enters(arg) for arg in node.args):
            raise _NoRuleError
        found: list[Math] = []
        for arg in self.symbols.shortened([arg for arg in node.args if self.enters(arg)]):
            found += [DOTS] if isinstance(arg, Gap) else self.of(arg, weight, uniform, depth)
        return found

    def _product(self, node: Any, weight: Math, uniform: bool, depth: int) -> list[Math]:
        kind, on_right = atoms.kind(node), node.args[0].is_constant()
        constant, inner = node.args if on_right else node.args[::-1]
        if not constant.is_constant() or (on_right and kind == "DivExpression"):
            raise _NoRuleError
        if kind == "MulExpression":
            return self.of(inner, self._adjoint(node, weight, uniform, on_right), False, depth)
        constant = atoms.unbroadcast(constant)
        factor, scalar = self.symbols.math(constant), constant.size == 1
        if inner.size != node.size:
            raise _NoRuleError
        if kind == "DivExpression":
            weight = ts.quotient(weight, factor)
        elif scalar or uniform:
            weight = ts.scaled(weight, factor) if uniform else ts.scaled(factor, weight)
        else:
            weight = ts.entrywise(factor, weight)
        return self.of(inner, weight, uniform and scalar, depth)

    def _adjoint(self, node: Any, weight: Math, uniform: bool, on_right: bool) -> Math:
        constant, inner = node.args if on_right else node.args[::-1]
        factor = self.symbols.math(constant)
        if node.size == 1:
            turned = constant.ndim == 2 and (inner.ndim == 2 or on_right)
            return ts.scaled(weight, ts.transposed(factor) if turned else factor)
        if constant.ndim != 2:
            raise _NoRuleError
        weight = _spread(weight, node) if uniform else weight
        if on_right:
            return ts.product(ts.transposed(factor), weight)
        if inner.ndim == 1:
            return ts.product(factor, weight)
        return ts.product(weight, ts.transposed(factor))

    def _slope(self, node: Any) -> Math | None:
        """The derivative of a smooth function of each entry or row; for Huber's, half of it."""
        kind, inside = atoms.kind(node), self.symbols.math(node.args[0])
        if kind == "exp":
            return self.symbols.math(node)
        if kind == "log":
            return ts.quotient(ONE, inside)
        if kind == "logistic":
            return ts.call("sigmoid", inside)
        if kind == "HuberAtom":
            bound = self.symbols.math(node.M)
            return ts.call("clip", inside, ts.negative(bound), bound)
        if kind == "log_sum_exp" and (node.size == 1 or node.axis == 1):
            return ts.call("softmax", inside)
        return None

    def _unexpanded(self, node: Any, weight: Math, uniform: bool) -> Math:
        """The derivative left as ∇f, or as ∂f where f may have a kink."""
        smooth = node.is_affine() or atoms.kind(node) in _SMOOTH
        self.is_set |= not smooth
        sign, math = Math("∇", r"\nabla") if smooth else Math("∂", r"\partial"), self.symbols.math
        if any(isinstance(n, cp.Variable) and n is not self.variable for n in nodes(node)):
            name = math(self.variable)
            sign = Math(f"{sign.text}_{name.text}", f"{sign.latex}_{{{name.latex}}}")
        inside = math(node)
        if node.size > 1:
            inside = ts.summed(inside if uniform else ts.entrywise(weight, inside))
        whole = ts.fill("%s%s", "%s %s", sign, ts.tight(inside, Level.POWER), level=Level.PRODUCT)
        return ts.scaled(weight, whole) if uniform else whole


def _spread(weight: Math, node: Any) -> Math:
    return weight if node.size == 1 else ts.scaled(weight, atoms.ones(node.shape))


def _doubled(weight: Math) -> Math:
    if weight.negated:
        return ts.negative(_doubled(weight.negated))
    return ONE if weight.text in ("0.5", "½") else ts.scaled(number(2), weight)


def _as_inner_product(weight: Math) -> Math | None:
    """tᵀα for the weight t ∘ α."""
    if weight.negated:
        found = _as_inner_product(weight.negated)
        return found and ts.negative(found)
    texts, codes = weight.text.split(" ∘ "), weight.latex.split(r" \circ ")
    if weight.level != Level.ENTRYWISE or [len(text) for text in texts] != [1, 1]:
        return None
    return ts.product(ts.transposed(Math(texts[0], codes[0])), Math(texts[1], codes[1]))
