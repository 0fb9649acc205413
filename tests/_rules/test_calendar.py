"""Rules of calendar arithmetic: ages, and local times across a clock change."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._codecs.time_zones import find_clock_changes
from tabdit._program.time_grid import MICROSECONDS_PER_HOUR, TimeGrid
from tests._rules.cases import Case

EXPORT_DATE = pd.Timestamp("2024-07-01")


def count_years(start, end):
    is_before_birthday = end.dt.month * 100 + end.dt.day < start.dt.month * 100 + start.dt.day
    return end.dt.year - start.dt.year - is_before_birthday


def count_months(start, end):
    months = 12 * (end.dt.year - start.dt.year) + end.dt.month - start.dt.month
    return months - (end.dt.day < start.dt.day)


def make_admissions(row_count=800):
    rng = np.random.default_rng(0)
    admitted = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=row_count), unit="D")
    born = admitted - pd.to_timedelta(rng.integers(20 * 365, 90 * 365, row_count), unit="D")
    return pd.DataFrame({"born": born, "admitted": admitted})


@pytest.mark.parametrize(
    ("text", "compute_age"),
    [
        ("years from born to admitted", lambda rows: count_years(rows.born, rows.admitted)),
        ("months from born to admitted", lambda rows: count_months(rows.born, rows.admitted)),
        ("years of 365 days from born to admitted", lambda rows: (rows.admitted - rows.born).dt.days // 365),
        ("weeks from born to admitted", lambda rows: (rows.admitted - rows.born).dt.days // 7),
        (
            "years from born to 2024-07-01",
            lambda rows: count_years(rows.born, pd.Series(EXPORT_DATE, rows.index)),
        ),
    ],
)
def test_age_is_discovered_and_its_text_is_accepted(text, compute_age):
    case = Case(make_admissions().assign(age=compute_age))
    expected = f"age = whole {text}"
    assert expected in case.find_rule_texts()
    assert case.find_rule_texts([expected]) == {expected}


def test_unrelated_count_gives_no_calendar_rule():
    case = Case(make_admissions().assign(age=np.random.default_rng(1).integers(20, 90, 800)))
    assert not [text for text in case.find_rule_texts() if "age" in text]


def test_age_holds_in_samples_conditions_and_imputations(tiny_preset):
    table = make_admissions().assign(age=lambda rows: count_years(rows.born, rows.admitted))
    syn = TabDiTSynthesizer(tiny_preset, random_state=0).fit(table)

    for result in (
        syn.sample(300),
        syn.sample(300, where={"age": 40}),
        syn.impute(table[:100].assign(born=pd.NaT)),
    ):
        assert (result.age == count_years(result.born, result.admitted)).all()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
def test_grid_with_clock_changes_matches_pandas(zone):
    times = pd.date_range("2023-01-01", "2025-01-01", freq="30min", tz="UTC", unit="us")
    step = MICROSECONDS_PER_HOUR // 2
    grid = TimeGrid("us", step, offset_microseconds=step, clock_changes=find_clock_changes(zone, step))
    indices = times.asi8 // step
    local_times = times.tz_convert(zone).tz_localize(None)

    assert np.array_equal(grid.to_instants(indices), local_times.asi8)
    is_unambiguous = ~local_times.duplicated(keep=False)
    for round_to_index in (grid.round_down_to_index, grid.round_up_to_index):
        assert np.array_equal(round_to_index(local_times.asi8)[is_unambiguous], indices[is_unambiguous])


@pytest.mark.slow
def test_local_hour_and_date_hold_across_clock_changes(tiny_preset):
    hours = np.sort(np.random.default_rng(0).integers(24 * 365, size=(60, 12))).ravel()
    times = pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(hours, unit="h")
    times = pd.Series(times.tz_convert("Europe/Berlin"))
    dates = times.dt.tz_localize(None).dt.normalize()
    child = pd.DataFrame({"id": np.repeat(range(60), 12), "time": times, "hour": times.dt.hour, "day": dates})

    syn = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id", time="time")
    sample = syn.sample(100)

    assert "hour = hour of time" in syn.rules_
    assert (sample.time.dt.hour == sample.hour).all()
    assert (sample.time.dt.tz_localize(None).dt.normalize() == sample.day).all()
