"""The public calls on tables with a time in several columns, or with several numbers in one cell."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer

ENTITY_COUNT = 60
SERIES_LENGTH = 12
ROW_COUNT = ENTITY_COUNT * SERIES_LENGTH
ENTITY_IDS = np.repeat(np.arange(ENTITY_COUNT), SERIES_LENGTH)
PRESSURE_PATTERN = r"\d{2,3}/\d{2,3}"


def draw_series_indices(rng, period_count):
    return np.concatenate(
        [np.sort(rng.choice(period_count, SERIES_LENGTH, replace=False)) for _ in range(ENTITY_COUNT)]
    )


@pytest.fixture(scope="module")
def visit_tables():
    rng = np.random.default_rng(0)
    days, quarter_hours = np.divmod(draw_series_indices(rng, 4 * 40), 40)
    starts = pd.Timestamp("2024-03-13 08:00") + pd.to_timedelta(days * 1440 + quarter_hours * 15, unit="min")
    ends = starts + pd.to_timedelta(rng.integers(5, 90, ROW_COUNT), unit="min")
    pressures = [f"{high:.0f}/{low:.0f}" for high, low in rng.normal([125, 80], [10, 6], (ROW_COUNT, 2))]
    pressures[0] = "990/80"
    weights = [
        f"{weight:.0f} kg" if is_metric else f"{weight * 2.2:.0f} lb"
        for weight, is_metric in zip(rng.uniform(50, 90, ROW_COUNT), rng.random(ROW_COUNT) < 0.6, strict=True)
    ]
    child = pd.DataFrame(
        {
            "time": starts.strftime("%H:%M"),
            "id": ENTITY_IDS,
            "pressure": pressures,
            "date": starts.strftime("%d.%m.%Y"),
            "end": ends.strftime("%H:%M"),
            "weight": weights,
        }
    )
    births = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 15_000, ENTITY_COUNT), unit="D")
    parent = pd.DataFrame(
        {
            "id": range(ENTITY_COUNT),
            "birth_day": births.day,
            "birth_month": births.month,
            "birth_year": births.year,
        }
    )
    return child, parent


@pytest.fixture(scope="module")
def visit_synthesizer(visit_tables, tiny_preset, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "visits.tabdit"
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(*visit_tables, key="id").save(path)
    return TabDiTSynthesizer.load(path)


@pytest.fixture(scope="module")
def sales_table():
    rng = np.random.default_rng(0)
    years, months = np.divmod(draw_series_indices(rng, 36), 12)
    return pd.DataFrame(
        {"id": ENTITY_IDS, "year": 2018 + years, "month": months + 1, "is_december": months == 11}
    )


@pytest.fixture(scope="module")
def sales_synthesizer(sales_table, tiny_preset):
    rules = ["is_december is fixed by month of `year & month`"]
    synthesizer = TabDiTSynthesizer(tiny_preset, rules=rules, random_state=0)
    return synthesizer.fit(sales_table, key="id", time=["month", "year"])


def assert_valid_visits(visits, keys=("id",)):
    times = pd.to_datetime(visits["date"] + visits["time"], format="%d.%m.%Y%H:%M")
    assert times.notna().all()
    assert times.groupby([visits[key] for key in keys]).is_monotonic_increasing.all()
    assert visits["pressure"].str.fullmatch(PRESSURE_PATTERN).all()
    assert visits["weight"].str.fullmatch(r"\d+ (kg|lb)").all()


def assert_valid_sales(sales, keys=("id",)):
    months = sales["year"] * 12 + sales["month"]
    assert (months.groupby([sales[key] for key in keys]).diff().dropna() > 0).all()
    assert (sales["is_december"] == (sales["month"] == 12)).all()


@pytest.mark.slow
def test_sample_has_the_users_columns(visit_synthesizer, visit_tables):
    child, parent = visit_tables

    parents = visit_synthesizer.sample_parents(300)
    sample = visit_synthesizer.sample(parents[:50])

    pd.testing.assert_series_equal(sample.dtypes, child.dtypes)
    pd.testing.assert_series_equal(parents.dtypes, parent.dtypes)
    assert_valid_visits(sample)
    assert (sample["end"] > sample["time"]).all()
    birth_parts = parents.rename(columns=lambda label: label.removeprefix("birth_")).drop(columns="id")
    assert pd.to_datetime(birth_parts, errors="coerce").notna().all()


@pytest.mark.slow
def test_each_number_has_its_own_privacy_bounds(visit_synthesizer):
    sample = visit_synthesizer.sample(100)

    weights = sample["weight"].str.split(expand=True)
    assert sample["pressure"].str.split("/").str[0].astype(int).max() < 200
    assert weights[0][weights[1] == "kg"].astype(int).max() < 110
    assert weights[0][weights[1] == "lb"].astype(int).min() > 90


def test_batches_equal_one_sample(visit_synthesizer):
    options = {"where": {"date": "14.03.2024"}, "length": 3}

    batches = pd.concat(visit_synthesizer.sample_batches(2, batch_rows=3, **options))

    pd.testing.assert_frame_equal(batches, visit_synthesizer.sample(2, **options))


def test_summary_lists_the_users_columns(visit_synthesizer, visit_tables):
    summary = visit_synthesizer.summary()

    assert summary["column"].tolist() == [*visit_tables[0], *visit_tables[1]]
    assert summary["type"].tolist()[:6] == ["time", "key", "number", "time", "time", "number"]
    assert visit_synthesizer.time_ == "date"


@pytest.mark.parametrize(
    "start", ["2024-03-14 09:15", pd.Timestamp("2024-03-14 09:15"), {"date": "14.03.2024", "time": "09:15"}]
)
def test_start_sets_all_parts(visit_synthesizer, start):
    first_rows = visit_synthesizer.sample(3, start=start, length=2).groupby("id").head(1)

    assert first_rows[["date", "time"]].drop_duplicates().to_numpy().tolist() == [["14.03.2024", "09:15"]]


@pytest.mark.parametrize(("start", "month"), [(2019, 1), ((2019, 5), 5), ("2019-05", 5)])
def test_start_may_be_the_first_parts(sales_synthesizer, start, month):
    sample = sales_synthesizer.sample(1, start=start, length=2)

    assert sample.loc[0, ["year", "month"]].tolist() == [2019, month]


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"time": "09:15"}, {"pressure": "121/79", "weight": "150 lb"}])
def test_where_sets_a_source(visit_synthesizer, where):
    sample = visit_synthesizer.sample(10, where=where, length=4)

    assert sample[list(where)].drop_duplicates().to_dict("records") == [where]
    assert_valid_visits(sample)
    assert (sample["end"] > sample["time"]).all()


@pytest.mark.parametrize(
    ("where", "length"), [({"year": 2019}, None), ({"month": 12}, None), ({"month": 3}, 3)]
)
def test_where_on_a_part_keeps_order_and_rules(sales_synthesizer, where, length):
    sample = sales_synthesizer.sample(10, where=where, length=length)

    assert sample[list(where)].drop_duplicates().to_dict("records") == [where]
    assert sample["id"].nunique() == 10
    assert_valid_sales(sample)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"month": 13}, "no valid month"),
        ({"year": 2019, "month": 1}, "start="),
        ({"mnth": 1}, "mean 'month'"),
    ],
)
def test_invalid_where_names_the_users_column(sales_synthesizer, where, message):
    with pytest.raises(ValueError, match=message):
        sales_synthesizer.sample(1, where=where)


def test_impute_fills_parts_and_keeps_observed_cells(visit_synthesizer, visit_tables):
    child, parent = visit_tables
    is_hidden = np.random.default_rng(1).random((240, child.shape[1])) < [0.2, 0, 0.2, 0.1, 0.2, 0.2]
    observed = child[:240].mask(is_hidden)

    imputed = visit_synthesizer.impute(observed, parent)

    pd.testing.assert_frame_equal(imputed.mask(is_hidden), observed)
    assert imputed.notna().all(axis=None)
    assert_valid_visits(imputed)
    assert (imputed["end"] > imputed["time"]).all()


def test_impute_fills_only_the_selected_part(sales_synthesizer, sales_table):
    observed = sales_table[:120].astype({"year": float, "month": float})
    observed.loc[1::5, "month"] = np.nan
    observed.loc[3::10, "year"] = np.nan

    imputed = sales_synthesizer.impute(observed, columns=["month"])

    pd.testing.assert_frame_equal(imputed.drop(columns="month"), observed.drop(columns="month"))
    assert imputed["month"].notna().all()
    assert_valid_sales(imputed.dropna())


def test_forecast_completes_future_dates(visit_synthesizer, visit_tables):
    child, parent = visit_tables
    is_future = np.arange(120) % SERIES_LENGTH >= 8
    history = child[:120][~is_future]
    future = child[:120].loc[is_future, ["id", "date", "weight"]]

    forecast = visit_synthesizer.forecast(history, parent, future=future, n_draws=2)

    assert list(forecast) == [*child, "draw"]
    assert forecast["time"][: len(future)].tolist() != forecast["time"][len(future) :].tolist()
    for _, draw in forecast.groupby("draw"):
        pd.testing.assert_frame_equal(draw[list(future)], future)
        assert_valid_visits(pd.concat([history, draw]))


def test_forecast_continues_after_the_history(sales_synthesizer, sales_table):
    forecast = sales_synthesizer.forecast(sales_table[:60], horizon=3)

    assert_valid_sales(pd.concat([sales_table[:60], forecast], ignore_index=True))
    with pytest.raises(ValueError, match="whose 'year' lies before the end of the history, such as 2017"):
        sales_synthesizer.forecast(sales_table[:12], future=pd.DataFrame({"id": [0], "year": [2017]}))
