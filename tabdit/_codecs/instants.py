"""One representation for datetimes, dates and periods of any dtype, from year 1 to 9999."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._codecs.time_zones import get_utc_offsets
from tabdit._data.column_profile import infer_value_type
from tabdit._data.scalars import get_zone_name

_MICROSECONDS_PER_UNIT = {"s": 1_000_000, "ms": 1000, "us": 1}


@dataclass
class Instants:
    microseconds: np.ndarray  # (times,) since 1970, in UTC if there is a zone
    nanoseconds: np.ndarray  # (times,) the remainder, from 0 to 999
    zone: str | None = None

    @property
    def local_microseconds(self) -> np.ndarray:
        if not self.zone:
            return self.microseconds
        return self.microseconds + get_utc_offsets(self.microseconds, self.zone)


def to_instants(times: pd.Series) -> Instants:
    if isinstance(times.dtype, pd.PeriodDtype):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*Period(Dtype\[B\]| with BDay)", FutureWarning)
            return to_instants(times.dt.start_time)
    if times.dtype != object:
        naive_times = times.dt.tz_convert(None) if times.dt.tz else times
        counts = naive_times.to_numpy().view(np.int64)
        if times.dt.unit == "ns":
            microseconds, nanoseconds = np.divmod(counts, 1000)
        else:
            microseconds = counts * _MICROSECONDS_PER_UNIT[times.dt.unit]
            nanoseconds = np.zeros_like(counts)
        return Instants(microseconds, nanoseconds, get_zone_name(times.dt.tz))
    if infer_value_type(times) == "period":
        return to_instants(pd.Series(pd.PeriodIndex(times)))
    timestamps = [pd.Timestamp(time) for time in times]
    zones = {get_zone_name(zone) for zone in {timestamp.tz for timestamp in timestamps}}
    microseconds = np.array([timestamp.asm8 for timestamp in timestamps], "datetime64[us]").view(np.int64)
    nanoseconds = np.array([timestamp.nanosecond for timestamp in timestamps], np.int64)
    return Instants(microseconds, nanoseconds, "UTC" if len(zones) > 1 else next(iter(zones), None))
