"""Read a cvxpy problem as a Structure, keeping the way back beside the way forward."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import attributes_of
from convexml.expressions.nodes import UnknownExpressionError
from convexml.inputs.tables import dense
from convexml.linalg.operators import Design, places
from convexml.structure.affine import ONLY_WAY, Affine, SwellingError
from convexml.structure.core import Hints, Structure, Term
from convexml.structure.lowering import Lowering, LoweringSumReader
from convexml.structure.reader.constraints import add_attributes, add_constraint
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.objective import SumReader
from convexml.structure.reader.rewrites import drop_idle_rows, join_loops, merge_losses
from convexml.structure.reader.size import require_readable_size
from convexml.structure.reductions.base import Elimination
from convexml.structure.reductions.epigraphs import Epigraph, fold_epigraphs
from convexml.structure.reductions.patterns import Pattern
from convexml.structure.reductions.presolve import Presolved, presolve
from convexml.structure.reductions.slacks import fold
from convexml.structure.symbolic import Builder, Source, SymbolicTerm

_UNREAD = {"boolean", "integer", "complex", "imag", "hermitian"}


@dataclass(eq=False)
class CanonicalForm:
    """A problem's Structure, and the map between the two.

    Attributes:
        sign: 1 if the problem minimizes, and −1 if the Structure is the negative of its objective.
        variables, spans: the variables, and by id where each lies, flattened in C order, in the
            full vector that stacks them all.
        kept: the entries of that vector that are the Structure's z. `folds` give the others.
        symbolic: each of the Structure's terms in its factors, over the full vector.
        sources: where each constraint went.
        fixed: the multipliers, by row number, of the rows that were dropped.
        attribute_rows: for each variable, the numbers of the rows that state its attributes.
        lowering: the reader, if the problem needed new variables or cones. Those variables follow
            the problem's own, and are in `spans` too.
    """

    problem: cp.Problem
    structure: Structure
    sign: float
    variables: list[cp.Variable]
    spans: dict[int, slice]
    kept: np.ndarray
    folds: list[Elimination]
    symbolic: list[SymbolicTerm]
    sources: list[Source]
    fixed: np.ndarray
    attribute_rows: list[slice]
    lowering: Lowering | None = None

    @cached_property
    def presolved(self) -> Presolved:
        """The Structure as solvers get it."""
        return presolve(self.structure)

    @property
    def width(self) -> int:
        """The length of the full vector."""
        return len(self.kept) + sum(len(step.columns) for step in self.folds)

    @property
    def implied(self) -> list[Epigraph | Pattern]:
        """The folds without which there would be no Structure."""
        return [step for step in self.folds if isinstance(step, Epigraph | Pattern)]

    @property
    def stand_ins(self) -> list[tuple[Any, Any]]:
        """Each node that was lowered, with the variable that stands for it."""
        return self.lowering.stand_ins if self.lowering else []

    def unfolded(self) -> CanonicalForm:
        """The same rows and columns, with no slack or defined variable eliminated."""
        if len(self.folds) == len(self.implied):
            return self
        reader = Lowering if self.lowering else AffineReader
        return read_with(reader(self.variables), self.problem, eliminate=False)

    def full(self, z: np.ndarray) -> np.ndarray:
        """All the variables, with the best slacks for z."""
        full = np.zeros(self.width)
        full[self.kept] = z + 0.0  # which turns −0 into 0
        for step in reversed(self.folds):
            full = step.invert(full)
        return full

    @property
    def _every(self) -> list[cp.Variable]:
        return self.lowering.variables if self.lowering else self.variables

    def split(self, full: np.ndarray) -> dict[int, np.ndarray]:
        """The value of each variable, by id."""
        return {v.id: full[self.spans[v.id]].reshape(v.shape) for v in self._every}

    def stack(self, values: Mapping[int, Any]) -> np.ndarray:
        """The full vector of values given by id, with NaN for a variable that is not given.

        A variable that stands for a node takes that node's value, or ∞ if it has none.
        """
        known, done = dict(values), dict[int, Any]()
        for node, t in self.stand_ins:
            if t.id not in known and all(v.id in known for v in node.variables()):
                with np.errstate(all="ignore"):
                    value = np.asarray(dense(nodes.evaluate(node, known, done)), float)
                known[t.id] = np.where(np.isfinite(value), value, np.inf).reshape(t.shape)
        parts = [np.broadcast_to(known.get(v.id, np.nan), v.shape) for v in self._every]
        return np.concatenate([part.ravel() for part in parts], dtype=float)

    def point(self, values: Mapping[int, Any]) -> np.ndarray:
        """Values by id as a point of the presolved Structure. Unknown new variables are 0."""
        full = self.stack(values)
        new = slice(self.spans[self.variables[-1].id].stop, None)
        full[new] = np.nan_to_num(full[new], posinf=0.0)
        return self.presolved.apply(full[self.kept])

    def row_multipliers(self, multipliers: list[np.ndarray]) -> np.ndarray:
        """The multiplier of every row that was written, given one array for each term."""
        every = self.fixed.copy()
        for term, a in zip(self.symbolic, multipliers, strict=True):
            every[term.ids] = a
        for step in reversed(self.folds):
            step.invert_multipliers(every)
        return every

    def duals(self, multipliers: list[np.ndarray]) -> dict[int, Any]:
        """The multiplier of each constraint, by id and in cvxpy's convention."""
        every = self.row_multipliers(multipliers)
        return {source.constraint.id: source.multiplier(every) for source in self.sources}

    def hints(self, duals: Mapping[int, Any]) -> Hints:
        """Each term's multipliers, where those of the constraints, by id, give them all."""
        every = np.full(len(self.fixed), np.nan)
        for source in self.sources:
            dual = duals.get(source.constraint.id)
            if dual is not None and source.combine is None and len(source.ids) == 1:
                every[source.ids[0]] = np.ravel(dual)
        found = (every[term.ids] for term in self.symbolic)
        return [None if np.isnan(a).any() else a for a in found]


def read(problem: cp.Problem) -> CanonicalForm:
    """The Structure of a real DCP problem. Raises `UnknownExpressionError` if it has integers."""
    require_readable_size(problem)
    variables = problem.variables()
    for variable in variables:
        if type(variable) not in nodes.VARIABLES or attributes_of(variable).keys() & _UNREAD:
            raise UnknownExpressionError(variable)
    with suppress(UnknownExpressionError):
        return read_with(AffineReader(variables), problem)
    with suppress(SwellingError):
        return read_with(Lowering(variables), problem)
    with ONLY_WAY.set(True):
        return read_with(Lowering(variables, lifting=True), problem, eliminate=False)


def read_with(reader: AffineReader, problem: cp.Problem, eliminate: bool = True) -> CanonicalForm:
    """`read`, by a given reader of the problem's variables.

    The rows have the same numbers whether or not slack and defined variables are to `eliminate`.
    """
    lowering, variables = reader if isinstance(reader, Lowering) else None, list(reader.variables)
    builder = lowering.builder if lowering else Builder(reader.width)
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    # Infinite bounds make NaNs where they meet zeros; any that matter are refused at the end.
    with np.errstate(invalid="ignore", over="ignore"):
        attribute_rows = []
        for variable in variables:
            first = builder.rows
            add_attributes(reader, builder, variable)
            attribute_rows.append(slice(first, builder.rows))
        sums = LoweringSumReader(lowering, builder) if lowering else SumReader(reader, builder)
        sums.collect(problem.objective.expr, np.array([sign]))
        sources, implied = _add_constraints(reader, builder, problem.constraints)
        folds = [*(lowering.folds if lowering else ()), *implied]
        folds += fold(builder) if eliminate else ()
        fixed = np.zeros(builder.rows)
        drop_idle_rows(builder, fixed)
    remains = np.ones(builder.width, bool)
    for step in folds:
        remains[step.columns] = False
    kept = np.flatnonzero(remains)
    structure = _compiled(builder, kept)
    back = kept, folds, builder.terms, sources, fixed, attribute_rows, lowering
    return CanonicalForm(problem, structure, sign, variables, reader.spans, *back)


def _add_constraints(
    reader: AffineReader, builder: Builder, constraints: list[cp.Constraint]
) -> tuple[list[Source], list[Elimination]]:
    """Add the constraints and tidy the terms. Only then can an epigraph be told from the rest."""
    distinct = {constraint.id: constraint for constraint in constraints}
    sources: dict[int, Source] = {}
    unread: list[tuple[cp.Constraint, Exception]] = []
    for key, constraint in distinct.items():
        if isinstance(reader, Lowering):
            sources[key] = reader.add(constraint)
            continue
        try:
            sources[key] = add_constraint(reader, builder, constraint)
        except UnknownExpressionError as error:
            unread.append((constraint, error))
    join_loops(builder)
    merge_losses(builder)
    found = fold_epigraphs(reader, builder, unread) if unread else []
    if found:
        join_loops(builder)
        merge_losses(builder)
    sources |= {source.constraint.id: source for _, source in found}
    return [sources[key] for key in distinct], [step for step, _ in found]


def _compiled(builder: Builder, kept: np.ndarray) -> Structure:
    place, terms = places(kept, builder.width), []
    is_intercept = np.zeros(len(kept), bool)
    for symbolic in builder.terms:
        if (affine := symbolic.affine).swells:
            raise SwellingError
        if len(kept) < builder.width:
            parts = [replace(part, columns=place[part.columns]) for part in affine.parts]
            affine = Affine(parts, affine.offset)
        matrix = affine.matrix(len(kept))
        terms.append(Term(symbolic.function, matrix, affine.offset))
        if isinstance(matrix, Design) and matrix.intercept is not None:
            is_intercept[matrix.columns[matrix.intercept]] = True
    return Structure(terms, builder.linear[kept], builder.constant, np.flatnonzero(is_intercept))
