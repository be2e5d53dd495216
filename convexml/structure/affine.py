"""Affine maps as they were written: a short sum of parts, none multiplied out."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from convexml.expressions.nodes import UnknownExpressionError
from convexml.linalg import storage
from convexml.linalg.operators import Design, Matrix, Selection, interleaved, spread_columns
from convexml.linalg.storage import Storage

_MOST_PARTS = 8
_MOST_REPEATED = 10**7


class SwellingError(UnknownExpressionError):
    """Multiplying a map out would repeat long rows very often, as in x − mean(x)."""

    def __init__(self) -> None:
        super().__init__(None)  # A map does not know the expression that it came from.


def _swells(entries: float, stored: float) -> bool:
    return entries > max(_MOST_REPEATED, 100 * stored)


def _row_lengths(block: Storage) -> np.ndarray:
    if storage.is_sparse(block):
        return np.diff(sp.csr_array(block).indptr)
    return np.full(len(block), block.shape[1])


@dataclass(eq=False, slots=True)
class Entries:
    """Row i is scale[i] · z[columns[i]]."""

    columns: np.ndarray
    scale: np.ndarray

    def take(self, rows: np.ndarray) -> Entries:
        """Some rows."""
        return Entries(self.columns[rows], self.scale[rows])

    def rescaled(self, scale: np.ndarray) -> Entries:
        """The same rows with another scale."""
        return Entries(self.columns, scale)

    def matches(self, other: Part) -> bool:
        """Whether the two differ at most in scale."""
        return isinstance(other, Entries) and _same(self.columns, other.columns)

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """The part's value."""
        return self.scale * z[self.columns]

    def pulled(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transpose times a, as columns (which may repeat) and entries."""
        return self.columns, self.scale * a

    def unscaled(self) -> tuple[Storage, np.ndarray]:
        """An array B and columns such that the part is diag(scale) · B · z[columns]."""
        if self.is_broadcast:
            return np.ones((len(self.scale), 1)), self.columns[:1]
        height = len(self.scale)
        return np.eye(height) if height <= 64 else sp.eye_array(height, format="csr"), self.columns

    @property
    def is_broadcast(self) -> bool:
        """Whether all rows read the same variable."""
        return bool((self.columns == self.columns[0]).all())


@dataclass(eq=False, slots=True)
class Product:
    """Row i is scale[i] · (block @ z[columns]).ravel()[rows[i]]. None means all rows."""

    block: Storage
    columns: np.ndarray
    scale: np.ndarray
    rows: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Product:
        """Some rows."""
        picked = rows if self.rows is None else self.rows[rows]
        block, columns = self.block, self.columns
        if columns.ndim == 2 and not ((which := picked % columns.shape[1]) - which[0]).any():
            columns, picked = columns[:, which[0]], picked // columns.shape[1]
        count = block.shape[0] * (columns.size // len(columns))
        whole = len(picked) == count and _same(picked, np.arange(count))
        return Product(block, columns, self.scale[rows], None if whole else picked)

    def rescaled(self, scale: np.ndarray) -> Product:
        """The same rows with another scale."""
        return Product(self.block, self.columns, scale, self.rows)

    def matches(self, other: Part) -> bool:
        """Whether the two differ at most in scale."""
        return (
            isinstance(other, Product)
            and _same(self.columns, other.columns)
            and _same(self.rows, other.rows)
            and storage.equal(self.block, other.block)
        )

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """The part's value."""
        values = (self.block @ z[self.columns]).ravel()
        return self.scale * (values if self.rows is None else values[self.rows])

    def pulled(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transpose times a, as columns (which may repeat) and entries."""
        shape, a = (self.block.shape[0], *self.columns.shape[1:]), self.scale * a
        if self.rows is not None:
            a = storage.summed(self.rows, a, int(np.prod(shape)))
        return self.columns.ravel(), storage.cancelling(
            a.reshape(shape[0], -1).T, self.block
        ).T.ravel()

    @property
    def swells(self) -> bool:
        """Whether writing it out would repeat the rows of its block very often."""
        if len(self.scale) * self.block.shape[1] <= _MOST_REPEATED:
            return False
        rows = np.arange(len(self.scale)) if self.rows is None else self.rows
        lengths = _row_lengths(self.block)[rows // (self.columns.size // len(self.columns))]
        return _swells(lengths.sum(dtype=float), self.block.size)

    def unscaled(self) -> tuple[Storage, np.ndarray]:
        """An array B and columns such that the part is diag(scale) · B · z[columns]."""
        if self.rows is not None and self.swells:
            raise SwellingError
        if self.columns.ndim == 1:
            whole = self.rows is None
            return self.block if whole else storage.take_rows(self.block, self.rows), self.columns  # type: ignore[arg-type]
        copies = self.columns.shape[1]
        rows = np.arange(len(self.scale)) if self.rows is None else self.rows
        data = storage.take_rows(self.block, rows // copies)
        return interleaved(data, rows % copies, copies), self.columns.ravel()


Part = Entries | Product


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
        return any(isinstance(part, Product) and part.swells for part in self.parts)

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
        if len(self.parts) == 1 and isinstance(only := self.parts[0], Entries):
            return Selection(only.columns, only.scale, width)
        if (kept := _as_written(self.parts, width)) is not None:
            return kept
        merged = _merged(self.parts)
        return Design([merged.block], merged.columns, merged.scale, width)


def close(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether two arrays differ only by the rounding of a few products."""
    return bool((np.abs(left - right) <= 1e-15 * np.abs(left)).all())


def added(affines: list[Affine]) -> Affine:
    """The sum of maps of equal height."""
    offset = sum((affine.offset for affine in affines[1:]), affines[0].offset)
    every = [part for affine in affines for part in affine.parts]
    if len(every) > 2 * _MOST_PARTS:
        return Affine([_merged(every)], offset)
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
    return Affine(parts if len(parts) <= _MOST_PARTS else [_merged(parts)], offset)


def _collected(alike: list[Part]) -> Part:
    """The sum of parts that differ only in scale."""
    scales = np.array([part.scale for part in alike])
    total = storage.unless_cancelled(scales.sum(axis=0), np.abs(scales).sum(axis=0), len(alike))
    return alike[0].rescaled(total)


def layout(affine: Affine) -> tuple[Hashable, ...]:
    """One key per part. Maps with equal layouts stack part by part."""
    keys = [
        None if isinstance(part, Entries) else (part.columns.shape, part.columns.tobytes())
        for part in affine.parts
    ]
    return tuple(keys)


def stacked(affines: list[Affine]) -> Affine:
    """The maps, one above another."""
    if len(affines) == 1:
        return affines[0]
    offset = np.concatenate([affine.offset for affine in affines])
    products = [p for affine in affines for p in affine.parts if isinstance(p, Product)]
    written = sum(p.block.size * len(p.scale) / p.block.shape[0] for p in products)
    if _swells(written, sum({id(p.block): p.block.size for p in products}.values())):
        raise SwellingError
    layouts = [layout(affine) for affine in affines]
    if all(keys == layouts[0] for keys in layouts):
        columns = zip(*(affine.parts for affine in affines), strict=True)
        return Affine([_stacked(list(parts)) for parts in columns], offset)
    starts = np.cumsum([0] + [affine.height for affine in affines])
    placed = [(start, p) for start, a in zip(starts, affines, strict=False) for p in a.parts]
    return Affine([_assembled(placed, len(offset))], offset)


def _stacked(parts: list[Part]) -> Part:
    scale = np.concatenate([part.scale for part in parts])
    if isinstance(parts[0], Entries):
        return Entries(np.concatenate([part.columns for part in parts]), scale)
    blocks = [part.unscaled()[0] for part in parts]
    return Product(storage.on_top(blocks), parts[0].columns.ravel(), scale)


def _merged(parts: list[Part]) -> Product:
    """The sum of parts, multiplied out."""
    height = len(parts[0].scale)
    if height * sum(part.columns.size for part in parts) > storage.SMALL or len(parts) > 16:
        return _assembled([(0, part) for part in parts], height)
    blocks, columns = zip(*map(_multiplied_out, parts), strict=True)
    used, place = np.unique(np.concatenate(columns), return_inverse=True)
    block = storage.side_by_side([storage.to_dense(block) for block in blocks])
    total = spread_columns(block, place, len(used))
    if len(used) < len(place):
        size = spread_columns(np.abs(block), place, len(used))
        total = storage.unless_cancelled(total, size, len(parts))
    return Product(total, used, np.ones(height))


def _assembled(placed: list[tuple[int, Part]], height: int) -> Product:
    """The sum of parts that each start at some row, multiplied out."""
    triples = []
    for start, part in placed:
        if isinstance(part, Entries):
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
    # Column 0 stands in where every entry is zero, since a block needs a column.
    used, place = np.unique(columns if len(columns) else [0], return_inverse=True)
    block = sp.csr_array((data, (rows, place[: len(data)])), (height, len(used)))
    if block.nnz < len(data):
        size, count = (
            sp.csr_array((each, (rows, place)), block.shape).data
            for each in (np.abs(data), np.ones(len(data)))
        )
        block.data = storage.unless_cancelled(block.data, size, count)
    return Product(storage.suited(block), used, np.ones(height))


def _premultiplied(part: Part, C: Storage, copies: int) -> Part:
    ones = np.ones(C.shape[0] * copies)
    if isinstance(part, Entries) and (part.scale == part.scale[0]).all():
        columns = part.columns if copies == 1 else part.columns.reshape(-1, copies)
        if len(part.columns) == 1 or not part.is_broadcast:
            return Product(C, columns, part.scale[0] * ones)
    if C.shape[0] * copies == 1:
        columns, entries = part.pulled(storage.to_dense(C)[0])
        used, place = np.unique(columns, return_inverse=True)
        row = storage.summed(place, entries)
        return Product(row[None], used, ones * row.any())
    block, columns = _multiplied_out(part)
    if copies > 1:
        C = sp.kron(sp.csr_array(C), sp.eye_array(copies), format="csr")
    entries = C.shape[0] * block.shape[1]
    if entries > _MOST_REPEATED and storage.is_sparse(C) and storage.is_sparse(block):
        entries = min(entries, ((C != 0) @ _row_lengths(block).astype(float)).sum())
    if _swells(entries, C.size + block.size):
        raise SwellingError
    return Product(storage.suited(storage.cancelling(C, block)), columns, ones)


def _as_written(parts: list[Part], width: int) -> Design | None:
    """Products and broadcast scalars on distinct variables side by side, with no copy of data."""
    products = [part for part in parts if isinstance(part, Product)]
    if not products:
        return None
    lead = max(products, key=lambda part: part.columns.size)
    whole = lead.rows is None
    copies = lead.columns.shape[1] if whole and lead.columns.ndim == 2 else 1
    block, column = (lead.block, lead.columns) if whole else lead.unscaled()
    blocks, columns, intercept = [block], [column], None
    for part in parts:
        if part is lead:
            continue
        if ((lead.scale == 0) & (part.scale != 0)).any():
            return None
        ratio = (part.scale / np.where(lead.scale == 0, 1, lead.scale)).reshape(-1, copies)
        if isinstance(part, Entries):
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
