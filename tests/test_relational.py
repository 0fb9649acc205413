import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tabdit
from tabdit import Config, RelationalSynthesizer, TabDiTSynthesizer, datasets
from tests.databases import assert_equal_databases, assert_valid_database

PUBLIC_TABLES = ["regions", "products"]


@pytest.fixture(scope="module")
def shop():
    return datasets.make_database(120, random_state=0)


@pytest.fixture(scope="module")
def synthesizer(shop, tiny_preset):
    tables, keys = shop
    original_tables = copy.deepcopy(tables)
    preset = replace(tiny_preset, handover=0)
    fitted = RelationalSynthesizer(preset, public_tables=PUBLIC_TABLES, random_state=0).fit(tables, **keys)
    assert_equal_databases(tables, original_tables)
    return fitted


@pytest.fixture(scope="module")
def synthetic(synthesizer):
    return synthesizer.sample()


def test_sample_has_the_real_layout_and_valid_keys(shop, synthetic):
    assert_valid_database(synthetic, *shop)
    assert len(synthetic["customers"]) == 120
    assert not set(synthetic["customers"]["customer_id"]) & set(shop[0]["customers"]["customer_id"])


def test_scale_multiplies_the_entities_and_not_the_public_tables(shop, synthesizer):
    sample = synthesizer.sample(scale=2.5)
    assert_valid_database(sample, *shop)
    assert len(sample["customers"]) == 300
    for name in PUBLIC_TABLES:
        pd.testing.assert_frame_equal(sample[name], shop[0][name])


def test_rules_reach_ancestors_and_second_parents(synthesizer, synthetic):
    expected_rules = {
        "orders: date > customers.joined",
        "items: amount = quantity * products.price",
        "orders: total = sum of items.amount",
    }
    assert expected_rules <= set(synthesizer.rules_)
    rows = synthetic["orders"].merge(synthetic["customers"], on="customer_id")
    assert (rows["date"] > rows["joined"]).all()
    items = synthetic["items"].merge(synthetic["products"], on="product_id")
    assert (items["amount"] == items["quantity"] * items["price"]).all()
    totals = synthetic["orders"].set_index("order_id")["total"]
    assert totals.to_dict() == items.groupby("order_id")["amount"].sum().to_dict()


def test_summary_shows_each_column_and_what_it_counts(shop, synthesizer):
    summary = synthesizer.summary().set_index(["table", "column"])
    assert list(summary.index) == [(name, label) for name, table in shop[0].items() for label in table]
    assert synthesizer.entity_tables_ == ["customers"]
    assert summary.loc[("items", "amount"), ["type", "role", "counted_by"]].tolist() == [
        "number",
        "descendant",
        "customers",
    ]
    assert summary.loc[("regions", "name"), "role"] == "public"
    assert "interleaved with 'orders'" in summary.loc[("tickets", "customer_id"), "details"]


@pytest.mark.slow
def test_a_pickled_model_gives_the_same_sample_for_the_same_seed(synthesizer, synthetic):
    restored = pickle.loads(pickle.dumps(synthesizer))
    assert_equal_databases(restored.sample(), synthetic)
    assert not restored.sample(random_state=1)["customers"].equals(synthetic["customers"])


def test_a_saved_model_gives_the_same_sample(synthesizer, synthetic, tmp_path):
    path = tmp_path / "shop.tabdit"
    synthesizer.save(path)
    loaded = tabdit.load(path)
    assert loaded.get_params() == synthesizer.get_params() == clone(synthesizer).get_params()
    assert loaded.rules_ == synthesizer.rules_
    assert_equal_databases(loaded.sample(), synthetic)
    with pytest.raises(ValueError, match="RelationalSynthesizer"):
        TabDiTSynthesizer.load(path)


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"entity_tables": ["custmers"]}, ValueError, "entity_tables.*Did you mean 'customers'"),
        ({"public_tables": 3}, TypeError, "public_tables must be a list"),
        ({"public_tables": ["orders"]}, ValueError, "references the synthesized table 'customers'"),
        ({"public_tables": ["regions"], "entity_tables": ["regions"]}, ValueError, "Remove it from one"),
        ({"column_types": {("orders", "age"): "number"}}, ValueError, "which no table has"),
        ({"column_types": {("orders", "customer_id"): "category"}}, ValueError, "names the foreign key"),
        ({"rules": ["quantity >= 1"]}, ValueError, "does not start with a table's name"),
        ({"preset": Config.paper()}, ValueError, "a database does not support"),
    ],
)
def test_invalid_parameter_raises_and_keeps_the_fitted_model(
    shop, synthesizer, arguments, error_type, message
):
    estimator = copy.copy(synthesizer).set_params(**arguments)
    with pytest.raises(error_type, match=message):
        estimator.fit(shop[0], **shop[1])
    assert estimator.history_ is synthesizer.history_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "error_type"), [(0, ValueError), (np.nan, ValueError), (1e9, ValueError), ("2", TypeError)]
)
def test_invalid_scale_raises(synthesizer, scale, error_type):
    with pytest.raises(error_type, match="scale"):
        synthesizer.sample(scale)


def test_sample_requires_a_fit():
    with pytest.raises(NotFittedError):
        RelationalSynthesizer().sample()


@pytest.mark.slow
def test_listed_rules_reproduce_the_discovered_ones(shop, synthesizer):
    refitted = clone(synthesizer).set_params(rules=synthesizer.rules_).fit(shop[0], **shop[1])
    assert sorted(refitted.rules_) == sorted(synthesizer.rules_)
    with pytest.raises(ValueError, match=r"Table 'cards'.*'issued < customers\.joined'.*false in 100%"):
        clone(synthesizer).set_params(rules=["cards: issued < customers.joined"]).fit(shop[0], **shop[1])


@pytest.mark.slow
def test_a_fit_resumes_from_its_checkpoint(shop, synthesizer, synthetic, tmp_path, monkeypatch):
    from tabdit._training import pipeline

    train_stage = pipeline.train_stage
    stage_counts = []

    def interrupt_fourth_stage(trainer, seconds):
        stage_counts.append(1)
        if len(stage_counts) == 4:
            raise KeyboardInterrupt
        return train_stage(trainer, seconds)

    monkeypatch.setattr(pipeline, "train_stage", interrupt_fourth_stage)
    estimator = clone(synthesizer).set_params(checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(shop[0], **shop[1])
    assert_equal_databases(estimator.fit(shop[0], **shop[1]).sample(), synthetic)
    assert len(stage_counts) == len(estimator.history_.groupby(["table", "stage"])) + 1
