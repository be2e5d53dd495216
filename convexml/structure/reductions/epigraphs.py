"""Move f(x) ≤ t into the objective, where t is only there to be minimised."""

from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.functions.base import worst_ratio
from convexml.functions.norms import Norms
from convexml.structure.affine import Affine, Part, added
from convexml.structure.core import ROUNDING
from convexml.structure.reader.linear import AffineReader
from convexml.structure.reader.objective import SumReader
from convexml.structure.reductions.base import Elimination
from convexml.structure.symbolic import Builder, Source, SymbolicTerm, soc_multiplier


@dataclass(eq=False)
class Epigraph(Elimination):
    """Variables t that enter f(x) + k ∘ t ≤ 0, the objective linearly, and nothing else.

    The constraint then binds, and stationarity in t fixes its `multiplier`.
    """

    columns: np.ndarray
    k: np.ndarray
    multiplier: np.ndarray
    ids: np.ndarray
    constraint: cp.Constraint
    spans: dict[int, slice]
    nonneg: bool

    def _excess(self, z: np.ndarray) -> tuple[np.ndarray, float]:
        values = {v.id: z[self.spans[v.id]].reshape(v.shape) for v in self.constraint.variables()}
        excess, size = nodes.excess(self.constraint, values, {})
        return excess.ravel(), size

    def best(self, z: np.ndarray) -> np.ndarray:
        return -self._excess(z)[0] / self.k

    def invert_multipliers(self, every: np.ndarray) -> None:
        every[self.ids] = self.multiplier

    def errors(self, z: np.ndarray, step: np.ndarray) -> tuple[float, float]:
        """How far a given t lies below f(x) and above it, against f's change over a step."""
        excess, size = self._excess(z)
        change = max(np.abs(self._excess(z + side * step)[0] - excess).max() for side in (1, -1))
        scale, rounding = np.full(len(excess), change or size), ROUNDING * size
        return worst_ratio(excess - rounding, scale), worst_ratio(-excess - rounding, scale)


def fold_epigraphs(
    reader: AffineReader, builder: Builder, unread: list[tuple[cp.Constraint, Exception]]
) -> list[tuple[Epigraph, Source]]:
    """Fold constraints that no term can state, or else raise the error that each came with.

    The builder's linear terms must already be in its linear part.
    """
    taken = _used(builder.width, [term for term in builder.terms if _sign_rows(term) is None])
    implied, found = np.zeros(builder.width, bool), []
    for constraint, error in unread:
        if (pair := _folded(reader, builder, constraint, taken)) is None:
            raise error
        found.append(pair)
        implied[pair[0].columns] = pair[0].nonneg
    builder.terms = [rest for term in builder.terms for rest in _without_implied(term, implied)]
    used = _used(builder.width, builder.terms)
    for (step, _), (_, error) in zip(found, unread, strict=True):
        if used[step.columns].any():
            raise error
    return found


def _used(width: int, terms: list[SymbolicTerm]) -> np.ndarray:
    used = np.zeros(width, bool)
    for part in (part for term in terms for part in term.affine.parts):
        used[part.columns] = True
    return used


def _sign_rows(term: SymbolicTerm) -> np.ndarray | None:
    """The variables of a term that t ≥ 0 would satisfy, if it is a lower bound on each."""
    function, parts = term.function.pieces, term.affine.parts
    if function is None or len(parts) != 1 or not parts[0].is_selection:
        return None
    inequality = (function.lo == 0) & (function.hi == np.inf) & (function.m == 0)
    bound = inequality & (parts[0].scale < 0) & (term.affine.offset <= 0)
    return parts[0].columns if bound.all() else None


def _without_implied(term: SymbolicTerm, implied: np.ndarray) -> list[SymbolicTerm]:
    """Drop t ≥ 0 where t ≥ f(x) ≥ 0 says so already."""
    if (columns := _sign_rows(term)) is None:
        return [term]
    rows = np.flatnonzero(~implied[columns])
    return [term.take(rows)] if len(rows) else []


def _folded(
    reader: AffineReader, builder: Builder, constraint: cp.Constraint, taken: np.ndarray
) -> tuple[Epigraph, Source] | None:
    is_cone = type(constraint) is cp.SOC
    if is_cone:
        shape, signed = constraint.args[0].shape, [(constraint.args[0], -1.0)]
    elif type(constraint) in nodes.SIDES and type(constraint) not in nodes.EQUATIONS:
        shape, signed = constraint.shape, nodes.summands(constraint)
    else:
        return None
    curved = [(node, sign) for node, sign in signed if not node.is_affine()]
    straight = [
        reader.broadcast(reader.read(e), e.shape, shape).scaled(sign)
        for e, sign in signed
        if e.is_affine()
    ]
    level = added(straight) if straight else None
    if level is None or (t := _minimised_part(level, builder.linear, taken)) is None:
        return None
    multiplier = -builder.linear[t.columns] / t.scale
    builder.linear[t.columns], taken[t.columns] = 0, True
    rest = level.without(t)
    sums = SumReader(reader, builder)
    sums.add_linear(rest, multiplier, constraint)
    for node, sign in curved:
        sums.collect(node, sign * sums.gathered(multiplier, node, shape))
    ids = builder.numbers(len(multiplier))
    source = Source(constraint, ids[None])
    if is_cone:
        inside = reader.read_cones(constraint)
        norms = Norms(
            multiplier, np.arange(len(multiplier)).repeat(inside.height // len(multiplier))
        )
        rows = builder.add(norms, inside, constraint, False).reshape(len(ids), -1)
        laid_out = np.column_stack([ids, rows]).reshape(1, -1)
        source = Source(constraint, laid_out, partial(_cone_multiplier, constraint))
    nonneg = all(node.is_nonneg() if sign > 0 else node.is_nonpos() for node, sign in curved)
    nonneg &= not rest.parts and bool(rest.offset.min() >= 0 > t.scale.max())
    return Epigraph(t.columns, t.scale, multiplier, ids, constraint, reader.spans, nonneg), source


def _cone_multiplier(constraint: cp.Constraint, a: np.ndarray) -> list[np.ndarray]:
    head, tail = soc_multiplier(constraint, a)
    return [-head, tail]


def _minimised_part(level: Affine, cost: np.ndarray, taken: np.ndarray) -> Part | None:
    """Distinct, unused variables that the objective pushes against the constraint."""
    if not np.isfinite(level.offset).all():
        return None
    free = (part for part in level.parts if part.is_invertible and not taken[part.columns].any())
    return next((part for part in free if (cost[part.columns] * part.scale < 0).all()), None)
