"""Continue series through a period of time, which gives each an unknown number of rows.

Each round forecasts as many rows as a series is expected to need. The next round continues the series that
used all of theirs, so that a few long series do not set the cost of all.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.next_event_model import EventState
from tabdit._nn.random import derive_seeds
from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.model_spec import ModelSpec
from tabdit._program.segments import Segments
from tabdit._program.time_fields import compute_mean_code
from tabdit._sampling.autoregressive.row_loop import RowBuffer
from tabdit._sampling.capacity import (
    MAX_LENGTH,
    check_output_size,
    get_max_batch_series,
    iter_batches_by_length,
)
from tabdit._sampling.forecasting import ForecastBatcher
from tabdit._sampling.generation import generate_request
from tabdit._sampling.next_events import NextEventSampler, TimeRanges, read_event_state
from tabdit._sampling.series.time_period import TimePeriodConstraint

# A round allows this multiple of a series' expected rows, but at most a multiple of its history. Both
# limits grow by a factor in each round.
_EXPECTED_ROW_MARGIN = 1.25
_MAX_HISTORY_MULTIPLE = 2
_MIN_ROUND_ROWS = 4
_ROUND_GROWTH = 3
_MAX_ROUND_ROWS = 20_000
# Rows at equal times make the model predict more of them, so time can stall through positive feedback. A
# series is checked for that from this multiple of its plausible rows on.
_STALL_CHECK_MULTIPLE = 3
_STALL_WARNING = (
    "Some series end before the requested period does: they have far more rows than any training series, and "
    "most of those repeat the previous row's time. To get more rows, pass a number as horizon or length."
)
_SURVIVAL_BATCH_SIZE = 2**15


@dataclass(frozen=True)
class Continuation:
    """The rows to add to each series: those after its `as_of`, up to `end`. Times are cells."""

    as_of: np.ndarray  # (series,) the time up to which the history is complete
    end: int
    max_row_counts: np.ndarray  # (series,)
    start: int | None = None  # the time of the first row of a series without history
    where: np.ndarray | None = None  # (columns,) cells that every row has; UNKNOWN for those to sample
    max_prefix_rows: int = MAX_LENGTH  # of the history, that the decoder reads
    requires_times: bool = True  # whether no new row has a missing time

    def select_series(self, series: np.ndarray) -> "Continuation":
        return replace(self, as_of=self.as_of[series], max_row_counts=self.max_row_counts[series])


def estimate_row_count(spec: ModelSpec, as_of: int, end: int) -> int:
    """Return the expected rows of a series that is active from the cell `as_of` to `end`.

    Raise ValueError if no series could reach `end`.
    """
    assert spec.time_delta_vocabulary is not None
    mean_delta = compute_mean_code(spec.time_delta_vocabulary)
    if mean_delta <= 0:
        raise ValueError(
            "A period of time cannot be filled, since the time did not advance within the training series. "
            "Pass a number of rows instead, as length or horizon."
        )
    row_count = int((end - as_of) / mean_delta) + 1
    if row_count > MAX_LENGTH:
        raise ValueError(
            f"A series would need about {row_count:,} rows to reach the end of the requested period, but the "
            f"limit is {MAX_LENGTH:,}. Pass an earlier end, or a shorter horizon."
        )
    return max(row_count, 1)


def _compute_stall_thresholds(spec: ModelSpec, continuation: Continuation) -> np.ndarray:
    """Return the (series,) numbers of new rows from which a series ends if its time stalls."""
    if continuation.end == MAX_ABS_CELL:
        return continuation.max_row_counts
    assert spec.program.time_range is not None
    assert spec.time_delta_vocabulary is not None
    first_time, cutoff = spec.program.time_range
    durations = continuation.end - continuation.as_of.astype(float)
    mean_counts = durations / compute_mean_code(spec.time_delta_vocabulary)
    max_counts = spec.length_classes.max_lengths[-1] * (durations / max(cutoff - first_time, 1)).clip(min=1)
    return (_STALL_CHECK_MULTIPLE * np.maximum(mean_counts, max_counts)).clip(max=MAX_LENGTH).astype(np.int64)


def _find_stalled_series(rows: EncodedTable, time_column: int) -> np.ndarray:
    """Return the (series,) mask of the series in which most `rows` have the time of the previous one."""
    times = rows.cells[:, time_column]
    is_repeat = times == rows.compute_context().previous[:, time_column]
    return 2 * np.bincount(rows.entity_indices, is_repeat, len(rows.lengths)) > rows.lengths


@torch.inference_mode()
def continue_series(
    model: TableModel, history: EncodedTable, continuation: Continuation, seeds: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (draws * series,) lengths and the (rows, columns) cells of the new rows, draw by draw.

    `seeds` is (draws, series).
    """
    buffer = RowBuffer(seeds.numel(), history.cells.shape[1])
    output_indices = np.arange(seeds.numel())
    round_index = 0
    row_counts = np.zeros(len(history.lengths), np.int64)
    while len(output_indices):
        # A round ends at the threshold, and after it whenever the rows have doubled.
        thresholds = _compute_stall_thresholds(model.spec, continuation)
        unchecked_counts = np.where(row_counts < thresholds, thresholds - row_counts, row_counts)
        round_counts = np.minimum(continuation.max_row_counts - row_counts, unchecked_counts)
        sampling_round = _Round(
            model, history, replace(continuation, max_row_counts=round_counts), seeds, round_index
        )
        lengths, cells = sampling_round.generate_rows()
        buffer.add_rows(Segments(lengths).repeat_values(output_indices), cells)

        series = np.arange(len(lengths)) % len(history.lengths)
        row_counts = row_counts[series] + lengths
        new_rows = EncodedTable.from_series(cells, lengths, history.parents[series])
        is_pending = (lengths == sampling_round.row_limits[series]) & (
            row_counts < continuation.max_row_counts[series]
        )
        if (is_checked := is_pending & (row_counts >= thresholds[series])).any():
            is_stalled = is_checked & _find_stalled_series(new_rows, sampling_round.time_column)
            if is_stalled.any():
                warnings.warn(_STALL_WARNING, stacklevel=2)
            is_pending &= ~is_stalled
        pending = np.flatnonzero(is_pending)
        history = history.select_series(series[pending]).append_rows(new_rows.select_series(pending))
        continuation = continuation.select_series(series[pending])
        row_counts = row_counts[pending]
        seeds = seeds.flatten()[torch.as_tensor(pending, device=seeds.device)][None]
        output_indices = output_indices[pending]
        round_index += 1
    return buffer.collect_sorted_rows()


class _Round:
    """Generates up to `row_limits` rows of each path. Path i is draw i // series of series i % series."""

    def __init__(
        self,
        model: TableModel,
        history: EncodedTable,
        continuation: Continuation,
        seeds: Tensor,
        round_index: int,
    ) -> None:
        assert model.spec.program.time_column is not None
        self.model = model
        self.history = history
        self.continuation = continuation
        self.draw_count, self.series_count = seeds.shape
        self.seeds = seeds.flatten()
        self.round_index = round_index
        self.time_column = model.spec.program.time_column
        self.state = read_event_state(history, self.time_column)
        self.sampler = NextEventSampler(model, continuation.end)
        self.row_limits = self._choose_row_limits(self.state)

    def _choose_row_limits(self, state: EventState) -> np.ndarray:
        """Return the (series,) numbers of rows, which depend only on each series' own history."""
        spec = self.model.spec
        assert spec.time_delta_vocabulary is not None
        continuation = self.continuation
        if continuation.end == MAX_ABS_CELL:
            return continuation.max_row_counts
        times = np.maximum(continuation.as_of, state.recent_times[:, 0]).astype(float)
        ages = np.where(state.row_counts > 0, times - state.first_times, 0)
        rates = state.row_counts.clip(min=1) / (ages + compute_mean_code(spec.time_delta_vocabulary))
        # One more row finds that the period is over.
        limits = _EXPECTED_ROW_MARGIN * rates * (continuation.end - times).clip(min=0) + 2
        if self.sampler.next_event_model is not None:
            limits = np.minimum(limits, _MAX_HISTORY_MULTIPLE * state.row_counts + _MIN_ROUND_ROWS)
        limits = (limits * float(_ROUND_GROWTH) ** self.round_index).clip(max=_MAX_ROUND_ROWS)
        return np.minimum(limits, continuation.max_row_counts).astype(np.int64)

    def generate_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (paths,) lengths and the (rows, columns) cells."""
        continuation = self.continuation
        future: EncodedTable | np.ndarray = self.row_limits
        if continuation.where is not None:
            future_cells = np.tile(continuation.where, (self.row_limits.sum(), 1))
            future = EncodedTable.from_series(future_cells, self.row_limits, self.history.parents)
        batcher = ForecastBatcher(self.model, self.history, future, continuation.max_prefix_rows)
        ranges = self._sample_first_ranges()
        buffer = RowBuffer(len(self.seeds), self.history.cells.shape[1])
        for path_matrix in self._iter_path_batches(batcher, ranges):
            paths = path_matrix.ravel()
            series = paths % self.series_count
            seeds = self._select_seeds(paths)
            request = batcher.make_request(
                series[: path_matrix.shape[1]], derive_seeds(seeds, self.round_index)
            )
            request.should_force_length = False
            if not self.history.lengths.any():
                # A parent's value for the first row applies, unlike those that depend on the length.
                request.matches_parent = np.zeros(len(paths), bool)
            constraint = TimePeriodConstraint(
                request,
                self.sampler,
                self.time_column,
                self.state[series],
                ranges[paths],
                continuation.as_of[series],
                seeds,
                continuation.start,
                continuation.requires_times,
            )
            lengths, cells = generate_request(
                self.model, request, is_conditional=continuation.where is not None, constraint=constraint
            )
            buffer.add_rows(Segments(lengths).repeat_values(paths), cells)
        return buffer.collect_sorted_rows()

    def _select_seeds(self, paths: np.ndarray) -> Tensor:
        return self.seeds[torch.as_tensor(paths, device=self.seeds.device)]

    def _sample_first_ranges(self) -> TimeRanges:
        """Return the (paths,) ranges of the first new rows, so that paths without one need no decoder."""
        path_count = len(self.seeds)
        ranges = TimeRanges(
            np.empty(path_count, np.int64), np.empty(path_count, np.int64), np.empty(path_count, bool)
        )
        for paths in np.split(
            np.arange(path_count), range(_SURVIVAL_BATCH_SIZE, path_count, _SURVIVAL_BATCH_SIZE)
        ):
            series = paths % self.series_count
            parents = make_parent_tensors(self.model.spec, self.history.parents[series], self.seeds.device)
            as_of = self.continuation.as_of[series]
            ranges[paths] = self.sampler.sample_ranges(
                self.state[series], parents, as_of, self._select_seeds(paths)
            )
        return ranges

    def _iter_path_batches(self, batcher: ForecastBatcher, ranges: TimeRanges) -> Iterator[np.ndarray]:
        """Yield (draws, series) matrices of path indices. The draws in one share the reading of a history."""
        total_lengths = batcher.total_lengths
        is_running = ~ranges.is_finished.reshape(self.draw_count, -1)
        running_counts = is_running.sum(axis=0)
        shared_cost = batcher.prefix.lengths + self.draw_count * self.row_limits
        is_shared = shared_cost < running_counts * total_lengths
        max_draw_count = get_max_batch_series(self.model.spec)
        for draws in np.split(
            np.arange(self.draw_count), range(max_draw_count, self.draw_count, max_draw_count)
        ):
            for series in iter_batches_by_length(self.model, total_lengths * is_shared, len(draws)):
                yield draws[:, None] * self.series_count + series
        paths = np.flatnonzero(is_running & ~is_shared)
        for batch in iter_batches_by_length(self.model, total_lengths[paths % self.series_count]):
            yield paths[batch][None]


def forecast_period(
    model: TableModel, history: EncodedTable, seeds: Tensor, as_of: int, end: int, row_count: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `continue_series` does, for `row_count` rows after the cell `as_of` or all up to `end`."""
    expected_count = row_count or estimate_row_count(model.spec, as_of, end)
    check_output_size(model.spec, seeds.numel(), expected_count)
    series_count = len(history.lengths)
    continuation = Continuation(
        np.full(series_count, as_of), end, np.full(series_count, row_count or MAX_LENGTH)
    )
    return continue_series(model, history, continuation, seeds)
