import datetime as dt

import numpy as np
import pandas as pd
import pytest

from tabdit._program.cells import POSITIVE_INFINITY
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, TimeGrid
from tests._codecs.round_trips import assert_round_trips, decode_cells, fit_column_codec


@pytest.mark.slow
@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/Los_Angeles"])
@pytest.mark.parametrize(
    "freq",
    ["D", "B", "W-WED", "2W", "MS", "ME", "QE", "YS", "BME", "BMS", "h", "6h", "15min", "100ms", "7ns"],
)
def test_grid_extrapolates_date_range(freq, zone):
    times = pd.Series(pd.date_range("1990-03-20", periods=40, freq=freq, tz=zone, unit="ns"))
    codec = assert_round_trips(times[:30], "time")
    first_cell = codec.encode(times[:1])[0]
    pd.testing.assert_series_equal(decode_cells(codec, first_cell + np.arange(40)), times)


@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
def test_hourly_cells_are_consecutive_across_dst_transition(start):
    times = pd.Series(pd.date_range(start, periods=72, freq="h", tz="Europe/Berlin"))
    assert (np.diff(assert_round_trips(times, "time").encode(times)) == 1).all()


def test_daily_time_keeps_its_date_across_dst_transitions():
    times = pd.Series(pd.date_range("2021-01-01 02:30", periods=30, freq="D", tz="Europe/Berlin"))
    codec = fit_column_codec(times)
    year = decode_cells(codec, codec.encode(times[:1])[0] + np.arange(365))
    assert year.dt.day_of_year.tolist() == list(range(1, 366))
    assert year[year.dt.hour != 2].astype(str).tolist() == ["2021-03-28 03:30:00+02:00"]


def test_calendar_parts_use_local_time():
    times = pd.Series(pd.date_range("2021-01-01", periods=100, freq="h", tz="Asia/Kolkata"))
    codec = fit_column_codec(times)
    np.testing.assert_array_equal(
        codec.metadata.time_grid.get_calendar_part(codec.encode(times), "hour"), times.dt.hour
    )


def test_day_30_is_clipped_in_february():
    times = pd.Series([pd.Timestamp("2020-01-30") + pd.DateOffset(months=month) for month in range(14)])
    assert assert_round_trips(times, "time").metadata.time_grid == TimeGrid("month", day_of_month=30)


def test_business_day_grid_requires_significance():
    weekdays = np.random.default_rng(0).choice(pd.bdate_range("2020-01-01", "2021-01-01"), 20)
    assert fit_column_codec(weekdays).metadata.time_grid == TimeGrid("us", MICROSECONDS_PER_DAY)
    assert fit_column_codec(
        pd.to_datetime(["2020-01-01", "2020-01-08", "2020-01-22"])
    ).metadata.time_grid == TimeGrid("us", MICROSECONDS_PER_DAY)
    assert fit_column_codec(pd.bdate_range("2020-01-01", periods=15)).metadata.time_grid == TimeGrid(
        "business_day"
    )


@pytest.mark.parametrize(
    ("sentinel", "unit"), [("9999-12-31", "s"), ("9999-12-31T23:59:59.999999", "us"), (2**63 - 1, "ns")]
)
def test_max_sentinel_is_infinite_and_does_not_affect_grid(sentinel, unit):
    starts = pd.date_range("2020-01-01", periods=20, freq="MS").as_unit(unit)
    times = pd.Series(np.append(starts.to_numpy(), np.datetime64(sentinel, unit)))
    codec = assert_round_trips(times, "time")
    assert codec.metadata.time_grid == TimeGrid("month")
    assert codec.encode(times)[-1] == POSITIVE_INFINITY


def test_rare_sentinel_is_encoded_as_finite_cell():
    times = [*pd.date_range("2020-01-01", periods=20, freq="MS").date, dt.date(2999, 12, 31)]
    codec = fit_column_codec(times, min_entities=5)
    assert (codec.metadata.time_grid, codec.max_sentinel) == (TimeGrid("month"), None)
    assert codec.encode(pd.Series(times))[-1] == (3000 - 1970) * 12


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(1, 1, 1), dt.date(2020, 2, 29), None, dt.date(9999, 12, 31)],
        [dt.date(1066, 10, 14), dt.date(5000, 1, 2)],
        pd.Series(np.array(["2020-01-01", "9999-12-31"], "datetime64[s]")).dt.tz_localize("UTC"),
        pd.to_datetime(["2100-01-01 00:00:00.000000001", "2101-01-01 00:00:00.000000000"]),
        pd.Series([pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), None], dtype=object),
        pd.Series([pd.NaT, pd.NaT], dtype="datetime64[ms, Europe/Paris]"),
        *(pd.period_range("2020-01-01", periods=2, freq=freq) for freq in ("Y", "Q-NOV", "M", "D", "h", "s")),
    ],
)
def test_edge_case_times_round_trip(values):
    assert_round_trips(values, "time")


def test_encode_accepts_other_zones_units_and_types():
    times = pd.Series(pd.date_range("2021-01-01", periods=30, freq="D", tz="Europe/Berlin"))
    codec = fit_column_codec(times)
    for converted_times in (
        times.dt.tz_convert("UTC").dt.as_unit("s"),
        times.dt.date,
        times.dt.strftime("%Y-%m-%d"),
    ):
        np.testing.assert_array_equal(codec.encode(converted_times), codec.encode(times))
    with pytest.raises(ValueError, match=r"held times in training.*'soon'.*to_datetime"):
        codec.encode(pd.Series(["soon"]))


def test_duration_step_is_in_microseconds():
    codec = assert_round_trips(pd.to_timedelta(np.arange(-5, 20) * 15, "min"), "duration")
    assert codec.metadata.step == 15 * 60 * 10**6
    assert_round_trips(pd.Series([dt.timedelta(days=2, microseconds=1), None], dtype=object), "duration")
    assert_round_trips(pd.to_timedelta([1, 5, None], "ns"), "duration")
