"""Timedeltas, and times of day as the time since midnight."""

import datetime as dt
from fractions import Fraction
from typing import Literal

import numpy as np
import pandas as pd

from tabdit._codecs.base import Codec
from tabdit._codecs.grid import LinearGrid, cast_to_safe_integers, estimate_effective_count, find_common_step
from tabdit._codecs.numeric import drop_default_range
from tabdit._codecs.time_grids import find_coarsest_time_unit, format_time_step
from tabdit._data.column_profile import ColumnProfile, infer_value_type
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_value
from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.time_grid import MICROSECONDS_PER_DAY

DURATION_TYPES = ("timedelta64", "timedelta", "time")
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


def _to_nanoseconds(durations: pd.Series) -> np.ndarray:
    if infer_value_type(durations) == "time":
        durations = to_object_series(
            [dt.datetime.combine(dt.date.min, time, None) - dt.datetime.min for time in durations]
        )
    durations = pd.to_timedelta(durations)
    factor = _NANOSECONDS_PER_UNIT[durations.dt.unit]
    return cast_to_safe_integers(durations.to_numpy().view(np.int64), factor) * factor


class DurationCodec(Codec, frozen=True, tag="duration"):
    grid: LinearGrid  # of nanoseconds
    value_type: Literal["timedelta64", "timedelta", "time"]
    unit: str
    is_time_of_day: bool = False

    @property
    def representable_range(self) -> tuple[int, int]:
        if self.is_time_of_day:
            return self.grid.get_cell_range(Fraction(0), Fraction(MICROSECONDS_PER_DAY * 1000 - 1))
        max_nanoseconds = Fraction((2**63 - 1) * min(_NANOSECONDS_PER_UNIT[self.unit], 1000))
        return self.grid.get_cell_range(-max_nanoseconds, max_nanoseconds)

    @property
    def metadata(self) -> ColumnMetadata:
        return ColumnMetadata(
            self.name,
            "duration",
            step=Fraction(self.grid.step, 1000),
            origin=Fraction(self.grid.origin, 1000),
            representable_range=drop_default_range(self.representable_range),
        )

    @property
    def details(self) -> str:
        step = self.grid.step
        return f"steps of {step} ns" if step % 1000 else f"steps of {format_time_step(step // 1000)}"

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        try:
            if distinct_values.dtype.kind in "iufb":
                raise TypeError("Numbers have no time unit.")
            return self.grid.encode_numbers(_to_nanoseconds(distinct_values)).clip(*self.representable_range)
        except (ValueError, TypeError):
            raise ValueError(
                f"{self.location} held durations in training, but now holds other values, such as "
                f"{format_value(distinct_values.iloc[0])}. Convert it with pandas.to_timedelta."
            ) from None

    def decode_durations(self, cells: np.ndarray) -> pd.Series:
        counts = (self.grid.decode_units(cells) // _NANOSECONDS_PER_UNIT[self.unit]).astype(np.int64)
        durations = counts.view(f"timedelta64[{self.unit}]")
        if self.value_type == "time":
            return to_object_series([(dt.datetime.min + duration).time() for duration in durations.tolist()])
        if self.value_type == "timedelta":
            return to_object_series(durations.tolist())
        return pd.Series(durations)

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        return self.dtype.build_series(self.decode_durations(distinct_cells), codes)


def _fit_duration_grid(nanoseconds: np.ndarray, effective_count: float) -> LinearGrid:
    base_step = 1
    if not (nanoseconds % 1000).any():
        microseconds = (nanoseconds // 1000 % MICROSECONDS_PER_DAY).astype(np.int64)
        base_step = 1000 * find_coarsest_time_unit(microseconds)
    step, origin = find_common_step(nanoseconds, effective_count, base_step)
    while np.abs(nanoseconds).max(initial=0) // step > MAX_ABS_CELL:
        step *= 10
    return LinearGrid(0, step, origin)


def fit_duration_codec(profile: ColumnProfile) -> DurationCodec:
    durations = profile.distinct_values
    grid = _fit_duration_grid(_to_nanoseconds(durations), estimate_effective_count(profile))
    if durations.dtype != object:
        return DurationCodec(*profile.codec_base_fields, grid, "timedelta64", durations.dt.unit)
    if profile.inferred_type == "time":
        return DurationCodec(*profile.codec_base_fields, grid, "time", "us", is_time_of_day=True)
    return DurationCodec(*profile.codec_base_fields, grid, "timedelta", "us")
