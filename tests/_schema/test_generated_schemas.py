import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings

from tabdit._decoding.tables import decode_child_table, decode_parent_table
from tabdit._encoding.parents import encode_parents, generate_entities
from tabdit._program.cells import MAX_ABS_CELL, MISSING, is_finite
from tabdit._schema.summary import summarize_columns
from tests._codecs.round_trips import decode_cells, fit_column_codec, infer_stored_schema
from tests._codecs.strategies import COLUMNS, KEYS, draw_tables

quick_settings = settings(
    max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def assert_same_values(decoded, real):
    """Assert equal values and dtypes. A categorical may have lost the categories that no row has."""
    assert list(decoded.columns) == list(real.columns)
    for position in range(real.shape[1]):
        actual = decoded.iloc[:, position]
        expected = real.iloc[:, position]
        assert str(actual.dtype) == str(expected.dtype)
        assert actual.isna().tolist() == expected.isna().tolist()
        assert actual.dropna().tolist() == expected.dropna().tolist()


@quick_settings
@given(draw_tables())
def test_tables_round_trip_through_cells(case):
    before = pickle.dumps((case.child, case.parent))
    schema, encoded = infer_stored_schema(
        case.child, case.parent, key=case.key, time=case.time, min_entities=1
    )
    parents = encode_parents(schema, case.parent)

    assert_same_values(decode_child_table(schema, parents, encoded.lengths, encoded.cells, 0), case.child)
    keys = list(parents.keys)
    assert_same_values(
        decode_parent_table(schema, encoded.parents, 0).drop(columns=keys), case.parent.drop(columns=keys)
    )
    np.testing.assert_array_equal(parents.cells, encoded.parents)
    assert pickle.loads(pickle.dumps(schema)) == schema
    assert len(summarize_columns(schema)) == case.child.shape[1] + case.parent.shape[1]
    for frame, original in zip((case.child, case.parent), pickle.loads(before), strict=True):
        assert_same_values(frame, original)


@pytest.mark.slow
@settings(quick_settings, max_examples=60)
@given(draw_tables())
def test_generated_parents_encode_and_keep_dtypes_at_default_privacy(case):
    schema, encoded = infer_stored_schema(case.child, case.parent, key=case.key)
    new = decode_parent_table(schema, encoded.parents, 1)
    child = decode_child_table(schema, encode_parents(schema, new), encoded.lengths, encoded.cells, 1)
    empty_child = decode_child_table(
        schema, encode_parents(schema, new.iloc[:0]), encoded.lengths[:0], encoded.cells[:0], 1
    )

    assert list(map(str, new.dtypes)) == list(map(str, case.parent.dtypes))
    assert (
        list(map(str, child.dtypes))
        == list(map(str, case.child.dtypes))
        == list(map(str, empty_child.dtypes))
    )
    assert child["id"].tolist() == new["id"].repeat(encoded.lengths).tolist()
    assert len(empty_child) == 0


@pytest.mark.parametrize("name", COLUMNS)
def test_unobserved_cells_decode_to_values_of_the_dtype(name):
    values = COLUMNS[name](np.arange(200) % 100)
    column = fit_column_codec(values)
    metadata = column.metadata
    cells = column.encode(values)
    assert_same_values(decode_cells(column, cells).to_frame(), values.to_frame())
    assert decode_cells(column, [MISSING]).isna().all()
    if metadata.kind == "category" or not is_finite(cells).any():
        return
    low, high = metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL)
    real = cells[is_finite(cells)]
    expected_cells = np.unique(np.arange(real.min() - 20, real.min() + 150).clip(low, high))

    np.testing.assert_array_equal(column.encode(decode_cells(column, expected_cells)), expected_cells)
    ends = decode_cells(column, [low, high])
    assert ends.dtype == values.dtype
    assert ends.notna().all()
    assert ends[0] != ends[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
def test_generated_keys_are_unique_novel_and_of_the_same_type(name):
    real = KEYS[name](np.arange(60))
    schema, _ = infer_stored_schema(pd.DataFrame({"id": real, "x": 1}))
    new = generate_entities(schema, 50, seed=3).keys["id"]
    later = generate_entities(schema, 50, seed=3, first_entity=50).keys["id"]

    assert str(new.dtype) == str(real.dtype)
    assert type(new.iloc[0]) is type(real.iloc[0])
    assert len({*new, *later, *real}) == 160
    assert new.equals(decode_parent_table(schema, np.zeros((50, 0), np.int64), seed=3)["id"])
    assert generate_entities(schema, 20_000, seed=3).keys["id"].is_unique
