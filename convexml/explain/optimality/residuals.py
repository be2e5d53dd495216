"""How far the values and multipliers now in a problem are from meeting each KKT condition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import lsq_linear

from convexml.expressions import nodes
from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg import storage
from convexml.structure import Structure, Term
from convexml.structure.reader.constraints import add_attributes
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.objective import SumReader
from convexml.structure.reader.rewrites import drop_idle_rows, join_loops
from convexml.structure.symbolic import Builder

# A row this near a kink, relative to its size, is on it.
_ON_KINK = 1e-6


def _relative(error: Any, size: Any) -> float:
    return float(error / size) if size else float(error)


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.toarray() if sp.issparse(value) else value)


class Residuals:
    """The relative residuals of a solved problem."""

    def __init__(self, problem: cp.Problem, constraints: list[cp.Constraint]) -> None:
        self.problem, self.constraints = problem, constraints
        self._done: dict[int, Any] = {}
        self._objective = abs(float(np.sum(self._value(problem.objective.expr))))
        self._largest = max((np.abs(_array(v.value)).max() for v in problem.variables()), default=0)

    def _value(self, node: Any) -> np.ndarray:
        return _array(nodes.evaluate(node, None, self._done))

    def primal(self, constraint: cp.Constraint) -> float:
        """The worst violation, relative to the largest side or variable."""
        if type(constraint) in nodes.SIDES:
            excess, size = nodes.excess(constraint, {}, self._done)
        else:
            excess = constraint.violation()
            size = max(np.abs(self._value(arg)).max() for arg in constraint.args)
        return _relative(np.max(excess, initial=0.0), max(size, self._largest))

    def dual(self, constraint: cp.Constraint) -> float:
        """How far the multiplier is outside its cone, relative to its largest entry."""
        if type(constraint) not in (*nodes.SIDES, cp.PSD):
            size = max(np.abs(part.value).max() for part in constraint.dual_variables)
            return _relative(np.max(constraint.dual_residual), size)
        price = _array(constraint.dual_value)
        if isinstance(constraint, cp.PSD):
            price = np.linalg.eigvalsh(price)
        return _relative(np.max(-price, initial=0.0) + 0.0, np.abs(price).max())

    def slackness(self, constraint: cp.Constraint) -> float:
        """Σ |multiplier · slack|, relative to the objective or to what the sides are worth."""
        if type(constraint) in nodes.SIDES:
            excess, size = nodes.excess(constraint, {}, self._done)
            price = np.abs(_array(constraint.dual_value)).ravel()
            priced = price > 0
            slack = np.abs(np.broadcast_to(excess, constraint.shape)).ravel()[priced]
            worth = price.max() * max(size, self._largest)
            return _relative(price[priced] @ slack, max(self._objective, worth))
        pairs = zip(constraint.dual_variables, constraint.args, strict=True)
        parts = [np.ravel(price.value) * np.ravel(self._value(arg)) for price, arg in pairs]
        products = np.concatenate(parts)
        return _relative(abs(products.sum()), max(self._objective, np.abs(products).sum()))

    def stationarity(self) -> Mapping[int, float]:
        """By variable id, the least subgradient of L, relative to the size of its summands.

        It is empty if L has no Structure, since its subgradients are then not known.
        """
        variables = self.problem.variables()
        reader = AffineReader(variables)
        try:
            builder = self._lagrangian(reader)
        except UnknownExpressionError:
            return {}
        if any(term.affine.swells for term in builder.terms):
            return {}
        z = np.concatenate([_array(v.value).ravel() for v in variables], dtype=float)
        # Sizes come first, because linear terms cancel once they are added up.
        size = _sizes(_structure(builder, [t for t in builder.terms if t.function.linear]), z)
        drop_idle_rows(builder, np.zeros(builder.rows))
        structure = _structure(builder, builder.terms)
        size += _sizes(structure, z)
        size = np.maximum(size, 1e-6 * size.max()) if size.any() else size + 1
        relative = np.abs(_least_subgradient(structure, z, size)) / size
        return {key: float(relative[span].max()) for key, span in reader.spans.items()}

    def _lagrangian(self, reader: AffineReader) -> Builder:
        builder = Builder(reader.width)
        collect = SumReader(reader, builder).collect
        for variable in self.problem.variables():
            add_attributes(reader, builder, variable)
        sign = -1.0 if isinstance(self.problem.objective, cp.Maximize) else 1.0
        collect(self.problem.objective.expr, np.array([sign]))
        for constraint in self.constraints:
            if type(constraint) not in nodes.SIDES:
                raise UnknownExpressionError(constraint)
            price = _array(constraint.dual_value).reshape(constraint.shape)
            price = price if isinstance(constraint, nodes.EQUATIONS) else np.maximum(price, 0)
            for side, by in zip(constraint.args, nodes.SIDES[type(constraint)], strict=True):
                if not side.is_constant():
                    rows = np.broadcast_to(reader.grid(side.shape), constraint.shape).ravel()
                    collect(side, by * np.bincount(rows, price.ravel(), side.size))
        join_loops(builder)
        return builder


def _structure(builder: Builder, symbolic: list[Any]) -> Structure:
    terms = [Term(t.function, t.affine.matrix(builder.width), t.affine.offset) for t in symbolic]
    return Structure(terms, builder.linear.copy())


def _sizes(structure: Structure, z: np.ndarray) -> np.ndarray:
    """The size of the summands of the gradient. A square's counts what its residual cancels."""
    multipliers = []
    for term, r in zip(structure.terms, structure.residuals(z), strict=True):
        f, a = term.function, np.abs(term.function.gradient(r))
        if (pieces := f.pieces) is not None:
            ends = np.abs([pieces.lo, pieces.hi])
            a = (
                a + np.abs(term.offset) / pieces.m
                if f.smooth
                else np.nan_to_num(ends, posinf=0).max(0)
            )
        multipliers.append(a)
    return structure.pull_size(multipliers)


def _kinks(term: Term, r: np.ndarray, row_scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows whose subgradient is not unique, and a box around its choices."""
    f, slopes = term.function, term.function.slopes(term.height)
    near = f.pooled(np.abs(f.centred(r))) <= _ON_KINK * f.pooled(row_scale)
    rows = np.flatnonzero(near & (not f.smooth))
    return rows, slopes.lo[rows], slopes.hi[rows]


def _least_subgradient(structure: Structure, z: np.ndarray, size: np.ndarray) -> np.ndarray:
    terms, residuals = structure.terms, structure.residuals(z)
    multipliers = [a.copy() for a in structure.gradients(residuals)]
    kinks = list(map(_kinks, terms, residuals, structure.row_scales(z)))
    every, blocks = np.arange(structure.width), []
    for term, a, (rows, _, _) in zip(terms, multipliers, kinks, strict=True):
        a[rows] = 0
        if len(rows):
            blocks.append(sp.csr_array(term.matrix.take(rows).explicit(every)))
    if blocks:
        lo, hi = (np.concatenate([kink[end] for kink in kinks]) for end in (1, 2))
        A = sp.csr_array(sp.vstack(blocks) * (1 / size)).T
        best = _best_within(A, -structure.pull(multipliers) / size, lo, hi)
        shares = np.split(best, np.cumsum([len(kink[0]) for kink in kinks])[:-1])
        for a, (rows, _, _), share in zip(multipliers, kinks, shares, strict=True):
            a[rows] = share
    return structure.pull([t.function.clip(a) for t, a in zip(terms, multipliers, strict=True)])


def _best_within(A: Any, target: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """The x in a box that brings Ax nearest to the target."""
    if ((A != 0).sum(axis=1) <= 1).all():
        return np.clip(A.T @ target / np.maximum(A.power(2).sum(axis=0), 1e-300), lo, hi)
    if A.shape[0] * A.shape[1] <= 10**6:
        return lsq_linear(storage.to_dense(A), target, (lo, hi), "bvls", tol=1e-15).x
    return lsq_linear(A, target, (lo, hi), tol=1e-14, lsmr_tol=1e-14).x
