"""maximize Σ cᵀa − f*(a) subject to Σ Aᵀa + q = 0, with plain selections eliminated."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import diagnosis
from convexml.explain.duality.conjugates import (
    Conjugate,
    conjugate,
    is_eliminable,
    is_form,
    quadratic,
    through_root,
)
from convexml.explain.duality.monomials import Monomial, Summand, factored, total
from convexml.explain.duality.recovery import Block, Recovery
from convexml.explain.duality.terms import NamedTerm, Pull, gathered, shaped
from convexml.explain.duality.vocabulary import Vocabulary
from convexml.expressions.nodes import UnknownExpressionError
from convexml.functions import Piecewise
from convexml.notation import Symbols, console_safe
from convexml.problem import Primal, Problem, info_of
from convexml.structure import CanonicalForm, read
from convexml.structure.affine import Product


def dual(problem: cp.Problem, names: Mapping[str, Any] | None = None) -> Problem:
    """The Lagrange dual, max over multipliers of min over x of L, with the same optimal value.

    It is written in the problem's symbols, with the parameters at their present values. Its Result
    also gives the primal's variables and model.

    Raises:
        ValueError: the problem holds an expression whose conjugate is not known.

    >>> import convexml as cm
    >>> problem = cm.least_norm([[1.0, 1.0, 0.0], [0.0, 1.0, 1.0]], [3.0, 6.0])
    >>> print(dual(problem))
    maximize  yᵀν − ¼‖Aᵀν‖₂²   over  ν ∈ ℝ²
    where     y = (3, 6), A ∈ ℝ²ˣ³
    >>> cm.solve(dual(problem))["x"].round(6) + 0
    array([0., 3., 3.])
    """
    symbols = Symbols(problem, names)
    diagnosis.check_problem(problem, names)
    try:
        canonical = read(problem)
    except UnknownExpressionError as error:
        culprit = symbols.math(error.culprit).text
        message = (
            f"The dual cannot be derived, because {culprit} stands in the way. It is derived for "
            "sums of squares, quadratic forms, piecewise linear losses, norms and exponential "
            "losses of affine expressions, under linear and norm constraints. kkt(problem) "
            "still gives the Lagrangian."
        )
        raise ValueError(console_safe(message)) from None
    build = _Assembly(canonical, Vocabulary(problem, symbols, canonical))
    gain = total([summand.scaled(canonical.sign) for summand in build.gains])
    values = [(p, copy(p.value)) for p in problem.parameters()]
    leaves = {id(leaf) for leaf in [*symbols.variables, *symbols.parameters]}
    own = {name: leaf for name, leaf in (names or {}).items() if id(leaf) in leaves}
    objective = cp.Maximize(gain) if canonical.sign > 0 else cp.Minimize(gain)
    recovery = Recovery(values, [objective, *build.constraints], canonical, build.blocks)
    info = replace(
        info_of(problem),
        infeasible="This is a dual, so its primal has no optimum. Solve that to see why.",
        unbounded="This is a dual, so its primal is infeasible. Solve that to see why.",
        primal=Primal(problem, own, recovery),
    )
    return Problem(objective, build.constraints).with_info(info)


class _Assembly:
    """The dual's objective as `gains`, its `constraints`, and the `blocks` that recover z."""

    def __init__(self, canonical: CanonicalForm, vocabulary: Vocabulary) -> None:
        self.canonical, self.vocabulary = canonical, vocabulary
        self.gains: list[Summand] = []
        self.constraints: list[cp.Constraint] = []
        self.blocks: list[Block] = []
        self._pulls: list[Pull] = []
        width = len(canonical.full(np.zeros(len(canonical.kept))))
        self._free, places = np.zeros(width, bool), np.zeros(width, int)
        self._free[canonical.kept] = True
        self._linear = np.zeros((2, width))
        for q, source in zip(self._linear, (canonical, vocabulary.nudged), strict=True):
            q[source.kept] = source.structure.linear
        self._grids = [
            np.arange(width)[canonical.spans[v.id]].reshape(v.shape) for v in canonical.variables
        ]
        for grid in self._grids:
            places[grid.ravel()] = np.arange(grid.size)
        pairs = zip(canonical.symbolic, vocabulary.nudged.symbolic, strict=True)
        self._assemble([NamedTerm(*pair, vocabulary, places) for pair in pairs])

    def _assemble(self, terms: list[NamedTerm]) -> None:
        eliminated = self._to_eliminate(terms)
        for term in terms:
            if term not in eliminated:
                (self._add_form if is_form(term) else self._add_variable)(term)
        for term in eliminated:
            (self._eliminate_form if is_form(term) else self._eliminate)(term)
        named = np.zeros(len(self._free), bool)
        for grid in self._grids:
            named[grid] = True
            self._balance(grid if self._free[grid].all() else grid[self._free[grid]])
        self._balance(np.flatnonzero(self._free & ~named))
        self.gains.sort(key=lambda gain: gain.coefficient.number * self.canonical.sign < 0)
        self._add_constant()

    def _add_constant(self) -> None:
        """The Structure's constant, unless it is only what rounding left of terms that cancel."""
        structure, nudged = self.canonical.structure, self.vocabulary.nudged.structure
        kinked = [t for t in structure.terms if isinstance(t.function, Piecewise)]
        size = sum(abs(t.function.value(t.offset)) for t in kinked)
        if abs(structure.constant) > 1e-14 * size:
            constant = self.vocabulary.monomial(structure.constant, nudged.constant, "k")
            self.gains.append(Summand(constant))

    def _to_eliminate(self, terms: list[NamedTerm]) -> list[NamedTerm]:
        """Selections of distinct variables that another term enters. Squares leave no trace."""
        chosen: list[NamedTerm] = []
        for term in sorted(terms, key=lambda t: (not t.function.smooth, t.function.constraint)):
            if term.selection is None or not self._free[columns := term.selection.columns].all():
                continue
            rest = [t for t in terms if t is not term and t not in chosen]
            parts = [p for t in rest for p in t.symbolic.affine.parts]
            parts = [part for part in parts if np.isin(part.columns, columns).any()]
            if parts and (is_eliminable(term) or self._shares_its_matrix(term, parts)):
                chosen.append(term)
                self._free[columns] = False
        for term in chosen:
            self._take_shape(term)
        return chosen

    def _take_shape(self, term: NamedTerm) -> None:
        """A penalty on a whole matrix of variables has a matrix of multipliers."""
        assert term.selection is not None
        for grid in self._grids:
            if grid.ndim == 2 and min(grid.shape) > 1:
                whole = np.array_equal(grid.ravel(), term.selection.columns)
                term.shape = grid.shape if whole else term.shape

    def _shares_its_matrix(self, term: NamedTerm, parts: list[Any]) -> bool:
        """Whether the term is zᵀPz, and z enters the rest of the problem only as Pz."""
        assert term.selection is not None
        columns, (part, *others) = term.selection.columns, parts
        if not is_form(term) or others or not isinstance(part, Product):
            return False
        plain = (term.selection.scale == 1).all() and not term.symbolic.affine.offset.any()
        alike = np.array_equal(part.columns, columns) and not self._linear[0, columns].any()
        square = part.block.shape == term.function.P.shape
        return bool(plain and alike and square and part.block is term.function.P.dense())

    def _add_variable(self, term: NamedTerm) -> None:
        """Give a term a multiplier: α ≥ 0 if it has one sign, else ν, signed so that yᵀν gains."""
        f, sign, letters = term.function, 1.0, "nu mu eta xi"
        if hasattr(f, "lo") and not f.lo.any():
            letters = "alpha beta mu eta"
        elif isinstance(f, Piecewise) and not f.hi.any():
            letters, sign = "alpha beta mu eta", -1.0
        elif not f.asymptotic and term.offset.number < 0:
            sign = -1.0
        a = Summand(Monomial(sign), cp.Variable(term.shape, name=self.vocabulary.fresh(letters)))
        self._include(term, a, conjugate(term, a.coefficient, a.expression))
        self._pulls += term.pulls(a)

    def _add_form(self, term: NamedTerm) -> None:
        """A dual that is only a linear system would be a singular one if v had P's null space."""
        name = self.vocabulary.fresh("v p")
        is_system = all(t.function.quadratic for t in self.canonical.symbolic)
        found = through_root(term, name) if is_system else None
        a, gain = found or quadratic(term, Monomial(), cp.Variable(term.shape, name=name))
        self._include(term, a, Conjugate([gain]))
        self._pulls += term.pulls(a)

    def _include(self, term: NamedTerm, a: Summand, found: Conjugate) -> None:
        if term.offset.number:
            self.gains.append((term.offset * a.coefficient).dot(a.expression))
        self.gains += found.gains
        self.constraints += found.constraints

    def _eliminate(self, term: NamedTerm) -> None:
        """Stationarity gives a = −g/scale, where g is the pull of everything else."""
        assert term.selection is not None
        columns = term.selection.columns.reshape(term.shape)
        g = factored(self._pulled(columns) + self._cost(columns))
        k, e = g.coefficient * term.scale(0) ** -1 * -1.0, g.expression
        mixed = k.value.min() < 0 < k.value.max()
        if mixed or not isinstance(term.function, Piecewise):
            k, arrays = k.split()
            e = arrays.times(e)
        found = conjugate(term, k, e)
        self._include(term, Summand(k, e), found)
        scale, offset = term.selection.scale, term.symbolic.affine.offset
        self.blocks.append(Block(columns, found, k.value, scale, offset))

    def _eliminate_form(self, term: NamedTerm) -> None:
        """Stationarity is P(e + weight · z) = 0, which z = −e/weight meets."""
        assert term.selection is not None
        columns = term.selection.columns
        (g,) = self._pulled(columns)
        k = g.coefficient * term.setting(lambda f: f.weight) ** -1 * -1.0
        (pull,) = (p for p in self._pulls if p.summand.expression is g.expression)
        e = g.expression.args[1]
        if pull.rows is not None:
            e = gathered(e, pull.rows, len(columns), self.vocabulary)
        self.gains.append(quadratic(term, k, e)[1])
        self.blocks.append(Block(columns, Conjugate(slope=float(k.value) * e)))

    def _balance(self, columns: np.ndarray) -> None:
        """Σ Aᵀa + q = 0 on variables that no eliminated term holds."""
        if not columns.size:
            return
        columns = columns.reshape([n for n in columns.shape if n > 1])
        pulled, cost = self._pulled(columns), self._cost(columns)
        if not pulled and not cost:
            return
        g = factored(pulled) if pulled else Summand(Monomial(), cp.Constant(0.0))
        found = Conjugate()
        level = total([summand.scaled(g.coefficient**-1 * -1.0) for summand in cost])
        found.require(g.expression == level, -1.0)
        self.constraints += found.constraints
        self.blocks.append(Block(columns, found, g.coefficient.value))

    def _cost(self, columns: np.ndarray) -> list[Summand]:
        q = self.vocabulary.monomial(self._linear[0][columns], self._linear[1][columns], "q g")
        return [Summand(q)] if q.number else []

    def _pulled(self, columns: np.ndarray) -> list[Summand]:
        """The shares of Σ Aᵀa on some columns, each in their shape."""
        place, found = np.full(len(self._free), -1), []
        place[columns.ravel()] = np.arange(columns.size)
        for pull in self._pulls:
            targets, e = place[pull.columns.ravel()], pull.summand.expression
            if targets.max() < 0:
                continue
            if not np.array_equal(targets, np.arange(columns.size)):
                e = gathered(e, targets, columns.size, self.vocabulary)
            found.append(Summand(pull.summand.coefficient, shaped(e, columns.shape)))
        return found
