"""Free text keeps its common values, and all others get surrogates."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._sampling.completion import _make_imputation_options
from tests._codecs.round_trips import infer_stored_schema, round_trip_table

WORDS = ["late", "delivery", "box", "damaged", "refund", "asked", "great", "service", "wrong", "size"]


def make_table(common_values, row_count=400):
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(WORDS, 7)) for _ in range(row_count - len(common_values))]
    return pd.DataFrame({"id": range(row_count), "note": [*common_values, *notes]})


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 100, 300])
@pytest.mark.parametrize("column_types", [None, {"note": "text"}])
def test_common_value_is_kept_and_others_are_replaced(count, column_types):
    table = make_table(["No comment"] * count)

    notes = round_trip_table(table, column_types=column_types).note

    assert notes[:count].tolist() == ["No comment"] * count
    assert notes[count:].is_unique
    assert not notes[count:].isin(table.note).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "count"),
    [
        ("see the manager", 4),
        ("write to ann@corp.test", 20),
        ("call +1 415 555 0199", 20),
        ("Maria Rossi", 20),
    ],
)
def test_rare_and_personal_values_are_not_stored(value, count):
    schema, _ = infer_stored_schema(make_table(["No comment"] * 50 + [value] * count))

    assert schema.child.codecs[0].details.startswith("free text: 1 common value kept")
    assert b"No comment" in msgspec.json.encode(schema)
    assert value.encode() not in msgspec.json.encode(schema)


def test_value_of_one_entity_is_not_common():
    table = make_table(["No comment"] * 50)
    table.loc[:49, "id"] = 0

    assert "No comment" not in set(round_trip_table(table).note)


def test_imputation_is_not_restricted_to_common_values():
    table = make_table(["No comment"] * 100).assign(kind=["rare", *["rent"] * 399])
    schema, _ = infer_stored_schema(table)

    assert _make_imputation_options(schema.child, "sample", 0).excluded_codes == {1: 1}


def test_declared_identifier_keeps_no_value():
    notes = round_trip_table(make_table(["No comment"] * 100), column_types={"note": "identifier"}).note

    assert "No comment" not in set(notes)


def test_declared_text_is_not_parsed():
    table = pd.DataFrame({"id": range(30), "version": ["1.10", "1.2", "2.0"] * 10})

    pd.testing.assert_frame_equal(round_trip_table(table, column_types={"version": "text"}), table)
