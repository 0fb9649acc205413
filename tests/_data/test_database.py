import datetime as dt
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._data.database import read_database
from tabdit._data.database_schema import DatabaseSchema
from tabdit._data.key_matching import compute_depths
from tabdit.datasets import make_database


def find_parents(values, parent_values):
    tables = {"parent": pd.DataFrame({"id": parent_values}), "child": pd.DataFrame({"parent_id": values})}
    database = read_database(tables, {"parent": "id"}, [("child", "parent_id", "parent")])
    (indices,) = database.parent_indices.values()
    return indices.tolist()


@pytest.mark.parametrize(
    ("values", "parent_values"),
    [
        ([7.0, np.nan, 5.0], [5, 7]),
        (pd.array([7, None, 5], "Int8"), np.array([5, 7], np.uint64)),
        (pd.array([2**60 + 1, None, 2**60], "Int64"), np.array([2**60, 2**60 + 1], np.uint64)),
        (pd.Categorical(["b", None, "a"]), pd.array(["a", "b"], "string[pyarrow]")),
        (["7", " ", "5"], [5, 7]),
        ([7.0, None, 5.0], ["5", "7"]),
        ([Decimal(7), None, Decimal(5)], [5, 7]),
        ([dt.date(2020, 1, 2), None, dt.date(2020, 1, 1)], pd.date_range("2020-01-01", periods=2)),
        (
            pd.to_datetime(["2020-01-02", None, "2020-01-01"], utc=True).tz_convert("Asia/Tokyo"),
            pd.date_range("2020-01-01", periods=2, tz="UTC", unit="s"),
        ),
    ],
)
def test_keys_match_across_dtypes(values, parent_values):
    assert find_parents(values, parent_values) == [1, -1, 0]


def test_empty_tables_and_null_columns_link():
    assert find_parents([], [1]) == []
    assert find_parents([None, None], []) == [-1, -1]


def test_composite_key_pairs_columns_by_position_and_is_null_if_any_column_is():
    parent = pd.DataFrame({"a": [1, 1, 2], 0: ["x", "y", "x"]}).set_index(["a", 0])
    child = pd.DataFrame({"text": ["x", "y", None], "number": [2, 1, 9]})
    foreign_keys = [("child", ["text", "number"], "parent", [0, "a"])]
    database = read_database({"child": child, "parent": parent}, {"parent": ("a", 0)}, foreign_keys)
    (key,) = database.schema.foreign_keys
    assert key.columns == ["number", "text"]
    assert database.parent_indices[key].tolist() == [2, 1, -1]
    assert database.schema.sort_tables() == ["parent", "child"]


def test_schema_round_trips_through_json_and_arguments():
    tables, keys = make_database(20, random_state=0)
    schema = read_database(tables, **keys).schema
    assert msgspec.json.decode(msgspec.json.encode(schema), type=DatabaseSchema) == schema
    assert schema.to_arguments() == keys


@pytest.mark.parametrize(
    ("primary_keys", "foreign_keys", "message"),
    [
        ({"a": "twice"}, [], r"'a' has 1 row with a duplicate primary key, such as twice=4"),
        ({"a": "nullable"}, [], r"'nullable' of table 'a' is missing in 1 row"),
        ({"a": "id"}, [("b", "wrong", "a")], r"'b' has 2 rows with a dangling .* 'a', such as wrong=8"),
        ({}, [("b", "id", "a", "twice")], r"duplicate referenced key"),
        ({"a": "id", "b": "id"}, [("a", "id", "b"), ("b", "id", "a")], r"cycle of 2 tables: 'a' -> 'b'"),
        ({}, [("b", "id", "a")], r"'a', which has no primary key"),
        ({"a": "id"}, [("b", ["id", "wrong"], "a")], r"has 2 columns"),
        ({"a": "idd"}, [], r"no column 'idd'.*Did you mean 'id'"),
        ({"c": "id"}, [], r"names the table 'c'"),
        ({"a": "id"}, [("b", "id")], r"must be \(table, column, parent\)"),
        (None, None, r"infer_keys"),
    ],
)
def test_invalid_keys_are_rejected(primary_keys, foreign_keys, message):
    tables = {
        "a": pd.DataFrame({"id": [1, 2, 3], "twice": [4, 4, 5], "nullable": [1, None, 2]}),
        "b": pd.DataFrame({"id": [1, 2, 3], "wrong": [1, 8, 9]}),
    }
    with pytest.raises(ValueError, match=message):
        read_database(tables, primary_keys, foreign_keys)


def test_depths_count_ancestors_and_mark_cycles():
    assert compute_depths(np.array([-1, 0, 1, 3, 5, 4, 5, 2])).tolist() == [0, 1, 2, 0, -1, -1, -1, 3]
    assert compute_depths(np.arange(-1, 99)).tolist() == list(range(100))
