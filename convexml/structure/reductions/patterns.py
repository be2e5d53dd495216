"""Take out the entries of a matrix variable that are copies of others, or zero."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from convexml.expressions.leaves import attributes_of
from convexml.structure.affine import Affine, Part
from convexml.structure.reductions.base import Elimination


@dataclass(eq=False)
class Pattern(Elimination):
    """A symmetric, diagonal or sparse variable, which lies at `span` and is read as `affine`."""

    columns: np.ndarray
    span: slice
    affine: Affine
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def best(self, z: np.ndarray) -> np.ndarray:
        return self.affine.value(z)[self.columns - self.span.start]

    def invert_multipliers(self, every: np.ndarray) -> None:
        """It has no rows."""

    def errors(self, z: np.ndarray, step: np.ndarray) -> tuple[float, float]:
        """How far a given matrix is from the pattern, against its largest entry."""
        given = z[self.span]
        return float(np.abs(given - self.affine.value(z)).max() / (np.abs(given).max() or 1)), 0.0


def pattern_of(variable: cp.Variable, span: slice) -> Pattern | None:
    """The pattern that a variable's attributes give it, if any."""
    on, own = attributes_of(variable), np.arange(span.start, span.stop).reshape(variable.shape)
    source, kept = own, np.ones(variable.shape, bool)
    if on.keys() & {"symmetric", "PSD", "NSD"}:
        source = np.maximum(own, own.swapaxes(-1, -2))
    elif "diag" in on:
        kept = kept & np.eye(variable.shape[-1], dtype=bool)
    elif "sparsity" in on:
        kept = ~kept
        kept[variable.sparse_idx] = True
    else:
        return None
    source = np.where(kept, source, own.flat[kept.argmax()])
    affine = Affine([Part(source.ravel(), 1.0 * kept.ravel())], np.zeros(variable.size))
    return Pattern(own[source != own], span, affine)
