import numpy as np
import pandas as pd

from tabdit._encoding.preparation import prepare_tables
from tabdit._privacy.policy import PrivacyPolicy


def prepare_with_defaults(child, parent=None, key="id", **options):
    defaults = {
        "time": "auto",
        "column_types": None,
        "rules": "auto",
        "policy": PrivacyPolicy(5),
        "preset": None,
    }
    return prepare_tables(child, parent, key=key, **defaults | options)


def make_visits(entity_count=1000, length=10):
    """Return series of daily rows. A subsample of 1,000 rows has a tenth of them."""
    rng = np.random.default_rng(0)
    row_count = entity_count * length
    return pd.DataFrame(
        {
            "id": np.arange(row_count) // length,
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count) % length, "D"),
            "shop": rng.choice(["a", "b", "c"], row_count),
            "price": rng.integers(100, 2000, row_count).astype(float),
        }
    )
