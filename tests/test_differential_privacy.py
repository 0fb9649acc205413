import datetime as dt
import json
import pickle
import sys
import warnings
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

import tabdit
from tabdit import AutoregressiveSynthesizer, Config, TabDiTSynthesizer
from tabdit._privacy import mechanisms

RULES = ["fee <= amount", "total = amount + fee", "amount >= 1"]
CANARY = "canary-7f3a"


def make_tables(entity_count):
    rng = np.random.default_rng(0)
    parent = pd.DataFrame(
        {
            "id": np.arange(entity_count),
            "plan": pd.Categorical(rng.choice(["free", "paid"], entity_count)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=entity_count), "D"),
        }
    )
    rows = parent.loc[parent.index.repeat(rng.integers(4, size=entity_count))].reset_index(drop=True)
    amounts = rng.integers(100, 900, len(rows)) + 5000 * (rows["plan"] == "paid")
    fees = rng.integers(90, size=len(rows))
    child = pd.DataFrame(
        {
            "id": rows["id"],
            "date": rows["joined"] + pd.to_timedelta(7 * rows.groupby("id").cumcount(), "D"),
            "kind": rng.choice(["card", "cash", None], len(rows)),
            "amount": amounts / 100,
            "fee": fees / 100,
            "total": (amounts + fees) / 100,
        }
    )
    return child, parent


def add_outlier_entity(child, parent):
    """Prepend an entity with many rows, new categories, extreme numbers and a finer precision."""
    times = pd.date_range("1700-01-01 01:02:03.456", periods=300, freq="-7h").as_unit(child["date"].dt.unit)
    amounts = np.resize([1e300, -np.inf, np.nan, 1e-20, 0.12345678], len(times))
    rows = pd.DataFrame(
        {"id": -1, "date": times, "kind": CANARY, "amount": amounts, "fee": 1e9, "total": 0.0}
    )
    parent_row = pd.DataFrame({"id": [-1], "plan": CANARY, "joined": times[:1]})
    return (
        pd.concat([rows, child], ignore_index=True).astype(child.dtypes),
        pd.concat([parent_row, parent], ignore_index=True).astype(
            {"plan": "category", "joined": parent["joined"].dtype}
        ),
    )


@pytest.fixture(scope="module")
def tables():
    return make_tables(600)


@pytest.fixture(scope="module")
def synthesizer(tables):
    estimator = TabDiTSynthesizer(
        Config(training_length=0.8), epsilon=50, delta=1e-9, rules=RULES, random_state=0
    )
    return estimator.fit(*add_outlier_entity(*tables), key="id")


def test_ledger_adds_up_to_the_budget(synthesizer):
    ledger = synthesizer.privacy_ledger_

    assert ledger["mechanism"].tolist() == ["discrete Laplace", "discrete Gaussian histograms", "DP-SGD"]
    assert 49.99 < ledger["epsilon"].sum() <= 50
    assert 0 < ledger["delta"].sum() <= 1e-9
    assert synthesizer.history_.empty


def test_samples_have_the_dtypes_rules_and_dependencies_of_the_data(synthesizer, tables):
    parents = synthesizer.sample_parents(400)
    sample = synthesizer.sample(parents)

    assert sample.dtypes.equals(tables[0].dtypes)
    assert sorted(synthesizer.rules_) == sorted(RULES)
    assert (sample["fee"] <= sample["amount"]).all()
    assert (sample["amount"] >= 1).all()
    np.testing.assert_allclose(sample["total"], sample["amount"] + sample["fee"])
    assert sample["kind"].isna().mean() == pytest.approx(1 / 3, abs=0.15)
    assert sample.groupby("id")["date"].diff().mode()[0] == pd.Timedelta(days=7)
    rows = sample.merge(parents)
    assert (rows.groupby("id")["date"].first() == rows.groupby("id")["joined"].first()).mean() > 0.8
    assert ((rows["amount"] > 30) == (rows["plan"] == "paid")).mean() > 0.65


def test_length_start_end_and_batches_work(synthesizer):
    assert (
        synthesizer.sample(5, start="2031-05-05", end="2031-07-01")["date"].between("2031", "2031-07").all()
    )
    sample = synthesizer.sample(20, length=6, start="2031-05-05")

    assert (sample.groupby("id").size() == 6).all()
    assert (sample.groupby("id")["date"].first() == "2031-05-05").all()
    pd.testing.assert_frame_equal(
        pd.concat(synthesizer.sample_batches(30, batch_rows=20)), synthesizer.sample(30)
    )


def test_forecasts_continue_each_series_beyond_the_training_period(synthesizer, tables):
    child, parent = tables
    history = child[:40].assign(date=child["date"] + pd.Timedelta(days=3000))

    forecast = synthesizer.forecast(history, parent[parent["id"].isin(history["id"])], horizon=2, n_draws=3)

    assert (forecast.groupby(["id", "draw"]).size() == 2).all()
    assert forecast.groupby("draw")["amount"].sum().is_unique
    first_deltas = forecast.groupby("id")["date"].first() - history.groupby("id")["date"].last()
    assert first_deltas.mode()[0] == pd.Timedelta(days=7)


def test_model_file_has_no_canary_and_loads_without_the_extra(synthesizer, tmp_path, monkeypatch):
    path = tmp_path / "model.tabdit"
    synthesizer.save(path)
    for name in ("opendp.prelude", "opacus.accountants.analysis.rdp"):
        monkeypatch.setitem(sys.modules, name, None)

    for restored in (tabdit.load(path), pickle.loads(pickle.dumps(synthesizer))):
        assert restored.epsilon == 50
        pd.testing.assert_frame_equal(restored.privacy_ledger_, synthesizer.privacy_ledger_)
        pd.testing.assert_frame_equal(restored.sample(20), synthesizer.sample(20))
    assert CANARY.encode() not in path.read_bytes() + pickle.dumps(synthesizer)
    with pytest.raises(ImportError, match=r"pip install 'tabdit\[dp\]'"):
        clone(synthesizer).fit(pd.DataFrame({"a": [1]}))


class MechanismRecorder:
    """Replaces the mechanisms by the identity or, given an earlier recording, by its outputs."""

    def __init__(self, monkeypatch, recording=None):
        self.calls = []
        self.recording = recording
        # Every entity is in every batch, and its first rows are selected.
        monkeypatch.setattr(mechanisms, "draw_secret_uniform", np.zeros)
        for name in ("release_count", "release_histogram", "release_frequent_keys", "release_sum"):
            monkeypatch.setattr(mechanisms, name, self.release_value)

    def release_value(self, value, *noise_parameters):
        self.calls.append((value, noise_parameters))
        if self.recording:
            value, _ = self.recording.calls[len(self.calls) - 1]
        return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


def read_file_content(path):
    """Return all bytes, with the JSON header parsed, since safetensors writes its keys in random order."""
    content = path.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:header_end]), content[header_end:]


def compute_distance(first, second):
    if isinstance(first, Counter):
        return (first - second).total() + (second - first).total()
    return np.linalg.norm(np.atleast_1d(first - second))


@pytest.mark.parametrize("has_key", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_neighbors_differ_only_in_mechanism_inputs_and_by_at_most_one(has_key, tmp_path, monkeypatch):
    """Together with the mechanisms' own guarantees, this is the proof of differential privacy."""
    child, parent = make_tables(150)
    child["empty"] = np.nan
    neighbors = [(child, parent), add_outlier_entity(child, parent)]
    if not has_key:
        neighbors = [(child,), (neighbors[1][0].iloc[299:],)]
    recorders = []
    outputs = []
    for neighbor in neighbors:
        recorders.append(MechanismRecorder(monkeypatch, *recorders))
        estimator = AutoregressiveSynthesizer(epsilon=100, max_time=0.05, rules=RULES, random_state=0)
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            estimator.fit(*neighbor, key="id" if has_key else None).save(tmp_path / "model.tabdit")
        messages = [str(warning.message) for warning in caught_warnings]
        outputs.append(
            (read_file_content(tmp_path / "model.tabdit"), messages, estimator.summary().to_dict())
        )

    assert outputs[0] == outputs[1]
    distances = []
    for first, second in zip(recorders[0].calls, recorders[1].calls, strict=True):
        assert first[1] == second[1]
        distances.append(compute_distance(first[0], second[0]))
    assert max(distances) <= 1
    assert distances[-1] > 0.1


@pytest.mark.slow
def test_dtypes_round_trip():
    numbers = np.arange(1000) % 4
    times = pd.Series(pd.Timestamp("2021-03-01 08:00") + pd.to_timedelta(numbers * 25, "h"))
    words = pd.Series(np.array(["a", "b", "c", "d"])[numbers])
    table = pd.DataFrame(
        {
            "flag": numbers > 1,
            ("odd", 1): pd.Series(numbers, dtype="UInt8").where(numbers > 0),
            3: (numbers / 10).astype("float32"),
            "zoned": times.dt.tz_localize("Europe/Rome"),
            "date": pd.Series([dt.date(2020, 1 + number, 1) for number in numbers], dtype=object),
            "text_time": times.astype(str),
            "period": pd.Series(pd.period_range("2020-01", periods=4, freq="M")[numbers]),
            "duration": pd.to_timedelta(numbers, "min"),
            "decimal": [Decimal(int(number)).scaleb(-2) for number in numbers],
            "arrow": words.astype(pd.ArrowDtype(pa.string())),
            "text_number": (numbers + 0.5).astype(str),
            "code": numbers * 100,
        }
    )
    column_types = {"text_number": "number", "code": "category"}
    estimator = TabDiTSynthesizer(epsilon=1e4, max_time=0, column_types=column_types)

    sample = estimator.fit(table.assign(surname=words)).sample(100)

    assert sample.dtypes[:-1].equals(table.dtypes)
    assert sample["surname"].is_unique
    for label in table:
        assert sample[label].dropna().isin(table[label]).mean() > 0.8, label


def test_parquet_dtypes_do_not_depend_on_nulls(tmp_path):
    dtypes = []
    for last_value in (1, None):
        pq.write_table(pa.table({"count": [1] * 99 + [last_value]}), tmp_path / "rows.parquet")
        estimator = TabDiTSynthesizer(epsilon=50, max_time=0).fit(tmp_path / "rows.parquet")
        dtypes.append(estimator.sample(1)["count"].dtype)

    assert dtypes == ["Int64", "Int64"]


@pytest.mark.parametrize("cause", ["partitions", "int96", "schemas"])
def test_parquet_with_inferred_dtypes_is_rejected(tmp_path, cause):
    table = pa.table({"zip": [123, 456], "time": pa.array([0, 1], pa.timestamp("ns"))})
    if cause == "partitions":
        pq.write_to_dataset(table, tmp_path, partition_cols=["zip"])
    else:
        pq.write_table(table, tmp_path / "0.parquet", use_deprecated_int96_timestamps=cause == "int96")
    if cause == "schemas":
        pq.write_table(table.set_column(0, "zip", [["00123", None]]), tmp_path / "1.parquet")

    with pytest.raises(ValueError, match=r"Table 'child' is Parquet .* would be inferred from the data"):
        TabDiTSynthesizer(epsilon=1).fit(tmp_path)


def test_model_file_states_the_budget_of_its_fit(tmp_path):
    syn = TabDiTSynthesizer(epsilon=50, max_time=0).fit(pd.DataFrame({"kind": ["a", "b"] * 50}))

    syn.set_params(epsilon=1, delta=1e-9).save(tmp_path / "model.tabdit")

    loaded = tabdit.load(tmp_path / "model.tabdit")
    assert (loaded.epsilon, loaded.delta) == (50, 1e-6)


def test_too_few_entities_give_warnings_and_no_values():
    table = pd.DataFrame({"id": ["a", "a", "b"], "label": CANARY, "amount": [1.5, 2.5, 3.5]})

    with pytest.warns(UserWarning, match="no values that enough entities share"):
        sample = TabDiTSynthesizer(epsilon=1, max_time=0).fit(table, key="id").sample(5)

    assert list(sample) == list(table)
    assert CANARY not in set(sample["label"])


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"epsilon": 0}, {}, "epsilon must be from"),
        ({"delta": 1}, {}, "delta must be at least"),
        ({"checkpoint_dir": "checkpoints"}, {}, "spend the budget twice"),
        ({"preset": "paper"}, {}, "has its own network"),
        ({"rules": ["kind is fixed by fee"]}, {}, "supports only rules that state"),
        ({}, {"time": "date"}, "series of one entity"),
        ({}, {"child": "rows.csv"}, "treats dtypes as public"),
    ],
)
def test_unsound_arguments_are_rejected(parameters, arguments, message, tables):
    with pytest.raises(ValueError, match=message):
        TabDiTSynthesizer(**{"epsilon": 1} | parameters).fit(**{"child": tables[0]} | arguments)


def test_calls_that_need_an_imputer_name_the_alternative(synthesizer, tables):
    with pytest.raises(ValueError, match="on a sample of this one"):
        synthesizer.impute(*tables)
