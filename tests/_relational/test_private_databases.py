import numpy as np
import pandas as pd
import pytest

import tabdit
from tabdit import Config, RelationalSynthesizer, datasets
from tabdit._data.database import read_database
from tabdit._relational.private.frames import build_series_frames
from tabdit._relational.private.schema import describe_private_tables
from tests.databases import assert_equal_databases, assert_valid_database

PUBLIC_TABLES = ["regions", "products"]


def make_shop(customer_count):
    """Return the simulated shop without its self-reference, which links two entities."""
    tables, keys = datasets.make_database(customer_count, random_state=0)
    tables["customers"] = tables["customers"].drop(columns="referrer_id")
    keys["foreign_keys"] = [key for key in keys["foreign_keys"] if key[1] != "referrer_id"]
    return tables, keys


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"public_tables": ["regions"]}, "'items' has rows that can belong to two entities"),
        ({"entity_tables": ["customers"]}, "'regions' descends from no entity table"),
        ({"public_tables": PUBLIC_TABLES, "entity_tables": ["customers", "orders"]}, "'orders' has rows"),
        ({"public_tables": PUBLIC_TABLES, "epsilon": 0.1}, "too small for 5 private tables"),
        ({"public_tables": PUBLIC_TABLES, "checkpoint_dir": "unused"}, "checkpoint_dir cannot be combined"),
    ],
)
def test_a_fit_without_a_guarantee_is_refused(arguments, message):
    tables, keys = make_shop(20)
    with pytest.raises(ValueError, match=message):
        RelationalSynthesizer(**{"epsilon": 1, **arguments}).fit(tables, **keys)


def test_a_self_reference_is_refused():
    tables, keys = datasets.make_database(20, random_state=0)
    with pytest.raises(ValueError, match=r"two entities, by customers\(referrer_id\)"):
        RelationalSynthesizer(epsilon=1, public_tables=PUBLIC_TABLES).fit(tables, **keys)


def test_the_fit_of_a_grandchild_sees_one_parent_row_of_each_entity():
    tables, keys = make_shop(50)
    database = read_database(tables, **keys)
    specs = describe_private_tables(database, None, PUBLIC_TABLES)
    child, parent = build_series_frames(database, specs, specs["items"].foreign_keys[0])
    orders = tables["orders"].iloc[parent.index]
    assert sorted(orders["customer_id"]) == sorted(set(tables["orders"]["customer_id"]))
    assert list(child.index) == list(np.flatnonzero(tables["items"]["order_id"].isin(orders["order_id"])))


def test_a_grandchild_without_selected_rows_is_fitted_and_reported(monkeypatch, tmp_path):
    pytest.importorskip("opendp")
    tables = {
        "people": pd.DataFrame({"id": range(100), "plan": ["free", "paid"] * 50}),
        "orders": pd.DataFrame({"id": range(200), "person": [*range(100)] * 2}),
        "returns": pd.DataFrame({"order": [199], "reason": ["size"], "refund": [9.5]}),
    }
    keys = {
        "primary_keys": {"people": "id", "orders": "id"},
        "foreign_keys": [("orders", "person", "people"), ("returns", "order", "orders")],
    }
    monkeypatch.setattr(
        "tabdit._relational.private.frames.select_one_row_per_entity", lambda _: np.arange(100)
    )
    synthesizer = RelationalSynthesizer(epsilon=50, max_time=0, random_state=0)
    with pytest.warns(UserWarning, match="no values that enough entities share"):
        synthesizer.fit(tables, **keys)

    synthesizer.set_params(epsilon=1, min_entities=50).save(tmp_path / "model.tabdit")
    loaded = tabdit.load(tmp_path / "model.tabdit")
    sample = loaded.sample()
    report = tabdit.metrics.relational_report(tables, sample, **keys, synthesizer=loaded, table_reports=False)

    assert (loaded.epsilon, loaded.min_entities) == (50, 5)
    assert report.integrity["violations"].sum() == 0
    assert "DP-SGD" in str(report)
    assert "returns: entity count" in report._repr_html_()


@pytest.mark.slow
def test_a_private_fit_keeps_its_budget_and_samples_valid_keys(tmp_path):
    pytest.importorskip("opendp")
    tables, keys = make_shop(600)
    del tables["tickets"]
    keys["foreign_keys"] = [key for key in keys["foreign_keys"] if key[0] != "tickets"]
    synthesizer = RelationalSynthesizer(
        Config(width=16, training_length=0.02),
        epsilon=40,
        public_tables=PUBLIC_TABLES,
        rules=["orders: date > customers.joined"],
        random_state=0,
    ).fit(tables, **keys)
    ledger = synthesizer.privacy_ledger_
    assert 39.9 < ledger["epsilon"].sum() <= 40
    assert ledger["delta"].sum() <= 1e-6
    synthetic = synthesizer.sample()
    assert_valid_database(synthetic, tables, keys)
    assert abs(len(synthetic["customers"]) - 600) < 100
    assert len(synthetic["items"]) > len(synthetic["orders"]) > 600
    orders = synthetic["orders"].merge(synthetic["customers"])
    assert not (orders["date"] <= orders["joined"]).any()
    assert len(synthesizer.summary()) == sum(table.shape[1] for table in tables.values())
    synthesizer.save(tmp_path / "model")
    loaded = tabdit.load(tmp_path / "model")
    assert_equal_databases(loaded.sample(), synthetic)
    pd.testing.assert_frame_equal(loaded.privacy_ledger_, ledger)
