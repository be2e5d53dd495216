"""The exponential and the power cone, each of three rows."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from convexml.functions.barrier import Block, SlackBlock
from convexml.functions.base import TINY, shrunk
from convexml.functions.cone_form import ConeForm
from convexml.functions.cones import VectorCone
from convexml.linalg.curvature import Curvature, of_roots
from convexml.linalg.storage import EPSILON

_NEWTON_STEPS = 6
"""Each equation below starts within a factor of two of its root, and then doubles its digits."""


def _columns(*parts: np.ndarray | float) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


class NonsymmetricCone(VectorCone):
    """A cone in three dimensions, with a barrier F of degree 3."""

    @property
    def block(self) -> int:
        return 3

    @abstractmethod
    def barrier_parts(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """−∇F, and for each cone a root B with BᵀB = ∇²F."""

    @abstractmethod
    def shadow(self, Y: np.ndarray) -> np.ndarray:
        """The point at which −∇F is Y."""

    def barrier_hessian(self, R: np.ndarray) -> Curvature:
        return of_roots(self.barrier_parts(R)[1])

    def barrier(self, r: np.ndarray, row_scale: np.ndarray, product: float) -> Block:
        return NonsymmetricBlock(self, self.start(row_scale), product)

    def barrier_degree(self, height: int) -> int:
        return height


class ExponentialCone(NonsymmetricCone):
    """y · exp(x / y) ≤ z with y ≥ 0. F = −log(y log(z / y) − x) − log y − log z."""

    name = "exponential cones"

    def signs(self) -> np.ndarray:
        return np.array([-1, 0, 1])

    def depth(self, R: np.ndarray) -> np.ndarray:
        return -rel_entr(R[..., 1], R[..., 2]) - R[..., 0]

    def dual_depth(self, Y: np.ndarray) -> np.ndarray:
        return Y[..., 1] - Y[..., 0] - rel_entr(-Y[..., 0], Y[..., 2])

    def inward(self, R: np.ndarray, by: np.ndarray) -> np.ndarray:
        z = R[:, 2] + by[:, 2]
        y = np.clip(np.maximum(z, 0) / np.e, R[:, 1] - by[:, 1], R[:, 1] + by[:, 1])
        return _columns(R[:, 0] - by[:, 0], y, z)

    def centre(self, S: np.ndarray) -> np.ndarray:
        x, y, z = S.T
        return _columns(np.minimum(-rel_entr(y, z), 0) - y - x, y, z)

    def envelope(self, R: np.ndarray) -> np.ndarray:
        return np.abs(R) + _columns(np.abs(R[:, 1]), 0, 0)

    def dual_envelope(self, Y: np.ndarray) -> np.ndarray:
        return np.abs(Y) + _columns(0, np.abs(Y[:, 0]), 0)

    def clip(self, a: np.ndarray) -> np.ndarray:
        u, v, w = -self.each(a).T
        u, w = np.minimum(u, 0) * (w > 0), np.maximum(w, 0)
        return -_columns(u, np.maximum(v, u + rel_entr(-u, w)), w).ravel()

    def boundary(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y, z = np.maximum(R[:, 1:], TINY).T
        return _columns(1, 1 - np.log(z / y), -y / z), _columns(0, 2 / y, 2 * y / z**2)

    def barrier_parts(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (_, y, z), depth = R.T, self.depth(R)
        outer, inner = _columns(0, 1 / y, 0), _columns(0, 0, 1 / z)
        normal = _columns(-1, np.log(z / y) - 1, y / z) / depth[:, None]
        across = (outer - inner) * np.sqrt(y / depth)[:, None]
        return normal + outer + inner, np.stack([normal, across, outer, inner], axis=1)

    def shadow(self, Y: np.ndarray) -> np.ndarray:
        # The ratio q of the depth to y solves q + log(1 + q) = level.
        m, w, level = -Y[:, 0], Y[:, 2], self.dual_depth(Y) / -Y[:, 0]
        q = level / 2
        for _ in range(_NEWTON_STEPS):
            q += (level - q - np.log1p(q)) * (1 + q) / (2 + q)
        y, z = 1 / (m * q), (1 + 1 / q) / w
        return _columns(y * np.log(z / y) - 1 / m, y, z)

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        return (self.each(nonzero)[:, 1:2] & (self.signs() > 0)).ravel()

    def loosening(self, levels: np.ndarray) -> np.ndarray:
        return ((self.each(levels)[:, 1:2] > 0) & (self.signs() != 0)).ravel()

    def cone_form(self, form: ConeForm) -> None:
        form.require("exp", form.r)


@dataclass(eq=False)
class PowerCone(NonsymmetricCone):
    """|z| ≤ φ = xᵅ yᵝ with β = 1 − α. F = −log(φ² − z²) − β log x − α log y."""

    exponents: np.ndarray
    """α, β and 0 for each cone."""

    name = "power cones"

    def signs(self) -> np.ndarray:
        return np.array([1, 1, 0])

    @property
    def _powers(self) -> np.ndarray:
        return self.each(self.exponents)[:, :2]

    def _mean(self, heads: np.ndarray) -> np.ndarray:
        both = np.abs(heads) ** self._powers
        return both[..., 0] * both[..., 1]

    def depth(self, R: np.ndarray) -> np.ndarray:
        least = np.minimum(R[..., 0], R[..., 1])
        return np.where(least < 0, least, self._mean(R[..., :2]) - np.abs(R[..., 2]))

    def dual_depth(self, Y: np.ndarray) -> np.ndarray:
        return self.depth(Y / _columns(*self._powers.T, 1))

    def inward(self, R: np.ndarray, by: np.ndarray) -> np.ndarray:
        return np.column_stack([R[:, :2] + by[:, :2], shrunk(R[:, 2], by[:, 2])])

    def centre(self, S: np.ndarray) -> np.ndarray:
        return S * self.signs() * np.maximum(S[:, 2] / self._mean(S[:, :2]), 1)[:, None]

    def envelope(self, R: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(R), _columns(0, 0, self._mean(R[:, :2])))

    def dual_envelope(self, Y: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(Y), _columns(0, 0, self._mean(Y[:, :2] / self._powers)))

    def clip(self, a: np.ndarray) -> np.ndarray:
        heads = np.minimum(self.each(a)[:, :2], 0)
        most = self._mean(heads / self._powers)
        return np.column_stack([heads, np.clip(self.each(a)[:, 2], -most, most)]).ravel()

    def boundary(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heads = np.maximum(R[:, :2], TINY)
        mean = self._mean(heads)[:, None]
        bend = 2 * self._powers.prod(axis=1, keepdims=True) * mean / heads**2
        return _columns(*(-self._powers * mean / heads).T, np.sign(R[:, 2])), _columns(*bend.T, 0)

    def barrier_parts(self, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (x, y, z), (alpha, beta), mean = R.T, self._powers.T, self._mean(R[:, :2])
        sides = [
            _columns(alpha * mean / x, beta * mean / y, sign) / (mean + sign * z)[:, None]
            for sign in (1, -1)
        ]
        bend = np.sqrt(2 * alpha * beta * mean / (mean - z) * mean / (mean + z))
        rest = [(bend / x, -bend / y, 0), (beta**0.5 / x, 0, 0), (0, alpha**0.5 / y, 0)]
        slope = sides[0] + sides[1] + _columns(beta / x, alpha / y, 0)
        return slope, np.stack([*sides, *(_columns(*row) for row in rest)], axis=1)

    def shadow(self, Y: np.ndarray) -> np.ndarray:
        # With q = (φ² − z²) / z², Σ 2α log(1 + cq) − log(1 + q) = level, where c = 1 + β / 2α.
        powers, ratio = self._powers, np.abs(Y[:, 2]) / self._mean(Y[:, :2] / self._powers)
        c, level = 1 + powers[:, ::-1] / (2 * powers), -2 * np.log(np.maximum(ratio, TINY))
        t = level / 2
        for _ in range(_NEWTON_STEPS):
            q = np.expm1(t)[:, None]
            error = (2 * powers * np.log1p(c * q)).sum(axis=1) - t - level
            t -= error / ((2 * powers * c * (1 + q) / (1 + c * q)).sum(axis=1) - 1)
        share = 1 + 1 / np.expm1(t)
        heads = (2 * powers * share[:, None] + powers[:, ::-1]) / Y[:, :2]
        return np.column_stack([heads, -Y[:, 2] * self._mean(heads) ** 2 / (2 * share)])

    def positive_rows(self, nonzero: np.ndarray) -> np.ndarray:
        return (self.each(nonzero)[:, 2:] & (self.signs() > 0)).ravel()

    def loosening(self, levels: np.ndarray) -> np.ndarray:
        return ((self.each(levels)[:, [1, 0, 2]] > 0) & (self.signs() != 0)).ravel()

    def cone_form(self, form: ConeForm) -> None:
        form.require("power", form.r, shapes=self._powers[:, 0])


def _times(M: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.einsum("kij,kj->ki", M, v)


def _dots(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.einsum("ki,ki->k", u, v)[:, None]


class NonsymmetricBlock(SlackBlock):
    """Dahl and Andersen's scaling, which takes the slack to its dual, and also shadow to shadow."""

    def __init__(self, cone: NonsymmetricCone, start: np.ndarray, product: float) -> None:
        self.cone = cone
        super().__init__(start.ravel(), product * cone.barrier_parts(start)[0].ravel(), start.size)

    def scaling(self) -> Curvature:
        cone, S, Y = self.cone, self.cone.each(self.slack), self.cone.each(self.dual)
        self.central, root = cone.barrier_parts(S)
        self.R = np.asarray(np.linalg.qr(root, mode="r"))
        self.inverse = np.linalg.inv(self.R)
        # In these coordinates the barrier's Hessian is the identity, and −∇F is the slack.
        s, y, mu = _times(self.R, S), _times(self.inverse.swapaxes(1, 2), Y), _dots(S, Y) / 3
        d_s, d_y = s - mu * _times(self.R, cone.shadow(Y)), y / mu - s
        d_s, d_y = d_s - s * _dots(d_s, y) / _dots(s, y), d_y - s * _dots(d_y, s) / _dots(s, s)
        # On the central path both differences are only rounding, and any direction across s serves.
        clear = _dots(d_s, d_y) > np.sqrt(EPSILON) + 0.01 * np.abs(_dots(s, s) - 3)
        across = np.cross(s, np.eye(3)[np.abs(s).argmin(axis=1)])
        d_s, d_y = np.where(clear, d_s, across), np.where(clear, d_y, across)
        third = np.cross(s, d_s)
        rows = [
            y / mu / np.sqrt(3),
            d_y / np.sqrt(_dots(d_s, d_y)),
            third / np.sqrt(_dots(third, third)),
        ]
        return of_roots(np.sqrt(mu)[:, None] * np.stack(rows, axis=1) @ self.R)

    def wanted(self, target: float) -> np.ndarray:
        if not target:
            return -self.dual
        # The corrector is ½ F‴[Δs, ∇²F⁻¹Δy], here by differences over a hundredth of the depth.
        S, d_s, d_y = map(self.cone.each, (self.slack, self.d_slack, self.d_dual))
        v, seen = (
            _times(self.inverse, _times(self.inverse.swapaxes(1, 2), d_y)),
            _times(self.R, d_s),
        )
        step = 0.01 / (np.sqrt(_dots(seen, seen)) + TINY)
        roots = (self.cone.barrier_parts(S + side * step * d_s)[1] for side in (1, -1))
        ahead, behind = (_times(B.swapaxes(1, 2), _times(B, v)) for B in roots)
        second = np.nan_to_num((ahead - behind) / (4 * step), posinf=0, neginf=0)
        return (target * self.central + second).ravel() - self.dual

    def longest_step(self) -> float:
        each = self.cone.each
        S, Y, d_s, d_y = map(each, (self.slack, self.dual, self.d_slack, self.d_dual))

        def longest(lengths: np.ndarray) -> int:
            at = lengths[:, None, None]
            inside = (self.cone.depth(S + at * d_s) > 0) & (self.cone.dual_depth(Y + at * d_y) > 0)
            return int(np.append(inside.all(axis=1), False).argmin())

        if (k := longest(_LENGTHS)) == len(_LENGTHS):
            return np.inf
        return _LENGTHS[max(k - 1, 0)] * bool(k)


_LENGTHS = np.r_[1 / (1 + 1.6 ** np.arange(24.0, -11, -1)), 1.0, 1.02]
"""The steps that are tried, which lie closest together near 0 and near 1."""
