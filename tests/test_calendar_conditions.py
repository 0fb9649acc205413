"""An observed column that a rule computes from the time moves the sampled time."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer

START = pd.Timestamp("2023-01-02")
CALENDAR_COLUMNS = ["weekday", "is_weekend", "month", "day", "hour"]


def add_calendar_columns(table):
    time = table.time.dt
    return table.assign(
        weekday=time.day_name(),
        is_weekend=time.day_of_week >= 5,
        month=time.month,
        day=time.day,
        hour=time.hour,
    )


def assert_consistent_and_sorted(table):
    expected = add_calendar_columns(table)
    assert table[CALENDAR_COLUMNS].to_dict("list") == expected[CALENDAR_COLUMNS].to_dict("list")
    assert table.groupby("id").time.is_monotonic_increasing.all()


@pytest.fixture(scope="module")
def events():
    minutes = np.sort(np.random.default_rng(0).integers(730 * 1440, size=(80, 10))).ravel()
    times = START + pd.to_timedelta(minutes, unit="min")
    return add_calendar_columns(pd.DataFrame({"id": np.repeat(range(80), 10), "time": times}))


@pytest.fixture(scope="module")
def synthesizer(events, tiny_preset):
    return TabDiTSynthesizer(tiny_preset, random_state=0).fit(events, key="id")


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        {"weekday": "Saturday"},
        {"is_weekend": True},
        {"month": 3},
        {"day": 31},
        {"weekday": "Monday", "hour": 9},
    ],
    ids=str,
)
def test_where_moves_the_time(synthesizer, where):
    sample = synthesizer.sample(60, where=where)
    assert_consistent_and_sorted(sample)
    assert (sample[list(where)] == pd.Series(where)).all(axis=None)
    assert sample.id.nunique() == 60
    assert sample.time.dt.minute.value_counts(normalize=True).max() < 0.15
    assert sample.duplicated(["id", "time"]).mean() < 0.02


@pytest.mark.slow
def test_where_on_weekday_keeps_the_mean_delta(synthesizer):
    def compute_mean_delta(table):
        return table.groupby("id").time.diff().mean() / pd.Timedelta(days=1)

    expected = compute_mean_delta(synthesizer.sample(100))
    actual = compute_mean_delta(synthesizer.sample(100, where={"weekday": "Saturday"}))
    assert actual == pytest.approx(expected, rel=0.15)


def test_forecast_moves_the_time(synthesizer, events):
    future = events[["id", "weekday", "hour"]].groupby("id").head(3)
    forecast = synthesizer.forecast(events, future=future)
    assert_consistent_and_sorted(pd.concat([events, forecast]))
    assert forecast.weekday.tolist() == future.weekday.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "median"])
@pytest.mark.parametrize("masked_columns", [["time"], ["time", "month", "day"]], ids=str)
def test_impute_moves_the_time(synthesizer, events, method, masked_columns):
    masked = events.head(250).astype(dict.fromkeys(["month", "day"], "Int64"))
    masked.loc[masked.groupby("id").cumcount() % 5 % 4 > 0, masked_columns] = None
    assert_consistent_and_sorted(synthesizer.impute(masked, method=method))


def test_series_ends_with_the_given_year(events, tiny_preset):
    child = events[["id", "time"]].assign(year=events.time.dt.year)
    sample = (
        TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id").sample(60, where={"year": 2023})
    )
    assert set(sample.time.dt.year) == {2023}
    assert (sample.time.dt.month == 12).mean() < 0.2


def test_daily_series_becomes_weekly(tiny_preset):
    dates = pd.date_range(START, periods=30)
    child = pd.MultiIndex.from_product([range(20), dates], names=["id", "date"]).to_frame(index=False)
    child["weekday"] = child.date.dt.day_of_week
    sample = (
        TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id").sample(10, where={"weekday": 5})
    )
    assert set(sample.date.dt.day_name()) == {"Saturday"}
    assert set(sample.groupby("id").date.diff().dropna().dt.days) == {7}
