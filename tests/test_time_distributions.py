"""Sampled times keep their calendar, and agree with the length of their series."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tabdit import Config, TabDiTSynthesizer

START = pd.Timestamp("2021-01-01")
SMALL_PRESET = Config(
    width=32, memory=32, head_width=32, handover=0, foresight=False, batch_rows=256, training_length=0.5
)


def fit_and_sample(table, preset, series_count):
    return TabDiTSynthesizer(preset, random_state=0).fit(table, key="id", time="time").sample(series_count)


def test_series_stay_active_until_the_cutoff(tiny_preset):
    rng = np.random.default_rng(0)
    series = [first_day + rng.integers(1, 8, 100).cumsum() for first_day in rng.integers(0, 70, 100)]
    table = pd.DataFrame([(key, day) for key, days in enumerate(series) for day in days[days < 100]])

    sample = fit_and_sample(
        table.set_axis(["id", "time"], axis=1), replace(tiny_preset, foresight=False), 200
    )

    # Every real series has a row in the last week. A few sampled ones reach the maximum length before it.
    assert (sample.groupby("id")["time"].max() >= 93).mean() > 0.9
    assert sample["time"].max() < 100


@pytest.mark.slow
def test_sparse_events_keep_their_weekday_day_of_month_season_and_hour():
    rng = np.random.default_rng(0)
    hours = pd.Series(pd.date_range(START, periods=4 * 365 * 24, freq="h"))

    def find_busy_periods(times):
        return pd.DataFrame(
            {
                "weekday": times.dt.day_of_week < 5,
                "day": times.dt.day <= 10,
                "season": times.dt.month.between(6, 8),
                "hour": times.dt.hour.between(9, 17),
            }
        )

    times = hours.sample(
        3000, replace=True, weights=4.0 ** find_busy_periods(hours).sum(axis=1), random_state=0
    )
    table = pd.DataFrame({"id": rng.integers(600, size=3000), "time": times.to_numpy()})

    sample = fit_and_sample(table.sort_values(["id", "time"]), SMALL_PRESET, 1000)

    expected = find_busy_periods(table["time"]).mean()
    np.testing.assert_allclose(find_busy_periods(sample["time"]).mean(), expected, atol=0.04)


@pytest.mark.slow
def test_long_series_keep_their_fraction():
    rng = np.random.default_rng(0)
    lengths = np.r_[rng.integers(3, 9, 180), rng.integers(80, 120, 20)]
    times = np.concatenate([np.sort(rng.integers(10_000, size=length)) for length in lengths])
    table = pd.DataFrame({"id": np.repeat(range(200), lengths), "time": times})

    sample = fit_and_sample(table, SMALL_PRESET, 600)

    assert (sample.groupby("id").size() > 60).mean() == pytest.approx(0.1, abs=0.03)
