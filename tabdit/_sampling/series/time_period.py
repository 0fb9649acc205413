"""Keep the rows of a forecast within a period of time."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.next_event_model import EventState
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.queries import CellCondition, FieldQuery
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.next_events import NextEventSampler, TimeRanges
from tabdit._sampling.series.constraint import (
    SeriesConstraint,
    compute_rule_bounds,
    get_column_step,
    make_condition,
)


@dataclass
class TimePeriodConstraint(SeriesConstraint):
    """Bounds each new row's time, and ends a series that has no further row up to `sampler.end`."""

    request: GenerationRequest
    sampler: NextEventSampler
    time_column: int
    state: EventState  # after the history; it is advanced in place
    ranges: TimeRanges  # of the first new rows; it is updated in place
    as_of: np.ndarray  # (batch,) cells
    seeds: Tensor  # (batch,)
    start: int | None = None  # the time of the first row of a series without history
    requires_times: bool = True  # whether no new row has a missing time

    def _find_new_rows(self, position: int, context: RowContext) -> np.ndarray:
        assert self.request.prefix is not None
        return self.request.prefix.lengths[: len(context.row)] <= position

    def prescribe_cells(self, position: int, context: RowContext) -> None:
        if self.start is not None and position == 0:
            context.row[self._find_new_rows(position, context), self.time_column] = self.start

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        if step.column != self.time_column or not (is_new := self._find_new_rows(position, context)).any():
            return None
        batch = slice(len(is_new))
        rule_bounds = compute_rule_bounds(step, context, is_time=True, uses_privacy_bounds=False)
        condition = make_condition(len(is_new))
        condition.low = np.where(is_new, self.ranges.low[batch], -MAX_ABS_CELL)
        # A rule takes precedence over the sampled range.
        condition.high = np.where(is_new, np.maximum(self.ranges.high[batch], rule_bounds.low), MAX_ABS_CELL)
        condition.required_presence = np.where(is_new & self.requires_times, 1, UNKNOWN)
        return condition

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        is_new = self._find_new_rows(position, context)
        is_finished = self.ranges.is_finished[: len(is_new)]
        times = context.row[:, self.time_column]
        # A condition on other cells can keep a time from passing `as_of`.
        is_in_period = (times > self.as_of[: len(is_new)]) & (times <= self.sampler.end)
        is_finished |= is_new & ~(is_valid & (is_in_period | ~is_finite(times)))
        is_valid = is_valid & ~is_finished

        series = np.flatnonzero(is_new & is_valid & is_finite(times))
        if len(series):
            device_series = torch.as_tensor(series, device=self.seeds.device)
            self.state.append_rows(series, context.row[series], self.time_column)
            self.ranges[series] = self.sampler.sample_ranges(
                self.state[series],
                self.request.parents[device_series],
                self.as_of[series],
                self.seeds[device_series],
            )
        # No later time could pass the end of the period.
        _, max_time = get_column_step(self.sampler.spec, self.time_column).representable_range
        is_finished |= is_new & (times >= max_time)
        return is_valid

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None:
        must_end = self._find_new_rows(position, context) & self.ranges.is_finished[: len(context.row)]
        query.low = query.low | must_end
        query.high = query.high | must_end
