"""A table as integer cells."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tabdit._data.store import RowStore, iter_blocks
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.row_blocks import RowBlocks
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.segments import Segments


def find_latest_cells(cells: np.ndarray, segments: Segments) -> np.ndarray:
    """Return, for (rows, columns) `cells`, the last finite earlier cell in the same series, or UNKNOWN."""
    latest_rows = segments.find_previous_rows(is_finite(cells))
    return np.where(latest_rows >= 0, np.take_along_axis(cells, latest_rows, axis=0), UNKNOWN)


@dataclass(frozen=True)
class EncodedTable:
    """Series of integer rows, stored consecutively, each in time order.

    Independent rows are series of length 1.
    """

    cells: np.ndarray  # (rows, columns)
    lengths: np.ndarray  # (entities,), 0 for a parent without children
    parents: np.ndarray  # (entities, parent columns)
    # (rows,) the unit by which the support of a value is counted: the row's entity; its person, if persons
    # recur; or its row block, in a table of few series.
    # `make_row_blocks` decides for which values row blocks count.
    privacy_units: np.ndarray
    # (entities,) the privacy unit of each entity, if a person can have several
    entity_persons: np.ndarray | None = field(default=None, kw_only=True)
    # (rows,) the position of each row in the input, if that was sorted in memory
    source_rows: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def from_rows(cls, cells: np.ndarray, privacy_units: np.ndarray | None = None) -> "EncodedTable":
        """Return (rows, columns) `cells` as independent rows, by default each its own privacy unit."""
        row_count = len(cells)
        row_units = np.arange(row_count) if privacy_units is None else privacy_units
        return cls(cells, np.ones(row_count, np.int64), np.zeros((row_count, 0), np.int64), row_units)

    @classmethod
    def from_series(cls, cells: np.ndarray, lengths: np.ndarray, parents: np.ndarray) -> "EncodedTable":
        """Return series of (entities,) `lengths` rows, each its own privacy unit."""
        return cls(cells, lengths, parents, Segments(lengths).indices)

    def select_series(self, entities: np.ndarray) -> "EncodedTable":
        """Return the series at the indices `entities`, which may repeat, each as its own privacy unit."""
        segments = Segments(self.lengths[entities])
        rows = segments.repeat_values(self.series_starts[entities]) + segments.positions
        return EncodedTable.from_series(self.take_rows(rows), segments.lengths, self.parents[entities])

    def append_rows(self, other: "EncodedTable") -> "EncodedTable":
        """Return each series followed by the series of `other` that has the same index."""
        order = np.argsort(np.concatenate([self.entity_indices, other.entity_indices]), kind="stable")
        cells = np.concatenate([self.cells, other.cells])[order]
        return EncodedTable.from_series(cells, self.lengths + other.lengths, self.parents)

    def compute_series_maxima(self, column: int) -> np.ndarray:
        """Return the (entities,) largest finite cell of `column` in each series, or UNKNOWN."""
        maxima = np.full(len(self.lengths), UNKNOWN)
        np.maximum.at(maxima, self.entity_indices, self.cells[:, column])
        return maxima

    @property
    def entity_units(self) -> np.ndarray:
        """(entities,) the privacy units of the parent rows and of the series lengths."""
        return np.arange(len(self.lengths)) if self.entity_persons is None else self.entity_persons

    @cached_property
    def segments(self) -> Segments:
        return Segments(self.lengths)

    @property
    def row_width(self) -> int:
        """The number of cells in a row and its parent row."""
        return self.cells.shape[1] + self.parents.shape[1]

    @property
    def series_starts(self) -> np.ndarray:
        return self.segments.starts

    @property
    def entity_indices(self) -> np.ndarray:
        return self.segments.indices

    def get_entity_indices(self, rows: np.ndarray) -> np.ndarray:
        return self.segments.find_segments(rows)

    def take_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the cells of `rows`. Unlike `cells[rows]`, it keeps no page of a stored table in memory."""
        return self.cells[rows]

    def get_privacy_units(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.privacy_units[rows]

    def make_row_blocks(self, policy: PrivacyPolicy) -> RowBlocks | None:
        """Return the row blocks, or None if `privacy_units` applies unchanged to every column."""
        if not policy.should_use_row_blocks(self.full_table.lengths):
            return None
        return policy.make_row_blocks(self.privacy_units, self.entity_indices)

    @property
    def full_table(self) -> "EncodedTable":
        """The table with all rows, of which this one may be a subsample."""
        return self

    def compute_digest(self) -> str:
        """Return the SHA-256 of all cells, lengths and parents."""
        digest = hashlib.sha256(repr((self.cells.shape, self.parents.shape)).encode())
        for rows in iter_blocks(*self.cells.shape):
            digest.update(self.take_rows(rows).astype("<i8").tobytes())
        for rows in iter_blocks(*self.parents.shape):
            digest.update(np.column_stack([self.lengths[rows], self.parents[rows]]).astype("<i8").tobytes())
        return digest.hexdigest()

    def get_context(self, rows: np.ndarray) -> RowContext:
        """Return the cells that expressions can read in `rows`."""
        return self._cached_context.select_rows(rows)

    @cached_property
    def _cached_context(self) -> RowContext:
        return self.compute_context()

    def compute_context(self) -> RowContext:
        """Return the cells that expressions can read, for all rows."""
        has_previous_row = self.segments.positions[:, None] > 0
        previous = np.where(has_previous_row, np.roll(self.cells, 1, axis=0), UNKNOWN)
        latest = find_latest_cells(self.cells, self.segments)
        return RowContext(self.cells, previous, latest, self.parents[self.entity_indices])


@dataclass(frozen=True)
class StoredTable(EncodedTable):
    """Series on disk. `cells` and `privacy_units` are memory maps, whose pages stay resident once read."""

    # Each row holds its cells, the latest finite earlier cells of `nonfinite_columns`, and its privacy unit.
    store: RowStore
    nonfinite_columns: np.ndarray  # the indices of the columns with a cell that is not finite

    @classmethod
    def from_store(
        cls, store: RowStore, nonfinite_columns: np.ndarray, lengths: np.ndarray, parents: np.ndarray
    ) -> "StoredTable":
        mapped_rows = store.map_rows()
        cells = mapped_rows[:, : -1 - len(nonfinite_columns)]
        return cls(cells, lengths, parents, mapped_rows[:, -1], store, nonfinite_columns)

    def take_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.store[rows][:, : self.cells.shape[1]]

    def get_privacy_units(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.store[rows][:, -1]

    def get_context(self, rows: np.ndarray) -> RowContext:
        column_count = self.cells.shape[1]
        entity_indices = self.get_entity_indices(rows)
        is_first = rows == self.segments.ends[entity_indices] - self.lengths[entity_indices]
        previous_rows = np.where(is_first, rows, rows - 1)
        # Expressions read whole columns, which is several times faster where they are contiguous.
        stored_rows = np.asfortranarray(self.store[np.concatenate([rows, previous_rows])])
        current = stored_rows[: len(rows)]
        previous = stored_rows[len(rows) :, :column_count]
        previous[is_first] = UNKNOWN
        latest = previous.copy("F")
        latest[:, self.nonfinite_columns] = current[:, column_count:-1]
        return RowContext(current[:, :column_count], previous, latest, self.parents[entity_indices])


@dataclass(frozen=True)
class TableSubsample(EncodedTable):
    """A subset of a table's rows, each with the context that it has in the full table."""

    source_table: EncodedTable
    context: RowContext

    @classmethod
    def from_table(cls, table: EncodedTable, rows: np.ndarray, entities: np.ndarray) -> "TableSubsample":
        """Select ascending `rows`, and ascending `entities` that include the entities of these rows."""
        entity_indices = np.searchsorted(entities, table.get_entity_indices(rows))
        lengths = np.bincount(entity_indices, minlength=len(entities))
        context = table.get_context(rows)
        cells = context.row.copy("F")
        privacy_units = table.get_privacy_units(rows)
        persons = None if table.entity_persons is None else table.entity_persons[entities]
        return cls(
            cells, lengths, table.parents[entities], privacy_units, table, context, entity_persons=persons
        )

    @property
    def full_table(self) -> EncodedTable:
        return self.source_table

    def compute_context(self) -> RowContext:
        return self.context
