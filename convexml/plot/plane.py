"""A problem as functions of two of its numbers, with any other at its best."""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients
from convexml.linalg.storage import to_dense
from convexml.problem import find
from convexml.result import Result
from convexml.structure import read

Field = Callable[[np.ndarray], float]


class Plane:
    """The objective and the constraints over a plane.

    Attributes:
        variables: one of size two, or two of size one.
        inequalities, equations: functions of a point, which are ≤ 0 or = 0 where it is feasible.
    """

    def __init__(self, result: Result, name: str | None) -> None:
        problem, self.variables = result.problem, _chosen(result, name)
        own = {variable.id for variable in self.variables}
        self.inequalities: list[Field] = []
        self.equations: list[Field] = []
        for c in [*problem.constraints, *(c for v in self.variables for c in v.domain)]:
            if any(v.id not in own for v in c.variables()):
                continue
            if isinstance(c, cp.SOC):
                c = cp.norm(c.args[1], 2, axis=c.axis) <= c.args[0]
            if isinstance(c, nodes.EQUATIONS):
                self.equations += [partial(self._entry, c.expr, k) for k in range(c.size)]
            elif type(c) in nodes.SIDES:
                self.inequalities.append(partial(self._excess, c))
            else:
                raise ValueError(f"contours cannot draw a {type(c).__name__} constraint.")
        self.objective: Field = partial(self._entry, problem.objective.expr, 0)
        if len(self.variables) < len(problem.variables()):
            profile = _Profile(result, self._values(np.arange(2.0)))
            self.objective = profile.objective
            self.inequalities += [profile.shortfall] * bool(len(profile.limits))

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
    intercept = getattr(found[0], "intercept", None)
    if name is None and [v.size for v in found] == [1] and intercept is not None:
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
    """The objective, minimised over the slacks, which the Structure folds, and one more number b.

    `marks` gives, by variable id, which coordinate of the plane each entry is. Each row of `limits`
    is a linear inequality, limit · (point, b, 1) ≤ 0.
    """

    def __init__(self, result: Result, marks: dict[int, np.ndarray]) -> None:
        try:
            canonical = read(result.problem)
        except nodes.UnknownExpressionError:
            raise ValueError(_TOO_MANY) from None
        structure, self.sign = canonical.structure, canonical.sign
        place = np.nan_to_num(canonical.stack(marks)[canonical.kept], nan=2)
        if sorted(place) not in ([0, 1], [0, 1, 2]):
            raise ValueError(_TOO_MANY)
        self.embedding = np.eye(3)[place.astype(int)]
        best = canonical.stack({v.id: result[v] for v in canonical.variables})[canonical.kept]
        self.best, self.limits = best @ self.embedding[:, 2], np.zeros((0, 4))
        for term in (term for term in structure.terms if term.function.constraint):
            A = to_dense(term.matrix.explicit(np.arange(len(place)))) @ self.embedding
            if term.function.polyhedral and not term.function.equality:
                side = 1 if term.function.slopes(term.height).hi[0] == np.inf else -1
                self.limits = np.vstack([self.limits, side * np.column_stack([A, term.offset])])
            elif A[:, 2].any():
                raise ValueError(_TOO_MANY)
        self.costs = structure.with_terms([t for t in structure.terms if not t.function.constraint])
        self.scales = structure.scales @ self.embedding[:, :2]

    def _interval(self, point: np.ndarray) -> tuple[float, float, float]:
        """The least and most that b can be, and the excess that it cannot mend."""
        r, slope = self.limits @ [*point, 0, 1], self.limits[:, 2]
        low = (-r / slope)[slope < 0].max(initial=-np.inf)
        high = (-r / slope)[slope > 0].min(initial=np.inf)
        return low, high, r[slope == 0].max(initial=-np.inf)

    def shortfall(self, point: np.ndarray) -> float:
        """At most zero if some b meets the linear inequalities."""
        low, high, excess = self._interval(point)
        return max(low - high, excess, -1e100)

    def objective(self, point: np.ndarray) -> float:
        """The objective, with b at its best within its interval."""

        def value(b: float) -> float:
            return self.costs.value(self.embedding @ [*point, b])

        if not self.embedding[:, 2].any():
            return self.sign * value(0.0)
        # The bounds keep the search finite where the objective falls for ever without the limits.
        low, high, _ = self._interval(point)
        far = 1e3 * (np.abs(point * self.scales).max() + abs(self.best) or 1.0)
        bounds = np.clip([min(low, high), high], -far, far)
        return self.sign * minimize_scalar(value, bounds=bounds, options={"xatol": 1e-7 * far}).fun
