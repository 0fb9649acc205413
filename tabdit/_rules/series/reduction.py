"""Compute the aggregates of series, block by block."""

from collections.abc import Iterable

import numpy as np

from tabdit._data.encoded import EncodedTable
from tabdit._program.cells import MAX_ABS_CELL, MISSING, is_finite
from tabdit._program.series_rules import AggregateFunction


def reduce_series(
    table: EncodedTable,
    entities: np.ndarray,
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    column_count: int,
) -> dict[AggregateFunction, np.ndarray]:
    """Return, by function, the (entities, column_count) aggregates of the finite cells of each series.

    `entities` is ascending. `blocks` yields their ascending (rows,) row indices in `table`, with the
    (rows, column_count) cells. Without a finite cell, the sum is 0 and the other aggregates are MISSING.
    """
    shape = (len(entities), column_count)
    sums = np.zeros(shape, np.int64)
    minima = np.full(shape, MAX_ABS_CELL)
    maxima = np.full(shape, MISSING)
    first_cells = np.full(shape, MISSING)
    last_cells = np.full(shape, MISSING)
    for rows, cells in blocks:
        block_entities, starts = np.unique(table.get_entity_indices(rows), return_index=True)
        series = np.searchsorted(entities, block_entities)
        has_value = is_finite(cells)
        sums[series] += np.add.reduceat(np.where(has_value, cells, 0), starts)
        block_minima = np.minimum.reduceat(np.where(has_value, cells, MAX_ABS_CELL), starts)
        minima[series] = np.minimum(minima[series], block_minima)
        maxima[series] = np.maximum(maxima[series], np.maximum.reduceat(cells, starts))

        indices = np.arange(len(rows))[:, None]
        first_indices = np.minimum.reduceat(np.where(has_value, indices, len(rows) - 1), starts)
        last_indices = np.maximum.reduceat(np.where(has_value, indices, 0), starts)
        has_any_value = np.logical_or.reduceat(has_value, starts)
        is_first_block = has_any_value & (first_cells[series] == MISSING)
        block_first_cells = np.take_along_axis(cells, first_indices, 0)
        block_last_cells = np.take_along_axis(cells, last_indices, 0)
        first_cells[series] = np.where(is_first_block, block_first_cells, first_cells[series])
        last_cells[series] = np.where(has_any_value, block_last_cells, last_cells[series])
    is_empty = first_cells == MISSING
    return {
        "sum": sums,
        "first": first_cells,
        "last": last_cells,
        "minimum": np.where(is_empty, MISSING, minima),
        "maximum": np.where(is_empty, MISSING, maxima),
    }
