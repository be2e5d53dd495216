"""Where a problem has many minimisers, pick the same one whatever the solver."""

import numpy as np

from convexml.certificate.scales import LEGIBLE
from convexml.errors import TooLargeError
from convexml.functions import Piecewise
from convexml.linalg.curvature import Curvature, Diagonal
from convexml.linalg.kkt import system
from convexml.linalg.operators import Design, Selection
from convexml.linalg.spectral import safe_roots
from convexml.solvers.polish.active_set import polish_active_set
from convexml.structure import Hints, Structure, Term
from convexml.structure.reductions.presolve import Presolved


def least_norm(presolved: Presolved, z: np.ndarray, multipliers: Hints | None) -> np.ndarray:
    """Among the points that no term tells from z, the one of least norm in the user's units.

    Intercepts do not count in that norm, except to break what ties are then left. A constraint
    that has no multiplier is left out, so the point may break it, and is then of no use.
    """
    structure = presolved.structure
    pairs = zip(structure.terms, multipliers or (), strict=False)
    idle = [t for t, a in pairs if t.function.constraint and a is not None and not a.any()]
    structure = structure.with_terms([term for term in structure.terms if term not in idle])
    curvatures = [_any_move(term) for term in structure.terms]
    matrices = [term.matrix for term in structure.terms]
    try:
        factor = system(matrices, curvatures, [], structure.width).factor(curvatures)
    except TooLargeError:
        return z
    counted = np.ones(structure.width, bool)
    counted[structure.intercepts] = False
    if factor.null is None:
        return _by_rows(structure, z, counted) if factor.singular else z
    moves = np.array([presolved.direction(v) for v in factor.null.T]).T
    least = z - factor.null @ _least(moves, presolved.invert(z), counted)
    # A small norm is not worth terms that cancel beyond the digits of the data.
    before, after = (np.abs(presolved.invert(x)) @ presolved.original.scales for x in (z, least))
    return least if after <= max(2 * before, LEGIBLE * structure.natural_size) else z


def _least(moves: np.ndarray, z: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """x that minimises ‖z − moves · x‖ on the counted entries, and then on the others."""
    x, basis = np.zeros(moves.shape[1]), np.eye(moves.shape[1])
    for rows in (counted, ~counted):
        A = moves[rows] @ basis
        if A.size:
            norms = safe_roots((A * A).sum(axis=0))
            U, S, V = np.linalg.svd(A / norms, full_matrices=A.shape[0] < A.shape[1])
            rank = np.count_nonzero(S > 1e-13)
            for _ in range(2):
                x += basis @ (((z - moves @ x)[rows] @ U[:, :rank] / S[:rank]) @ V[:rank] / norms)
            basis = basis @ (V[rank:] / norms).T
    return x


def _any_move(term: Term) -> Curvature:
    """A curvature that is zero only along the moves that the term cannot see."""
    function = term.function
    if function.smooth and not (function.pieces or function.has_domain):
        return function.curvature(np.zeros(term.height))
    return Diagonal(np.ones(term.height))


def _by_rows(structure: Structure, z: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The same for wide data, whose null space is too large to list: as a least-norm problem."""
    columns = np.flatnonzero(counted)
    norm = Selection(columns, np.ones(len(columns)), len(z))
    terms = [Term(Piecewise.of(-np.inf, np.inf, 1, norm.scale), norm, np.zeros(norm.height))]
    for term in structure.terms:
        equality = Piecewise.of(-np.inf, np.inf, 0, np.ones(term.height))
        terms.append(Term(equality, term.matrix, -term.matrix.matvec(z)))
    found = polish_active_set(Structure(terms, 0 * z), 0 * z, [np.zeros(t.height) for t in terms])
    return z if found is None else found.z


def middle_intercept(structure: Structure, z: np.ndarray, multipliers: Hints | None) -> np.ndarray:
    """z with its intercept in the middle of its optimal interval, if that is more than a point."""
    if len(structure.intercepts) != 1:
        return z
    (column,) = structure.intercepts
    terms = [term for term in structure.terms if column in term.matrix.columns]
    if not all(t.function.polyhedral for t in terms):
        return z
    # A row whose multiplier is well inside its interval fixes the intercept.
    for term, a in zip(structure.terms, multipliers or (), strict=False):
        if term in terms and a is not None and (f := term.function.pieces):
            inside = np.minimum(a - f.lo, f.hi - a) > 1e-6 * np.abs(a).max()
            if inside.any() and _column(term, column)[inside].any():
                return z
    unit = structure.units(z)
    ends = [_flat_until(structure, terms, z, unit, side) for side in (-1.0, 1.0)]
    if not np.isfinite(ends).all() or ends[0] == ends[1]:
        return z
    z = z.copy()
    z[column] += (ends[1] - ends[0]) / 2
    return z


def _flat_until(
    structure: Structure, terms: list[Term], z: np.ndarray, unit: np.ndarray, side: float
) -> float:
    """How far the intercept can move to one side before the objective rises."""
    (column,) = structure.intercepts
    slope, size, nearest = side * structure.linear[column], 0.0, np.inf
    for term in terms:
        function, r = term.function.slopes(term.height), term.residual(z)
        move = side * _column(term, column)
        r[np.abs(r) <= 100 * term.roundoff(z, term.row_scale(unit))] = 0
        a = np.where(np.where(r == 0, move, r) > 0, function.hi, function.lo)[move != 0]
        slope, size = slope + a @ move[move != 0], size + np.abs(a) @ np.abs(move[move != 0])
        ahead = r * move < 0
        nearest = min(nearest, (-r[ahead] / move[ahead]).min(initial=np.inf))
    return nearest if np.isfinite(size) and abs(slope) <= 1e-12 * size else 0.0


def _column(term: Term, column: int) -> np.ndarray:
    matrix = term.matrix
    if isinstance(matrix, Design) and matrix.copies == 1:
        return matrix.scale * matrix.column(int(np.flatnonzero(matrix.columns == column)[0]))
    return matrix.matvec(1.0 * (np.arange(matrix.width) == column))
