import numpy as np
import pandas as pd
import pytest

from tabdit._encoding.calendar_effects import find_calendar_effects
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.time_grid import MICROSECONDS_PER_HOUR, TimeGrid

HOURS = pd.date_range("2020-01-01", "2023-12-31 23:00", freq="h", unit="us")


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (np.ones(len(HOURS)), ()),
        (np.arange(len(HOURS)), ()),
        (1 + HOURS.hour.isin(range(9, 18)), ("hour",)),
        (1 + (HOURS.day_of_week < 5), ("weekday",)),
        (1 + (HOURS.day < 6), ("day",)),
        (1 + HOURS.month.isin([6, 7, 8]), ("month",)),
    ],
    ids=["uniform", "trend", "hour", "weekday", "day", "month"],
)
def test_only_the_part_with_an_effect_is_found(weights, expected):
    cells = np.random.default_rng(0).choice(
        HOURS.asi8 // MICROSECONDS_PER_HOUR, 4000, p=weights / weights.sum()
    )
    grid = TimeGrid("us", MICROSECONDS_PER_HOUR)

    assert find_calendar_effects(cells, grid, np.arange(4000) % 500, PrivacyPolicy(5)) == expected
    assert find_calendar_effects(cells, grid, np.arange(4000) % 4, PrivacyPolicy(5)) == ()
