"""What an error is measured against: each row's and each column's own terms, and their rounding."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexml.structure import Design, Structure, Term
from convexml.structure.core import EPSILON, ROUNDING

COLUMN_ROUNDING = 64 * EPSILON
"""A sum of n terms is off by about √n·ε of their magnitudes, and BLAS adds up runs of n ≤ 64²."""

LEGIBLE = 1e-6 / ROUNDING
"""Past this multiple of a constant, rounding alone would excuse an error of 1e-6 in it."""

_NEARBY = 10
"""A variable's length is within one digit of the distance to the breakpoints around it."""

Rows = np.ndarray | slice
EVERY = slice(None)


class Scales:
    """The scales of a Structure at the point z, where the multipliers are about `hint`.

    None of them grows with an offset, an outlier, a far bound or an unrelated variable.
    """

    def __init__(
        self,
        structure: Structure,
        z: np.ndarray,
        residuals: list[np.ndarray],
        hint: list[np.ndarray],
    ) -> None:
        self.structure, self.z, self.residuals, self.hint = structure, z, residuals, hint

    @cached_property
    def _sample(self) -> list[tuple[Term, Rows]]:
        """Each term, or a few of its rows if a pass over all of them is worth avoiding."""
        return [
            (t, EVERY) if (r := _few(t)) is None else (t.take(r), r) for t in self.structure.terms
        ]

    @cached_property
    def lengths(self) -> np.ndarray:
        """For each variable, the size of a move that matters.

        That is the size of z, unless breakpoints lie much closer, as they do around a timestamp.
        Their distances are averaged with weights 1/distance², so that far rows do not count.
        """
        first, second = np.zeros((2, self.structure.width))
        for (term, rows), r, a in zip(self._sample, self.residuals, self.hint, strict=True):
            if term.offset.any() or term.function.asymptotic:
                distance = self._distances(term, r[rows], a[rows])
                first += term.matrix.column_sizes(1 / distance)
                second += term.matrix.column_squares(distance**-2)
        nearby = np.divide(first, second, out=np.full(len(first), np.inf), where=second > 0)
        return np.minimum(self.structure.shares(self.z), _NEARBY * nearby)

    def _distances(self, term: Term, r: np.ndarray, a: np.ndarray) -> np.ndarray:
        """How far each row is from its breakpoint, or else how far the rows like it are."""
        function, offset = term.function, np.abs(term.offset)
        if function.asymptotic:
            return np.ones(len(r))
        own = term.matrix.row_sizes(np.abs(self.z)) + offset
        distance = function.pooled(np.abs(r))
        if term.unexplained > ROUNDING * own.max():
            return np.maximum(distance, term.unexplained)
        # An inactive row's multiplier is its gradient, which leaves a gap of second order.
        inactive = distance > term.blur(self.z, own)
        if not function.smooth:
            inactive &= function.gap(r, a, 0 * r) <= 1e-3 * function.pooled(np.abs(a * r))
        # The lower quartile is near neither a chance coincidence nor the far bounds.
        shares = np.sort(distance[inactive] / own[inactive])
        usual = own * shares[len(shares) // 4] if len(shares) else own
        distance = np.where(inactive, np.maximum(distance, usual), np.minimum(offset, usual))
        # A row with no constant says nothing of scale: it is the same for z and for 1000z.
        return np.where((offset > 0) & (distance > 0), distance, np.inf)

    def rows(self, term: Term) -> np.ndarray:
        """How far each row moves when each variable moves by its length."""
        return term.function.pooled(term.matrix.row_norms(self.lengths))

    def legible(self, power: int = 1) -> float:
        """The share that is excused of a rounding error which grows as this power of z.

        That is all of it, unless z has run away from the size that the problem's data call for.
        """
        structure = self.structure
        size = float((np.abs(self.z) * structure.scales).max())
        limit = LEGIBLE ** (1 / power)
        if size <= limit * structure.largest_size:
            return 1.0
        wanted = max(structure.largest_size, self._size_of_costs)
        return min(1.0, limit * wanted / size) ** power if wanted else 1.0

    @cached_property
    def _size_of_costs(self) -> float:
        """The largest of scales ∘ z to which a linear cost alone would drive a curved variable."""
        structure, curvature = self.structure, np.zeros(self.structure.width)
        for term in structure.terms:
            if term.function.quadratic and term.function.smooth:
                length, zeros = term.matrix.row_sizes(1 / structure.scales), np.zeros(term.height)
                curvature += term.matrix.column_sizes(
                    term.function.slope_range(zeros, zeros, length)
                )
        return float((np.abs(structure.linear) / np.where(curvature, curvature, np.inf)).max())

    def rounding(self, term: Term, vanishing: bool = False) -> np.ndarray:
        """The rounding error in each row.

        A variable that is zero at the optimum still carries the rounding of the rows that define
        it. `vanishing` allows for that, by taking no variable as smaller than its length.
        """
        size = np.maximum(np.abs(self.z), self.lengths) if vanishing else np.abs(self.z)
        size = self.legible() * size
        return term.blur(size, term.matrix.row_sizes(size) + np.abs(term.offset))

    def columns(self, a: list[np.ndarray], *, ranges: bool, sampled: bool) -> np.ndarray:
        """|A|ᵀ|a| + |q|: what is added up in each column of the optimality conditions.

        Multipliers that vanish at the optimum give no scale, so `ranges` adds how far each varies
        over its row's length. If `sampled`, large terms give only a few rows, for a lower bound.
        """
        structure = self.structure
        objective, constraints = np.abs(structure.linear), np.zeros(structure.width)
        parts = self._sample if sampled else [(term, EVERY) for term in structure.terms]
        for (term, rows), r, some in zip(parts, self.residuals, a, strict=True):
            function, some = term.function, some[rows]
            force = np.abs(function.force(some))
            if ranges:
                length = self.rows(term) if function.smooth else force
                force += self.legible() * function.slope_range(r[rows], some, length)
            total = constraints if function.constraint else objective
            total += term.matrix.column_sizes(force)
            if not sampled and isinstance(term.matrix, Design):
                total += np.sqrt(term.matrix.removed_squares(force**2))
        if not (constraints.any() and objective.any()):
            return objective + constraints
        unit = structure.scales
        forces = objective / unit
        if ranges:
            # Where only constraints act, their multipliers carry the rounding of all the others.
            largest = max(forces.max(), (constraints / unit).max())
            constraints += (
                (objective == 0) * unit * min(largest, LEGIBLE * forces[forces > 0].min())
            )
        # Multipliers that cancel each other must not bury the objective in their rounding.
        return objective + np.minimum(constraints, LEGIBLE * forces.max() * unit)


def _few(term: Term) -> np.ndarray | None:
    matrix = term.matrix
    if not (term.function.separable and isinstance(matrix, Design)) or matrix.is_sparse:
        return None
    large = matrix.entries > 2e5 and matrix.copies == term.function.block
    return matrix.few_rows if large else None
