import numpy as np
import pandas as pd
import pytest

from tabdit import metrics
from tabdit.datasets import make_database

MARKUP = "<script>$a$</script>"
KEYS = {"primary_keys": {MARKUP: "id"}, "foreign_keys": [("visits", "owner", MARKUP)]}


def make_clinic(seed, owner_count=150):
    """Return tables in which the fees of an owner's visits follow from the owner's size."""
    rng = np.random.default_rng(seed)
    owners = pd.DataFrame({"id": np.arange(owner_count), MARKUP: rng.integers(10, 100, owner_count)})
    rows = np.repeat(owners["id"], 3).to_numpy()
    visits = pd.DataFrame(
        {"owner": rows, "fee": owners[MARKUP].to_numpy()[rows] + rng.integers(5, size=len(rows))}
    )
    return {MARKUP: owners, "visits": visits}


def test_integrity_and_cardinality_equal_counted_values():
    real = {MARKUP: pd.DataFrame({"id": [1, 2, 3, 4]}), "visits": pd.DataFrame({"owner": [1, 2, 3, 4]})}
    synthetic = {
        MARKUP: pd.DataFrame({"id": [1, 2, 3, 3]}),
        "visits": pd.DataFrame({"owner": [1, 1, 9, 8, None]}),
    }
    result = metrics.relational_report(real, synthetic, **KEYS)
    assert result.integrity[["score", "violations", "real_violations"]].to_numpy().tolist() == [
        [0.75, 1, 0],
        [0.6, 2, 0],
    ]
    assert result.cardinality.iloc[0, 3:].tolist() == [0.25, 0.5, 0.75, 0.2, 1, 0, 0]
    assert result.verdict.startswith("The sample has 3 key violations, most of them in `owner` of `visits`")
    assert "fewer than 10 entities" in result._repr_html_()
    assert "visits(owner) ->" in repr(result)


def test_shuffled_parents_are_detected_only_through_aggregates():
    real = make_clinic(0)
    synthetic = make_clinic(1)
    faithful = metrics.relational_report(real, synthetic, **KEYS, table_reports=False, random_state=0)
    synthetic[MARKUP]["id"] = np.random.default_rng(0).permutation(150)
    shuffled = metrics.relational_report(real, synthetic, **KEYS, table_reports=False, random_state=0)
    assert faithful.detection.loc[MARKUP, "accuracy"] < 0.6
    assert shuffled.detection.loc[MARKUP, "accuracy"] > 0.85
    assert "`visits.fee`" in " ".join(shuffled.clues.iloc[0, :2])
    assert shuffled.verdict.startswith("Low fidelity")
    assert "<script>" not in shuffled._repr_html_()


def test_empty_synthetic_tables_score_zero_cardinality():
    real = make_clinic(0, 12)
    result = metrics.relational_report(real, {name: table[:0] for name, table in real.items()}, **KEYS)
    assert result.cardinality["score"].tolist() == [0]
    assert result.verdict.startswith("Inconclusive")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"extra": pd.DataFrame()}, {}, "synthetic also has the table 'extra'"),
        ({"visits": pd.DataFrame({"fee": [1]})}, {}, "'synthetic visits' lacks 'owner'"),
        ({}, {"time": {"visit": "fee"}}, "Did you mean 'visits'"),
        ({}, {"column_types": {("visits", "id"): "category"}}, "which no table has"),
    ],
)
def test_invalid_arguments_are_rejected(changes, options, message):
    real = make_clinic(0, 12)
    with pytest.raises(ValueError, match=message):
        metrics.relational_report(real, real | changes, **KEYS, **options)


@pytest.mark.slow
def test_page_has_each_table_and_no_value_of_one_entity(tmp_path):
    labels = {
        "customers": ["customer_id"],
        "orders": ["order_id", "customer_id", "date"],
        "items": ["order_id"],
    }
    real, synthetic = (
        {name: tables[name][labels[name]] for name in labels}
        for tables, _ in (make_database(60, random_state=seed) for seed in (0, 1))
    )
    keys = {
        "primary_keys": {"customers": "customer_id", "orders": "order_id"},
        "foreign_keys": [("orders", "customer_id", "customers"), ("items", "order_id", "orders")],
    }
    busiest_orders = real["orders"].loc[lambda rows: rows["customer_id"] == rows["customer_id"].mode()[0]]
    is_secret = real["items"]["order_id"].isin(busiest_orders["order_id"])
    real["items"]["note"] = np.where(is_secret, "secret", "plain")
    synthetic["items"]["note"] = np.resize(["secret", "plain"], len(synthetic["items"]))
    synthetic["orders"] = synthetic["orders"].sample(frac=1, random_state=0)

    result = metrics.relational_report(real, synthetic, **keys, random_state=0)

    assert list(result.tables) == ["orders", "items"]
    scores = result.to_frame()["detection"]
    assert scores["orders"] > 0.6 > scores["items"]
    result.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<details>") == 2
    assert page.count("<html") == 1
    assert "plain" in page
    assert "secret" not in page


def test_many_rows_of_few_entities_get_no_report():
    real = make_clinic(0, 6)
    real["visits"] = pd.concat([real["visits"]] * 20)
    result = metrics.relational_report(real, real, **KEYS, entity_tables=[MARKUP])
    assert not result.tables
    assert result.detection.empty
