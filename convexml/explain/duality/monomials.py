"""Products of named constants, and sums of such products times expressions."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np


@dataclass(eq=False)
class Factor:
    """A named number or array: its constant, its value, and its value with parameters nudged."""

    constant: cp.Expression
    value: np.ndarray
    nudged: np.ndarray


@dataclass(frozen=True)
class Monomial:
    """number · Π factorᵖ, entry by entry."""

    number: float = 1.0
    powers: dict[Factor, int] = field(default_factory=dict)

    def __mul__(self, other: Monomial | float) -> Monomial:
        other = other if isinstance(other, Monomial) else Monomial(other)
        powers = {f: self.powers.get(f, 0) + other.powers.get(f, 0) for f in self.powers}
        powers = self.powers | other.powers | powers
        return Monomial(self.number * other.number, {f: p for f, p in powers.items() if p})

    def __pow__(self, power: int) -> Monomial:
        return Monomial(self.number**power, {f: p * power for f, p in self.powers.items()})

    @property
    def value(self) -> np.ndarray:
        """Its entries."""
        return np.asarray(reduce(operator.mul, (f.value**p for f, p in self.items()), self.number))

    def items(self) -> list[tuple[Factor, int]]:
        """The factors with their powers, numbers before arrays."""
        return sorted(self.powers.items(), key=lambda item: item[0].value.ndim)

    def split(self) -> tuple[Monomial, Monomial]:
        """The scalar part, and the product of the arrays."""
        scalars = {f: p for f, p in self.items() if not f.value.ndim}
        arrays = {f: p for f, p in self.items() if f.value.ndim}
        return Monomial(self.number, scalars), Monomial(1.0, arrays)

    def times(self, expression: Any = None) -> Any:
        """Its product with an expression, as a fraction. Alone, a plain number stays a float."""
        if self.number < 0:
            return -(self * -1.0).times(expression)
        if not self.number:
            return 0.0
        top: list[Any] = [_raised(f, p) for f, p in self.items() if p > 0]
        bottom: list[Any] = [_raised(f, -p) for f, p in self.items() if p < 0]
        whole = float(np.round(1 / self.number))
        if whole > 1 and abs(whole * self.number - 1) < 1e-14 and (bottom or whole > 10):
            bottom.insert(0, whole)
        elif self.number != 1:
            top.insert(0, self.number)
        top += [] if expression is None else [expression]
        above = reduce(cp.multiply, top) if top else 1.0
        return above / reduce(cp.multiply, bottom) if bottom else above

    def dot(self, expression: cp.Expression) -> Summand:
        """Σ self ∘ expression."""
        scalar, arrays = self.split()
        if not expression.ndim:
            return Summand(scalar, expression)
        if expression.ndim == 1 and list(arrays.powers.values()) == [1]:
            return Summand(scalar, arrays.times() @ expression)
        return Summand(scalar, cp.sum(arrays.times(expression)))


def _raised(factor: Factor, power: int) -> cp.Expression:
    return reduce(cp.multiply, [factor.constant] * power)


@dataclass(frozen=True)
class Summand:
    """coefficient ∘ expression, or the coefficient alone."""

    coefficient: Monomial
    expression: Any = None

    def scaled(self, by: Monomial | float) -> Summand:
        """by ∘ self."""
        return Summand(self.coefficient * by, self.expression)


def total(summands: list[Summand]) -> Any:
    """The sum, as an expression or a float."""
    parts = [s.coefficient.times(s.expression) for s in summands if s.coefficient.number]
    return reduce(operator.add, parts) if parts else 0.0


def factored(summands: list[Summand]) -> Summand:
    """The sum as k · e, with e free of a leading sign, and of any coefficient if it is alone."""
    if len(summands) == 1:
        return summands[0]
    sign = float(np.sign(summands[0].coefficient.number))
    return Summand(Monomial(sign), total([summand.scaled(sign) for summand in summands]))
