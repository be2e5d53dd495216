"""Solve the optimality equations on the active set, for exact zeros, bounds and support vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexml.certificate.repair import absorb, completed
from convexml.functions import Face
from convexml.linalg.kkt import Factor, system
from convexml.linalg.kkt.choice import MOST_OPERATIONS
from convexml.linalg.operators import Matrix, Selection, combined, design
from convexml.structure import Hints, Structure

_REFINEMENTS = 6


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

    def faces_at(sharpness: float) -> list[Face]:
        rows = zip(terms, residuals, a, row_scales, strict=True)
        return [
            t.function.face(r, some, row_scale / sharpness, size) for t, r, some, row_scale in rows
        ]

    faces, sharpness = faces_at(1.0), 1.0
    for _ in range(rounds):
        guess = _Guess(structure, faces, residuals, budget)
        z, a, residuals = guess.solve(z)
        if not np.isfinite(z).all():
            return None
        if one_face:
            return Polished(z, a, not guess.factor.singular, error=guess.factor.error)
        # Equations that cannot all hold mean that a row near its breakpoint was taken to be on it.
        consistent = guess.holds(z, residuals, row_scales)
        sharpness *= 1 if consistent else 30
        before, faces = faces, faces_at(sharpness)
        if _agree(structure, before, faces, a, residuals, row_scales, size) and (
            consistent or sharpness > 1e4
        ):
            return Polished(z, a, not guess.factor.singular, consistent)
    return None


def _agree(
    structure: Structure,
    before: list[Face],
    after: list[Face],
    a: list[np.ndarray],
    residuals: list[np.ndarray],
    row_scales: list[np.ndarray],
    size: float,
) -> bool:
    """Whether the pieces that were guessed are those on which the solution lies."""
    rows = zip(structure.terms, before, after, a, residuals, row_scales, strict=True)
    for term, old, new, some, r, row_scale in rows:
        if term.function.quadratic:
            continue
        # A row on its breakpoint with its multiplier at an end lies on both pieces.
        if new.active is not None:
            fresh = new.active if old.active is None else new.active & ~old.active
            if (np.abs(r[fresh]) > 1e-13 * row_scale[fresh]).any():
                return False
        fresh_normals = np.shape(old.normals) != np.shape(new.normals)
        if new.normals is not None and fresh_normals:
            size_of_sides = new.level or abs(new.normals) @ np.abs(r)
            if (new.normals @ r > new.level + 1e-13 * size_of_sides).any():
                return False
        if np.abs(new.multiplier - some) @ row_scale > 1e-12 * (size + np.abs(some) @ row_scale):
            return False
    return True


class _Guess:
    """The quadratic problem on one face of each term."""

    def __init__(
        self, structure: Structure, faces: list[Face], residuals: list[np.ndarray], budget: float
    ) -> None:
        self.structure, self.faces, self.anchors = structure, faces, residuals
        self.fixing: list[tuple[int, np.ndarray | slice]] = []
        self.active: list[tuple[int, np.ndarray]] = []
        self.normals = [(k, f.normals) for k, f in enumerate(faces) if f.normals is not None]
        equalities: list[Matrix] = []
        moves = np.ones(structure.width, bool)
        for k, (term, face) in enumerate(zip(structure.terms, faces, strict=True)):
            if face.active is None or not len(rows := np.flatnonzero(face.active)):
                continue
            if isinstance(term.matrix, Selection):
                rows = rows[term.matrix.scale[rows] != 0]
                self.fixing.append((k, rows))
                moves[term.matrix.columns[rows]] = False
            else:
                self.active.append((k, rows))
                equalities.append(
                    term.matrix if len(rows) == term.height else term.matrix.take(rows)
                )
        for k, normals in self.normals:
            equalities.append(design(combined(normals, structure.terms[k].matrix), structure.width))
        curvatures = [face.curvature for face in faces if face.curvature is not None]
        pairs = zip(structure.terms, faces, strict=True)
        curved = [term.matrix for term, face in pairs if face.curvature is not None]
        equations = system(
            curved, curvatures, equalities, structure.width, np.flatnonzero(moves), budget
        )
        self.factor: Factor = equations.factor(curvatures)

    def solve(self, z: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The solution from z, with its multipliers and residuals."""
        structure, start, z = self.structure, z, z.copy()
        for k, rows in self.fixing:
            term = structure.terms[k]
            assert isinstance(term.matrix, Selection)
            z[term.matrix.columns[rows]] = 0.0 - term.offset[rows] / term.matrix.scale[rows]
        base = [face.multiplier.copy() for face in self.faces]
        residuals = self.anchors if np.array_equal(z, start) else structure.residuals(z)
        a, length = self._multipliers(base, residuals), np.inf
        for _ in range(_REFINEMENTS):
            step, y = self.factor.solve(structure.pull(a), self._violation(residuals))
            z += step
            self._add(base, y)
            residuals = structure.residuals(z)
            a = self._multipliers(base, residuals)
            before, length = length, np.abs(step * structure.scales).max()
            left = length * min(
                self.factor.error, length / (before + 1e-300) if before < np.inf else 1
            )
            if left <= 1e-15 * np.abs(z * structure.scales).max() or length > 0.5 * before:
                break
        if self.fixing:
            absorb(structure.terms, a, structure.pull(a), self.fixing)
        return z, a, residuals

    def holds(
        self, z: np.ndarray, residuals: list[np.ndarray], row_scales: list[np.ndarray]
    ) -> bool:
        """Whether the active rows are at zero, where the guess could have been wrong."""
        terms = self.structure.terms
        terms = self.structure.terms

        def roundoff(k: int) -> np.ndarray:
            return 1e3 * terms[k].roundoff(z, row_scales[k])

        return all(
            (
                np.abs(normals @ residuals[k] - level)
                <= (1e-10 * level or abs(normals) @ roundoff(k))
            ).all()
            for k, normals in self.normals
            for level in [self.faces[k].level]
        ) and all(
            terms[k].function.quadratic or (np.abs(residuals[k]) <= roundoff(k))[rows].all()
            for k, rows in self.active
        )

    def _multipliers(self, base: list[np.ndarray], residuals: list[np.ndarray]) -> list[np.ndarray]:
        result = []
        for term, face, a, r, anchor in zip(
            self.structure.terms, self.faces, base, residuals, self.anchors, strict=True
        ):
            if face.curvature is not None and r is not anchor:
                exact = term.function.quadratic
                a = term.function.gradient(r) if exact else a + face.curvature.matvec(r - anchor)
            result.append(a)
        return result

    def _violation(self, residuals: list[np.ndarray]) -> np.ndarray:
        levels = [normals @ residuals[k] - self.faces[k].level for k, normals in self.normals]
        return np.concatenate([*(residuals[k][rows] for k, rows in self.active), *levels, []])

    def _add(self, a: list[np.ndarray], y: np.ndarray) -> None:
        for k, rows in self.active:
            a[k][rows] += y[: len(rows)]
            y = y[len(rows) :]
        for k, normals in self.normals:
            a[k] += y[: normals.shape[0]] @ normals
            y = y[normals.shape[0] :]
