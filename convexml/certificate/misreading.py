"""Hold a Structure to cvxpy's own values, since a misread problem would be certified too."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate.bound import Bracket
from convexml.errors import SolveError
from convexml.expressions import nodes
from convexml.expressions.leaves import Gram
from convexml.inputs.tables import dense
from convexml.linalg.operators import Selection, spaced
from convexml.structure import CanonicalForm, Structure, Term
from convexml.structure.core import ROUNDING

_AGREEMENT = 1e-6
"""cvxpy evaluates as written, and (x + t) − t loses digits that the Structure keeps. Ten may go."""

_MOST_MOVED = 32
"""A probe moves about this many entries of z, so that products need only be updated."""


class MisreadError(SolveError):
    """The Structure is not the problem that cvxpy holds, so nothing proved of it counts."""


def _misread(part: str) -> MisreadError:
    return MisreadError(
        f"convexml's reading of {part} disagrees with cvxpy's own values, so no answer can be "
        "certified. This is a fault in convexml; problem.solve() uses cvxpy alone."
    )


class ReadingCheck:
    """Compares one problem with its Structure. Each check raises `MisreadError`."""

    def __init__(self, canonical: CanonicalForm) -> None:
        self.canonical, self.problem = canonical, canonical.problem
        self.presolved = canonical.presolved

    @cached_property
    def _domains(self) -> list[tuple[list[cp.Constraint], slice]]:
        """cvxpy's own statement of each variable's attributes, and the rows that they became."""
        pairs = zip(self.canonical.variables, self.canonical.attribute_rows, strict=True)
        return [(variable.domain, rows) for variable, rows in pairs]

    @cached_property
    def _read_as(self) -> list[tuple[Any, Any]]:
        return self.canonical.lowering.read_as if self.canonical.lowering else []

    @cached_property
    def _replacements(self) -> dict[int, Any]:
        return {id(old): new for old, new in self._read_as}

    def _as_read(self, part: Any) -> Any:
        """What the reader put in the place of a node or a constraint."""
        while id(part) in self._replacements:
            part = self._replacements[id(part)]
        return part

    def at(
        self, z: np.ndarray, bracket: Bracket, values: Mapping[int, Any], duals: Mapping[int, Any]
    ) -> float:
        """cvxpy's value at z, which is also `values`. If z is certified, all must agree there."""
        done: dict[int, Any] = {}
        value = self._value(values, done)
        if (certificate := bracket.certificate).ok:
            # Rounding may leave a row just outside a domain, where cvxpy has no value.
            value = value if np.isfinite(value) else self.canonical.sign * bracket.value
            # A variable that stands for an atom may exceed it by as much as the gap.
            slack = bool(self._read_as) * 2 * (certificate.tol * bracket.size + bracket.rounding)
            self._objective(z, bracket.value, bracket.size + slack / _AGREEMENT, values, value)
            self._conditions(z, values, duals, done, bracket.rounding + bracket.excused)
        return value

    def _value(self, values: Mapping[int, Any], done: dict[int, Any]) -> float:
        matvec = self.presolved.structure.data_matvec
        return np.asarray(nodes.evaluate(self.problem.objective.expr, values, done, matvec)).item()

    def _excess(
        self, constraint: cp.Constraint, values: Mapping[int, Any], done: dict[int, Any]
    ) -> tuple[np.ndarray, float]:
        return nodes.excess(constraint, values, done, self.presolved.structure.data_matvec)

    def _conditions(
        self,
        z: np.ndarray,
        values: Mapping[int, Any],
        duals: Mapping[int, Any],
        done: dict[int, Any],
        rounding: float,
    ) -> None:
        """The conditions that show folded rows too: feasibility, signs and complementarity."""
        stated = [source.constraint for source in self.canonical.sources]
        for constraint in stated + [c for domain, _ in self._domains for c in domain]:
            if type(constraint) not in nodes.SIDES:
                continue
            excess, size = self._excess(constraint, values, done)
            multiplier = np.asarray(duals.get(constraint.id, 0.0))
            if self.canonical.lowering:
                excess = np.where(np.isfinite(excess), excess, -np.inf * (multiplier == 0))
                excess = np.nan_to_num(excess, neginf=-np.inf)
            if isinstance(constraint, nodes.EQUATIONS):
                multiplier = np.abs(multiplier)
            # Only what is large beside the constraint's own sides is worth a pass over the data.
            error = np.where(multiplier > 0, np.abs(excess), excess).max(initial=0.0)
            broken = not error <= _AGREEMENT * size and not self._is_slight(
                z, excess, multiplier, rounding
            )
            if (multiplier < 0).any() or (broken and not error <= _rounding([constraint], values)):
                raise _misread("a constraint")

    def _is_slight(
        self, z: np.ndarray, excess: np.ndarray, multiplier: np.ndarray, rounding: float
    ) -> bool:
        """Whether a violation is small beside the rows, and Σ a·slack beside the objective."""
        structure = self.presolved.structure
        largest = max((self._sizes(term, z).max() for term in structure.terms), default=0.0)
        slack = np.where(multiplier > 0, np.maximum(-excess - ROUNDING * largest, 0), 0)
        product = np.sum(np.where(slack > 0, multiplier, 0) * slack)
        size = structure.measure(z, structure.residuals(z))[1] + np.abs(structure.linear * z).sum()
        allowed = 1e3 * (_AGREEMENT * size + rounding)
        return bool(excess.max() <= _AGREEMENT * largest and product <= allowed)

    def _objective(
        self, z: np.ndarray, ours: float, size: float, values: Mapping[int, Any], theirs: float
    ) -> None:
        """Our value at z against cvxpy's at the same point."""
        apart = abs(self.canonical.sign * theirs - ours) - _AGREEMENT * size
        doubtful = apart > 0 and apart > self._noise(z, ours) and np.isfinite(ours + theirs)
        if doubtful and apart > _rounding([self.problem.objective], values):
            raise _misread("the objective")

    def _noise(self, z: np.ndarray, value: float) -> float:
        """How far the objective moves if each row loses two digits more than our own rounding."""
        structure = self.presolved.structure
        sizes = np.abs(self.canonical.structure.linear) @ np.abs(self.presolved.invert(z))
        total = 100 * ROUNDING * float(sizes + abs(value) + abs(structure.constant))
        for term, r in zip(structure.terms, structure.residuals(z), strict=True):
            function, roundoff = term.function, 100 * ROUNDING * self._sizes(term, z)
            a = function.gradient(r)
            total += function.gradient_size(a) @ (roundoff + 100 * ROUNDING * np.abs(r))
            total += sum(function.gap(r + side * roundoff, a, 0 * r).sum() for side in (1, -1))
        return total

    def _sizes(self, term: Term, z: np.ndarray) -> np.ndarray:
        """The size of each row's terms, as the user wrote them."""
        row_scale = term.row_scale(self.presolved.structure.shares(z))
        return term.roundoff(z, row_scale) / ROUNDING

    def away_from(self, z: np.ndarray, multipliers: list[np.ndarray] | None = None) -> None:
        """The objective and each row's violation, at a point where no term is likely to vanish."""
        structure, canonical = self.presolved.structure, self.canonical
        step = self._step(z, multipliers)
        for term in structure.terms:
            # An exponential that grew by much would overflow, or hide every other term.
            if term.function.asymptotic and np.isinf(term.function.slopes(term.height).hi).any():
                step /= max(1.0, np.abs(term.matrix.matvec(step)).max())
        for _ in range(8):
            if _within_domains(structure, z + step):
                break
            step /= 8
        outer = self.presolved.invert(z + step)
        z, done = self.presolved.apply(outer), {}  # type: ignore[var-annotated]
        residuals, values = structure.residuals(z), canonical.split(canonical.full(outer))
        # Linear nodes come first, since the stand-ins of the atoms may hold them.
        lowered = [node for node, _ in self._read_as[::-1] if isinstance(node, cp.Expression)]
        for node in sorted(lowered, key=lambda node: not node.is_affine()):
            done[id(node)] = nodes.evaluate(self._as_read(node), values, done)
        if _within_domains(structure, z):
            self._objective(z, *structure.measure(z, residuals), values, self._value(values, done))
        if canonical.lowering:
            self._cones(residuals, values, done)
        if not (canonical.sources or any(domain or rows.stop for domain, rows in self._domains)):
            return
        # A row that was folded into others, or that is part of a ball, has no violation of its own.
        ours, equal = np.zeros(len(canonical.fixed)), np.full(len(canonical.fixed), np.nan)
        for term, symbolic, r in zip(structure.terms, canonical.symbolic, residuals, strict=True):
            if term.function.constraint and (f := term.function.pieces) is not None:
                ours[symbolic.ids] = np.maximum(r * (f.hi == np.inf), -r * (f.lo == -np.inf))
                equal[symbolic.ids] = term.function.equality
            else:
                ours[symbolic.ids] = np.nan
        for fold in canonical.folds:
            ours[fold.ids] = equal[fold.ids] = np.nan
        for source in canonical.sources:
            if source.combine is None and not np.isnan(mine := ours[source.ids].max(axis=0)).all():
                constraint = source.constraint
                # A probe on one side of an equation would not tell it from an inequality.
                if (equal[source.ids] == (not isinstance(constraint, nodes.EQUATIONS))).any():
                    raise _misread("a constraint")
                excess, size = self._excess(self._as_read(constraint), values, done)
                apart = np.abs(mine - np.maximum(excess, 0).ravel())
                self._require_small(apart - _AGREEMENT * size, z, [constraint], values)
        for domain, rows in self._domains:
            if (domain or rows.stop > rows.start) and not np.isnan(mine := ours[rows].sum()):
                found = [self._excess(constraint, values, done)[0] for constraint in domain]
                apart = np.abs(mine - sum(np.maximum(excess, 0).sum() for excess in found))
                self._require_small(apart - _AGREEMENT * mine, z, domain, values)

    def _cones(self, residuals: list[Any], values: Mapping[int, Any], done: dict[int, Any]) -> None:
        """For any multipliers of a cone constraint, aᵀr is minus ⟨dual values, arguments⟩."""
        canonical = self.canonical
        stated = {id(source.constraint): source for source in canonical.sources}
        a, r = np.sin(np.arange(1.0, len(canonical.fixed) + 1) ** 2), 0 * canonical.fixed + np.nan
        for term, residual in zip(canonical.symbolic, residuals, strict=True):
            r[term.ids] = residual if term.function.conic else np.nan
        for source in (s for s in stated.values() if type(s.constraint) not in nodes.SIDES):
            duals, args = source.multiplier(a), self._as_read(source.constraint).args
            sides = [dense(nodes.evaluate(arg, values, done)) for arg in args]
            theirs = np.concatenate([np.ravel(side) for side in sides])
            theirs *= np.concatenate([np.ravel(d) for d in (duals if len(args) > 1 else [duals])])
            apart = abs(theirs.sum() + np.sum(a[source.ids] * r[source.ids]))
            if apart > _AGREEMENT * np.abs(theirs).sum() and apart > theirs.size * _rounding(
                [source.constraint], values
            ):
                raise _misread("a cone")

    def _require_small(
        self, apart: Any, z: np.ndarray, stated: list[cp.Constraint], values: Mapping[int, Any]
    ) -> None:
        """Raise if two violations are further `apart` than our rounding and cvxpy's explain."""
        if (worst := np.nanmax(apart, initial=0.0)) > 0:
            sizes = (self._sizes(term, z).max() for term in self.presolved.structure.terms)
            if worst > 100 * ROUNDING * max(sizes, default=0) and worst > _rounding(stated, values):
                raise _misread("a constraint")

    def _step(self, z: np.ndarray, multipliers: list[np.ndarray] | None) -> np.ndarray:
        """A move of a tenth of z's size: out through the bounds that bind, else away from zero."""
        structure, unit = self.presolved.structure, self.presolved.structure.scales
        step, moved = np.zeros(len(z)), spaced(len(z), _MOST_MOVED)
        step[moved] = np.sin((moved + 1.0) ** 2)
        step = np.where(z, np.copysign(step, z), step)
        for term, a in zip(structure.terms, multipliers or (), strict=False):
            if term.function.constraint and isinstance(term.matrix, Selection):
                step = np.where(outward := term.matrix.rmatvec(a), np.copysign(step, outward), step)
        return 0.1 * step * (np.abs(z * unit).max() or structure.natural_size) / unit


def _rounding(parts: list[Any], values: Mapping[int, Any]) -> float:
    """The most that cvxpy's own values of objectives or constraints can be off by."""
    return ROUNDING * sum(term_sizes(arg, values).max() for part in parts for arg in part.args)


def term_sizes(
    expression: cp.Expression, values: Mapping[int, Any], most: float | None = None
) -> np.ndarray:
    """The size of each entry's terms before they cancel, which its rounding error follows.

    At every node, the terms count for no more than `most` times the value that they leave.
    """
    done: dict[int, Any] = {}

    def value_of(node: Any) -> np.ndarray:
        return dense(node.value if type(node) is Gram else nodes.evaluate(node, values, done))

    def size(node: Any, below: list[np.ndarray]) -> np.ndarray:
        found = np.abs(value_of(node))
        if below and node.is_atom_affine():
            if type(node) is nodes.Divide:
                below = [below[0], np.abs(value_of(node.args[1]))]
            found = np.maximum(found, np.abs(dense(node.numeric(below))))
        elif below and type(node) is nodes.QuadForm:
            found = np.asarray(node.numeric(below))
        elif below:
            # A function passes on what the rounding of its arguments does to it.
            pairs = zip(node.args, below, strict=True)
            moved = [value_of(a) + (not a.is_constant()) * ROUNDING * s for a, s in pairs]
            change = np.abs(dense(node.numeric(moved)) - value_of(node))
            found = found + np.nan_to_num(change) / ROUNDING
        if most is not None:
            found = np.minimum(found, most * np.abs(value_of(node)))
        return np.where(np.isfinite(found), found, 0.0)

    def children(node: Any) -> list[Any]:
        return [] if node.is_constant() or not isinstance(node, cp.atoms.atom.Atom) else node.args

    return nodes.bottom_up(expression, children, size, {})


def _within_domains(structure: Structure, z: np.ndarray) -> bool:
    terms = [term for term in structure.terms if term.function.has_domain]
    return all(np.isfinite(t.function.value_and_gradient(t.residual(z))[0]) for t in terms)
