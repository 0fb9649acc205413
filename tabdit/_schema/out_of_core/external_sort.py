"""Encode an out-of-core child table, and store its rows grouped by entity and in time order."""

from collections.abc import Iterator

import numpy as np

from tabdit._data.encoded import StoredTable, find_latest_cells
from tabdit._data.entity_index import EntityIndex
from tabdit._data.store import RowStore, compute_rows_per_block, iter_blocks, store_by_group
from tabdit._program.cells import is_finite
from tabdit._program.segments import Segments
from tabdit._schema.builder import SchemaBuilder
from tabdit._schema.time_order import compute_row_order, is_newest_first


def _iter_encoded_chunks(
    builder: SchemaBuilder, entity_index: EntityIndex, has_nonfinite_cell: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield (rows, columns + 2) cells, privacy units and entity indices.

    The (columns,) `has_nonfinite_cell` is updated in place.
    """
    fitter = builder.child_fitter
    for chunk in entity_index.iter_chunks():
        rows = np.empty((len(chunk.frame), fitter.column_count + 2), np.int64, order="F")
        for index in range(fitter.column_count):
            rows[:, index] = fitter.encode_values(index, chunk.frame.iloc[:, index])
        rows[:, -2] = builder.get_privacy_units(chunk)
        rows[:, -1] = chunk.entity_indices
        has_nonfinite_cell |= ~is_finite(rows[:, :-2]).all(axis=0)
        yield rows


def _iter_sorted_blocks(store: RowStore, groups: list[slice], builder: SchemaBuilder) -> Iterator[np.ndarray]:
    """Yield the rows of each group in sorted order. Only its sort keys are in memory at once."""
    time_column = builder.time_column
    fitter = builder.child_fitter
    is_descending = time_column is not None and is_newest_first(
        fitter.cells[:, time_column], fitter.entity_indices
    )
    ledger = builder.ledger
    columns = fitter.metadata
    ledger_columns = ledger.column_indices if ledger else []
    sort_columns = [-1] if time_column is None else [time_column, *ledger_columns, -1]
    for group in groups:
        blocks = iter_blocks(group.stop, store.column_count, group.start)
        sort_keys = np.concatenate([store.map_rows(rows)[:, sort_columns] for rows in blocks])
        times = None if time_column is None else sort_keys[:, 0]
        entity_indices = sort_keys[:, -1]
        order = compute_row_order(times, entity_indices - entity_indices.min(), is_descending=is_descending)
        if ledger:
            order = ledger.reorder_ties(order, columns, sort_keys[:, 1:-1], sort_keys[:, 0], entity_indices)
        for rows in iter_blocks(len(order), store.column_count):
            yield store[group.start + order[rows]]


def _insert_latest_cells(blocks: Iterator[np.ndarray], nonfinite_columns: np.ndarray) -> Iterator[np.ndarray]:
    """Insert the latest finite earlier cells of `nonfinite_columns` before the privacy unit of each row."""
    # The latest finite cells and the entity index at the end of the previous block.
    carried_row = np.full((1, len(nonfinite_columns) + 1), -1)
    for block in blocks:
        rows = np.concatenate([carried_row, block[:, [*nonfinite_columns, -1]]])
        _, lengths = np.unique(rows[:, -1], return_counts=True)
        latest_cells = find_latest_cells(rows[:, :-1], Segments(lengths))[1:]
        carried_row = rows[-1:].copy()
        last_cells = rows[-1, :-1]
        carried_row[0, :-1] = np.where(is_finite(last_cells), last_cells, latest_cells[-1])
        yield np.concatenate([block[:, :-2], latest_cells, block[:, -2:]], axis=1)


def store_sorted_series(builder: SchemaBuilder, entity_index: EntityIndex) -> StoredTable:
    """Distribute the rows into groups of consecutive entities, about one block each, and sort each group."""
    fitter = builder.child_fitter
    lengths = entity_index.lengths
    series_starts = Segments(lengths).starts
    row_width = fitter.column_count + 2
    entity_groups = series_starts // compute_rows_per_block(row_width)
    group_sizes = np.bincount(entity_groups, lengths).astype(np.int64)
    has_nonfinite_cell = np.zeros(fitter.column_count, bool)
    chunks = _iter_encoded_chunks(builder, entity_index, has_nonfinite_cell)
    grouped_store, groups = store_by_group(
        chunks, row_width, lambda rows: entity_groups[rows[:, -1]], group_sizes
    )

    nonfinite_columns = np.flatnonzero(has_nonfinite_cell)
    store = RowStore(fitter.column_count + len(nonfinite_columns) + 1)
    row_block_size = fitter.policy.compute_row_block_size(lengths)
    for rows in _insert_latest_cells(_iter_sorted_blocks(grouped_store, groups, builder), nonfinite_columns):
        if builder.uses_row_blocks:
            entity_indices = rows[:, -1]
            first_row_blocks = Segments(-(-lengths // row_block_size)).starts
            positions = len(store) + np.arange(len(rows)) - series_starts[entity_indices]
            rows[:, -2] = first_row_blocks[entity_indices] + positions // row_block_size
        store.append_rows(rows[:, :-1])
    parent_cells = np.ascontiguousarray(builder.parent_fitter.cells)
    return StoredTable.from_store(store, nonfinite_columns, lengths, parent_cells)
