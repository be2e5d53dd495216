"""One point of the interior-point method, and Mehrotra's step from it."""

import numpy as np

from convexml.functions.barrier import Block
from convexml.linalg import storage
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import Factor, System, system
from convexml.linalg.operators import Matrix, design, spans
from convexml.structure import Structure, Term


class Stack:
    """The rows of several terms, as one map."""

    def __init__(self, terms: list[Term], width: int) -> None:
        self.terms, self.offset = terms, np.concatenate([[], *(term.offset for term in terms)])
        self.matrices: list[Matrix] = [term.matrix for term in terms]
        self.spans = spans([term.height for term in terms])
        self._dense: np.ndarray | None = None
        if len(self.offset) * width <= storage.SMALL:
            blocks = [storage.to_dense(m.explicit(np.arange(width))) for m in self.matrices]
            self._dense = np.concatenate([np.zeros((0, width)), *blocks])
            self.matrices = [design(self._dense, width)] if terms else []

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """Az."""
        if self._dense is not None:
            return self._dense @ z
        return np.concatenate([matrix.matvec(z) for matrix in self.matrices])

    def residual(self, z: np.ndarray) -> np.ndarray:
        """Az + c."""
        return self.matvec(z) + self.offset

    def rmatvec(self, a: np.ndarray) -> np.ndarray:
        """Aᵀa."""
        if self._dense is not None:
            return a @ self._dense
        return np.sum([t.matrix.rmatvec(some) for t, some in self.by_term(a).items()], axis=0)

    def split(self, curvature: Curvature) -> list[Curvature]:
        """The curvature of each matrix."""
        if len(self.matrices) == 1:
            return [curvature]
        assert isinstance(curvature, Diagonal)
        return [Diagonal(curvature.weights[span]) for span in self.spans]

    def by_term(self, v: np.ndarray) -> dict[Term, np.ndarray]:
        """Each term's part of a vector over the rows."""
        return {term: v[span] for term, span in zip(self.terms, self.spans, strict=True)}


class Iterate:
    """z, with a block for each group of rows and multipliers for the equalities."""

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
        groups = filter(None, [rows, *([term] for term in others)])
        self.stacks = [Stack(terms, structure.width) for terms in groups]
        self.residuals = [stack.residual(self.z) for stack in self.stacks]
        self.blocks: list[Block] = []
        for stack, r in zip(self.stacks, self.residuals, strict=True):
            first, *more = functions = [term.function for term in stack.terms]
            function = first.joined(functions) if more else first
            row_scale = np.concatenate([row_scales[term] for term in stack.terms])
            self.blocks.append(function.barrier(r, row_scale, product))
        self.equalities = Stack(equalities, structure.width)
        self.y = np.zeros(len(self.equalities.offset))
        self.degree = sum(block.degree for block in self.blocks)
        self._system: System | None = None

    def _first_size(self, scales: dict[Term, np.ndarray], unit: np.ndarray, warm: bool) -> float:
        """How large the objective is at the start, or else at a point of natural size."""
        size = 0.0
        for term, r in scales.items():
            f = term.function
            if f.has_domain:
                # Its value says nothing, being infinite or in part a constant, but its slope does.
                block = f.barrier(r, r, 0.0)
                size += np.abs(block.a) @ np.abs(block.within_domain(r))
            else:
                size += abs(f.value(term.residual(self.z) if warm else term.offset))
        size += 0.0 if warm else np.abs(self.structure.linear) @ unit
        return size or sum(abs(t.function.value(r)) for t, r in scales.items()) or 1.0

    def gap(self, length: float = 0.0) -> float:
        """The sum of all products of a slack and its multiplier."""
        return sum(block.gap(length) for block in self.blocks)

    def term_residuals(self) -> list[np.ndarray]:
        """Each term's r, or what stands for it inside the term's domain."""
        pairs = zip(self.blocks, self.residuals, strict=True)
        return self._by_term(
            [block.within_domain(r) for block, r in pairs], self.equalities.residual(self.z)
        )

    def multipliers(self) -> list[np.ndarray]:
        """Each term's multiplier."""
        return self._by_term([block.a for block in self.blocks], self.y)

    def _by_term(self, vectors: list[np.ndarray], equalities: np.ndarray) -> list[np.ndarray]:
        found = self.equalities.by_term(equalities)
        for stack, v in zip(self.stacks, vectors, strict=True):
            found |= stack.by_term(v)
        return [found[term] for term in self.structure.terms]

    def step(self) -> float:
        """Predict, correct and move. Returns the fraction of the step that was taken."""
        factor, violation = self._factor(), self.equalities.residual(self.z)
        base = self.structure.linear + self.equalities.rmatvec(self.y)
        step, dy, changes, limit = self._direction(factor, base, violation, 0.0)
        keep = 1.0
        if self.degree:
            gap = self.gap()
            left = max(self.gap(min(1.0, limit)) / gap, 0.0) if gap else 0.0
            target = max(min(left, 1.0) ** 3, 1e-8) * gap / self.degree
            step, dy, changes, limit = self._direction(factor, base, violation, target)
            keep = 1 - min(max(left, 1e-4), 0.01)
        length = min(1.0, keep * limit)
        self.z, self.y = self.z + length * step, self.y + length * dy
        for block, r, change in zip(self.blocks, self.residuals, changes, strict=True):
            block.advance(length)
            r += length * change
        return length

    def _factor(self) -> Factor:
        curvatures = []
        for stack, block, r in zip(self.stacks, self.blocks, self.residuals, strict=True):
            curvatures += stack.split(block.linearise(r.copy()))
        if self._system is None:
            curved = [matrix for stack in self.stacks for matrix in stack.matrices]
            self._system = system(curved, curvatures, self.equalities.matrices, len(self.z))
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
    order = [(True, False), (True, True), (False, True), (False, False)]
    return order.index(term.function.pieces.ends)
