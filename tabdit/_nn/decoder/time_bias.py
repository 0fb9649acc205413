"""Logit biases that depend on the time which a code stands for, instead of on the code itself.

The calendar bias weights each code by its weekday, hour, day of the month and month. The pacing bias weights
it by its distance from the base, in units of the time that is left per remaining row. A head predicts the
weights of both, and is trained with them, so that its own logits do not count them twice.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.decoder.history import HistoryFeatures
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.token_head import DigitPair, TokenCallback, make_small_init_linear
from tabdit._nn.integer_arithmetic import apply_integer_function
from tabdit._program.cells import MAX_ABS_CELL, is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._program.time_fields import TimeField, compute_mean_code, find_time_field
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    CalendarPart,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

_CYCLE_LENGTHS = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
# The days from 1800 to 2200. The months and the days of the month of other dates are not told apart.
_TABLE_DAY_RANGE = (-62_091, 84_006)
# Raises the effective learning rate of the calendar weights.
_LOGIT_SCALE = 2
# Relative to the mean weight. It exceeds the rounding error of the float32 cumulative sums.
_MIN_CALENDAR_WEIGHT = 1e-4
_PACING_FEATURE_COUNT = 2
# In units of the time per remaining row. The bias of longer distances grows only logarithmically.
_MAX_LINEAR_DISTANCE = 20


def count_remaining_rows(positions: Tensor | int, max_lengths: Tensor, has_cutoff: Tensor | bool) -> Tensor:
    """Return the flat numbers of rows from `positions` on that precede the cutoff, or 0 if that is unknown.

    The arguments broadcast to (batch, rows). A first row is paced even if the series may pass the cutoff.
    """
    return ((max_lengths - positions).clamp(min=0) * (has_cutoff | (positions == 0))).flatten()


@cache
def _make_month_position_table(device: torch.device) -> Tensor:
    """Return the (days,) positions of the dates in `_TABLE_DAY_RANGE`, on an axis of 31 days per month."""
    # A tensor from inference mode could not be used in a later fit.
    with torch.inference_mode(False):
        days = torch.arange(_TABLE_DAY_RANGE[0], _TABLE_DAY_RANGE[1] + 1, device=device)
        months = convert_days_to_months(days)
        return (_CYCLE_LENGTHS["day"] * months + days - convert_months_to_days(months)).float()


def compute_cycle_positions(
    grid: TimeGrid, origins: Tensor, codes: Tensor, parts: tuple[CalendarPart, ...]
) -> list[Tensor]:
    """Return, for each part, the float positions of the indices `origins + codes` on its periodic axis."""
    positions = {}
    if "hour" in parts:
        positions["hour"] = (grid.to_instants(origins + codes) // MICROSECONDS_PER_HOUR).float()
        days = (positions["hour"] / _CYCLE_LENGTHS["hour"]).floor_()
    elif grid.unit == "us" and grid.step == MICROSECONDS_PER_DAY:
        # Integer division of the broadcast tensor would take most of the time.
        days = (grid.to_instants(origins) // MICROSECONDS_PER_DAY).float() + codes.float()
    else:
        days = (grid.to_instants(origins + codes) // MICROSECONDS_PER_DAY).float()
    positions["weekday"] = days
    if "day" in parts or "month" in parts:
        indices = days.clamp(*_TABLE_DAY_RANGE).sub_(_TABLE_DAY_RANGE[0]).int()
        table = _make_month_position_table(days.device)
        positions["day"] = table.index_select(0, indices.flatten()).view_as(days)
        positions["month"] = (positions["day"] / _CYCLE_LENGTHS["day"]).floor_()
    return [positions[part] for part in parts]


def compute_mean_weights(weights: Tensor, first_positions: Tensor, last_positions: Tensor) -> Tensor:
    """Return the (rows, n) means of the periodic (rows, cycle length) `weights` over inclusive ranges."""
    row_count, cycle_length = weights.shape
    cumulative_weights = F.pad(weights.cumsum(-1), (1, 0))
    end_positions = last_positions + 1
    first_cycles = (first_positions / cycle_length).floor_()
    last_cycles = (last_positions / cycle_length).floor_()

    def sum_weights_before(positions: Tensor, cycles: Tensor) -> Tensor:
        indices = positions.sub(cycles, alpha=cycle_length).clamp_(0, cycle_length).long()
        return cumulative_weights.gather(1, indices.expand(row_count, -1))

    sums = sum_weights_before(end_positions, last_cycles) - sum_weights_before(first_positions, first_cycles)
    sums = sums.addcmul(last_cycles - first_cycles, cumulative_weights[:, -1:])
    return sums / (end_positions - first_positions).clamp_(min=1) + _MIN_CALENDAR_WEIGHT


@dataclass
class CodeBias:
    """The bias of a field's codes in some rows. Code c stands for the index `origins + c` of `grid`."""

    grid: TimeGrid | None
    parts: tuple[CalendarPart, ...]
    origins: Tensor  # (rows or 1, 1)
    max_codes: Tensor | None  # (rows, 1); higher codes stand for these
    calendar_weights: list[Tensor]  # (rows, cycle length) for each part
    # (rows, 4): the code of distance 0, the distance per code, and the weights of both pacing features
    pacing: Tensor | None

    def compute_range_bias(self, starts: Tensor, widths: Tensor, rows: RowSelection | None = None) -> Tensor:
        """Return the (rows, n) bias of the ranges of codes with (rows or 1, n) `starts` and `widths`."""

        def select_rows(values: Tensor) -> Tensor:
            return values if rows is None or len(values) == 1 else rows.gather_selected(values)

        terms = []
        if self.pacing is not None:
            zero_code, scale, linear_weight, log_weight = select_rows(self.pacing).chunk(4, -1)
            centers = starts.float() + (widths - 1) / 2
            distances = ((centers - zero_code.detach()) * scale.detach()).clamp_(min=0)
            log_term = log_weight * (distances + 1).log_()
            terms.append(log_term.addcmul(linear_weight, distances.clamp(max=_MAX_LINEAR_DISTANCE)))
        if self.grid is not None and self.parts:
            codes = torch.stack([starts, starts + (widths - 1)])
            if self.max_codes is not None:
                codes = codes.clamp(max=select_rows(self.max_codes))
            part_positions = compute_cycle_positions(self.grid, select_rows(self.origins), codes, self.parts)
            for weights, positions in zip(self.calendar_weights, part_positions, strict=True):
                terms.append(compute_mean_weights(select_rows(weights), *positions).log())
        return sum(terms[1:], terms[0])

    def wrap_token_callback(self, select_token: TokenCallback) -> TokenCallback:
        """Return a callback that adds the bias to the logits of each digit pair."""

        def select_biased_token(logits: Tensor, digit_pair: DigitPair | None) -> Tensor:
            if digit_pair is not None:
                units = digit_pair.unit[:, None]
                values = torch.arange(logits.shape[1], device=logits.device)
                starts = digit_pair.start[:, None] + values * units
                logits = logits + self.compute_range_bias(starts, units, digit_pair.rows)
            return select_token(logits, digit_pair)

        return select_biased_token


class TimeBiasHead(nn.Module):
    """Predicts the `CodeBias` of one field of a date or time column."""

    def __init__(self, time_field: TimeField, mean_delta: float, width: int) -> None:
        super().__init__()
        self.time_field = time_field
        self.mean_delta = mean_delta  # between consecutive rows, in cells
        self.output_sizes = [_CYCLE_LENGTHS[part] for part in time_field.calendar_parts]
        self.output_sizes.append(0 if time_field.time_range is None else _PACING_FEATURE_COUNT)
        self.projection = make_small_init_linear(width, sum(self.output_sizes))

    def forward(
        self, hidden: Tensor, codes: Tensor, history: HistoryFeatures, rows: RowSelection
    ) -> CodeBias:
        """Return the bias of `rows` from their (rows, width) `hidden` and (fields, batch * rows) `codes`."""
        time_field = self.time_field
        *calendar_logits, pacing_weights = self.projection(hidden).split(self.output_sizes, -1)
        calendar_weights = [
            (_LOGIT_SCALE * logits).softmax(-1) * logits.shape[1] for logits in calendar_logits
        ]
        if time_field.base_field is None:
            bases = codes.new_zeros(1, 1)
        else:
            bases = rows.gather_selected(codes[time_field.base_field])[:, None]
        origins = apply_integer_function(time_field.to_indices, bases)
        max_codes = None
        if time_field.month_field is not None:
            month_deltas = rows.gather_selected(codes[time_field.month_field])[:, None]
            origins, month_ends = apply_integer_function(
                time_field.compute_month_range, bases.expand_as(month_deltas), month_deltas
            )
            max_codes = month_ends - origins
        pacing = None
        if time_field.time_range is not None:
            earliest_times = bases.clamp(min=time_field.time_range[0])
            earliest_indices = apply_integer_function(time_field.to_indices, earliest_times)
            zero_codes = (earliest_indices - origins).float().expand(len(hidden), 1)
            scales = time_field.cells_per_code * self._compute_row_rates(earliest_times, history, rows)
            pacing = torch.cat([zero_codes, scales, -pacing_weights], -1)
        return CodeBias(
            time_field.grid, time_field.calendar_parts, origins, max_codes, calendar_weights, pacing
        )

    def _compute_row_rates(self, times: Tensor, history: HistoryFeatures, rows: RowSelection) -> Tensor:
        """Return the (rows, 1) rows per cell from `times` to the cutoff or, without a cutoff, before them."""
        time_field = self.time_field
        assert time_field.time_range is not None
        row_counts = times.new_zeros(rows.selected_count, 1)
        if history.remaining_row_counts is not None:
            row_counts = rows.gather_selected(history.remaining_row_counts)[:, None]
        remaining_rates = row_counts / (time_field.time_range[1] + 1 - times).clamp(min=1)
        if not time_field.follows_previous_row:
            return remaining_rates

        earlier_times = history.row_history.codes[time_field.base_field]  # (batch, window)
        has_time = is_finite(earlier_times)
        first_times = torch.where(has_time, earlier_times, MAX_ABS_CELL).amin(1)
        elapsed_times = (times - rows.gather_by_series(first_times)[:, None]).clamp(min=0)
        delta_counts = (has_time.float() @ (history.lags > 0).float().T).flatten()
        past_rates = (rows.gather_selected(delta_counts)[:, None] + 1) / (elapsed_times + self.mean_delta)
        return torch.where(row_counts > 0, remaining_rates, past_rates)


def make_time_bias_head(spec: ModelSpec, field_index: int, width: int) -> TimeBiasHead | None:
    time_field = find_time_field(spec.program, field_index)
    if time_field is None or not spec.fields[field_index].vocabulary.is_ordered:
        return None
    delta_vocabulary = spec.time_delta_vocabulary
    mean_delta = 1 if delta_vocabulary is None else max(compute_mean_code(delta_vocabulary), 1)
    return TimeBiasHead(time_field, mean_delta, width)
