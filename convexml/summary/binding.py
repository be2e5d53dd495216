"""The constraints that hold with equality at a solution, and their multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.notation import Symbols


@dataclass(frozen=True, eq=False)
class Binding:
    """A constraint that binds.

    Attributes:
        name: its label, or else its mathematics.
        rows: the entries that bind, counted row by row from 0. A cone binds whole, and has none.
        prices: their shadow prices: multipliers with cvxpy's sign, or a cone's multiplier's norm.
        features: their features' names, where the constraint bounds or orders coefficients.
    """

    name: str
    rows: np.ndarray
    prices: np.ndarray
    features: tuple[str, ...] = ()


def binding_constraints(
    problem: cp.Problem,
    values: Mapping[int, Any],
    duals: Mapping[int, Any],
    objective: float,
    symbols: Symbols,
) -> list[Binding]:
    """Those that bind of the constraints in `duals`. It and the leaves' values are by id."""
    found, done = [], dict[int, Any]()
    largest = max((abs(values[v.id]).max() for v in problem.variables() if v.size), default=0.0)
    for constraint in {c.id: c for c in problem.constraints if c.id in duals}.values():
        dual = duals[constraint.id]
        if type(constraint) in nodes.SIDES:
            excess, size = nodes.excess(constraint, values, done)
            slack, scale = -np.broadcast_to(excess, constraint.shape).ravel(), max(size, largest)
            a = np.full(slack.shape, np.nan) if dual is None else np.ravel(dual)
            # An inexact solver leaves a trace of both slack and multiplier; the smaller is zero.
            pressed = (slack <= 1e-4 * scale) & (slack * abs(objective) < np.abs(a) * scale**2)
            rows = np.flatnonzero((slack <= 1e-12 * size) | pressed)
            a, features = a[rows], _features(constraint, rows)
        else:
            parts = [] if dual is None else dual if isinstance(dual, list) else [dual]
            a = np.sqrt([sum(np.sum(np.abs(part) ** 2) for part in parts)])
            a, rows, features = a[a * largest > 1e-6 * abs(objective)], np.zeros(0, int), ()
        if len(a):
            name = constraint.label or symbols.math(constraint).text
            found.append(Binding(name, rows, a, features))
    return found


def _features(constraint: cp.Constraint, rows: np.ndarray) -> tuple[str, ...]:
    """The features of some rows, if each side of the constraint is constant or picks them out."""
    sides = [side for side in constraint.args if side.variables()]
    picked = [_picked(side, rows) if side.shape == constraint.shape else () for side in sides]
    return tuple(map(", ".join, zip(*picked, strict=True))) if all(picked) else ()


def _picked(side: cp.Expression, rows: np.ndarray) -> tuple[str, ...]:
    """The features of some entries of an expression that only picks out coefficients."""
    w, *others = side.variables() + side.parameters()
    if not len(rows) or others or not isinstance(w, Coefficients) or not side.is_affine():
        return ()
    if w.features is None and side is w and w.ndim == 1:
        return ()
    # No sum or multiple of these marks is itself one of them.
    marks = np.log(np.pi + np.arange(w.size))
    owner = dict(zip(marks, np.repeat(np.arange(w.shape[0]), w.size // w.shape[0]), strict=True))
    picked = np.ravel(nodes.evaluate(side, {w.id: marks.reshape(w.shape)}))[rows]
    if not owner.keys() >= set(picked):
        return ()
    return tuple(w.features[owner[x]] if w.features else f"{w.name()}[{owner[x]}]" for x in picked)
