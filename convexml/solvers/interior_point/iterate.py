"""One point of the interior-point method, and Mehrotra's step from it."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from convexml.functions.barrier import Block
from convexml.linalg import storage
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import Factor, System, system
from convexml.linalg.operators import Matrix, design
from convexml.structure import Structure, Term


class Stack:
    """The rows of several terms, as one map."""

    def __init__(self, terms: list[Term], width: int) -> None:
        self.terms, self.offset = terms, np.concatenate([term.offset for term in terms])
        self.matrices: list[Matrix] = [term.matrix for term in terms]
        self._parts = list(zip(terms, _spans([term.height for term in terms]), strict=True))
        self._dense: np.ndarray | None = None
        if len(self.offset) * width <= storage.SMALL:
            blocks = [storage.to_dense(m.explicit(np.arange(width))) for m in self.matrices]
            self._dense = storage.on_top(blocks)
            self.matrices = [design(self._dense, width)]
        self.spans = _spans([matrix.height for matrix in self.matrices])

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """Az."""
        if self._dense is not None:
            return self._dense @ z
        return np.concatenate([matrix.matvec(z) for matrix in self.matrices])

    def rmatvec(self, a: np.ndarray) -> np.ndarray:
        """Aᵀa."""
        if self._dense is not None:
            return a @ self._dense
        return sum(m.rmatvec(a[span]) for m, span in zip(self.matrices, self.spans, strict=True))  # type: ignore[return-value]

    def split(self, curvature: Curvature) -> list[Curvature]:
        """The curvature of each matrix."""
        if len(self.matrices) == 1:
            return [curvature]
        assert isinstance(curvature, Diagonal)
        return [Diagonal(curvature.weights[span]) for span in self.spans]

    def by_term(self, v: np.ndarray) -> dict[Term, np.ndarray]:
        """Each term's part of a vector over the rows."""
        return {term: v[span] for term, span in self._parts}


def _spans(heights: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(heights, initial=0))]


class Iterate:
    """z, with a block for each group of rows and multipliers for the equations."""

    def __init__(
        self, structure: Structure, exact: bool, start: np.ndarray | None, boost: float
    ) -> None:
        self.structure, self.exact = structure, exact
        self.z = np.zeros(structure.width) if start is None else start
        unit = structure.natural_size / structure.scales
        row_scales = {term: term.row_scale(unit) for term in structure.terms}
        self.scale = self._first_size(row_scales, unit, warm=start is not None)
        equalities = [term for term in structure.terms if term.function.equality]
        rest = [term for term in structure.terms if term not in equalities]
        rows = sorted((term for term in rest if term.function.pieces), key=_by_ends)
        others = [term for term in rest if term not in rows]
        degree = sum(term.function.barrier_degree(term.height) for term in rest)
        product = boost * self.scale / max(1, degree)
        self.stacks = [
            Stack(terms, structure.width) for terms in [rows, *([t] for t in others)] if terms
        ]
        self.residuals = [stack.matvec(self.z) + stack.offset for stack in self.stacks]
        self.blocks = [
            _block(*pair, row_scales, product)
            for pair in zip(self.stacks, self.residuals, strict=True)
        ]
        self.equalities = Stack(equalities, structure.width) if equalities else None
        self.y = np.zeros(len(self.equalities.offset) if self.equalities else 0)
        self.degree = sum(block.degree for block in self.blocks)
        self._system: System | None = None

    def _first_size(
        self, row_scales: dict[Term, np.ndarray], unit: np.ndarray, warm: bool
    ) -> float:
        """How large the objective is at the start, or else at a point of natural size."""
        size = sum(
            abs(t.function.value(t.residual(self.z) if warm else t.offset)) for t in row_scales
        )
        size += 0.0 if warm else np.abs(self.structure.linear) @ unit
        return (
            size
            or sum(abs(t.function.value(row_scale)) for t, row_scale in row_scales.items())
            or 1.0
        )

    def gap(self, length: float = 0.0) -> float:
        """The sum of all products of a slack and its multiplier."""
        return sum(block.gap(length) for block in self.blocks)

    def decrement(self) -> float:
        """What the last step expected to gain on the smooth functions."""
        return sum(block.decrement for block in self.blocks)

    def term_residuals(self) -> list[np.ndarray]:
        """Each term's r."""
        return self._by_term(self.residuals, self._violation())

    def multipliers(self) -> list[np.ndarray]:
        """Each term's multiplier."""
        return self._by_term([block.a for block in self.blocks], self.y)

    def _by_term(self, vectors: list[np.ndarray], equalities: np.ndarray) -> list[np.ndarray]:
        found = self.equalities.by_term(equalities) if self.equalities else {}
        for stack, v in zip(self.stacks, vectors, strict=True):
            found |= stack.by_term(v)
        return [found[term] for term in self.structure.terms]

    def _violation(self) -> np.ndarray:
        return (
            self.equalities.matvec(self.z) + self.equalities.offset if self.equalities else self.y
        )

    def step(self) -> float:
        """Predict, correct and move. Returns the fraction of the step that was taken."""
        factor, violation = self._factor(), self._violation()
        base = self.structure.linear + (self.equalities.rmatvec(self.y) if self.equalities else 0)
        step, dy, changes, limit = self._direction(factor, base, violation, 0.0)
        keep = 1.0
        if self.degree:
            gap = self.gap()
            left = max(self.gap(min(1.0, limit)) / gap, 0.0) if gap else 0.0
            target = max(left**3, 1e-8) * gap / self.degree
            step, dy, changes, limit = self._direction(factor, base, violation, target)
            keep = 1 - min(max(left, 1e-4), 0.01)
        length = min(1.0, keep * limit)
        self.z, self.y = self.z + length * step, self.y + length * dy
        for block, r, change in zip(self.blocks, self.residuals, changes, strict=True):
            block.advance(length)
            r += length * change
        return length

    def _factor(self) -> Factor:
        triples = zip(self.stacks, self.blocks, self.residuals, strict=True)
        curvatures = [
            c for stack, block, r in triples for c in stack.split(block.linearise(r.copy()))
        ]
        if self._system is None:
            curved = [matrix for stack in self.stacks for matrix in stack.matrices]
            equalities = self.equalities.matrices if self.equalities else []
            self._system = system(curved, curvatures, equalities, self.structure.width)
        return self._system.factor(curvatures, self.exact)

    def _direction(
        self, factor: Factor, base: np.ndarray, violation: np.ndarray, target: float
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], float]:
        pairs = list(zip(self.stacks, self.blocks, strict=True))
        step, dy = factor.solve(sum((s.rmatvec(b.aim(target)) for s, b in pairs), base), violation)
        changes = [stack.matvec(step) for stack in self.stacks]
        limits = [block.direct(change) for block, change in zip(self.blocks, changes, strict=True)]
        return step, dy, changes, min(limits, default=np.inf)


def _by_ends(term: Term) -> int:
    """Sorting by this puts the rows with a lower end in one run, and those with an upper too."""
    assert term.function.pieces is not None
    return [(True, False), (True, True), (False, True), (False, False)].index(
        term.function.pieces.ends
    )


def _block(
    stack: Stack, r: np.ndarray, row_scales: dict[Term, np.ndarray], product: float
) -> Block:
    first, *more = functions = [term.function for term in stack.terms]
    row_scale = np.concatenate([row_scales[term] for term in stack.terms])
    return (first.joined(functions) if more else first).barrier(r, row_scale, product)
