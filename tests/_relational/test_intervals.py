import numpy as np
import pandas as pd

from tests.databases import fit_untrained


def test_series_end_where_the_interval_of_their_owner_does():
    rng = np.random.default_rng(0)
    day_counts = rng.integers(3, 12, 60)
    stays = pd.DataFrame({"stay": range(60), "start": pd.to_datetime(rng.integers(9000, size=60), unit="D")})
    stays["end"] = stays["start"] + pd.to_timedelta(day_counts, "D")
    checks = pd.DataFrame(
        {"stay": np.repeat(stays["stay"].to_numpy(), 3), "pulse": rng.integers(60, 90, 180)}
    )
    days_left = np.column_stack([day_counts, day_counts // 2, np.zeros(60)]).ravel()
    checks["day"] = stays["end"].to_numpy().repeat(3) - pd.to_timedelta(days_left, "D")
    tables = {"stays": stays, "checks": checks}
    rules = ["stays: start < end"]
    synthetic = fit_untrained(tables, {"stays": "stay"}, [("checks", "stay", "stays")], rules=rules).sample()

    series = synthetic["checks"].groupby("stay")["day"]
    assert series.size().tolist() == [3] * 60
    assert series.last().to_dict() == synthetic["stays"].set_index("stay")["end"].to_dict()
