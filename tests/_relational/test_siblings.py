import numpy as np
import pandas as pd

from tests.databases import fit_untrained

PRIMARY_KEYS = {"accounts": "id"}
FOREIGN_KEYS = [("payments", "id", "accounts"), ("alerts", "id", "accounts")]


def make_bank(account_count):
    """Each alert has the date and the city of a payment. Payments have a time of day and a running total."""
    rng = np.random.default_rng(0)
    row_count = 5 * account_count
    payments = pd.DataFrame({"id": np.arange(row_count) // 5, "amount": rng.integers(1, 500, row_count)})
    days = pd.Series(rng.integers(1, 9, row_count)).groupby(payments["id"]).cumsum()
    payments["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    payments["city"] = rng.choice(list("ABCDEFGH"), row_count)
    payments["balance"] = payments.groupby("id")["amount"].cumsum()
    is_reported = (rng.random(row_count) < 0.6) & (payments["city"] != "A")
    alerts = payments.loc[is_reported, ["id", "time", "city"]].rename(columns={"time": "sent"})
    alerts["level"] = rng.integers(3, size=len(alerts))
    alerts["sent"] += pd.Timedelta(hours=12)
    return {"accounts": pd.DataFrame({"id": range(account_count)}), "payments": payments, "alerts": alerts}


def test_each_sibling_keeps_its_columns_its_grid_and_its_running_total():
    tables = make_bank(60)
    tables["alerts"]["sent"] -= pd.to_timedelta(np.sign(np.arange(len(tables["alerts"])) % 4) * 12, "h")
    synthesizer = fit_untrained(tables, PRIMARY_KEYS, FOREIGN_KEYS, rules="auto")
    assert "interleaved with 'alerts'" in "".join(synthesizer.summary()["details"])
    synthetic = synthesizer.sample(3)
    payments = synthetic["payments"]
    assert len(payments) > 100
    assert payments.notna().all(axis=None)
    assert synthetic["alerts"].notna().all(axis=None)
    assert (payments["time"].dt.hour == 0).all()
    assert set(synthetic["alerts"]["city"]) == set("BCDEFGH")
    changes = payments.groupby("id")["balance"].diff().dropna()
    assert (changes == payments["amount"][changes.index]).all()
