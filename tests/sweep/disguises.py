"""A base problem under a random combination of disguises, none of which changes its answer.

With `case = draw(seed)`, the variable "z" of `case.problem()` is optimal at
`case.disguised(case.truth.minimiser)`. To take disguises off, shorten `case.disguises`.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from tests.sweep.bases import BASES, N
from tests.sweep.checks import BLUR
from tests.sweep.truth import REACH, Truth, truth_of

COARSEST = 1e-5
"""The most that rounding may move a row, so that it moves the minimiser by 1e-3 at most."""


class Unknown:
    """The base's x, held by the variable z = offset + unit · x.

    If `in_data`, the offset and the unit are multiplied into each row's numbers, as they are in
    measurements. Otherwise they stand in the expression. `shake` gives an error for each constant.
    """

    def __init__(self, offset=0.0, unit=1.0, in_data=True, outlier=0.0, shake=np.zeros):
        self.z = cp.Variable(N, name="z")
        self.offset, self.unit = offset * np.ones(N), unit * np.ones(N)
        self.in_data, self.outlier, self.shake = in_data, outlier, shake
        self.outlier_slope = 0.0

    def __call__(self, A=None, b=0.0):
        """Ax − b, where A is the identity unless it is given."""
        b = b + self.shake(N if A is None else A.shape[:-1])
        if A is not None and self.in_data:
            return A / self.unit @ self.z - (b + A / self.unit @ self.offset)
        if self.in_data:
            return (self.z - (self.offset + self.unit * b)) / self.unit
        x = self.z - self.offset if self.offset.any() else self.z
        x = x / self.unit if (self.unit != 1).any() else x
        x = x if A is None else A @ x
        return x - b if np.any(b) else x

    def within(self, lower=None, upper=None):
        """Bounds on x, written on z."""
        bounds = [] if lower is None else [self.z >= self.offset + self.unit * lower]
        return bounds if upper is None else [*bounds, self.z <= self.offset + self.unit * upper]

    def with_outlier(self, A, b, slope):
        """Ax − b with its first entry far below 0, where the loss is linear with this slope.

        Moving that row's target further adds a constant to the cost.
        """
        self.outlier_slope += slope
        return self(A, b + (np.arange(len(A)) == 0) * (4 * REACH + self.outlier))


@dataclass
class Statement:
    """A problem on its way through the disguises. Its value is scale · (the base's + Σ added)."""

    x: Unknown
    cost: cp.Expression
    constraints: list
    bounded: bool
    added: list
    scale: float = 1.0
    neighbour: tuple = ()
    """A further variable, and its best value as an expression in x."""

    def __post_init__(self):
        self.base_constraints = list(self.constraints)

    def problem(self):
        sense = cp.Minimize if self.scale > 0 else cp.Maximize
        cost = self.cost if self.scale == 1 else self.scale * self.cost
        return cp.Problem(sense(cost), self.constraints)


def _power(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def _rewritten(constraint, factor):
    """The same constraint, with both sides multiplied by positive factors."""
    return type(constraint)(*(cp.multiply(factor, side) for side in constraint.args))


def _rescaled_rows(rng, s):
    shapes = [rule.shape if rng.random() < 0.5 else None for rule in s.constraints]
    pairs = zip(s.constraints, shapes, strict=True)
    s.constraints = [_rewritten(rule, _power(rng, -8, 8, shape or None)) for rule, shape in pairs]


def _repeated_constraints(rng, s):
    # A power of two adds no rounding, so that the copy of an equation agrees with it.
    s.constraints += [_rewritten(rule, 2.0 ** rng.integers(3)) for rule in s.constraints]


def _redundant_constraints(rng, s):
    """The sum of each affine constraint's rows, as an inequality, and rows that are slack."""
    s.constraints += [cp.sum(rule.expr) <= 0 for rule in s.constraints if rule.expr.is_affine()]
    if s.bounded:
        s.constraints.append(s.x(rng.uniform(-1, 1, (3, N)), 2 * N * REACH) <= 0)


def _far_bounds(rng, s):
    s.constraints += s.x.within(-_power(rng, 4, 15), _power(rng, 4, 15))


def _idle_penalty(rng, s):
    excess = cp.pos(s.x(b=2 * REACH))
    s.cost += _power(rng, 4, 12) * (
        cp.sum(excess) if rng.random() < 0.7 else cp.sum_squares(excess)
    )


def _neighbour(rng, s):
    """A variable with a large value or a large cost, which shares nothing with x."""
    u, size = cp.Variable(name="u"), _power(rng, 4, 10)
    level, weight = (size, 1.0) if rng.random() < 0.5 else (1.0, size)
    s.cost += weight * u
    s.constraints.append(u >= level)
    s.added.append(size)
    s.neighbour = (u, cp.Constant(level))


def _loosely_coupled_neighbour(rng, s):
    _neighbour(rng, s)
    u, level = s.neighbour
    s.constraints.append(s.x(np.ones(N)) <= 2 * N * REACH / level.value * u)


def _tightly_coupled_neighbour(rng, s):
    """u ≥ size + aᵀx is active, and the cost u − aᵀx is then a constant."""
    u, size, a = cp.Variable(name="u"), _power(rng, 4, 9), rng.normal(size=N)
    s.cost += u - s.x(a)
    s.constraints.append(u >= s.x(a, -size))
    s.added.append(size)
    s.neighbour = (u, s.x(a, -size))


def _large_constant(rng, s):
    constant = rng.choice([-1, 1]) * _power(rng, 5, 11)
    s.cost += constant
    s.added.append(constant)


def _scaled_cost(factor):
    def change(rng, s):
        s.scale *= factor(rng)

    return change


def _timestamps(rng):
    return {"offset": 1.7e9, "unit": rng.choice([1.0, 60.0, 3600.0, 86400.0])}


# Each gives arguments of `Unknown`.
COORDINATES = {
    "large units": lambda rng: {"unit": _power(rng, 3, 10)},
    "small units": lambda rng: {"unit": _power(rng, -10, -3)},
    "mixed units": lambda rng: {"unit": _power(rng, -6, 6, N)},
    "timestamps": _timestamps,
    "offsets": lambda rng: {"offset": rng.choice([-1, 0, 1], N) * _power(rng, -2, 10, N)},
    "far outlier": lambda rng: {"outlier": _power(rng, 4, 11)},
}
# Each edits a `Statement`. They are applied in this order.
CHANGES = {
    "redundant constraints": _redundant_constraints,
    "far bounds": _far_bounds,
    "neighbour": _neighbour,
    "loosely coupled neighbour": _loosely_coupled_neighbour,
    "tightly coupled neighbour": _tightly_coupled_neighbour,
    "rescaled rows": _rescaled_rows,
    "repeated constraints": _repeated_constraints,
    "idle penalty": _idle_penalty,
    "large constant": _large_constant,
    "large cost": _scaled_cost(lambda rng: _power(rng, 3, 12)),
    "small cost": _scaled_cost(lambda rng: _power(rng, -12, -3)),
    "maximised": _scaled_cost(lambda rng: -1.0),
}
DISGUISES = [*COORDINATES, *CHANGES]

_ALTERNATIVES = [
    {"large units", "small units", "mixed units", "timestamps"},
    {"timestamps", "offsets"},
    {"neighbour", "loosely coupled neighbour", "tightly coupled neighbour"},
    {"large cost", "small cost"},
]
# These are idle only near the origin, and would stop a ray.
_BOUNDING = {"far bounds", "idle penalty", "loosely coupled neighbour"}


@dataclass
class Disguised:
    """A base, what is known of it, and its disguises. `data` seeds the base's numbers."""

    seed: int
    base: str
    data: tuple
    truth: Truth
    disguises: list

    def _generator(self, name):
        # Each disguise has its own, so that it stays the same when another is taken off.
        return np.random.default_rng([self.seed, *name.encode()])

    def unknown(self):
        arguments = {"in_data": self._generator("spelling").random() < 0.5}
        for name in COORDINATES:
            if name in self.disguises:
                arguments |= COORDINATES[name](self._generator(name))
        return Unknown(**arguments)

    def statement(self):
        x = self.unknown()
        cost, constraints = BASES[self.base][0](np.random.default_rng(self.data), x)
        bounded = self.truth.status != "unbounded"
        statement = Statement(x, cost, constraints, bounded, [x.outlier_slope * x.outlier])
        for name, change in CHANGES.items():
            if name in self.disguises:
                change(self._generator(name), statement)
        return statement

    def problem(self):
        """The Problem that convexml is given."""
        return self.statement().problem()

    def disguised(self, point):
        """The value of z at a value of x."""
        x = self.unknown()
        return x.offset + x.unit * point

    @property
    def rounding(self):
        """How far rounding can move a row of the base, in the base's units.

        A row adds N + 1 products of a coefficient near 1 and z / unit, each rounded a few times.
        """
        x = self.unknown()
        return BLUR * (np.abs(x.offset / x.unit).max() + REACH)

    def __str__(self):
        return f"{self.base} [{', '.join(self.disguises)}]"


def draw(seed):
    """The case of this seed. The bases take turns, so adding one changes what a seed means."""
    name = list(BASES)[seed % len(BASES)]
    function, status = BASES[name]
    for attempt in range(200):
        if truth := truth_of(function, status, (seed, attempt), Unknown):
            break
    else:
        raise ValueError(f"{name} has no unique, well-conditioned minimiser in 200 draws.")
    x = Unknown()
    _, constraints = function(np.random.default_rng(0), x)
    unfit = set(_BOUNDING) if status == "unbounded" else set()
    unfit |= set() if x.outlier_slope else {"far outlier"}
    unfit |= set() if constraints else {"rescaled rows", "repeated constraints"}
    rng = np.random.default_rng([seed, *b"disguises"])
    number = rng.choice(5, p=[0.05, 0.2, 0.25, 0.25, 0.25])
    # Few bases can take an outlier, so those draw it more often.
    odds = np.array([(d not in unfit) * (6 if d == "far outlier" else 1) for d in DISGUISES])
    while True:
        chosen = set(rng.choice(DISGUISES, number, replace=False, p=odds / odds.sum()))
        case = Disguised(seed, name, (seed, attempt), truth, [d for d in DISGUISES if d in chosen])
        if all(len(chosen & group) < 2 for group in _ALTERNATIVES) and case.rounding <= COARSEST:
            return case
