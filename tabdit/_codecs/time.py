"""Dates, times and periods."""

import datetime as dt
import re
from typing import Literal

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.base import Codec
from tabdit._codecs.grid import LinearGrid, estimate_effective_count
from tabdit._codecs.instants import Instants, to_instants
from tabdit._codecs.time_grids import (
    RollDirection,
    describe_time_grid,
    estimate_step_microseconds,
    fit_business_month_grid,
    fit_nanosecond_grid,
    fit_time_grid,
    shift_to_business_day,
)
from tabdit._codecs.time_zones import find_clock_changes, get_utc_offsets, to_utc
from tabdit._data.column_profile import ColumnProfile
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_value
from tabdit._program.cells import MAX_ABS_CELL, NEGATIVE_INFINITY, POSITIVE_INFINITY, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid

TIME_TYPES = ("datetime64", "datetime", "date", "period")


def _to_epoch_days(*dates: str) -> list[int]:
    return np.array(dates, "datetime64[D]").astype(np.int64).tolist()


# Dates that databases use for an unbounded start or end.
_MIN_SENTINEL_DAYS = _to_epoch_days(
    "0001-01-01", "1000-01-01", "1677-09-21", "1677-09-22", "1753-01-01", "1900-01-01"
)
_MAX_SENTINEL_DAYS = _to_epoch_days(
    "2099-12-31", "2262-04-11", "2999-12-31", "4712-12-31", "9999-01-01", "9999-12-31"
)
_MIN_SENTINEL_DISTANCE = 30 * 365 * MICROSECONDS_PER_DAY
_YEARS_1_TO_9999 = (
    _MIN_SENTINEL_DAYS[0] * MICROSECONDS_PER_DAY,
    (_MAX_SENTINEL_DAYS[-1] + 1) * MICROSECONDS_PER_DAY - 1,
)
_NANOSECOND_RANGE = (-((2**63 - 1) // 1000), (2**63 - 1) // 1000 - 1)
# Covers any UTC offset and any roll from a weekend.
_RANGE_MARGIN = 3 * MICROSECONDS_PER_DAY
# Local times this far apart stay distinct and ordered across a daylight saving transition.
_MIN_LOCAL_STEP = 2 * MICROSECONDS_PER_HOUR
_AMBIGUOUS_DATE_PATTERN = re.compile(r"\s*\d\d?[./-]\d\d?[./-]")

TimeValueType = Literal["datetime64", "period", "date", "datetime", "timestamp"]


class TimeCodec(Codec, frozen=True, tag="time"):
    """A cell is an index into `time_grid`."""

    time_grid: TimeGrid
    value_type: TimeValueType
    unit: str  # of the datetime64, or the frequency of the periods
    instant_range: tuple[int, int]  # the microseconds since 1970 that the column can hold
    zone: str | None = None
    uses_local_time: bool = True  # whether the grid follows daylight saving time, or is regular in UTC
    # The microseconds and nanoseconds of dates such as 9999-12-31, which are infinite cells.
    min_sentinel: tuple[int, int] | None = None
    max_sentinel: tuple[int, int] | None = None
    roll_direction: RollDirection | None = None  # of grid points that fall on a weekend

    @property
    def _nanosecond_grid(self) -> LinearGrid:
        return LinearGrid(0, self.time_grid.step, self.time_grid.origin)

    @property
    def representable_range(self) -> tuple[int, int]:
        low, high = self.instant_range
        if self.time_grid.unit == "ns":
            first_cell, last_cell = self._nanosecond_grid.encode_numbers(np.array([low, high], object) * 1000)
            return int(first_cell) + 1, int(last_cell) - 1
        margin = _RANGE_MARGIN if self.zone or self.roll_direction else 0
        first_cell = self.time_grid.round_up_to_index(np.array([low + margin]))[0]
        last_cell = self.time_grid.round_down_to_index(np.array([high - margin]))[0]
        return max(int(first_cell), -MAX_ABS_CELL), min(int(last_cell), MAX_ABS_CELL)

    @property
    def metadata(self) -> ColumnMetadata:
        clock_changes = None
        if self.zone and not self.uses_local_time:
            clock_changes = find_clock_changes(self.zone, self.time_grid.offset_microseconds)
        return ColumnMetadata(
            self.name,
            "time",
            time_grid=self.time_grid,
            representable_range=self.representable_range,
            clock_changes=clock_changes,
        )

    @property
    def details(self) -> str:
        parts = [describe_time_grid(self.time_grid)]
        if self.roll_direction:
            parts.append(f"moved {self.roll_direction} from weekends")
        if self.zone:
            parts.append(f"in {self.zone}")
        return ", ".join(parts)

    def _reject_ambiguous_dates(self, values: pd.Series) -> None:
        """Raise for text such as 01/02/2024: the fit saw no text, so the date order is unknown."""
        for value in values:
            if isinstance(value, str) and _AMBIGUOUS_DATE_PATTERN.match(value):
                raise ValueError(
                    f"{self.location} held times in training, but now holds text such as "
                    f"{format_value(value)}, in which the day or the month may come first. Write the year "
                    "first, or convert it with pandas.to_datetime and a format."
                )

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        if distinct_values.dtype.kind in "OU":
            self._reject_ambiguous_dates(distinct_values)
        try:
            if distinct_values.dtype.kind in "iufbm":
                raise TypeError("Numbers and durations are not times.")
            instants = to_instants(distinct_values)
        except (ValueError, TypeError):
            raise ValueError(
                f"{self.location} held times in training, but now holds other values, such as "
                f"{format_value(distinct_values.iloc[0])}. Convert it with pandas.to_datetime."
            ) from None
        return self.encode_instants(instants)

    def _round_to_grid(self, microseconds: np.ndarray) -> np.ndarray:
        """Return the nearest grid indices of `microseconds`, which are in UTC if the column has a zone."""
        grid = self.time_grid
        if not self.uses_local_time:
            microseconds = microseconds + grid.offset_microseconds
        elif self.zone:
            microseconds = microseconds + get_utc_offsets(microseconds, self.zone)
        indices = grid.round_down_to_index(microseconds)
        is_next_closer = (
            microseconds - grid.to_instants(indices) > grid.to_instants(indices + 1) - microseconds
        )
        return indices + is_next_closer

    def encode_instants(self, instants: Instants) -> np.ndarray:
        """Return the nearest cells. Instants without a zone are interpreted in the column's zone."""
        if self.zone is None:
            microseconds = instants.local_microseconds
        elif instants.zone:
            microseconds = instants.microseconds
        else:
            microseconds = to_utc(instants.microseconds, self.zone)
        if self.time_grid.unit == "ns":
            nanoseconds = microseconds.clip(*self.instant_range) * 1000 + instants.nanoseconds
            cells = self._nanosecond_grid.encode_numbers(nanoseconds)
        else:
            cells = self._round_to_grid(microseconds)
        cells = cells.clip(*self.representable_range)
        if self.min_sentinel:
            cells[microseconds <= self.min_sentinel[0]] = NEGATIVE_INFINITY
        if self.max_sentinel:
            cells[microseconds >= self.max_sentinel[0]] = POSITIVE_INFINITY
        return cells

    def decode_instants(self, cells: np.ndarray) -> Instants:
        indices = np.where(is_finite(cells), cells, 0)
        microseconds = self.time_grid.to_instants(indices)
        nanoseconds = np.zeros_like(indices)
        if self.time_grid.unit == "ns":
            nanoseconds = (self.time_grid.origin + indices * self.time_grid.step) % 1000
        if self.roll_direction:
            microseconds = shift_to_business_day(microseconds, self.roll_direction)
        if self.zone and self.uses_local_time:
            microseconds = to_utc(microseconds, self.zone)
        elif self.zone:
            microseconds = microseconds - self.time_grid.offset_microseconds
        for cell, sentinel in (
            (NEGATIVE_INFINITY, self.min_sentinel),
            (POSITIVE_INFINITY, self.max_sentinel),
        ):
            if sentinel:
                microseconds[cells == cell], nanoseconds[cells == cell] = sentinel
        return Instants(microseconds, nanoseconds, self.zone)

    def decode_times(self, cells: np.ndarray) -> pd.Series:
        instants = self.decode_instants(cells)
        values = instants.microseconds.view("datetime64[us]")
        if self.value_type == "date":
            return to_object_series(values.astype("datetime64[D]").tolist())
        if self.unit == "ns":
            values = (instants.microseconds * 1000 + instants.nanoseconds).view("datetime64[ns]")
        times = pd.Series(values)
        if self.value_type == "period":
            return times.dt.to_period(self.unit)
        times = times.dt.as_unit(self.unit)
        if self.zone:
            times = times.dt.tz_localize("UTC").dt.tz_convert(self.zone)
        return to_object_series(times.array.to_pydatetime()) if self.value_type == "datetime" else times

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        return self.dtype.build_series(self.decode_times(distinct_cells), codes)


def _infer_type_and_unit(profile: ColumnProfile, instants: Instants) -> tuple[TimeValueType, str]:
    times = profile.distinct_values
    if profile.inferred_type == "period":
        return "period", pd.PeriodIndex(times).freqstr
    if times.dtype != object:
        return "datetime64", times.dt.unit
    if all(type(time) is dt.date for time in times):
        return "date", "s"
    if all(isinstance(time, pd.Timestamp) for time in times):
        return "timestamp", "ns" if instants.nanoseconds.any() else "us"
    return "datetime", "us"


def _find_sentinel_index(instants: Instants, sentinel_days: list[int], sign: int) -> int | None:
    """Return the index of the earliest (`sign` -1) or latest instant, if it is an isolated sentinel date."""
    microseconds = instants.microseconds
    if not len(microseconds):
        return None
    index = int(np.argmax(sign * microseconds))
    if (np.abs(microseconds - microseconds[index]) < _MIN_SENTINEL_DISTANCE).sum() > 1:
        return None
    is_sentinel = (
        microseconds[index] // MICROSECONDS_PER_DAY in sentinel_days
        or instants.local_microseconds[index] // MICROSECONDS_PER_DAY in sentinel_days
    )
    return index if is_sentinel else None


def _split_sentinels(
    instants: Instants, is_common: np.ndarray, has_finite_sentinels: bool
) -> tuple[Instants, list[tuple[int, int] | None]]:
    """Return the instants that determine the grid, and the minimum and maximum sentinels to store."""
    sentinels: list[tuple[int, int] | None] = []
    is_regular = np.ones(len(is_common), bool)
    for sentinel_days, sign in ((_MIN_SENTINEL_DAYS, -1), (_MAX_SENTINEL_DAYS, 1)):
        index = _find_sentinel_index(instants, sentinel_days, sign)
        sentinel = None
        if index is not None and not (has_finite_sentinels and is_common[index]):
            is_regular[index] = False
            # A rare sentinel is an outlier like any other, and is not stored.
            if is_common[index]:
                sentinel = int(instants.microseconds[index]), int(instants.nanoseconds[index])
        sentinels.append(sentinel)
    regular = Instants(instants.microseconds[is_regular], instants.nanoseconds[is_regular], instants.zone)
    return regular, sentinels


def _fit_zoned_time_grid(instants: Instants, effective_count: float) -> tuple[TimeGrid, bool]:
    """Return the grid, and whether it is regular in local time rather than in UTC."""
    if instants.nanoseconds.any():
        nanoseconds = instants.microseconds * 1000 + instants.nanoseconds
        if grid := fit_nanosecond_grid(nanoseconds, effective_count):
            return grid, instants.zone is None
    local_times = instants.local_microseconds
    local_grid = fit_time_grid(local_times, effective_count)
    if instants.zone is None or not len(local_times):
        return local_grid, True
    utc_grid = fit_time_grid(instants.microseconds, effective_count)
    if estimate_step_microseconds(local_grid) >= max(estimate_step_microseconds(utc_grid), _MIN_LOCAL_STEP):
        return local_grid, True
    if utc_grid.unit != "us":
        return utc_grid, False
    median_offset = int(np.sort(local_times - instants.microseconds)[len(local_times) // 2])
    return replace(utc_grid, offset_microseconds=median_offset), False


def _choose_instant_range(microseconds: np.ndarray, unit: str) -> tuple[int, int]:
    if unit == "ns":
        return _NANOSECOND_RANGE
    low, high = _YEARS_1_TO_9999
    if ((microseconds < low) | (microseconds > high)).any():
        return -MAX_ABS_CELL, MAX_ABS_CELL
    return _YEARS_1_TO_9999


def fit_codec_to_instants(
    profile: ColumnProfile,
    instants: Instants,
    is_common: np.ndarray,
    value_type: TimeValueType,
    unit: str,
    *,
    has_finite_sentinels: bool,
) -> TimeCodec:
    """Fit the codec to (values,) `instants`, of which those in `is_common` may be stored.

    With `has_finite_sentinels`, common dates such as 9999-12-31 are grid points instead of infinite cells.
    """
    instants, (min_sentinel, max_sentinel) = _split_sentinels(instants, is_common, has_finite_sentinels)
    effective_count = estimate_effective_count(profile)
    if value_type == "period":
        # The frequency determines the grid, however few periods the column has.
        periods = pd.Series(pd.period_range("2000-01-03", periods=50, freq=unit))
        grid, uses_local_time = _fit_zoned_time_grid(to_instants(periods), len(periods))
    else:
        grid, uses_local_time = _fit_zoned_time_grid(instants, effective_count)
    roll_direction = None
    if estimate_step_microseconds(grid) >= MICROSECONDS_PER_DAY:
        business_month_fit = fit_business_month_grid(instants.local_microseconds, effective_count)
        if business_month_fit:
            grid, roll_direction = business_month_fit
            uses_local_time = True
    return TimeCodec(
        *profile.codec_base_fields,
        time_grid=grid,
        value_type=value_type,
        unit=unit,
        instant_range=_choose_instant_range(instants.microseconds, unit),
        zone=instants.zone,
        uses_local_time=uses_local_time,
        min_sentinel=min_sentinel,
        max_sentinel=max_sentinel,
        roll_direction=roll_direction,
    )


def fit_time_codec(profile: ColumnProfile, *, has_finite_sentinels: bool = False) -> TimeCodec:
    instants = to_instants(profile.distinct_values)
    value_type, unit = _infer_type_and_unit(profile, instants)
    return fit_codec_to_instants(
        profile, instants, profile.is_common, value_type, unit, has_finite_sentinels=has_finite_sentinels
    )
