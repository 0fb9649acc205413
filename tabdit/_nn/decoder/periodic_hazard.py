"""A discrete-time hazard model for recurring events, such as every 14 days or on the 5th of each month.

A time step is a day, or one unit of a time column that is not a date. Each earlier row adds to the hazard
logits of future steps. A high hazard makes the next row more likely on that step, and less likely after it.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.integer_arithmetic import apply_integer_function
from tabdit._program.cells import MAX_ABS_CELL, is_finite
from tabdit._program.expressions import Cell
from tabdit._program.field_encodings import DeltaEncoding, PeriodOffsetEncoding
from tabdit._program.model_spec import ModelSpec
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, convert_days_to_months, convert_months_to_days

_HORIZON_STEPS = 64
_LOOKBACK_STEPS = 96
# The horizon ends before the start of the month this far ahead.
_HORIZON_MONTHS = 3
# Each row has a weight per component: learned kernels over lags in steps, and lags of whole months.
_LAG_KERNEL_COUNT = 2
_MONTH_LAG_COUNT = 2
HAZARD_COMPONENT_COUNT = _LAG_KERNEL_COUNT + _MONTH_LAG_COUNT
# Raises the effective learning rate of the few hazard weights.
_LOGIT_SCALE = 4
_SAME_STEP_SCALE = 4
_MIN_CUMULATIVE_HAZARD = 1e-4
_MIN_SERIES_LENGTH = 8
_MAX_MODAL_DELTA_FRACTION = 0.6

TimeEncoding = DeltaEncoding | PeriodOffsetEncoding


def find_irregular_encoding(spec: ModelSpec) -> TimeEncoding | None:
    """Return the time column's encoding if series are long and irregular enough for a periodic hazard."""
    delta_vocabulary = spec.time_delta_vocabulary
    time_column = spec.program.time_column
    if delta_vocabulary is None or time_column is None or spec.date_field is None:
        return None
    if spec.length_classes.max_lengths[-1] < _MIN_SERIES_LENGTH:
        return None
    time_step = next(step for step in spec.program.steps if step.column == time_column)
    encoding = time_step.encodings[0]
    if not isinstance(encoding, TimeEncoding) or encoding.base != Cell(time_column, "latest"):
        return None
    total_count = sum(delta_vocabulary.token_counts)
    delta_counts = zip(delta_vocabulary.exact_values, delta_vocabulary.token_counts, strict=False)
    modal_fraction = max((count / total_count for delta, count in delta_counts if delta != 0), default=0)
    return encoding if modal_fraction <= _MAX_MODAL_DELTA_FRACTION else None


class PeriodicHazard(nn.Module):
    def __init__(self, time_encoding: TimeEncoding) -> None:
        super().__init__()
        self.time_encoding = time_encoding
        self.time_grid = None
        self.is_monthly = False
        self.fields = [time_encoding.field]
        if isinstance(time_encoding, PeriodOffsetEncoding):
            self.time_grid = time_encoding.time_grid
            self.is_monthly = time_encoding.period == "month"
            if self.is_monthly:
                self.fields.append(time_encoding.offset_field)
        # One weight per lag in time steps. Longer lags share the last one.
        self.lag_kernels = nn.Parameter(torch.zeros(_LAG_KERNEL_COUNT, _LOOKBACK_STEPS + _HORIZON_STEPS))
        self.month_lag_weights = nn.Parameter(torch.zeros(_MONTH_LAG_COUNT))
        # The log-odds of another row on the preceding row's step, per row that is already there. Weights that
        # depend on the rows' cells can change sign, and alone would allow positive feedback in a run.
        self.same_step_weight = nn.Parameter(torch.zeros(()))

    def compute_time_steps(self, times: Tensor) -> Tensor:
        """Return (..., 1 + month lags) time steps: that of each cell of `times`, and those months later.

        A missing time gives -MAX_ABS_CELL. Times that are not dates have no month lags.
        """
        if self.time_grid is None:
            return torch.where(is_finite(times), times, -MAX_ABS_CELL)[..., None]
        days = (self.time_grid.to_instants(times) // MICROSECONDS_PER_DAY)[..., None]
        months = apply_integer_function(convert_days_to_months, days)
        month_starts = _compute_month_starts(months, _MONTH_LAG_COUNT + 2)
        month_ends = month_starts[..., 1:] - 1
        same_days = torch.minimum(month_starts[..., :-1] + days - month_starts[..., :1], month_ends)
        # The last day of a month recurs on the last day, whatever its number.
        recurrences = torch.where(days == month_ends[..., :1], month_ends, same_days)
        return torch.where(is_finite(times)[..., None], recurrences, -MAX_ABS_CELL)


@dataclass
class EventHistory:
    """The time steps of the rows in the history of each current row."""

    periodic_hazard: PeriodicHazard
    time_steps: Tensor  # (batch, window, 1 + month lags)
    component_weights: Tensor  # (batch, window, HAZARD_COMPONENT_COUNT)
    is_earlier: Tensor  # (rows, window)
    previous_time_steps: Tensor  # (batch, rows), of the preceding row
    current_time_steps: Tensor | None = None  # (batch, rows), once the row's time has been sampled

    @cached_property
    def hazard_logits(self) -> Tensor:
        """(batch * rows, horizon) contributions of the history to the log-odds of a row on each step."""
        hazard = self.periodic_hazard
        device = self.time_steps.device
        # (batch, rows, components, window)
        weights = (1 + self.component_weights.mT[:, None]) * self.is_earlier[:, None]
        # (batch, rows, 1 + month lags, window), in steps after the preceding row
        offsets = self.time_steps.mT[:, None] - self.previous_time_steps[..., None, None]

        # Sum the weights by age, and correlate them with the kernels. The last bucket takes older rows.
        ages = (-offsets[:, :, :1]).clamp(0, _LOOKBACK_STEPS).expand(-1, -1, _LAG_KERNEL_COUNT, -1)
        weights_by_age = _sum_by_index(weights[:, :, :_LAG_KERNEL_COUNT], ages, _LOOKBACK_STEPS + 1)
        future_steps = torch.arange(_HORIZON_STEPS, device=device)
        lags = torch.arange(_LOOKBACK_STEPS, device=device)[:, None] + future_steps
        logits = weights_by_age[..., :-1].flatten(2) @ hazard.lag_kernels[:, lags].flatten(0, 1)
        same_step_counts = ((offsets[:, :, 0] == 0) & self.is_earlier).sum(-1, keepdim=True)
        logits = logits + F.pad(
            _SAME_STEP_SCALE * hazard.same_step_weight * same_step_counts, (0, _HORIZON_STEPS - 1)
        )

        if hazard.time_grid is not None:
            # The first and last buckets take the recurrences outside the horizon.
            buckets = (offsets[:, :, 1:].clamp(-1, _HORIZON_STEPS) + 1).flatten(2)
            month_weights = (weights[:, :, _LAG_KERNEL_COUNT:] * hazard.month_lag_weights[:, None]).flatten(2)
            logits = logits + _sum_by_index(month_weights, buckets, _HORIZON_STEPS + 2)[..., 1:-1]
        return _LOGIT_SCALE * logits.flatten(0, 1)

    @cached_property
    def phase_scores(self) -> Tensor:
        """(batch * rows, window) kernel values at the lag from each earlier row to the current row."""
        assert self.current_time_steps is not None
        kernel = self.periodic_hazard.lag_kernels.sum(0)
        lags = self.current_time_steps[..., None] - self.time_steps[:, None, :, 0]
        lags = lags.clamp(0, len(kernel) - 1).flatten(0, 1)
        return _LOGIT_SCALE * kernel.expand(len(lags), -1).gather(1, lags)

    def compute_token_step_ranges(
        self, field: int, token_starts: Tensor, token_ends: Tensor, month_deltas: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Convert the (tokens,) half-open code ranges of a time field to steps after the preceding row.

        The results broadcast to (batch * rows, tokens). The day of the month needs the (batch * rows,)
        `month_deltas` that were sampled before it.
        """
        if not self.periodic_hazard.is_monthly:
            return token_starts[None], token_ends[None]
        previous_days = self.previous_time_steps.flatten()[:, None]
        previous_months = apply_integer_function(convert_days_to_months, previous_days)
        if field == self.periodic_hazard.time_encoding.field:
            month_starts = _compute_month_starts(previous_months, _HORIZON_MONTHS + 1) - previous_days
            start_steps = month_starts[:, token_starts.clamp(0, _HORIZON_MONTHS)]
            end_steps = month_starts[:, token_ends.clamp(0, _HORIZON_MONTHS)]
        else:
            month_starts = _compute_month_starts(previous_months + month_deltas[:, None], 2) - previous_days
            month_start, next_month_start = month_starts.chunk(2, -1)
            start_steps = torch.minimum(month_start + token_starts, next_month_start - 1)
            end_steps = torch.minimum(month_start + token_ends, next_month_start)
        return start_steps, end_steps


def _compute_month_starts(first_months: Tensor, month_count: int) -> Tensor:
    """Return the (..., month_count) first days of consecutive months from (..., 1) `first_months`."""
    months = first_months + torch.arange(month_count, device=first_months.device)
    return apply_integer_function(convert_months_to_days, months)


def _sum_by_index(weights: Tensor, indices: Tensor, bucket_count: int) -> Tensor:
    return weights.new_zeros(*indices.shape[:-1], bucket_count).scatter_add_(-1, indices, weights)


def compute_hazard_logit_bias(
    hazard_logits: Tensor, base_log_odds: Tensor, start_steps: Tensor, end_steps: Tensor
) -> Tensor:
    """Return the (rows, tokens) log-likelihood ratio of the next row falling in each range of steps.

    The ratio compares log-odds per step of `base_log_odds` (rows, 1) plus `hazard_logits` (rows, horizon)
    with `base_log_odds` alone.
    """
    start_steps = start_steps.clamp(0, _HORIZON_STEPS - 1).expand(len(hazard_logits), -1)
    end_steps = torch.maximum(end_steps.clamp(max=_HORIZON_STEPS), start_steps + 1)
    # softplus(log_odds) is the negative log-probability of no row on a step.
    cumulative_hazard = F.pad(F.softplus(base_log_odds + hazard_logits).cumsum(-1), (1, 0))
    base_hazard = F.softplus(base_log_odds)
    hazard_before = cumulative_hazard.gather(1, start_steps)
    hazard_within = cumulative_hazard.gather(1, end_steps) - hazard_before
    base_hazard_within = base_hazard * (end_steps - start_steps)

    log_survival_ratio = base_hazard * start_steps - hazard_before
    # Both terms are negated probabilities of a row within the range.
    event_term = torch.expm1(-hazard_within - _MIN_CUMULATIVE_HAZARD)
    base_event_term = torch.expm1(-base_hazard_within - _MIN_CUMULATIVE_HAZARD)
    return log_survival_ratio + (event_term / base_event_term).log()
