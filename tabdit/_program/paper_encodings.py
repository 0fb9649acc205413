"""The paper's field encodings: a number as a magnitude and digits, and a date as year, month and day."""

from itertools import count

from msgspec import Struct

from tabdit._program.arrays import Array, get_namespace, get_table_like, to_integers
from tabdit._program.cells import POWERS_OF_TEN, compute_magnitude, is_finite
from tabdit._program.expressions import Expression
from tabdit._program.queries import FieldCallback, FieldQuery, clip_bounds
from tabdit._program.time_grid import (
    EPOCH_YEAR,
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    MONTHS_PER_YEAR,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

LEADING_DIGIT_COUNT = 4
YEAR_PART = 0
MONTH_PART = 1
_DAY_PART = 2
# The durations of the parts from the day on: a day, an hour, a minute and a second.
PART_MICROSECONDS = (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    MICROSECONDS_PER_HOUR // 60,
    MICROSECONDS_PER_HOUR // 3600,
)
# The code of each part at instant 0.
_EPOCH_PART_CODES = (EPOCH_YEAR, 1, 1, 0, 0, 0)


def make_observed_query(field: int, cells: Array) -> FieldQuery:
    """Return the query that makes an encoding produce the field codes of the (rows,) `cells`."""
    has_value = is_finite(cells)
    return FieldQuery(field, cells, cells, is_active=has_value, is_observed=has_value, observed_codes=cells)


class DigitEncoding(Struct, frozen=True, tag="digits", forbid_unknown_fields=True):
    """A cell's difference from a base as a sign, if it can be negative, a magnitude and leading digits."""

    base: Expression
    field: int  # the first of consecutive fields
    delta_bounds: tuple[int, int]  # the privacy bounds of the difference

    @property
    def is_signed(self) -> bool:
        return self.delta_bounds[0] < 0

    def resolve_cells(self, base: Array, query: FieldQuery, callback: FieldCallback) -> Array:
        xp = get_namespace(base)
        fields = count(self.field)

        def query_next_field(low: Array, high: Array, observed_codes: Array) -> Array:
            # The UNKNOWN of inactive rows becomes 0, which is safe as an index and in arithmetic.
            return callback(query.make_subquery(next(fields), low, high, observed_codes)).clip(min=0)

        low, high = clip_bounds(query.low - base, query.high - base, self.delta_bounds)
        observed_deltas = (query.observed_codes - base).clip(*self.delta_bounds)
        is_negative = high < 0
        if self.is_signed:
            signs = query_next_field(
                low=to_integers(is_negative),
                high=to_integers(low < 0),
                observed_codes=to_integers(observed_deltas < 0),
            )
            is_negative = signs == 1

        abs_low = xp.where(is_negative, (-high).clip(min=1), low.clip(min=0))
        abs_high = xp.where(is_negative, -low, high)
        abs_observed = abs(observed_deltas)
        magnitudes = query_next_field(
            compute_magnitude(abs_low), compute_magnitude(abs_high), compute_magnitude(abs_observed)
        )
        abs_deltas = xp.zeros_like(base)
        for position in range(LEADING_DIGIT_COUNT):
            # A number with fewer digits is padded with zeros.
            has_digit = magnitudes >= position
            digit_weights = get_table_like(POWERS_OF_TEN, base)[(magnitudes - position).clip(min=0)]
            min_digits = ((abs_low - abs_deltas) // digit_weights).clip(0, 9)
            max_digits = ((abs_high - abs_deltas) // digit_weights).clip(0, 9)
            if position == 0:
                # Only a single-digit number may start with 0.
                min_digits = xp.maximum(min_digits, to_integers(magnitudes > 0))
            observed_digits = abs_observed // digit_weights % 10
            digits = query_next_field(
                min_digits * has_digit, max_digits * has_digit, observed_digits * has_digit
            )
            abs_deltas = abs_deltas + digit_weights * digits
        abs_deltas = xp.maximum(abs_deltas, abs_low)
        return base + xp.where(is_negative, -abs_deltas, abs_deltas)


class CalendarEncoding(Struct, frozen=True, tag="calendar_parts", forbid_unknown_fields=True):
    """A time as the first `part_count` of its year, month, day, hour, minute and second."""

    base: Expression  # unused: the time is absolute
    field: int  # the first of consecutive fields
    time_grid: TimeGrid
    part_count: int

    def resolve_cells(self, base: Array, query: FieldQuery, callback: FieldCallback) -> Array:
        xp = get_namespace(base)
        low = self.time_grid.to_instants(query.low)
        high = self.time_grid.to_instants(query.high)
        observed_instants = self.time_grid.to_instants(query.observed_codes)
        period_starts = xp.zeros_like(base)
        for part in range(self.part_count):
            # A part's code counts from the start of the enclosing period, which the previous part selected.
            origins = _compute_period_indices(period_starts, part) - _EPOCH_PART_CODES[part]
            part_query = query.make_subquery(
                self.field + part,
                low=_compute_period_indices(low, part) - origins,
                high=_compute_period_indices(high, part) - origins,
                observed_codes=_compute_period_indices(observed_instants, part) - origins,
            )
            periods = origins + callback(part_query)
            period_starts = _compute_period_starts(periods, part)
            low = xp.maximum(low, period_starts)
            high = xp.minimum(high, _compute_period_starts(periods + 1, part) - 1)
        return self.time_grid.round_up_to_index(low)


def _compute_period_indices(instants: Array, part: int) -> Array:
    """Convert microseconds since 1970 to complete years, months, days and so on, according to `part`."""
    if part >= _DAY_PART:
        return instants // PART_MICROSECONDS[part - _DAY_PART]
    months = convert_days_to_months(instants // MICROSECONDS_PER_DAY)
    return months if part == MONTH_PART else months // MONTHS_PER_YEAR


def _compute_period_starts(periods: Array, part: int) -> Array:
    if part >= _DAY_PART:
        return periods * PART_MICROSECONDS[part - _DAY_PART]
    months = periods * MONTHS_PER_YEAR if part == YEAR_PART else periods
    return convert_months_to_days(months) * MICROSECONDS_PER_DAY
