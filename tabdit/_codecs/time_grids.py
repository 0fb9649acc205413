"""Find the coarsest time grid that a column's times lie on. `instants` are microseconds since 1970."""

from typing import Literal

import numpy as np
import pandas as pd

from tabdit._codecs.grid import ORIGIN_ROUNDING_DIGITS, find_common_step, is_step_significant
from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

RollDirection = Literal["forward", "backward"]

_DAYS_PER_MONTH = 30
_LAST_DAY_OF_MONTH = 31
_MICROSECONDS_PER_UNIT = {
    "week": 7 * MICROSECONDS_PER_DAY,
    "day": MICROSECONDS_PER_DAY,
    "hour": MICROSECONDS_PER_HOUR,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
_MICROSECONDS_PER_GRID_UNIT = {
    "ns": 1e-3,
    "us": 1,
    "business_day": 1.4 * MICROSECONDS_PER_DAY,
    "month": _DAYS_PER_MONTH * MICROSECONDS_PER_DAY,
}


def find_coarsest_time_unit(microseconds: np.ndarray) -> int:
    """Return the microseconds in the longest unit, up to a day, that divides all of `microseconds`."""
    divisor = int(np.gcd.reduce(microseconds, initial=MICROSECONDS_PER_DAY))
    return next(length for length in _MICROSECONDS_PER_UNIT.values() if divisor % length == 0)


def format_time_step(microseconds: int) -> str:
    unit = next(unit for unit, length in _MICROSECONDS_PER_UNIT.items() if microseconds % length == 0)
    return _format_quantity(microseconds // _MICROSECONDS_PER_UNIT[unit], unit)


def _format_quantity(count: int, unit: str) -> str:
    return f"1 {unit}" if count == 1 else f"{count} {unit}s"


def describe_time_grid(grid: TimeGrid) -> str:
    if grid.unit == "month":
        day = "the last day" if grid.day_of_month == _LAST_DAY_OF_MONTH else f"day {grid.day_of_month}"
        return f"steps of {_format_quantity(grid.step, 'month')}, on {day}"
    if grid.unit == "business_day":
        return "business days"
    return f"steps of {grid.step} ns" if grid.unit == "ns" else f"steps of {format_time_step(grid.step)}"


def estimate_step_microseconds(grid: TimeGrid) -> float:
    return grid.step * _MICROSECONDS_PER_GRID_UNIT[grid.unit]


def _fit_monthly_grid(days: np.ndarray, time_of_day: int, effective_count: float) -> TimeGrid | None:
    """Return the grid of `days` since 1970 if they have the same day of the month."""
    months = convert_days_to_months(days)
    first_days = convert_months_to_days(months)
    last_days = convert_months_to_days(months + 1) - 1
    day_of_month = _LAST_DAY_OF_MONTH if (days == last_days).all() else int((days - first_days).max()) + 1
    is_on_grid = (days == np.minimum(first_days + day_of_month - 1, last_days)).all()
    # A day other than the first or the last is a fitted parameter, which costs one degree of freedom.
    fitted_count = 0 if day_of_month in (1, _LAST_DAY_OF_MONTH) else 1
    if not (is_on_grid and is_step_significant(_DAYS_PER_MONTH, effective_count - fitted_count)):
        return None
    step, origin = find_common_step(months, effective_count)
    return TimeGrid("month", step, origin, day_of_month, time_of_day)


def shift_to_business_day(instants: np.ndarray, direction: RollDirection) -> np.ndarray:
    """Move the `instants` on a weekend to the same time of the previous or the next business day."""
    days, times_of_day = np.divmod(instants, MICROSECONDS_PER_DAY)
    business_days = np.busday_offset(days.astype("datetime64[D]"), 0, direction).astype(np.int64)
    return business_days * MICROSECONDS_PER_DAY + times_of_day


def fit_business_month_grid(
    instants: np.ndarray, effective_count: float
) -> tuple[TimeGrid, RollDirection] | None:
    """Return the grid and the roll direction if all `instants` are a month's first or last business day."""
    days, times_of_day = np.divmod(instants, MICROSECONDS_PER_DAY)
    months = convert_days_to_months(days)
    candidates: list[tuple[RollDirection, np.ndarray]] = [
        ("forward", convert_months_to_days(months)),
        ("backward", convert_months_to_days(months + 1) - 1),
    ]
    for direction, nominal_days in candidates:
        nominal_instants = nominal_days * MICROSECONDS_PER_DAY + times_of_day
        is_any_rolled = (nominal_instants != instants).any()
        if is_any_rolled and (shift_to_business_day(nominal_instants, direction) == instants).all():
            grid = fit_time_grid(nominal_instants, effective_count)
            return (grid, direction) if grid.unit == "month" else None
    return None


def _is_business_day_grid(days: np.ndarray, effective_count: float) -> bool:
    dates = days.astype("datetime64[D]")
    if not np.is_busday(dates).all():
        return False
    if is_step_significant(7 / 5, effective_count):
        return True
    # Nearly consecutive business days across two weekends are no coincidence either.
    business_day_count = int(np.busday_count(dates.min(), dates.max())) + 1
    weekend_day_count = np.ptp(days) + 1 - business_day_count
    return len(days) >= 0.9 * business_day_count and weekend_day_count >= 4


def fit_time_grid(instants: np.ndarray, effective_count: float) -> TimeGrid:
    instants = pd.unique(instants)
    effective_count = effective_count if len(instants) > 1 else 0
    step, origin = find_common_step(instants, effective_count, find_coarsest_time_unit(instants))
    if step % MICROSECONDS_PER_DAY == 0 and len(instants):
        days = instants // MICROSECONDS_PER_DAY
        time_of_day = origin % MICROSECONDS_PER_DAY
        if monthly_grid := _fit_monthly_grid(days, time_of_day, effective_count):
            return monthly_grid
        if step == MICROSECONDS_PER_DAY and _is_business_day_grid(days, effective_count):
            return TimeGrid("business_day", offset_microseconds=time_of_day)
    return TimeGrid("us", step, origin)


def fit_nanosecond_grid(nanoseconds: np.ndarray, effective_count: float) -> TimeGrid | None:
    """Return the grid of `nanoseconds` since 1970, or None if its cells cannot span them."""
    step, origin = find_common_step(nanoseconds, effective_count)
    low = int(nanoseconds.min())
    high = int(nanoseconds.max())
    shift = 0
    if max(-low, high) // step >= MAX_ABS_CELL:
        shift = round((low + high) // 2 // step, -ORIGIN_ROUNDING_DIGITS) * step
    if max(shift - low, high - shift) // step >= MAX_ABS_CELL:
        return None
    return TimeGrid("ns", step, origin + shift)
