"""The scalar loops of coordinate descent. Each returns what its last sweep gained."""

import numpy as np

from convexml.runtime.jit import Compiled

Array = np.ndarray


@Compiled
def sweep_columns(
    G: Array,
    sparse: tuple[Array, Array, Array, Array],
    image: Array,
    gradient: Array,
    diagonal: Array,
    own: tuple[Array, ...],
    z: Array,
    sweeps: int,
) -> float:
    """Minimize over each variable in turn.

    With a Gram matrix G, `gradient` is kept current. With an empty one the columns are `sparse`
    (starts, rows, entries, weights), and the gradient is `gradient` + Bᵀ `image`.
    """
    square, slope, left, right, lower, upper = own
    starts, rows, entries, weights = sparse
    gain = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(z)):
            curvature, g = diagonal[j] + square[j], gradient[j]
            if curvature <= 0:
                continue
            if len(G) == 0:
                for k in range(starts[j], starts[j + 1]):
                    g += entries[k] * image[rows[k]]
            pull = diagonal[j] * z[j] - g - slope[j]
            shrunk = pull - min(max(pull, left[j]), right[j])
            new = min(max(shrunk / curvature, lower[j]), upper[j])
            move = new - z[j]
            if move == 0:
                continue
            z[j] = new
            gain += curvature * move * move
            if len(G) == 0:
                for k in range(starts[j], starts[j + 1]):
                    image[rows[k]] += move * entries[k] * weights[rows[k]]
            else:
                row = G[j]
                for i in range(len(z)):
                    gradient[i] += move * row[i]
    return gain


@Compiled
def sweep_rows(
    sparse: tuple[Array, Array, Array], rows: Array, order: Array, z: Array, patience: float
) -> tuple[int, float, float]:
    """Maximize the dual over each row's multiplier in turn, keeping z = −Bᵀ(scale ∘ a) + constant.

    `rows` has, for each row: scale, offset, lo, hi, m, curvature, multiplier, and its entries in
    the last columns of B, which are dense. A row that is pushed against an end by more than
    `patience` leaves `order`. Returns how many stay, their largest slope, and their gap.
    """
    starts, columns, entries = sparse
    kept, steepest, gap, shift = 0, 0.0, 0.0, len(z) - rows.shape[1]
    for i in order:
        row, first, last = rows[i], int(starts[i]), int(starts[i + 1])
        scale, offset, lo, hi, m, a = row[0], row[1], row[2], row[3], row[4], row[6]
        at, values = columns[first:last], entries[first:last]
        # Two sums, so that each addition need not wait for the one before.
        total, other = values[-1] * z[at[-1]] if len(at) % 2 else 0.0, 0.0
        for k in range(len(at) // 2):
            total += values[2 * k] * z[at[2 * k]]
            other += values[2 * k + 1] * z[at[2 * k + 1]]
        for k in range(7, len(row)):
            total += row[k] * z[shift + k]
        slope = scale * (total + other) + offset - m * a
        if (a == lo and slope < -patience) or (a == hi and slope > patience):
            continue
        order[kept] = i
        kept += 1
        new = min(max(a + slope / row[5], lo), hi)
        if new == a:
            continue
        steepest = max(steepest, abs(slope))
        far = min(max(a + slope / m, lo), hi) if m > 0 else (hi if slope > 0 else lo)
        gap += (far - a) * slope
        row[6], move = new, scale * (new - a)
        for k in range(len(at)):
            z[at[k]] -= move * values[k]
        for k in range(7, len(row)):
            z[shift + k] -= move * row[k]
    return kept, steepest, gap
