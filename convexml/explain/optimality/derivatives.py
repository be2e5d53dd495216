"""Gradients as mathematics, by the chain rule from the top of an expression down."""

from typing import Any

import cvxpy as cp

from convexml.expressions import nodes
from convexml.notation import Math, Symbols, atoms
from convexml.notation import typeset as ts
from convexml.notation.loops import Gap
from convexml.notation.spelling import number
from convexml.notation.typeset import DOTS, ONE, TWO, Level

_DEEPEST = 60
_SMOOTH = {nodes.Huber, cp.log_sum_exp, cp.log_det, cp.entr, cp.rel_entr, cp.kl_div, cp.log1p}


class Derivatives:
    """Writes derivatives with respect to one variable.

    A weight is what the nodes above multiply a node by: one number for all of its entries if it
    is `uniform`, and otherwise an array of the node's shape.

    Attributes:
        is_set: whether a subdifferential has been written, so that the sum is a set.
    """

    def __init__(self, variable: cp.Variable, symbols: Symbols) -> None:
        self.variable, self.symbols, self.is_set = variable, symbols, False
        self._depth = 0

    def enters(self, node: Any) -> bool:
        """Whether the variable stands under a node."""
        return any(below is self.variable for below in nodes.every([node]))

    def of(self, node: Any, weight: Math, uniform: bool) -> list[Math]:
        """The summands of the gradient of ⟨weight, node⟩."""
        if not self.enters(node):
            return []
        if node is self.variable:
            return [_spread(weight, node) if uniform else weight]
        uniform = uniform or node.size == 1
        if self._depth > _DEEPEST:
            return [self._unexpanded(node, weight, uniform)]
        self._depth += 1
        found = self._linear(node, weight, uniform) or self._nonlinear(node, weight, uniform)
        self._depth -= 1
        return found or [self._unexpanded(node, weight, uniform)]

    def _linear(self, node: Any, weight: Math, uniform: bool) -> list[Math] | None:
        """Pass the weight through a linear node, if its adjoint has a short spelling."""
        kind, first = type(node), node.args[0]
        if kind is nodes.Add and all(x.size == node.size for x in node.args if self.enters(x)):
            found: list[Math] = []
            for arg in self.symbols.shortened([arg for arg in node.args if self.enters(arg)]):
                found += [DOTS] if isinstance(arg, Gap) else self.of(arg, weight, uniform)
            return found
        if kind is nodes.Index and first is self.variable and first.ndim == 1 == node.size:
            unit = Math("𝐞", r"\mathbf{e}")
            return [ts.scaled(weight, ts.subscript(unit, number(node.key[0].start)))]
        if kind in (nodes.Multiply, nodes.Divide, nodes.MatMul):
            return self._product(node, weight, uniform)
        if kind in nodes.BROADCASTS and not uniform:
            total = ts.summed(weight, "" if first.size == 1 else "i")
            return self.of(first, _as_inner_product(weight) or total, first.size == 1)
        if kind is nodes.Promote:
            return self.of(first, ts.scaled(number(node.size), weight), True)
        if kind is nodes.Negate:
            return self.of(first, ts.negative(weight), uniform)
        if kind is nodes.Sum and uniform:
            return self.of(first, weight, True)
        if kind is cp.transpose and node.ndim <= 2:
            return self.of(first, weight if uniform else ts.transposed(weight), uniform)
        if kind is nodes.Trace:
            return self.of(first, ts.scaled(weight, ts.IDENTITY), False)
        return None

    def _product(self, node: Any, weight: Math, uniform: bool) -> list[Math] | None:
        kind, on_right = type(node), node.args[0].is_constant()
        constant, inner = node.args if on_right else node.args[::-1]
        if not constant.is_constant() or (on_right and kind is nodes.Divide):
            return None
        if kind is not nodes.MatMul:
            constant = atoms.unbroadcast(constant)
            factor, scalar = self.symbols.math(constant), constant.size == 1
            if kind is nodes.Divide:
                weight = ts.quotient(weight, factor)
            elif scalar or uniform:
                weight = ts.scaled(weight, factor) if uniform else ts.scaled(factor, weight)
            else:
                weight = ts.entrywise(factor, weight)
            return self.of(inner, weight, uniform and scalar) if inner.size == node.size else None
        factor = self.symbols.math(constant)
        turned = constant.ndim == 2 and (inner.ndim == 2 or on_right)
        factor = ts.transposed(factor) if turned else factor
        if node.size == 1:
            return self.of(inner, ts.scaled(weight, factor), False)
        weight = _spread(weight, node) if uniform else weight
        pair = (factor, weight) if on_right or inner.ndim == 1 else (weight, factor)
        return self.of(inner, ts.product(*pair), False) if constant.ndim == 2 else None

    def _nonlinear(self, node: Any, weight: Math, uniform: bool) -> list[Math] | None:
        """Apply the chain rule to a smooth function, if its slope has a short spelling."""
        kind, math, first = type(node), self.symbols.math, node.args[0]
        if kind is cp.exp:
            return self._chained(first, weight, math(node), uniform)
        if kind is cp.log:
            return self._chained(first, weight, ts.quotient(ONE, math(first)), uniform)
        if kind is cp.logistic:
            return self._chained(first, weight, ts.call("sigmoid", math(first)), uniform)
        if kind is cp.log_sum_exp and (node.size == 1 or node.axis == 1):
            return self._chained(first, weight, ts.call("softmax", math(first)), uniform)
        twice = _doubled(weight)
        if kind is nodes.Huber:
            slope = ts.call("clip", math(first), ts.negative(math(node.M)), math(node.M))
            return self._chained(first, twice, slope, uniform)
        if kind is nodes.QuadForm:
            return self._chained(first, twice, ts.product(math(node.args[1]), math(first)), True)
        if kind is cp.quad_over_lin and node.size == 1 and node.args[1].is_constant():
            below = math(node.args[1])
            return self._square(first, twice if below == ONE else ts.quotient(twice, below), True)
        if kind in nodes.POWERS and node.p.value == 2:
            if type(first) in nodes.PNORMS and first.p == 2 and first.size == 1:
                first = first.args[0]
            if uniform:
                return self._square(first, twice, True)
            return [_doubled(term) for term in self._square(first, weight, False)]
        return None

    def _square(self, base: Any, weight: Math, uniform: bool) -> list[Math]:
        slope = self.symbols.math(base)
        return self._chained(base, weight, slope, uniform) if base.is_affine() else []

    def _chained(self, inner: Any, weight: Math, slope: Math, uniform: bool) -> list[Math]:
        """The chain rule, with a uniform weight kept in front."""
        if not uniform:
            return self.of(inner, ts.entrywise(weight, slope), False)
        return [ts.scaled(weight, term) for term in self.of(inner, slope, False)]

    def _unexpanded(self, node: Any, weight: Math, uniform: bool) -> Math:
        """The derivative left as ∇f, or as ∂f where f may have a breakpoint."""
        smooth = node.is_affine() or type(node) in _SMOOTH
        self.is_set |= not smooth
        sign, math = Math("∇", r"\nabla") if smooth else Math("∂", r"\partial"), self.symbols.math
        if any(isinstance(n, cp.Variable) and n is not self.variable for n in nodes.every([node])):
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
    return ONE if weight.text in ("0.5", "½") else ts.scaled(TWO, weight)


def _as_inner_product(weight: Math) -> Math | None:
    """tᵀα for the weight t ∘ α."""
    if weight.negated:
        found = _as_inner_product(weight.negated)
        return found and ts.negative(found)
    texts, codes = weight.text.split(" ∘ "), weight.latex.split(r" \circ ")
    if weight.level != Level.ENTRYWISE or [len(text) for text in texts] != [1, 1]:
        return None
    return ts.inner(Math(texts[0], codes[0]), Math(texts[1], codes[1]))
