"""The loop over rows: generate one row of all series at a time, with any field sampler.

On a CPU, cells stay in NumPy, whose per-operation overhead on small arrays is a fraction of torch's. On a GPU
they can be tensors, and the host then waits only between rows, to learn whether any series continues.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from array_api_compat import to_device
from torch import Tensor

from tabdit._nn.inputs import ParentFeatures
from tabdit._program.arrays import Array, get_namespace, is_on_host
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, FieldQuery
from tabdit._program.segments import Segments


@dataclass
class Prefix:
    """The history that a forecast continues: the leading rows of `GenerationRequest.observed_cells`."""

    lengths: np.ndarray  # (batch,) in rows
    previous: np.ndarray  # (batch, columns), the RowContext of the prefix's first row
    latest: np.ndarray  # (batch, columns)
    # For rules on all earlier rows: the (rows, columns) cells and the (batch / replica_count,) lengths of
    # the complete history, of which the prefix is the end.
    history: tuple[np.ndarray, np.ndarray] | None = None


@dataclass
class GenerationRequest:
    """A batch of series to generate, longest first, and tiled `replica_count` times with distinct seeds."""

    seeds: Tensor  # (batch,)
    min_lengths: np.ndarray  # (batch,)
    max_lengths: np.ndarray  # (batch,)
    parents: ParentFeatures
    parent_cells: np.ndarray  # (batch, parent columns)
    observed_cells: np.ndarray  # (batch / replica_count, leading rows, columns); UNKNOWN where unobserved
    is_open_ended: bool  # whether time may exceed its privacy bounds
    is_position_free: bool = False  # whether positions and dates are masked in the decoder's input
    prefix: Prefix | None = None
    replica_count: int = 1
    should_force_length: bool = False  # whether series continue even where a rule would end them
    # (batch,) whether the parent's aggregates that depend on the length apply. With None, no aggregate does.
    matches_parent: np.ndarray | None = None
    noise_offsets: np.ndarray | None = None  # (batch,) added to the positions that seed the rows
    # Whether the executor runs on tensors. That excludes replicas, conditioners and observers.
    uses_tensors: bool = False

    def to_executor_array(self, values: np.ndarray) -> Array:
        return torch.tensor(values, device=self.seeds.device) if self.uses_tensors else values


class FieldSampler(Protocol):
    """The state of a decoder while it generates one `GenerationRequest`."""

    def start_row(self, position: int, series_count: int, /) -> None:
        """Start a row of the first `series_count` series. If that count grows, replicate their state."""

    def sample_field(self, query: FieldQuery) -> Array:
        """Return the (series_count,) codes of the row's next field, UNKNOWN where it is inactive."""

    def finish_row(self) -> None: ...


class SeriesObserver(Protocol):
    """The rules that end a series, or keep it running, depending on all of its rows."""

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        """Return the new (rows,) mask `is_valid`. An invalid row is dropped, and ends its series."""

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None: ...


# Given a row's position and context, returns a function that gives the condition on each of its cells.
# Cells that it writes into `context.row` count as observed.
Conditioner = Callable[[int, RowContext], Callable[[ColumnStep], CellCondition | None]]


class RowBuffer:
    """Collects rows of series in any interleaving, and groups them by series."""

    def __init__(self, series_count: int, column_count: int) -> None:
        self._series_count = series_count
        self._series_indices = [np.zeros(0, np.int64)]
        self._cells = [np.zeros((0, column_count), np.int64)]

    def add_rows(self, series_indices: np.ndarray, cells: np.ndarray) -> None:
        """Append (rows, columns) `cells` to the series at the (rows,) `series_indices`."""
        self._series_indices.append(series_indices)
        self._cells.append(cells)

    def collect_sorted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (series,) lengths, and the (rows, columns) cells in the order of the series."""
        series_indices = np.concatenate(self._series_indices)
        cells = np.concatenate(self._cells)[np.argsort(series_indices, kind="stable")]
        return np.bincount(series_indices, minlength=self._series_count), cells


def merge_observed_codes(query: FieldQuery, sampled_codes: Array) -> Array:
    """Return `sampled_codes` with the observed codes in their rows, and UNKNOWN in inactive rows."""
    xp = get_namespace(sampled_codes)
    codes = xp.where(query.is_observed, query.observed_codes, sampled_codes)
    return xp.where(query.is_active, codes, UNKNOWN)


def _skip_conditioning(position: int, context: RowContext) -> Callable[[ColumnStep], None]:
    return lambda _: None


def generate_series_cells(
    sampler: FieldSampler,
    spec: ModelSpec,
    request: GenerationRequest,
    conditioner: Conditioner | None = None,
    observer: SeriesObserver | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (batch,) numbers of rows after the prefix, and their (rows, columns) cells by series."""
    conditioner = conditioner or _skip_conditioning
    series_count = len(request.seeds)
    original_count, observed_row_count, column_count = request.observed_cells.shape
    unknown_cells = np.full((series_count, column_count), UNKNOWN)
    prefix = request.prefix or Prefix(np.zeros(series_count, np.int64), unknown_cells, unknown_cells)
    # Replicas share the prefix up to its first unobserved cell, so those rows are processed only once.
    incomplete_positions = np.flatnonzero((request.observed_cells == UNKNOWN).any((0, 2)))
    shared_row_count = min([prefix.lengths.min(), *incomplete_positions])

    to_array = request.to_executor_array
    observed_cells, unknown_cells, parent_cells = map(
        to_array, (request.observed_cells, unknown_cells, request.parent_cells)
    )
    min_lengths, max_lengths = map(to_array, (request.min_lengths, request.max_lengths))
    prefix_lengths, previous_cells, latest_cells = map(
        to_array, (prefix.lengths, prefix.previous, prefix.latest)
    )
    is_running = to_array(np.ones(series_count, bool))
    xp = get_namespace(is_running)
    unfinished_lengths = request.max_lengths.tolist()
    row_masks = []
    row_cells = []
    for position in range(unfinished_lengths[0]):
        while unfinished_lengths[-1] <= position:
            unfinished_lengths.pop()
        is_shared = position < shared_row_count and request.replica_count > 1
        batch_size = original_count if is_shared else len(unfinished_lengths)
        batch = slice(batch_size)
        if position > 0 and batch_size > len(is_running):
            is_running = np.tile(is_running, request.replica_count)
            previous_cells = np.tile(previous_cells, (request.replica_count, 1))
            latest_cells = np.tile(latest_cells, (request.replica_count, 1))

        sampler.start_row(position, batch_size)
        if position < observed_row_count:
            cells = xp.tile(observed_cells[:, position], (request.replica_count, 1))[batch]
        else:
            cells = xp.asarray(unknown_cells[batch], copy=True)
        context = RowContext(cells, previous_cells[batch], latest_cells[batch], parent_cells[batch])
        get_condition = conditioner(position, context)
        is_valid = spec.program.fill_row(
            context,
            cells != UNKNOWN,
            sampler.sample_field,
            is_open_ended=request.is_open_ended,
            get_condition=get_condition,
        )
        if observer is not None:
            is_valid = observer.record_row(position, context, is_valid)

        is_prefix = prefix_lengths[batch] > position
        is_running = is_running[batch] & (is_valid | is_prefix | request.should_force_length)
        row_masks.append(is_running & ~is_prefix)
        row_cells.append(cells)

        lengths = xp.full_like(min_lengths[batch], position + 1)
        end_query = spec.make_end_query(lengths, min_lengths[batch], max_lengths[batch])
        if observer is not None:
            observer.restrict_end_query(end_query, position, context)
        # The end flag tells the sampler which series it may skip from now on.
        end_query.low = xp.where(is_running, end_query.low, 1)
        end_query.high = xp.where(is_running, end_query.high, 1)
        is_running = is_running & (sampler.sample_field(end_query) == 0)
        if not is_running.any():
            break
        if is_on_host(is_running) and request.replica_count == 1:
            # The series after the last running one leave the batch.
            del unfinished_lengths[len(is_running) - is_running[::-1].argmax() :]
        sampler.finish_row()
        previous_cells = cells
        latest_cells = xp.where(is_finite(cells), cells, latest_cells[batch])
    return _group_rows_by_series(row_masks, row_cells, series_count)


def _group_rows_by_series(
    row_masks: list[Array], row_cells: list[Array], series_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths and the cells of the masked rows. Each position has rows of the first series."""
    xp = get_namespace(row_masks[0])
    is_kept, cells = (np.asarray(to_device(xp.concat(parts), "cpu")) for parts in (row_masks, row_cells))
    buffer = RowBuffer(series_count, cells.shape[1])
    series_indices = Segments(np.array([len(mask) for mask in row_masks])).positions
    buffer.add_rows(series_indices[is_kept], cells[is_kept])
    return buffer.collect_sorted_rows()
