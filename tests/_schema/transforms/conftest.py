import msgspec
import pandas as pd
import pytest

from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import generate_entities
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tabdit._schema.schema import Schema


@pytest.fixture
def round_trip():
    """Return a function that gives the child's saved schema, and its sorted rows, encoded and decoded."""

    def encode_and_decode(table, *, key=None, time="auto", column_types=None):
        schema, encoded = infer_schema(
            table,
            None,
            key=key,
            time=time,
            column_types=column_types,
            policy=PrivacyPolicy(5),
            transform_columns=True,
        )
        schema = msgspec.json.decode(msgspec.json.encode(schema), type=Schema)
        entities = generate_entities(schema, len(encoded.lengths), seed=0)
        frame = decode_child_table(schema, entities, encoded.lengths, encoded.take_rows(slice(None)), seed=0)
        restored = schema.child.restore_user_columns(frame)
        if key is not None:
            restored[key] = pd.unique(table[key]).repeat(encoded.lengths)
        return schema.child, restored

    return encode_and_decode
