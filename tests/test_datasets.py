import numpy as np
import pandas as pd
import pytest

from tabdit.datasets import make_customers, make_database, make_readings, make_transactions


@pytest.fixture(scope="module")
def bank_tables():
    return make_transactions(random_state=0)


def test_default_bank_has_documented_size_and_missing_values(bank_tables):
    child, parent = bank_tables
    assert len(parent) == 600
    assert 27_000 < len(child) < 33_000
    assert 0.01 < 1 - parent["client_id"].isin(child["client_id"]).mean() < 0.08
    assert list(parent.columns[parent.isna().any()]) == ["age", "city"]


def test_balance_is_the_running_sum_to_the_cent(bank_tables):
    child, _ = bank_tables
    cents = (child[["amount", "balance"]] * 100).round().astype(int)
    assert (cents / 100 == child[["amount", "balance"]]).all(axis=None)
    assert cents["amount"].groupby(child["client_id"]).cumsum().equals(cents["balance"])


def test_dates_are_after_opening_and_non_decreasing(bank_tables):
    rows = pd.merge(*bank_tables)
    assert (rows["date"] > rows["opened"]).all()
    assert rows["date"].max() == pd.Timestamp("2024-12-31")
    assert rows.groupby("client_id")["date"].is_monotonic_increasing.all()


def test_salary_and_rent_recur(bank_tables):
    rows = pd.merge(*bank_tables).assign(day=lambda rows: rows["date"].dt.day)
    salary = rows[rows["kind"] == "salary"]
    rent = rows[rows["kind"] == "rent"]
    assert salary["day"].equals(
        salary["segment"].map({"student": 1, "employee": 25, "retiree": 3}).astype("int32")
    )
    assert (salary.groupby("client_id")["amount"].nunique() == 1).all()
    assert (rent.groupby("client_id")[["amount", "payee", "day"]].nunique() == 1).all(axis=None)
    assert set(rent["client_id"]) == set(rows.loc[rows["rents"], "client_id"])
    assert rows["payee"].isna().equals(rows["amount"] > 0)


def test_seed_is_reproducible_and_global_state_is_unchanged(bank_tables):
    pd.testing.assert_frame_equal(make_transactions(random_state=0)[0], bank_tables[0])
    original_state = np.random.get_state()[1:3]  # noqa: NPY002
    assert not make_transactions(20)[0].equals(make_transactions(20)[0])
    np.testing.assert_equal(np.random.get_state()[1:3], original_state)  # noqa: NPY002


@pytest.mark.parametrize(
    "make_table", [make_customers, make_readings, lambda *a, **k: make_transactions(*a, **k)[0]]
)
def test_generator_is_reproducible_and_advances(make_table):
    rng = np.random.default_rng(0)
    table = make_table(20, random_state=rng)
    assert table.equals(make_table(20, random_state=np.random.default_rng(0)))
    assert not table.equals(make_table(20, random_state=rng))


@pytest.mark.parametrize("n_clients", [0, 2.5])
def test_invalid_client_count_raises(n_clients):
    with pytest.raises(ValueError, match="n_clients"):
        make_transactions(n_clients)


def test_customers_are_as_documented():
    table = make_customers(20_000, random_state=0)
    bills = table.groupby("plan")["bill"].median().to_dict()
    assert bills == pytest.approx({"basic": 15, "plus": 30, "family": 60}, rel=0.03)
    assert table["left"].mean() == pytest.approx(0.1, abs=0.015)
    assert table["age"].isna().mean() == pytest.approx(0.05, abs=0.01)
    assert table.groupby("complaints")["left"].mean()[:4].is_monotonic_increasing
    assert make_customers(50, random_state=1).equals(make_customers(50, random_state=1))


def test_readings_are_as_documented():
    table = make_readings(3 * 365, random_state=0)
    time = table["time"].dt
    temperature = table["temperature"]
    assert (table["time"].diff().dt.total_seconds()[1:] == 3600).all()
    assert temperature.groupby(time.hour).mean()[[3, 15]].tolist() == pytest.approx([8, 16], abs=0.5)
    assert temperature.groupby(time.month).mean()[[1, 7]].tolist() == pytest.approx([3, 21], abs=1.5)
    base_load = table["load"] - 1.5 * (15 - temperature).clip(0)
    is_open = (time.day_of_week < 5) & time.hour.between(8, 17)
    assert base_load.groupby(is_open).mean().tolist() == pytest.approx([20, 50], abs=0.2)


@pytest.mark.parametrize("customer_count", [1, 300])
def test_database_has_documented_rules(customer_count):
    tables, _ = make_database(customer_count, random_state=0)
    items = tables["items"].merge(tables["products"])
    orders = tables["orders"].merge(tables["customers"]).set_index("order_id")
    assert (items["amount"] == items["quantity"] * items["price"]).all()
    assert (items.groupby("order_id")["amount"].sum() == orders["total"]).all()
    assert (orders["date"] > orders["joined"]).all()
    assert (tables["customers"]["referrer_id"] < tables["customers"]["customer_id"]).all()
    assert len(tables["tickets"].merge(orders[["customer_id", "date"]].drop_duplicates())) == len(
        tables["tickets"]
    )
