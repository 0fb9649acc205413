"""Spreadsheet serial numbers: days since 1899-12-30, with the time of day as their fraction."""

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs.formatted.number_format import NumberFormat, infer_number_format
from tabdit._codecs.formatted.time_format import EXAMPLE_INSTANTS
from tabdit._codecs.instants import Instants
from tabdit._codecs.value_patterns import subsample_texts
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR

_EPOCH_MICROSECONDS = 25_569 * MICROSECONDS_PER_DAY  # from serial number 0 to 1970-01-01
_MAX_SERIAL_NUMBER = 2_958_466  # the end of the year 9999
# From 1906 to 2100. Smaller numbers are more likely years or counts.
_PLAUSIBLE_RANGE = (2200, 73_416)
_MIN_PLAUSIBLE_FRACTION = 0.9
_RESOLUTIONS = (MICROSECONDS_PER_HOUR, 60_000_000, 1_000_000, 1000)  # in microseconds
_MAX_DECIMAL_COUNT = 10  # more decimals are the rounding error of a float
_SUBSAMPLE_SIZE = 2000


class SerialDateFormat(Struct, frozen=True, tag="serial_date_format", forbid_unknown_fields=True):
    number_format: NumberFormat
    decimal_count: int | None  # None for floats with full precision
    resolution_microseconds: int  # of the times, which the decimals only approximate

    @property
    def zone(self) -> None:
        return None

    @property
    def example_text(self) -> str:
        return self.format_values(EXAMPLE_INSTANTS)[0]

    def parse_with_offsets(self, texts: list[str]) -> tuple[np.ndarray, Instants, np.ndarray]:
        """Return the (texts,) mask of serial numbers, their instants, and their UTC offsets, which are 0."""
        is_parsed, numbers = self.number_format.parse_texts(texts)
        days = numbers.to_numpy(float)
        is_valid = (days >= 0) & (days < _MAX_SERIAL_NUMBER)
        is_parsed[is_parsed] = is_valid
        microseconds = _to_microseconds(days[is_valid], self.resolution_microseconds) - _EPOCH_MICROSECONDS
        zeros = np.zeros_like(microseconds)
        return is_parsed, Instants(microseconds, zeros), zeros

    def format_values(self, instants: Instants) -> list[str]:
        days = (instants.microseconds + _EPOCH_MICROSECONDS) / MICROSECONDS_PER_DAY
        if self.decimal_count is not None:
            days = days.round(self.decimal_count)
        return self.number_format.format_values(pd.Series(days))


def _to_microseconds(days: np.ndarray, resolution: int) -> np.ndarray:
    """Return `days` in microseconds, rounded to multiples of `resolution`."""
    return np.rint(days * (MICROSECONDS_PER_DAY / resolution)).astype(np.int64) * resolution


def _infer_resolution(days: np.ndarray, decimal_count: int) -> int:
    """Return the microseconds in the longest unit of time whose multiples round to all the `days`."""
    decimal_unit = MICROSECONDS_PER_DAY / 10 ** min(decimal_count, _MAX_DECIMAL_COUNT)
    for resolution in _RESOLUTIONS:
        errors = np.abs(_to_microseconds(days, resolution) - days * MICROSECONDS_PER_DAY)
        if resolution > decimal_unit and (errors <= decimal_unit / 2 + 2).all():
            return resolution
    return int(decimal_unit) if decimal_unit.is_integer() else 1


def infer_serial_date_format(texts: list[str], declared_type: str | None) -> SerialDateFormat | None:
    """Return the format, or None. Unless declared as "spreadsheet_date", the dates must be plausible."""
    number_format = infer_number_format(subsample_texts(texts, _SUBSAMPLE_SIZE))
    if number_format is None or number_format.symbol:
        return None
    _, numbers = number_format.parse_texts(texts)
    days = numbers.to_numpy(float)
    is_valid = (days >= 0) & (days < _MAX_SERIAL_NUMBER)
    if not is_valid.any():
        return None
    is_plausible = (days > _PLAUSIBLE_RANGE[0]) & (days < _PLAUSIBLE_RANGE[1])
    if declared_type != "spreadsheet_date" and is_plausible.mean() < _MIN_PLAUSIBLE_FRACTION:
        return None
    decimal_count = max(0, *(-int(number.as_tuple().exponent) for number in numbers[is_valid]))
    return SerialDateFormat(
        number_format,
        decimal_count if decimal_count <= _MAX_DECIMAL_COUNT else None,
        _infer_resolution(days[is_valid], decimal_count),
    )
