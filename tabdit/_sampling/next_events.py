"""Sample whether a series has another row before the end of a period, and the range of that row's time."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.model import TableModel
from tabdit._nn.next_event_model import RECENT_TIME_COUNT, EventState
from tabdit._nn.random import derive_seeds, generate_random_bits, to_uniform
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, is_finite
from tabdit._program.time_fields import iter_time_fields
from tabdit._program.time_grid import MICROSECONDS_PER_DAY

# A stream of a series' seed. See latents.py for the others.
_NEXT_EVENT_STREAM = -20
# The cutoff hides few time deltas below this fraction of the training period, so the decoder samples them.
_MAX_UNCENSORED_PERIOD_FRACTION = 1 / 8
_MAX_HAZARD = 1 - 1e-6
_MICROSECONDS_PER_WEEK = 7 * MICROSECONDS_PER_DAY
_MIN_ROUNDED_WEEKS = 4


@dataclass
class TimeRanges:
    """The inclusive bounds on the time of each series' next row. All arrays are (series,)."""

    low: np.ndarray
    high: np.ndarray
    is_finished: np.ndarray  # whether the series has no further row in the period

    def __getitem__(self, series: np.ndarray) -> "TimeRanges":
        return TimeRanges(self.low[series], self.high[series], self.is_finished[series])

    def __setitem__(self, series: np.ndarray, ranges: "TimeRanges") -> None:
        self.low[series] = ranges.low
        self.high[series] = ranges.high
        self.is_finished[series] = ranges.is_finished


def read_event_state(history: EncodedTable, time_column: int) -> EventState:
    """Return the state after the last row of each series, without the rows whose time is missing."""
    has_time = is_finite(history.cells[:, time_column])
    row_counts = np.bincount(history.entity_indices[has_time], minlength=len(history.lengths))
    # Index -1 selects the row of UNKNOWN.
    cells = np.vstack([history.cells[has_time], np.full(history.cells.shape[1], UNKNOWN)])
    ends = row_counts.cumsum()
    lags = np.arange(RECENT_TIME_COUNT)
    recent_rows = np.where(lags < row_counts[:, None], ends[:, None] - 1 - lags, -1)
    first_rows = np.where(row_counts > 0, ends - row_counts, -1)
    times = cells[:, time_column]
    return EventState(times[recent_rows], times[first_rows], row_counts, cells[recent_rows[:, 0]])


def invert_survival(
    hazards: np.ndarray, edges: np.ndarray, min_deltas: np.ndarray, uniforms: np.ndarray, has_open_tail: bool
) -> np.ndarray:
    """Return (rows,) float time deltas of at least the (rows,) `min_deltas`; infinity if no row follows.

    `hazards` is (rows, bins), and time deltas are uniform between the (bins + 1,) `edges`. An open tail is a
    Pareto distribution with the hazard that the upper half of the range has per logarithm of time.
    """
    rows = np.arange(len(hazards))
    survivals = np.cumprod(np.pad(1 - hazards, ((0, 0), (1, 0)), constant_values=1), axis=1)
    widths = np.diff(edges)
    first_bins = (edges.searchsorted(min_deltas, side="right") - 1).clip(0, len(widths) - 1)
    fractions = ((min_deltas - edges[first_bins]) / widths[first_bins]).clip(0, 1)
    start_survivals = survivals[rows, first_bins] * (1 - fractions * hazards[rows, first_bins])
    targets = uniforms * start_survivals

    bins = (survivals[:, 1:] >= targets[:, None]).sum(axis=1)
    is_in_tail = bins == len(widths)
    bins = bins.clip(max=len(widths) - 1)
    tail_deltas = np.full(len(rows), np.inf)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        deltas = edges[bins] + widths[bins] * (1 - targets / survivals[rows, bins]) / hazards[rows, bins]
        if has_open_tail:
            reference = min(edges.searchsorted(edges[-1] / 2), len(widths) - 1)
            log_range = np.log(edges[-1] / max(edges[reference], 1))
            exponents = np.log(survivals[:, reference] / survivals[:, -1]) / log_range
            tail_deltas = np.maximum(min_deltas, edges[-1]) * (survivals[:, -1] / targets) ** (1 / exponents)
    return np.maximum(
        np.where(is_in_tail, np.nan_to_num(tail_deltas, nan=np.inf, posinf=np.inf), deltas), min_deltas
    )


class NextEventSampler:
    """Samples the `TimeRanges` of rows up to the cell `end`. Without a next-event model, no series stops."""

    def __init__(self, model: TableModel, end: int) -> None:
        self.spec = model.spec
        self.end = end
        # A number of rows, without an end, is conditional on the series continuing.
        self.next_event_model = model.next_event_model if end < MAX_ABS_CELL else None

    def sample_ranges(
        self, state: EventState, parents: ParentFeatures, as_of: np.ndarray, seeds: Tensor
    ) -> TimeRanges:
        """Return the ranges of series that have no further row up to their (series,) cells `as_of`."""
        ranges = TimeRanges(as_of + 1, np.full(len(as_of), MAX_ABS_CELL), as_of >= self.end)
        series = np.flatnonzero(state.row_counts > 0)
        if self.next_event_model is None or not len(series):
            return ranges
        censoring = self.spec.censoring
        assert censoring is not None
        state = state[series]
        device_series = torch.as_tensor(series, device=seeds.device)
        logits = self.next_event_model(state, parents[device_series])
        hazards = logits.cpu().double().sigmoid().clamp(max=_MAX_HAZARD).numpy()
        # The draw depends on the number of rows so far, and not on how those were batched.
        row_counts = torch.as_tensor(state.row_counts, device=seeds.device)
        event_seeds = derive_seeds(derive_seeds(seeds[device_series], _NEXT_EVENT_STREAM), row_counts)
        uniforms = to_uniform(generate_random_bits(event_seeds, 1))[:, 0].cpu().numpy()

        times = state.recent_times[:, 0]
        edges = np.array(censoring.delta_edges)
        min_deltas = (ranges.low[series] - times).clip(min=0)
        deltas = invert_survival(hazards, edges, min_deltas, uniforms, censoring.has_open_tail)
        ranges[series] = self._bound_times(times, ranges.low[series], deltas, edges)
        return ranges

    def _bound_times(
        self, times: np.ndarray, low: np.ndarray, deltas: np.ndarray, edges: np.ndarray
    ) -> TimeRanges:
        """Return the ranges around the float `deltas` after `times`, within which the decoder samples."""
        assert self.next_event_model is not None
        max_short_delta = _MAX_UNCENSORED_PERIOD_FRACTION * self.next_event_model.period
        short_edge = edges[max(int(edges.searchsorted(max_short_delta, side="right")) - 1, 0)]
        is_short = deltas < short_edge
        is_after_end = deltas >= self.end + 1 - times
        deltas = np.where(is_after_end, self.end + 1 - times, deltas).astype(np.int64)
        bins = (edges.searchsorted(deltas, side="right") - 1).clip(0, len(edges) - 2)
        earliest_times = np.maximum(times + edges[bins], low)
        latest_times = np.minimum(times + edges[bins + 1] - 1, self.end)

        # The decoder has no token for a time delta beyond the last edge.
        is_in_tail = deltas >= edges[-1]
        tail_times = self._round_to_weeks(times, deltas, low)
        return TimeRanges(
            np.select([is_short, is_in_tail], [low, tail_times], earliest_times),
            np.select([is_short, is_in_tail], [times + short_edge - 1, tail_times], latest_times),
            (is_after_end & ~is_short) | (low > self.end),
        )

    def _round_to_weeks(self, times: np.ndarray, deltas: np.ndarray, low: np.ndarray) -> np.ndarray:
        """Return cells near `times + deltas` that keep the weekday and the hour of `times`."""
        exact_times = times + deltas
        time_fields = [field for field in iter_time_fields(self.spec.program) if field.follows_previous_row]
        grid = time_fields[0].column_grid if time_fields else None
        if grid is None or grid.step_microseconds >= _MICROSECONDS_PER_WEEK:
            return exact_times
        instants = grid.to_instants(times)
        week_counts = np.rint((grid.to_instants(exact_times) - instants) / _MICROSECONDS_PER_WEEK).astype(
            np.int64
        )
        rounded_times = grid.round_down_to_index(instants + week_counts * _MICROSECONDS_PER_WEEK)
        is_rounded = (
            (week_counts >= _MIN_ROUNDED_WEEKS) & (low <= rounded_times) & (rounded_times <= self.end)
        )
        return np.where(is_rounded, rounded_times, exact_times)
