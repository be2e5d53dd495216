"""Lower a Structure to one cone program, and bring its solution back."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.functions.cone_form import ConeForm, Membership
from convexml.linalg.equilibration import equilibrate
from convexml.linalg.operators import Selection
from convexml.solvers.cone_program import ConeProgram, Cones
from convexml.structure import Hints, Structure, Term
from convexml.structure.core import TRACE

_ORDER = ["zero", "nonneg", "soc", "psd", "exp", "power"]


@dataclass
class _Lowered:
    """A term's cone form, whose (1, r, u) is `embedding` times the program's (1, x)."""

    term: Term
    form: ConeForm
    embedding: sp.csr_array


class StandardForm:
    """The `program` of a Structure. Its x begins with z, and all is in units near 1."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self._terms, width = structure, list[_Lowered](), 1 + structure.width
        parts: list[tuple[int, Membership, sp.csr_array]] = []
        for k, term in enumerate(structure.terms):
            term.function.cone_form(form := ConeForm(term.height))
            A = sp.csr_array(term.matrix.explicit(np.arange(structure.width)))
            r = sp.hstack([sp.csr_array(term.offset[:, None]), A], format="csr")
            if form.hessian[1 : 1 + term.height].nnz and not isinstance(term.matrix, Selection):
                # AᵀPA would square the condition of A, so r gets variables of its own.
                own = sp.eye_array(term.height, width := width + term.height, k=width - term.height)
                parts.append((-1, Membership("zero", None), _padded(r, width) - own))
                r = own
            count = form.width - 1 - term.height
            new = sp.eye_array(count, width := width + count, k=width - count)
            embedding = sp.vstack([sp.eye_array(1, width), _padded(r, width), new], format="csr")
            embedding.resize(len(form.cost), width)
            self._terms.append(_Lowered(term, form, embedding))
            parts += [(k, each, each.rows @ embedding) for each in form.memberships]
        self._parts = sorted(parts, key=lambda part: _ORDER.index(part[1].kind))
        self._assemble(width)

    def _assemble(self, width: int) -> None:
        cost, P = np.zeros(width), sp.csr_array((width, width))
        cost[1 : 1 + self.structure.width] = self.structure.linear
        for each in self._terms:
            each.embedding = E = _padded(each.embedding, width)
            cost += each.form.cost @ E
            P += E.T @ each.form.hessian @ E
        rows = [sp.csr_array((0, width)), *(_padded(rows, width) for _, _, rows in self._parts)]
        G, cones = sp.vstack(rows, format="csr"), self._cones()
        A, b = -G[:, 1:], G[:, [0]].toarray().ravel()
        P, c = P[1:, 1:], (cost + P[[0]].toarray().ravel())[1:]
        self._rows, self._columns, self._cost = _units(ConeProgram(P, c, A, b, cones))
        R, C = sp.diags_array(self._rows), sp.diags_array(self._columns)
        scaled = C @ P @ C / self._cost, self._columns * c / self._cost, R @ A @ C, self._rows * b
        self.program = ConeProgram(*scaled, cones)

    def _cones(self) -> Cones:
        def rows(kind: str) -> int:
            return sum(rows.shape[0] for _, each, rows in self._parts if each.kind == kind)

        def shapes(kind: str) -> list:
            found = (each.shapes for _, each, _ in self._parts if each.kind == kind)
            return [shape for some in found for shape in np.asarray(some).tolist()]

        power = [(alpha, 1 - alpha) for alpha in shapes("power")]
        counts = rows("zero"), rows("nonneg"), shapes("soc"), shapes("psd"), rows("exp") // 3
        return Cones(*counts, power, "upper")

    def invert(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Hints]:
        """z and the terms' multipliers, from the program's x and y."""
        x, y = np.append(1.0, self._columns * x), self._cost * self._rows * y
        slopes = [e.form.cost + e.form.hessian @ (e.embedding @ x) for e in self._terms]
        for k, each, rows in self._parts:
            own, y = y[: rows.shape[0]], y[rows.shape[0] :]
            if k >= 0:
                slopes[k] -= own @ each.rows
        multipliers = [
            None if e.term.function.quadratic and e.term.function.smooth else a[1:][: e.term.height]
            for e, a in zip(self._terms, slopes, strict=True)
        ]
        return x[1 : 1 + self.structure.width], multipliers


def _padded(rows: sp.csr_array, width: int) -> sp.csr_array:
    rows = sp.csr_array(rows)
    return sp.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))


def _units(program: ConeProgram) -> tuple[np.ndarray, np.ndarray, float]:
    """Factors for the rows and the columns, and a unit of cost, since tolerances are absolute."""
    both = sp.vstack([program.A, program.P], format="csr")
    groups = np.r_[program.cones.labels, np.full(len(program.c), -1)]
    rows, columns = equilibrate(both, groups, sweeps=10)
    rows = rows[: len(program.b)]
    meant = np.abs(program.b) > TRACE * min(1.0, np.abs(program.b).max(initial=0.0))
    levels = np.abs(rows * program.b)[meant & (np.diff(program.A.indptr) > 0)]
    point = np.sort(levels)[(len(levels) - 1) // 4] if len(levels) else 1.0
    rows, columns = rows / point, columns * point
    costs = np.maximum(np.abs(program.c) * columns, program.P.diagonal() * columns**2)
    return rows, columns, float(np.median(costs[costs > 0])) if costs.any() else 1.0
