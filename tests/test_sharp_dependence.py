"""Samples keep dependencies that are sharper than a softmax over bins can learn from few rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tabdit import Config, TabDiTSynthesizer
from tabdit._encoding import fields, predictors

SMALL_PRESET = Config(width=32, memory=32, head_width=32, batch_rows=256, handover=0, foresight=False)


def fit_small(*tables, training_length, **arguments):
    preset = replace(SMALL_PRESET, training_length=training_length)
    return TabDiTSynthesizer(preset, random_state=0, verbose=False).fit(*tables, **arguments)


@pytest.mark.parametrize("has_token_blocks", [False, True])
def test_columns_are_equal_as_often_as_in_the_data(monkeypatch, has_token_blocks):
    if has_token_blocks:
        monkeypatch.setattr(fields, "_MAX_FULL_SOFTMAX_TOKENS", 50)
    rng = np.random.default_rng(0)
    branches = rng.integers(0, 70, 1000)
    homes = np.where(rng.random(1000) < 0.67, branches, rng.integers(0, 70, 1000))
    table = pd.DataFrame({"branch": branches, "home": homes}).map("D{}".format)

    sample = fit_small(table, training_length=0.1).sample(3000)

    assert (sample["branch"] == sample["home"]).mean() == pytest.approx(0.67, abs=0.05)
    assert set(sample["home"]) == set(table["home"])


@pytest.mark.slow
def test_coordinates_stay_near_their_towns():
    rng = np.random.default_rng(1)
    towns = rng.uniform([-30, 110], [-10, 150], (10, 2))
    points = towns[rng.integers(10, size=2000)] + rng.normal(0, 0.04, (2000, 2))
    table = pd.DataFrame(points.round(5), columns=["lat", "lon"])

    sample = TabDiTSynthesizer(random_state=0, verbose=False).fit(table).sample(2000)

    distances = np.linalg.norm(sample.to_numpy()[:, None] - towns, axis=2).min(axis=1)
    assert (distances < 0.3).mean() > 0.9


@pytest.mark.slow
def test_tracks_start_at_their_parents_and_keep_their_step_size():
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"device": range(150), "home": rng.normal(47, 0.06, 150).round(6)})
    points = parent[["home"]].to_numpy() + rng.normal(0, 0.001, (150, 24)).cumsum(axis=1)
    child = pd.DataFrame({"device": np.repeat(range(150), 24), "lat": points.ravel().round(6)})

    sample = fit_small(child, parent, key="device", time=None, training_length=0.3).sample(parent)

    tracks = sample.groupby("device")["lat"]
    assert tracks.diff().abs().median() == pytest.approx(0.6745 * 0.001, rel=0.15)
    assert (tracks.diff().abs() > 0.01).mean() < 0.005
    assert np.median(np.abs(tracks.first().to_numpy() - parent["home"])) < 0.002


@pytest.mark.slow
@pytest.mark.parametrize("growth_rate", [0.015, -0.004])
def test_single_trend_keeps_its_growth_rate_within_the_privacy_bounds(growth_rate):
    table = pd.DataFrame({"quarter": pd.date_range("1950-01-01", periods=290, freq="QS")})
    table["output"] = (
        2500 * np.exp(np.random.default_rng(0).normal(growth_rate, 0.009, 290).cumsum())
    ).round(1)

    sample = fit_small(table, time="quarter", training_length=0.3).sample(10, length=200)

    log_outputs = np.log(sample["output"].to_numpy()).reshape(10, 200)
    assert np.diff(log_outputs).mean() == pytest.approx(growth_rate, rel=0.25)
    assert table["output"].min() < sample["output"].min() < sample["output"].max() < table["output"].max()


@pytest.mark.slow
def test_interest_follows_the_previous_balance():
    rng = np.random.default_rng(0)
    kinds = rng.choice(["interest", "payment"], 2400, p=[0.2, 0.8])
    balances = rng.lognormal(9, 0.7, 2400).round(2)
    interest = 0.004 * np.roll(balances, 1) * rng.normal(1, 0.1, 2400)
    amounts = np.where(kinds == "interest", interest, rng.lognormal(5, 1, 2400)).round(2)
    child = pd.DataFrame({"id": np.arange(2400) // 24, "kind": kinds, "amount": amounts, "balance": balances})

    sample = fit_small(child, key="id", time=None, training_length=0.2).sample(200)

    rates = (sample["amount"] / sample.groupby("id")["balance"].shift())[
        sample["kind"] == "interest"
    ].dropna()
    assert rates.median() == pytest.approx(0.004, rel=0.03)
    assert rates.between(0.003, 0.005).mean() > 0.9


@pytest.mark.slow
def test_wide_sparse_rows_keep_their_repeats_and_their_runs_of_missing_values(monkeypatch):
    monkeypatch.setattr(fields, "_MAX_FIELDS_TO_COPY_ALL", 0)
    monkeypatch.setattr(predictors, "_MAX_NARROW_TABLE_FIELDS", 0)
    rng = np.random.default_rng(0)
    shape = (150, 24, 3)  # series, rows, columns
    values = rng.integers(100, size=shape).astype(float)
    for row in range(1, 24):
        values[:, row] = np.where(rng.random((150, 3)) < 0.15, values[:, row - 1], values[:, row])
    switch_counts = rng.integers(2, size=(150, 1, 3)) + (rng.random(shape) < 0.05).cumsum(axis=1)
    values[switch_counts % 2 == 0] = np.nan
    child = pd.DataFrame(values.reshape(-1, 3)).add_prefix("x").assign(id=np.arange(3600) // 24)

    sample = fit_small(child, key="id", time=None, training_length=0.2).sample(150)

    series = sample.set_index("id")
    differences = series.groupby("id").diff()
    assert (differences == 0).sum().sum() / differences.notna().sum().sum() == pytest.approx(0.16, abs=0.04)
    assert series.isna().astype(int).groupby("id").diff().abs().mean().mean() == pytest.approx(
        0.05, abs=0.025
    )
