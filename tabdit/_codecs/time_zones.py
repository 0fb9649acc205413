"""Convert between UTC and local time. All arrays hold microseconds since 1970."""

from functools import cache

import numpy as np
import pandas as pd

from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, ClockChanges

# The range in which pandas knows a zone's offset.
_MIN_ZONED_INSTANT = np.datetime64("1680", "us").astype(np.int64)
_MAX_ZONED_INSTANT = np.datetime64("2260", "us").astype(np.int64)
# Clock changes are listed for a fixed period, so that they do not reveal the range of the data.
_CLOCK_CHANGE_DAYS = np.arange("1950", "2100", dtype="datetime64[D]").astype(np.int64)
_CLOCK_CHANGE_RESOLUTION = MICROSECONDS_PER_HOUR // 4


def get_utc_offsets(utc_times: np.ndarray, zone: str) -> np.ndarray:
    """Return local time minus UTC, in microseconds."""
    clipped_times = utc_times.clip(_MIN_ZONED_INSTANT, _MAX_ZONED_INSTANT)
    zoned_times = pd.DatetimeIndex(clipped_times.view("datetime64[us]"), tz="UTC").tz_convert(zone)
    return zoned_times.tz_localize(None).asi8 - clipped_times


def to_utc(local_times: np.ndarray, zone: str) -> np.ndarray:
    """Convert to UTC. An ambiguous time takes its first occurrence, and a nonexistent one moves forward."""
    earlier_offsets = get_utc_offsets(local_times - MICROSECONDS_PER_DAY, zone)
    later_offsets = get_utc_offsets(local_times + MICROSECONDS_PER_DAY, zone)
    is_earlier_valid = get_utc_offsets(local_times - earlier_offsets, zone) == earlier_offsets
    is_later_valid = get_utc_offsets(local_times - later_offsets, zone) == later_offsets
    return local_times - np.where(is_later_valid & ~is_earlier_valid, later_offsets, earlier_offsets)


@cache
def find_clock_changes(zone: str, fixed_offset: int) -> ClockChanges | None:
    """Return the differences of the zone's UTC offset from `fixed_offset`, or None if it never changes."""
    midnights = _CLOCK_CHANGE_DAYS * MICROSECONDS_PER_DAY
    daily_offsets = get_utc_offsets(midnights, zone)
    change_days = np.flatnonzero(np.diff(daily_offsets))
    if not len(change_days):
        return None
    times_of_day = np.arange(0, MICROSECONDS_PER_DAY + 1, _CLOCK_CHANGE_RESOLUTION)
    candidates = midnights[change_days, None] + times_of_day  # (changes, times of day)
    offsets = get_utc_offsets(candidates.ravel(), zone).reshape(candidates.shape)
    change_times = midnights[change_days] + times_of_day[(offsets != offsets[:, :1]).argmax(axis=1)]
    shifts = daily_offsets[np.append(0, change_days + 1)] - fixed_offset
    return ClockChanges(tuple((change_times + fixed_offset).tolist()), tuple(shifts.tolist()))
