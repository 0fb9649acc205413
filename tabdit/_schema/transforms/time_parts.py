"""One column that holds a part of a time, and the arithmetic between parts and instants.

An instant is a count of microseconds since 1970. A part's number is an int64 in the unit of its role, or
MISSING: days since 1970 for "date", microseconds since midnight for "time_of_day". A week and its year
are those of ISO 8601.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs import ColumnCodec
from tabdit._codecs.base import Codec
from tabdit._data.column_profile import factorize_column, to_texts
from tabdit._data.dtypes import DtypeSpec, to_object_series
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    convert_days_to_months,
    convert_months_to_days,
)

type Role = Literal[
    "year", "quarter", "month", "week", "day", "date", "time_of_day", "hour", "minute", "second"
]

# The inclusive range of each role's numbers.
ROLE_RANGES: dict[Role, tuple[int, int]] = {
    "year": (1, 9999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "date": (-719_162, 2_932_896),
    "time_of_day": (0, MICROSECONDS_PER_DAY - 1),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
}
MICROSECONDS_PER_ROLE_UNIT: dict[Role, int] = {
    "date": MICROSECONDS_PER_DAY,
    "time_of_day": 1,
    "hour": MICROSECONDS_PER_HOUR,
    "minute": MICROSECONDS_PER_HOUR // 60,
    "second": MICROSECONDS_PER_HOUR // 3600,
}
_EPOCH_YEAR = 1970
_EPOCH_WEEKDAY = 3


def _find_mondays(days: np.ndarray) -> np.ndarray:
    return days - (days + _EPOCH_WEEKDAY) % 7


def _compute_first_mondays(years: np.ndarray) -> np.ndarray:
    """Return the day on which each year's week 1 starts. That week contains 4 January."""
    return _find_mondays(convert_months_to_days((years - _EPOCH_YEAR) * 12) + 3)


def combine_parts(roles: Sequence[Role], numbers: np.ndarray) -> np.ndarray:
    """Return the (rows,) instants of the (rows, roles) `numbers`.

    A day is clipped to its month's length, and a week to its year's.
    """
    is_complete = (numbers != MISSING).all(axis=1)
    parts = dict(zip(roles, numbers[is_complete].T, strict=True))
    microseconds = sum(
        parts[role] * unit for role, unit in MICROSECONDS_PER_ROLE_UNIT.items() if role in parts
    )
    if "week" in parts:
        mondays = _compute_first_mondays(parts["year"]) + 7 * (parts["week"] - 1)
        microseconds += (
            np.minimum(mondays, _compute_first_mondays(parts["year"] + 1) - 7) * MICROSECONDS_PER_DAY
        )
    elif "year" in parts:
        months = (parts["year"] - _EPOCH_YEAR) * 12 + parts.get("month", 3 * parts.get("quarter", 1) - 2) - 1
        days = convert_months_to_days(months) + parts.get("day", 1) - 1
        microseconds += np.minimum(days, convert_months_to_days(months + 1) - 1) * MICROSECONDS_PER_DAY
    instants = np.full(len(numbers), MISSING)
    instants[is_complete] = microseconds
    return instants


def split_instants(roles: Sequence[Role], instants: np.ndarray) -> np.ndarray:
    """Return the (rows, roles) numbers of the (rows,) `instants`, which may be MISSING."""
    is_present = instants != MISSING
    days, times_of_day = np.divmod(np.where(is_present, instants, 0), MICROSECONDS_PER_DAY)
    months = convert_days_to_months(days)
    parts = {
        "year": months // 12 + _EPOCH_YEAR,
        "quarter": months % 12 // 3 + 1,
        "month": months % 12 + 1,
        "day": days - convert_months_to_days(months) + 1,
        "date": days,
        "time_of_day": times_of_day,
        "hour": times_of_day // MICROSECONDS_PER_ROLE_UNIT["hour"],
        "minute": times_of_day // MICROSECONDS_PER_ROLE_UNIT["minute"] % 60,
        "second": times_of_day // MICROSECONDS_PER_ROLE_UNIT["second"] % 60,
    }
    if "week" in roles:
        # A week belongs to the year of its Thursday.
        parts["year"] = convert_days_to_months(_find_mondays(days) + 3) // 12 + _EPOCH_YEAR
        parts["week"] = (days - _compute_first_mondays(parts["year"])) // 7 + 1
    return np.where(is_present[:, None], np.column_stack([parts[role] for role in roles]), MISSING)


def to_datetimes(instants: np.ndarray) -> pd.Series:
    return pd.Series(instants.astype("datetime64[us]")).mask(instants == MISSING)


def from_datetimes(times: pd.Series) -> np.ndarray:
    """Return the (rows,) instants of naive datetimes, with MISSING for missing values."""
    return np.where(times.isna(), MISSING, times.to_numpy("datetime64[us]").view(np.int64))


def normalize_name(text: str) -> str:
    return text.strip().rstrip(".").casefold()


class TimePart(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    role: Role
    # Of a date or a time of day: reads and writes the values. A date's grid is that of all days.
    codec: ColumnCodec | None = None
    names: tuple[str, ...] = ()  # of the months or the quarters
    min_digits: int = 0  # of integers as text; 0 if the values are numbers
    offset: int = 0  # a value minus its number: 1 for hours from 1 to 24

    def parse_values(self, values: pd.Series, table_name: str) -> np.ndarray:
        """Return the (rows,) numbers of `values`, and MISSING for those that are not valid in the role."""
        if self.codec is not None:
            numbers = self._convert_cells(self.codec.encode(values))
        else:
            codes, distinct_values = factorize_column(values, table_name)
            numbers = np.append(self._parse_texts(to_texts(distinct_values)), MISSING)[codes]
        low, high = ROLE_RANGES[self.role]
        return np.where((numbers >= low) & (numbers <= high), numbers, MISSING)

    def _convert_cells(self, cells: np.ndarray) -> np.ndarray:
        if self.role == "date":
            return cells
        step, origin = self._microsecond_grid
        return np.where(is_finite(cells), origin + step * np.where(is_finite(cells), cells, 0), MISSING)

    @property
    def _microsecond_grid(self) -> tuple[int, int]:
        """The step and the origin of the cells of a time of day."""
        assert self.codec is not None
        return int(self.codec.metadata.step or 1), int(self.codec.metadata.origin)

    def _parse_texts(self, texts: list[str]) -> np.ndarray:
        numbers_by_name = {normalize_name(name): number for number, name in enumerate(self.names, 1)}
        numbers = [
            int(name) - self.offset
            if name.isdecimal() and len(name) <= 4
            else numbers_by_name.get(name, MISSING)
            for name in map(normalize_name, texts)
        ]
        return np.array(numbers, np.int64)

    def format_numbers(self, numbers: np.ndarray, dtype: DtypeSpec) -> pd.Series:
        """Return the values of the (rows,) `numbers` in `dtype`."""
        if self.codec is not None:
            cells = numbers
            if self.role == "time_of_day":
                step, origin = self._microsecond_grid
                is_present = numbers != MISSING
                cells = np.full(len(numbers), MISSING)
                cells[is_present] = np.maximum((numbers[is_present] - origin) // step, -(origin // step))
            return self.codec.decode(cells, np.random.default_rng(0))
        distinct_numbers, codes = Codec.factorize_cells(numbers)
        values: list[int | str] = (distinct_numbers + self.offset).tolist()
        if self.names:
            values = [self.names[number - 1] for number in distinct_numbers]
        elif self.min_digits:
            values = [f"{value:0{self.min_digits}}" for value in values]
        return dtype.build_series(to_object_series(values), codes)
