"""The answer to a problem, frozen at the time of the solve."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.expressions import nodes
from convexml.expressions.leaves import Coefficients, linear_model
from convexml.inputs.tables import dense
from convexml.notation import Symbols, console_safe
from convexml.notation.tables import Block, Report
from convexml.problem import find, info_of
from convexml.solvers.candidate import Candidate
from convexml.solvers.protocol import Step
from convexml.summary import Summary, summarize

_MOST_SHOWN = 10


class Result(Report):
    """A solution with its certificate. A later solve or a changed parameter does not change it.

    Attributes:
        problem: what was solved.
        value: the objective.
        status: "optimal" if the certificate holds, and "inaccurate" if it does not.
        solver: the name of the one that ran.
        seconds: the time of the whole call.
        iterations: as the solver counts them.
        history: seconds, value and gap at each iteration, where the solver tells.
        certificate: how far the answer is from optimal, by our own measure.
        names: the user's own names for the variables and parameters, if they gave any.
    """

    def __init__(
        self,
        problem: cp.Problem,
        candidate: Candidate,
        seconds: float,
        names: Mapping[str, Any] | None = None,
    ) -> None:
        answer = candidate.answer
        self.problem, self.solver, self.seconds = problem, candidate.solver, seconds
        self.value, self.certificate = candidate.value, candidate.certificate
        self.status = "optimal" if self.certificate.ok else "inaccurate"
        self.iterations, self.history = answer.iterations, list(answer.history)
        if answer.z is not None and isinstance(problem.objective, cp.Maximize):
            self.history = [Step(step.seconds, -step.value, step.gap) for step in self.history]
        # Pairs, not dictionaries by id, since a Problem gets new ids when it is unpickled.
        self._leaves = [(v, _copy(candidate.values.get(v.id))) for v in problem.variables()]
        self._leaves += [(p, _copy(p.value)) for p in problem.parameters()]
        leaves = {id(leaf) for leaf, _ in self._leaves}
        self.names = {name: leaf for name, leaf in (names or {}).items() if id(leaf) in leaves}
        self._duals = [(c, _copy(candidate.duals.get(c.id))) for c in problem.constraints]
        kept = answer.iterates
        self._iterates = [(v, kept[v.id]) for v in problem.variables() if v.id in kept]

    def __getitem__(self, key: str | cp.Expression) -> Any:
        """The value of a variable or parameter by name, or of any expression in them."""
        expression = self._find(key) if isinstance(key, str) else key
        if not isinstance(expression, cp.Expression):
            raise KeyError(f"A Result is indexed by a name or a cvxpy expression, not by {key!r}.")
        values = {leaf.id: value for leaf, value in self._leaves}
        if any(leaf.id not in values for leaf in expression.variables() + expression.parameters()):
            values |= {leaf.id: value for leaf, value in self._recovered}
        for variable in expression.variables():
            if variable.id not in values:
                raise KeyError(f"The variable {variable.name()} is not part of the problem.")
        return _copy(nodes.evaluate(expression, values))

    def _find(self, name: str) -> cp.Expression:
        """The leaf of this name in the problem or, if that is a dual, in its primal."""
        try:
            return find(self.problem, name, self.names)
        except KeyError:
            if (primal := info_of(self.problem).primal) is None:
                raise
            return find(primal.problem, name, primal.names)

    @cached_property
    def _recovered(self) -> list[tuple[Any, Any]]:
        """If the problem is a dual, each leaf of its primal with its value."""
        primal = info_of(self.problem).primal
        return [] if primal is None else primal.recover(self)

    def __float__(self) -> float:
        return self.value

    def multiplier(self, constraint: cp.Constraint | str) -> Any:
        """The multiplier of a constraint, given as itself or by its label, with cvxpy's sign."""
        by_label = isinstance(constraint, str)
        found = [
            dual
            for c, dual in self._duals
            if (c.label == constraint if by_label else c is constraint)
        ]
        if not found or (by_label and len(found) > 1):
            labels = ", ".join(repr(c.label) for c, _ in self._duals[:20] if c.label) or "none"
            raise KeyError(f"That is not one constraint of the problem. Its labels are: {labels}.")
        return _copy(found[0])

    @cached_property
    def iterates(self) -> dict[str, np.ndarray]:
        """By variable name, the points that the solver visited, if it keeps them: one row each."""
        symbols = Symbols(self.problem, self.names)
        return {symbols.name(variable): points for variable, points in self._iterates}

    def summary(self) -> Summary:
        """Coefficients by name, binding constraints with prices, and standard errors if valid.

        >>> import convexml as cm
        >>> summary = cm.solve(cm.least_squares([0, 1, 2, 3], [1, 3, 4, 7])).summary()
        >>> round(summary.coefficients["w[0]"], 3), round(summary.standard_errors["w[0]"], 3)
        (1.9, 0.265)
        """
        coefficients = [leaf for leaf, _ in self._leaves if isinstance(leaf, Coefficients)]
        several = any(w.ndim == 2 for w in coefficients)
        with self.as_solved():
            return summarize(
                self.problem,
                {leaf.id: value for leaf, value in self._leaves},
                {constraint.id: dual for constraint, dual in self._duals},
                Symbols(self.problem, self.names),
                status=self.status,
                value=self.value,
                solver=self.solver,
                certificate=self.certificate,
                remarks=tuple((info_of(self.problem).remarks or list)()),
                outputs=tuple(map(str, getattr(self.model, "classes", ()))) if several else (),
            )

    @contextmanager
    def as_solved(self) -> Iterator[None]:
        """Within this block, the problem's parameters have their values of the solve."""
        held = [(p, value, p.value) for p, value in self._leaves if isinstance(p, cp.Parameter)]
        held = [(p, then, now) for p, then, now in held if not np.array_equal(then, now)]
        try:
            for parameter, then, _ in held:
                parameter.save_value(_copy(then))
            yield
        finally:
            for parameter, _, now in held:
                parameter.save_value(now)

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        """Where a user's own leaf repeats a name, the formulation's, which is older, wins."""
        newest_first = sorted(self._leaves + self._recovered, key=lambda pair: -pair[0].id)
        return {leaf.name(): np.asarray(value) for leaf, value in newest_first}

    @cached_property
    def closed_form(self) -> dict[str, np.ndarray] | None:
        """The textbook solution in plain NumPy, by variable name, or None if there is none."""
        form = info_of(self.problem).closed_form
        return None if form is None else form(self._by_name)

    @cached_property
    def closed_form_error(self) -> float | None:
        """The relative distance to the closed form: of fitted values, if minimisers can differ."""
        return None if self.closed_form is None else self.distance_to(self.closed_form)

    def distance_to(self, other: Result | Mapping[str, np.ndarray]) -> float:
        """The relative distance to another answer, or to values by name."""
        mine, fitted = self._by_name, info_of(self.problem).fitted
        theirs = other._by_name if isinstance(other, Result) else other
        if fitted is not None:
            pairs = [(fitted(mine), fitted({**mine, **theirs}))]
        elif isinstance(other, Result):
            pairs = [(self[variable], other[variable]) for variable in self.problem.variables()]
        else:
            pairs = [(mine[name], value) for name, value in theirs.items()]
        left, right = (np.concatenate([np.ravel(pair[k]) for pair in pairs]) for k in range(2))
        size = max(np.linalg.norm(left), np.linalg.norm(right))
        return float(np.linalg.norm(left - right) / size) if size else 0.0

    @cached_property
    def model(self) -> Any:
        """A predictor made of plain arrays, or None if the problem is not a model of data."""
        if (build := info_of(self.problem).model) is not None:
            return build(self._by_name)
        leaves = self._leaves + self._recovered
        found = [leaf for leaf, _ in leaves if isinstance(leaf, Coefficients)]
        if len(found) != 1:
            return None
        intercepts = [value for leaf, value in leaves if leaf is found[0].intercept]
        return linear_model(found[0], self[found[0]], *intercepts)

    def blocks(self) -> list[Block]:
        """What a notebook shows: the status, the certificate, and the first values of variables."""
        symbols, table = Symbols(self.problem, self.names), [["variable", "shape", "value"]]
        variables = [pair for pair in self._leaves if isinstance(pair[0], cp.Variable)]
        for variable, value in variables[:_MOST_SHOWN]:
            entries = [f"{x:.6g}" for x in dense(value).flat[:_MOST_SHOWN]]
            entries += ["..."] * (variable.size > _MOST_SHOWN)
            shape = " × ".join(map(str, variable.shape)) or "scalar"
            table.append([symbols.name(variable), shape, ", ".join(entries)])
        table += [["...", "", ""]] * (len(variables) > _MOST_SHOWN)
        return [*repr(self).splitlines(), table]

    def __repr__(self) -> str:
        steps = f"{self.iterations} iteration{'s' * (self.iterations != 1)}"
        run = f"{self.solver}, {steps}, {self.seconds:.3g} s"
        return console_safe(f"{self.status}: value {self.value:.10g} ({run})\n{self.certificate}")


def _copy(value: Any) -> Any:
    """A copy that the caller may change. A scalar becomes a NumPy float."""
    if isinstance(value, list):
        return [_copy(part) for part in value]
    if value is None or hasattr(value, "toarray"):
        return value if value is None else value.copy()
    return np.array(value)[()]
