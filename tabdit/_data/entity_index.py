"""The first pass over an out-of-core child table: validate its keys, and record each row's entity."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._data.chunks import ArrowSource, DataFrameSource
from tabdit._data.concatenation import concatenate_frames
from tabdit._data.inputs import (
    EntityLinker,
    LinkedTables,
    move_index_to_columns,
    parse_key_labels,
    select_columns,
    select_keyed_rows,
)
from tabdit._data.keys import format_key
from tabdit._data.store import RowStore
from tabdit._data.subsampling import RowSubsampler

MAX_SERIES_ROWS = 10_000_000
_BLANK_ROW_INDEX = -1


@dataclass
class LinkedChunk:
    """Child rows and their locations. All arrays are (rows,)."""

    frame: pd.DataFrame
    entity_indices: np.ndarray
    series_positions: np.ndarray  # the number of earlier table rows of the same entity
    row_indices: np.ndarray  # the position in the table


class EntityIndex:
    """An out-of-core child table. After `scan_keys`, each row is linked to one of the entities in `keys`."""

    def __init__(
        self,
        source: DataFrameSource | ArrowSource,
        parent: pd.DataFrame | None,
        key: object,
        time_labels: Sequence[Hashable],
        table_names: tuple[str, str],
    ) -> None:
        self._source = source
        self._time_labels = time_labels
        # If set, it takes a chunk's non-key columns and (rows,) entity indices, and returns those to yield.
        self.convert_chunk: Callable[[pd.DataFrame, np.ndarray], pd.DataFrame] | None = None
        self.table_name = table_names[0]
        empty_frame = source.make_empty_frame()
        self.key_labels = parse_key_labels(key, empty_frame)
        empty_child = select_keyed_rows(self._reset_index(empty_frame), self.table_name, self.key_labels)
        self._linker = EntityLinker(
            empty_child, parent, self.key_labels, table_names, is_single_series=bool(time_labels)
        )
        # For validating arguments before any row is read.
        self.empty_tables = self._linker.build_tables(empty_child, np.zeros(0, np.int64))
        self.lengths = np.zeros(self._linker.entity_count, np.int64)
        self._row_locations = RowStore(2)  # each row's entity index and series position

    def scan_keys(self) -> None:
        for frame in self._iter_frames():
            first_row = len(self._row_locations)
            indexed_frame = frame.set_axis(frame.index + first_row)
            keyed_rows = select_keyed_rows(indexed_frame, self.table_name, self.key_labels, is_chunk=True)
            row_keys = select_columns(keyed_rows, self.key_labels)
            entity_indices = self._linker.link_rows(row_keys, is_chunk=True)
            positions = self._assign_positions(entity_indices, row_keys)
            locations = np.full((len(frame), 2), _BLANK_ROW_INDEX)
            locations[keyed_rows.index - first_row] = np.column_stack([entity_indices, positions])
            self._row_locations.append_rows(locations)
        self.lengths = self.lengths[: self._linker.entity_count].copy()

    def _assign_positions(self, entity_indices: np.ndarray, row_keys: pd.DataFrame) -> np.ndarray:
        """Return each row's position in its series, and add the (rows,) rows to `lengths`."""
        entity_count = self._linker.entity_count
        if entity_count > len(self.lengths):
            # At least doubling the capacity keeps the total cost linear.
            self.lengths = np.pad(self.lengths, (0, entity_count))
        chunk_positions = pd.Series(entity_indices).groupby(entity_indices, sort=False).cumcount().to_numpy()
        positions = self.lengths[entity_indices] + chunk_positions
        np.add.at(self.lengths, entity_indices, 1)
        if positions.max(initial=0) >= MAX_SERIES_ROWS:
            key_clause = ""
            if self.key_labels:
                key_clause = f", the one with {format_key(row_keys, int(positions.argmax()))}"
            raise ValueError(
                f"Table {self.table_name!r} has a series of more than {MAX_SERIES_ROWS:,} rows{key_clause}, "
                "which is the limit. Split it by adding a column to key, such as the year, or downsample it."
            )
        return positions

    def _reset_index(self, frame: pd.DataFrame) -> pd.DataFrame:
        return move_index_to_columns(frame, [*self.key_labels, *self._time_labels])

    def _iter_frames(self) -> Iterator[pd.DataFrame]:
        return map(self._reset_index, self._source.iter_chunks())

    def iter_chunks(self, *, include_keys: bool = False) -> Iterator[LinkedChunk]:
        """Yield the rows that are not blank, in one more pass over the table."""
        first_row = 0
        for frame in self._iter_frames():
            row_indices = first_row + np.arange(len(frame))
            entity_indices, positions = self._row_locations[first_row : first_row + len(frame)].T
            first_row += len(frame)
            is_linked = entity_indices != _BLANK_ROW_INDEX
            rows = slice(None) if is_linked.all() else is_linked
            frame = frame.iloc[rows]
            if not include_keys:
                frame = select_columns(frame, list(self.empty_tables.child))
                if self.convert_chunk:
                    frame = self.convert_chunk(frame, entity_indices[rows])
            yield LinkedChunk(frame, entity_indices[rows], positions[rows], row_indices[rows])

    def draw_subsample(self, row_count: int) -> LinkedChunk:
        """Return about `row_count` rows with their key columns, in the table's order."""
        subsampler = RowSubsampler(self.lengths, row_count)
        frames = []
        locations = []
        for chunk in self.iter_chunks(include_keys=True):
            rows = subsampler.select_rows(chunk.entity_indices, chunk.series_positions)
            frames.append(chunk.frame.iloc[rows].copy())
            locations.append(
                np.stack([chunk.entity_indices[rows], chunk.series_positions[rows], chunk.row_indices[rows]])
            )
        return LinkedChunk(concatenate_frames(frames), *np.concatenate(locations, axis=1))

    def link_subsample(self, subsample: LinkedChunk) -> LinkedTables:
        """Return the rows of `subsample` together with all entities."""
        return self._linker.build_tables(subsample.frame, subsample.entity_indices)
