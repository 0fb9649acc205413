import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import pytest

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._sampling.time_arguments import ForecastPeriod, parse_end
from tabdit._schema.inference import infer_schema

DAYS = pd.date_range(end="2024-01-31", periods=60)
TIMES = {
    "days": DAYS,
    "text": DAYS.strftime("%d.%m.%Y"),
    "integers": DAYS.strftime("%Y%m%d").astype(int),
    "business days": pd.bdate_range(end="2024-01-31", periods=60),
    "months": pd.period_range(end="2024-01", periods=60, freq="M"),
    # The next night is an hour shorter.
    "zoned hours": pd.date_range(end="2024-03-30 12:00", periods=60, freq="h", tz="Europe/Berlin"),
    "tenths": np.arange(-58, 2) / 10,
    "minutes": pd.to_timedelta(np.arange(60), unit="min"),
}


@cache
def encode_history(name):
    table = pd.DataFrame({"time": TIMES[name]})
    policy = PrivacyPolicy(1)
    return infer_schema(table, None, key=None, time="time", column_types=None, policy=policy)


def count_steps(name, **arguments):
    """Return the grid steps from the last row to `as_of`, and to the end."""
    schema, table = encode_history(name)
    return [
        cell - table.cells.max() for cell in ForecastPeriod(**arguments).resolve_cells(schema, table.cells)
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("days", {"horizon": "30D"}, [0, 30]),
        ("days", {"horizon": "1 days 23:00:00"}, [0, 1]),
        ("days", {"horizon": np.timedelta64(3, "D")}, [0, 3]),
        ("days", {"horizon": dt.timedelta(weeks=2), "as_of": dt.date(2024, 2, 2)}, [2, 16]),
        ("days", {"horizon": "12h", "as_of": "2024-02-01 18:00"}, [1, 2]),
        ("days", {"horizon": pd.DateOffset(months=1)}, [0, 29]),
        ("days", {"horizon": "2MS"}, [0, 30]),
        ("text", {"as_of": "02.02.2024", "end": "2024-02-10 20:00"}, [2, 10]),
        ("integers", {"as_of": 20240202, "horizon": "3D"}, [2, 5]),
        ("business days", {"horizon": "4D"}, [0, 2]),
        ("business days", {"horizon": "4B"}, [0, 4]),
        ("months", {"horizon": "3MS"}, [0, 3]),
        ("months", {"as_of": "2024-01-31", "end": pd.Period("2024-06")}, [0, 5]),
        ("zoned hours", {"horizon": "1D"}, [0, 23]),
        ("zoned hours", {"horizon": pd.Timedelta(days=1)}, [0, 24]),
        ("zoned hours", {"as_of": "2024-03-30 14:45", "end": "2024-03-30 15:00Z"}, [2, 4]),
        ("tenths", {"horizon": 0.7}, [0, 7]),
        ("tenths", {"as_of": 1, "end": 1.29}, [9, 11]),
        ("minutes", {"horizon": "1D", "as_of": pd.Timedelta(seconds=3650)}, [1, 1441]),
    ],
)
def test_period_ends_on_the_last_grid_point_within_it(name, arguments, expected):
    assert count_steps(name, **arguments) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "error_type", "message"),
    [
        ("days", {"horizon": "soon"}, ValueError, "horizon='soon' is not a duration"),
        ("days", {"horizon": "30"}, ValueError, "is not a duration"),
        ("days", {"horizon": 2.5}, TypeError, "integer number of rows or a duration"),
        ("days", {"horizon": "-3D"}, ValueError, "at or before its start"),
        ("days", {"horizon": pd.DateOffset(years=9000)}, ValueError, "horizon"),
        ("days", {"end": "2024-01-15"}, ValueError, "at or before its start"),
        ("days", {"end": "03/04/2024"}, ValueError, "end='03/04/2024' is not a time"),
        ("days", {"horizon": "3D", "as_of": pd.NaT}, ValueError, "as_of=.* is not a time"),
        ("days", {"horizon": "3D", "as_of": 5}, ValueError, "as_of=5 is not a time"),
        ("tenths", {"horizon": "3D"}, ValueError, "'time' holds numbers"),
        ("tenths", {"horizon": np.inf}, ValueError, "not a finite number"),
        ("minutes", {"horizon": "3MS"}, ValueError, "is not a duration that can be added"),
    ],
)
def test_invalid_period_raises(name, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        count_steps(name, **arguments)


def test_end_before_start_raises():
    schema, table = encode_history("days")

    with pytest.raises(ValueError, match="end='2024-01-30' lies before start"):
        parse_end(schema, "2024-01-30", int(table.cells.max()))
