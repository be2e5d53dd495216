"""Terms as the user wrote them, before they are tidied into a Structure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.functions import Function
from convexml.structure.affine import Affine


@dataclass(eq=False)
class SymbolicTerm:
    """function(affine).

    Attributes:
        ids: a number for each row, unique in the problem, by which its multiplier is found again.
        origins: the atoms, constraints or variables with attributes that it came from.
        in_objective: whether it is purely part of the objective, so that nobody needs its
            multiplier to keep its meaning.
    """

    function: Function
    affine: Affine
    ids: np.ndarray
    origins: list[Any]
    in_objective: bool

    def take(self, rows: np.ndarray) -> SymbolicTerm:
        """Some rows."""
        parts = self.function.take(rows), self.affine.take(rows), self.ids[rows]
        return SymbolicTerm(*parts, self.origins, self.in_objective)


@dataclass(eq=False)
class Source:
    """Where a constraint went. Its multiplier is `combine` of those of the rows `ids`.

    `ids` has one row for each of the linear constraints that together state it.
    """

    constraint: cp.Constraint
    ids: np.ndarray
    combine: Callable[[np.ndarray], Any] | None = None

    def multiplier(self, every: np.ndarray) -> Any:
        """The multiplier in cvxpy's convention, given that of every row of the problem."""
        mine = every[self.ids]
        value = mine.sum(axis=0) if self.combine is None else self.combine(mine[0])
        if isinstance(value, list):
            return value
        shape = self.constraint.shape
        return np.reshape(value, shape) if shape else float(np.sum(value))


def soc_multiplier(constraint: Any, a: np.ndarray) -> list[np.ndarray]:
    """The dual values of the t and the X of `SOC(t, X)`, from those of its rows, cone by cone."""
    t, X = constraint.args
    each = -a.reshape(t.size, -1)
    tails = (
        each[:, 1:].reshape(X.shape) if constraint.axis else each[:, 1:].reshape(X.shape[::-1]).T
    )
    return [each[:, 0], tails]


@dataclass
class Builder:
    """A sum of symbolic terms, a linear part and a constant."""

    width: int
    terms: list[SymbolicTerm] = field(default_factory=list)
    constant: float = 0.0
    rows: int = 0
    linear: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.linear = np.zeros(self.width)

    def widen(self, width: int) -> None:
        """Make room for new variables. The linear part grows by doubling, and may be longer."""
        self.width = width
        if len(self.linear) < width:
            self.linear = np.pad(self.linear, (0, width))

    def numbers(self, count: int) -> np.ndarray:
        """Numbers for some new rows."""
        self.rows += count
        return np.arange(self.rows - count, self.rows)

    def add(
        self, function: Function, affine: Affine, origin: Any, in_objective: bool
    ) -> np.ndarray:
        """Add a term, and return the numbers of its rows."""
        ids = self.numbers(affine.height)
        self.terms.append(SymbolicTerm(function, affine, ids, [origin], in_objective))
        return ids

    def add_linear(self, affine: Affine, weight: np.ndarray) -> None:
        """Add weightᵀ affine to the linear part and the constant."""
        for part in affine.parts:
            share = np.bincount(part.columns.ravel(), part.rmatvec(weight), len(self.linear))
            self.linear = self.linear + share
        if weight.any():
            self.constant += (weight @ affine.offset).item()
