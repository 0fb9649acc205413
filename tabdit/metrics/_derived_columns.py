"""Columns that are derived from a time column: calendar parts and time deltas."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import Column, Comparison


def iter_columns_with_derived(data: Comparison) -> Iterator[Column]:
    """Yield each column, the calendar parts of each column of times, and the time deltas."""
    for column in data.columns:
        yield column
        if column.kind == "time":
            yield from _iter_calendar_columns(column)
    if data.time_column:
        yield compute_time_deltas(data, data.time_column)


def compute_time_deltas(data: Comparison, time_column: Column) -> Column:
    deltas = _round_differences(data.compute_differences(time_column.values))
    return Column(
        time_column.name,
        "number" if time_column.kind == "number" else "duration",
        deltas,
        derivation="step from the previous row",
    )


def _round_differences(differences: np.ndarray) -> np.ndarray:
    """Remove the cancellation error that makes equal decimal differences unequal as floats."""
    return differences.round(9).astype(np.float32).astype(float)


def _iter_calendar_columns(column: Column) -> Iterator[Column]:
    days = np.floor(column.values)
    dates = pd.DatetimeIndex(days.astype("datetime64[D]").astype("datetime64[s]"))
    calendar_parts = {
        "day of the month": dates.day,
        "weekday, 0 is Monday": dates.day_of_week,
        "month": dates.month,
        "hour of the day": _round_differences(24 * (column.values - days)),
    }
    for derivation, values in calendar_parts.items():
        yield Column(column.name, "number", np.asarray(values, float), derivation=derivation)
