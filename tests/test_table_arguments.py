"""Paths in place of tables, keys with two names, polars output, and `tabdit.load`."""

import copy
import datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import sklearn
from pandas.testing import assert_frame_equal

import tabdit
from tabdit import AutoregressiveSynthesizer, Oversampler, TabDiTSynthesizer, metrics, model_selection
from tabdit._data.table_arguments import read_table_arguments

KEY = {"child": "client_id", "parent": "id"}


@pytest.fixture(scope="module")
def renamed_tables(bank_tables):
    child, parent = bank_tables
    return child, parent.rename(columns={"client_id": "id"})


@pytest.fixture(scope="module")
def renamed_synthesizer(renamed_tables, tiny_preset):
    return AutoregressiveSynthesizer(tiny_preset, random_state=0).fit(*renamed_tables, key=KEY)


@pytest.mark.slow
def test_parent_keeps_its_key_name_after_load(renamed_synthesizer, renamed_tables, tmp_path):
    renamed_synthesizer.save(tmp_path / "model")
    synthesizer = tabdit.load(tmp_path / "model")

    parents = synthesizer.sample_parents(6)
    sample = synthesizer.sample(parents)

    assert type(synthesizer) is AutoregressiveSynthesizer
    assert synthesizer.key_ == KEY
    assert list(parents) == list(renamed_tables[1])
    assert set(sample["client_id"]) <= set(parents["id"])
    assert_frame_equal(sample, synthesizer.sample(6))
    assert_frame_equal(sample, synthesizer.sample(parents.set_index("id")))
    assert synthesizer.summary().query("type == 'key'")["column"].tolist() == ["client_id", "id"]


@pytest.mark.slow
def test_impute_and_forecast_take_paths_and_parent_key_name(renamed_synthesizer, renamed_tables, tmp_path):
    child, parent = renamed_tables
    child = child.head(20).assign(amount=lambda rows: rows["amount"].mask(rows.index == 3))
    child.to_csv(tmp_path / "child.csv", index=False)
    parent.to_parquet(tmp_path / "parent.parquet")
    paths = tmp_path / "child.csv", tmp_path / "parent.parquet"

    imputed = renamed_synthesizer.impute(*paths)
    forecast = renamed_synthesizer.forecast(*paths, horizon=2)

    assert imputed["amount"].tolist() == renamed_synthesizer.impute(child, parent)["amount"].tolist()
    assert_frame_equal(forecast, renamed_synthesizer.forecast(child, parent, horizon=2))


def test_split_and_align_keep_key_names(renamed_tables, bank_tables):
    splits = model_selection.split_entities(*renamed_tables, key=KEY, random_state=0)
    expected = model_selection.split_entities(*bank_tables, key="client_id", random_state=0)
    X, y = model_selection.align(*renamed_tables, KEY)

    assert_frame_equal(splits[1], expected[1])
    assert_frame_equal(splits[3], expected[3].rename(columns={"client_id": "id"}))
    assert X["client_id"].tolist() == y["id"].tolist()


@pytest.mark.slow
def test_scorer_takes_aligned_tables_with_two_key_names(renamed_synthesizer, renamed_tables):
    def count_known_keys(real, synthetic, *, key, parent, **_):
        return synthetic[key].isin(parent[key]).mean()

    aligned_tables = model_selection.align(*renamed_tables, KEY)
    assert metrics.make_scorer(count_known_keys)(renamed_synthesizer, *aligned_tables) == 1


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ({"child": "client_id"}, "must have the entries"),
        ({"child": "client_id", "parent": ["id", "segment"]}, "equally many"),
        ({"child": "client_id", "parent": "idd"}, "'parent' has no key column 'idd'. Did you mean 'id'"),
        ({"child": "segment", "parent": "id"}, "also a column 'segment'"),
    ],
)
def test_invalid_key_mapping_raises(renamed_tables, key, message):
    with pytest.raises(ValueError, match=message):
        TabDiTSynthesizer().fit(*renamed_tables, key=key)


@pytest.mark.slow
def test_metric_of_paths_equals_that_of_frames(renamed_tables, tmp_path):
    child, parent = renamed_tables
    real, synthetic = model_selection.split_entities(child, key="client_id", test_size=0.5, random_state=0)
    synthetic.to_csv(tmp_path / "synthetic.tsv", sep="\t", index=False)
    parent.to_parquet(tmp_path / "parent.parquet")
    options = {"key": KEY, "random_state": 0}

    score = metrics.row_detection_score(
        real, tmp_path / "synthetic.tsv", parent=tmp_path / "parent.parquet", **options
    )

    assert score == metrics.row_detection_score(real, synthetic, parent=parent, **options)


def test_column_with_leading_zeros_in_one_file_is_text_in_all(tmp_path):
    texts = {"real": "account,zip,size\n10,01234,1\n", "sample": "account,zip,size\n10,54321,2\n"}
    texts["parent"] = "id,size\n09,large\n10,small\n"
    paths = {name: tmp_path / f"{name}.csv" for name in texts}
    for name, path in paths.items():
        path.write_text(texts[name])
    parents = {"parent": paths.pop("parent")}

    tables = read_table_arguments(paths, parents, {"child": "account", "parent": "id"}).tables

    assert tables["sample"].to_dict("records") == [{"account": "10", "zip": "54321", "size": 2}]


def test_csv_columns_get_value_types_of_other_table(tmp_path):
    row = {"day": datetime.date(2024, 1, 31), "price": Decimal("1.50"), "is_paid": True, "code": "12"}
    row["time"] = pd.Timestamp("2024-01-31 12:00", tz="Europe/Prague")
    real = pl.DataFrame([row])
    real.write_csv(tmp_path / "sample.csv")

    tables = read_table_arguments({"real": real, "sample": tmp_path / "sample.csv"}, {}, None).tables

    assert tables["sample"].to_dict("records") == [row]


def test_load_opens_format_1_files():
    paths = sorted((Path(__file__).parent / "released" / "format_1").glob("*.tabdit"))
    assert {type(tabdit.load(path)) for path in paths} == {AutoregressiveSynthesizer, TabDiTSynthesizer}


@pytest.mark.slow
def test_set_output_gives_polars_from_every_method(fitted_synthesizer, bank_tables):
    child, parent = pl.from_pandas(bank_tables[0].head(10)), pl.from_pandas(bank_tables[1].head(3))

    def call_methods(synthesizer):
        return [
            synthesizer.sample(parent),
            synthesizer.sample_parents(2),
            next(synthesizer.sample_batches(parent)),
            synthesizer.impute(child, parent),
            synthesizer.forecast(child, parent, horizon=1),
        ]

    tables = call_methods(copy.copy(fitted_synthesizer).set_output(transform="polars"))

    for table, expected in zip(tables, call_methods(fitted_synthesizer), strict=True):
        assert isinstance(expected, pd.DataFrame)
        assert table.equals(pl.from_pandas(expected))


@pytest.mark.slow
def test_local_output_setting_overrides_global_one(fitted_synthesizer):
    with sklearn.config_context(transform_output="polars"):
        assert isinstance(fitted_synthesizer.sample(1), pl.DataFrame)
        assert isinstance(
            copy.copy(fitted_synthesizer).set_output(transform="pandas").sample(1), pd.DataFrame
        )
    with pytest.raises(ValueError, match="transform must be"):
        TabDiTSynthesizer().set_output(transform="numpy")


def test_cloned_oversampler_returns_polars(tiny_preset):
    X = pl.DataFrame({"size": [float(row) for row in range(40)], "color": ["red", "blue"] * 20})
    y = pl.Series("label", [0] * 30 + [1] * 10)
    oversampler = sklearn.clone(
        Oversampler(preset=tiny_preset, random_state=0).set_output(transform="polars")
    )

    with sklearn.config_context(transform_output="polars"):
        X_resampled, y_resampled = oversampler.fit_resample(X, y)

    assert oversampler._sklearn_output_config == {"transform": "polars"}
    assert X_resampled.head(40).equals(X)
    assert y_resampled.to_list() == [0] * 30 + [1] * 30
