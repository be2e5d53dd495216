"""A cvxpy Problem that prints as mathematics, finds its parts by name, and pickles."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import get_id
from cvxpy.utilities.canonical import Canonical

from convexml import notation
from convexml.expressions.leaves import Coefficients

Values = Mapping[str, np.ndarray]
"""The variables and parameters of a solved Problem, by name."""


@dataclass(frozen=True, eq=False)
class Primal:
    """The problem of which another is the dual.

    Attributes:
        names: the user's own names for its variables and parameters.
        recover: takes the dual's Result, and pairs each of those leaves with its value.
    """

    problem: Any
    names: Mapping[str, Any]
    recover: Callable[[Any], list[tuple[Any, np.ndarray]]]


@dataclass(frozen=True)
class FormulationInfo:
    """The parts of a formulation that its mathematics does not hold.

    Each function takes the values of a solve. They are module-level functions or partials of
    them, so that a Problem pickles.

    Attributes:
        closed_form: the textbook solution by variable name, or None where it does not apply.
        fitted: what to compare with the closed form where the minimiser need not be unique.
        model: builds the predictor.
        infeasible: what it means, and what to do, if the formulation's own constraints conflict.
        unbounded: the same, if its optimum is never reached.
        remarks: what a summary should say about the data.
        rows: the X that the model is fitted to, where the mathematics holds only a summary of it.
        primal: for a dual, the way back to the problem that it was derived from.
    """

    closed_form: Callable[[Values], dict[str, np.ndarray] | None] | None = None
    fitted: Callable[[Values], np.ndarray] | None = None
    model: Callable[[Values], Any] | None = None
    infeasible: str = ""
    unbounded: str = ""
    primal: Primal | None = None
    remarks: Callable[[], list[str]] | None = None
    rows: Any = None


_NO_INFO = FormulationInfo()


class Problem(cp.Problem):
    """minimize (or maximize) f(x) subject to constraints; built as a `cvxpy.Problem` is.

    >>> x = cp.Variable(3, name="x")
    >>> problem = Problem(cp.Minimize(cp.sum_squares(x)))
    >>> print(problem.subject_to(cp.sum(problem["x"]) == 1))
    minimize    ‖x‖₂²   over  x ∈ ℝ³
    subject to  Σx = 1
    """

    info: FormulationInfo = _NO_INFO

    # Without this, Python would iterate by calling `problem[0]`, `problem[1]` and so on.
    __iter__ = None

    def with_info(self, info: FormulationInfo) -> Self:
        """Attach a formulation's notes, and return this same Problem."""
        self.info = info
        return self

    def __getitem__(self, name: str) -> cp.Variable | cp.Parameter:
        """Return the variable or parameter of this name."""
        return find(self, name)

    def __contains__(self, name: str) -> bool:
        """Say whether exactly one variable or parameter has this name."""
        try:
            find(self, name)
        except KeyError:
            return False
        return True

    def coef(self, features: str | int | Iterable[str | int]) -> cp.Expression:
        """Return wⱼ for one feature or a list of them, each given by name or position.

        Where the coefficients are a matrix, these are its rows.
        """
        found = [v for v in self.variables() if isinstance(v, Coefficients)]
        if len(found) != 1:
            raise ValueError(
                f"coef needs one linear model, and this problem has {len(found)}. Build it on "
                "`w, b, scores = convexml.linear(X)`, or index a variable: problem[name][position]."
            )
        (w,) = found
        if isinstance(features, str) or not isinstance(features, Iterable):
            return w[w.position(features)]
        positions = [w.position(feature) for feature in features]
        if not positions:
            raise ValueError("coef needs at least one feature, but the list is empty.")
        return w[positions]

    def subject_to(self, *constraints: cp.Constraint | Iterable[cp.Constraint]) -> Problem:
        """Return a new Problem with these constraints, or lists of constraints, added."""
        return self._changed(self.objective, [*self.constraints, *_flattened(constraints)])

    def plus(self, term: cp.Expression | float) -> Problem:
        """Return a new Problem whose objective is f(x) + term, in the same direction."""
        if not isinstance(term, cp.Expression | int | float):
            raise TypeError(f"plus takes a cvxpy expression, not a {type(term).__name__}.")
        if isinstance(term, cp.Expression) and term.size != 1:
            raise ValueError(
                f"plus takes a scalar term, but this one has shape {term.shape}. "
                "Wrap it in cvxpy.sum, or in a norm."
            )
        return self._changed(type(self.objective)(self.objective.expr + term), self.constraints)

    def _changed(self, objective: Any, constraints: list[cp.Constraint]) -> Problem:
        """Return another Problem, which this one's closed form no longer solves."""
        info = replace(self.info, closed_form=None, fitted=None)
        return Problem(objective, constraints).with_info(info)

    def __str__(self) -> str:
        return str(notation.statement(self))

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return notation.statement(self)._repr_latex_()

    def _parts(self) -> tuple[Any, ...]:
        """Return what a copy needs. The rest is solvers' state, which cannot be copied."""
        state = {"info": self.info, "_status": self.status, "_value": self._value}
        return self.objective, self.constraints, state

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), *self._parts())

    def __deepcopy__(self, memo: dict[int, Any]) -> Problem:
        parts = deepcopy(self._parts(), memo)
        # Unnamed leaves are known by the order of their ids, which cvxpy's copying shuffles.
        for leaf in [*self.variables(), *self.parameters()]:
            deepcopy(leaf, memo).id = leaf.id
        return _rebuilt(type(self), *parts)

    def __copy__(self) -> Problem:
        return type(self)(self.objective, self.constraints).with_info(self.info)


def info_of(problem: cp.Problem) -> FormulationInfo:
    """Return what a formulation attached to this problem; for any other problem, empty notes."""
    return problem.info if isinstance(problem, Problem) else _NO_INFO


def find(
    problem: cp.Problem, name: str, names: Mapping[str, Any] | None = None
) -> cp.Variable | cp.Parameter:
    """Return the variable or parameter that has this name, or that prints as it.

    >>> lam = cp.Parameter(name="lam")
    >>> find(cp.Problem(cp.Minimize(lam * cp.Variable())), "λ") is lam
    True
    """
    if not isinstance(name, str):
        raise KeyError(f"Variables and parameters are found by name, such as 'w', not by {name!r}.")
    leaves = [*problem.variables(), *problem.parameters()]
    found = [leaf for leaf in leaves if leaf.name() == name]
    if len(found) == 1:
        return found[0]
    if names and any(names.get(name) is leaf for leaf in leaves):
        return names[name]
    symbols = notation.Symbols(problem, names)
    if not found:
        printed = notation.symbol(name).text
        found = [leaf for leaf in leaves if symbols.math(leaf).text == printed]
    if len(found) == 1:
        return found[0]
    known = [repr(symbols.name(leaf)) for leaf in found or leaves]
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    if found:
        raise KeyError(f"The name {name!r} is ambiguous. Use one of {listed}.")
    raise KeyError(f"No variable or parameter is named {name!r}. The names are: {listed}.")


def _flattened(constraints: Iterable[Any]) -> Iterator[cp.Constraint]:
    for item in constraints:
        if isinstance(item, cp.Constraint):
            yield item
        elif isinstance(item, Iterable) and not isinstance(item, str):
            yield from _flattened(item)
        else:
            raise TypeError(
                "subject_to takes cvxpy constraints, such as problem['w'] >= 0, "
                f"not a {type(item).__name__}."
            )


def _rebuilt(
    kind: type[Problem], objective: Any, constraints: list[cp.Constraint], state: dict[str, Any]
) -> Problem:
    """Rebuild a Problem from copied parts."""
    _renumber([objective, constraints])
    problem = kind(objective, constraints)
    for key, value in state.items():
        setattr(problem, key, value)
    return problem


def _renumber(parts: list[Any]) -> None:
    """Give every node a fresh id, because cvxpy silently merges variables whose ids are equal."""
    found: dict[int, Any] = {}
    while parts:
        part = parts.pop()
        if isinstance(part, list | tuple):
            parts.extend(part)
        elif isinstance(part, Canonical) and id(part) not in found:
            found[id(part)] = part
            parts.extend(vars(part).values())
    for node in sorted(found.values(), key=lambda node: getattr(node, "id", 0)):
        _renumber_node(node)


def _renumber_node(node: Any) -> None:
    fields = vars(node)
    # The compiled form holds the old id, and a constant remembers an address that is now stale.
    for cached in [key for key in fields if key.startswith("_lazy")]:
        del fields[cached]
    if "_value_source_id" in fields:
        node._value_source_id = None
    if hasattr(node, "id"):
        old, node.id = node.id, get_id()
        for prefix in ("var", "param"):
            if fields.get("_name") == f"{prefix}{old}":
                node._name = f"{prefix}{node.id}"
