"""Rows of integers on disk."""

import tempfile
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

# The number of cells that are in memory, or mapped into it, at a time.
MAX_BLOCK_CELLS = 2**21
# A narrow block needs as many temporary arrays as a wide one.
_MIN_BLOCK_WIDTH = 4
_BYTES_PER_CELL = 8


def iter_blocks(stop: int, column_count: int, start: int = 0) -> Iterator[slice]:
    """Yield the rows from `start` to `stop` as slices of at most MAX_BLOCK_CELLS cells."""
    block_size = compute_rows_per_block(column_count)
    for first_row in range(start, stop, block_size):
        yield slice(first_row, min(first_row + block_size, stop))


def compute_rows_per_block(column_count: int) -> int:
    return max(MAX_BLOCK_CELLS // max(column_count, _MIN_BLOCK_WIDTH), 1)


class RowStore:
    """An int64 table in an anonymous temporary file, which is deleted with this object or its process.

    Mapped pages count as resident memory, so each read maps one block and then unmaps it.
    """

    def __init__(self, column_count: int) -> None:
        self.column_count = column_count
        self._bytes_per_row = _BYTES_PER_CELL * column_count
        self._row_count = 0
        self._file = tempfile.TemporaryFile(prefix="tabdit-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._row_count

    def write_rows(self, start: int, rows: np.ndarray) -> None:
        """Write (rows, columns) `rows`. Not through a memory map, which would raise SIGBUS on a full disk."""
        unwritten_bytes = np.ascontiguousarray(rows, np.int64).reshape(-1).view(np.uint8)
        self._file.seek(self._bytes_per_row * start)
        try:
            while len(unwritten_bytes):
                unwritten_bytes = unwritten_bytes[self._file.write(unwritten_bytes.data) :]
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write the table's cells to {tempfile.gettempdir()!r}: {error.strerror}. Free some "
                "space there, or start Python with TMPDIR set to a directory on a larger disk.",
            ) from None
        self._row_count = max(self._row_count, start + len(rows))

    def append_rows(self, rows: np.ndarray) -> None:
        self.write_rows(self._row_count, rows)

    def map_rows(self, rows: slice = slice(None)) -> np.ndarray:
        start, stop, _ = rows.indices(self._row_count)
        if start >= stop:
            return np.zeros((0, self.column_count), np.int64)
        shape = (stop - start, self.column_count)
        return np.asarray(np.memmap(self._file, np.int64, "r", self._bytes_per_row * start, shape))

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.map_rows(rows).copy()
        block_size = compute_rows_per_block(self.column_count)
        result = np.empty((len(rows), self.column_count), np.int64)
        for block, indices in _iter_group_indices(rows // block_size):
            first_row = block * block_size
            result[indices] = self.map_rows(slice(first_row, first_row + block_size))[
                rows[indices] - first_row
            ]
        return result


def _iter_group_indices(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each value of the (rows,) `groups` with the ascending indices at which it occurs."""
    group_sizes = np.bincount(groups)
    # NumPy's stable sort of small integer types is a linear-time radix sort.
    order = np.argsort(groups.astype(np.min_scalar_type(len(group_sizes))), kind="stable")
    present_groups = np.flatnonzero(group_sizes)
    group_indices = np.split(order, np.cumsum(group_sizes[present_groups])[:-1])
    return zip(present_groups.tolist(), group_indices, strict=False)


def store_by_group(
    chunks: Iterator[np.ndarray],
    column_count: int,
    get_groups: Callable[[np.ndarray], np.ndarray],
    group_sizes: np.ndarray,
) -> tuple[RowStore, list[slice]]:
    """Store (rows, columns) `chunks` stably sorted by group. Also return the rows of each non-empty group."""
    store = RowStore(column_count)
    boundaries = np.append(0, np.cumsum(group_sizes))
    next_rows = boundaries[:-1].tolist()
    for chunk in chunks:
        for group, indices in _iter_group_indices(get_groups(chunk)):
            store.write_rows(next_rows[group], chunk[indices])
            next_rows[group] += len(indices)
    return store, [slice(start, stop) for start, stop in pairwise(np.unique(boundaries).tolist())]
