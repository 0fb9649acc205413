import numpy as np
import pandas as pd
import pytest

from tabdit._data import subsampling
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.time_parts import combine_parts, from_datetimes, split_instants

ENTITY_COUNT = 40
SERIES_LENGTH = 20
ROW_COUNT = ENTITY_COUNT * SERIES_LENGTH
ENTITY_IDS = np.repeat(np.arange(ENTITY_COUNT), SERIES_LENGTH)
GERMAN_MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"


def draw_times(frequency, period_count, seed=0):
    """Return distinct, ascending times for each series."""
    rng = np.random.default_rng(seed)
    grid = pd.date_range("2019-01-01", periods=period_count, freq=frequency)
    indices = [np.sort(rng.choice(period_count, SERIES_LENGTH, replace=False)) for _ in range(ENTITY_COUNT)]
    return pd.Series(grid[np.concatenate(indices)])


def make_table(**columns):
    return pd.DataFrame({"id": ENTITY_IDS, **columns})


MINUTES = draw_times("min", 6 * 1440)
HOURS = draw_times("h", 5 * 24)
DAYS = draw_times("D", 900)
MONTHS = draw_times("MS", 48)
QUARTERS = draw_times("QS", 32)
WEEKS = draw_times("W-MON", 160).dt.isocalendar().astype(int)
RANDOM_YEARS = np.random.default_rng(1).integers(1950, 2000, ROW_COUNT)

LAYOUTS = {
    "text": {"date": MINUTES.dt.strftime("%Y-%m-%d"), "time": MINUTES.dt.strftime("%H:%M")},
    "meridiem": {"date": MINUTES.dt.strftime("%d %b %Y"), "time": MINUTES.dt.strftime("%I:%M %p")},
    "objects": {"date": MINUTES.dt.date, "time": MINUTES.dt.time},
    "timedelta": {"date": MINUTES.dt.normalize(), "time": MINUTES - MINUTES.dt.normalize()},
    "hour": {"date": HOURS.dt.strftime("%Y%m%d").astype(int), "hour": HOURS.dt.hour.astype("int8")},
    "hour_ending": {"date": HOURS.dt.normalize(), "hour": HOURS.dt.hour + 1},
    "categorical_date": {"date": HOURS.dt.strftime("%Y-%m-%d").astype("category"), "hour": HOURS.dt.hour},
    "month": {"year": MONTHS.dt.year.astype("Int16"), "month": MONTHS.dt.month.astype(float)},
    "padded_month": {"year": MONTHS.dt.strftime("%Y"), "month": MONTHS.dt.strftime("%m")},
    "month_name": {"year": MONTHS.dt.year, "month": MONTHS.dt.strftime("%b").str.upper()},
    "german": {
        "year": MONTHS.dt.year,
        "month": MONTHS.dt.month.map(dict(enumerate(GERMAN_MONTHS.split(), 1))),
    },
    "quarter": {"year": QUARTERS.dt.year, "quarter": "Q" + QUARTERS.dt.quarter.astype(str)},
    "week": {"year": WEEKS.year, "week": WEEKS.week},
    "day": {"year": DAYS.dt.year, "month": DAYS.dt.month, "day": DAYS.dt.day},
    "minute": {
        "date": MINUTES.dt.normalize(),
        "hour": MINUTES.dt.hour,
        "minute": MINUTES.dt.minute,
    },
}


def sort_by_entity(table):
    return table.sort_values("id", kind="stable", ignore_index=True)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shuffled_rows_are_sorted_and_keep_their_formats(round_trip, layout):
    table = make_table(**LAYOUTS[layout]).iloc[:, ::-1]

    schema, restored = round_trip(table.sample(frac=1, random_state=0), key="id")

    assert schema.time_label == tuple(LAYOUTS[layout])
    pd.testing.assert_frame_equal(sort_by_entity(restored), table, check_categorical=False)


@pytest.mark.parametrize("layout", ["timedelta", "hour", "month", "minute"])
def test_sorted_rows_need_no_labels(round_trip, layout):
    columns = dict(zip("abc", LAYOUTS[layout].values(), strict=False))

    schema, _ = round_trip(make_table(**columns), key="id")

    assert schema.time_label == tuple(columns)


@pytest.mark.parametrize("layout", ["text", "month", "day"])
def test_shuffled_rows_need_no_labels(round_trip, layout):
    columns = dict(zip("abc", LAYOUTS[layout].values(), strict=False))

    schema, _ = round_trip(make_table(**columns).sample(frac=1, random_state=0), key="id")

    assert schema.time_label == tuple(columns)


@pytest.mark.parametrize("time", [["time", "date"], "date", "time"])
def test_time_names_all_parts_or_one(round_trip, time):
    schema, _ = round_trip(make_table(**LAYOUTS["text"]), key="id", time=time)

    assert schema.time_label == ("date", "time")


def test_declared_columns_that_form_no_time_are_rejected(round_trip):
    table = make_table(year=MONTHS.dt.year, amount=np.arange(ROW_COUNT) / 4)

    with pytest.raises(ValueError, match="Columns 'year', 'amount' of table 'child' do not form one time"):
        round_trip(table, key="id", time=["year", "amount"])


UNRELATED_COLUMNS = {
    "birth_year": {"year": RANDOM_YEARS[ENTITY_IDS], "month": MONTHS.dt.month},
    "random_birth_year": {"birth_year": RANDOM_YEARS, "month": MONTHS.dt.month},
    "unlabeled": {"a": RANDOM_YEARS, "b": np.random.default_rng(2).integers(1, 13, ROW_COUNT)},
    "derived": {"date": DAYS, "year": DAYS.dt.year, "month": DAYS.dt.month, "day": DAYS.dt.day},
    "derived_from_timestamp": {"at": MINUTES, "date": MINUTES.dt.date, "time": MINUTES.dt.time},
    "row_counter": {
        "a": MONTHS.dt.year,
        "b": MONTHS.groupby([ENTITY_IDS, MONTHS.dt.year]).cumcount() % 4 + 1,
    },
    "fiscal_year": {"year": (MONTHS + pd.DateOffset(months=9)).dt.year, "month": MONTHS.dt.month},
    "duration": {"date": HOURS.dt.date, "time": pd.to_timedelta(RANDOM_YEARS - 1949, unit="min")},
}


@pytest.mark.parametrize("name", UNRELATED_COLUMNS)
def test_unrelated_columns_stay_separate(round_trip, name):
    schema, _ = round_trip(make_table(**UNRELATED_COLUMNS[name]), key="id")

    assert schema.transforms == ()


def test_declared_type_excludes_a_part(round_trip):
    schema, _ = round_trip(make_table(**LAYOUTS["month"]), key="id", column_types={"month": "category"})

    assert schema.time_label == "year"


def test_start_and_end_are_two_times(round_trip):
    ends = (MONTHS.dt.to_period("M") + RANDOM_YEARS % 9).dt
    table = make_table(
        end_month=ends.month, start_year=MONTHS.dt.year, end_year=ends.year, start_month=MONTHS.dt.month
    )

    schema, restored = round_trip(table, key="id")

    assert schema.labels == ["end_year & end_month", "start_year & start_month"]
    assert schema.time_label == ("start_year", "start_month")
    pd.testing.assert_frame_equal(restored, table)


def test_independent_rows_combine_only_calendar_dates(round_trip):
    table = pd.DataFrame(dict(zip("cab", LAYOUTS["day"].values(), strict=True)) | LAYOUTS["text"])

    schema, restored = round_trip(table)

    assert schema.labels == ["c & a & b", "date", "time"]
    pd.testing.assert_frame_equal(restored, table)


@pytest.mark.parametrize("max_rows", [10**6, 500])
def test_missing_part_keeps_its_row_and_position(round_trip, monkeypatch, max_rows):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", max_rows)
    table = make_table(**LAYOUTS["text"], amount=np.arange(ROW_COUNT) % 7)
    table.loc[::9, "time"] = None

    schema, restored = round_trip(table, key="id")

    assert schema.time_label == ("date", "time")
    pd.testing.assert_frame_equal(restored, table)


def test_single_series_with_parts_in_the_index(round_trip):
    months = pd.Series(pd.date_range("1990-01-01", periods=200, freq="MS"))
    table = pd.DataFrame({"year": months.dt.year, "month": months.dt.month, "level": np.arange(200) % 9})

    _, restored = round_trip(table[::-1].set_index(["year", "month"]), time=["year", "month"])

    pd.testing.assert_frame_equal(restored, table)


def test_few_times_of_day_are_the_only_ones_written(round_trip):
    shifts = np.array(["07:30", "12:15", "18:00"])[HOURS.dt.hour // 8]
    schema, _ = round_trip(make_table(date=HOURS.dt.date, time=shifts), key="id")
    (transform,) = schema.transforms
    assert isinstance(transform, CompositeTime)

    _, times = transform.restore_sources(
        [pd.Series(pd.to_datetime(["2019-01-01 08:00", "2019-01-01 23:00"]))]
    )

    assert times.tolist() == ["07:30", "18:00"]


def test_without_transforms_the_coarsest_part_is_the_time():
    table = make_table(**LAYOUTS["month"])

    schema, _ = infer_schema(
        table, None, key="id", time=["month", "year"], column_types=None, policy=PrivacyPolicy(5)
    )

    assert schema.child.labels == ["year", "month"]
    assert schema.child.time_label == "year"


def test_weeks_match_the_iso_calendar_of_pandas():
    mondays = pd.Series(pd.date_range("1965-01-01", "2035-01-01", freq="W-MON"))
    expected = mondays.dt.isocalendar()[["year", "week"]].to_numpy(np.int64)

    np.testing.assert_array_equal(combine_parts(["year", "week"], expected), from_datetimes(mondays))
    sundays = mondays + pd.Timedelta(days=6)
    np.testing.assert_array_equal(split_instants(["year", "week"], from_datetimes(sundays)), expected)
