"""A function as a small cone program: minimize over new variables u, for a given r."""

from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

Rows = Any
"""Affine functions of (1, r, u), as the rows of a sparse array."""
Kind = Literal["zero", "nonneg", "soc", "psd", "exp", "power"]


class Membership(NamedTuple):
    """Rows that lie in cones of one kind. `shapes` has each cone's size, side or exponent."""

    kind: Kind
    rows: Rows
    shapes: Any = ()


class ConeForm:
    """Collects the `cost`, the `hessian` and the `memberships` of the program of one function."""

    def __init__(self, height: int) -> None:
        # No function needs more than four new variables for each of its rows.
        self._each, self.width = sp.eye_array(1 + 5 * height, format="csr"), 1 + height
        self.r, self.memberships = self._each[1 : self.width], list[Membership]()
        self.cost, self.hessian = np.zeros(self._each.shape[0]), sp.csr_array(self._each.shape)

    def variables(self, count: int) -> Rows:
        """New entries of u."""
        self.width += count
        return self._each[self.width - count : self.width]

    def constants(self, values: np.ndarray) -> Rows:
        """Rows that have these values."""
        return sp.csr_array(values[:, None]) @ self._each[:1]

    def sums(self, rows: Rows, groups: np.ndarray) -> Rows:
        """The sum of the rows of each group."""
        return sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ rows

    def minimize(self, weights: np.ndarray, rows: Rows) -> None:
        """Add weightsᵀ rows to the objective."""
        self.cost += weights @ rows

    def minimize_form(self, P: Any, rows: Rows) -> None:
        """Add ½ rowsᵀ P rows to the objective."""
        self.hessian += rows.T @ sp.csr_array(P) @ rows

    def require(self, kind: Kind, *parts: Rows, shapes: Any = ()) -> None:
        """Put rows in cones. Of several parts, each gives one entry of every cone."""
        rows = sp.vstack(parts, format="csr")
        order = np.arange(rows.shape[0]).reshape(len(parts), -1).T.ravel()
        self.memberships.append(Membership(kind, rows[order], shapes))

    def bound_norms(self, heads: Rows, rows: Rows, groups: np.ndarray) -> None:
        """Require that the norm of each group of rows is at most its head."""
        order = np.argsort(np.r_[: heads.shape[0], groups], kind="stable")
        both = sp.vstack([heads, rows], format="csr")
        self.require("soc", both[order], shapes=np.bincount(groups) + 1)
