import numpy as np
import pandas as pd
import pytest

from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

GRIDS = {
    "7h": (TimeGrid("us", 7 * MICROSECONDS_PER_HOUR), "1970-01-01"),
    "B": (TimeGrid("business_day"), "1970-01-01"),
    "ME": (TimeGrid("month", day_of_month=31), "1970-01-31"),
    "QS": (TimeGrid("month", step=3), "1970-01-01"),
}


def test_month_conversions_match_numpy_from_year_1_to_9999():
    days = np.arange(-719_162, 2_932_896, 13)
    months = days.astype("M8[D]").astype("M8[M]")

    np.testing.assert_array_equal(convert_days_to_months(days), months.astype(int))
    np.testing.assert_array_equal(
        convert_months_to_days(months.astype(int)), months.astype("M8[D]").astype(int)
    )


@pytest.mark.parametrize("frequency", GRIDS)
def test_grid_indices_match_pandas(frequency):
    grid, start = GRIDS[frequency]
    expected = pd.date_range(start, periods=500, freq=frequency, unit="us")
    indices = np.arange(500)
    instants = expected.asi8

    assert grid.to_instants(indices).tolist() == instants.tolist()
    expected_parts = {
        "year": expected.year,
        "month": expected.month,
        "day": expected.day,
        "weekday": expected.day_of_week,
        "hour": expected.hour,
    }
    for part, expected_values in expected_parts.items():
        assert grid.get_calendar_part(indices, part).tolist() == expected_values.tolist()
    assert grid.round_down_to_index(instants + 1).tolist() == indices.tolist()
    assert grid.round_up_to_index(instants - 1).tolist() == indices.tolist()
    assert grid.round_down_to_index(instants - 1).tolist() == (indices - 1).tolist()


def test_saturday_rounds_down_to_friday_and_up_to_monday():
    grid = TimeGrid("business_day")
    saturday = np.array([2 * MICROSECONDS_PER_DAY])

    assert grid.get_calendar_part(grid.round_down_to_index(saturday), "weekday") == 4
    assert grid.get_calendar_part(grid.round_up_to_index(saturday), "weekday") == 0
