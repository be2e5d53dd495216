"""Read any DCP problem, by giving new variables to each part that no Function stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.structure.affine import Affine, SwellingError, added
from convexml.structure.core import TRACE
from convexml.structure.reader.atoms import Weighted
from convexml.structure.reader.cones import CONES, add_cone, add_norm_bounds
from convexml.structure.reader.constraints import add_attributes, add_constraint, add_rows
from convexml.structure.reader.graphs import graph, simpler
from convexml.structure.reader.linear import AffineReader, affine_operands
from convexml.structure.reader.objective import SumReader
from convexml.structure.reductions.patterns import Pattern, pattern_of
from convexml.structure.symbolic import Builder, Source


class Lowering(AffineReader):
    """A reader that can add variables, with the rows that define them, to its `builder`.

    With `lifting`, each sum of several variables gets one of its own, so that no broadcast of it
    repeats a long row.

    Attributes:
        stand_ins: pairs of a node and a variable that stands for it, each after those it needs.
        read_as: pairs of a node or a constraint, and what was read in its place. A node is listed
            only if it is read so wherever it is met: an atom may keep its Function elsewhere.
    """

    def __init__(self, variables: list[cp.Variable], lifting: bool = False) -> None:
        self.builder, self.lifting, self.folds = Builder(0), lifting, list[Pattern]()
        self.stand_ins: list[tuple[Any, Any]] = []
        self.read_as: list[tuple[Any, Any]] = []
        self._lowered: dict[int, Any] = {}
        # Maps are kept by the address of their node, which must not be used again.
        self._alive: list[Any] = []
        super().__init__(variables)

    def declare(self, variable: cp.Variable) -> None:
        super().declare(variable)
        self.builder.widen(self.width)
        if (pattern := pattern_of(variable, self.spans[variable.id])) is not None:
            self.patterns[variable.id] = pattern.affine
            self.folds.append(pattern)

    def own(self, *parts: Any) -> None:
        """Declare the new variables of some new expressions or constraints."""
        self._alive += parts
        for variable in (v for part in parts for v in part.variables()):
            if variable.id not in self.spans:
                self.declare(variable)
                add_attributes(self, self.builder, variable)

    def _new(self, node: Any) -> cp.Variable:
        """A variable that stands for a node."""
        self.own(variable := cp.Variable(node.shape))
        self.stand_ins.append((node, variable))
        self.read_as += [(node, variable)] * _is_linear(node)
        return variable

    def read(self, expression: cp.Expression) -> Affine:
        return nodes.bottom_up(expression, _operands, self._map, self._done)

    def _map(self, node: Any, args: list[Affine]) -> Affine:
        try:
            found = self.combine(node, args)
        except SwellingError:
            raise
        except UnknownExpressionError:
            if 0 in node.shape:
                raise
            if type(node) is nodes.CumSum:
                return self._recurrence(node, args[0])
            found = added([*self._by_jacobians(node, args)])
        if self.lifting and not all(part.is_selection for part in found.parts):
            add_rows(self.builder, (own := self.read(self._new(node))).minus(found), node, True)
            return own
        return found

    def _recurrence(self, node: Any, steps: Affine) -> Affine:
        """A long `cumsum`, as variables that each exceed the one before by their step."""
        sums, shape = self.read(self._new(node)), node.args[0].shape
        grid = self.grid(node.shape if node.axis is None else shape)
        before = np.roll(grid, 1, node.axis).ravel()
        earlier = sums.take(before).scaled(1.0 * (before < grid.ravel()))
        add_rows(self.builder, sums.minus(added([earlier, steps])), node, equal=True)
        return sums

    def _by_jacobians(self, node: Any, args: list[Affine]) -> list[Affine]:
        """The summands of a linear node that has no rule, from cvxpy's own matrices of it."""
        if type(node) in (cp.real, cp.conj, cp.imag):
            return [args[0].scaled(float(type(node) is not cp.imag))]
        zeros = [nodes.evaluate(e) if e.is_constant() else np.zeros(e.shape) for e in node.args]
        found, maps = [Affine([], np.ravel(node.numeric(zeros)).astype(float))], iter(args)
        # cvxpy counts entries column by column.
        rows = np.argsort(self.grid(node.shape).ravel("F"))
        for arg, jacobian in zip(node.args, node._grad(zeros), strict=True):
            if not arg.is_constant():
                by_columns = next(maps).take(self.grid(arg.shape).ravel("F"))
                found.append(by_columns.premultiplied(sp.csr_array(jacobian.T)[rows]))
        return found

    def attempt[T](self, read: Callable[[], T]) -> T | None:
        """What a rule gives, or None with its terms taken back if it does not apply."""
        builder = self.builder
        count, constant, defined = len(builder.terms), builder.constant, len(self.stand_ins)
        try:
            return read()
        except SwellingError:
            raise
        except UnknownExpressionError:
            # Maps that were read stay known, and so must the rows that define their variables.
            kept = {id(node) for node, _ in self.stand_ins[defined:]}
            builder.terms[count:] = [t for t in builder.terms[count:] if id(t.origins[0]) in kept]
            builder.constant = constant
            return None

    def affine(self, expression: Any) -> Any:
        """An affine expression that the rules of DCP let take this one's place."""

        def below(node: Any) -> list[Any]:
            return [] if node.is_affine() and self.attempt(partial(self.read, node)) else node.args

        return nodes.bottom_up(expression, below, self._affine, self._lowered)

    def _affine(self, node: Any, args: list[Any]) -> Any:
        if not args:
            return node
        if _is_linear(node):
            self._alive.append(copy := node.copy(args))
            return copy
        bound, constraints = graph(node, args)
        if isinstance(node, cp.lambda_max) and self._is_symmetric(args[0]):
            # Its equations A = Aᵀ would be made of rounding, and would bind all the same.
            constraints = [c for c in constraints if type(c) not in nodes.EQUATIONS]
        if type(bound) is cp.Variable and bound.id not in self.spans:
            self.own(bound)
            self.stand_ins.append((node, t := bound))
        else:
            t = self._new(node)
            side = bound <= t if node.is_atom_convex() else bound >= t
            constraints = [*constraints, bound == t if node.is_affine() else side]
        self.own(*constraints)
        for constraint in constraints:
            self.add(constraint, node)
        return t

    def _is_symmetric(self, matrices: Any) -> bool:
        """Whether each variable's coefficients, and the constants, are so but for rounding."""
        affine, every = self.read(matrices), np.arange(self.width)
        A = sp.csr_array(affine.matrix(self.width).explicit(every))
        A = sp.hstack([A, sp.csr_array(affine.offset[:, None])], format="csr")
        apart = abs(A - A[self.grid(matrices.shape).swapaxes(-1, -2).ravel()]).max(axis=0)
        return bool((apart.toarray() <= TRACE * abs(A).max(axis=0).toarray()).all())

    def add(self, constraint: cp.Constraint, origin: Any = None) -> Source:
        """Add any constraint. `origin` is the atom whose graph it belongs to, if any."""
        builder, kind, count = self.builder, type(constraint), len(self.builder.terms)
        if any(0 in arg.shape for arg in constraint.args):
            nothing = [np.zeros(arg.shape) for arg in constraint.args]
            return Source(
                constraint, np.zeros((1, 0), int), (lambda a: nothing) if kind in CONES else None
            )
        found = self.attempt(partial(add_constraint, self, builder, constraint))
        if found is None and (kind not in nodes.SIDES or not (found := self._norm(constraint))):
            args = [self.affine(arg) for arg in constraint.args]
            if kind in nodes.SIDES or kind in CONES:
                self.read_as.append((constraint, copy := constraint.copy(args)))
                add = partial(add_cone, origin=constraint) if kind in CONES else add_constraint
                found = add(self, builder, copy)
                found.constraint = constraint
            else:
                found = self._by_simpler_cones(constraint, args)
        for term in builder.terms[count:] if origin is not None else ():
            term.origins = [origin]
        return found

    def _norm(self, constraint: cp.Constraint) -> Source | None:
        """Add k‖x‖ + e ≤ 0 as one cone, which needs no new variable."""
        signed = nodes.summands(constraint)
        curved = [(node, sign) for node, sign in signed if not node.is_affine()]
        if len(curved) != 1 or curved[0][0].shape != constraint.shape:
            return None
        norm, k = curved[0]
        while (scaling := self.elementwise_factor(norm)) and scaling[0].shape == norm.shape:
            norm, k = scaling[0], k * scaling[1]
        if type(norm) not in nodes.PNORMS or norm.p != 2 or not np.all(k > 0):
            return None
        level = [
            self.broadcast(self.read(self.affine(node)), node.shape, norm.shape).scaled(-sign / k)
            for node, sign in signed
            if node.is_affine()
        ]
        heads = added([Affine([], np.zeros(norm.size)), *level])
        if not (heads.offset > -np.inf).all():
            return None
        tails = self.read(self.affine(norm.args[0])).take(
            np.argsort(self.groups(norm), stable=True)
        )
        ids = add_norm_bounds(self.builder, heads, tails, constraint).reshape(norm.size, -1)
        return Source(constraint, ids[None, :, 0], partial(np.multiply, -1 / k))

    def _by_simpler_cones(self, constraint: cp.Constraint, args: list[Any]) -> Source:
        """State it of copies of its arguments, whose equations then have its multipliers."""
        copies, ids = [self._new(1 * arg) for arg in constraint.args], []
        for copy, arg in zip(copies, args, strict=True):
            ids.append(
                add_rows(self.builder, self.read(copy).minus(self.read(arg)), constraint, True)
            )
        self.own(*(parts := simpler(constraint, copies)))
        for part in parts:
            self.add(part, constraint)
        return Source(constraint, np.concatenate(ids)[None], partial(_by_argument, constraint))


def _by_argument(constraint: cp.Constraint, a: np.ndarray) -> list[np.ndarray]:
    parts = np.split(a, np.cumsum([arg.size for arg in constraint.args])[:-1])
    return [part.reshape(arg.shape) for part, arg in zip(parts, constraint.args, strict=True)]


def _is_linear(node: Any) -> bool:
    return isinstance(node, nodes.AffineAtom)


def _operands(node: Any) -> list[Any]:
    try:
        return affine_operands(node)
    except UnknownExpressionError:
        if not _is_linear(node):
            raise
        return [arg for arg in node.args if not arg.is_constant()]


@dataclass
class LoweringSumReader(SumReader):
    """Keeps an atom's own Function where only its arguments are in the way."""

    maps: Lowering

    def _visit(self, node: Any, weight: np.ndarray) -> Weighted:
        maps = self.maps
        if (below := maps.attempt(partial(super()._visit, node, weight))) is not None:
            return below
        args = [maps.affine(arg) for arg in node.args]
        if any(new is not old for new, old in zip(args, node.args, strict=True)):
            stand_in = node.copy(args)
        elif type(node) is cp.sum_largest and (weight >= 0).all():
            stand_in = graph(node, args)[0]
        else:
            stand_in = maps.affine(node)
        maps.own(stand_in)
        maps.read_as.append((node, stand_in))
        return [(stand_in, weight)]
