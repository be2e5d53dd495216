"""Pick the cheapest way to factor a system."""

import numpy as np

from convexml.errors import TooLargeError
from convexml.linalg.curvature import Curvature, Diagonal, Stretched
from convexml.linalg.kkt.base import System
from convexml.linalg.kkt.dense import DenseSystem
from convexml.linalg.kkt.iterative import IterativeSystem
from convexml.linalg.kkt.sparse import SparseSystem
from convexml.linalg.kkt.wide import WideSystem
from convexml.linalg.operators import Design, Matrix, Selection
from convexml.runtime import clock
from convexml.runtime.memory import fits

MOST_OPERATIONS = 2e12
"""About a minute for one factorisation."""

_ALWAYS_DENSE = 100


def system(
    curved: list[Matrix],
    curvatures: list[Curvature],
    equalities: list[Matrix],
    width: int,
    free: np.ndarray | None = None,
    budget: float = MOST_OPERATIONS,
    iterative: bool = False,
) -> System:
    """The system for these matrices and kinds of curvature.

    Raises `TooLargeError` if it would not fit in memory, or one factor would exceed `budget`
    floating-point operations. `iterative` says that a rough solve will do.
    """
    parts = (curved, equalities, np.arange(width) if free is None else free, width)
    count = len(parts[2])
    if count <= _ALWAYS_DENSE:
        return DenseSystem(*parts)
    designs = [matrix for matrix in curved if isinstance(matrix, Design)]
    equations = sum(matrix.height for matrix in equalities)
    rows = equations + sum(matrix.height for matrix in designs)
    entries = sum(_entries(matrix, count) for matrix in [*designs, *equalities])
    options: list[tuple[float, System]] = []
    if fits(32 * count * (count + equations)):
        grams = sum(_entries(matrix, count) ** 2 / matrix.height for matrix in designs)
        cost = count**3 / 3 + grams + 10 * equations * count * min(equations, count)
        options.append((cost, DenseSystem(*parts)))
    if all(isinstance(curvature, Diagonal) for curvature in curvatures):
        if all(map(_adds_one_row, curved, curvatures, strict=True)) and fits(32 * rows**2):
            # Columns with no term of their own take a singular value decomposition.
            flat = max(count - sum(m.height for m in curved if isinstance(m, Selection)), 0)
            cost = rows**3 / 3 + rows * entries + 10 * rows * flat * min(rows, flat)
            options.append((cost + 1e6, WideSystem(*parts)))
        if iterative and equations <= 10 and entries < 0.2 * rows * count:
            options.append((3000 * (entries + count), IterativeSystem(*parts)))
        cheapest = min([budget] + [cost for cost, _ in options])
        # A sparse factor runs at a small fraction of the speed of BLAS.
        thin = entries < (5 if iterative else 0.2 * count) * rows
        # Finding its pattern takes as long as a factor does.
        if thin and 2000 * (entries + count) < cheapest and not (entries > 1e5 and clock.is_late()):
            sparse = SparseSystem(*parts)
            pattern = sparse.pattern(sparse.saddle(curvatures).rows)
            options.append(
                (2000 * (entries + count) + 10 * pattern.operations(cheapest / 10), sparse)
            )
    cost, best = min(options, key=lambda option: option[0], default=(np.inf, None))
    if best is None or cost > budget:
        raise TooLargeError(
            f"a linear system in {count:,} variables and {rows:,} rows is too large to factor "
            f"(about {8e-9 * count**2:.3g} GB if dense); fewer features would do, or only "
            "penalties and bounds on single variables"
        )
    return best


def _entries(matrix: Matrix, columns: int) -> float:
    """About how many nonzeros the matrix has in that many of its columns."""
    if isinstance(matrix, Selection):
        return matrix.height
    return matrix.entries * min(1.0, columns / matrix.columns.size)


def _adds_one_row(matrix: Matrix, curvature: Curvature) -> bool:
    """Whether the curvature is a diagonal plus at most one square."""
    if not isinstance(curvature, Stretched):
        return True
    return len(curvature.stretch) == 1 and bool(curvature.stretch[0] >= 1)
