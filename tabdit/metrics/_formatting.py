"""Format numbers for sentences and axis labels."""

from typing import Literal

import numpy as np

# A "fraction" or a "mean" is averaged over the series. The others are in the unit of their column.
type Unit = Literal["fraction", "mean", "number", "time", "duration"]

# The name of each unit, its length in days, and the smallest duration in days that is given in it.
_DURATION_UNITS = [
    ("years", 365.25, 2 * 365.25),
    ("days", 1, 1),
    ("hours", 1 / 24, 1 / 24),
    ("minutes", 1 / 1440, 1 / 1440),
]
_SECOND_IN_DAYS = 1 / 86400


def format_quantity(value: float, unit: Unit) -> str:
    """Return `value` with about three significant digits. Times and durations are in days."""
    if unit == "fraction":
        return f"{value:.0%}" if 0.0995 <= value <= 0.99 or value in (0, 1) else f"{value:.1%}"
    if unit == "time":
        return str(np.datetime64(int(np.floor(value)), "D"))
    if unit == "duration":
        return _format_duration(value)
    if unit == "mean" and abs(value) < 100:
        value = round(value, 2 if abs(value) < 2 else 1) + 0.0  # the addition turns -0.0 into 0.0
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _format_duration(days: float) -> str:
    if not days:
        return "0"
    units = ((name, length) for name, length, min_days in _DURATION_UNITS if abs(days) >= min_days)
    unit_name, unit_days = next(units, ("seconds", _SECOND_IN_DAYS))
    count = format_quantity(days / unit_days, "mean")
    return f"{count} {unit_name.removesuffix('s') if count == '1' else unit_name}"
