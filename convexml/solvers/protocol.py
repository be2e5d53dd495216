"""What a solver is given, and what it gives back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import cvxpy as cp
import numpy as np

from convexml.runtime.clock import as_deadline
from convexml.structure import Hints, Structure


class Step(NamedTuple):
    """One iteration: seconds since the start, the objective, and the solver's own gap."""

    seconds: float
    value: float
    gap: float


@dataclass(frozen=True)
class Task:
    """A problem to solve.

    `structure` is None if there are integer variables. `start` is a
    point of the structure near which the answer is likely to lie. `tol` is what the certificate
    will ask for, so a solver should aim lower.
    `memory` is the solver's own, and lasts along a path.
    """

    problem: cp.Problem
    structure: Structure | None = None
    tol: float = 1e-6
    deadline: float = math.inf
    verbose: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    start: np.ndarray | None = None
    memory: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "deadline", as_deadline(self.deadline))

    @property
    def seconds_left(self) -> float:
        """The time until `deadline`, which is a reading of `time.perf_counter`.

        The time that Numba has taken to compile since the deadline was set is added to it.
        """
        return as_deadline(self.deadline).seconds_left


@dataclass
class Answer:
    """What a solver found. Nothing in it is believed until it has been certified.

    A solver that works on the structure gives `z` and, if it has them, `multipliers`: for each
    term an array, or None to have it filled in. It may ask for `polish`, or say that `z` is `tied`
    with other minimisers. One that works on the cvxpy problem gives `values` by variable id and,
    if it has them, `duals` by constraint id. Either
    may keep its `iterates`, by variable id. A direct solve gives the relative `error` that its
    conditioning may have caused, and is refined if that matters.
    """

    z: np.ndarray | None = None
    multipliers: Hints | None = None
    values: dict[int, np.ndarray] | None = None
    duals: dict[int, Any] | None = None
    claim: Literal["solved", "stopped", "infeasible", "unbounded"] = "solved"
    iterations: int = 0
    history: list[Step] = field(default_factory=list)
    polish: bool = False
    tied: bool = False
    error: float = 0.0
    iterates: dict[int, np.ndarray] = field(default_factory=dict)


class Solver(Protocol):
    """Anything with these three members can be passed to `register_solver`."""

    @property
    def name(self) -> str:
        """What `solve(problem, solver=...)` calls it."""

    def refusal(self, task: Task) -> str | None:
        """Say why this solver cannot take the task, or return None if it can."""

    def solve(self, task: Task) -> Answer:
        """Solve the task. Raise `SolveError` if there is nothing to return."""
