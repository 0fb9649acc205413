import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tabdit._codecs import categorical
from tabdit._data.inputs import to_dataframe
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._schema.inference import infer_schema
from tabdit._schema.summary import summarize_columns
from tests._codecs.round_trips import infer_stored_schema, round_trip_table

PARENT = pd.DataFrame({"id": range(101, 116), "size": np.arange(15) % 4, "kind": ["a", "b", "c"] * 5})
CHILD = pd.DataFrame(
    {
        "date": np.tile(pd.date_range("2024-01-01", periods=3), 12),
        "id": np.repeat(np.arange(101, 113), 3),
        "size": np.arange(36) % 7 / 2,
    }
)


def insert_blank_rows(table):
    return table.set_axis(table.index * 2).reindex(range(2 * len(table) + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.set_axis(["same"] * len(table)),
        lambda table: table.rename_axis("row"),
        lambda table: table.set_index("id"),
        lambda table: table.set_index("id", drop=False),
        lambda table: table.set_index([label for label in ("date", "id") if label in table]),
        lambda table: table.set_index("date") if "date" in table else table,
        lambda table: table.astype({"id": float}) if "kind" in table else table,
        lambda table: table.astype({"id": "category"}) if "kind" in table else table,
        lambda table: pd.concat([table, table]) if "kind" in table else table,
        pa.Table.from_pandas,
        pl.from_pandas,
    ],
)
def test_equivalent_input_forms_give_the_same_child(change):
    pd.testing.assert_frame_equal(round_trip_table(change(CHILD), change(PARENT))[list(CHILD)], CHILD)


def test_blank_rows_are_skipped():
    decoded = round_trip_table(insert_blank_rows(CHILD), insert_blank_rows(PARENT))
    pd.testing.assert_frame_equal(decoded, CHILD.astype({"id": float}))
    assert len(round_trip_table(insert_blank_rows(CHILD), key=None)) == len(CHILD)


def test_blank_rows_are_kept_if_every_column_has_missing_values():
    assert len(round_trip_table(pd.DataFrame({"a": [1, None, None], "b": [None, 2, None]}), key=None)) == 3


def test_childless_parents_have_length_zero():
    assert infer_stored_schema(CHILD, PARENT[["id"]])[1].lengths.tolist() == [3] * 12 + [0] * 3


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(3),
        pd.Index([None, 0.5, True], dtype=object),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["outer", None]),
        pd.DatetimeIndex(["2020-01-01", "2020-02-01", "2020-03-01"], name="month"),
    ],
)
def test_labels_of_any_type_round_trip(labels):
    child = CHILD.set_axis(labels, axis=1)
    pd.testing.assert_frame_equal(round_trip_table(child, key=labels[1]), child, check_column_type=False)


def test_nullable_polars_integers_keep_their_precision():
    frame = to_dataframe(
        pl.DataFrame({"x": [2**62 + 1, None], "y": pl.Series([1, None], dtype=pl.UInt8)}), "child"
    )
    assert frame["x"][0] == 2**62 + 1
    assert list(map(str, frame.dtypes)) == ["Int64", "UInt8"]


def test_parent_rows_may_differ_from_the_training_ones():
    schema, _ = infer_stored_schema(CHILD, PARENT)
    rows = pd.DataFrame({"kind": ["new", None], "extra": [[1], [2]], "size": [None, 2.2], "id": [7.0, 8.0]})
    parents = encode_parents(schema, rows)

    assert parents.cells.tolist() == [[MISSING, UNKNOWN], [2, MISSING]]
    assert (
        parents.key_hashes.tolist()
        == encode_parents(schema, rows.assign(id=[8, 7])).key_hashes.tolist()[::-1]
    )
    assert parents.key_hashes[0] != parents.key_hashes[1]
    with pytest.raises(ValueError, match=r"Table 'parent' lacks 1 column that it had in training: 'size'"):
        encode_parents(schema, rows.drop(columns="size"))


@pytest.mark.parametrize("keys", [["x", "y"], [0.5, 1.5], [2**63 + 1, 5], ["007", "8"]])
def test_keys_that_the_childs_dtype_cannot_hold_are_kept_as_given(keys):
    schema, encoded = infer_stored_schema(CHILD)
    parents = encode_parents(schema, pd.DataFrame({"id": keys}))
    assert decode_child_table(schema, parents, np.array([1, 1]), encoded.cells[:2], 0)["id"].tolist() == keys


def test_a_type_can_be_declared_for_one_table_only():
    schema, _ = infer_stored_schema(CHILD, PARENT, column_types={("parent", "size"): "category"})
    assert summarize_columns(schema)[["table", "column", "type"]].values.tolist() == [
        ["child", "date", "time"],
        ["child", "id", "key"],
        ["child", "size", "number"],
        ["parent", "id", "key"],
        ["parent", "size", "category"],
        ["parent", "kind", "category"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": "ID"}, r"Table 'child' has no key column 'ID'\. Did you mean 'id'\?"),
        ({"child": pd.DataFrame({"id;date;size": ["1;2;3"]})}, r"no key column 'id'.*sep=';'"),
        ({"key": None}, r"A parent table needs a key.*key='id'"),
        ({"parent": PARENT.drop(columns="id")}, r"Table 'parent' has no key column 'id'"),
        (
            {"child": CHILD.assign(id=CHILD["id"].mask(CHILD.index < 2))},
            r"missing in 2 rows.*position 0.*dropna",
        ),
        ({"parent": PARENT[1:]}, r"3 rows with a key that is not in table 'parent', such as id=101\. Add"),
        ({"parent": PARENT.astype({"id": str})}, r"36 rows.*id=101.*id='101'.*same type"),
        (
            {"parent": pd.concat([PARENT, PARENT[:2].assign(kind="z")])},
            r"conflicting rows for 2 keys.*id=101.*'kind'",
        ),
        (
            {"child": CHILD.assign(tags=[["a"]] * 36)},
            r"'tags' of table 'child' holds list.*36 rows.*\['a'\].*explode",
        ),
        (
            {"child": pa.Table.from_pandas(CHILD.assign(tags=[{"a": 1}] * 36))},
            r"'tags' of table 'child' holds dict",
        ),
        ({"child": CHILD.assign(side=enum.Enum("Side", "LEFT").LEFT)}, r"holds Side objects.*map\(str\)"),
        ({"child": CHILD.set_axis(["x", "id", "x"], axis=1)}, r"duplicate column names: 1 name, such as 'x'"),
        ({"child": CHILD[:0]}, r"Table 'child' has no rows"),
        ({"child": pd.DataFrame(np.zeros((1, 2001)))}, r"2,001 columns, and the limit is 2,000"),
        ({"time": "Date"}, r"no time column 'Date'\. Did you mean 'date'\?"),
        ({"time": "id"}, r"both the key and the time"),
        ({"child": CHILD.assign(date="soon"), "time": "date"}, r"cannot be the time.*'soon'.*to_datetime"),
        ({"column_types": {"sise": "number"}}, r"'sise', which no table has\. Did you mean 'size'\?"),
        ({"column_types": {"size": "shoe"}}, r"unknown type 'shoe'\. Choose from 'category'"),
        ({"column_types": {"id": "number"}}, r"names the key 'id'"),
    ],
)
def test_invalid_input_raises_with_cause_and_hint(change, message):
    with pytest.raises(ValueError, match=message):
        infer_stored_schema(**{"child": CHILD, "parent": PARENT} | change)


@pytest.mark.parametrize(
    "change",
    [
        {"child": [[1, 2]]},
        {"parent": PARENT["id"]},
        {"child": pl.from_pandas(CHILD).lazy()},
        {"key": CHILD["id"]},
        {"time": [["date"]]},
        {"column_types": ["size"]},
    ],
)
def test_wrong_argument_type_raises_type_error(change):
    with pytest.raises(TypeError, match="must be"):
        infer_stored_schema(**{"child": CHILD, "parent": PARENT} | change)


def test_too_many_categories_raise(monkeypatch):
    monkeypatch.setattr(categorical, "MAX_CATEGORIES", 2)
    with pytest.raises(ValueError, match=r"'kind' of table 'parent' has 3 values.*limit is 2"):
        infer_stored_schema(CHILD, PARENT)


def test_table_names_reach_the_schema_its_references_and_column_types():
    child = CHILD.assign(payee=CHILD["id"][::-1].to_numpy())
    schema, _ = infer_schema(
        child,
        PARENT,
        key="id",
        time="auto",
        column_types={("clients", "size"): "category"},
        policy=PrivacyPolicy(5),
        table_names=("orders", "clients"),
    )
    assert [table.name for table in schema.tables] == ["clients", "orders"]
    assert schema.parent.metadata[0].kind == "category"
    assert [reference.target_table for reference in schema.child.references] == ["clients"]
