"""A problem as functions of two of its numbers, with any other at its best."""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.expressions.nodes import UnknownExpressionError
from convexml.problem import find
from convexml.result import Result
from convexml.structure import Term, read

Field = Callable[[np.ndarray], float]


class Plane:
    """The objective and the constraints over a plane.

    Attributes:
        variables: one of size two, or two of size one.
        inequalities, equations: functions of a point, which are ≤ 0 or = 0 where it is feasible.
    """

    def __init__(self, result: Result, name: str | None) -> None:
        self.problem, self.variables = result.problem, _chosen(result, name)
        own = {variable.id for variable in self.variables}
        constraints = [*self.problem.constraints, *(c for v in self.variables for c in v.domain)]
        within = [c for c in constraints if {v.id for v in c.variables()} <= own]
        self.inequalities: list[Field] = []
        self.equations: list[Field] = []
        for c in within:
            if isinstance(c, nodes.EQUATIONS):
                self.equations += [partial(self._entry, c.expr, k) for k in range(c.size)]
            elif type(c) in nodes.SIDES:
                self.inequalities.append(partial(self._excess, c))
            elif isinstance(c, cp.SOC):
                ball = cp.norm(c.args[1], 2, axis=c.axis) <= c.args[0]
                self.inequalities.append(partial(self._excess, ball))
            else:
                raise ValueError(f"contours cannot draw a {type(c).__name__} constraint.")
        self.objective: Field = partial(self._entry, self.problem.objective.expr, 0)
        if len(self.variables) < len(self.problem.variables()):
            profile = _Profile(result, self.variables)
            self.objective = profile.objective
            self.inequalities += [profile.shortfall] * bool(profile.limits)

    def _values(self, point: np.ndarray) -> dict[int, np.ndarray]:
        parts = point.reshape(len(self.variables), -1)
        return {v.id: part.reshape(v.shape) for v, part in zip(self.variables, parts, strict=True)}

    def _entry(self, expression: cp.Expression, k: int, point: np.ndarray) -> float:
        return float(np.ravel(nodes.evaluate(expression, self._values(point)))[k])

    def _excess(self, constraint: cp.Constraint, point: np.ndarray) -> float:
        return float(nodes.excess(constraint, self._values(point), {})[0].max())


def _chosen(result: Result, name: str | None) -> list[cp.Variable]:
    variables = result.problem.variables()
    if name is None and sum(v.size for v in variables) == 2:
        return sorted(variables, key=lambda v: (not isinstance(v, Coefficients), v.id))
    found = variables if name is None else [find(result.problem, name, result.names)]
    found = [v for v in found if isinstance(v, Coefficients)] or found
    if name is None and len(found) == 1 and found[0].size == 1:
        intercept = getattr(found[0], "intercept", None)
        if intercept is not None:
            return [found[0], intercept]
    pairs = [v for v in found if v.size == 2 and isinstance(v, cp.Variable)]
    if len(pairs) != 1:
        sizes = ", ".join(str(v.size) for v in found[:10])
        raise ValueError(
            f"contours needs one variable of size 2, but the sizes are {sizes}. "
            "Use two features, or choose among several with variable=."
        )
    return pairs


_TOO_MANY = (
    "contours can put slacks and one more number, such as an intercept, at their best, under "
    "linear inequalities. This problem has more than that beside the plane."
)


class _Profile:
    """The objective, minimised over the slacks, which the Structure folds, and one more number."""

    def __init__(self, result: Result, variables: list[cp.Variable]) -> None:
        try:
            canonical = read(result.problem)
        except UnknownExpressionError:
            raise ValueError(_TOO_MANY) from None
        self.structure, self.sign = canonical.structure, canonical.sign
        self.z = canonical.stack({v.id: result[v] for v in canonical.variables})[canonical.kept]
        marks = np.arange(2.0).reshape(len(variables), -1)
        marked = {v.id: m.reshape(v.shape) for v, m in zip(variables, marks, strict=True)}
        place = canonical.stack(marked)[canonical.kept]
        self.plane, self.rest = np.argsort(place)[:2], np.isnan(place)
        if self.rest.sum() > 1 or (~self.rest).sum() != 2:
            raise ValueError(_TOO_MANY)
        self.best, self.z[self.rest] = float(self.z[self.rest].sum()), 0.0
        self.limits: list[tuple[Term, np.ndarray]] = []
        for term in self.structure.terms:
            if term.function.constraint:
                slope = term.matrix.matvec(1.0 * self.rest)
                if term.function.polyhedral and not term.function.quadratic:
                    self.limits.append((term, slope))
                elif slope.any():
                    raise ValueError(_TOO_MANY)
        self.costs = self.structure.with_terms(
            [term for term in self.structure.terms if not term.function.constraint]
        )

    def _interval(self, point: np.ndarray) -> tuple[float, float, float]:
        """The least and most that the other number can be, and the excess that it cannot mend."""
        self.z[self.plane], low, high, excess = point, -np.inf, np.inf, -np.inf
        for term, slope in self.limits:
            side = 1.0 if term.function.slopes(term.height).hi[0] == np.inf else -1.0
            r, slope = side * term.residual(self.z), side * slope
            low = max(low, (-r / slope)[slope < 0].max(initial=-np.inf))
            high = min(high, (-r / slope)[slope > 0].min(initial=np.inf))
            excess = max(excess, r[slope == 0].max(initial=-np.inf))
        return low, high, excess

    def shortfall(self, point: np.ndarray) -> float:
        """At most zero if some value of the other number meets the linear inequalities."""
        low, high, excess = self._interval(point)
        return max(low - high, excess, -1e100)

    def objective(self, point: np.ndarray) -> float:
        """The objective, with the other number at its best within its interval."""
        low, high, _ = self._interval(point)

        def value(b: float) -> float:
            return self.costs.value(self.z + b * self.rest)

        # The bounds keep the search finite where the objective falls for ever without the limits.
        row_scale = 1e3 * (np.abs(self.z * self.structure.scales).max() + abs(self.best) or 1.0)
        bounds = np.clip([min(low, high), high], -row_scale, row_scale)
        if not self.rest.any():
            return self.sign * value(0.0)
        found = minimize_scalar(value, bounds=bounds, options={"xatol": 1e-7 * row_scale})
        return self.sign * found.fun
