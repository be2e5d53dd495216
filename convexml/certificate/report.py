"""The three figures by which an answer is judged."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Certificate:
    """How far an answer is from optimal, as three relative errors.

    `primal` is the worst violation of a constraint, `dual` is how far the multipliers are from
    proving a bound, and `gap` is the distance from the objective to that bound. A certificate of
    `kind` "bound" limits the error in the objective. One of kind "residuals", for problems outside
    the Structure, measures the optimality conditions of the cone program but bounds nothing.
    """

    primal: float
    dual: float
    gap: float
    tol: float
    kind: Literal["bound", "residuals"] = "bound"

    @property
    def ok(self) -> bool:
        """Whether all three figures are within `tol`."""
        return bool(self.primal <= self.tol and self.dual <= self.tol and self.gap <= self.tol)

    @property
    def worst(self) -> float:
        """The largest of the three figures."""
        return max(self.primal, self.dual, self.gap)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "holds" if self.ok else "fails"
        caveat = "" if self.kind == "bound" else " (cone residuals, not a bound)"
        figures = f"primal {self.primal:.1e}, dual {self.dual:.1e}, gap {self.gap:.1e}"
        return f"certificate {verdict} at {self.tol:g}: {figures}{caveat}"
