"""Take the units and offsets out of an integer program, since solvers' tolerances are absolute."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from convexml.integers.program import ROUNDING, Program, Rows
from convexml.linalg.accurate import accurate_dots
from convexml.solvers.cone_program import ConeProgram

ACCURACY = 1e-9
"""The tolerance that the solvers are given, on numbers near 1."""

LARGE = 1e6
"""Beyond this, a number's rounding error exceeds a tenth of `ACCURACY`."""

NEAR = 1e3
"""A distance, in natural units, whose square is not yet `LARGE`."""

NEGLIGIBLE = 1e3 * ROUNDING
"""A term this far below its neighbours has no more than three digits left in their sum."""


def natural_units(program: Program, centre: np.ndarray) -> np.ndarray:
    """For each column, the least step that matters in one of its rows. An integer's is 1."""
    cone, known = program.cone, np.where(program.integer, 1.0, np.inf)
    unit = spread(program, known, np.abs(cone.b))
    if centre.any():
        sides = np.abs(cone.b - cone.A @ centre)
        sides *= sides > NEGLIGIBLE * (abs(cone.A) @ np.abs(centre))
        unit = np.minimum(unit, spread(program, known, sides))
    # A column of which no row tells is made to cost what the others do.
    costs = np.where(np.isfinite(unit), unit, 0.0)
    costs = np.maximum(np.abs(cone.c) * costs, cone.P.diagonal() * costs**2)
    typical = float(np.median(costs[costs > 0])) if costs.any() else 1.0
    unit = np.where(np.isfinite(unit), unit, steps_costing(cone, typical))
    return np.where(np.isfinite(unit), unit, 1.0)


def steps_costing(cone: ConeProgram, cost: float) -> np.ndarray:
    """For each column, the step that changes the objective by about this much."""
    return np.minimum(cost / np.abs(cone.c), np.sqrt(cost / np.abs(cone.P.diagonal())))


def spread(program: Program, unit: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Carry the finite units to other columns, through the rows whose constants are `sides`.

    A row's size is the lower median of its known terms. A column takes the least step that its
    rows suggest, because big-Ms, far bounds and offsets all err upwards.
    """
    rows, count = Rows(abs(program.cone.A), sides), len(sides)
    i, j, a = rows.row, rows.column, rows.A.data
    changes = 2 * np.isfinite(unit)
    while True:
        size = _lower_medians(np.r_[a * unit[j], sides], np.r_[i, :count], count)
        step = np.full(len(unit), np.inf)
        np.minimum.at(step, j, size[i] / a)
        # A column may first hear only of a big-M. More than one correction could go on for ever.
        better = (step < unit / NEAR) & (changes < 2)
        if not better.any():
            return unit
        unit, changes = np.where(better, step, unit), changes + better


def _lower_medians(terms: np.ndarray, row: np.ndarray, count: int) -> np.ndarray:
    """For each row, the lower median of its terms that are finite and not negligible, or else ∞."""
    terms, largest = np.where(np.isfinite(terms), terms, 0), np.zeros(count)
    np.maximum.at(largest, row, terms)
    kept = terms > NEGLIGIBLE * largest[row]
    terms, row = terms[kept], row[kept]
    sizes = np.bincount(row, minlength=count)
    ordered = np.r_[terms[np.lexsort((terms, row))], np.inf]
    return ordered[np.where(sizes > 0, np.cumsum(sizes) - sizes + (sizes - 1) // 2, -1)]


def _shifted(cone: ConeProgram, centre: np.ndarray) -> np.ndarray:
    """b − A·centre, less what is only the rounding of a cancellation. Inequalities keep any slack.

    A term far below its neighbours may have a cost far above theirs, so none of it is lost.
    """
    rows, count = Rows(cone.A, cone.b), len(cone.b)
    a, x = np.r_[cone.b, -cone.A.data], np.r_[np.ones(count), centre[rows.column]]
    row = np.r_[:count, rows.row]
    rounding = ROUNDING * np.bincount(row, np.abs(a * x), count)
    faint = np.abs(a * x) <= rounding[row]
    main = accurate_dots(a * ~faint, x, row, count)
    kept = (np.abs(main) > rounding) | (cone.cones.inequalities & (main > 0))
    return main * kept + np.bincount(row, a * x * faint, count)


def _value(program: Program, x: np.ndarray) -> float:
    """The objective, whose large terms may cancel."""
    a = np.r_[program.offset, program.cone.c, program.cone.P @ x / 2]
    return float(accurate_dots(a, np.r_[1.0, x, x], np.zeros(len(a), int), 1)[0])


def _column_units(box: Program, centre: np.ndarray, natural: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's unit for sizing its rows, its own unit, and whether that is the smaller."""
    width = box.hi - box.lo
    # Propagation hands the rounding of the largest entry to the bounds of all the others. A
    # width that is only that must not become a unit, or rounding would make rows contradict.
    roundoff = NEGLIGIBLE * (1 + (np.abs(centre) / natural).max(initial=0)) * natural
    wide = ~box.integer & (width > roundoff)
    unit = _power(np.where(wide, np.minimum(natural, width), natural))
    # A prohibitive cost that the box has shut out would drown the rest. Its column shrinks to
    # its width or to the least cost.
    costs = np.abs(box.cone.c * unit)
    least = costs[(box.free | wide) & (costs > 0)].min(initial=np.inf)
    shut = ~box.integer & ~wide & (costs > LARGE * least)
    return unit, np.where(shut, _power(np.maximum(width, unit * least / costs)), unit), shut


def _cost_unit(linear: np.ndarray, curvature: np.ndarray) -> float:
    """The least cost of a step, as far as the largest then leaves `ACCURACY` of it any digits."""
    # Units err downwards, and squares would square that error.
    typical = np.median(curvature[curvature > 0]) if curvature.any() else 0.0
    costs = np.maximum(linear, typical * (curvature > 0))
    return float(_power(max(costs[costs > 0].min(initial=np.inf), ACCURACY * costs.max(initial=0))))


@dataclass(frozen=True)
class Scaled:
    """A program in y, where x = centre + unit·y, whose objective is counted in `cost` from `base`.

    Attributes:
        cone: has no fixed integer, and has the box among its inequalities.
        kept: the columns of x that y stands for.
        integer: which entries of y are integers.
        big_m: the rows in which the tolerance on an integer hides a step of the other terms.
        far: the inequalities that have a `LARGE` slack at the centre.
        width: the range of each entry of y in the box.
    """

    cone: ConeProgram
    kept: np.ndarray
    integer: np.ndarray
    centre: np.ndarray
    unit: np.ndarray
    cost: float
    base: float
    big_m: np.ndarray
    far: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, program: Program, centre: np.ndarray, natural: np.ndarray) -> Scaled:
        """The program with tight coefficients, seen from its box's nearest point to `centre`."""
        program, used = program.without_big_m(natural)
        cone, integer, lo, hi = program.cone, program.integer, program.lo, program.hi
        centre, kept = np.clip(centre, lo, hi), program.free | ~integer
        usual, unit, shut = _column_units(program, centre, natural)
        columns = sp.diags_array(unit, format="csr")[:, kept]
        P, c = columns.T @ cone.P @ columns, columns.T @ (cone.c + cone.P @ centre)
        cost = _cost_unit(np.abs(cone.c * unit)[kept], P.diagonal())

        # The box becomes rows where the program rests on it. A solver takes a range within its
        # tolerance for a point, at either end, so such a range is padded.
        pad = (~integer & (NEAR * (hi - lo) < unit)) * unit / NEAR
        eye, end = sp.eye_array(len(c), format="csr"), cone.cones.linear
        sides = np.r_[((hi + pad - centre) / unit)[kept], ((centre - (lo - pad)) / unit)[kept]]
        boxed = np.tile((used | shut | integer)[kept], 2) & np.isfinite(sides)
        A, box = cone.A @ columns, sp.vstack([eye, -eye], format="csr")[boxed]
        A = sp.vstack([A[:end], box, A[end:]], format="csr")
        rows = Rows(A, np.insert(_shifted(cone, centre), end, sides[boxed]))
        cones = replace(cone.cones, nonneg=cone.cones.nonneg + int(boxed.sum()))

        terms, j = np.abs(A.data), np.flatnonzero(kept)[rows.column]
        terms = terms * np.where(np.diff(A.indptr)[rows.row] > 1, (usual / unit)[j], 1.0)
        largest = rows.largest(terms)
        # What an integer switches is the continuous terms, or else the integers of wide range.
        size = rows.largest(terms * ~integer[j])
        size = np.where(size > 0, size, rows.largest(terms * (hi - lo > 1)[j]))
        size = np.where(size > 0, size, largest)
        big_m = cones.inequalities & (largest > LARGE * size)
        size = np.maximum(size, largest / LARGE)
        size = np.where((cones.labels < cones.linear) & (size == 0), np.abs(rows.b), size)
        if len(size):
            size = _power(np.maximum.reduceat(size, cones.starts))[cones.labels]
        A, b = sp.csr_array(sp.diags_array(1 / size) @ A), rows.b / size
        far = cones.inequalities & (b > LARGE * np.maximum(largest / size, 1))
        scaled = ConeProgram(sp.csr_array(P / cost), c / cost, A, b, cones)
        base, width = _value(program, centre), ((hi - lo) / unit)[kept]
        return cls(scaled, kept, integer[kept], centre, unit, cost, base, big_m, far, width)

    @property
    def bulk(self) -> float:
        """The digits that its constants take up, beyond those of numbers `NEAR` 1."""
        cone = self.cone
        # A bound that the centre meets is added to nothing, so its size costs no digits.
        idle = cone.cones.inequalities & (np.diff(cone.A.indptr) == 1) & (cone.b > 0)
        return float(np.log1p(np.abs(np.r_[cone.b[~(self.far | idle)], cone.c]) / NEAR).sum())

    @property
    def lazy(self) -> np.ndarray:
        """The lazy constraints, which a solver is given only once they turn out to matter."""
        return self.big_m | self.far

    def without(self, rows: np.ndarray) -> ConeProgram:
        """The relaxation that leaves out some inequalities."""
        cone, cones = self.cone, self.cone.cones
        cones = replace(cones, nonneg=cones.nonneg - int(rows.sum()))
        return replace(cone, A=cone.A[~rows], b=cone.b[~rows], cones=cones)

    def bound(self, reported: float, tol: float) -> float:
        """A solver's bound in the problem's units, less what the solver cannot resolve."""
        return float(self.base + self.cost * (reported - min(ACCURACY, tol / NEAR) / 2))

    def point(self, y: np.ndarray) -> np.ndarray:
        """The x of a y."""
        x = self.centre.copy()
        x[self.kept] += self.unit[self.kept] * y
        return x


def _power(sizes: np.ndarray | float) -> np.ndarray:
    """The powers of two just below these sizes, which scale without rounding. 1 for 0 and ∞."""
    return np.where((sizes > 0) & np.isfinite(sizes), np.ldexp(0.5, np.frexp(sizes)[1]), 1.0)
