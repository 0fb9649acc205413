"""Encode and decode columns and tables, with codecs that have passed through JSON serialization."""

import msgspec
import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec, fit_codec
from tabdit._data.column_profile import ColumnProfile, factorize_column
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents, generate_entities
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tabdit._schema.schema import Schema


def fit_column_codec(values, declared=None, min_entities=1):
    """Return the codec of a column in which every row is an entity."""
    values = pd.Series(values).rename("x")
    codes, distinct_values = factorize_column(values, "child")
    entity_indices = np.arange(len(values))
    policy = PrivacyPolicy(min_entities)
    profile = ColumnProfile(values, "child", codes, distinct_values, entity_indices, entity_indices, policy)
    return msgspec.json.decode(msgspec.json.encode(fit_codec(profile, declared)), type=ColumnCodec)


def decode_cells(codec, cells):
    return codec.decode(np.asarray(cells, np.int64), np.random.default_rng(0))


def assert_round_trips(values, expected_kind, declared_type=None):
    values = pd.Series(values)
    codec = fit_column_codec(values, declared_type)
    assert codec.metadata.kind == expected_kind
    pd.testing.assert_series_equal(decode_cells(codec, codec.encode(values)), values, check_exact=True)
    return codec


def infer_stored_schema(child, parent=None, *, key="id", time="auto", column_types=None, min_entities=5):
    schema, encoded = infer_schema(
        child, parent, key=key, time=time, column_types=column_types, policy=PrivacyPolicy(min_entities)
    )
    return msgspec.json.decode(msgspec.json.encode(schema), type=Schema), encoded


def round_trip_table(child, parent=None, **options):
    """Return the child table that a model would produce if it sampled the training cells."""
    schema, encoded = infer_stored_schema(child, parent, **options)
    if schema.child.has_key:
        parents = encode_parents(schema, child if parent is None else parent)
    else:
        parents = generate_entities(schema, len(encoded.lengths), 0)
    return decode_child_table(schema, parents, encoded.lengths, encoded.cells, 0)
