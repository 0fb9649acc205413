import numpy as np
import pandas as pd
import pytest

from tabdit._encoding.preparation import prepare_tables
from tabdit._privacy.policy import PrivacyPolicy


def get_derived_vocabulary_sizes(table):
    options = {"column_types": None, "rules": None, "policy": PrivacyPolicy(5), "preset": None}
    schema, tables = prepare_tables(table, None, key=None, time="date", **options)
    _, spec = tables[schema.child.name]
    return {field.vocabulary.size for field in spec.fields if field.role == "view"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("payday_effect", [0, 30])
def test_single_series_has_day_of_month_field_only_if_significant(payday_effect, seed):
    dates = pd.date_range("2023-01-01", periods=365)
    random_walk = np.random.default_rng(seed).normal(0, 3, 365).cumsum() / 3
    sales = random_walk + 10 * (dates.day_of_week > 4) + payday_effect * (dates.day == 25)

    sizes = get_derived_vocabulary_sizes(pd.DataFrame({"date": dates, "sales": sales.round(1)}))

    assert {7, 12} <= sizes
    assert (31 in sizes) == bool(payday_effect)
