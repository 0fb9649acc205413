import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from tabdit import TabDiTSynthesizer, datasets
from tests import observed_cells
from tests._rules import cases
from tests.observed_cells import find_violated_rules, mask_cells, split_history

KEY = "client_id"


@pytest.fixture
def history_and_future(bank_tables):
    return split_history(bank_tables[0].groupby(KEY).head(7).head(21), 4, KEY)


@pytest.fixture(scope="module")
def readings(tiny_preset):
    table = datasets.make_readings(20, random_state=0)
    return table, TabDiTSynthesizer(tiny_preset, random_state=0).fit(table, time="time")


def test_draws_are_consecutive_and_continue_each_history(fitted_synthesizer, bank_tables, history_and_future):
    history = history_and_future[0]
    original = history.copy()

    forecast = fitted_synthesizer.forecast(history, bank_tables[1], horizon=3, n_draws=4)

    assert_frame_equal(history, original)
    assert forecast.dtypes.equals(history.assign(draw=0).dtypes)
    assert forecast.index.equals(pd.RangeIndex(36))
    assert forecast["draw"].tolist() == [draw for draw in range(4) for _ in range(9)]
    assert forecast[KEY].tolist() == [*np.repeat(history[KEY].unique(), 3)] * 4
    assert forecast.groupby("draw")["amount"].sum().nunique() == 4
    for _, draw in forecast.groupby("draw"):
        series = pd.concat([history, draw], ignore_index=True).groupby(KEY)
        assert series["date"].is_monotonic_increasing.all()
        np.testing.assert_allclose(series["amount"].cumsum(), series.obj["balance"], atol=1e-6)


def test_draw_depends_only_on_seed_key_and_draw_index(fitted_synthesizer, bank_tables, history_and_future):
    def run_forecast(history, **options):
        return fitted_synthesizer.forecast(
            history, bank_tables[1], horizon=2, **{"random_state": 1} | options
        )

    forecast = run_forecast(history_and_future[0], n_draws=2)

    assert_frame_equal(run_forecast(history_and_future[0][:4][::-1]), forecast[:2])
    assert not run_forecast(history_and_future[0], n_draws=2, random_state=2).equals(forecast)


def test_each_draw_preserves_future_rows_order_index_and_values(
    fitted_synthesizer, bank_tables, history_and_future
):
    history, expected_rows = history_and_future
    future = expected_rows[[KEY, "date"]].assign(
        date=expected_rows["date"] + pd.to_timedelta(np.arange(9) + 4000.25, "D"),
        payee=["never seen", None, "cafe"] * 3,
        amount=[np.nan, 1e9, 0.123456789] * 3,
    )
    future = future.sample(frac=1, random_state=0).set_axis(list("aabbccdde"))
    original = future.copy()

    forecast = fitted_synthesizer.forecast(history, bank_tables[1], future=future, n_draws=2)

    assert_frame_equal(future, original)
    assert forecast["draw"].tolist() == [0] * 9 + [1] * 9
    assert forecast.drop(columns="payee").notna().all(axis=None)
    for _, draw in forecast.groupby("draw"):
        assert_frame_equal(draw[future.columns].where(future.notna()), future, check_exact=True)


@pytest.mark.slow
def test_observed_future_values_have_training_dtypes(tiny_preset):
    child, synthesizer = observed_cells.fit_every_dtype(tiny_preset)
    history, expected_rows = split_history(child, 4)
    future = mask_cells(expected_rows, 0.3)

    forecast = synthesizer.forecast(history, future=future)

    assert forecast.dtypes.astype(str).equals(child.assign(draw=0).dtypes.astype(str))
    for name, is_observed in future.notna().items():
        assert forecast[name][is_observed].tolist() == expected_rows[name][is_observed].tolist(), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_case",
    [cases.make_bank_case, cases.make_shops_case, cases.make_batting_case, cases.make_warehouse_case],
)
def test_forecasts_satisfy_rules_with_horizon_or_future(make_case, tiny_preset):
    case, synthesizer = observed_cells.fit_rule_case(make_case, tiny_preset)
    history, expected_rows = split_history(case.child.groupby("id").head(9), 3)

    for arguments in ({"horizon": 6}, {"future": mask_cells(expected_rows, 0.6)}):
        assert (
            find_violated_rules(case, history, synthesizer.forecast(history, case.parent, **arguments)) == []
        )


def test_rule_can_end_series_before_horizon(tiny_preset):
    case, synthesizer = observed_cells.fit_rule_case(cases.make_bank_case, tiny_preset)
    history = case.child[:12]
    parent = case.parent.assign(closed=history["date"].max() + pd.Timedelta(days=2))
    assert len(synthesizer.forecast(history, parent, horizon=5)) <= 2


@pytest.mark.slow
def test_forecast_uses_long_history_and_covariates_beyond_training_period(tiny_preset):
    synthesizer = observed_cells.fit_sales(tiny_preset)
    history, expected_rows = split_history(observed_cells.make_sales(40, 45, seed=1), 42)

    forecast = synthesizer.forecast(history, future=expected_rows[["id", "promo"]], n_draws=30)

    assert forecast["day"].tolist() == expected_rows["day"].tolist() * 30
    low, median, high = (forecast["sales"].groupby(level=0).quantile(level) for level in (0.1, 0.5, 0.9))
    # The noise floor is 1.6. Without the promotions the error is 10, and without the history 12.
    assert (median - expected_rows["sales"]).abs().mean() < 7
    assert expected_rows["sales"].between(low, high).mean() > 0.65


@pytest.mark.slow
def test_only_last_window_of_history_is_used(tiny_preset):
    synthesizer = observed_cells.fit_sales(tiny_preset)
    history = observed_cells.make_sales(1, 50, seed=1)
    changed = history.assign(sales=history["sales"].where(history.index >= 10, 0))
    assert_frame_equal(synthesizer.forecast(changed, horizon=3), synthesizer.forecast(history, horizon=3))


def test_missing_history_values_preserve_running_total(fitted_synthesizer, bank_tables, history_and_future):
    history = history_and_future[0][:4]
    forecast = fitted_synthesizer.forecast(
        history.assign(balance=history["balance"][:2]), bank_tables[1], horizon=1
    )
    assert (forecast["balance"] - forecast["amount"]).item() == pytest.approx(history["balance"].iloc[-1])


def test_each_draw_imputes_history_independently_of_batch(
    fitted_synthesizer, bank_tables, history_and_future
):
    first_history = history_and_future[0][:4]
    second_history = history_and_future[0][4:5]
    # A known kind, such as the salary, would determine the amount.
    labels = ["kind", "payee", "amount", "balance"]
    incomplete = first_history.assign(**{label: first_history[label][:2] for label in labels})

    single_result, batch_result = (
        fitted_synthesizer.forecast(history, bank_tables[1], horizon=1, n_draws=10, random_state=0)
        for history in (incomplete, pd.concat([incomplete, second_history]))
    )

    assert (single_result["balance"] - single_result["amount"]).round(2).nunique() > 1
    assert_frame_equal(single_result, batch_result[::2].reset_index(drop=True))


def test_entity_keeps_identifier_and_rare_or_unseen_constants(tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)
    history = child[:24].assign(plan="new", height=1.23456)
    constants = ["id", "town", "plan", "height", "card"]

    forecast = synthesizer.forecast(history, horizon=8)

    assert_frame_equal(forecast[constants], history[constants], check_exact=True)
    assert not forecast["note"].dropna().isin(history["note"]).any()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("day", "2025-03-04 05:06", pd.Timestamp("2025-03-04 05:06")),
        ("day", pd.Timestamp("2025-03-04").date(), pd.Timestamp("2025-03-04")),
        ("day", pd.Timestamp("2025-03-04", tz="Asia/Tokyo"), pd.Timestamp("2025-03-04")),
        ("height", "1.23456", 1.23456),
        ("fee", 1234.5, "$1,234.50"),
        ("fee", "waived", "waived"),
        ("holiday", 0, "0"),
    ],
)
def test_future_value_is_converted_to_training_type(name, value, expected, tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)

    forecast = synthesizer.forecast(child[:1], future=pd.DataFrame({"id": 0, name: [value, None]}))[name]

    assert forecast.dtype == child[name].dtype
    assert forecast[0] == expected
    assert forecast.notna().all()


def test_empty_history_and_future_are_accepted(fitted_synthesizer, bank_tables, history_and_future):
    history, expected_rows = history_and_future
    empty_forecast = history[:0].assign(draw=0)

    assert fitted_synthesizer.forecast(history[:0], bank_tables[1], horizon=2).dtypes.equals(
        empty_forecast.dtypes
    )
    assert_frame_equal(
        fitted_synthesizer.forecast(history, bank_tables[1], future=expected_rows[:0], n_draws=2),
        empty_forecast,
    )
    # A series without a history starts as a sampled one does.
    forecast = fitted_synthesizer.forecast(history[:4], bank_tables[1], future=expected_rows[[KEY]])[3:]
    np.testing.assert_allclose(forecast.groupby(KEY)["amount"].cumsum(), forecast["balance"], atol=1e-6)


def test_single_series_continues_from_last_time_or_at_index_times(readings):
    table, synthesizer = readings
    times = pd.date_range("2023-02-01", periods=3, freq="h", unit="s")

    forecast = synthesizer.forecast(table[-9:], horizon=3)
    indexed_forecast = synthesizer.forecast(table[-9:].set_index("time"), future=pd.DataFrame(index=times))

    assert forecast["time"].tolist() == list(pd.date_range("2023-01-21", periods=3, freq="h"))
    assert_series_equal(indexed_forecast["time"], times.to_series(name="time"), check_freq=False)


@pytest.mark.parametrize("start", ["1999-12-31 22:00", "2031-07-01"])
def test_single_series_is_sampled_from_any_start(start, readings):
    table, synthesizer = readings

    sample = synthesizer.sample(1, length=30, start=start)

    assert sample.dtypes.equals(table.dtypes)
    assert sample["time"].tolist() == list(pd.date_range(start, periods=30, freq="h"))


@pytest.mark.parametrize("start", ["soon", "01/07/2024", 5, pd.NaT])
def test_invalid_or_ambiguous_start_raises(start, readings):
    with pytest.raises(ValueError, match=r"start=.* is not a time"):
        readings[1].sample(1, start=start)


def test_start_outside_dtype_range_raises(tiny_preset):
    table = pd.DataFrame({"day": pd.date_range("2024", periods=20, unit="ns")})

    with pytest.raises(ValueError, match=r"start=.* lies outside the times that column 'day' can hold"):
        TabDiTSynthesizer(tiny_preset).fit(table, time="day").sample(1, start="2300-01-01")


def test_key_only_table_supports_forecast_and_impute(tiny_preset):
    child = pd.DataFrame({"id": np.repeat(range(8), 3)})
    synthesizer = TabDiTSynthesizer(tiny_preset).fit(child, key="id")

    assert synthesizer.forecast(child[:6], horizon=2)["id"].tolist() == [0, 0, 1, 1]
    assert synthesizer.forecast(child, future=child[2:4])["id"].tolist() == [0, 1]
    assert synthesizer.impute(child).equals(child)


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda _: {}, "either horizon"),
        (lambda future: {"horizon": 3, "future": future}, "either horizon"),
        (lambda _: {"horizon": 0}, "horizon must be at least 1"),
        (lambda _: {"horizon": 1, "n_draws": 0}, "n_draws must be at least 1"),
        (lambda _: {"horizon": 10**6, "n_draws": 10**6}, "at most 4,000,000,000 cells"),
        (lambda future: {"future": future[["date"]]}, "'future' has no key column 'client_id'"),
        (lambda future: {"future": future.assign(knd=1)}, "'future' has a column 'knd'.*Did you mean 'kind'"),
        (lambda future: {"future": future.assign(amount="much")}, "'amount' of table 'future'.*'much'"),
        (lambda future: {"future": future.assign(date="2020-01-01")}, "9 rows whose 'date' lies before"),
        (lambda future: {"future": future.assign(client_id=999)}, "'future' has 9 rows with a key that"),
    ],
)
def test_invalid_input_raises_with_cause(
    make_arguments, message, fitted_synthesizer, bank_tables, history_and_future
):
    with pytest.raises(ValueError, match=message):
        fitted_synthesizer.forecast(
            history_and_future[0], bank_tables[1], **make_arguments(history_and_future[1])
        )


def test_independent_rows_and_draw_column_raise(tiny_preset):
    case, synthesizer = observed_cells.fit_rule_case(cases.make_stays_case, tiny_preset)
    with pytest.raises(ValueError, match="forecast needs series"):
        synthesizer.forecast(case.child, horizon=1)
    table = observed_cells.make_sales(10, 5, seed=0).rename(columns={"promo": "draw"})
    with pytest.raises(ValueError, match="adds a column 'draw'"):
        TabDiTSynthesizer(tiny_preset).fit(table, key="id").forecast(table, horizon=1)
