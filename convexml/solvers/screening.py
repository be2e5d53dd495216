"""Row screening: in a tall piecewise-linear loss, rows far from their breakpoint act as a line.

Smoothed Newton steps come near the optimum. A band of rows around the breakpoints is then solved
exactly, and rows that the answer puts on their wrong side join the band, until there are none.
"""

from dataclasses import replace

import numpy as np

from convexml.functions import Piecewise
from convexml.linalg.leverage import leverage_probes, row_norms
from convexml.linalg.operators import Design, spaced
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.newton.descent import Descent
from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import SmoothObjective
from convexml.solvers.polish.finishing import polished
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer
from convexml.structure import Structure, Term

_ROUNDS = 5


def screenable(structure: Structure) -> list[Term]:
    """The terms that are tall enough for screening to pay."""
    return [
        term
        for term in structure.terms
        if term.function.polyhedral
        and not term.function.equality
        and isinstance(term.matrix, Design)
        and term.matrix.copies == 1
        and term.height > max(6000, 4 * band_size(term.height, structure.width))
    ]


def band_size(height: int, columns: int) -> int:
    """How many rows to keep. An estimate from n rows is off by √(d/n), which √(dn) rows are in."""
    return max(30 * columns, int(2 * (columns * height) ** 0.5))


def nearest(distance: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` least distances, in the order of the rows."""
    if count >= len(distance):
        return np.arange(len(distance))
    return np.sort(np.argpartition(distance, count)[:count])


def smoothed(term: Term, width: float) -> Term:
    """A piecewise-linear loss with each breakpoint rounded off by a parabola over |r| < width."""
    f = term.function.slopes(term.height)
    m = 2 * width / (f.hi - f.lo)
    return Term(Piecewise(f.lo, f.hi, m), term.matrix, term.offset + m * (f.lo + f.hi) / 2)


def screened(structure: Structure, aim: float, progress: Progress) -> Answer | None:
    """The optimum from the rows near a breakpoint, or None if screening does not find it."""
    samples = {term: _sample(term, 40 * structure.width + 500) for term in screenable(structure)}
    if not samples:
        return None
    z, quiet = progress.task.start, Progress(replace(progress.task, verbose=False, start=None))
    if z is None:
        z = follow_path(_replaced(structure, samples), 3e-2, quiet, max_iter=40).z
        assert z is not None
        z = _smoothed_minimum(structure, list(samples), z, 0.3, quiet)
    share = 0.7 * max(band_size(term.height, len(z)) / term.height for term in samples)
    z = _smoothed_minimum(structure, list(samples), z, share, quiet)
    if progress.out_of_time:
        return progress.answer(z, None, solved=False)
    bands = {term: Band(term, sample, z) for term, sample in samples.items()}
    for _ in range(_ROUNDS):
        answer = _solved(structure, bands, z, aim, progress)
        assert answer.z is not None
        if progress.out_of_time:
            return answer
        if answer.claim != "solved":
            # With too few rows kept, the smaller problem's optimum runs far away.
            for band in bands.values():
                band.admit(band.term.residual(z), len(band.rows))
        elif not sum(band.admit_wrong(answer.z) for band in bands.values()):
            return answer
        if any(len(band.rows) > term.height / 2 for term, band in bands.items()):
            break
    return None


def _replaced(structure: Structure, terms: dict[Term, Term]) -> Structure:
    return structure.with_terms([terms.get(term, term) for term in structure.terms])


def _sample(term: Term, count: int) -> Term:
    """Some rows, weighted to stand for all."""
    small = term.take(spaced(term.height, count))
    f, weight = small.function.slopes(small.height), term.height / small.height
    return replace(small, function=Piecewise(weight * f.lo, weight * f.hi, np.zeros(small.height)))


def _smoothed_minimum(
    structure: Structure, tall: list[Term], z: np.ndarray, share: float, progress: Progress
) -> np.ndarray:
    """A few Newton steps from z, with the breakpoints smoothed over that share of a term's rows.

    Every row has a say in the result, so it is far nearer to the optimum than a sample's.
    """
    if progress.out_of_time or any(term.function.constraint for term in tall):
        return z
    losses = {term: term for term in structure.terms if term.function.smooth}
    # Only rows near a breakpoint have curvature, so a sample of those gives the Hessian.
    curved, weights, enough = list(losses), [1.0] * len(losses), 0.0
    for term in tall:
        f, distance = term.function.slopes(term.height), np.abs(term.residual(z))
        width = np.quantile(distance[:: len(distance) // 3000], share) + 1e-3 * distance.mean()
        if not len(near := np.flatnonzero(distance < width)):
            return z
        losses[term] = smoothed(term, width)
        curved.append(losses[term].take(near[spaced(len(near), 80 * len(z))]))
        weights.append(len(near) / curved[-1].height)
        # The gain of a step that moves r by 3% of the width, at a curvature of (hi − lo) / 2 width.
        enough += 0.03**2 * width / 2 * (f.hi[near] - f.lo[near]).sum()
    descent = Descent(Model(_replaced(structure, losses), progress.task), z)
    descent.model.H = SmoothObjective(structure.with_terms(curved), weights).hessian(z)
    objective = SmoothObjective(structure.with_terms([*losses.values()]), [1.0] * len(losses))
    with np.errstate(all="ignore"):
        descent.run(objective, 0.0, 8, progress, enough)
    return descent.z


class Band:
    """The `rows` of a term that are kept. Each other row's multiplier is fixed at `slopes`.

    A row's distance from its breakpoint is its r over the root of its leverage, which is how
    uncertain r is. It is negative on the wrong side.
    """

    def __init__(self, term: Term, sample: Term, z: np.ndarray) -> None:
        matrix, pieces, r = term.matrix, term.function.pieces, term.residual(z)
        assert isinstance(matrix, Design) and pieces is not None
        own = matrix.columns
        gram = sample.matrix.gram(np.full(sample.height, 1 / sample.height), np.arange(len(z)))
        probes = leverage_probes(gram[np.ix_(own, own)], matrix.norms[own] ** 2 / term.height)
        self.spread = np.abs(matrix.scale) * row_norms(matrix.data_matvec(probes)) + 1e-300
        # A constraint is taken to hold.
        self.side = np.where(r > 0 if all(pieces.ends) else pieces.ends[1], 1.0, -1.0)
        self.term, self.slopes = term, term.function.gradient(r)
        self.is_kept = np.zeros(term.height, bool)
        self.admit(r, band_size(term.height, len(z)))

    def admit(self, r: np.ndarray, count: int) -> None:
        """Keep that many more rows: those on the wrong side, and then the nearest."""
        distance = np.where(self.is_kept, np.inf, self.side * r / self.spread)
        self.is_kept[nearest(distance, count)] = True
        self.rows = np.flatnonzero(self.is_kept)
        self.slopes[self.rows] = 0

    def admit_wrong(self, z: np.ndarray) -> int:
        """Count the fixed rows that z puts on their other side, and keep more rows if any are."""
        r = self.term.residual(z)
        roundoff = 1e-11 * np.abs(r[:: len(r) // 1000]).mean()
        if wrong := int(np.count_nonzero(~self.is_kept & (self.side * r < -roundoff))):
            self.admit(r, min(wrong + len(self.rows) // 4, len(self.rows)))
        return wrong

    def multipliers(self, kept: np.ndarray | None) -> np.ndarray:
        """The multiplier of every row, given those of the kept rows."""
        a = self.slopes.copy()
        a[self.rows] = kept
        return a


def _solved(
    structure: Structure, bands: dict[Term, Band], z: np.ndarray, aim: float, progress: Progress
) -> Answer:
    """The optimum with the rows outside the bands fixed, and the multipliers of all rows."""
    small = _replaced(structure, {term: term.take(band.rows) for term, band in bands.items()})
    for term, band in bands.items():
        small.linear = small.linear + term.matrix.rmatvec(band.slopes)
        small.constant += float(band.slopes @ term.offset)
    value, size = small.measure(z, small.residuals(z))
    # No bound is known where z breaks constraints, but then no row that is fixed has a slope.
    floor = value - 0.03 * size if (small.linear != structure.linear).any() else -np.inf
    answer = follow_path(small, aim, progress, max_iter=60, start=z, floor=floor)
    assert answer.z is not None
    if answer.polish and (exact := polished(small, answer.z, answer.multipliers)):
        answer = replace(answer, z=exact.z, multipliers=exact.multipliers, tied=not exact.unique)
    if answer.multipliers is not None:
        pairs = zip(structure.terms, answer.multipliers, strict=True)
        answer.multipliers = [bands[t].multipliers(a) if t in bands else a for t, a in pairs]
    return replace(answer, polish=False)
