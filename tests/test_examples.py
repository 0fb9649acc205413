"""Run the example scripts on little data, with a tiny model."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from matplotlib import pyplot

from tabdit import TabDiTSynthesizer, datasets

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run_example(tiny_preset, bank_tables, monkeypatch, tmp_path):
    """Return a function that runs a script with `preset`, and returns its variables."""
    fit = TabDiTSynthesizer.fit
    readings = datasets.make_readings(20, random_state=0)
    monkeypatch.setattr(datasets, "make_readings", lambda *_, **__: readings)
    monkeypatch.chdir(tmp_path)

    def run_script(name, preset=tiny_preset, tables=bank_tables):
        def fit_preset(syn, *arguments, **options):
            return fit(syn.set_params(preset=preset, max_time=None), *arguments, **options)

        monkeypatch.setattr(TabDiTSynthesizer, "fit", fit_preset)
        monkeypatch.setattr(datasets, "make_transactions", lambda *_, **__: tables)
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))

    yield run_script
    pyplot.close("all")


def test_rebalance_grows_minority_to_half_of_majority(run_example):
    variables = run_example("rebalance")
    labels = variables.y_train
    assert variables.pipeline[0].sampling_strategy_ == {True: (~labels).sum() // 2 - labels.sum()}


@pytest.mark.slow
def test_classifier_trained_on_synthetic_beats_majority_class(run_example, tiny_preset):
    # Each segment's amounts have their own range, which a short fit can learn.
    child, parent = datasets.make_transactions(150, random_state=0)
    child = child.groupby("client_id").head(4)[["client_id"]]
    parent = parent[["client_id", "segment"]]
    segment_codes = parent.set_index("client_id")["segment"].astype("category").cat.codes.astype(int)
    child["amount"] = 100 * child["client_id"].map(segment_codes) + child.index % 7

    preset = replace(tiny_preset, handover=0, foresight=False, training_length=1.5)
    variables = run_example("train_on_synthetic", preset, (child, parent))

    majority_fraction = variables.test_parent["segment"].value_counts(normalize=True).max()
    assert variables.accuracies["real"] == 1
    assert variables.accuracies["synthetic"] > 0.85 > majority_fraction


@pytest.mark.slow
def test_long_series_covers_two_weeks_hourly(run_example):
    expected = pd.date_range("2024-07-01", periods=336, freq="h")
    assert run_example("long_series").summer["time"].tolist() == list(expected)


def test_single_table_samples_conditions_and_imputes(run_example):
    variables = run_example("single_table")
    assert variables.sample.dtypes.equals(variables.customers.dtypes)
    assert variables.churned["left"].sum() == 100
    assert variables.imputed["age"].count() == 100 > variables.customers["age"][:100].count()


@pytest.mark.slow
def test_impute_fills_masked_cells_and_keeps_observed_rows(run_example):
    variables = run_example("impute")
    is_observed = ~variables.is_masked
    assert variables.imputed[["amount", "balance"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(variables.imputed[is_observed], variables.test[is_observed])


@pytest.mark.slow
def test_forecast_has_all_draws_and_writes_figure(run_example, tmp_path):
    variables = run_example("forecast")
    draw_counts = variables.draws.groupby("time")["load"].count().to_dict()
    assert draw_counts == dict.fromkeys(variables.actual["time"], 50)
    assert pyplot.imread(tmp_path / "forecast.png").std() > 0


@pytest.mark.slow
def test_rank_and_score_finds_the_tampered_row(run_example):
    variables = run_example("rank_and_score")
    assert variables.scores.idxmin() == variables.tampered.index[10]
    assert variables.payees["rank"].tolist() == [1, 2, 3] * variables.test["client_id"].nunique()


@pytest.mark.slow
def test_scenarios_satisfy_their_conditions(run_example):
    variables = run_example("scenarios")
    assert variables.clients["age"].between(19, 30).all()
    assert variables.payments["amount"].between(-50, -10).tolist() == [True] * 100
