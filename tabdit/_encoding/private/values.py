"""Read a column as numbers, times or category keys. Each result depends only on its own row and the dtype."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.dtypes import DtypeSpec, to_base_dtype
from tabdit._data.scalars import pack_scalar
from tabdit._program.cells import MAX_ABS_CELL, MISSING
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid

# The difference of two such cells is a cell too.
MAX_ABS_VALUE = MAX_ABS_CELL // 2 - 1
MAX_DECIMALS = 30
# From coarse to fine, each a subset of the next.
TIME_GRIDS = (
    TimeGrid("month", step=12),
    TimeGrid("month"),
    *(
        TimeGrid("us", step)
        for step in (MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, 60_000_000, 1_000_000, 1000, 1)
    ),
)
_RELATIVE_TOLERANCE = 1e-10
_ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?", re.ASCII)
_NUMBER_PATTERN = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)


class ValueType(IntEnum):
    """What a value is. In a column of text or objects, each row has its own."""

    MISSING = 0
    OTHER = 1
    NUMBER = 2
    DECIMAL = 3
    NUMBER_TEXT = 4
    DATE = 5
    DATETIME = 6
    TIME_TEXT = 7  # ISO 8601, with a space before any time of day
    TIME_TEXT_WITH_T = 8
    DURATION = 9


NUMBER_TYPES = (ValueType.NUMBER, ValueType.DECIMAL, ValueType.NUMBER_TEXT)
TIME_TYPES = (ValueType.DATE, ValueType.DATETIME, ValueType.TIME_TEXT, ValueType.TIME_TEXT_WITH_T)
_TYPES_BY_DTYPE_KIND = {
    **dict.fromkeys("iuf", ValueType.NUMBER),
    "M": ValueType.DATETIME,
    "m": ValueType.DURATION,
    "b": ValueType.OTHER,
}
# A value's type, and its number or its microseconds.
type _ParsedValue = tuple[ValueType, float, int]


@lru_cache(maxsize=2**16)
def _parse_text(text: str) -> _ParsedValue:
    if _NUMBER_PATTERN.fullmatch(text):
        return ValueType.NUMBER_TEXT, float(text), 0
    if match := _ISO_TIME_PATTERN.fullmatch(text):
        value_type = ValueType.TIME_TEXT_WITH_T if match[1] == "T" else ValueType.TIME_TEXT
        return value_type, math.nan, (dt.datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND
    return ValueType.OTHER, math.nan, 0


def _parse_object(value: Any) -> _ParsedValue:
    try:
        if isinstance(value, str):
            return _parse_text(str(value))
        if isinstance(value, Real | Decimal) and not isinstance(value, bool):
            return ValueType.DECIMAL if isinstance(value, Decimal) else ValueType.NUMBER, float(value), 0
        if isinstance(value, dt.datetime):
            return ValueType.DATETIME, math.nan, (value.replace(tzinfo=None) - _EPOCH) // _MICROSECOND
        if isinstance(value, dt.date):
            return ValueType.DATE, math.nan, (value - _EPOCH.date()) // _MICROSECOND
    except (ValueError, OverflowError, TypeError):
        pass
    return ValueType.OTHER, math.nan, 0


def _to_category_key(value: Any) -> str:
    """Return the type's name and the packed value, or "" if a model file cannot hold the value."""
    if type(value) is str:
        return f"str:{value}"
    try:
        return ":".join(pack_scalar(value))
    except TypeError:
        return ""


def _to_microseconds(values: np.ndarray) -> np.ndarray:
    """Convert (n,) datetime64 or timedelta64 `values`, with saturation in place of overflow."""
    unit, _ = np.datetime_data(values.dtype)
    if unit == "ns":
        return values.view(np.int64) // 1000
    factor = {"s": 1_000_000, "ms": 1000, "us": 1}[unit]
    return values.view(np.int64).clip(-(MAX_ABS_VALUE // factor), MAX_ABS_VALUE // factor) * factor


@dataclass
class ColumnValues:
    """A column's real values. Only `label` and the properties that describe the dtype are public."""

    values: pd.Series
    entity_indices: np.ndarray  # (rows,)

    @property
    def label(self) -> Any:
        return self.values.name

    @cached_property
    def dtype(self) -> DtypeSpec:
        empty = self.values.iloc[:0]
        if isinstance(empty.dtype, pd.CategoricalDtype):
            empty = empty.cat.as_unordered()  # the order of the categories is data
        return DtypeSpec.from_series(empty)

    @cached_property
    def base_dtype(self) -> Any:
        return to_base_dtype(self.values.iloc[:0]).dtype

    @property
    def is_nullable(self) -> bool:
        return not (isinstance(self.values.dtype, np.dtype) and self.values.dtype.kind in "iub")

    @property
    def can_hold_text(self) -> bool:
        return self.base_dtype == np.dtype(object) and (
            self.dtype.arrow_type is None or "string" in self.dtype.name
        )

    @property
    def dtype_value_type(self) -> ValueType | None:
        """The type of all values, or None if the dtype does not determine it."""
        if isinstance(self.base_dtype, pd.PeriodDtype):
            return ValueType.DATETIME
        return _TYPES_BY_DTYPE_KIND.get(self.base_dtype.kind)

    @cached_property
    def _is_present(self) -> np.ndarray:
        return self.values.notna().to_numpy(bool)

    @cached_property
    def _present_values(self) -> pd.Series:
        return to_base_dtype(self.values[self._is_present])

    @cached_property
    def _parsed_objects(self) -> np.ndarray:
        parsed = [_parse_object(value) for value in self._present_values.tolist()]
        return np.array(parsed, [("type", np.int64), ("number", np.float64), ("microseconds", np.int64)])

    def _expand_to_rows(self, present_values: np.ndarray, fill_value: Any) -> np.ndarray:
        expanded = np.full(len(self.values), fill_value, present_values.dtype)
        expanded[self._is_present] = present_values
        return expanded

    def get_value_types(self) -> np.ndarray:
        """Return the (rows,) `ValueType` of each value."""
        if self.dtype_value_type is None:
            return self._expand_to_rows(self._parsed_objects["type"], ValueType.MISSING)
        return np.where(self._is_present, self.dtype_value_type, ValueType.MISSING)

    def get_category_keys(self) -> np.ndarray:
        """Return (rows,) texts that identify the values, and None for a missing value."""
        keys = [_to_category_key(value) for value in self._present_values.tolist()]
        return self._expand_to_rows(np.array(keys, object), None)

    def get_integers(self) -> np.ndarray:
        """Return the (rows,) cells of a column with an integer dtype."""
        integers = self._present_values.to_numpy()
        limits = np.iinfo(integers.dtype)
        integers = integers.clip(max(limits.min, -MAX_ABS_VALUE), min(limits.max, MAX_ABS_VALUE))
        return self._expand_to_rows(integers.astype(np.int64), MISSING)

    def get_floats(self) -> np.ndarray:
        """Return the (rows,) numbers, and NaN for any other value."""
        if self.dtype_value_type is None:
            return self._expand_to_rows(self._parsed_objects["number"], np.nan)
        return self._expand_to_rows(self._present_values.to_numpy(np.float64), np.nan)

    def get_microseconds(self) -> np.ndarray:
        """Return the (rows,) durations or local times since 1970, and MISSING for any other value."""
        values = self._present_values
        if self.dtype_value_type is None:
            is_time = np.isin(self._parsed_objects["type"], TIME_TYPES)
            return self._expand_to_rows(
                np.where(is_time, self._parsed_objects["microseconds"], MISSING), MISSING
            )
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.start_time
        elif isinstance(values.dtype, pd.DatetimeTZDtype):
            values = values.dt.tz_localize(None)
        return self._expand_to_rows(_to_microseconds(values.to_numpy()), MISSING)

    def count_decimals(self, floats: np.ndarray) -> np.ndarray:
        """Return the decimals of each of the (n,) finite `floats`, up to about ten significant digits."""
        is_narrow = self.base_dtype.kind == "f" and self.base_dtype.itemsize < 8
        tolerance = float(np.finfo(self.base_dtype).eps) if is_narrow else _RELATIVE_TOLERANCE
        decimals = np.full(len(floats), MAX_DECIMALS)
        pending = np.arange(len(floats))
        for decimal_count in range(MAX_DECIMALS):
            scaled = floats[pending] * 10.0**decimal_count
            is_integral = np.abs(scaled - np.rint(scaled)) <= tolerance * np.abs(scaled)
            decimals[pending[is_integral]] = decimal_count
            pending = pending[~is_integral]
        return decimals


def round_floats(floats: np.ndarray, decimal_count: int) -> np.ndarray:
    """Return the (rows,) cells of `floats` in units of their last decimal, and MISSING unless finite."""
    is_number = np.isfinite(floats)
    limit = MAX_ABS_VALUE / 10.0**decimal_count
    units = np.rint(np.where(is_number, floats, 0).clip(-limit, limit) * 10.0**decimal_count)
    return np.where(is_number, units.astype(np.int64).clip(-MAX_ABS_VALUE, MAX_ABS_VALUE), MISSING)


def find_coarsest_grids(microseconds: np.ndarray, grids: tuple[TimeGrid, ...]) -> np.ndarray:
    """Return the index of the first of `grids` that contains each of the (n,) `microseconds`."""
    is_on_grid = [grid.to_instants(grid.round_down_to_index(microseconds)) == microseconds for grid in grids]
    return np.argmax(is_on_grid, axis=0)
