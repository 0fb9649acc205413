"""Labels and values that are not valid UTF-8: surrogate code points, and arbitrary bytes."""

import numpy as np
import pandas as pd
import pytest

from tabdit._data import subsampling
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tabdit._schema.out_of_core import codec_refinement
from tabdit._schema.summary import summarize_columns

INVALID_TEXT = "caf\udce9"
ROWS = np.arange(300)


def make_child(values):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS, "D")
    return pd.DataFrame({"id": ROWS % 60, "date": dates, "x": pd.Series(values, dtype=object)})


def round_trip_table(child, key="id"):
    """Return the decoded training cells, and the schema."""
    schema, encoded = infer_schema(
        child, None, key=key, time="auto", column_types=None, policy=PrivacyPolicy(5)
    )
    return decode_child_table(
        schema, encode_parents(schema, child), encoded.lengths, encoded.cells, 0
    ), schema


@pytest.mark.parametrize("is_multi_index", [False, True])
def test_label_with_surrogate_code_point_round_trips(is_multi_index):
    labels = pd.Index(["id", INVALID_TEXT], dtype=object)
    if is_multi_index:
        labels = pd.MultiIndex([labels, [1, 2]], [[0, 1], [1, 0]])
    child = pd.DataFrame({0: ROWS // 5, 1: ROWS % 7}).set_axis(labels, axis=1)
    decoded, schema = round_trip_table(child, key=labels[0])
    assert list(decoded.columns) == list(labels)
    np.testing.assert_array_equal(decoded, child)
    assert summarize_columns(schema)["column"].tolist() == list(labels)


@pytest.mark.slow
@pytest.mark.parametrize("max_rows", [10**6, 150], ids=["in memory", "out of core"])
@pytest.mark.parametrize(
    "make_value",
    [lambda row: f"{INVALID_TEXT}-{row + 1000}", lambda row: b"\xff\xfe%d" % (row + 1000)],
    ids=["text", "bytes"],
)
def test_invalid_identifiers_get_unique_surrogates(monkeypatch, make_value, max_rows):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", max_rows)
    monkeypatch.setattr(codec_refinement, "MAX_DISTINCT_PER_COLUMN", 64)
    values = list(map(make_value, ROWS))
    decoded, _ = round_trip_table(make_child(values))
    surrogates = set(decoded["x"])
    assert len(surrogates) == len(values)
    assert surrogates.isdisjoint(values)


def test_invalid_public_category_is_kept_among_personal_values():
    values = [INVALID_TEXT if row % 7 < 2 else f"user{row}@corp.test" for row in ROWS]
    decoded, _ = round_trip_table(make_child(values))
    assert set(decoded["x"]) & set(values) == {INVALID_TEXT}
    assert decoded["x"].tolist().count(INVALID_TEXT) == values.count(INVALID_TEXT)
