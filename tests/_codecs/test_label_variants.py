"""Rare spellings of a label are that label."""

import unicodedata

import pandas as pd
import pytest

from tabdit._encoding.parents import encode_parents
from tabdit._sampling.conditions import parse_where
from tests._codecs.round_trips import decode_cells, fit_column_codec, infer_stored_schema

LABELS = ["Café", "Credit Card", "Rent"]
VARIANTS = [unicodedata.normalize("NFD", "Café"), " credit\u00a0 card", "RENT"]


def round_trip_values(values, dtype=None):
    values = pd.Series(values, dtype=dtype)
    codec = fit_column_codec(values, min_entities=5)
    return decode_cells(codec, codec.encode(values)).tolist(), codec


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize(("label_count", "variant_count"), [(10, 4), (1000, 20)])
def test_rare_variants_are_their_label(dtype, label_count, variant_count):
    decoded, codec = round_trip_values(LABELS * label_count + VARIANTS * variant_count, dtype)

    assert decoded == LABELS * (label_count + variant_count)
    assert codec.metadata.labels == tuple(LABELS)


def test_common_spellings_stay_distinct():
    values = ["mW"] * 90 + ["MW"] * 10

    assert round_trip_values([*values, " mW", "MW "])[0] == [*values, "mW", "MW"]


def test_spellings_without_support_are_not_released():
    decoded, _ = round_trip_values(["12 3"] * 10 + ["Tax", "TAX"] * 3 + ["1 23"])

    assert decoded == ["12 3"] * 10 + ["(other)"] * 7


def test_variants_are_recognized_in_parent_rows_and_conditions():
    table = pd.DataFrame({"id": range(30), "kind": LABELS * 10})
    schema, _ = infer_stored_schema(table.rename(columns={"kind": "payee"}), table)

    parents = encode_parents(schema, pd.DataFrame({"id": range(3), "kind": VARIANTS}))

    assert parents.cells[:, 0].tolist() == [0, 1, 2]
    assert parse_where(schema, {"payee": "rent "}).cells.tolist() == [2]
