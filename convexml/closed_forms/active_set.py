"""The active set of a closed form, found in plain NumPy. No solver shares it.

A formula on an active set is the optimum only if every other row lies on the side that was assumed
of it, and every active row's multiplier is within its limits. An answer suggests the first set,
and the set is corrected until both hold, so the formula does not follow a wrong answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from convexml.closed_forms.linear_algebra import EPS

ROUNDING = 256 * EPS
"""The error of a long sum, against the size of its terms."""

NEARLY_ZERO = 1e-6
"""Where an answer's first set is read. It decides only how many corrections follow."""

Optimum = tuple[np.ndarray, np.ndarray] | None


class Step(NamedTuple):
    """A direction that keeps the active rows at zero, and the objective's rate of descent along it.

    With `multipliers` of the active rows and their `rounding`, it leads to the minimum on this set.
    Without, it is a ray, along which the objective is linear.
    """

    direction: np.ndarray
    descent: float
    multipliers: np.ndarray | None = None
    rounding: np.ndarray | float = 0.0


class Quadratic(Protocol):
    """A convex quadratic in z, and rows r that are affine in z."""

    def rows(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """r, and its rounding error."""

    def change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """That of r along a direction, and its rounding error."""

    def placed(self, z: np.ndarray, active: np.ndarray) -> np.ndarray:
        """A point near z at which the active rows are zero."""

    def step(self, z: np.ndarray, active: np.ndarray, slopes: np.ndarray) -> Step:
        """Minimise the quadratic plus slopesᵀr, keeping the active rows at zero."""


def minimum(
    f: Quadratic, lo: np.ndarray, hi: np.ndarray, z: np.ndarray, active: np.ndarray, cost: float
) -> Optimum:
    """The z that minimises f + Σ max(lo·r, hi·r), and each row's multiplier.

    It starts from z and from independent active rows. A step takes about `cost` operations, and it
    gives up with None after 1e11 of them, or a few hundred steps if that is more.
    """
    active, ties = active.copy(), np.random.default_rng(0).uniform(0.5, 1, len(lo))
    above, stuck = f.rows(z)[0] > 0, np.zeros(len(lo), bool)
    released, afresh = -1, True
    for _ in range(300 + int(min(50 * (len(lo) + len(z)), 1e11 / cost))):
        if afresh:
            z = f.placed(z, active)
            r, rounding = f.rows(z)
            # Tied rows keep their sides, at distinct distances, so that no set comes round again.
            tied = np.abs(r) <= rounding
            above = np.where(tied, above, r > 0)
            r = np.where(tied, np.where(above, ties, -ties) * rounding, r)
        slopes = np.where(above, hi, lo) * ~active
        step = f.step(z, active, slopes)
        change, error = f.change(step.direction)
        # A row that depends on the active ones moves by rounding alone, and must not join them.
        change = change * (~active & (np.abs(change) > error))
        if afresh and step.multipliers is not None:
            change = change * (np.abs(change) > rounding)
        length, crossed, stop = _line_search(step, r, change, above, hi - lo)
        if length == np.inf:
            return None
        z, r = z + length * step.direction, (r + length * change) * ~active
        above[crossed] ^= True
        if stop is not None:
            # A row that returns at once was released by the rounding of its multiplier.
            active[stop], stuck[stop] = True, stop == released
        if stop is not None or len(crossed):
            released, afresh = -1, False
            continue
        stuck &= released < 0
        slopes[active] = step.multipliers
        excess = np.maximum(slopes - hi, lo - slopes)
        excess[active] -= step.rounding
        if (excess := excess * ~stuck).max() > 0:
            released, afresh = int(excess.argmax()), False
            active[released], above[released] = False, slopes[released] > hi[released]
        elif afresh:
            return z, np.clip(slopes, lo, hi)
        else:
            released, afresh = -1, True
    return None


def _line_search(
    step: Step, r: np.ndarray, change: np.ndarray, above: np.ndarray, jumps: np.ndarray
) -> tuple[float, np.ndarray, int | None]:
    """The best length, the rows that change sides on the way, and the one it stops at, if any."""
    curved = step.multipliers is not None
    rows = np.flatnonzero(np.where(above, change < 0, change > 0) & (jumps > 0))
    lengths = np.maximum(-r[rows] / change[rows], 0)
    order = np.argsort(lengths)[: np.count_nonzero(lengths < 1) if curved else None]
    rows, lengths = rows[order], lengths[order]
    rises = np.cumsum(np.append(0, jumps[rows] * np.abs(change[rows])))
    falls = step.descent * (1 - curved * lengths)
    k = int(np.append(rises[1:] >= falls * (1 - ROUNDING), True).argmax())
    if k < len(rows) and (rises[k] <= falls[k] or not curved):
        return lengths[k], rows[:k], int(rows[k])
    return (1 - (k and rises[k] / step.descent) if curved else np.inf), rows[:k], None


def independent(rows: np.ndarray) -> np.ndarray:
    """The positions of some rows, each of which is independent of all before it."""
    rows = rows[: rows.shape[1]]
    new = np.abs(np.linalg.qr(rows.T).R.diagonal())
    return np.flatnonzero(new > EPS**0.75 * np.linalg.norm(rows, axis=1))


def null_space(A: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the directions that A does not see."""
    _, sigma, Vt = np.linalg.svd(A, full_matrices=len(A) < A.shape[1])
    return Vt[np.sum(sigma > max(A.shape) * EPS * sigma.max(initial=0)) :].T


def ridge_root(A: np.ndarray, ridge: np.ndarray, free: np.ndarray) -> np.ndarray:
    """An R such that RᵀR = AᵀA + diag(ridge) on the free columns."""
    return np.vstack([A[:, free], np.diag(np.sqrt(ridge[free]))[ridge[free] > 0]])


@dataclass
class Residuals:
    """½ Σ curvature·z², with the rows Az − c. No entry of A exceeds 1 in size."""

    A: np.ndarray
    c: np.ndarray
    curvature: np.ndarray

    def minimum(self, lo: np.ndarray, hi: np.ndarray, z: np.ndarray) -> Optimum:
        """`minimum`, from the rows that are nearly zero at z."""
        distance, active = np.abs(self.A @ z - self.c), np.zeros(len(lo), bool)
        near = np.flatnonzero(distance <= NEARLY_ZERO * (np.abs(z).sum() + np.median(distance)))
        near = near[np.argsort(distance[near])]
        active[near[independent(self.A[near])]] = True
        return minimum(self, lo, hi, z, active, 10 * (self.A.size + len(z) ** 3))

    def rows(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = np.abs(z).sum() or np.median(np.abs(self.c)) or 1.0
        return self.A @ z - self.c, ROUNDING * (size + np.abs(self.c))

    def change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        return self.A @ direction, ROUNDING * np.abs(direction).sum()

    def placed(self, z: np.ndarray, active: np.ndarray) -> np.ndarray:
        return z + np.linalg.lstsq(self.A[active], self.c[active] - self.A[active] @ z)[0]

    def step(self, z: np.ndarray, active: np.ndarray, slopes: np.ndarray) -> Step:
        A, flat = self.A[active], self.curvature == 0
        gradient = self.curvature * z + slopes @ self.A
        rounding = ROUNDING * np.abs(slopes).sum()
        N, ray = null_space(A[:, flat]), np.zeros(len(z))
        ray[flat] = -N @ (N.T @ gradient[flat])
        if np.abs(ray).max() > rounding:
            return Step(ray, float(ray @ ray))
        N = null_space(A)
        inverse = np.linalg.pinv(np.sqrt(self.curvature)[:, None] * N)
        direction = -N @ (inverse @ (inverse.T @ (N.T @ gradient)))
        multipliers = np.linalg.lstsq(A.T, -gradient - self.curvature * direction)[0]
        return Step(direction, self.curvature @ direction**2, multipliers, rounding)


@dataclass
class Coordinates:
    """A quadratic whose rows are the entries of z.

    Attributes:
        gradient: at a point, with the size of its terms.
        root: for a mask of entries, an R such that RᵀR is their Hessian.
    """

    gradient: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    root: Callable[[np.ndarray], np.ndarray]

    def rows(self, z: np.ndarray) -> tuple[np.ndarray, float]:
        return z, 0.0

    def change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        return direction, 0.0

    def placed(self, z: np.ndarray, active: np.ndarray) -> np.ndarray:
        return z * ~active

    def step(self, z: np.ndarray, active: np.ndarray, slopes: np.ndarray) -> Step:
        free, direction = ~active, np.zeros(len(z))
        R = self.root(free)
        scale = np.linalg.norm(R, axis=0)
        scale[scale == 0] = 1
        _, sigma, Vt = np.linalg.svd(R / scale, full_matrices=False)
        Vt = Vt[kept := sigma > ROUNDING * sigma.max(initial=0)]
        # Only the penalty can fall along a direction that the data does not see.
        slope = slopes[free] / scale
        ray = Vt.T @ (Vt @ slope) - slope
        if np.linalg.norm(ray) > EPS**0.5 * np.linalg.norm(slope):
            direction[free] = ray / scale
            return Step(direction, ray @ ray)
        along = Vt @ (self.gradient(z)[0][free] / scale + slope) / sigma[kept]
        direction[free] = -Vt.T @ (along / sigma[kept]) / scale
        gradient, size = self.gradient(z + direction)
        return Step(direction, along @ along, -gradient[active], ROUNDING * size[active])


def pruned(
    z: np.ndarray, effect: np.ndarray, objective: Callable[[np.ndarray], float]
) -> np.ndarray:
    """z with zeros for its entries of least effect, as many as leave the lowest objective.

    A solver's zeros are anything from exact to its tolerance, and a wild answer is worse than 0.
    """
    levels = effect.max(initial=0) * np.append(np.logspace(0, -12, 13), 0)
    return min((z * (effect > level) for level in levels), key=objective)
