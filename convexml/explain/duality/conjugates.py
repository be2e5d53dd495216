"""What each kind of function adds to the dual: cᵀa − f*(a), and the domain of f*."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.explain.duality.monomials import Monomial, Summand
from convexml.explain.duality.terms import NamedTerm, shaped
from convexml.functions import Piecewise
from convexml.functions.balls import Ball1, Ball2
from convexml.functions.exponential import Loss
from convexml.functions.norms import Norms
from convexml.functions.quadratic import Quadratic
from convexml.linalg.curvature import square_root


@dataclass
class Conjugate:
    """−f*(a), for a = k ∘ e.

    A constraint's multiplier μ gives a share of r = Az + c, which is a subgradient of f* at a.

    Attributes:
        prices: each constraint that does so, the entries of e that it holds, and the direction
            in which it holds them: a sign, or an expression of unit length.
        slope: the rest of that subgradient.
    """

    gains: list[Summand] = field(default_factory=list)
    constraints: list[cp.Constraint] = field(default_factory=list)
    prices: list[tuple[cp.Constraint, Any, Any]] = field(default_factory=list)
    slope: Any = 0.0

    def require(self, constraint: cp.Constraint, direction: Any, rows: Any = ...) -> None:
        """Add a constraint of the domain."""
        self.constraints.append(constraint)
        self.prices.append((constraint, rows, direction))


def conjugate(term: NamedTerm, k: Monomial, e: Any) -> Conjugate:
    """−f*(k ∘ e), where the entries of k have one sign. Outside `Piecewise`, k is a scalar."""
    found = Conjugate()
    rule = next((rule for kind, rule in _RULES.items() if isinstance(term.function, kind)), _loss)
    rule(found, term, k, e)
    return found


def _magnitude(k: Monomial) -> Monomial:
    return k * float(np.sign(k.value.flat[0]))


def _interval(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """lo ≤ k ∘ e ≤ hi, as bounds on e."""
    f = term.function
    if np.isfinite(f.hi).all() and np.array_equal(f.lo, -f.hi):
        bound = term.setting(lambda f: f.hi) * _magnitude(k) ** -1
        found.require(cp.abs(e) <= bound.times(), e / cp.abs(e))
        return
    low, high = (lambda f: f.lo), (lambda f: f.hi)
    ends = (low, high) if k.value.flat[0] > 0 else (high, low)
    for get, direction in zip(ends, (-1.0, 1.0), strict=True):
        if np.isfinite(get(f)).all():
            bound = (term.setting(get) * k**-1).times()
            found.require(e <= bound if direction > 0 else e >= bound, direction)


def _piecewise(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """f*(a) = ½ Σ m a² on the interval."""
    _interval(found, term, k, e)
    if term.function.smooth:
        m = term.setting(lambda f: 1 / f.m) ** -1
        weight = m * k**2 * -0.5
        plain = not weight.value.ndim and e.ndim
        found.gains.append(Summand(weight, cp.sum_squares(e)) if plain else weight.dot(e**2))
        found.slope = cp.multiply((m * k).value, e)


def _length(e: Any) -> Any:
    return cp.norm(e, "fro" if e.ndim == 2 else 2)


def _norms(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """f* is zero where each group's norm is at most its weight."""
    groups, count = term.function.groups, len(term.function.weight)
    pair = (t.function.weight for t in (term.symbolic, term.nudged))  # type: ignore[attr-defined]
    bound = term.vocabulary.monomial(next(pair), next(pair), "h g k") * _magnitude(k) ** -1
    if count == 1:
        found.require(_length(e) <= bound.times(), e / _length(e))
    elif np.array_equal(groups, np.arange(count).repeat(len(groups) // count)):
        rows = shaped(e, (count, len(groups) // count))
        direction = rows / cp.norm(rows, 2, axis=1, keepdims=True)
        found.require(cp.norm(rows, 2, axis=1) <= bound.times(), direction)
    else:
        limits, flat = bound.times(), shaped(e, (-1,))
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        for g, rows in enumerate(members):
            length = _length(flat[rows])
            limit = limits[g] if bound.value.ndim else limits
            found.require(length <= limit, flat[rows] / length, rows)


def _ball2(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """f*(a) = radius · ‖a‖₂."""
    radius = term.setting(lambda f: f.radius)
    found.gains.append(Summand(radius * _magnitude(k) * -1.0, _length(e)))
    found.slope = float(radius.value * np.sign(k.value)) * e / _length(e)


def _ball1(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """f*(a) = radius · ‖a‖∞, written with the ball's own multiplier as a bound on that norm."""
    price = cp.Variable(name=term.vocabulary.fresh("mu eta"))
    found.gains.append(Summand(term.setting(lambda f: f.radius) * _magnitude(k) * -1.0, price))
    found.require(cp.abs(e) <= price, e / cp.abs(e))


def _loss(found: Conjugate, term: NamedTerm, k: Monomial, e: Any) -> None:
    """A smooth loss states its own conjugate."""
    value, domain = term.function.conjugate_of(k.times(e), lambda get: term.setting(get).times())
    found.gains.append(Summand(Monomial(-1.0), value))
    found.constraints += domain
    if isinstance(term.function, Loss):
        _interval(found, term, k, e)


def quadratic(term: NamedTerm, k: Monomial, v: Any) -> tuple[Summand, Summand]:
    """a = weight · P(kv) and −f*(a), for f(r) = ½ weight · rᵀPr. P is never inverted."""
    P, weight = term.vocabulary.form(term.function.P), term.setting(lambda f: f.weight)
    v = shaped(v, (-1,))
    a = Summand(weight * k, shaped(P @ v, term.shape))
    return a, Summand(weight * k**2 * -0.5, cp.quad_form(v, P))


def through_root(term: NamedTerm, name: str) -> tuple[Summand, Summand] | None:
    """a = weight · Rᵀv and −f*(a), if P = RᵀR is singular. Then no direction of v is idle."""
    root = square_root(term.function.P.dense())
    if not 0 < len(root) < root.shape[1]:
        return None
    v, weight = cp.Variable(len(root), name=name), term.setting(lambda f: f.weight)
    a = shaped(term.vocabulary.transposed(root, letters="R") @ v, term.shape)
    return Summand(weight, a), Summand(weight * -0.5, cp.sum_squares(v))


_RULES: dict[type, Callable[[Conjugate, NamedTerm, Monomial, Any], None]] = {
    Piecewise: _piecewise,
    Norms: _norms,
    Ball2: _ball2,
    Ball1: _ball1,
}


def is_eliminable(term: NamedTerm) -> bool:
    """Whether stationarity gives the term's multiplier, so that it needs no variable."""
    return term.selection is not None and isinstance(term.function, tuple(_RULES))


def is_form(term: NamedTerm) -> bool:
    """Whether it is a quadratic form."""
    return isinstance(term.function, Quadratic)
