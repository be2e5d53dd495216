"""Affine maps as they were written: a short sum of parts, none multiplied out."""

from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg import storage
from convexml.linalg.operators import Design, Matrix, Selection, interleaved
from convexml.linalg.storage import Storage
from convexml.runtime.memory import require_memory

_MOST_PARTS = 8
_MOST_REPEATED = 10**7
_BYTES_PER_ENTRY = 48
"""A value and an index, in each of the copies that adding and stacking make."""

ONLY_WAY = ContextVar("only_way", default=False)
"""Whether a map that swells has no other reading left, so that only memory may refuse it."""


class SwellingError(UnknownExpressionError):
    """Multiplying a map out would repeat long rows very often, as in x − mean(x)."""

    def __init__(self) -> None:
        super().__init__(None)  # A map does not know the expression that it came from.


def _swells(entries: float, stored: float) -> bool:
    if entries > _MOST_REPEATED and ONLY_WAY.get():
        what = "The problem's matrices, multiplied out,"
        require_memory(_BYTES_PER_ENTRY * entries, what, "Use fewer rows or columns.")
        return False
    return entries > max(_MOST_REPEATED, 100 * stored)


def _row_lengths(block: Storage) -> np.ndarray:
    if storage.is_sparse(block):
        return np.diff(sp.csr_array(block).indptr)
    return np.full(len(block), block.shape[1])


@dataclass(eq=False, slots=True)
class Part:
    """Row i is scale[i] · (block @ z[columns]).ravel()[rows[i]], where None means all rows.

    The block is the very array of the constant that was written. With none, the part is a
    selection, whose row i is scale[i] · z[columns[i]].
    """

    columns: np.ndarray
    scale: np.ndarray
    block: Storage = None
    rows: np.ndarray | None = None

    @property
    def is_selection(self) -> bool:
        """Whether each row reads one variable."""
        return self.block is None

    @property
    def is_broadcast(self) -> bool:
        """Whether all rows read one and the same variable."""
        return self.is_selection and bool((self.columns == self.columns[0]).all())

    @property
    def is_invertible(self) -> bool:
        """Whether each row is a nonzero multiple of a variable of its own."""
        columns = self.columns
        if not self.is_selection or (len(columns) > 1 and columns[0] == columns[1]):
            return False
        return bool(self.scale.all() and np.bincount(columns - columns.min()).max() == 1)

    @property
    def copies(self) -> int:
        """How many columns of variables the block multiplies."""
        return self.columns.size // len(self.columns)

    def take(self, rows: np.ndarray) -> Part:
        """Some rows."""
        if self.is_selection:
            return Part(self.columns[rows], self.scale[rows])
        columns, picked = self.columns, rows if self.rows is None else self.rows[rows]
        count = self.block.shape[0] * self.copies
        if columns.ndim == 2 and not ((which := picked % self.copies) - which[0]).any():
            columns, picked, count = (
                columns[:, which[0]],
                picked // self.copies,
                self.block.shape[0],
            )
        whole = len(picked) == count and _same(picked, np.arange(count))
        return Part(columns, self.scale[rows], self.block, None if whole else picked)

    def rescaled(self, scale: np.ndarray) -> Part:
        """The same rows with another scale."""
        return Part(self.columns, scale, self.block, self.rows)

    def matches(self, other: Part) -> bool:
        """Whether the two differ at most in scale."""
        if self.is_selection != other.is_selection or not _same(self.columns, other.columns):
            return False
        return _same(self.rows, other.rows) and storage.equal(self.block, other.block)

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """The part's value."""
        values = z[self.columns] if self.is_selection else (self.block @ z[self.columns]).ravel()
        return self.scale * (values if self.rows is None else values[self.rows])

    def rmatvec(self, a: np.ndarray) -> np.ndarray:
        """The transpose times a, with an entry for each of the `columns`, which may repeat."""
        a = self.scale * a
        if self.is_selection:
            return a
        if self.rows is not None:
            a = storage.summed(self.rows, a, self.block.shape[0] * self.copies)
        return storage.cancelling(a.reshape(-1, self.copies).T, self.block).T.ravel()

    @property
    def swells(self) -> bool:
        """Whether writing it out would repeat the rows of its block very often."""
        if self.is_selection or len(self.scale) * self.block.shape[1] <= _MOST_REPEATED:
            return False
        rows = np.arange(len(self.scale)) if self.rows is None else self.rows
        lengths = _row_lengths(self.block)[rows // self.copies]
        return _swells(lengths.sum(dtype=float), self.block.size)

    def unscaled(self) -> tuple[Storage, np.ndarray]:
        """An array B and columns such that the part is diag(scale) · B · z[columns]."""
        height = len(self.scale)
        if self.is_broadcast:
            return np.ones((height, 1)), self.columns[:1]
        if self.is_selection:
            identity = np.eye(height) if height <= 64 else sp.eye_array(height, format="csr")
            return identity, self.columns
        if self.rows is None and self.columns.ndim == 1:
            return self.block, self.columns
        if self.rows is not None and self.swells:
            raise SwellingError
        rows = np.arange(height) if self.rows is None else self.rows
        data = storage.take_rows(self.block, rows // self.copies)
        if self.columns.ndim == 2:
            data = interleaved(data, rows % self.copies, self.copies)
        return data, self.columns.ravel()


def _same(left: np.ndarray | None, right: np.ndarray | None) -> bool:
    if left is right or left is None or right is None:
        return left is right
    if left.shape != right.shape:
        return False
    # Comparing bytes saves two NumPy calls, which is most of the cost on short arrays.
    alike = left.dtype == right.dtype and left.size <= 1000
    return left.tobytes() == right.tobytes() if alike else bool((left == right).all())


def _multiplied_out(part: Part) -> tuple[Storage, np.ndarray]:
    block, columns = part.unscaled()
    return storage.scale_rows(block, part.scale), columns


@dataclass(eq=False, slots=True)
class Affine:
    """r = Σ parts + offset, flattened in C order."""

    parts: list[Part]
    offset: np.ndarray

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.offset)

    @property
    def swells(self) -> bool:
        """Whether multiplying it out would repeat a long dense row very often, as x − mean(x)."""
        return any(part.swells for part in self.parts)

    def value(self, z: np.ndarray) -> np.ndarray:
        """r at z."""
        return sum((part.matvec(z) for part in self.parts), self.offset)

    def take(self, rows: np.ndarray) -> Affine:
        """Some rows, in any order and with repeats."""
        return Affine([part.take(rows) for part in self.parts], self.offset[rows])

    def scaled(self, by: np.ndarray | float) -> Affine:
        """by ∘ r."""
        return Affine([part.rescaled(part.scale * by) for part in self.parts], self.offset * by)

    def shifted(self, by: np.ndarray | float) -> Affine:
        """r + by."""
        return Affine(self.parts, self.offset + by)

    def without(self, part: Part) -> Affine:
        """r less one of its parts."""
        return Affine([other for other in self.parts if other is not part], self.offset)

    def minus(self, other: Affine) -> Affine:
        """r − other."""
        return added([self, other.scaled(-1.0)])

    def premultiplied(self, C: Storage, copies: int = 1) -> Affine:
        """C @ R, where R is r as a matrix of `copies` columns."""
        offset = np.zeros(C.shape[0] * copies)
        if self.offset.any():
            offset = storage.cancelling(C, self.offset.reshape(-1, copies)).ravel()
        return Affine([_premultiplied(part, C, copies) for part in self.parts], offset)

    def ratio_to(self, other: Affine) -> np.ndarray | None:
        """ρ such that the linear part is ρ ∘ that of `other`, if there is one."""
        if len(self.parts) != len(other.parts) or self.height != other.height or not self.parts:
            return None
        pairs = [(next(filter(p.matches, self.parts), None), p) for p in other.parts]
        first, lead = pairs[0]
        if first is None or not lead.scale.all():
            return None
        ratio = first.scale / lead.scale
        for mine, theirs in pairs[1:]:
            if mine is None or not close(mine.scale, ratio * theirs.scale):
                return None
        return ratio

    def matrix(self, width: int) -> Matrix:
        """The linear part, for the solvers."""
        if not self.parts:
            return Selection(np.zeros(self.height, int), np.zeros(self.height), width)
        if len(self.parts) == 1 and (only := self.parts[0]).is_selection:
            return Selection(only.columns, only.scale, width)
        if (kept := _as_written(self.parts, width)) is not None:
            return kept
        merged = _merged(self.parts, self.height)
        return Design([merged.block], merged.columns, merged.scale, width)


def close(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether two arrays differ only by the rounding of a few products."""
    return bool((np.abs(left - right) <= 1e-15 * np.abs(left)).all())


def added(affines: list[Affine]) -> Affine:
    """The sum of maps of equal height."""
    offset = sum((affine.offset for affine in affines[1:]), affines[0].offset)
    every = [part for affine in affines for part in affine.parts]
    if len(every) > 2 * _MOST_PARTS:
        return Affine([_merged(every, len(offset))], offset)
    groups: list[list[Part]] = []
    for part in every:
        for group in groups:
            if group[0].matches(part):
                group.append(part)
                break
        else:
            groups.append([part])
    parts = [group[0] if len(group) == 1 else _collected(group) for group in groups]
    if len(parts) < len(every):
        parts = [part for part in parts if part.scale.any()]
    if len(constants := [affine.offset for affine in affines if affine.offset.any()]) > 1:
        # What a cancellation leaves of the constants, as in 0.1 · 3 − 0.3, would count as data.
        offset = storage.unless_cancelled(offset, np.abs(constants).sum(axis=0), len(constants))
    return Affine(parts if len(parts) <= _MOST_PARTS else [_merged(parts, len(offset))], offset)


def _collected(alike: list[Part]) -> Part:
    """The sum of parts that differ only in scale."""
    total, size = sum(part.scale for part in alike), sum(abs(part.scale) for part in alike)
    return alike[0].rescaled(storage.unless_cancelled(total, size, len(alike)))  # type: ignore[arg-type]


def layout(affine: Affine) -> tuple[object, ...]:
    """One key per part. Maps with equal layouts stack part by part."""
    return tuple(p.is_selection or (p.columns.shape, p.columns.tobytes()) for p in affine.parts)


def stacked(affines: list[Affine]) -> Affine:
    """The maps, one above another."""
    if len(affines) == 1:
        return affines[0]
    offset = np.concatenate([affine.offset for affine in affines])
    products = [p for affine in affines for p in affine.parts if not p.is_selection]
    written = sum(p.block.size * len(p.scale) / p.block.shape[0] for p in products)
    if _swells(written, sum({id(p.block): p.block.size for p in products}.values())):
        raise SwellingError
    if len(set(map(layout, affines))) == 1:
        columns = zip(*(affine.parts for affine in affines), strict=True)
        return Affine([_stacked(list(parts)) for parts in columns], offset)
    starts = np.cumsum([0] + [affine.height for affine in affines[:-1]])
    parts = [part for affine in affines for part in affine.parts]
    starts = starts.repeat([len(affine.parts) for affine in affines])
    return Affine([_merged(parts, len(offset), starts)], offset)


def _stacked(parts: list[Part]) -> Part:
    scale = np.concatenate([part.scale for part in parts])
    if parts[0].is_selection:
        return Part(np.concatenate([part.columns for part in parts]), scale)
    blocks = [part.unscaled()[0] for part in parts]
    return Part(parts[0].columns.ravel(), scale, storage.on_top(blocks))


def _merged(parts: list[Part], height: int, starts: np.ndarray | int = 0) -> Part:
    """The sum of parts that each start at some row, multiplied out."""
    triples = []
    for part, start in zip(parts, np.broadcast_to(starts, len(parts)), strict=True):
        if part.is_selection:
            triples.append((part.scale, start + np.arange(len(part.scale)), part.columns))
            continue
        block, columns = _multiplied_out(part)
        if storage.is_sparse(block):
            block = block.tocoo()
            triples.append((block.data, start + block.row, columns[block.col]))
        else:
            i, j = block.nonzero()
            triples.append((block[i, j], start + i, columns[j]))
    data, rows, columns = map(np.concatenate, zip(*triples, strict=True))
    if not len(data):  # A block needs a column.
        return Part(np.zeros(1, int), np.ones(height), np.zeros((height, 1)))
    used, place = np.unique(columns, return_inverse=True)
    if (size := height * len(used)) <= storage.SMALL:
        block = storage.summed(rows * len(used) + place, data, size).reshape(height, -1)
    elif (block := sp.csr_array((data, (rows, place)), (height, len(used)))).nnz < len(data):
        sizes, count = (
            sp.csr_array((each, (rows, place)), block.shape).data
            for each in (np.abs(data), np.ones(len(data)))
        )
        block.data = storage.unless_cancelled(block.data, sizes, count)
    return Part(used, np.ones(height), storage.suited(block))


def _premultiplied(part: Part, C: Storage, copies: int) -> Part:
    ones = np.ones(C.shape[0] * copies)
    if part.is_selection and (part.scale == part.scale[0]).all():
        columns = part.columns if copies == 1 else part.columns.reshape(-1, copies)
        if len(part.columns) == 1 or not part.is_broadcast:
            return Part(columns, part.scale[0] * ones, C)
    if C.shape[0] * copies == 1:
        used, place = np.unique(part.columns.ravel(), return_inverse=True)
        row = storage.summed(place, part.rmatvec(storage.to_dense(C)[0]))
        return Part(used, ones * row.any(), row[None])
    block, columns = _multiplied_out(part)
    if copies > 1:
        C = sp.kron(sp.csr_array(C), sp.eye_array(copies), format="csr")
    entries = C.shape[0] * block.shape[1]
    if entries > _MOST_REPEATED and storage.is_sparse(C) and storage.is_sparse(block):
        entries = min(entries, ((C != 0) @ _row_lengths(block).astype(float)).sum())
    if _swells(entries, C.size + block.size):
        raise SwellingError
    return Part(columns, ones, storage.suited(storage.cancelling(C, block)))


def _as_written(parts: list[Part], width: int) -> Design | None:
    """Products and broadcast scalars on distinct variables side by side, with no copy of data."""
    products = [part for part in parts if not part.is_selection]
    if not products:
        return None
    lead = max(products, key=lambda part: part.columns.size)
    whole = lead.rows is None
    copies = lead.copies if whole else 1
    block, column = (lead.block, lead.columns) if whole else lead.unscaled()
    blocks, columns, intercept = [block], [column], None
    for part in parts:
        if part is lead:
            continue
        if ((lead.scale == 0) & (part.scale != 0)).any():
            return None
        ratio = (part.scale / np.where(lead.scale == 0, 1, lead.scale)).reshape(-1, copies)
        if part.is_selection:
            read = part.columns.reshape(-1, copies)
            if (read != read[0]).any() or (copies > 1 and (ratio != ratio[:, :1]).any()):
                return None
            intercept = sum(map(len, columns))
            block, column = ratio[:, :1], read[0] if copies == 1 else read[:1]
        elif copies == 1:
            block, column = part.unscaled()
            block = block if (ratio == 1).all() else storage.scale_rows(block, ratio[:, 0])
        else:
            return None
        blocks.append(block)
        columns.append(column)
    every = np.concatenate(columns)
    if np.bincount(every.ravel()).max() > 1:
        return None
    return Design(blocks, every, lead.scale, width, intercept)
