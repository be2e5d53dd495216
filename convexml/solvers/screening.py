"""Tall piecewise-linear problems: most rows are far from their kink, and act as a linear term."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexml.functions import Piecewise
from convexml.linalg.kkt.inverse import safe_roots
from convexml.linalg.operators import Design, spaced
from convexml.solvers.interior_point.path import follow_path
from convexml.solvers.newton.descent import Descent
from convexml.solvers.newton.model import Model
from convexml.solvers.newton.objective import SmoothObjective
from convexml.solvers.polish.finishing import polished
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Answer
from convexml.structure import Structure, Term

_ROUNDS = 5
_PROBES = 8


def screenable(structure: Structure) -> list[Term]:
    """The terms that are tall enough for screening to pay."""
    return [
        term
        for term in structure.terms
        if term.function.polyhedral
        and not term.function.equality
        and isinstance(term.matrix, Design)
        and term.matrix.copies == 1
        and term.height > max(6000, 4 * _band_size(term.height, structure.width))
    ]


def _band_size(height: int, columns: int) -> int:
    return max(30 * columns, int(2 * (columns * height) ** 0.5))


def screened(structure: Structure, aim: float, progress: Progress) -> Answer | None:
    """The optimum from the rows near a kink, or None if screening does not find it."""
    samples = {t: spaced(t.height, 40 * structure.width + 500) for t in screenable(structure)}
    if not samples:
        return None
    sample = structure.with_terms([_sampled(t, samples.get(t)) for t in structure.terms])
    z, quiet = progress.task.start, Progress(replace(progress.task, verbose=False, start=None))
    if z is None:
        z = follow_path(sample, 3e-2, quiet, max_iter=40).z
        assert z is not None
        z = _smoothed_minimum(structure, list(samples), z, 0.3, quiet)
    share = 0.7 * max(_band_size(term.height, len(z)) / term.height for term in samples)
    z = _smoothed_minimum(structure, list(samples), z, share, quiet)
    if progress.out_of_time:
        return progress.answer(z, None, solved=False)
    pairs = zip(structure.terms, sample.terms, strict=True)
    bands = {term: Band(term, small, z) for term, small in pairs if term in samples}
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


def _sampled(term: Term, rows: np.ndarray | None) -> Term:
    if rows is None:
        return term
    small, weight = term.take(rows), term.height / len(rows)
    f = small.function.pieces
    assert f is not None
    return replace(small, function=Piecewise(weight * f.lo, weight * f.hi, f.m))


def _smoothed_minimum(
    structure: Structure, tall: list[Term], z: np.ndarray, share: float, progress: Progress
) -> np.ndarray:
    """A few Newton steps from z, with each kink rounded off over that share of its term's rows.

    Every row has a say in the result, so it is far nearer to the optimum than a sample's.
    """
    if progress.out_of_time or any(term.function.constraint for term in tall):
        return z
    terms, zones, enough = list(structure.terms), {}, 0.0
    for term in tall:
        f, distance = term.function.slopes(term.height), np.abs(term.residual(z))
        width = np.quantile(distance[:: len(distance) // 3000], share) + 1e-3 * distance.mean()
        m = 2 * width / (f.hi - f.lo)
        rounded = Term(Piecewise(f.lo, f.hi, m), term.matrix, term.offset + m * (f.lo + f.hi) / 2)
        near = np.flatnonzero(distance < width)
        rows = near[spaced(len(near), 80 * len(z))]
        if not len(rows):
            return z
        terms[terms.index(term)], zones[rounded] = (
            rounded,
            (rounded.take(rows), len(near) / len(rows)),
        )
        enough += (0.03 * width) ** 2 * (1 / m[near]).sum()
    whole = structure.with_terms(terms)
    smooth = [term for term in terms if term.function.smooth]
    parts, weights = zip(*(zones.get(term, (term, 1.0)) for term in smooth), strict=True)
    descent = Descent(Model(whole, progress.task), z)
    descent.model.H = SmoothObjective(whole.with_terms(list(parts)), list(weights)).hessian(z)
    with np.errstate(all="ignore"):
        descent.run(
            SmoothObjective(whole.with_terms(smooth), [1.0] * len(smooth)), 0.0, 8, progress, enough
        )
    return descent.z


class Band:
    """The `rows` of a term that are kept. Each other row's multiplier is fixed at `slopes`."""

    def __init__(self, term: Term, sample: Term, z: np.ndarray) -> None:
        self.term, r = term, term.residual(z)
        self.doubt = _leverage(term, sample)
        self.slopes, self.is_kept = term.function.gradient(r), np.zeros(term.height, bool)
        self.above = self._side(r)
        self.admit(r, _band_size(term.height, len(z)))

    def _side(self, r: np.ndarray) -> np.ndarray:
        """Whether each row is taken to be above its kink. A constraint is taken to hold."""
        assert self.term.function.pieces is not None
        has_lo, has_hi = self.term.function.pieces.ends
        return r > 0 if has_lo and has_hi else np.full(len(r), has_hi)

    def admit(self, r: np.ndarray, count: int) -> None:
        """Keep that many more rows: those on the wrong side, and then the nearest."""
        distance = np.where(self.is_kept, np.inf, np.where(self.above, r, -r) / self.doubt)
        self.is_kept[np.argpartition(distance, min(count, len(r) - 1))[:count]] = True
        self.rows = np.flatnonzero(self.is_kept)

    def admit_wrong(self, z: np.ndarray) -> int:
        """Count the fixed rows that z puts on their other side, and keep more rows if any are."""
        r = self.term.residual(z)
        noise = 1e-11 * np.abs(r[:: len(r) // 1000]).mean()
        wrong = int(np.count_nonzero(~self.is_kept & (np.where(self.above, r, -r) < -noise)))
        if wrong:
            self.admit(r, min(wrong + len(self.rows) // 4, len(self.rows)))
        return wrong

    def fixed(self) -> tuple[np.ndarray, float]:
        """The linear part and the constant that the other rows add up to."""
        slopes = self.slopes * ~self.is_kept
        return self.term.matrix.rmatvec(slopes), float(slopes @ self.term.offset)

    def multipliers(self, kept: np.ndarray) -> np.ndarray:
        """The multiplier of every row, given those of the kept rows."""
        a = self.slopes.copy()
        a[self.rows] = kept
        return a


def _leverage(term: Term, sample: Term) -> np.ndarray:
    """How uncertain each row's r is, from a few random probes of the sample's inverse Gram matrix.

    A row with a column that the sample lacks is wholly uncertain, and so is always kept.
    """
    matrix = term.matrix
    assert isinstance(matrix, Design)
    G = sample.matrix.gram(np.ones(sample.height), np.arange(matrix.width))
    G = G[np.ix_(matrix.columns, matrix.columns)]
    scale = safe_roots(matrix.norms[matrix.columns] ** 2 * sample.height / term.height)
    values, vectors = np.linalg.eigh(G / scale / scale[:, None])
    noise = np.random.default_rng(0).normal(size=(len(G), _PROBES))
    probes = (vectors / np.sqrt(np.maximum(values, 1e-8))) @ noise / scale[:, None]
    images = matrix.data_matvec(probes)
    return np.abs(matrix.scale) * np.sqrt(np.einsum("ij,ij->i", images, images)) + 1e-300


def _solved(
    structure: Structure, bands: dict[Term, Band], z: np.ndarray, aim: float, progress: Progress
) -> Answer:
    """The optimum with the rows outside the bands fixed, and the multipliers of all rows."""
    small = structure.with_terms(
        [t.take(bands[t].rows) if t in bands else t for t in structure.terms]
    )
    for linear, constant in (band.fixed() for band in bands.values()):
        small.linear, small.constant = small.linear + linear, small.constant + constant
    value, size = small.measure(z, small.residuals(z))
    # No bound is known where z breaks constraints, but then no row that is fixed has a slope.
    floor = value - 0.03 * size if (small.linear != structure.linear).any() else -np.inf
    answer = follow_path(small, aim, progress, max_iter=60, start=z, floor=floor)
    assert answer.z is not None
    if answer.polish and (settled := polished(small, answer.z, answer.multipliers)):
        answer.z, answer.multipliers, answer.tied = (
            settled.z,
            settled.multipliers,
            not settled.unique,
        )
    if answer.multipliers is not None:
        pairs = zip(structure.terms, answer.multipliers, strict=True)
        answer.multipliers = [
            bands[t].multipliers(np.asarray(a)) if t in bands else a for t, a in pairs
        ]
    answer.polish = False
    return answer
