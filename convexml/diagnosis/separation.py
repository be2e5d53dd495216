"""Find a direction along which a loss falls for ever, or show that there is none."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.sparse as sp

from convexml.diagnosis import programs
from convexml.diagnosis.programs import CLEAR, ROUNDING, UndecidedError
from convexml.diagnosis.recession import Cone, cone_of
from convexml.solvers.auxiliary import briefly
from convexml.solvers.protocol import Task
from convexml.structure import Structure


@dataclass
class RecessionDirection:
    """A checked direction of the Structure.

    Along a "descent" the objective has no floor, and along a "norm" it nears its limit through a
    Euclidean norm. Along the others a loss falls towards a limit: on every row if "complete", and
    on `rows` of them if "partial". "some" leaves that open.
    """

    direction: np.ndarray
    kind: Literal["descent", "norm", "complete", "partial", "some"] = "descent"
    rows: int = 0


def find_separation(structure: Structure, task: Task) -> RecessionDirection | None:
    """For a bounded problem, a checked direction or None. Raises `UndecidedError` otherwise."""
    if not any(term.function.asymptotic for term in structure.terms):
        return None
    if not (cone := cone_of(structure)).gains.any():
        return None
    G, _, scale = programs.balanced(cone.G)
    if (d := _Search(G, cone.gains, task).any_direction()) is None:
        return None
    # What follows only sharpens the message.
    search = _Search(G, cone.gains, briefly(task, 2.0))
    d, kind = search.clearest(d, _prices(structure, cone))
    direction = np.zeros(structure.width)
    direction[cone.columns] = (d * scale)[: len(cone.columns)]
    return RecessionDirection(direction, kind, len(np.unique(cone.examples[search.gained(d)])))


def _prices(structure: Structure, cone: Cone) -> np.ndarray:
    """What it costs to use each column: nothing for those that are not features."""
    prices = np.zeros(cone.G.shape[1])
    prices[: len(cone.columns)] = ~np.isin(cone.columns, structure.intercepts)
    return prices


@dataclass
class _Search:
    """Directions with Gd ≤ 0 that make some of the rows `gains` negative."""

    G: sp.csr_array
    gains: np.ndarray
    task: Task

    def __post_init__(self) -> None:
        self.sizes, self.total = abs(self.G), self.G.T @ self.gains.astype(float)

    def gained(self, d: np.ndarray) -> np.ndarray:
        return self.gains & (self.G @ d < -CLEAR * (self.sizes @ np.abs(d)))

    def checked(self, d: np.ndarray) -> np.ndarray | None:
        """d, with a solver's error taken out, if it is such a direction."""
        d = programs.without_dust(d)
        for _ in range(3):
            moves, sizes = self.G @ d, self.sizes @ np.abs(d)
            if (moves <= ROUNDING * sizes).all():
                return d if self.gained(d).any() else None
            d = programs.onto_null_space(self.G[np.flatnonzero(moves > -CLEAR * sizes)], d)
        return None

    def any_direction(self) -> np.ndarray | None:
        if (d := self._single_columns()) is not None:
            return d
        decided = False
        with suppress(UndecidedError):
            if (d := self._within_box(None)) is not None:
                return d
            decided = True
        if (basis := programs.orthonormal(self.G, self.task)) is not None:
            return self._within_box(basis)
        if not decided:
            raise UndecidedError
        return None

    def _single_columns(self) -> np.ndarray | None:
        """The sum of the columns that are such directions alone, as a rare category is."""
        rises, falls = (self.G > 0).sum(axis=0), (self.G < 0).sum(axis=0)
        return self.checked(-np.sign(self.total) * ((rises == 0) | (falls == 0)))

    def _within_box(self, basis: np.ndarray | None) -> np.ndarray | None:
        """Make the gains as large as a box allows. If they stay zero, the multipliers show why."""
        G = self.G if basis is None else sp.csr_array(self.G @ basis)
        total, box = G.T @ self.gains.astype(float), np.tile([-1.0, 1.0], (G.shape[1], 1))
        found = programs.lowest(total, G, np.zeros(G.shape[0]), box, self.task)
        if found is None:
            raise UndecidedError
        if (d := self.checked(found.x if basis is None else basis @ found.x)) is not None:
            return d
        # Weights y ≥ 0, positive on the gains, with Gᵀy = 0 leave no gain room to be negative.
        y = found.prices + self.gains
        if (np.abs(G.T @ y) > CLEAR * (abs(G).T @ y)).any():
            raise UndecidedError
        return None

    def plainer(self, d: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """A direction that uses few columns, or d itself if none is found in time."""
        with suppress(UndecidedError):
            if (cheap := self._cheapest(np.ones(len(d), bool), prices, False)) is not None:
                return cheap
        return d

    def clearest(
        self, d: np.ndarray, prices: np.ndarray
    ) -> tuple[np.ndarray, Literal["complete", "partial", "some"]]:
        """A direction that uses few columns and, if any does, gains on every row."""
        trimmed = self.checked(d * (np.abs(d) > 1e-6 * np.abs(d).max()))
        d = d if trimmed is None else trimmed
        kind: Literal["complete", "partial", "some"] = "some"
        with suppress(UndecidedError):
            complete = self._cheapest(np.ones(len(d), bool), prices, True)
            kind = "partial" if complete is None else "complete"
            if complete is None and self._single_columns() is not None:
                return d, kind
            d = self.plainer(d, prices) if complete is None else complete
            for column in np.argsort(np.abs(d))[-30:]:
                if d[column] and prices[column]:
                    allowed = ((d != 0) | (prices == 0)) & (np.arange(len(d)) != column)
                    with suppress(UndecidedError):
                        fewer = self._cheapest(allowed, prices, kind == "complete")
                        d = d if fewer is None else fewer
        if self.gained(d).sum() == self.gains.sum():
            return d, "complete"
        return d, "partial" if kind == "partial" else "some"

    def _cheapest(self, allowed: np.ndarray, prices: np.ndarray, every: bool) -> np.ndarray | None:
        """The least Σ prices·|d| that gains 1 on every row, or else in total."""
        if not allowed.any():
            return None
        G, b = self.G[:, np.flatnonzero(allowed)], -1.0 * self.gains * every
        if not every:
            G = sp.vstack([G, sp.csr_array(self.total[None, allowed])], format="csr")
            b = np.append(b, -1.0)
        cost, bounds = np.tile(prices[allowed], 2), np.tile([0, np.inf], (2 * G.shape[1], 1))
        found = programs.lowest(cost, sp.hstack([G, -G], format="csr"), b, bounds, self.task)
        if found is None:
            return None
        d = np.zeros(len(allowed))
        d[allowed] = np.subtract(*np.split(found.x, 2))
        if (exact := self.checked(d)) is None:
            raise UndecidedError
        return exact
