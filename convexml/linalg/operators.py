"""The linear part of a term's argument, behind one interface for every storage."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexml.linalg import storage
from convexml.linalg.storage import Storage


@dataclass(eq=False)
class Selection:
    """Row i is scale[i] · z[columns[i]]: the map of a penalty or a bound."""

    columns: np.ndarray
    scale: np.ndarray
    width: int

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.columns)

    @property
    def entries(self) -> int:
        """How many entries of A are stored."""
        return self.height

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """Az."""
        return self.scale * z[self.columns]

    def rmatvec(self, a: np.ndarray) -> np.ndarray:
        """Aᵀa."""
        return np.bincount(self.columns, self.scale * a, self.width)

    def column_squares(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal of Aᵀ diag(weights) A."""
        return np.bincount(self.columns, self.scale**2 * weights, self.width)

    def row_norms(self, unit: np.ndarray) -> np.ndarray:
        """The norm of each row of A diag(unit)."""
        return np.abs(self.scale) * unit[self.columns]

    row_sizes = row_norms

    def column_sizes(self, weights: np.ndarray) -> np.ndarray:
        """|A|ᵀ weights."""
        return np.bincount(self.columns, np.abs(self.scale) * weights, self.width)

    def gram(self, weights: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Aᵀ diag(weights) A on the `free` columns, dense."""
        return np.diag(self.column_squares(weights)[free])

    def take(self, rows: np.ndarray | slice) -> Selection:
        """Some rows."""
        return Selection(self.columns[rows], self.scale[rows], self.width)

    def explicit(self, free: np.ndarray) -> Storage:
        """The `free` columns as one array."""
        place = places(free, self.width)[self.columns]
        rows = np.flatnonzero(place >= 0)
        if self.height * len(free) > storage.SMALL:
            return sp.csr_array((self.scale[rows], (rows, place[rows])), (self.height, len(free)))
        block = np.zeros((self.height, len(free)))
        block[rows, place[rows]] = self.scale[rows]
        return block


@dataclass(eq=False)
class Design:
    """diag(scale) · [B₁ B₂ …] · z[columns]: data, left as it was written and never copied.

    `columns` holds distinct indices. With two axes it is a matrix of variables, and the rows of
    the product are laid end to end.

    Attributes:
        intercept: the column of [B₁ B₂ …] that came from a broadcast scalar, if any.
        removed: the root mean square that centring took from each column. Rounding in the data
            is relative to that, not to what is left.
    """

    blocks: list[Storage]
    columns: np.ndarray
    scale: np.ndarray
    width: int
    intercept: int | None = None
    removed: np.ndarray | None = None
    _spans: list[slice] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.blocks[0].shape[0] * len(self.columns) <= storage.SMALL:
            self.blocks = [storage.side_by_side([storage.to_dense(b) for b in self.blocks])]
        self._spans = spans([block.shape[1] for block in self.blocks])

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def first_matvec(self) -> Callable[[np.ndarray], np.ndarray]:
        """v ↦ B₁v."""
        return storage.remembering(self.blocks[0])

    @cached_property
    def _first_rmatvec(self) -> Callable[[np.ndarray], np.ndarray]:
        return storage.remembering(self.blocks[0].T)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.scale)

    @property
    def copies(self) -> int:
        """How many rows each row of the data gives: one for each column of variables."""
        return 1 if self.columns.ndim == 1 else self.columns.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether the data is held sparse."""
        return storage.is_sparse(self.blocks[0])

    @property
    def entries(self) -> int:
        """How many entries of A are stored."""
        return self.copies * sum(block.size for block in self.blocks)

    def matvec(self, z: np.ndarray) -> np.ndarray:
        """Az."""
        return self.scale * self.data_matvec(z[self.columns]).ravel()

    def data_matvec(self, local: np.ndarray) -> np.ndarray:
        """[B₁ B₂ …] times a vector or a matrix."""
        total = self.first_matvec(local[self._spans[0]])
        for block, span in zip(self.blocks[1:], self._spans[1:], strict=True):
            total = total + storage.matvec(block, local[span])
        return total

    def rmatvec(self, a: np.ndarray) -> np.ndarray:
        """Aᵀa."""
        scaled = self._by_row(self.scale * a)
        rest = (storage.matvec(block.T, scaled) for block in self.blocks[1:])
        return self._spread([self._first_rmatvec(scaled), *rest])

    def column_squares(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal of Aᵀ diag(weights) A."""
        scaled = self._by_row(self.scale**2 * weights)
        return self._spread([storage.squares_matvec(block.T, scaled) for block in self.blocks])

    def column_sizes(self, weights: np.ndarray) -> np.ndarray:
        """|A|ᵀ weights."""
        scaled = self._by_row(np.abs(self.scale) * weights)
        return self._spread([storage.magnitudes_matvec(block.T, scaled) for block in self.blocks])

    def row_sizes(self, unit: np.ndarray) -> np.ndarray:
        """|A| unit."""
        local, pairs = unit[self.columns], zip(self.blocks, self._spans, strict=True)
        total = sum(storage.magnitudes_matvec(block, local[span]) for block, span in pairs)
        return np.abs(self.scale) * np.ravel(total)

    def removed_squares(self, weights: np.ndarray) -> np.ndarray:
        """What `column_squares` lost to centring."""
        if self.removed is None:
            return np.zeros(self.width)
        total = self._by_row(self.scale**2 * weights).sum(axis=0)
        return self._spread([np.multiply.outer(self.removed**2, total)])

    def row_norms(self, unit: np.ndarray) -> np.ndarray:
        """The norm of each row of A diag(unit)."""
        local = unit[self.columns] ** 2
        pairs = zip(self.blocks, self._spans, strict=True)
        total = sum(storage.squares_matvec(block, local[span]) for block, span in pairs)
        return np.abs(self.scale) * np.sqrt(np.ravel(total))

    def gram(self, weights: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Aᵀ diag(weights) A on the `free` columns, dense."""
        if len(free) == self.width and self._is_whole:
            return storage.weighted_gram(self.blocks, self.scale**2 * weights)
        place = places(free, self.width)[self.columns].reshape(len(self.columns), -1)
        scaled = (self.scale**2 * weights).reshape(-1, self.copies)
        blocks, used = self.blocks, (place >= 0).any(axis=1)
        # Copying the columns out pays only if it saves most of the product.
        if 2 * np.count_nonzero(used) < len(used):
            blocks, place = self._columns_of(used), place[used]
        result = np.zeros((len(free) + 1, len(free) + 1))
        for k in range(self.copies if blocks else 0):
            result[place[:, k, None], place[:, k]] = storage.weighted_gram(blocks, scaled[:, k])
        return result[:-1, :-1]

    def take(self, rows: np.ndarray | slice) -> Design:
        """Some rows. A slice must not split the rows that come from one row of the data."""
        picked, copies = rows, self.copies
        if isinstance(rows, slice):
            picked = slice(rows.start // copies, rows.stop // copies)
        elif copies > 1:
            picked = rows[::copies] // copies
            if not np.array_equal(rows, (copies * picked[:, None] + np.arange(copies)).ravel()):
                return self._scattered(rows)
        blocks = [storage.take_rows(block, picked) for block in self.blocks]
        return replace(self, blocks=blocks, scale=self.scale[rows])

    def explicit(self, free: np.ndarray) -> Storage:
        """The `free` columns as one array."""
        if len(free) == self.width and self._is_whole:
            return storage.scale_rows(storage.side_by_side(self.blocks), self.scale)
        if self.copies > 1:
            return self._scattered(np.arange(self.height)).explicit(free)
        place = places(free, self.width)[self.columns]
        used = place >= 0
        if not used.any():
            return storage.suited(sp.csr_array((self.height, len(free))))
        block = storage.scale_rows(storage.side_by_side(self._columns_of(used)), self.scale)
        return spread_columns(block, place[used], len(free))

    def column(self, local: int) -> np.ndarray:
        """One column of [B₁ B₂ …]."""
        return storage.to_dense(self._columns_of(np.arange(len(self.columns)) == local)[0])[:, 0]

    @cached_property
    def norms(self) -> np.ndarray:
        """The norm of each column, estimated from a sample where that saves a long pass."""
        if self.entries > 10**6 and not self.is_sparse:
            sample = self.sample
            squares = sample.column_squares(np.full(sample.height, self.height / sample.height))
            if squares[self.columns].all():
                return np.sqrt(squares)
        return np.sqrt(self.column_squares(np.ones(self.height)))

    @cached_property
    def sample(self) -> Design:
        """The `few_rows`."""
        return self.take(self.few_rows)

    @cached_property
    def few_rows(self) -> np.ndarray:
        """Enough rows to tell each column's size."""
        return spaced(self.height, min(max(10**5 // len(self.columns), 24), 1000), self.copies)

    @property
    def is_large(self) -> bool:
        """Whether it has so many rows that a pass over them is worth avoiding."""
        return self.height > 4000 * self.copies and self.height * len(self.columns) > 10**5

    @cached_property
    def _is_whole(self) -> bool:
        """Whether its columns are those of z, in order."""
        return np.array_equal(self.columns, np.arange(self.width))

    def _by_row(self, v: np.ndarray) -> np.ndarray:
        return v if self.columns.ndim == 1 else v.reshape(-1, self.copies)

    def _spread(self, pieces: list[np.ndarray]) -> np.ndarray:
        result = np.zeros(self.width)
        result[self.columns] = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return result

    def _columns_of(self, used: np.ndarray) -> list[Storage]:
        pairs = zip(self.blocks, (used[span] for span in self._spans), strict=True)
        return [b if some.all() else b[:, np.flatnonzero(some)] for b, some in pairs if some.any()]

    def _scattered(self, rows: np.ndarray) -> Design:
        """Rows that draw on different columns of the variables, over all of those at once."""
        data = [storage.take_rows(block, rows // self.copies) for block in self.blocks]
        block = interleaved(storage.side_by_side(data), rows % self.copies, self.copies)
        return Design([block], self.columns.ravel(), self.scale[rows], self.width)


Matrix = Selection | Design


def combined(mixer: Storage, matrix: Matrix) -> Storage:
    """mixer · A, for a mixer that is sparse or has one row."""
    if mixer.shape[0] == 1:
        return matrix.rmatvec(storage.to_dense(mixer)[0])[None]
    mixer, every = sp.csr_array(mixer), np.arange(matrix.width)
    if 2 * mixer.nnz < matrix.height:
        used = np.unique(mixer.indices)
        mixer, matrix = mixer[:, used], matrix.take(used)
    return storage.suited(mixer @ matrix.explicit(every))


def spaced(height: int, count: int, block: int = 1) -> np.ndarray:
    """At most `count` blocks of rows, spread over all of them in a pattern with no period."""
    total = height // block
    if count >= total:
        return np.arange(height)
    steps = np.arange(count)
    picked = ((steps + steps**2 * 0.6180339887498949 % 1) * (total / count)).astype(int)
    picked = picked[np.diff(picked, prepend=-1) > 0]
    return picked if block == 1 else (block * picked[:, None] + np.arange(block)).ravel()


def spans(lengths: list[int]) -> list[slice]:
    """Where each of several parts lies, once they are laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def places(free: np.ndarray, width: int) -> np.ndarray:
    """Each column's position among `free`, or −1."""
    if len(free) == width:
        return free
    place = np.full(width, -1)
    place[free] = np.arange(len(free))
    return place


def spread_columns(block: Storage, place: np.ndarray, width: int) -> Storage:
    """The block with column j moved to `place[j]`, and columns that meet added up."""
    if len(place) == width and (place == np.arange(width)).all():
        return block
    height = block.shape[0]
    if storage.is_sparse(block) or height * width > max(storage.SMALL, 3 * block.size):
        block = sp.coo_array(block)
        return sp.csr_array((block.data, (block.row, place[block.col])), (height, width))
    result = np.zeros((height, width))
    if len(set(place.tolist())) == len(place):
        result[:, place] = block
    else:
        np.add.at(result.T, place, block.T)
    return result


def interleaved(block: Storage, which: np.ndarray, copies: int) -> Storage:
    """The block with entry (i, j) moved to column j · copies + which[i]."""
    block = sp.coo_array(block)
    columns = block.col * copies + which[block.row]
    shape = (block.shape[0], block.shape[1] * copies)
    return storage.suited(sp.csr_array((block.data, (block.row, columns)), shape))


def design(block: Storage, width: int) -> Design:
    """An array over all the columns, as a matrix."""
    return Design([block], np.arange(width), np.ones(block.shape[0]), width)
