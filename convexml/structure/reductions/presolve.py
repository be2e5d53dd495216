"""The Structure as every solver gets it: centred, and with tall squares reduced."""

from dataclasses import dataclass

import numpy as np

from convexml.structure.core import Structure
from convexml.structure.reductions.base import Reduction
from convexml.structure.reductions.centring import Centring, centring
from convexml.structure.reductions.tall_squares import reduced


@dataclass(eq=False)
class Presolved(Reduction):
    """`structure` is equivalent to `original`. `centred` lies between the two."""

    original: Structure
    centred: Structure
    structure: Structure
    change: Centring | None

    def apply(self, z: np.ndarray) -> np.ndarray:
        return z if self.change is None else self.change.apply(z)

    def invert(self, z: np.ndarray) -> np.ndarray:
        return z if self.change is None else self.change.invert(z)

    def direction(self, v: np.ndarray) -> np.ndarray:
        """A direction of `structure`, as a direction of the original."""
        return v if self.change is None else self.change.direction(v)

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient of the original, as a gradient of `structure`."""
        return gradient if self.change is None else self.change.slope(gradient)

    def multipliers(self, z: np.ndarray, multipliers: list[np.ndarray]) -> list[np.ndarray]:
        """The original's multipliers, given a point of `structure` and its own."""
        triples = zip(self.centred.terms, self.structure.terms, multipliers, strict=True)
        return [
            a if old is new else old.function.gradient(old.residual(z)) for old, new, a in triples
        ]


def presolve(structure: Structure) -> Presolved:
    """Centre and reduce a structure."""
    change = centring(structure)
    centred = structure if change is None else change.applied(structure)
    terms = [reduced(term) for term in centred.terms]
    same = all(new is old for new, old in zip(terms, centred.terms, strict=True))
    return Presolved(structure, centred, centred if same else centred.with_terms(terms), change)
