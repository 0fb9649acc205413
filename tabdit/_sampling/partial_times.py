"""Condition on a composite time of which only some parts are given, such as a date without its hour.

The model has one cell for the whole time. A first pass samples it freely, and gives the unknown parts. A
second pass samples the other cells given the completed times, so that the rules hold.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.observed import ObservedTable
from tabdit._nn.model import TableModel
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.segments import Segments
from tabdit._sampling.forecasting import forecast_series
from tabdit._sampling.generation import SamplingOptions
from tabdit._sampling.period_sampling import sample_period
from tabdit._schema.table_schema import TableSchema
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.frames import make_single_row_sources, select_sources
from tabdit._schema.transforms.time_completion import (
    KnownParts,
    complete_instants,
    complete_series_instants,
)
from tabdit._schema.transforms.time_parts import from_datetimes, split_instants, to_datetimes

# By column index, the transform and what is known about its time in each row.
type PartialTimes = dict[int, tuple[CompositeTime, KnownParts]]


def _list_composite_times(table: TableSchema) -> list[tuple[int, CompositeTime]]:
    """Return each composite time with the index of its column."""
    transforms = [transform for transform in table.transforms if isinstance(transform, CompositeTime)]
    return [(table.get_output_columns(transform)[0], transform) for transform in transforms]


def find_partial_times(
    table: TableSchema, observed: ObservedTable, masked_table: EncodedTable
) -> PartialTimes:
    """Return the times that have a known part in a row where `masked_table` leaves them to be sampled."""
    partial_times = {}
    for column, transform in _list_composite_times(table):
        known_parts = transform.find_known_parts(select_sources(transform, observed.sorted_frame))
        if (known_parts.is_partial & (masked_table.cells[:, column] == UNKNOWN)).any():
            partial_times[column] = (transform, known_parts)
    return partial_times


def _decode_instants(codec: ColumnCodec, cells: np.ndarray) -> np.ndarray:
    return from_datetimes(codec.decode(cells, np.random.default_rng(0)))


def _get_step(codec: ColumnCodec) -> int:
    """Return the microseconds between two consecutive cells of a time codec."""
    return int(np.diff(_decode_instants(codec, np.arange(2)))[0])


def complete_partial_times(
    table: TableSchema,
    partial_times: PartialTimes,
    masked_table: EncodedTable,
    drawn_cells: np.ndarray,
    previous_times: np.ndarray | None = None,
    *,
    allow_ties: bool = False,
) -> EncodedTable:
    """Return `masked_table` with the partial times completed from the (rows, columns) `drawn_cells`.

    `previous_times` are the (entities,) time cells that precede each series. With `allow_ties`, rows may
    share a time even if they never did in training.
    """
    cells = masked_table.cells.copy()
    for column, (transform, known_parts) in partial_times.items():
        codec = table.codecs[column]
        draws = _decode_instants(codec, drawn_cells[:, column])
        draws = np.where(draws == MISSING, known_parts.compute_extreme_instants(is_latest=False), draws)
        step = _get_step(codec)
        is_partial = known_parts.is_partial
        if column != table.time_column:
            instants = complete_instants(known_parts, draws, step)
        else:
            instants = draws.copy()
            entity_count = len(masked_table.lengths)
            previous_cells = np.full(entity_count, MISSING) if previous_times is None else previous_times
            previous_instants = _decode_instants(codec, previous_cells)
            for entity in np.unique(masked_table.entity_indices[is_partial]):
                rows = slice(masked_table.series_starts[entity], masked_table.segments.ends[entity])
                instants[rows] = complete_series_instants(
                    known_parts[rows],
                    draws[rows],
                    step,
                    previous_instant=int(previous_instants[entity]),
                    allow_ties=allow_ties or transform.has_ties,
                )
        is_completed = is_partial & (instants != MISSING)
        cells[is_completed, column] = codec.encode(to_datetimes(instants[is_completed]))
    return replace(masked_table, cells=cells)


def _tile_table(table: EncodedTable, count: int) -> EncodedTable:
    cells = np.tile(table.cells, (count, 1))
    lengths = np.tile(table.lengths, count)
    return EncodedTable(cells, lengths, np.tile(table.parents, (count, 1)), Segments(lengths).indices)


def forecast_with_partial_times(
    table: TableSchema,
    model: TableModel,
    partial_times: PartialTimes,
    history: EncodedTable,
    future: EncodedTable,
    drawn_cells: np.ndarray,
    key_hashes: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return the cells of the second pass, given the (draws * future rows, columns) cells of the first."""
    draw_count = len(drawn_cells) // len(future.cells)
    history = _tile_table(history, draw_count)
    last_times = np.full(len(history.lengths), MISSING)
    if table.time_column is not None:
        np.maximum.at(last_times, history.entity_indices, history.cells[:, table.time_column])
    tiled_rows = np.tile(np.arange(len(future.cells)), draw_count)
    tiled_times = {
        column: (transform, known[tiled_rows]) for column, (transform, known) in partial_times.items()
    }
    future = complete_partial_times(
        table, tiled_times, _tile_table(future, draw_count), drawn_cells, last_times
    )
    # Each draw has its own times, so it is a series of its own, with its own seed.
    draw_hashes = (key_hashes ^ np.arange(draw_count)[:, None]).ravel()
    return forecast_series(model, history, future, draw_hashes, 1, seed)[1]


def sample_with_fixed_parts(
    table: TableSchema,
    fixed_values: Mapping[int, pd.Series],
    model: TableModel,
    parent_cells: np.ndarray,
    key_hashes: np.ndarray,
    options: SamplingOptions,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `sample_period` does, with the parts of times that `where` sets in `fixed_values`.

    If rows never shared a time in training, those that now would are dropped, unless `length` is given.
    """
    lengths, cells = sample_period(model, parent_cells, key_hashes, options)
    segments = Segments(lengths)
    partial_times = {}
    for column, transform in _list_composite_times(table):
        if column not in fixed_values:
            continue
        sources = make_single_row_sources(transform, fixed_values[column].to_dict())
        known_parts = transform.find_known_parts(sources)
        if known_parts.is_partial[0]:
            partial_times[column] = (transform, known_parts[np.zeros(len(cells), np.int64)])
    if not partial_times or not len(cells):
        return lengths, cells

    assert options.where is not None
    masked_cells = np.tile(options.where, (len(cells), 1))
    time_column = table.time_column
    if time_column is not None and options.start is not None:
        is_first = segments.positions == 0
        start_cells = np.array([options.start])
        if time_column in partial_times:
            known_parts = partial_times[time_column][1]
            start_cells = _fix_start(table.codecs[time_column], known_parts, is_first, start_cells)
        masked_cells[is_first, time_column] = start_cells
    masked_table = EncodedTable(masked_cells, lengths, parent_cells, segments.indices)
    can_drop_rows = options.length is None
    completed = complete_partial_times(table, partial_times, masked_table, cells, allow_ties=can_drop_rows)
    if time_column in partial_times and can_drop_rows and not partial_times[time_column][0].has_ties:
        completed = _drop_repeated_times(completed, time_column)
    no_history = EncodedTable(cells[:0], np.zeros_like(lengths), parent_cells, segments.indices[:0])
    with use_torch_defaults():
        return forecast_series(model, no_history, completed, key_hashes, 1, options.seed)


def _fix_start(
    codec: ColumnCodec, known_parts: KnownParts, is_first: np.ndarray, start_cells: np.ndarray
) -> np.ndarray:
    """Set the unknown parts of the (rows,) `is_first` from the (1,) `start_cells`, and return their cell."""
    instants = complete_instants(known_parts[:1], _decode_instants(codec, start_cells), _get_step(codec))
    known_parts.numbers[is_first] = split_instants(known_parts.roles, instants)
    return codec.encode(to_datetimes(instants))


def _drop_repeated_times(table: EncodedTable, time_column: int) -> EncodedTable:
    times = table.cells[:, time_column]
    is_repeat = (table.segments.positions > 0) & (times == np.roll(times, 1)) & is_finite(times)
    entity_indices = table.entity_indices[~is_repeat]
    lengths = np.bincount(entity_indices, minlength=len(table.lengths))
    return EncodedTable(table.cells[~is_repeat], lengths, table.parents, entity_indices)
