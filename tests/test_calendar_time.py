"""`sample(end=)` and `forecast(horizon="30D", as_of=)`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tabdit import TabDiTSynthesizer
from tabdit._sampling.next_events import NextEventSampler, TimeRanges

START = pd.Timestamp("2023-01-02")
CUTOFF = START + pd.Timedelta(days=139)
CHURN_RATE = 0.1


def make_subscriptions():
    """Return weekly payments on each customer's own weekday. After each, a customer leaves at CHURN_RATE."""
    rng = np.random.default_rng(0)
    series = [first_day + 7 * np.arange(rng.geometric(CHURN_RATE)) for first_day in rng.integers(0, 70, 300)]
    rows = [(key, day) for key, days in enumerate(series) for day in days[days < 140]]
    table = pd.DataFrame(rows, columns=["id", "date"])
    plans = rng.choice(["basic", "plus"], len(table))
    return table.assign(date=START + pd.to_timedelta(table["date"], unit="D"), plan=plans)


@pytest.fixture(scope="module")
def subscriptions(tiny_preset):
    table = make_subscriptions()
    return table, TabDiTSynthesizer(tiny_preset, random_state=0).fit(table, key="id")


def test_forecast_has_the_rows_of_the_active_series_at_their_survival_rate(subscriptions):
    table, syn = subscriptions
    last_dates = table.groupby("id")["date"].max()
    active_ids = last_dates.index[last_dates > CUTOFF - pd.Timedelta(days=7)]

    forecast = syn.forecast(table, horizon="28D", as_of=CUTOFF, n_draws=5)

    assert forecast["id"].isin(active_ids).all()
    assert forecast["date"].between(CUTOFF, CUTOFF + pd.Timedelta(days=28), inclusive="right").all()
    expected_count = sum((1 - CHURN_RATE) ** week for week in range(1, 5))
    assert len(forecast) / 5 / len(active_ids) == pytest.approx(expected_count, rel=0.1)
    assert forecast.dtypes.equals(table.assign(draw=0).dtypes)
    assert forecast["draw"].is_monotonic_increasing


def test_draw_depends_only_on_seed_key_and_draw_index(subscriptions):
    table, syn = subscriptions
    history = table[table["id"] < 40]

    forecast = syn.forecast(history, horizon="100D", as_of=CUTOFF, n_draws=6)
    single_draw = syn.forecast(
        history[history["id"] >= 20], end=CUTOFF + pd.Timedelta(days=100), as_of=CUTOFF
    )

    assert len(single_draw) > 10
    assert_frame_equal(single_draw, forecast.query("draw == 0 and id >= 20").reset_index(drop=True))


@pytest.mark.parametrize(("delta", "expected_count"), [(0, 3 * 12), (1, 100)], ids=["stalled", "advancing"])
def test_only_a_stalled_series_ends_at_three_times_the_maximum_length(
    tiny_preset, monkeypatch, recwarn, delta, expected_count
):
    days = np.random.default_rng(0).geometric(0.02, (60, 12)).cumsum(axis=1) // 2
    table = pd.DataFrame({"id": np.arange(60).repeat(12), "date": START + pd.to_timedelta(days.ravel(), "D")})
    syn = TabDiTSynthesizer(replace(tiny_preset, training_length=0.01), random_state=0).fit(table, key="id")

    def advance_by_delta(sampler, state, parents, as_of, seeds):
        times = np.maximum(as_of + 1, state.recent_times[:, 0] + delta)
        return TimeRanges(times, times.copy(), times > sampler.end)

    monkeypatch.setattr(NextEventSampler, "sample_ranges", advance_by_delta)
    forecast = syn.forecast(table[:1], horizon="100D")

    assert (forecast["date"] - table["date"][0]).dt.days.tolist() == [
        1 + delta * row for row in range(expected_count)
    ]
    assert any("end before the requested period" in str(entry.message) for entry in recwarn) == (delta == 0)


def test_forecast_without_rows_has_the_columns(subscriptions):
    table, syn = subscriptions

    for history in (table[:20], table[:0]):
        forecast = syn.forecast(history, horizon="30D", as_of="2030-01-01")

        assert forecast.empty
        assert forecast.dtypes.equals(table.assign(draw=0).dtypes)


def test_row_horizon_starts_after_as_of(subscriptions):
    table, syn = subscriptions

    forecast = syn.forecast(table[table["id"] < 5], horizon=2, as_of=CUTOFF)

    # The weekly time delta is a constraint, which ends the series that have missed a payment.
    assert any("previous date" in rule for rule in syn.rules_)
    active_ids = table.loc[(table["id"] < 5) & (table["date"] > CUTOFF - pd.Timedelta(days=7)), "id"]
    assert forecast["id"].tolist() == active_ids.repeat(2).tolist() != []
    assert (forecast["date"] > CUTOFF).all()


def test_sample_continues_the_active_series_after_the_cutoff(subscriptions):
    _, syn = subscriptions
    end = CUTOFF + pd.Timedelta(days=28)

    sample = syn.sample(300, end=end)

    before_cutoff = syn.sample(300)
    assert_frame_equal(sample[sample["date"] <= CUTOFF].reset_index(drop=True), before_cutoff)
    assert sample["date"].max() <= end
    weekly_counts = ((sample["date"] - CUTOFF).dt.days - 1).floordiv(7).value_counts()
    assert weekly_counts[0] + weekly_counts[3] > weekly_counts[-1] > weekly_counts[3]
    assert (sample.groupby("id")["date"].diff().dropna() == pd.Timedelta(days=7)).all()
    batches = list(syn.sample_batches(300, end=end, batch_rows=1500))
    assert len(batches) > 1
    assert_frame_equal(pd.concat(batches), sample)


def test_early_end_drops_rows_and_series(subscriptions):
    _, syn = subscriptions
    full_sample = syn.sample(50)

    sample = syn.sample(50, end="2023-01-31 23:00")

    assert_frame_equal(sample, full_sample.query("date <= '2023-01-31'").reset_index(drop=True))
    assert 0 < sample["id"].nunique() < 50


def test_start_end_and_where_combine(subscriptions):
    _, syn = subscriptions

    sample = syn.sample(200, start="2025-03-03", end="2025-03-24", where={"plan": "plus"})

    counts = sample["date"].value_counts().sort_index()
    assert counts.index.tolist() == list(pd.date_range("2025-03-03", "2025-03-24", freq="7D"))
    np.testing.assert_allclose(counts / 200, (1 - CHURN_RATE) ** np.arange(4), atol=0.09)
    assert (sample["plan"] == "plus").all()


def test_saved_model_gives_the_same_forecast(subscriptions, tmp_path):
    table, syn = subscriptions
    syn.save(tmp_path / "model.tabdit")

    loaded = TabDiTSynthesizer.load(tmp_path / "model.tabdit")

    assert_frame_equal(loaded.forecast(table, horizon="14D"), syn.forecast(table, horizon="14D"))


def test_one_regular_series_fills_the_period(tiny_preset):
    table = pd.DataFrame({"step": np.arange(60) / 2, "level": np.random.default_rng(0).integers(9, size=60)})
    syn = TabDiTSynthesizer(replace(tiny_preset, window=8), random_state=0).fit(table, time="step")

    assert syn.forecast(table, horizon=2.0)["step"].tolist() == [30, 30.5, 31, 31.5]
    assert syn.forecast(table, as_of=29.7, end=30.9)["step"].tolist() == [30, 30.5]
    assert syn.sample(1, start=100, end=101.2)["step"].tolist() == [100, 100.5, 101]
    with pytest.raises(ValueError, match="would need about 1,999,999,941 rows"):
        syn.forecast(table, horizon=1e9 - 30)
    with pytest.raises(ValueError, match="Pass an earlier end"):
        syn.sample_batches(1, end=1e9)


def test_released_model_forecasts_a_period_under_its_rules():
    directory = Path(__file__).parent / "released" / "format_1"
    syn = TabDiTSynthesizer.load(directory / "bank.tabdit", device="cpu")
    child, parent = (pd.read_parquet(directory / f"{name}.parquet") for name in ("child", "parent"))
    history = child[child["client_id"] == child["client_id"][0]]
    as_of = history["date"].max() + pd.Timedelta(days=5)

    forecast = syn.forecast(history, parent, horizon="45D", as_of=as_of)

    assert len(forecast) > 0
    assert forecast["date"].between(as_of, as_of + pd.Timedelta(days=45), inclusive="right").all()
    np.testing.assert_allclose(history["balance"].iloc[-1] + forecast["amount"].cumsum(), forecast["balance"])


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda _: {"horizon": "7D", "end": "2024-01-01"}, "either horizon"),
        (lambda _: {"as_of": "2024-01-01"}, "either horizon"),
        (lambda table: {"future": table, "as_of": "2024-01-01"}, "cannot be combined with future"),
        (lambda _: {"horizon": "7D", "as_of": "2023-02-01"}, "'history' has rows after as_of='2023-02-01'"),
    ],
)
def test_conflicting_arguments_raise(subscriptions, make_arguments, message):
    table, syn = subscriptions

    with pytest.raises(ValueError, match=message):
        syn.forecast(table, **make_arguments(table))
