"""Find a direction along which a loss falls for ever towards a limit, as on separable classes."""

from contextlib import suppress

import numpy as np
import scipy.sparse as sp

from convexml.diagnosis import programs
from convexml.diagnosis.programs import CLEAR, ROUNDING, UndecidedError
from convexml.diagnosis.recession import Gaining, Kind, Recession, RecessionDirection
from convexml.solvers.auxiliary import briefly
from convexml.solvers.protocol import Task
from convexml.structure import Structure


def find_separation(structure: Structure, task: Task) -> RecessionDirection | None:
    """For a bounded problem, a checked direction or None. Raises `UndecidedError` otherwise."""
    if not any(term.function.flattens for term in structure.terms):
        return None
    search = _Search(structure, Recession(structure))
    if (d := search.any_direction(task)) is None:
        return None
    # What follows only sharpens the message.
    d, kind = search.clearest(d, briefly(task, 2.0))
    rows = len(np.unique(search.examples[search.gained(d)]))
    return RecessionDirection(search.in_full(d), kind, rows)


def gaining_direction(
    structure: Structure, task: Task, gaining: Gaining | None = None
) -> np.ndarray | None:
    """Any direction of rate zero that moves some of these rows, or by default those of a loss."""
    search = _Search(structure, Recession(structure, gaining))
    return None if (d := search.any_direction(task)) is None else search.in_full(d)


class _Search:
    """Directions with Gd ≤ 0 that make some of the rows `gains` negative, with few `features`."""

    def __init__(self, structure: Structure, recession: Recession) -> None:
        G, gains, self.examples = recession.cone()
        G, _, scale = programs.equilibrated(G) if gains.any() else (G, None, None)
        self.in_full = lambda d: recession.in_full(d * scale)
        self.G, self.gains, self.features = G, gains, np.zeros(G.shape[1], bool)
        self.features[: len(recession.columns)] = ~np.isin(recession.columns, structure.intercepts)
        self.sizes, self.total = abs(G), G.T @ gains.astype(float)
        # Some columns are such directions alone, as a rare category is. This is their sum.
        one_signed = ((G > 0).sum(axis=0) == 0) | ((G < 0).sum(axis=0) == 0)
        self.evident = self._checked(-np.sign(self.total) * one_signed)

    def gained(self, d: np.ndarray) -> np.ndarray:
        return self.gains & (self.G @ d < -CLEAR * (self.sizes @ np.abs(d)))

    def _checked(self, d: np.ndarray) -> np.ndarray | None:
        """d, with a solver's error taken out, if it is such a direction."""
        d = programs.without_dust(d)
        for _ in range(3):
            moves, sizes = self.G @ d, self.sizes @ np.abs(d)
            if (moves <= ROUNDING * sizes).all():
                return d if self.gained(d).any() else None
            d = programs.onto_null_space(self.G[moves > -CLEAR * sizes], d)
        return None

    def any_direction(self, task: Task) -> np.ndarray | None:
        if self.evident is not None or not self.gains.any():
            return self.evident
        decided = False
        with suppress(UndecidedError):
            if (d := self._within_box(None, task)) is not None:
                return d
            decided = True
        # Nearly equal columns can hide a direction from the solver, and from its multipliers too.
        if (basis := programs.orthonormal(self.G, task)) is not None:
            return self._within_box(basis, task)
        if not decided:
            raise UndecidedError
        return None

    def _within_box(self, basis: np.ndarray | None, task: Task) -> np.ndarray | None:
        """Make the gains as large as a box allows. If they stay zero, the multipliers show why."""
        G = self.G if basis is None else sp.csr_array(self.G @ basis)
        total = G.T @ self.gains.astype(float)
        if (found := programs.vertex(total, G, np.zeros(G.shape[0]), (-1, 1), task)) is None:
            raise UndecidedError
        if (d := self._checked(found.x if basis is None else basis @ found.x)) is not None:
            return d
        # If weights y ≥ 0 are positive on the gains and Gᵀy = 0, no gain can be negative.
        y = found.multipliers + self.gains
        if (np.abs(G.T @ y) > CLEAR * (abs(G).T @ y)).any():
            raise UndecidedError
        return None

    def clearest(self, d: np.ndarray, task: Task) -> tuple[np.ndarray, Kind]:
        """A direction that uses few features and, if any does, gains on every row."""
        trimmed = self._checked(programs.without_dust(d, 1e-6))
        d, columns = d if trimmed is None else trimmed, np.arange(len(d))
        kind: Kind = "some"
        with suppress(UndecidedError):
            if (complete := self._shortest(columns, True, task)) is not None:
                d, kind = complete, "complete"
            elif self.evident is not None:
                return d, "partial"
            else:
                d, kind = self._within(columns, d, False, task), "partial"
            # The least L1 norm may still use needless features, so try without each large one.
            for column in np.argsort(np.abs(d))[-30:]:
                if d[column] and self.features[column]:
                    others = ((d != 0) | ~self.features) & (columns != column)
                    d = self._within(columns[others], d, kind == "complete", task)
        if self.gained(d).sum() == self.gains.sum():
            return d, "complete"
        return d, "partial" if kind == "partial" else "some"

    def _within(self, columns: np.ndarray, d: np.ndarray, every: bool, task: Task) -> np.ndarray:
        """The shortest direction in these columns, or d if none is found in time."""
        with suppress(UndecidedError):
            if len(columns) and (found := self._shortest(columns, every, task)) is not None:
                return found
        return d

    def _shortest(self, columns: np.ndarray, every: bool, task: Task) -> np.ndarray | None:
        """The least L1 norm of the features that gains 1 on `every` row, or else in total."""
        G, b = self.G[:, columns], -1.0 * self.gains * every
        if not every:
            G = sp.vstack([G, sp.csr_array(self.total[None, columns])], format="csr")
            b = np.append(b, -1.0)
        if (found := programs.shortest(1.0 * self.features[columns], G, b, task)) is None:
            return None
        if (exact := self._checked(np.bincount(columns, found, len(self.features)))) is None:
            raise UndecidedError
        return exact
