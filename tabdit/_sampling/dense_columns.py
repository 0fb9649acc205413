"""Generate the dense columns of decoded series with the signal DiT, given their other columns."""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds, generate_random_bits, to_normal
from tabdit._nn.signal.dit import SignalDiT
from tabdit._nn.signal.windows import make_signal_windows
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.dense_columns import DenseColumn
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.segments import Segments
from tabdit._sampling.capacity import get_batch_scale

# A stream of a series' seed. See latents.py for the others.
_SIGNAL_NOISE_STREAM = -101
_BATCH_TOKENS = 2048
# Bounds the memory of the rules' context, which holds four copies of the cells.
_MAX_CHUNK_CELLS = 4_000_000


def sample_dense_columns(
    model: TableModel,
    lengths: np.ndarray,
    cells: np.ndarray,
    parent_cells: np.ndarray,
    key_hashes: np.ndarray,
    seed: int,
) -> None:
    """Replace the continuous cells of the dense columns in the (rows, columns) `cells`, in place.

    `lengths` and `key_hashes` are (series,), and `parent_cells` is (series, parent columns). A series keeps
    the decoder's cells if its length or its dates exceed those of training, or if a rule rejects new ones.
    """
    if model.signal_dit is None:
        return
    device = next(model.parameters()).device
    segments = Segments(lengths)
    series = np.flatnonzero(_find_supported_series(model.spec, segments, cells))
    chunk_indices = np.cumsum(lengths[series]) * cells.shape[1] // _MAX_CHUNK_CELLS
    for chunk_index in np.unique(chunk_indices):
        chunk = series[chunk_indices == chunk_index]
        chunk_segments = Segments(lengths[chunk])
        rows = chunk_segments.repeat_values(segments.starts[chunk]) + chunk_segments.positions
        table = EncodedTable(cells[rows], lengths[chunk], parent_cells[chunk], chunk_segments.indices)
        seeds = derive_seeds(torch.tensor(key_hashes[chunk], device=device), seed)
        channels = _sample_channels(model.signal_dit, model.spec, table, seeds)
        cells[rows] = write_channels(model.spec, table, channels)


def _find_supported_series(spec: ModelSpec, segments: Segments, cells: np.ndarray) -> np.ndarray:
    """Return the (series,) mask of the nonempty series whose length and times are as in training."""
    is_supported = (segments.lengths > 0) & (segments.lengths <= spec.length_classes.max_lengths[-1])
    for step in spec.program.steps:
        if step.column == spec.program.time_column and step.privacy_bounds is not None:
            times = cells[:, step.column]
            is_outside = is_finite(times) & (times != times.clip(*step.privacy_bounds))
            is_supported[segments.indices[is_outside]] = False
    return is_supported


def _sample_channels(dit: SignalDiT, spec: ModelSpec, table: EncodedTable, seeds: Tensor) -> np.ndarray:
    """Return the (rows, channels) channels of `table`, window by window."""
    layout = dit.layout
    parents = make_parent_tensors(spec, table.parents, seeds.device)
    noise_seeds = derive_seeds(seeds, _SIGNAL_NOISE_STREAM)
    series_starts = table.series_starts
    window_counts = layout.count_windows(table.lengths)
    channels = np.zeros((len(table.cells), layout.channel_count), np.float32)

    def sample_windows(series: np.ndarray, start_position: int, row_count: int) -> None:
        context_rows = layout.context_rows if start_position else 0
        lengths = table.lengths[series]
        positions = start_position + np.arange(row_count)
        rows = series_starts[series, None] + np.minimum(positions, lengths[:, None] - 1)
        device_series = torch.as_tensor(series, device=seeds.device)
        start_positions = np.full(len(series), start_position)
        windows = make_signal_windows(
            spec,
            table.get_context(rows.ravel()),
            start_positions,
            lengths,
            parents[device_series],
            context_rows,
        )
        value_count = (row_count - context_rows) * layout.channel_count
        value_offset = (start_position + context_rows) * layout.channel_count
        noise = to_normal(generate_random_bits(noise_seeds[device_series], value_count, value_offset))
        context = torch.as_tensor(channels[rows[:, :context_rows]], device=seeds.device)
        new_channels = dit.sample_channels(windows, context, noise.unflatten(1, (-1, layout.channel_count)))
        is_row = positions[context_rows:] < lengths[:, None]
        channels[rows[:, context_rows:][is_row]] = new_channels.cpu().numpy()[is_row]

    for window_index in range(window_counts.max()):
        unfinished_series = np.flatnonzero(window_counts > window_index)
        start_position = window_index * layout.stride
        sizes = layout.compute_window_sizes(table.lengths[unfinished_series] - start_position)
        for size in np.unique(sizes).tolist():
            series = unfinished_series[sizes == size]
            batch_size = _BATCH_TOKENS * get_batch_scale(seeds.device) * layout.patch_rows // size
            for batch in np.split(series, range(batch_size, len(series), batch_size)):
                sample_windows(batch, start_position, size)
    return channels


def write_channels(spec: ModelSpec, table: EncodedTable, channels: np.ndarray) -> np.ndarray:
    """Return the cells of `table` with the (rows, channels) `channels`, within rules and privacy bounds."""
    new_table = EncodedTable(table.cells.copy(), table.lengths, table.parents, table.privacy_units)
    # No rule reads a dense column in an earlier row, so `context.previous` may keep the old cells.
    context = new_table.compute_context()
    for column, channel in zip(spec.dense_columns, channels.T, strict=True):
        query = _replay_column(spec, column, context)
        vocabulary = spec.fields[column.field].vocabulary
        low, high = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
        old_cells = context.row[:, column.column]
        is_valid = np.isfinite(channel)
        new_cells = column.to_cells(np.where(is_valid, channel, 0), old_cells)
        # Reflection at the bounds, since clipping would put a point mass on them.
        new_cells = (2 * new_cells.clip(low, high) - new_cells).clip(low, high)
        is_replaced = column.find_continuous_cells(query) & is_valid
        context.row[:, column.column] = np.where(is_replaced, new_cells, old_cells)

    old_context = table.compute_context()
    is_rejected = np.zeros(len(table.lengths), bool)
    for step in spec.program.steps:
        for rule in step.rules:
            is_violated = rule.is_satisfied(old_context) & ~rule.is_satisfied(context)
            is_rejected[table.entity_indices[is_violated]] = True
    return np.where(table.segments.repeat_values(is_rejected)[:, None], table.cells, context.row)


def _replay_column(spec: ModelSpec, column: DenseColumn, context: RowContext) -> FieldQuery:
    """Return the query of the column's field, with its bounds in each row of `context`."""
    steps = tuple(step for step in spec.program.steps if step.column == column.column)
    queries: list[FieldQuery] = []
    replace(spec.program, steps=steps).replay(context, queries.append)
    return next(query for query in queries if query.field == column.field)
