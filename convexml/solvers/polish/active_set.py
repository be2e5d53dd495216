"""Solve the optimality equations on the active set, for exact zeros, bounds and support vectors."""

from dataclasses import dataclass

import numpy as np

from convexml.certificate.repair import absorb, completed
from convexml.functions import Face
from convexml.linalg.kkt import system
from convexml.linalg.kkt.base import Pair
from convexml.linalg.kkt.choice import MOST_OPERATIONS
from convexml.linalg.operators import Matrix, Selection, combined, design
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import ROUNDING

Vectors = list[np.ndarray]
"""One for each term."""


@dataclass
class Polished:
    """A solution of the optimality equations.

    It is `unique` unless they were found singular, and `consistent` unless they could not all hold.
    """

    z: np.ndarray
    multipliers: list[np.ndarray]
    unique: bool
    consistent: bool = True
    error: float = 0.0


def polish_active_set(
    structure: Structure,
    z: np.ndarray,
    hints: Hints,
    rounds: int = 10,
    budget: float = MOST_OPERATIONS,
) -> Polished | None:
    """Newton's method on the optimality conditions from z, or None if it does not converge.

    Each round guesses which piece of each function holds, and solves on that guess.
    """
    terms, residuals = structure.terms, structure.residuals(z)
    a = completed(structure, hints, residuals)
    if one_face := all(term.function.quadratic for term in terms):
        row_scales, size = [np.ones(term.height) for term in terms], 1.0
    else:
        row_scales, size = structure.row_scales(z), structure.measure(z, residuals)[1] + 1e-300
    faces, sharpness = faces_at(structure, residuals, a, row_scales, size), 1.0
    for _ in range(rounds):
        guess = ActiveSet(structure, faces, residuals, budget)
        z, a, residuals = guess.solve(z)
        if not np.isfinite(z).all():
            return None
        if one_face:
            return Polished(z, a, not guess.factor.singular, error=guess.factor.error)
        # Equations that cannot all hold mean that a row near its breakpoint was taken to be on it.
        consistent = guess.holds(z, residuals, row_scales)
        sharpness *= 1 if consistent else 30
        sharper = [row_scale / sharpness for row_scale in row_scales]
        before, faces = faces, faces_at(structure, residuals, a, sharper, size)
        rows = zip(terms, before, faces, a, residuals, row_scales, strict=True)
        if (consistent or sharpness > 1e4) and all(_agree(size, *row) for row in rows):
            return Polished(z, a, not guess.factor.singular, consistent)
    return None


def faces_at(
    structure: Structure, residuals: Vectors, a: Vectors, row_scales: Vectors, size: float
) -> list[Face]:
    """The piece of each function that its residual and its multiplier suggest."""
    rows = zip(structure.terms, residuals, a, row_scales, strict=True)
    return [term.function.face(r, some, row_scale, size) for term, r, some, row_scale in rows]


def _agree(
    size: float, term: Term, old: Face, new: Face, a: np.ndarray, r: np.ndarray, scale: np.ndarray
) -> bool:
    """Whether the piece that was guessed is the one on which the solution lies."""
    if term.function.quadratic:
        return True
    # A row on its breakpoint with its multiplier at an end lies on both pieces.
    if new.active is not None:
        fresh = new.active if old.active is None else new.active & ~old.active
        if (np.abs(r[fresh]) > 1e-13 * scale[fresh]).any():
            return False
    if new.normals is not None and new.curvature is not None:
        # A step along a curved boundary leaves it, by the square of its length.
        off = np.abs(new.normals @ r - new.level)
        if (off > abs(new.normals) @ (ROUNDING / 2 * (np.abs(r) + scale))).any():
            return False
    if new.normals is not None and (old.normals is None or old.normals.shape != new.normals.shape):
        size_of_sides = new.level or abs(new.normals) @ np.abs(r)
        if (new.normals @ r > new.level + 1e-13 * size_of_sides).any():
            return False
    return not np.abs(new.multiplier - a) @ scale > 1e-12 * (size + np.abs(a) @ scale)


class ActiveSet:
    """The quadratic problem on one face of each term.

    An active row that reads one variable fixes it. The other `active` rows, and then the faces'
    `normals`, are its equalities, with multipliers y.
    """

    def __init__(
        self, structure: Structure, faces: list[Face], anchors: Vectors, budget: float
    ) -> None:
        self.structure, self.faces, self.anchors = structure, faces, anchors
        self.fixing: list[tuple[int, np.ndarray]] = []
        self.active: list[tuple[int, np.ndarray]] = []
        self.normals = [(k, f.normals) for k, f in enumerate(faces) if f.normals is not None]
        equalities: list[Matrix] = []
        self.fixed = np.full(structure.width, np.nan)
        for k, (term, face) in enumerate(zip(structure.terms, faces, strict=True)):
            if face.active is None or not len(rows := np.flatnonzero(face.active)):
                continue
            if isinstance(matrix := term.matrix, Selection):
                rows = rows[matrix.scale[rows] != 0]
                self.fixing.append((k, rows))
                self.fixed[matrix.columns[rows]] = 0.0 - term.offset[rows] / matrix.scale[rows]
            else:
                self.active.append((k, rows))
                equalities.append(matrix if len(rows) == term.height else matrix.take(rows))
        for k, normals in self.normals:
            equalities.append(design(combined(normals, structure.terms[k].matrix), structure.width))
        curvatures = [face.curvature for face in faces if face.curvature is not None]
        pairs = zip(structure.terms, faces, strict=True)
        curved = [term.matrix for term, face in pairs if face.curvature is not None]
        free = np.flatnonzero(np.isnan(self.fixed))
        kkt = system(curved, curvatures, equalities, structure.width, free, budget)
        self.factor = kkt.factor(curvatures)

    def solve(self, z: np.ndarray) -> tuple[np.ndarray, Vectors, Vectors]:
        """The solution from z, with its multipliers and residuals."""
        structure, z = self.structure, np.where(np.isnan(self.fixed), z, self.fixed)
        known = [self.faces[k].multiplier[rows] for k, rows in self.active]
        y = np.concatenate([*known, np.zeros(sum(n.shape[0] for _, n in self.normals))])
        z, y = self.factor.refine(self._kkt_residuals, (z, y), scales=structure.scales)
        residuals = structure.residuals(z)
        a = self._multipliers(residuals, y)
        if self.fixing:
            absorb(structure.terms, a, structure.pull(a), self.fixing)
        return z, a, residuals

    def holds(self, z: np.ndarray, residuals: Vectors, row_scales: Vectors) -> bool:
        """Whether the equalities hold, where the guess could have been wrong."""
        terms, met = self.structure.terms, []
        for k, normals in self.normals:
            level, roundoff = self.faces[k].level, 1e3 * terms[k].roundoff(z, row_scales[k])
            allowed = 1e-10 * level or abs(normals) @ roundoff
            met.append(np.abs(normals @ residuals[k] - level) <= allowed)
        for k, rows in self.active:
            if not terms[k].function.quadratic:
                met.append((abs(residuals[k]) <= 1e3 * terms[k].roundoff(z, row_scales[k]))[rows])
        return all(some.all() for some in met)

    def _kkt_residuals(self, z: np.ndarray, y: np.ndarray) -> Pair:
        residuals = self.structure.residuals(z)
        levels = [normals @ residuals[k] - self.faces[k].level for k, normals in self.normals]
        violation = np.concatenate([*(residuals[k][rows] for k, rows in self.active), *levels, []])
        return self.structure.pull(self._multipliers(residuals, y)), violation

    def _multipliers(self, residuals: Vectors, y: np.ndarray) -> Vectors:
        a = [face.multiplier.copy() for face in self.faces]
        for k, rows in self.active:
            a[k][rows], y = y[: len(rows)], y[len(rows) :]
        for k, normals in self.normals:
            a[k], y = a[k] + y[: normals.shape[0]] @ normals, y[normals.shape[0] :]
        for k, (term, face) in enumerate(zip(self.structure.terms, self.faces, strict=True)):
            if face.curvature is not None and term.function.quadratic:
                a[k] = term.function.gradient(residuals[k])
            elif face.curvature is not None:
                a[k] += face.curvature.matvec(residuals[k] - self.anchors[k])
        return a
