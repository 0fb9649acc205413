"""Calendar arithmetic on integers. An instant is a count of microseconds since 1970-01-01."""

from functools import cache
from typing import Literal

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import (
    Array,
    get_namespace,
    get_table_like,
    search_sorted,
)

MICROSECONDS_PER_HOUR = 3_600_000_000
MICROSECONDS_PER_DAY = 24 * MICROSECONDS_PER_HOUR
MONTHS_PER_YEAR = 12
EPOCH_YEAR = 1970
POSITIONS_PER_MONTH = 32

CalendarPart = Literal["year", "month", "day", "weekday", "hour"]

_NANOSECONDS_PER_MICROSECOND = 1000
_DAYS_PER_WEEK = 7
_BUSINESS_DAYS_PER_WEEK = 5
_EPOCH_WEEKDAY = 3  # Thursday, where Monday is 0

# The conversions count years from March. The leap day is then the last day and shifts no other month, and
# the month lengths repeat every five months.
_MARCH_INDEX = 2
_DAYS_IN_5_MONTHS = 153
_DAYS_IN_4_YEARS = 1461
_DAYS_IN_400_YEARS = 146_097
_DAYS_FROM_YEAR_0_TO_EPOCH = 719_468


def convert_days_to_months(days: Array) -> Array:
    """Convert days since 1970-01-01 to months since January 1970."""
    days_since_year_0 = days + _DAYS_FROM_YEAR_0_TO_EPOCH
    century = (4 * days_since_year_0 + 3) // _DAYS_IN_400_YEARS
    day_of_century = days_since_year_0 - century * _DAYS_IN_400_YEARS // 4
    year_of_century = (4 * day_of_century + 3) // _DAYS_IN_4_YEARS
    day_of_year = day_of_century - year_of_century * _DAYS_IN_4_YEARS // 4
    month_of_year = (5 * day_of_year + 2) // _DAYS_IN_5_MONTHS
    year = 100 * century + year_of_century
    return (year - EPOCH_YEAR) * MONTHS_PER_YEAR + month_of_year + _MARCH_INDEX


def convert_months_to_days(months: Array) -> Array:
    """Convert months since January 1970 to their first days, counted from 1970-01-01."""
    months_since_march = months - _MARCH_INDEX
    year = months_since_march // MONTHS_PER_YEAR + EPOCH_YEAR
    month_of_year = months_since_march % MONTHS_PER_YEAR
    leap_days = year // 4 - year // 100 + year // 400
    day_of_year = (_DAYS_IN_5_MONTHS * month_of_year + 2) // 5
    return 365 * year + leap_days + day_of_year - _DAYS_FROM_YEAR_0_TO_EPOCH


def _convert_business_days_to_days(business_days: Array) -> Array:
    since_monday = business_days + _EPOCH_WEEKDAY
    weeks = since_monday // _BUSINESS_DAYS_PER_WEEK
    weekdays = since_monday % _BUSINESS_DAYS_PER_WEEK
    return weeks * _DAYS_PER_WEEK + weekdays - _EPOCH_WEEKDAY


def _convert_days_to_business_days(days: Array) -> Array:
    """Convert days to business days, rounding a weekend down to its Friday."""
    since_monday = days + _EPOCH_WEEKDAY
    weeks = since_monday // _DAYS_PER_WEEK
    weekdays = (since_monday % _DAYS_PER_WEEK).clip(max=_BUSINESS_DAYS_PER_WEEK - 1)
    return weeks * _BUSINESS_DAYS_PER_WEEK + weekdays - _EPOCH_WEEKDAY


class ClockChanges(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True):
    """A time zone's daylight saving, as shifts from the fixed offset of a grid. All are in microseconds."""

    instants: tuple[int, ...]  # (changes,) ascending, at the fixed offset
    shifts: tuple[int, ...]  # (changes + 1,) before the first change, and after each

    def apply_shifts(self, instants: Array) -> Array:
        """Convert instants at the fixed offset to local time."""
        period_ends, shifts = (get_table_like(table, instants) for table in _to_arrays(self))
        return instants + shifts[search_sorted(period_ends[:-1], instants, "right")]

    def remove_shifts(self, local_instants: Array) -> Array:
        """Return the last instants at the fixed offset whose local times are at most `local_instants`."""
        period_ends, shifts = (get_table_like(table, local_instants) for table in _to_arrays(self))
        period_indices = search_sorted(period_ends[:-1] + shifts[1:], local_instants, "right")
        last_instants = period_ends[period_indices] - 1
        return get_namespace(local_instants).minimum(local_instants - shifts[period_indices], last_instants)


@cache
def _to_arrays(clock_changes: ClockChanges) -> tuple[np.ndarray, np.ndarray]:
    """Return the end and the shift of each period. The last period has no end."""
    period_ends = np.array([*clock_changes.instants, np.iinfo(np.int64).max], np.int64)
    return period_ends, np.array(clock_changes.shifts, np.int64)


class TimeGrid(Struct, frozen=True, forbid_unknown_fields=True):
    """The grid of a time column: index n is `origin + n * step` units after 1970-01-01.

    Business day 0 is Thursday 1970-01-01. On a grid of months, a `day_of_month` beyond a month's length
    means its last day. `offset_microseconds` is added to every instant: the time of day on grids of business
    days and months, or a time zone's offset where the indices count UTC. With `clock_changes`, instants
    follow the zone's daylight saving time. A "month_day" unit is the calendar position `32 * month + day`,
    whose differences count whole months; positions that are no date map to the next date.
    """

    unit: Literal["ns", "us", "business_day", "month", "month_day"]
    step: int = 1
    origin: int = 0
    day_of_month: int = 1
    offset_microseconds: int = 0
    clock_changes: ClockChanges | None = None

    @property
    def step_microseconds(self) -> int:
        """The microseconds from index 0 to index 1."""
        first, second = self.to_instants(np.array([0, 1]))
        return int(second - first)

    def to_instants(self, indices: Array) -> Array:
        """Convert grid indices to instants in local time."""
        units = self.origin + indices * self.step
        if self.unit == "business_day":
            microseconds = _convert_business_days_to_days(units) * MICROSECONDS_PER_DAY
        elif self.unit == "month":
            last_days = convert_months_to_days(units + 1) - 1
            days = (convert_months_to_days(units) + self.day_of_month - 1).clip(max=last_days)
            microseconds = days * MICROSECONDS_PER_DAY
        elif self.unit == "month_day":
            months = units // POSITIONS_PER_MONTH
            days = convert_months_to_days(months) + (units % POSITIONS_PER_MONTH - 1).clip(min=0)
            microseconds = days.clip(max=convert_months_to_days(months + 1)) * MICROSECONDS_PER_DAY
        elif self.unit == "ns":
            microseconds = units // _NANOSECONDS_PER_MICROSECOND
        else:
            microseconds = units
        instants = microseconds + self.offset_microseconds
        return self.clock_changes.apply_shifts(instants) if self.clock_changes else instants

    def round_down_to_index(self, instants: Array) -> Array:
        """Return the last grid index at or before each instant."""
        fixed_instants = self.clock_changes.remove_shifts(instants) if self.clock_changes else instants
        microseconds = fixed_instants - self.offset_microseconds
        if self.unit == "business_day":
            units = _convert_days_to_business_days(microseconds // MICROSECONDS_PER_DAY)
        elif self.unit == "month":
            units = convert_days_to_months(microseconds // MICROSECONDS_PER_DAY)
        elif self.unit == "month_day":
            days = microseconds // MICROSECONDS_PER_DAY
            months = convert_days_to_months(days)
            units = months * POSITIONS_PER_MONTH + days - convert_months_to_days(months) + 1
        elif self.unit == "ns":
            units = (microseconds + 1) * _NANOSECONDS_PER_MICROSECOND - 1
        else:
            units = microseconds
        indices = (units - self.origin) // self.step
        if self.unit == "month":
            return get_namespace(indices).where(self.to_instants(indices) > instants, indices - 1, indices)
        return indices

    def round_up_to_index(self, instants: Array) -> Array:
        """Return the first grid index at or after each instant."""
        return self.round_down_to_index(instants - 1) + 1

    def get_calendar_part(self, indices: Array, part: CalendarPart) -> Array:
        """Return `part` of each grid index, numbered as in pandas: Monday is 0, and January is 1."""
        instants = self.to_instants(indices)
        if part == "hour":
            return instants // MICROSECONDS_PER_HOUR % 24
        days = instants // MICROSECONDS_PER_DAY
        if part == "weekday":
            return (days + _EPOCH_WEEKDAY) % _DAYS_PER_WEEK
        months = convert_days_to_months(days)
        if part == "day":
            return days - convert_months_to_days(months) + 1
        if part == "month":
            return months % MONTHS_PER_YEAR + 1
        return months // MONTHS_PER_YEAR + EPOCH_YEAR
