import numpy as np
import pandas as pd
import pytest

from tabdit._data.database import read_database
from tabdit._data.key_inference import infer_keys
from tabdit.datasets import make_database


@pytest.mark.parametrize("customer_count", [40, 400])
def test_simulated_keys_are_recovered(customer_count):
    tables, keys = make_database(customer_count, random_state=0)
    assert infer_keys(tables) == keys


def test_serial_ids_and_small_numbers_are_no_references():
    ids = np.arange(1, 41)
    tables = {
        "categories": pd.DataFrame({"ID": ids[:30], "rank": ids[:30][::-1]}),
        "Movies": pd.DataFrame({"ID": ids, "CategoryID": ids % 7 + 1, "stars": ids % 20 + 1, "studio_id": 2}),
        "staff": pd.DataFrame({"staffid": ids, "ReportsTo": [None, *ids[1:] % 2 + 1]}).set_index("staffid"),
    }
    assert infer_keys(tables) == {
        "primary_keys": {"categories": "ID", "Movies": "ID", "staff": "staffid"},
        "foreign_keys": [("Movies", "CategoryID", "categories"), ("staff", "ReportsTo", "staff")],
    }


def test_improbable_values_suffice_without_names():
    numbers = np.random.default_rng(0).choice(10**6, 20, replace=False)
    tables = {
        "a": pd.DataFrame({"iata": ["FCO", "LIN", "NAP", "TRN"]}),
        "b": pd.DataFrame({0: numbers, 1: [[]] * 20}),
        "c": pd.DataFrame({"origin": ["FCO", "LIN", "NAP"] * 4, "plane": [*numbers[:6] * 1.0] * 2}),
    }
    assert infer_keys(tables) == {
        "primary_keys": {"a": "iata", "b": 0},
        "foreign_keys": [("c", "origin", "a"), ("c", "plane", "b")],
    }


def test_composite_reference_replaces_redundant_simple_one():
    departments = pd.DataFrame({"Store": [1, 1, 2, 2], "Dept": [1, 2, 1, 3]})
    tables = {
        "sales": pd.concat([departments] * 3).assign(amount=0.5),
        "departments": departments,
        "stores": pd.DataFrame({"Store": [1, 2]}),
    }
    assert infer_keys(tables) == {
        "primary_keys": {"departments": ["Store", "Dept"], "stores": "Store"},
        "foreign_keys": [("sales", ["Store", "Dept"], "departments"), ("departments", "Store", "stores")],
    }


@pytest.mark.parametrize(("user_ids", "cause"), [([1, 2, 9], "dangling in 1 row"), ([1, 2, 2], "cycle")])
def test_key_that_fit_would_reject_is_omitted_with_warning(user_ids, cause):
    tables = {
        "users": pd.DataFrame({"id": [1, 2, 3], "team_id": [1, 1, 2]}),
        "teams": pd.DataFrame({"id": [1, 2, 3], "user_id": user_ids}),
        "empty": pd.DataFrame({"user_id": []}),
    }
    with pytest.warns(UserWarning, match=cause):
        keys = infer_keys(tables)
    assert len(read_database(tables, **keys).schema.foreign_keys) == 2
