"""Encodings of a cell as one or more fields, relative to a base.

`resolve_cells(base, query, callback)` takes a query in cell units, passes a query for each of its fields to
`callback`, and returns the cells that the resulting codes represent. All arrays are (rows,).
"""

from typing import Literal

from msgspec import Struct

from tabdit._program.arrays import Array, get_namespace
from tabdit._program.expressions import Constant, Expression
from tabdit._program.paper_encodings import CalendarEncoding, DigitEncoding, make_observed_query
from tabdit._program.queries import FieldCallback, FieldQuery
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    CalendarPart,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

# The last days of all months share one offset code, so that the copy mechanism can repeat it.
_MONTH_END_CODE = 30


class TimeBias(Struct, frozen=True, forbid_unknown_fields=True):
    """The properties of the resulting time by which the decoder weights an encoding's codes."""

    time_grid: TimeGrid | None  # None for a time that is not a date
    calendar_parts: tuple[CalendarPart, ...]
    is_paced: bool  # whether the time that is left until the column's upper privacy bound counts
    base_field: int | None = None  # a derived field that passes the base to the decoder, unless that is 0


def _report_base(time_bias: TimeBias | None, base: Array, callback: FieldCallback) -> None:
    if time_bias is not None and time_bias.base_field is not None:
        callback(make_observed_query(time_bias.base_field, base))


class DeltaEncoding(Struct, frozen=True, tag="delta", forbid_unknown_fields=True):
    """A cell as its difference from a base."""

    base: Expression
    field: int
    time_bias: TimeBias | None = None

    def resolve_cells(self, base: Array, query: FieldQuery, callback: FieldCallback) -> Array:
        _report_base(self.time_bias, base, callback)
        delta_query = query.make_subquery(
            self.field, query.low - base, query.high - base, query.observed_codes - base
        )
        delta_query.logit_bias = query.logit_bias
        delta_query.filters = query.filters
        if query.filters and self.base != Constant(0):
            delta_query.filters = tuple(cell_filter.shift_cells(base) for cell_filter in query.filters)
        return base + callback(delta_query)


class PeriodOffsetEncoding(Struct, frozen=True, tag="period_offset", forbid_unknown_fields=True):
    """A time as a number of months or days after a base, and an offset within that period."""

    base: Expression
    field: int
    time_grid: TimeGrid
    period: Literal["month", "day"]
    offset_field: int
    # If set, a time in the base's own period is a delta from the base instead of an offset.
    delta_field: int | None = None
    time_bias: TimeBias | None = None

    def resolve_cells(self, base: Array, query: FieldQuery, callback: FieldCallback) -> Array:
        _report_base(self.time_bias, base, callback)
        xp = get_namespace(base)
        base_periods = self._compute_period_indices(base)
        period_query = query.make_subquery(
            self.field,
            low=self._compute_period_indices(query.low) - base_periods,
            high=self._compute_period_indices(query.high) - base_periods,
            observed_codes=self._compute_period_indices(query.observed_codes) - base_periods,
        )
        period_deltas = callback(period_query)
        period_first = self._compute_period_starts(base_periods + period_deltas)
        period_last = self._compute_period_starts(base_periods + period_deltas + 1) - 1
        low = xp.maximum(query.low, period_first)
        high = xp.minimum(query.high, period_last)

        offset_query = query.make_subquery(
            self.offset_field, low - period_first, high - period_first, query.observed_codes - period_first
        )
        if self.period == "month":
            _merge_month_ends(offset_query, period_last - period_first)
        if self.delta_field is not None:
            offset_query.is_active = query.is_active & (period_deltas != 0)
        offset_cells = xp.minimum(period_first + callback(offset_query), period_last)
        if self.delta_field is None:
            return offset_cells

        delta_query = query.make_subquery(
            self.delta_field, low - base, high - base, query.observed_codes - base
        )
        delta_query.is_active = query.is_active & (period_deltas == 0)
        delta_cells = base + callback(delta_query)
        return xp.where(offset_query.is_active, offset_cells, delta_cells)

    def _compute_period_indices(self, grid_indices: Array) -> Array:
        days = self.time_grid.to_instants(grid_indices) // MICROSECONDS_PER_DAY
        return convert_days_to_months(days) if self.period == "month" else days

    def _compute_period_starts(self, periods: Array) -> Array:
        days = convert_months_to_days(periods) if self.period == "month" else periods
        return self.time_grid.round_up_to_index(days * MICROSECONDS_PER_DAY)


def _merge_month_ends(query: FieldQuery, last_offsets: Array) -> None:
    """Replace each month's last offset by the shared code in `query`, in place."""
    xp = get_namespace(last_offsets)
    query.high = xp.where(query.high == last_offsets, _MONTH_END_CODE, query.high)
    query.observed_codes = xp.where(
        query.observed_codes == last_offsets, _MONTH_END_CODE, query.observed_codes
    )
    query.min_merged_code = last_offsets


FieldEncoding = DeltaEncoding | PeriodOffsetEncoding | DigitEncoding | CalendarEncoding
