"""Functions of symmetric matrices: the semidefinite cone, and −log det."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.errors import TooLargeError
from convexml.functions.barrier import Block, SlackBlock
from convexml.functions.base import TINY, Face, Function, Slopes
from convexml.functions.cone_form import ConeForm
from convexml.functions.cones import Cone
from convexml.functions.powers import Power
from convexml.linalg.congruence import Congruence, as_matrices, as_rows, triangle, turned
from convexml.linalg.storage import EPSILON

_MOST_NORMALS = 10**6
"""A face has an equation for each pair of null vectors, and each has an entry for every row."""


def _spectra(X: np.ndarray, roots: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """λ, V and d with X = diag(d) V diag(λ) Vᵀ diag(d). By default d gives a unit diagonal."""
    d = np.sqrt(np.abs(X.diagonal(0, 1, 2)) + TINY) if roots is None else roots
    values, vectors = np.linalg.eigh(np.nan_to_num(X / d[:, None] / d[:, :, None]))
    return values, vectors, d[:, :, None]


def _rounding(side: int) -> float:
    """The error of an eigenvalue, for a unit diagonal: a few ε of the norm, at most `side`."""
    return 4 * EPSILON * side


def _inverse_root(X: np.ndarray) -> np.ndarray:
    """G with GGᵀ = X⁻¹. An eigenvalue that is not positive is taken to be only rounding."""
    values, vectors, d = _spectra(X)
    return vectors / d / np.sqrt(np.maximum(values, EPSILON))[:, None]


@dataclass(eq=False)
class SemidefiniteCone(Cone):
    """Each block of r is the triangle of a positive semidefinite matrix, `side` by `side`."""

    side: int

    name = "semidefinite cones"
    of_matrices = True

    @property
    def block(self) -> int:
        return self.side * (self.side + 1) // 2

    def signs(self) -> np.ndarray:
        return as_rows(np.eye(self.side))

    def _diagonals(self, R: np.ndarray) -> np.ndarray:
        return R[:, self.signs() > 0]

    def _with_diagonals(self, d: np.ndarray) -> np.ndarray:
        return d[:, triangle(self.side)[0]] * self.signs()

    def depth(self, R: np.ndarray) -> np.ndarray:
        return _spectra(as_matrices(R, self.side))[0][:, 0] + _rounding(self.side)

    def inward(self, R: np.ndarray, by: np.ndarray) -> np.ndarray:
        # By Gershgorin's theorem, this diagonal outweighs any change of the entries.
        d = np.sqrt(np.maximum(np.abs(self._diagonals(R)), self._diagonals(by)))
        seen = np.divide(1, d, out=np.zeros(d.shape), where=d > 0)
        E = as_matrices(by, self.side)
        added = self._with_diagonals(d * np.einsum("kij,kj->ki", E, seen))
        # Beside a diagonal entry that is exactly zero, an entry must vanish by itself.
        return np.where((self.envelope(R + added) == 0) & (np.abs(R) <= by), 0.0, R + added)

    def centre(self, S: np.ndarray) -> np.ndarray:
        d = np.sqrt(self._diagonals(S))
        largest = (as_matrices(S, self.side) / d[:, None] / d[:, :, None]).max(axis=(1, 2))
        return self._with_diagonals(d**2 * largest[:, None])

    def start(self, row_scale: np.ndarray) -> np.ndarray:
        # An entry off the diagonal that is zero asks for no larger a matrix.
        return super().start(row_scale + TINY**2 * np.resize(self.signs() == 0, len(row_scale)))

    def envelope(self, R: np.ndarray) -> np.ndarray:
        d, (i, j, factor) = np.sqrt(np.abs(self._diagonals(R))), triangle(self.side)
        return d[:, i] * d[:, j] * factor

    def clip(self, a: np.ndarray) -> np.ndarray:
        Y = as_matrices(-a, self.side)
        positive = Y.diagonal(0, 1, 2) > 0
        values, vectors, d = _spectra(Y := Y * positive[:, None] * positive[:, :, None])
        lacking = np.where(values < -_rounding(self.side), values, 0.0)
        if positive.all() and not lacking.any():
            return a
        return -as_rows(Y - (d * vectors * lacking[:, None]) @ turned(d * vectors))

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        beside = as_matrices(self.each(nonzero) * (1 - self.signs()), self.side).any(axis=1)
        return self._with_diagonals(beside).ravel() > 0

    def barrier_hessian(self, R: np.ndarray) -> Congruence:
        G = _inverse_root(as_matrices(R, self.side))
        return Congruence(G, G)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        if len(r) * self.block > _MOST_NORMALS:
            raise TooLargeError("The face of so large a semidefinite cone has too many equations.")
        roots = np.sqrt(self._diagonals(self.start(row_scale)))
        values, vectors, d = _spectra(as_matrices(r, self.side), roots)
        Y = turned(d * vectors) @ as_matrices(-a, self.side) @ (d * vectors)
        # The null space is where the multiplier outweighs the matrix.
        pushed = np.linalg.eigvalsh(np.nan_to_num(values[:, None] * np.eye(self.side) * size - Y))
        null, Q = pushed < 0, vectors / d
        if not null.any():
            return Face(np.zeros(len(r)))
        Y = Y * null[:, None] * null[:, :, None]
        sizes, axes = np.linalg.eigh(Y)
        left = Q @ axes * np.sqrt(2 * np.maximum(sizes, 0))[:, None]
        right = Q * (~null / np.sqrt(np.maximum(values, EPSILON)))[:, None]
        normals = []
        for basis, count in zip(turned(Q), null.sum(axis=1), strict=True):
            i, j = np.tril_indices(count)
            normals.append(as_rows(basis[i, :, None] * basis[j, None]).reshape(-1, self.block))
        stacked = sp.block_diag([*map(sp.coo_array, normals)], format="csr")
        return Face(-as_rows(Q @ Y @ turned(Q)), Congruence(left, right), normals=stacked)

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return SemidefiniteBlock(as_matrices(self.start(row_scale), self.side), product)

    def barrier_degree(self, height: int) -> int:
        return height // self.block * self.side

    def cone_form(self, form: ConeForm) -> None:
        form.require("psd", form.r, shapes=np.full(form.r.shape[0] // self.block, self.side))


@dataclass(eq=False)
class LogDet(Function):
    """f(r) = −weight · log det X, where r is the triangle of X, which is in the `domain`."""

    weight: float
    domain: SemidefiniteCone

    name = "a log-determinant"
    has_domain = of_matrices = True

    @property
    def smooth(self) -> bool:
        return True

    @property
    def flattens(self) -> bool:
        return True

    def _matrix(self, r: np.ndarray) -> np.ndarray:
        return as_matrices(r, self.domain.side)

    def value(self, r: np.ndarray) -> float:
        values, _, d = _spectra(self._matrix(r))
        return -self.weight * float(np.log(np.maximum(values, TINY) * d[:, :, 0] ** 2).sum())

    def value_and_gradient(self, r: np.ndarray) -> tuple[float, np.ndarray]:
        return self.value(r) if self.domain.depth(r[None]) > 0 else np.inf, self.gradient(r)

    def gradient(self, r: np.ndarray) -> np.ndarray:
        G = _inverse_root(self._matrix(r))
        return -self.weight * as_rows(G @ turned(G))

    def curvature(self, r: np.ndarray) -> Congruence:
        return self.domain.barrier_hessian(r).scaled(self.weight)

    def slopes(self, height: int) -> Slopes:
        box = self.domain.slopes(height)
        return Slopes(box.lo, box.hi, cone=self.domain, floor=False)

    def clip(self, a: np.ndarray) -> np.ndarray:
        return self.domain.clip(a)

    def violation(self, r: np.ndarray, row_scale: np.ndarray, roundoff: np.ndarray) -> float:
        return self.domain.violation(r, row_scale, roundoff)

    def gap(self, r: np.ndarray, a: np.ndarray, roundoff: np.ndarray) -> np.ndarray:
        # It is the gap of −log at the eigenvalues of XY, whose optimal values are the weight.
        values, vectors, d = _spectra(self._matrix(r))
        root = d * vectors * np.sqrt(np.maximum(values, 0))[:, None]
        products = np.linalg.eigvalsh(np.nan_to_num(turned(root) @ self._matrix(-a) @ root))[0]
        ones = np.ones(len(products))
        noise = np.abs(a) @ roundoff / self.weight
        gap = Power(self.weight * ones, 0.0).gap(products / self.weight, -self.weight * ones, noise)
        worth = self.distance(r) * self.gradient_size(a) + TINY
        return worth * (gap.sum() / worth.sum())

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        return self.domain.signs() > 0

    def distance(self, r: np.ndarray) -> np.ndarray:
        return self.domain.distance(r)

    def gradient_size(self, a: np.ndarray) -> np.ndarray:
        return self.domain.gradient_size(a)

    def slope_range(self, r: np.ndarray, a: np.ndarray, length: np.ndarray) -> np.ndarray:
        return self.gradient_size(a)

    def face(self, r: np.ndarray, a: np.ndarray, row_scale: np.ndarray, size: float) -> Face:
        return Face(self.gradient(r), self.curvature(r))

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return SemidefiniteBlock(self._matrix(self.domain.start(row_scale)), product, self.weight)

    def barrier_degree(self, height: int) -> int:
        return self.domain.side

    def cone_form(self, form: ConeForm) -> None:
        # det X is the largest Π Zᵢᵢ over triangular Z with [X Z; Zᵀ diag Z] ⪰ 0.
        side, (i, j, _) = self.domain.side, triangle(self.domain.side)
        Z, logs = form.variables(len(i)), form.variables(side)
        diagonal = Z[np.flatnonzero(i == j)]
        below, right = np.r_[i, side + j, side : 2 * side], np.r_[j, i, side : 2 * side]
        place = below * (below + 1) // 2 + right
        rows = form.sums(sp.vstack([form.r, np.sqrt(2) * Z, diagonal]), place)
        form.require("psd", rows, shapes=[2 * side])
        form.require("exp", logs, form.constants(np.ones(side)), diagonal)
        form.minimize(np.full(side, -self.weight), logs)


class SemidefiniteBlock(SlackBlock):
    """XY = (natural + μ)I, where μ goes to zero, with Nesterov and Todd's scaling GᵀXG = Λ."""

    def __init__(self, X: np.ndarray, product: float, natural: float = 0.0) -> None:
        self.side, self.natural = X.shape[1], natural
        dual = (natural + product) * as_rows(np.linalg.inv(X))
        super().__init__(as_rows(X), dual, len(X) * self.side)

    def scaling(self) -> Congruence:
        left, right = (
            np.linalg.cholesky(as_matrices(v, self.side)) for v in (self.dual, self.slack)
        )
        U, self.middle, V = np.linalg.svd(turned(left) @ right)
        root = np.sqrt(self.middle)[:, None]
        self.G, self.inverse = left @ U / root, right @ turned(V) / root
        return Congruence(self.G, self.G)

    def wanted(self, target: float) -> np.ndarray:
        products = (self.natural + target) * np.eye(self.side)
        if target:
            second = self.steps[0] @ self.steps[1]
            products = products - (second + turned(second)) / 2
        means = (self.middle[:, None] + self.middle[:, :, None]) / 2
        return as_rows(self.G @ (products / means) @ turned(self.G)) - self.dual

    def longest_step(self) -> float:
        pairs = (self.G, self.d_slack), (self.inverse, self.d_dual)
        self.steps = np.array([turned(M) @ as_matrices(v, self.side) @ M for M, v in pairs])
        root = np.sqrt(self.middle)
        fall = -np.linalg.eigvalsh(self.steps / root[:, None] / root[:, :, None]).min()
        return 1 / fall if fall > 0 else np.inf

    def gap(self, length: float = 0.0) -> float:
        if not self.natural:
            return super().gap(length)
        X = as_matrices(self.slack + length * self.d_slack if length else self.slack, self.side)
        Y = as_matrices(self.dual + length * self.d_dual if length else self.dual, self.side)
        excess = X @ Y - self.natural * np.eye(self.side)
        # The root of side · Σ λ² bounds Σ |λ|, and needs no eigenvalues.
        return float(np.sqrt(self.side * abs(np.sum(excess * turned(excess)))))
