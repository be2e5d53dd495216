"""What every function of the Structure knows about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import cvxpy as cp
import numpy as np

from convexml.functions.barrier import Block
from convexml.functions.cone_form import ConeForm
from convexml.linalg.curvature import Curvature, Symmetric
from convexml.linalg.storage import Storage

TINY = 1e-100
"""A divisor in place of zero, whose inverse can still be squared."""


@dataclass
class Slopes:
    """The slopes a that a function can have: the domain of its conjugate.

    Far along d, the function rises at the largest rate aᵀd, which is its recession function.

    Attributes:
        lo, hi: the least and the greatest slope of each row.
        groups: a label for each row, where groups of rows share `totals` or `radii`.
        totals: each group's Σ (a − lo), if the domain is a simplex.
        radii: the most that each group's ‖a‖₂ may be, if it is a ball.
        span: the matrix in whose range a lies, if it is a subspace.
        cone: the constraint that directions must meet, if the slopes fill its polar cone. `lo`
            and `hi` are then only a box around that.
        floor: False if the function falls without end while its slope tends to zero, as −log does.
    """

    lo: np.ndarray
    hi: np.ndarray
    groups: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    totals: np.ndarray | None = None
    radii: np.ndarray | None = None
    span: Symmetric | None = None
    cone: Function | None = None
    floor: bool = True

    @classmethod
    def free(cls, height: int, span: Symmetric | None = None) -> Slopes:
        """Slopes with no bounds."""
        return cls(np.full(height, -np.inf), np.full(height, np.inf), span=span)

    def lengths(self, v: np.ndarray) -> np.ndarray:
        """The norm of each group of v."""
        return np.sqrt(np.bincount(self.groups, v * v))

    @property
    def independent(self) -> bool:
        """Whether one row can take any slope from lo to hi while the others stay near zero."""
        return self.totals is None and self.span is None and self.cone is None

    @property
    def has_zero(self) -> bool:
        """Whether zero is among them, which gives the function a floor."""
        if self.totals is not None:
            needed = -np.bincount(self.groups, self.lo)
            return bool(self.lo.max() <= 0) and np.allclose(needed, self.totals, 1e-12, 0)
        return self.floor and bool(self.lo.max() <= 0 <= self.hi.min())


class Conjugate(NamedTuple):
    """f*(a) = Σ weight ∘ atom(a) wherever it is finite, for a cvxpy expression a.

    If the slopes span a matrix P, the atom takes the point v at which a = 2 · weight · Pv.

    Attributes:
        degree: p, if atom(ka) = |k|ᵖ atom(a), which lets the dual take constants out of it.
        gradient: that of an atom with a degree. It gives back r from a solution of the dual.
        largest: whether f* is the largest of the atom's entries, and not their sum.
    """

    atom: Callable[[Any], Any]
    weight: Any = 1.0
    degree: int = 0
    gradient: Any = None
    largest: bool = False


Named = Callable[[Any], Any]
"""Gives an array of a function as a number, or as a cvxpy constant in the user's symbols."""


class Pieces(NamedTuple):
    """Rows that are each the largest a·r − ½·m·a² over lo ≤ a ≤ hi."""

    lo: np.ndarray
    hi: np.ndarray
    m: np.ndarray

    def patterns(self) -> np.ndarray:
        """For each row: whether lo is finite, whether hi is, and whether m > 0, as three bits."""
        return 4 * (self.lo > -np.inf) + 2 * (self.hi < np.inf) + (self.m > 0)

    @property
    def ends(self) -> tuple[bool, bool]:
        """Whether lo is finite, and whether hi is. In a Structure, a term's rows agree on that."""
        return bool(self.lo[0] > -np.inf), bool(self.hi[0] < np.inf)


class Root(NamedTuple):
    """f(r) = ‖Fr‖ₚ to this `power`. F is a matrix, or else the diagonal of one."""

    factor: np.ndarray
    p: int
    power: int


@dataclass
class Face:
    """A function near a point, on the piece where it is smooth.

    Attributes:
        multiplier: its gradient there, and the current multiplier on the active rows.
        curvature: its Hessian there, or None if it is linear.
        active: the rows that stay at zero.
        normals, level: more equations that hold there, normals · r = level.
    """

    multiplier: np.ndarray
    curvature: Curvature | None = None
    active: np.ndarray | None = None
    normals: Storage | None = None
    level: float = 0.0


@dataclass(eq=False)
class Function(ABC):
    """A convex function f(r) = max over a of aᵀr − f*(a). Its array fields hold one entry per row.

    Several methods take `row_scale`, the size that each row of r has in this problem, or
    `roundoff`, the error with which each row of r is known.
    """

    separable: ClassVar[bool] = False
    """Whether it is a sum over blocks of `block` rows, so that `take` may pick any of those."""

    asymptotic: ClassVar[bool] = False
    """Whether it is made of exponentials, which bend over a length of 1 and then level off."""

    has_domain: ClassVar[bool] = False
    """Whether it is smooth inside a cone such as r > 0, and infinite outside it."""
    conic: ClassVar[bool] = False
    """Whether it is the constraint that each `block` of rows lies in a cone that is curved."""
    of_matrices: ClassVar[bool] = False
    """Whether each `block` of rows is a symmetric matrix, whose Hessian is dense."""
    stiffest_at_zero: ClassVar[bool] = False
    """Whether its curvature is nowhere greater than at r = 0."""

    @classmethod
    def weighted(cls, weight: np.ndarray, groups: np.ndarray) -> Function:
        """Σ weight[g] · atom(r[groups == g]), for the atom that it stands for in the atom table.

        The weights are positive. An entrywise atom has a group for each row, and may get zeros.
        """
        raise NotImplementedError

    @property
    @abstractmethod
    def name(self) -> str:
        """What it is, in a few words."""

    @property
    def block(self) -> int:
        """How many consecutive rows belong together, if it is separable."""
        return 1

    @property
    def smooth(self) -> bool:
        """Whether it has a gradient everywhere."""
        return False

    @property
    def quadratic(self) -> bool:
        """Whether it is a quadratic or an equation, so that one Newton step is exact."""
        return False

    @property
    def constraint(self) -> bool:
        """Whether it is a constraint, which gives a multiplier but no curvature."""
        return False

    @property
    def restricts(self) -> bool:
        """Whether it is infinite somewhere."""
        return self.has_domain or self.constraint

    @property
    def flattens(self) -> bool:
        """Whether it can fall for ever while its slope tends to one that it never has."""
        return self.asymptotic

    @property
    def equality(self) -> bool:
        """Whether it is the constraint r = 0."""
        return self.quadratic and self.constraint

    @property
    def polyhedral(self) -> bool:
        """Whether each row is linear on both sides of a breakpoint at zero."""
        return self.pieces is not None and not self.smooth

    @property
    def squares(self) -> bool:
        """Whether it is a weighted sum of squares."""
        return self.quadratic and self.smooth and self.separable

    @property
    def linear(self) -> bool:
        """Whether it was written as a weighted sum of its rows."""
        return False

    @property
    def pieces(self) -> Pieces | None:
        """Its coefficients, if each row is piecewise quadratic. Specialised solvers need them."""
        return None

    @abstractmethod
    def slopes(self, height: int) -> Slopes:
        """The domain of its conjugate."""

    def conjugate(self, named: Named) -> Conjugate | None:
        """Its conjugate on that domain, or None if that is zero, as for a norm or a maximum."""
        return None

    @abstractmethod
    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        """Its block of the interior-point method at r, with every product about this large."""

    @abstractmethod
    def cone_form(self, form: ConeForm) -> None:
        """State f(form.r) as a cone program, for a backend."""

    def barrier_degree(self, height: int) -> int:
        """How many products of a slack and its multiplier that block has."""
        return 0

    @abstractmethod
    def value(self, r: np.ndarray) -> float:
        """f(r), leaving out the infinity of a violated constraint."""

    @abstractmethod
    def gradient(self, r: np.ndarray) -> np.ndarray:
        """A multiplier that is optimal for r."""

    @abstractmethod
    def clip(self, a: np.ndarray) -> np.ndarray:
        """A nearby multiplier at which f* is finite."""

    @abstractmethod
    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        """Each row's share of f(r) + f*(a) − aᵀr, less what `roundoff` explains."""

    @abstractmethod
    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        """How far each row's slope can move from `a`, either way, while r moves by `length`."""

    @abstractmethod
    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        """The piece that (r, a) is nearest to, in a problem whose objective has this size."""

    def centred(self, r: np.ndarray) -> np.ndarray:
        """Each row, measured from its breakpoint. The slopes there are those at r."""
        return r

    def distance(self, r: np.ndarray) -> np.ndarray:
        """How far each row is from where the function has no derivative."""
        return self.pooled(np.abs(self.centred(r)))

    def pooled(self, v: np.ndarray) -> np.ndarray:
        """A number for each row, averaged over the rows that have one gap between them."""
        return v

    def unit(self, height: int) -> float | None:
        """The change of a row over which it bends, if it has one whatever the point."""
        return 1.0 if self.asymptotic else None

    def value_and_gradient(self, r: np.ndarray) -> tuple[float, np.ndarray]:
        """Both, for a function that can share work between them."""
        return self.value(r), self.gradient(r)

    def covariance(
        self, r: np.ndarray, a: np.ndarray, active_tol: np.ndarray, allowed: float
    ) -> Curvature:
        """The covariance σ² of a change of multiplier that costs about `allowed` in gap.

        A row within `active_tol` of a breakpoint counts as on it.
        """
        return self.curvature(r).scaled(2 * allowed)

    def curvature(self, r: np.ndarray) -> Curvature:
        """The Hessian, if it is smooth."""
        raise NotImplementedError

    def damped_curvature(self, r: np.ndarray) -> Curvature:
        """The Hessian, raised where a steep but straight stretch would make a step far too long."""
        return self.curvature(r)

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        """The worst violation that `roundoff` does not explain, relative to `row_scale`."""
        return 0.0

    def as_gradient(self, a: np.ndarray) -> np.ndarray:
        """The gradient that a multiplier stands for, which is nearly always itself."""
        return a

    def gradient_size(self, a: np.ndarray) -> np.ndarray:
        """The size of what is added up in `as_gradient`, to which its rounding is relative."""
        return np.abs(a)

    def response(self, curvature: Curvature, change: np.ndarray) -> np.ndarray:
        """The change of multiplier that goes with a change of r."""
        return curvature.matvec(change)

    def dual_scaling(self, a: np.ndarray) -> float:
        """The largest θ ≤ 1 that puts θa where f* is finite, or 1 if no θ > 0 does."""
        return 1.0

    def interior(self, row_scale: np.ndarray) -> np.ndarray:
        """A direction on these scales that leads inside a constraint, or 0 if none does."""
        return np.zeros(len(row_scale))

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        """The rows at whose zero it is infinite, given those that are clearly `nonzero`."""
        return np.zeros(len(nonzero), bool)

    def loosening(self, levels: np.ndarray) -> np.ndarray:
        """The rows of cones that a step along its own axis takes from anywhere to the inside.

        `levels` has the values of the rows that are constant, and NaN for the others.
        """
        return np.zeros(len(levels), bool)

    def root(self) -> Root | None:
        """The norm of which it is a power, if any. A bound on it is then a ball."""
        return None

    def ball(self) -> tuple[int, float] | None:
        """p and the radius, if it is the constraint ‖r‖ₚ ≤ radius."""
        return None

    def diagonal_roots(self) -> np.ndarray | None:
        """If it holds a matrix P of its own, √Pᵢᵢ, which tell the units of the rows."""
        return None

    def observations(self) -> np.ndarray | None:
        """If it is a Gaussian or binary log-likelihood, each row's weight for each outcome."""
        return None

    def linear_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The rows on which it is linear, as at a weight of zero, and each row's slope if so."""
        return None

    def tilted(self, slope: np.ndarray) -> Self | None:
        """f(r) + slopeᵀr, if that is a function of the same kind."""
        return None

    def take(self, rows: np.ndarray | slice) -> Self:
        """The function of some rows."""
        return replace(self, **{name: value[rows] for name, value in self._arrays().items()})

    def same_as(self, other: Function) -> bool:
        """Whether two separable functions are equal."""
        pairs = zip(self._arrays().values(), other._arrays().values(), strict=False)
        return type(self) is type(other) and all(np.array_equal(*pair) for pair in pairs)

    def kind(self) -> tuple[object, ...] | None:
        """Equal for functions that `joined` can join, and None if it cannot."""
        return (type(self), self.block) if self.separable else None

    def joined(self, functions: list[Self]) -> Self:
        """The sum of functions of this kind, as one function of all their rows."""
        parts = [function._arrays() for function in functions]
        return replace(self, **{key: np.concatenate([p[key] for p in parts]) for key in parts[0]})

    def _arrays(self) -> dict[str, np.ndarray]:
        found = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}


def euclidean_norm(e: Any) -> Any:
    """The norm of all the entries of a cvxpy expression."""
    return cp.norm(e, "fro" if e.ndim == 2 else 2)


def shrunk(r: np.ndarray, by: np.ndarray) -> np.ndarray:
    """r moved towards zero by at most `by`."""
    return r - np.minimum(np.maximum(r, -by), by)


def worst_ratio(excess: np.ndarray, size: np.ndarray) -> float:
    """The largest of excess / size, counting only positive excesses."""
    over = excess > 0
    return float((excess[over] / np.maximum(size[over], 1e-300)).max()) if over.any() else 0.0


def relative(error: float, scale: float) -> float:
    """error / scale, where 0 / 0 is 0 and NaN is infinite, so that it fails every tolerance."""
    return 0.0 if error == 0 else float(error / scale) if error > 0 and scale > 0 else np.inf


def scaling_within(a: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> float:
    """The largest θ ≤ 1 with lo ≤ θa ≤ hi, over the rows where some θ > 0 has that."""
    edge = np.where(a > 0, hi, lo)
    over = (np.abs(a) > np.abs(edge)) & (a * np.sign(edge) > 0)
    return float((edge[over] / a[over]).min(initial=1.0))
