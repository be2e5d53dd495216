"""The recession function of a Structure: the rate at which its objective changes far along d.

That rate is qᵀd + max aᵀAd, over the slopes a that the terms can have. A feasible problem is
unbounded if the rate is negative somewhere, and can miss its optimum only where the rate is zero.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.sparse as sp

from convexml.certificate.attainment import is_tilted, unconfined
from convexml.diagnosis.feasibility import EQUATION, INEQUALITY, System, farkas_ray
from convexml.diagnosis.programs import rows_of
from convexml.functions import Slopes
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term

Kind = Literal["descent", "norm", "curve", "complete", "partial", "some"]
Gaining = dict[Term, np.ndarray]
"""For each term, the rows that a direction is wanted to move."""

_MARGIN = 256.0
"""Costs are often products themselves, such as Xᵀy, whose own terms were a hundred times larger."""


@dataclass
class RecessionDirection:
    """A checked direction of the Structure.

    Along a "descent" the objective has no floor, and along a "norm" it nears its limit through a
    Euclidean norm. A "curve" loosens constraints, so that other variables can improve it without
    end. Along the others a loss falls towards a limit: on every row if "complete", and
    on `rows` of them if "partial". "some" leaves that open.
    """

    direction: np.ndarray
    kind: Kind = "descent"
    rows: int = 0


class Recession:
    """The terms' rows, stacked as one matrix A, and the slopes that each row can have.

    Attributes:
        columns: the entries of z that can run away, which are the only columns of A.
        lo, hi: the bounds on each row's slope, where its group does not imply them.
        totals, radii: the size of the simplex or the ball that the row's group fills, or else 0.
        groups, examples: the number of that group in the Structure, and within its own term.
        asymptotic: whether the row belongs to a loss that can fall for ever towards a limit,
            or else is among the `gaining` ones, if those are given.
    """

    def __init__(self, structure: Structure, gaining: Gaining | None = None) -> None:
        self.width, self.tilted = structure.width, is_tilted(structure)
        self.columns = unconfined(structure, self.tilted)
        self.q = structure.linear[self.columns]
        # A row that no column moves keeps the stack from being empty.
        matrices, parts = [sp.csr_array((1, len(self.q)))], [_by_row(Slopes.free(1), False)]
        for term in structure.terms if len(self.columns) else []:
            if (A := rows_of(term.matrix, self.columns)).nnz:
                f = term.function.slopes(term.height)
                matrices.append(A if f.span is None else sp.csr_array(f.span.dense() @ A))
                parts.append(_by_row(f, gaining[term] if gaining else term.function.flattens))
        self.A = sp.vstack(matrices, format="csr")
        stacks = map(np.concatenate, zip(*parts, strict=True))
        self.lo, self.hi, self.totals, self.radii, self.examples, self.asymptotic = stacks
        terms = np.repeat(np.arange(len(matrices)), [A.shape[0] for A in matrices])
        self.groups = self.examples + terms * (self.examples.max() + 1)

    def in_full(self, d: np.ndarray) -> np.ndarray:
        """The direction of the Structure whose `columns` are the first entries of d."""
        direction = np.zeros(self.width)
        direction[self.columns] = d[: len(self.columns)]
        return direction

    def descent(
        self, task: Task, margin: float = _MARGIN, shrink: float = 0.0
    ) -> np.ndarray | None:
        """A direction whose rate is below −`margin` times the rounding of its own terms, or None.

        There is none exactly if some slopes give Aᵀa + q = 0, and a Farkas ray of that system is
        one. The weights of Euclidean norms are first lowered by the fraction `shrink`.
        """
        if not len(self.columns):
            return None
        each = sp.eye_array(len(self.lo), format="csr")
        lower, upper = np.isfinite(self.lo), np.isfinite(self.hi)
        (simplices, totals), (balls, radii) = self._members(self.totals), self._members(self.radii)
        blocks = [
            (self.A.T, self.q, EQUATION),
            (-each[lower], self.lo[lower], INEQUALITY),
            (each[upper], -self.hi[upper], INEQUALITY),
            (simplices.T, -simplices.T @ self.lo - totals, EQUATION),
            (each[self.radii > 0], np.zeros(balls.nnz), balls.indices),
        ]
        y = farkas_ray(System.stacked(blocks, (1 - shrink) * radii, margin), task)
        return None if y is None else self.in_full(-y)

    def cone(self) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
        """The recession cone, where the rate is at most 0, as Gd ≤ 0 with new variables last.

        Returns G, the rows of it that make a loss fall for ever if they are negative, and each
        row's example. The cone is exact, except that a Euclidean norm is held still even if tilted.
        """
        A, lo, hi = self.A, self.lo, self.hi
        if self.tilted:
            # Terms can pay for each other. A group's rate is loᵀr + total · u, for a new u ≥ r,
            # and an interval is a simplex of two rows of which one is zero.
            interval = np.isfinite(hi - lo)
            U, totals = self._members(np.where(interval, hi - lo, self.totals))
            ends = np.where(np.isfinite(lo), lo, np.where(np.isfinite(hi), hi, 0))
            rate = np.r_[self.q + A.T @ ends, totals]
            rising, falling = sp.hstack([A, -U]), sp.hstack([-A * np.isinf(lo)[:, None], -U])
            up, down = np.isinf(hi) | (interval & (lo < hi)), np.isinf(lo) | (interval & (lo < hi))
            still = np.isinf(lo) & np.isinf(hi)
        else:
            # Every row's rate must be zero. In a simplex, each class with a share of the label
            # must have the top score, so rows are measured from the class with the largest share.
            order, simplex = np.lexsort((lo, self.groups)), self.totals > 0
            leaders = order[np.searchsorted(self.groups[order], self.groups)]
            rising = A - A[leaders] * simplex[:, None] if simplex.any() else A
            falling, rate = -rising, self.q
            counts = ~simplex | (leaders != np.arange(len(lo)))
            up, down = counts & (hi > 0), counts & (lo < 0)
            still = up & down
        blocks = [rising.tocsr()[up], falling.tocsr()[down], sp.csr_array(rate[None])]
        rows = np.r_[np.flatnonzero(up), np.flatnonzero(down)]
        gains = np.append((self.asymptotic & ~still)[rows], False)
        return sp.vstack(blocks, format="csr"), gains, np.append(self.examples[rows], -1)

    def _members(self, sizes: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
        """A column that marks the rows of each group whose size is not zero, and those sizes."""
        rows = np.flatnonzero(sizes)
        _, first, labels = np.unique(self.groups[rows], return_index=True, return_inverse=True)
        members = sp.csr_array((np.ones(len(rows)), (rows, labels)), (len(sizes), len(first)))
        return members, sizes[rows[first]]


def _by_row(f: Slopes, asymptotic: bool | np.ndarray) -> list[np.ndarray]:
    """One term's part of each attribute of a `Recession`."""
    groups = f.groups if len(f.groups) else np.arange(len(f.lo))
    totals, radii = (np.zeros(len(groups)) if s is None else s[groups] for s in (f.totals, f.radii))
    lo, hi = np.where(radii > 0, -np.inf, f.lo), np.where(totals + radii > 0, np.inf, f.hi)
    return [lo, hi, totals, radii, groups, np.full(len(groups), asymptotic)]
