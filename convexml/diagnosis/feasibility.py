"""Find a point that meets linear rows and Euclidean balls, or a ray that proves there is none.

Rows Gz + c ≤ 0 conflict exactly if some y ≥ 0 has Gᵀy = 0 and cᵀy > 0 (Farkas). Point and ray
are both held to the rounding of each row's own terms, which is far finer than any solver's
tolerance. Iterative refinement gets there (Gleixner, Steffy and Wolter): each program is centred
at the last point, and scaled by the violation that is left.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.diagnosis import programs
from convexml.diagnosis.programs import UndecidedError
from convexml.solvers.protocol import Task
from convexml.structure.core import EPSILON

INEQUALITY, EQUATION = -1, -2

_RELAXED, _MET = 1.5, 2.5
"""A ray must exceed one allowance, the programs grant 1.5, and a point may use 2.5.

The gaps cover the rounding of the checks themselves, so that one of the two can always pass.
"""

_ROUNDS = 12
"""A round gains six digits or more, so these span any data that fits one problem."""


@dataclass(eq=False)
class System:
    """Conditions on r = Gz + c: r ≤ 0, r = 0, or ‖r[kinds == k]‖₂ ≤ radii[k], as `kinds` says.

    `sizes` has the size of what was added up in each entry of c. A row's allowance is `margin`
    times the rounding of its own terms.
    """

    G: sp.csr_array
    c: np.ndarray
    sizes: np.ndarray
    kinds: np.ndarray
    radii: np.ndarray
    margin: float

    @classmethod
    def stacked(cls, blocks: list[Any], radii: np.ndarray, margin: float = 1.0) -> System:
        """The system of several (G, c, kinds), where one kind may stand for a whole block."""
        G = sp.vstack([G for G, _, _ in blocks], format="csr")
        c = np.concatenate([c for _, c, _ in blocks])
        kinds = np.concatenate([np.broadcast_to(kind, len(c)) for _, c, kind in blocks])
        return cls(G, c, np.abs(c), kinds, radii, margin)

    def take(self, rows: np.ndarray) -> System:
        """Some rows, which include all or none of each ball's."""
        kinds = self.kinds[rows]
        balls, kinds[kinds >= 0] = np.unique(kinds[kinds >= 0], return_inverse=True)
        parts = self.G[rows], self.c[rows], self.sizes[rows], kinds, self.radii[balls]
        return System(*parts, self.margin)

    def lengths(self, v: np.ndarray) -> np.ndarray:
        """The norm of each ball's part of v."""
        inside = self.kinds >= 0
        return np.sqrt(np.bincount(self.kinds[inside], v[inside] ** 2, len(self.radii)))

    def allowance(self, z: np.ndarray) -> np.ndarray:
        """How much of each row's value at z may be rounding."""
        # The errors of a sum add up as a random walk.
        error = EPSILON * np.sqrt(np.diff(self.G.indptr) + 1)
        return self.margin * error * (self._absolute @ np.abs(z) + self.sizes)

    def proves(self, y: np.ndarray, z: np.ndarray) -> bool:
        """Whether the rows, weighted by y, add up to 0 ≤ a negative number.

        Gᵀy vanishes only to rounding, so the sum is taken at a point z of least violation.
        """
        counts = np.bincount(self.G[np.flatnonzero(y)].indices, minlength=len(z))
        # The weights were computed too, and carry a few roundings of their own.
        cancels = np.abs(y @ self.G) <= 8 * EPSILON * np.sqrt(counts) * (np.abs(y) @ self._absolute)
        value = y @ (self.G @ z + self.c) - self.radii @ self.lengths(y)
        signed = (y[self.kinds == INEQUALITY] >= 0).all()
        return bool(signed and cancels.all() and value > np.abs(y) @ self.allowance(z))

    @cached_property
    def _absolute(self) -> sp.csr_array:
        return abs(self.G)


def farkas_ray(system: System, task: Task) -> np.ndarray | None:
    """Weights that `System.proves`, or None if a point exists. Raises `UndecidedError` otherwise.

    If the linear rows conflict by themselves, the weights are positive on a minimal conflict.
    """
    G, scale, _ = programs.equilibrated(system.G, system.kinds)
    inside, radii = system.kinds >= 0, np.zeros(len(system.radii))
    radii[system.kinds[inside]] = system.radii[system.kinds[inside]] * scale[inside]
    system = replace(system, G=G, c=scale * system.c, sizes=scale * system.sizes, radii=radii)
    linear, z = system.take(np.flatnonzero(~inside)), np.zeros(G.shape[1])
    for _ in range(_ROUNDS):
        try:
            z, weights = _meet_rows(linear, z, None, task)
        except UndecidedError:
            # Nearly equal columns, or a c that they nearly explain, hide the answer from a solver.
            if (basis := programs.orthonormal(linear.G, task)) is None:
                raise
            z, weights = _meet_rows(linear, z, basis, task)
        if weights is not None:
            y = np.zeros(len(scale))
            y[~inside] = weights
            return scale * y
        allowed = radii + _MET * system.lengths(system.allowance(z))
        if (system.lengths(G @ z + system.c) <= allowed).all():
            return None
        step, y = _towards_balls(system, z, task)
        z = z + step
        if (ray := _checked(system, y, z)) is not None:
            return scale * ray
    raise UndecidedError


def _meet_rows(
    system: System, z: np.ndarray, basis: np.ndarray | None, task: Task
) -> tuple[np.ndarray, np.ndarray | None]:
    """A point near z that meets the linear rows, or else one of least violation and a ray."""
    # An equation is two inequalities, and this matrix lists them all.
    each = sp.eye_array(len(system.c), format="csr")
    sides = sp.vstack([each, -each[system.kinds == EQUATION]], format="csr")
    A = sides @ (system.G if basis is None else sp.csr_array(system.G @ basis))
    least, stalls = np.inf, 0
    for _ in range(_ROUNDS):
        r, allowance = sides @ (system.G @ z + system.c), abs(sides) @ system.allowance(z)
        if (r <= _MET * allowance).all():
            return z, None
        r -= _RELAXED * allowance
        unit = r.max()
        least, stalls = min(least, unit), stalls + (unit > least / 2)
        if stalls > 2:
            break
        step, y = programs.least_violation(A, r / unit, task)
        moved = z + unit * (step if basis is None else basis @ step)
        # What a step leaves of an entry that it cancels is the solver's error.
        z = np.where(np.abs(moved) > programs.TOLERANCE * np.abs(z), moved, 0.0)
        if (ray := _checked(system, y @ sides, z)) is not None:
            return z, ray
    raise UndecidedError


def _towards_balls(system: System, z: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """A step that keeps the linear rows met and gets nearest to the balls, and its multipliers.

    A ball is stated as ‖GΔ‖² + 2rᵀGΔ ≤ radius² − ‖r‖², which keeps its digits near the boundary.
    """
    G, kinds, r = system.G, system.kinds, system.G @ z + system.c
    lengths, inside = system.lengths(r), np.flatnonzero(kinds >= 0)
    excess = (lengths - system.radii) * (lengths + system.radii)
    unit = np.sqrt(excess.max())
    spans = np.maximum(np.maximum(lengths, system.radii), unit)
    slack = np.where(kinds == EQUATION, 0, np.maximum(-r, 0)) / unit
    near = np.flatnonzero((kinds < 0) & (slack < programs.FAR))
    groups = kinds[inside]
    y = np.zeros(len(r))
    step, y[near], y[inside] = programs.least_quadratic(
        (G[near], slack[near], kinds[near] == EQUATION),
        (G[inside], groups),
        (unit / spans, r[inside] / spans[groups], excess / (2 * spans * unit)),
        task,
    )
    return unit * step, y


def _checked(system: System, y: np.ndarray, z: np.ndarray) -> np.ndarray | None:
    """A solver's multipliers with its error taken out, if they are then a proof."""
    if y @ (system.G @ z + system.c) <= 0:
        return None
    # An interior-point method leaves weight on idle rows, up to the root of its tolerance.
    for fraction in (1e-5, 1e-8, 0.0) if len(system.radii) else (1e-12,):
        ray = programs.without_dust(y, fraction)
        for _ in range(3):
            ray = np.where(system.kinds == INEQUALITY, np.maximum(ray, 0), ray)
            if system.proves(ray, z):
                return ray
            ray = programs.onto_null_space(sp.csr_array(system.G.T), ray)
    return None
