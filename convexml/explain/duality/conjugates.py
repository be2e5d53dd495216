"""What a term adds to the dual: −f*(a) from its `conjugate`, and a domain from its `slopes`."""

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.explain.duality.formulas import Summand, times
from convexml.explain.duality.terms import NamedTerm, gathered, shaped
from convexml.functions.base import euclidean_norm


@dataclass
class DualTerm:
    """−f*(k ∘ e) as `gains`, and its domain as `constraints`.

    Its subgradient in e gives back r = Az + c. Each constraint's multiplier is a share of that.

    Attributes:
        normals: for each constraint, the entries of e that it holds, and the direction in which
            it holds them: a sign, or an expression of unit length.
        gradient: the rest of that subgradient.
    """

    gains: list[Summand] = field(default_factory=list)
    constraints: list[cp.Constraint] = field(default_factory=list)
    normals: list[tuple[Any, Any]] = field(default_factory=list)
    gradient: Any = 0.0

    def require(self, constraint: cp.Constraint, direction: Any, rows: Any = ...) -> None:
        """Add a constraint of the domain."""
        self.constraints.append(constraint)
        self.normals.append((rows, direction))


def dual_term(term: NamedTerm, k: Any, e: Any) -> DualTerm:
    """−f*(k ∘ e). k is a scalar or, for a separable function, may be an array of one sign."""
    found, slopes, finite = DualTerm(), term.slopes, term.conjugate
    if slopes.totals is not None:
        found.constraints += _simplex(term, times(k, e))
    elif slopes.radii is not None:
        _ball(found, term, term.named(slopes.radii / abs(k)), e)
    else:
        _box(found, term, k, e)
    if finite is None:
        return found
    if not finite.degree:
        found.gains.append(term.dot(-finite.weight, finite.atom(times(k, e))))
        return found
    weight, value = finite.weight * abs(k) ** finite.degree, finite.atom(e)
    if finite.largest:
        # As a bound on each entry, it has multipliers, which tell what no gradient could.
        value = cp.Variable(name=term.vocabulary.fresh("mu eta"))
        found.require(finite.atom(e) <= value, finite.gradient(e))
    else:
        found.gradient = cp.multiply(np.ravel(weight), shaped(finite.gradient(e), (-1,)))
    found.gains.append(term.dot(-weight, value))
    return found


def _box(found: DualTerm, term: NamedTerm, k: Any, e: Any) -> None:
    """lo ≤ k ∘ e ≤ hi, as bounds on e."""
    lo, hi = term.slopes.lo, term.slopes.hi
    if np.isfinite(hi).all() and (lo == -hi).all():
        found.require(cp.abs(e) <= term.named(hi / abs(k)), e / cp.abs(e))
        return
    for end, direction in zip((lo, hi) if np.min(k) > 0 else (hi, lo), (-1.0, 1.0), strict=True):
        if np.isfinite(end).all():
            bound = term.named(end / k)
            found.require(e <= bound if direction > 0 else e >= bound, direction)


def _ball(found: DualTerm, term: NamedTerm, radii: Any, e: Any) -> None:
    """The norm of each group of e is at most its radius."""
    groups = term.slopes.groups
    if not groups.any():
        found.require(euclidean_norm(e) <= radii, e / euclidean_norm(e))
    elif (rows := _by_group(e, groups)) is not None:
        direction = rows / cp.norm(rows, 2, axis=1, keepdims=True)
        found.require(cp.norm(rows, 2, axis=1) <= radii, direction)
    else:
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        for g, rows in enumerate(members):
            length = cp.norm(some := shaped(e, (-1,))[rows])
            found.require(length <= (radii[g] if np.shape(radii) else radii), some / length, rows)


def _simplex(term: NamedTerm, a: Any) -> list[cp.Constraint]:
    """a ≥ lo, and what each group has above lo adds up to its total."""
    groups, above = term.slopes.groups, a - term.named(term.slopes.lo)
    if not groups.any():
        sums = cp.sum(above)
    elif (rows := _by_group(above, groups)) is not None:
        sums = cp.sum(rows, axis=1)
    else:
        sums = gathered(above, groups, groups.max() + 1, term.vocabulary)
    return [above >= 0, sums == term.named(term.slopes.totals)]


def _by_group(e: Any, groups: np.ndarray) -> Any:
    """e with a row for each group, if those are runs of equal length."""
    count = int(groups.max()) + 1
    in_runs = np.array_equal(groups, np.arange(count).repeat(len(groups) // count))
    return shaped(e, (count, len(groups) // count)) if in_runs else None
