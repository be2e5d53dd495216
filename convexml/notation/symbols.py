"""One problem's table of symbols, and the walk that writes any expression with them."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import scipy.sparse as sp

from convexml.expressions.nodes import STACKS, Add, bottom_up
from convexml.notation import atoms, relations
from convexml.notation import typeset as ts
from convexml.notation.loops import Gap, abbreviated, nodes
from convexml.notation.naming import Namer, given_name
from convexml.notation.spelling import number, symbol
from convexml.notation.typeset import DOTS, Math

_LEAVES = (cp.Variable, cp.Parameter, cp.Constant)
_LISTS = {Add, *STACKS, cp.maximum, cp.minimum, cp.transforms.indicator}
# An operand longer than this is left out. Nesting in a loop would otherwise grow without limit.
_LONGEST_OPERAND = 2000
_LEFT_OUT = ts.bracketed(DOTS)


class Symbols:
    """The names by which a problem's leaves are known, and mathematics written with them.

    `names` maps the user's names to variables, parameters and arrays, as `locals()` does. Leaves
    that are not in the problem get a name of their own when first met.

    >>> w = cp.Variable(3)
    >>> symbols = Symbols(cp.Problem(cp.Minimize(cp.norm1(w))), {"beta": w})
    >>> symbols.name(w), symbols.math(cp.sum_squares(w) <= 1).text
    ('beta', '‖β‖₂² ≤ 1')

    Attributes:
        variables, parameters: the problem's, in order of appearance.
        constraints: those that a statement of the problem shows, with a Gap for the others.
        data: the shape and value of each array written so far, by name. A Gram's value is None.
    """

    def __init__(self, problem: cp.Problem, names: Mapping[str, Any] | None = None) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"Expected a cvxpy Problem, not a {type(problem).__name__}.")
        if names is not None and not isinstance(names, Mapping):
            raise TypeError("names must map names to variables and arrays, as locals() does.")
        leaves = _leaves([problem.objective, *problem.constraints])
        self.variables = [leaf for leaf in leaves if isinstance(leaf, cp.Variable)]
        self.parameters = [leaf for leaf in leaves if isinstance(leaf, cp.Parameter)]
        self._namer = Namer(leaves, names or {})
        self.data = self._namer.data
        self._written: dict[int, tuple[Any, Math]] = {}
        # Writing the problem now names its arrays in reading order, whatever is asked later.
        self.math(problem.objective)
        self.constraints = self.shortened(problem.constraints)
        for constraint in self.constraints:
            self.math(constraint)

    def name(self, leaf: cp.Expression) -> str:
        """Return the plain name of a variable, parameter or constant, such as "alpha" or "X.T"."""
        if literal := _literal(leaf):
            return literal.text
        name = self._namer.name(leaf)
        return "-" * name.negated + name.plain + ".T" * name.transposed

    def math(self, item: Any) -> Math:
        """Return the mathematics of an expression, a constraint, or an objective's expression."""
        if isinstance(item, cp.Minimize | cp.Maximize):
            item = item.expr
        elif not isinstance(item, cp.Expression | cp.Constraint | Gap):
            item = cp.Constant(item)
        return bottom_up(item, self._operands, self._write, self._written)[1]

    def shortened(self, items: Sequence[Any]) -> list[Any]:
        """Return expressions or constraints with a Gap in place of the middle of each long loop."""
        return abbreviated(items, self._namer)

    def _operands(self, node: Any) -> list[Any]:
        """Return them last first, so that `bottom_up` writes, and names, from left to right."""
        below = relations.sides(node) if isinstance(node, cp.Constraint) else atoms.operands(node)
        return (self.shortened(below) if type(node) in _LISTS else below)[::-1]

    def _write(self, node: Any, below: list[tuple[Any, Math]]) -> tuple[Any, Math]:
        """Return the mathematics beside the node, which keeps its address from being used again."""
        parts = [x if len(x.text) <= _LONGEST_OPERAND else _LEFT_OUT for _, x in reversed(below)]
        if isinstance(node, Gap):
            return node, DOTS
        if isinstance(node, cp.Constraint):
            return node, relations.stated(node, parts)
        if not isinstance(node, _LEAVES):
            return node, atoms.written(node, parts)
        if literal := _literal(node):
            return node, literal
        name = self._namer.name(node)
        math = ts.transposed(symbol(name.plain)) if name.transposed else symbol(name.plain)
        return node, ts.negative(math) if name.negated else math


def _literal(leaf: Any) -> Math | None:
    """Return a constant that needs no name: a number, c𝟏 or I."""
    if not isinstance(leaf, cp.Constant) or given_name(leaf) not in (None, "I") or not leaf.size:
        return None
    value = leaf.value
    if sp.issparse(value):
        first, uniform = value.sum(), value.nnz == 0
    else:
        first = value.flat[0]
        uniform = value.flat[-1] == first and (value == first).all()
    if (uniform or leaf.size == 1) and not given_name(leaf):
        filled = leaf.size > 1 and first
        return ts.scaled(number(first), atoms.ones(leaf.shape)) if filled else number(first)
    if leaf.ndim == 2 and leaf.shape[0] == leaf.shape[1] and (value.diagonal() == 1).all():
        return ts.IDENTITY if (value != 0).sum() == leaf.shape[0] else None
    return None


def _leaves(roots: list[Any]) -> list[Any]:
    """Return the leaves under the roots, and those that atoms and bounds keep to one side."""
    found: dict[int, Any] = {}
    while roots:
        everything, roots = nodes(roots), []
        for node in everything:
            if isinstance(node, _LEAVES):
                aside = [] if id(node) in found else node.attributes["bounds"] or []
                found[id(node)] = node
            else:
                aside = [getattr(node, key, None) for key in ("M", "p", "alpha")]
            roots += [x for x in aside if isinstance(x, cp.Expression)]
    return list(found.values())
