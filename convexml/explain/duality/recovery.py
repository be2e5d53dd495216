"""The primal variables, from a solution of the dual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate.bound import prove
from convexml.errors import SolveError
from convexml.explain.duality.conjugates import DualTerm
from convexml.problem import info_of
from convexml.result import Result
from convexml.solvers.auxiliary import certified
from convexml.solvers.backends.rewrite import with_values
from convexml.solvers.polish.finishing import finished
from convexml.solvers.protocol import Answer, Task
from convexml.solving.running import solve_continuous
from convexml.structure import CanonicalForm, presolve

_TOL = 1e-6


@dataclass
class Block:
    """Entries of z, for which scale ∘ z + offset is a subgradient of a conjugate at k ∘ e."""

    columns: np.ndarray
    term: DualTerm
    k: Any = 1.0
    scale: Any = 1.0
    offset: Any = 0.0

    def value(self, result: Result) -> np.ndarray:
        """Those entries. A direction that is 0/0 adds nothing."""
        slope = np.zeros(self.columns.size) + _at(result, self.term.gradient).ravel()
        for constraint, (rows, normal) in zip(
            self.term.constraints, self.term.normals, strict=True
        ):
            multiplier = np.reshape(result.multiplier(constraint), constraint.shape)
            slope[rows] += np.ravel((_at(result, normal).T * multiplier.T).T)
        return (slope / self.k - self.offset) / self.scale


def _at(result: Result, e: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        value = result[e] if isinstance(e, cp.Expression) else e
    return np.nan_to_num(np.asarray(value, float), posinf=0, neginf=0)


@dataclass
class Recovery:
    """Maps the dual's Result to the value of each variable and parameter of the primal.

    `parts` are the objective and the constraints of the dual as it was derived.
    """

    parameters: list[tuple[cp.Parameter, Any]]
    parts: list[Any]
    canonical: CanonicalForm | None = None
    blocks: Sequence[Block] = ()

    def __getstate__(self) -> dict[str, Any]:
        """No Structure is stored, so that it is free to change. A copy solves the primal."""
        return {"parameters": self.parameters, "parts": self.parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.parameters, self.parts = state["parameters"], state["parts"]

    def __call__(self, result: Result) -> list[tuple[Any, np.ndarray]]:
        canonical, solved = self.canonical, [result.problem.objective, *result.problem.constraints]
        if list(map(id, solved)) != list(map(id, self.parts)):
            raise KeyError("This dual was changed, so it no longer gives the primal's variables.")
        stated = info_of(result.problem).primal
        assert stated is not None
        if canonical is None:
            primal = with_values(stated.problem, {p.id: value for p, value in self.parameters})
            values = solve_continuous(primal, Task(primal)).values
        else:
            values = canonical.split(canonical.full(self._polished(result)))
        return [(v, values[v.id]) for v in stated.problem.variables()] + self.parameters

    def estimate(self, result: Result) -> np.ndarray:
        """z, as the dual's variables and multipliers give it."""
        assert self.canonical is not None
        full = np.zeros(self.canonical.kept.max(initial=-1) + 1)
        for block in self.blocks:
            full[block.columns.ravel()] = block.value(result)
        return full[self.canonical.kept]

    def _polished(self, result: Result) -> np.ndarray:
        """z, polished and certified: a dual that is right to ε gives it only to about √ε."""
        assert self.canonical is not None
        presolved = presolve(self.canonical.structure)
        structure, z = presolved.structure, presolved.apply(self.estimate(result))
        answer = Answer(z, prove(structure, z, None, _TOL).multipliers, polish=True)
        for point, multipliers in finished(presolved, answer):
            if prove(
                structure, presolved.apply(point), multipliers, _TOL, by_term=True
            ).certificate.ok:
                return point
        # The dual says nothing of where z lies inside a ball that does not bind.
        if (found := certified(structure, Task(result.problem, structure), _TOL)) is None:
            raise SolveError("No certified primal solution was found. Solve the primal itself.")
        return presolved.invert(found[0])
