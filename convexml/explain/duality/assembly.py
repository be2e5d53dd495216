"""maximize Σ cᵀa − f*(a) subject to Σ Aᵀa + q = 0, with plain selections eliminated."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import diagnosis
from convexml.explain.duality.conjugates import DualTerm, dual_term
from convexml.explain.duality.formulas import Summand, factored, shared_factor, times, total
from convexml.explain.duality.recovery import Block, Recovery
from convexml.explain.duality.terms import NamedTerm, Pull, gathered, shaped
from convexml.explain.duality.vocabulary import Vocabulary
from convexml.explain.geometric import log_transform
from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg.spectral import square_root
from convexml.notation import Symbols, console_safe
from convexml.problem import Primal, Problem, info_of
from convexml.structure import CanonicalForm
from convexml.structure.affine import Part
from convexml.structure.canonical import read_with
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.size import require_readable_size


def dual(
    problem: cp.Problem, names: Mapping[str, Any] | None = None, *, gp: bool = False
) -> Problem:
    """The Lagrange dual, max over multipliers of min over x of L, with the same optimal value.

    The problem is read as minimize Σₖ fₖ(Aₖz + cₖ) + qᵀz, where z stacks the variables, each fₖ
    is a convex loss, penalty or constraint of an affine map Aₖz + cₖ, and q is the linear cost.
    With a multiplier aₖ for each term, and fₖ* the conjugate of fₖ, the dual is

        maximize Σₖ cₖᵀaₖ − fₖ*(aₖ)  subject to  Σₖ Aₖᵀaₖ + q = 0.

    The multiplier of a penalty or a bound on the variables themselves is eliminated.

    Args:
        problem: a convex cvxpy Problem. The dual of a Maximize is a Minimize.
        names: your own names for its variables, parameters and arrays, such as `locals()`.
        gp: take a geometric program, and give the dual of its log transform.

    Returns:
        A Problem in the primal's symbols, with the parameters at their present values. Its Result
        also gives the primal's variables and model.

    Raises:
        NotConvexError: the problem breaks the rules of disciplined convex programming.
        ValueError: the problem holds an expression whose conjugate is not known.

    >>> import convexml as cm
    >>> problem = cm.least_norm([[1.0, 1.0, 0.0], [0.0, 1.0, 1.0]], [3.0, 6.0])
    >>> print(dual(problem))
    maximize  yᵀν − ¼‖Aᵀν‖₂²   over  ν ∈ ℝ²
    where     y = (3, 6), A ∈ ℝ²ˣ³
    >>> cm.solve(dual(problem))["x"].round(6) + 0
    array([0., 3., 3.])
    """
    problem = log_transform(problem, names) if gp else problem
    symbols = Symbols(problem, names)
    diagnosis.check_problem(problem, names)
    require_readable_size(problem)
    try:
        canonical = read_with(AffineReader(problem.variables()), problem)
        for term in canonical.symbolic:
            if term.function.has_domain:
                raise UnknownExpressionError(term.origins[0])
    except UnknownExpressionError as error:
        culprit = symbols.math(problem.objective if error.culprit is None else error.culprit).text
        message = (
            f"The dual cannot be derived, because {culprit} stands in the way. It is derived for "
            "sums of squares, quadratic forms, piecewise linear losses, norms and exponential "
            "losses of affine expressions, under linear and norm constraints. kkt(problem) "
            "still gives the Lagrangian."
        )
        raise ValueError(console_safe(message)) from None
    build = _Assembly(canonical, Vocabulary(problem, symbols))
    gain = total(build.gains, canonical.sign)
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
        reader = AffineReader(canonical.variables, vocabulary.value_of)
        self._written = written = read_with(reader, canonical.problem)
        self._free, places = np.zeros(reader.width, bool), np.zeros(reader.width, int)
        self._free[written.kept] = True
        self._linear = np.bincount(written.kept, written.structure.linear, reader.width)
        every = np.arange(reader.width)
        self._grids = [every[reader.spans[v.id]].reshape(v.shape) for v in reader.variables]
        for grid in self._grids:
            places[grid.ravel()] = np.arange(grid.size)
        self._assemble([NamedTerm(term, vocabulary, places) for term in written.symbolic])

    def _assemble(self, terms: list[NamedTerm]) -> None:
        eliminated = self._to_eliminate(terms)
        for term in terms:
            if term not in eliminated:
                (self._add_variable if term.slopes.span is None else self._add_form)(term)
        for term in eliminated:
            (self._eliminate if term.slopes.span is None else self._eliminate_form)(term)
        for grid in self._grids:
            self._balance(grid if self._free[grid].all() else grid[self._free[grid]])
        self.gains.sort(key=lambda gain: _is_negative(gain.coefficient * self.canonical.sign))
        # The constant is left out if it is only what rounding left of terms that cancel.
        piecewise = [t for t in self.canonical.structure.terms if t.function.pieces is not None]
        constant = self._written.structure.constant
        if abs(constant) > 1e-14 * sum(abs(t.function.value(t.offset)) for t in piecewise):
            self.gains.append(Summand(constant))

    def _to_eliminate(self, terms: list[NamedTerm]) -> list[NamedTerm]:
        """Selections of distinct variables that another term enters. Squares leave no trace."""
        chosen: list[NamedTerm] = []
        for term in sorted(terms, key=lambda t: (not t.function.smooth, t.function.constraint)):
            if term.selection is None or not self._free[columns := term.selection.columns].all():
                continue
            parts = [p for t in terms if t is not term and t not in chosen for p in t.affine.parts]
            parts = [part for part in parts if np.isin(part.columns, columns).any()]
            plain = term.slopes.independent and (term.conjugate is None or term.conjugate.degree)
            if parts and (plain or self._shares_its_matrix(term, parts)):
                chosen.append(term)
                self._free[columns] = False
                # A penalty on a whole matrix of variables has a matrix of multipliers.
                for grid in self._grids:
                    if grid.ndim == 2 and min(grid.shape) > 1:
                        whole = np.array_equal(grid.ravel(), columns)
                        term.shape = grid.shape if whole else term.shape
        return chosen

    def _shares_its_matrix(self, term: NamedTerm, parts: list[Part]) -> bool:
        """Whether the term is zᵀPz, and z enters the rest of the problem only as Pz."""
        (own,), (part, *others), P = term.affine.parts, parts, term.slopes.span
        if P is None or others or part.is_selection:
            return False
        plain = (own.scale == 1).all() and not term.affine.offset.any()
        alike = np.array_equal(part.columns, own.columns) and not self._linear[own.columns].any()
        return bool(plain and alike and part.block.shape == P.shape and part.block is P.dense())

    def _add_variable(self, term: NamedTerm) -> None:
        """Give a term a multiplier: α ≥ 0 if it has one sign, else ν, signed so that yᵀν gains."""
        slopes, sign, letters = term.slopes, 1.0, "nu mu eta xi"
        if slopes.independent and not (slopes.lo.any() and slopes.hi.any()):
            letters, sign = "alpha beta mu eta", -1.0 if slopes.lo.any() else 1.0
        elif slopes.independent and not term.function.asymptotic:
            sign = -1.0 if _is_negative(term.split(term.affine.offset, "c d h g")[0]) else 1.0
        a = Summand(sign, cp.Variable(term.shape, name=self.vocabulary.fresh(letters)))
        self._include(term, a, dual_term(term, *a))
        self._pulls += term.pulls(a)

    def _add_form(self, term: NamedTerm) -> None:
        """f = weight · rᵀPr has the multiplier 2 · weight · Pv, so that P is never inverted."""
        assert term.conjugate is not None and term.slopes.span is not None
        name, weight, P = self.vocabulary.fresh("v p"), term.conjugate.weight, term.slopes.span
        # A dual that is only a linear system would be a singular one if v had P's null space.
        is_system = all(t.function.quadratic for t in self.canonical.symbolic)
        if is_system and 0 < len(root := square_root(P.dense())) < P.shape[0]:
            v = cp.Variable(len(root), name=name)
            e, gain = self.vocabulary.transposed(root, letters="R") @ v, cp.sum_squares(v)
        else:
            v = shaped(cp.Variable(term.shape, name=name), (-1,))
            e, gain = term.named(P) @ v, term.conjugate.atom(v)
        a = Summand(2 * weight, shaped(e, term.shape))
        self._include(term, a, DualTerm([Summand(-weight, gain)]))
        self._pulls += term.pulls(a)

    def _include(self, term: NamedTerm, a: Summand, found: DualTerm) -> None:
        if term.affine.offset.any():
            self.gains.append(term.dot(term.affine.offset * a.coefficient, a.expression, "c d h g"))
        self.gains += found.gains
        self.constraints += found.constraints

    def _eliminate(self, term: NamedTerm) -> None:
        """Stationarity gives a = −g/scale, where g is the pull of everything else."""
        (own,) = term.affine.parts
        columns = own.columns.reshape(term.shape)
        g = factored(self._pulled(columns) + self._cost(columns))
        a = Summand(-g.coefficient / own.scale, g.expression)
        if own.scale.min() < 0 < own.scale.max() or not term.function.separable:
            a = term.scaled(*a)
        found = dual_term(term, *a)
        self._include(term, a, found)
        numbers = map(np.asarray, (a.coefficient, own.scale, term.affine.offset))
        self.blocks.append(Block(columns, found, *numbers))

    def _eliminate_form(self, term: NamedTerm) -> None:
        """Stationarity is P(e + 2 · weight · z) = 0, which z = −e/(2 · weight) meets."""
        assert term.conjugate is not None
        columns, weight = term.affine.parts[0].columns, term.conjugate.weight
        (g,) = self._pulled(columns)
        (pull,) = (p for p in self._pulls if p.summand.expression is g.expression)
        k, e = -g.coefficient / (2 * weight), g.expression.args[1]
        if pull.rows is not None:
            e = gathered(e, pull.rows, len(columns), self.vocabulary)
        self.gains.append(Summand(-weight * k * k, term.conjugate.atom(shaped(e, (-1,)))))
        self.blocks.append(Block(columns, DualTerm(gradient=float(k) * e)))

    def _balance(self, columns: np.ndarray) -> None:
        """Σ Aᵀa + q = 0 on variables that no eliminated term holds."""
        if not columns.size:
            return
        columns = columns.reshape([n for n in columns.shape if n > 1])
        pulled, cost = self._pulled(columns), self._cost(columns)
        if not pulled and not cost:
            return
        k, e = factored(pulled) if pulled else (1.0, cp.Constant(0.0))
        found = DualTerm()
        found.require(e == total(cost, -1 / k), -1.0)
        self.constraints += found.constraints
        self.blocks.append(Block(columns, found, float(k)))

    def _cost(self, columns: np.ndarray) -> list[Summand]:
        k, arrays = self.vocabulary.split(self._linear[columns], "q g")
        return [Summand(k, times(1.0, None, arrays) if arrays else None)] if k else []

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


def _is_negative(coefficient: Any) -> bool:
    """Whether it prints with a minus sign."""
    return bool(coefficient / shared_factor(coefficient) < 0)
