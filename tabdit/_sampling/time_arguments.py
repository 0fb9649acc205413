"""Convert the arguments `end`, `as_of` and `horizon` to cells of the time column."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from tabdit._arguments import check_count
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.time import TimeCodec
from tabdit._messages import format_value
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, is_finite
from tabdit._sampling.capacity import MAX_LENGTH
from tabdit._sampling.conditions import parse_start
from tabdit._schema.schema import Schema

_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_DURATION_TYPES = (str, dt.timedelta, np.timedelta64, pd.offsets.BaseOffset)
_NANOSECONDS_PER_MICROSECOND = 1000

# A date in the column's time zone, a number, or a duration in microseconds. It need not be on the grid.
type _Time = pd.Timestamp | Fraction


@dataclass(frozen=True)
class ForecastPeriod:
    """The arguments of `forecast` that say which rows to sample, as the caller passed them."""

    horizon: Any = None
    as_of: Any = None
    end: Any = None

    @property
    def row_count(self) -> int | None:
        """The horizon, if it is a number of rows."""
        if not isinstance(self.horizon, Integral) or isinstance(self.horizon, np.timedelta64):
            return None
        return check_count("horizon", self.horizon, min_value=1, max_value=MAX_LENGTH)

    def check_arguments(self, *, has_future: bool) -> None:
        if (self.horizon is not None) + (self.end is not None) + has_future != 1:
            raise ValueError(
                "Pass either horizon, a number of rows or a duration such as '30D'; or end, the last time "
                "to forecast; or future, a table of future rows."
            )
        if has_future and self.as_of is not None:
            raise ValueError(
                f"as_of={format_value(self.as_of)} cannot be combined with future, which lists the rows to "
                "forecast. Omit as_of, or pass horizon or end instead of future."
            )

    def resolve_cells(self, schema: Schema, history_cells: np.ndarray) -> tuple[int, int]:
        """Return the cells of `as_of` and of the end, given the (rows, columns) `history_cells`."""
        name = next(name for name in ("as_of", "end", "horizon") if getattr(self, name) is not None)
        axis = _TimeAxis(schema, name, getattr(self, name))
        latest_cell = int(history_cells[:, schema.child.time_column].max(initial=UNKNOWN))
        if self.as_of is not None:
            as_of = axis.parse_time("as_of", self.as_of)
            as_of_cell = axis.round_down_to_cell("as_of", as_of)
        elif is_finite(latest_cell):
            as_of = axis.decode_cell(latest_cell)
            as_of_cell = latest_cell
        else:
            raise ValueError(
                f"Table 'history' has no time in column {axis.label} from which to forecast. Pass as_of."
            )
        if latest_cell > as_of_cell:
            raise ValueError(
                f"Table 'history' has rows after as_of={format_value(self.as_of)}: column {axis.label} "
                f"reaches {axis.format_cell(latest_cell)}. Drop those rows, or pass a later as_of."
            )
        if self.row_count:
            return as_of_cell, MAX_ABS_CELL
        name, value = ("horizon", self.horizon) if self.end is None else ("end", self.end)
        end = axis.add_duration(as_of, value) if self.end is None else axis.parse_time(name, value)
        if end <= as_of:
            raise ValueError(
                f"{name}={format_value(value)} ends the forecast at or before its start, "
                f"{axis.format_cell(as_of_cell)}. Pass a positive horizon, or an end after as_of."
            )
        return as_of_cell, axis.round_down_to_cell(name, end)


def parse_end(schema: Schema, end: Any, start_cell: int | None) -> int:
    """Return the last cell of the time column that is at most `end`."""
    axis = _TimeAxis(schema, "end", end)
    end_cell = axis.round_down_to_cell("end", axis.parse_time("end", end))
    if start_cell is not None and end_cell < start_cell:
        raise ValueError(
            f"end={format_value(end)} lies before start, which is {axis.format_cell(start_cell)} on the grid "
            f"of column {axis.label}. Pass a later end."
        )
    return end_cell


def _to_fraction(value: Any) -> Fraction | None:
    """Return a finite number with the decimal digits that it prints with, and None for anything else."""
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)
    return Fraction(str(value)) if is_number and math.isfinite(value) else None


def _to_microseconds(duration: Any) -> Fraction:
    return Fraction(pd.Timedelta(duration).as_unit("ns").value, _NANOSECONDS_PER_MICROSECOND)


def _parse_duration(duration: Any) -> pd.Timedelta | pd.offsets.BaseOffset:
    """Return the offset or the timedelta that `duration` stands for, or raise ValueError."""
    if isinstance(duration, pd.offsets.BaseOffset):
        return duration
    if isinstance(duration, str):
        try:
            return to_offset(duration)
        except ValueError:
            # pandas would read digits alone as nanoseconds.
            if duration.strip().isdigit():
                raise
    timedelta = pd.Timedelta(duration)
    if pd.isna(timedelta):
        raise ValueError("The duration is missing.")
    return timedelta


class _TimeAxis:
    """Arithmetic on the values of the time column, which the argument `name=value` requires."""

    def __init__(self, schema: Schema, name: str, value: Any) -> None:
        table = schema.child
        if table.time_column is None:
            hint = "Pass an integer number of rows, or name" if name == "horizon" else "Name"
            raise ValueError(
                f"{name}={format_value(value)} needs a time column, and this model has none. {hint} one in "
                "fit(time=...)."
            )
        codec = table.codecs[table.time_column]
        self.schema = schema
        self.label = format_value(table.time_label)
        self.codec = codec.inner_codec if isinstance(codec, FormattedCodec) else codec
        self.metadata = codec.metadata

    def parse_time(self, name: str, value: Any) -> _Time:
        try:
            time = self._parse_exact_time(value)
            return self.decode_cell(parse_start(self.schema, value)) if time is None else time
        except (ValueError, TypeError):
            raise ValueError(
                f"{name}={format_value(value)} is not a time that column {self.label} can hold, or is "
                "ambiguous. Pass a value like those in that column; a date can be written as '2024-12-31'."
            ) from None

    def _parse_exact_time(self, value: Any) -> _Time | None:
        """Return `value` without rounding, or None if only the column's own format can parse it."""
        if self.metadata.kind == "number":
            return _to_fraction(value)
        if not isinstance(self.codec, TimeCodec):
            return _to_microseconds(value) if isinstance(value, dt.timedelta | np.timedelta64) else None
        is_iso_text = isinstance(value, str) and _ISO_DATE_PATTERN.match(value)
        if not (is_iso_text or isinstance(value, dt.date | np.datetime64)) or pd.isna(value):
            return None
        timestamp = pd.Timestamp(value)
        if self.codec.zone is None:
            return timestamp.tz_localize(None)
        if timestamp.tz is None:
            return timestamp.tz_localize(self.codec.zone, ambiguous=False, nonexistent="shift_backward")
        return timestamp.tz_convert(self.codec.zone)

    def decode_cell(self, cell: int) -> _Time:
        if isinstance(self.codec, TimeCodec):
            instants = self.codec.decode_instants(np.array([cell]))
            timestamp = pd.Timestamp(instants.microseconds.view("datetime64[us]")[0])
            if nanoseconds := int(instants.nanoseconds[0]):
                timestamp += pd.Timedelta(nanoseconds=nanoseconds)
            return timestamp.tz_localize("UTC").tz_convert(instants.zone) if instants.zone else timestamp
        if self.metadata.step is None:
            return Fraction(str(self._decode_value(cell)))
        return self.metadata.origin + cell * self.metadata.step

    def format_cell(self, cell: int) -> str:
        return format_value(self._decode_value(cell))

    def _decode_value(self, cell: int) -> Any:
        return self.codec.decode(np.array([cell]), np.random.default_rng(0)).iloc[0]

    def round_down_to_cell(self, name: str, time: _Time) -> int:
        if isinstance(time, Fraction) and self.metadata.step is not None:
            cell = (time - self.metadata.origin) // self.metadata.step
        else:
            cell = int(self.codec.encode(pd.Series([float(time) if isinstance(time, Fraction) else time]))[0])
            if is_finite(cell) and self.decode_cell(cell) > time:
                cell -= 1
        low, high = self.metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL)
        # Encoding clips a date to the range of the dtype, so a cell at its end was out of range.
        if not low <= cell <= high - isinstance(time, pd.Timestamp):
            raise self._make_range_error(name)
        return cell

    def _make_range_error(self, name: str) -> ValueError:
        return ValueError(
            f"{name} reaches a time that column {self.label} cannot hold in its dtype. Choose one nearer to "
            "the training times."
        )

    def add_duration(self, time: _Time, horizon: Any) -> _Time:
        if self.metadata.kind == "number":
            if (duration := _to_fraction(horizon)) is None:
                raise ValueError(
                    f"horizon={format_value(horizon)} is not a finite number, but the time column "
                    f"{self.label} holds numbers. Pass a float such as 30.0 for a duration in its unit, or "
                    "an integer for a number of rows."
                )
            return time + duration
        if not isinstance(horizon, _DURATION_TYPES):
            raise TypeError(
                f"horizon must be an integer number of rows or a duration such as '30D', not "
                f"{format_value(horizon)}. For a date, pass end instead."
            )
        try:
            offset = _parse_duration(horizon)
            if isinstance(time, pd.Timestamp):
                return _add_offset(time, offset)
            is_days = isinstance(offset, pd.offsets.Day)
            return time + _to_microseconds(dt.timedelta(days=offset.n) if is_days else offset)
        except (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
            raise self._make_range_error("horizon") from None
        except ValueError:
            raise ValueError(
                f"horizon={format_value(horizon)} is not a duration that can be added to column "
                f"{self.label}. Pass one such as '30D', '12h' or a pandas.Timedelta; for dates, also an "
                "offset such as '3MS' or pandas.DateOffset(months=3)."
            ) from None


def _add_offset(timestamp: pd.Timestamp, offset: pd.Timedelta | pd.offsets.BaseOffset) -> pd.Timestamp:
    """Add elapsed time, or a calendar offset in local time, whose result daylight saving may skip."""
    if isinstance(offset, pd.Timedelta | pd.offsets.Tick) or timestamp.tz is None:
        return timestamp + offset
    local_time = timestamp.tz_localize(None) + offset
    return local_time.tz_localize(timestamp.tz, ambiguous=False, nonexistent="shift_backward")
