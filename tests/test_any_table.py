"""End-to-end fits on generated and edge-case tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from tabdit import TabDiTSynthesizer
from tests._codecs.strategies import COLUMNS, TIME_COLUMNS, draw_tables
from tests.presets import MODEL_NAMES, make_preset_estimator


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_dtypes(frame):
    return list(zip(frame.columns, map(str, frame.dtypes), strict=True))


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(generated=draw_tables(), name=st.sampled_from(MODEL_NAMES))
def test_generated_tables_keep_dtypes_and_time_order(generated, name, tiny_preset, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "generated.tabdit"
    synthesizer = make_preset_estimator(name, tiny_preset).fit(
        generated.child, generated.parent, key=generated.key, time=generated.time
    )
    synthesizer.save(path)
    loaded = type(synthesizer).load(path)

    sample, parents = synthesizer.sample(generated.parent), loaded.sample_parents(20)

    assert_frame_equal(loaded.sample(generated.parent), sample)
    assert list_dtypes(sample) == list_dtypes(loaded.sample(parents)) == list_dtypes(generated.child)
    assert list_dtypes(parents) == list_dtypes(generated.parent)
    assert set(sample["id"]) <= set(generated.parent["id"])
    if generated.time:
        times = sample[generated.time]
        if len(times) and isinstance(times[0], str):
            times = pd.to_datetime(times, dayfirst="." in times[0])
        assert all(list(values) == sorted(values) for _, values in times.groupby(sample["id"].astype(str)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["business days", "month ends", "hourly with a clock change", "milliseconds"]
)
@pytest.mark.parametrize("model", ["default", "paper"])
def test_sampled_times_lie_on_training_grid(name, model, tiny_preset, rng):
    steps = np.concatenate([np.sort(rng.choice(100, 12, replace=False)) for _ in range(40)])
    child = pd.DataFrame({"id": np.repeat(range(40), 12), "when": TIME_COLUMNS[name](steps)})

    sample = make_preset_estimator(model, tiny_preset).fit(child, key="id").sample(100)

    assert sample["when"].isin(TIME_COLUMNS[name](np.arange(100))).all()
    # The paper's argmax decoding gives a barely trained model few distinct values.
    assert sample["when"].nunique() > (30 if model == "default" else 1)


@pytest.mark.parametrize("model", ["default", "paper"])
def test_sampled_numbers_lie_on_training_grid_and_in_range(model, tiny_preset, rng):
    indices = rng.integers(0, 100, (5, 600))
    names = ["steps of 5", "tiny", "huge", "19 digits", "infinities"]
    table = pd.DataFrame({name: COLUMNS[name](values) for name, values in zip(names, indices, strict=True)})

    sample = (
        make_preset_estimator(model, tiny_preset)
        .set_params(column_types={"19 digits": "number"})
        .fit(table)
        .sample(500)
    )

    for name in names:
        assert sample[name].isin(COLUMNS[name](np.arange(100))).all(), name
    if model == "default":
        assert set(sample["infinities"]) == set(table["infinities"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert_table",
    [
        lambda child: child.iloc[::-1],
        lambda child: child.set_index("client_id"),
        lambda child: child.set_axis([7] * len(child)),
        pa.Table.from_pandas,
        pl.from_pandas,
    ],
    ids=["newest first", "key in the index", "any index", "Arrow", "polars"],
)
def test_equivalent_input_formats_give_equal_samples(convert_table, bank_tables, fitted_synthesizer):
    child, parent = bank_tables

    synthesizer = clone(fitted_synthesizer).fit(convert_table(child), parent, key="client_id")

    assert_frame_equal(
        synthesizer.sample(parent.head(8)), fitted_synthesizer.sample(parent.head(8)), check_dtype=False
    )


@pytest.mark.parametrize("model", ["default", "paper"])
def test_fraction_of_childless_parents_is_preserved(model, tiny_preset, rng):
    parent = pd.DataFrame({"id": range(1000)})
    child = pd.DataFrame({"id": np.repeat(range(300), 2), "x": rng.normal(size=600)})

    sample = make_preset_estimator(model, tiny_preset).fit(child, parent, key="id").sample(4000)

    assert sample["id"].nunique() / 4000 == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_missing_time_fraction_is_preserved(bank_tables, tiny_preset, rng):
    child = bank_tables[0].assign(date=bank_tables[0]["date"].mask(rng.random(len(bank_tables[0])) < 0.2))

    sample = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="client_id").sample(50)

    assert sample["date"].isna().mean() == pytest.approx(0.2, abs=0.1)
    assert sample.dropna(subset="date").groupby("client_id")["date"].is_monotonic_increasing.all()


@pytest.mark.slow
@pytest.mark.parametrize("entity_count", [1, 3, 5])
def test_few_long_series_keep_categories_and_time_grid(entity_count, tiny_preset, rng):
    hours = pd.date_range("2024-01-01", periods=400, freq="h")
    child = pd.DataFrame({"sensor": np.repeat(range(entity_count), 400), "at": np.tile(hours, entity_count)})
    child["state"] = rng.choice(["on", "off"], len(child))

    sample = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="sensor").sample(2)

    assert set(sample["state"]) == {"on", "off"}
    assert (sample.groupby("sensor")["at"].diff().dropna() == pd.Timedelta(hours=1)).all()
    assert (sample.groupby("sensor").size() > 350).all()
