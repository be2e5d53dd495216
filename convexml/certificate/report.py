"""What is known about an answer: a bracket around the optimum, and three relative errors."""

import math
from dataclasses import dataclass
from typing import Literal

Kind = Literal["bound", "backward error", "solver's bound"]

_CAVEATS = {
    "bound": "",
    "backward error": " (a backward error, not a bound)",
    "solver's bound": " (the bound on the integers is the solver's own)",
    "residuals": " (residuals, not a bound)",  # Only in Results that release 0.1 stored.
}


@dataclass(frozen=True)
class Certificate:
    """How far an answer is from optimal.

    Attributes:
        primal: the worst violation of a constraint, against the scale of its own row.
        dual: the worst error of optimality in one variable, against the terms that it enters.
        gap: the distance from the answer's value to the farther end of the bracket, relative.
        tol: what each of the three may be.
        kind: "bound" if both ends of the bracket were proved. A "backward error" shows only that
            the answer is optimal for data within `tol` of the problem's. With integers, one end
            is the "solver's bound".
        lower, upper: the bracket around the optimal value. An end that is not known is infinite.
    """

    primal: float
    dual: float
    gap: float
    tol: float
    kind: Kind = "bound"
    lower: float = -math.inf
    upper: float = math.inf

    @property
    def ok(self) -> bool:
        """Whether all three errors are within `tol`."""
        return bool(self.primal <= self.tol and self.dual <= self.tol and self.gap <= self.tol)

    @property
    def worst(self) -> float:
        """The largest of the three errors."""
        return max(self.primal, self.dual, self.gap)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "holds" if self.ok else "fails"
        figures = f"primal {self.primal:.1e}, dual {self.dual:.1e}, gap {self.gap:.1e}"
        return f"certificate {verdict} at {self.tol:g}: {figures}{_CAVEATS[self.kind]}"
