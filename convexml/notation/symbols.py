"""One problem's table of symbols, and the walk that writes any expression with them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cvxpy as cp

from convexml.notation import atoms, relations
from convexml.notation import typeset as ts
from convexml.notation.loops import Gap, abbreviated, long_runs, nodes
from convexml.notation.naming import Namer, is_identity, uniform_value
from convexml.notation.spelling import number, symbol
from convexml.notation.typeset import DOTS, Math

_LISTS = {"AddExpression", "Hstack", "Vstack", "Concatenate", "maximum", "minimum", "indicator"}
# An operand longer than this is left out. Nesting in a loop would otherwise grow without limit.
_LONGEST_OPERAND = 2000
_LEFT_OUT = ts.fill("(%s)", "(%s)", DOTS)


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
        self._written: dict[int, tuple[Any, Math]] = {}
        # Writing the problem now names its arrays in reading order, whatever is asked later.
        self.math(problem.objective)
        self.constraints = self.shortened(problem.constraints)
        for constraint in self.constraints:
            self.math(constraint)

    @property
    def data(self) -> Mapping[str, tuple[tuple[int, ...], Any]]:
        """The shape and value of each array written so far, by name. A Gram's value is None."""
        return self._namer.data

    def name(self, leaf: cp.Expression) -> str:
        """Return the plain name of a variable, parameter or constant, such as "alpha" or "X.T"."""
        if isinstance(leaf, cp.Constant) and (literal := _literal(leaf)):
            return literal.text
        name = self._namer.name(leaf)
        return "-" * name.negated + name.plain + ".T" * name.transposed

    def math(self, item: Any) -> Math:
        """Return the mathematics of an expression, a constraint, or an objective's expression."""
        if isinstance(item, cp.Minimize | cp.Maximize):
            item = item.expr
        elif not isinstance(item, cp.Expression | cp.Constraint | Gap):
            item = cp.Constant(item)
        stack: list[tuple[Any, list[Any] | None]] = [(item, None)]
        while stack:
            node, below = stack.pop()
            if below is not None:
                # Holding the node keeps its address from being used again.
                self._written[id(node)] = node, self._write(node, below)
            elif id(node) not in self._written:
                below = self._operands(node)
                stack += [(node, below), *((child, None) for child in reversed(below))]
        return self._written[id(item)][1]

    def shortened(self, items: Sequence[Any]) -> list[Any]:
        """Return expressions or constraints with a Gap in place of the middle of each long loop."""
        runs = long_runs(items)
        for run in runs:
            turns = [nodes([items[i] for i in run.turn(k)]) for k in run.shown]
            for place in zip(*turns, strict=False):
                self._namer.name_family(dict(zip(run.shown, place, strict=True)))
        return abbreviated(items, runs)

    def _operands(self, node: Any) -> list[Any]:
        if isinstance(node, Gap):
            return []
        if isinstance(node, cp.Constraint):
            return relations.sides(node)
        below = atoms.operands(node)
        return self.shortened(below) if atoms.kind(node) in _LISTS else below

    def _write(self, node: Any, below: list[Any]) -> Math:
        if isinstance(node, Gap):
            return DOTS
        if isinstance(node, cp.Constant) and (literal := _literal(node)):
            return literal
        if isinstance(node, cp.Variable | cp.Parameter | cp.Constant):
            name = self._namer.name(node)
            math = ts.transposed(symbol(name.plain)) if name.transposed else symbol(name.plain)
            return ts.negative(math) if name.negated else math
        parts = [self._written[id(child)][1] for child in below]
        parts = [part if len(part.text) <= _LONGEST_OPERAND else _LEFT_OUT for part in parts]
        if isinstance(node, cp.Constraint):
            return relations.stated(node, parts)
        return atoms.written(node, parts)


def _literal(leaf: cp.Constant) -> Math | None:
    """Return a constant that needs no name: a number, c𝟏 or I."""
    if (value := uniform_value(leaf)) is not None:
        filled = leaf.size > 1 and value
        return ts.scaled(number(value), atoms.ones(leaf.shape)) if filled else number(value)
    return Math("I", "I") if is_identity(leaf) else None


def _leaves(roots: Iterable[Any]) -> list[Any]:
    """Return the leaves under the roots, and those that atoms and bounds keep to one side."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        everything, pending = list(nodes(pending)), []
        for node in everything:
            if isinstance(node, cp.Variable | cp.Parameter | cp.Constant):
                aside = [] if id(node) in found else node.attributes["bounds"] or []
                found[id(node)] = node
            else:
                aside = [getattr(node, key, None) for key in ("M", "p", "alpha")]
            pending += [x for x in aside if isinstance(x, cp.Expression)]
    return list(found.values())
