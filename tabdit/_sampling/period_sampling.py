"""Sample series that last until the cutoff of the training data, or until a requested end.

A sampled length class fixes about how many rows a series has before the cutoff. The rows that time requires
beyond those are a forecast from the sampled ones.
"""

import numpy as np
import torch
from torch import Tensor

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._program.cells import is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._sampling.capacity import MAX_LENGTH, estimate_series_length
from tabdit._sampling.continuation import Continuation, continue_series, estimate_row_count
from tabdit._sampling.generation import SamplingOptions, sample_length_ranges, sample_series

# Streams of a series' seed. See latents.py for the others.
_BEFORE_CUTOFF_STREAM = -21
_AFTER_CUTOFF_STREAM = -22
# A series that stops early lacks few rows, and reading a whole window of it would cost more than they do.
_MAX_CUTOFF_PREFIX_ROWS = 16


def _can_add_rows(spec: ModelSpec, options: SamplingOptions) -> bool:
    """Return whether the length is free: neither requested, nor tied to the parent or to a rescaling."""
    return spec.is_series and options.length is None and not (spec.has_exact_lengths or spec.scalings)


def estimate_requested_length(spec: ModelSpec, options: SamplingOptions) -> int | None:
    """Return an upper estimate of the mean length that `options` request, or None if they leave it free."""
    if options.end is None or spec.program.time_range is None or not _can_add_rows(spec, options):
        return options.length
    first_time, cutoff = spec.program.time_range
    if options.start is not None or spec.is_position_free:
        return estimate_row_count(spec, first_time if options.start is None else options.start, options.end)
    if options.end <= cutoff:
        return None
    return round(estimate_series_length(spec, None)) + estimate_row_count(spec, cutoff, options.end)


@use_torch_defaults()
@torch.inference_mode()
def sample_period(
    model: TableModel, parent_cells: np.ndarray, key_hashes: np.ndarray, options: SamplingOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `sample_series` does, with the rows that the cutoff and `options.end` add or remove."""
    spec = model.spec
    time_column = spec.program.time_column
    if time_column is None or spec.program.time_range is None or (options.end is None and not spec.censoring):
        return sample_series(model, parent_cells, key_hashes, options)
    device = next(model.parameters()).device
    seeds = derive_seeds(torch.tensor(key_hashes, device=device), options.seed)
    can_add_rows = _can_add_rows(spec, options)
    cutoff = spec.program.time_range[1]
    end = options.end
    if end is not None and can_add_rows and model.config.decoder == "recurrent":
        if options.start is not None or spec.is_position_free:
            return _sample_from_start(model, parent_cells, seeds, options, end)
    elif end is not None and can_add_rows and end > cutoff:
        raise ValueError(
            "end lies after the training data, which requires decoder='recurrent', but this model has "
            "decoder='transformer'. Pass an earlier end, or fit again with the default preset."
        )

    lengths, cells = sample_series(model, parent_cells, key_hashes, options)
    table = EncodedTable.from_series(cells, lengths, parent_cells)
    if can_add_rows and options.start is None and options.where is None:
        table = _continue_until_cutoff(model, table, seeds)
    if end is not None and can_add_rows and end > cutoff:
        table = _continue_after_cutoff(model, table, seeds, options, end)
    if end is None:
        return table.lengths, table.cells
    # A row without a time goes with the row before it.
    is_kept = np.maximum(table.cells[:, time_column], table.compute_context().latest[:, time_column]) <= end
    return np.bincount(table.entity_indices[is_kept], minlength=len(lengths)), table.cells[is_kept]


def _mask_where(spec: ModelSpec, options: SamplingOptions) -> np.ndarray | None:
    return None if options.where is None else spec.program.mask_invalid_missing(options.where)


def _sample_from_start(
    model: TableModel, parent_cells: np.ndarray, seeds: Tensor, options: SamplingOptions, end: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sample whole series as forecasts. The length classes decide only which series are empty."""
    spec = model.spec
    assert spec.program.time_range is not None
    parents = make_parent_tensors(spec, parent_cells, seeds.device)
    _, max_lengths = sample_length_ranges(model, parent_cells, parents, seeds, None)
    first_time = spec.program.time_range[0] if options.start is None else options.start
    continuation = Continuation(
        np.full(len(seeds), first_time - 1),
        end,
        np.where(max_lengths > 0, MAX_LENGTH, 0),
        options.start,
        _mask_where(spec, options),
    )
    no_cells = np.zeros((0, len(spec.program.steps)), np.int64)
    no_history = EncodedTable.from_series(no_cells, np.zeros(len(seeds), np.int64), parent_cells)
    return continue_series(model, no_history, continuation, seeds[None])


def _continue_until_cutoff(model: TableModel, table: EncodedTable, seeds: Tensor) -> EncodedTable:
    """Continue the series that stop earlier than the training series of their length do."""
    spec = model.spec
    if spec.censoring is None or spec.program.time_column is None or spec.program.time_range is None:
        return table
    cutoff = spec.program.time_range[1]
    last_times = table.compute_series_maxima(spec.program.time_column)
    is_early = is_finite(last_times) & (
        last_times < cutoff - spec.censoring.get_max_inactivities(table.lengths)
    )
    # The privacy bound on the length still holds.
    max_row_counts = (spec.length_classes.max_lengths[-1] - table.lengths).clip(min=0) * is_early
    continuation = Continuation(
        last_times - is_early,
        cutoff,
        max_row_counts,
        max_prefix_rows=_MAX_CUTOFF_PREFIX_ROWS,
        requires_times=False,
    )
    return _append_continuation(model, table, continuation, derive_seeds(seeds, _BEFORE_CUTOFF_STREAM))


def _continue_after_cutoff(
    model: TableModel, table: EncodedTable, seeds: Tensor, options: SamplingOptions, end: int
) -> EncodedTable:
    """Continue the series that are active at the cutoff."""
    spec = model.spec
    assert spec.program.time_column is not None
    assert spec.program.time_range is not None
    assert spec.time_delta_vocabulary is not None
    cutoff = spec.program.time_range[1]
    last_times = table.compute_series_maxima(spec.program.time_column)
    is_active = is_finite(last_times)
    if model.next_event_model is None:
        is_active &= last_times >= cutoff - spec.time_delta_vocabulary.high
    as_of = np.full(len(seeds), cutoff)
    continuation = Continuation(as_of, end, MAX_LENGTH * is_active, where=_mask_where(spec, options))
    return _append_continuation(model, table, continuation, derive_seeds(seeds, _AFTER_CUTOFF_STREAM))


def _append_continuation(
    model: TableModel, table: EncodedTable, continuation: Continuation, seeds: Tensor
) -> EncodedTable:
    """Return `table` with the new rows of the series that may have some."""
    series = np.flatnonzero(continuation.max_row_counts)
    if not len(series):
        return table
    series_seeds = seeds[torch.as_tensor(series, device=seeds.device)]
    lengths = np.zeros_like(table.lengths)
    lengths[series], cells = continue_series(
        model, table.select_series(series), continuation.select_series(series), series_seeds[None]
    )
    return table.append_rows(EncodedTable.from_series(cells, lengths, table.parents))
