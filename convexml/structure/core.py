"""The Structure: minimize Σₖ fₖ(Aₖz + cₖ) + qᵀz + constant."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convexml.functions import Function
from convexml.linalg import storage
from convexml.linalg.operators import Design, Matrix, Selection, spaced
from convexml.linalg.storage import EPSILON

ROUNDING = 8 * EPSILON
"""The error of a row against its own terms: ½ε from each of A, c, z and the product, and about as
much again from the sum, both in solving for z and in checking it."""

TRACE = 2**12 * EPSILON
"""What is left of 1 − 1 after thousands of operations, in data that meant zero."""

_PIECE = 2**19

Hints = Sequence[np.ndarray | None]
"""Multipliers by term, with None where they are left to be filled in."""


@dataclass(eq=False)
class Term:
    """f(Az + c), with `function` f, `matrix` A and `offset` c.

    Attributes:
        removed: how much centring took from c, to which its rounding is still relative.
        unexplained: of squares that were reduced, the least ‖r‖, which then lies in one row.
    """

    function: Function
    matrix: Matrix
    offset: np.ndarray
    removed: float = 0.0
    unexplained: float = 0.0

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.offset)

    def residual(self, z: np.ndarray) -> np.ndarray:
        """r = Az + c."""
        r = self.matrix.matvec(z)
        r += self.offset
        return r

    def take(self, rows: np.ndarray | slice) -> Term:
        """The term of some rows of a separable function."""
        parts = self.function.take(rows), self.matrix.take(rows), self.offset[rows]
        return Term(*parts, self.removed, self.unexplained)

    def sample(self, count: int) -> np.ndarray | None:
        """About `count` blocks of rows to stand for all, or None if that would save little."""
        block = self.function.block
        if not (self.function.separable and isinstance(self.matrix, Design)):
            return None
        return spaced(self.height, count, block) if self.height > 3 * count * block else None

    def pieces(self) -> list[Term]:
        """The term in runs of rows that fit in the cache, with no copy of dense data."""
        matrix = self.matrix
        if not (self.function.separable and isinstance(matrix, Design) and matrix.is_large):
            return [self]
        step = max(_PIECE // len(matrix.columns) // matrix.copies, 512) * self.function.block
        if matrix.is_sparse or step % matrix.copies:
            return [self]
        return [self.take(slice(start, start + step)) for start in range(0, self.height, step)]

    def row_norms(self, unit: np.ndarray) -> np.ndarray:
        """The norm of each row of A diag(unit). For a large loss, their typical value will do."""
        matrix = self.matrix
        if isinstance(matrix, Design) and matrix.entries > 2e5 and not self.function.constraint:
            typical = np.linalg.norm(matrix.norms * unit) / np.linalg.norm(matrix.scale)
            return typical * np.abs(matrix.scale)
        return matrix.row_norms(unit)

    def row_scale(self, unit: np.ndarray) -> np.ndarray:
        """How large each row of r is when each variable is about its `unit`."""
        return self.row_norms(unit) + np.abs(self.offset)

    def roundoff(self, z: np.ndarray, row_scale: np.ndarray) -> np.ndarray:
        """The rounding error in each row of r, as the user's own data would give it."""
        matrix, size = self.matrix, row_scale + self.removed
        if isinstance(matrix, Design) and matrix.removed is not None:
            size += np.abs(matrix.scale) * np.max(matrix.removed @ np.abs(z[matrix.columns]))
        return ROUNDING * size


@dataclass(eq=False)
class Structure:
    """minimize Σ terms + linearᵀz + constant, over one vector z that stacks the variables.

    `intercepts` are the entries of z that the problem adds to every row of a product with data.
    """

    terms: list[Term]
    linear: np.ndarray
    constant: float = 0.0
    intercepts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def width(self) -> int:
        """The length of z."""
        return len(self.linear)

    def with_terms(self, terms: list[Term]) -> Structure:
        """The same linear part with other terms."""
        return replace(self, terms=terms)

    def data_matvec(self, data: storage.Storage, v: np.ndarray) -> np.ndarray:
        """data @ v, which a term that holds this very array may have computed already."""
        for term in self.terms:
            if isinstance(term.matrix, Design) and term.matrix.blocks[0] is data:
                return term.matrix.first_matvec(v)
        return storage.matvec(data, v)

    def residuals(self, z: np.ndarray) -> list[np.ndarray]:
        """Each term's r."""
        return [term.residual(z) for term in self.terms]

    def measure(self, z: np.ndarray, residuals: list[np.ndarray]) -> tuple[float, float]:
        """The objective, and the size to which its errors are relative.

        The size is the objective's own, unless a constant inflates that or its terms cancel.
        """
        return self.total(
            z, [t.function.value(r) for t, r in zip(self.terms, residuals, strict=True)]
        )

    def total(self, z: np.ndarray, values: list[float]) -> tuple[float, float]:
        """`measure`, given the values of the terms."""
        parts = [*values, float(self.linear @ z)]
        value, total = sum(parts) + self.constant, sum(map(abs, parts))
        return value, min(total, max(abs(value), 1e-3 * total))

    def value(self, z: np.ndarray) -> float:
        """The objective, without regard to the constraints."""
        return self.measure(z, self.residuals(z))[0]

    def gradients(self, residuals: list[np.ndarray]) -> list[np.ndarray]:
        """A multiplier for each term that is optimal for its r."""
        return [term.function.gradient(r) for term, r in zip(self.terms, residuals, strict=True)]

    def completed(self, multipliers: Hints | None, residuals: list[np.ndarray]) -> list[np.ndarray]:
        """The multipliers, with a gradient for each term that has none."""
        rows = zip(self.terms, multipliers or [None] * len(residuals), residuals, strict=True)
        return [term.function.gradient(r) if a is None else a for term, a, r in rows]

    def pull(self, multipliers: list[np.ndarray], only: Iterable[int] | None = None) -> np.ndarray:
        """Σ Aᵀa + q, which is zero at the optimum. `only` picks terms by position."""
        # Added up apart, or large multipliers that cancel would round the objective away.
        totals = [self.linear.copy(), np.zeros(self.width)]
        for k in range(len(self.terms)) if only is None else only:
            function, matrix = self.terms[k].function, self.terms[k].matrix
            totals[function.constraint] += matrix.rmatvec(function.as_gradient(multipliers[k]))
        return totals[0] + totals[1]

    def pull_size(self, multipliers: list[np.ndarray]) -> np.ndarray:
        """The size of what `pull` adds up, in each column."""
        total = np.abs(self.linear)
        for term, a in zip(self.terms, multipliers, strict=True):
            matrix, size = term.matrix, term.function.gradient_size(a)
            if isinstance(matrix, Design) and term.height > 1:
                total += matrix.norms * np.sqrt(size @ size)
            else:
                total += np.sqrt(matrix.column_squares(size**2))
        return total

    @cached_property
    def _by_height(self) -> list[Term]:
        """The terms, those most likely to be the data first."""
        return sorted(self.terms, key=lambda t: (not isinstance(t.matrix, Design), -t.height))

    @cached_property
    def scales(self) -> np.ndarray:
        """The typical entry of each column of the data, or else of a form's root, or else 1."""
        scales = np.zeros(self.width)
        for term in self._by_height:
            if isinstance(term.matrix, Design) and not scales.all():
                scales += (scales == 0) * term.matrix.norms / np.sqrt(term.height)
        for term in self.terms:
            if not scales.all() and (roots := term.function.diagonal_roots()) is not None:
                scales += (scales == 0) * term.matrix.column_sizes(roots)
        return np.where(scales > 0, scales, 1.0)

    @cached_property
    def _suggested_sizes(self) -> list[tuple[Term, float]]:
        """For each term with an offset, the size of scales ∘ z at which z would matter to it."""
        found = []
        for term in self._by_height:
            offset = np.abs(term.offset)
            if offset.any():
                norms = term.row_norms(1 / self.scales)
                ratios = np.sort(
                    (offset / np.where(norms > 0, norms, np.inf))[:: 1 + len(norms) // 999]
                )
                if ratios[-1] > 0:
                    found.append(
                        (term, float(ratios[(len(ratios) - 1 + np.sum(ratios == 0)) // 2]))
                    )
            elif term.function.asymptotic:
                found.append((term, 1.0))
        return found

    @cached_property
    def natural_size(self) -> float:
        """The size of scales ∘ z that the data suggests."""
        return next((size for _, size in self._suggested_sizes), 1.0)

    @property
    def least_size(self) -> float:
        """The least size of scales ∘ z that any term suggests, and at most 1."""
        return min([1.0, *(size for _, size in self._suggested_sizes)])

    @property
    def is_network_like(self) -> bool:
        """Whether it is shaped as networks and schedules are, whose optima are often degenerate.

        It then has many variables in sparse constraints, and not a square of its own for each.
        """
        squares = (t.matrix for t in self.terms if t.function.quadratic and t.function.smooth)
        if self.width <= 300 or any(type(A) is Selection and A.height >= A.width for A in squares):
            return False
        rows = (t.matrix for t in self.terms if t.function.constraint and t.height > 10)
        sparse = (A for A in rows if isinstance(A, Design) and A.is_sparse)
        return any(A.entries < 0.05 * A.height * A.width for A in sparse)

    @property
    def has_large_cones(self) -> bool:
        """Whether it has cones, and so many variables that each dense factor is a long wait."""
        return self.width > 300 and any(term.function.conic for term in self.terms)

    def is_near_origin(self, z: np.ndarray) -> bool:
        """Whether z is tiny beside the least size that any term suggests, and not zero."""
        return bool(z.any() and (np.abs(z) * self.scales <= 1e-3 * self.least_size).all())

    def shares(self, z: np.ndarray) -> np.ndarray:
        """The size at which each variable would add as much to the fit as any now does."""
        # Near z = 0 the objective sets the scale. A constraint must not, or a far bound would
        # make every violation look small.
        sizes = (size for term, size in self._suggested_sizes if not term.function.constraint)
        least = 1e-3 * min(sizes, default=0.0)
        return (max((np.abs(z) * self.scales).max(), least) or self.least_size) / self.scales

    def units(self, z: np.ndarray) -> np.ndarray:
        """How large each variable may be called small against, at the point z.

        That is the smaller of its share of the fit and the largest variable in the user's units.
        An intercept is in other units than the coefficients, so it is no measure for them.
        """
        shares, sizes = self.shares(z), np.abs(z)
        sizes[self.intercepts] = 0
        units = np.minimum(shares, max(sizes.max(), shares.min()))
        at = self.intercepts
        units[at] = np.minimum(shares[at], max(np.abs(z).max(), shares.min()))
        return units

    def row_scales(self, z: np.ndarray) -> list[np.ndarray]:
        """How large each row of each term is, at the point z."""
        unit = self.units(z)
        return [term.row_scale(unit) for term in self.terms]
