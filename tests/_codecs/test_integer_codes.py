"""Integer codes are categories, and quantities stay numbers."""

import numpy as np
import pandas as pd
import pytest

from tests._codecs.round_trips import decode_cells, infer_stored_schema

ROW_COUNT = 4000
KEYS = np.repeat(range(500), 8)


def draw_codes(rng, low=100_000, high=999_999, count=400):
    return rng.choice(rng.choice(np.arange(low, high), count, replace=False), ROW_COUNT)


def draw_popular_items(rng):
    weights = rng.lognormal(0, 1.2, 300)
    return rng.choice(np.arange(1, 301), ROW_COUNT, p=weights / weights.sum())


def mix_values(rng, fraction, first, second):
    return np.where(rng.random(ROW_COUNT) < fraction, first, second).astype(int)


CODES = {
    "products": draw_codes,
    "few_stations": lambda rng: draw_codes(rng, 10_000, 99_999, 15),
    "dense_stations": lambda rng: draw_codes(rng, 100, 999, 300),
    "mostly_rare": lambda rng: draw_codes(rng, 10_000, 99_999, 1500),
    "lost_leading_zeros": lambda rng: draw_codes(rng, 500, 99_999),
    "blocks": lambda rng: draw_codes(rng, 10, 99, 12) * 1000 + rng.integers(1, 30, ROW_COUNT),
    "dense_and_rare": lambda rng: draw_codes(rng, 1000, 9999, 1000),
    "popular_items": draw_popular_items,
    "floats": lambda rng: np.where(rng.random(ROW_COUNT) < 0.1, np.nan, draw_codes(rng)),
    "zero_as_missing": lambda rng: mix_values(rng, 0.3, 0, draw_codes(rng)),
    "nullable": lambda rng: pd.array([None, *draw_codes(rng)[1:]], "Int64"),
    "text": lambda rng: draw_codes(rng, 500, 99_999).astype(str),
    "rare_text": lambda rng: draw_codes(rng, 10_000, 99_999, 1500).astype(str),
}
QUANTITIES = {
    "popular_prices": lambda rng: mix_values(
        rng, 0.9, draw_codes(rng, 1000, 9999, 12), rng.integers(1000, 9999, ROW_COUNT)
    ),
    "list_prices": lambda rng: draw_codes(rng, 10, 99, 40) * 100 + rng.choice([0, 49, 95, 99], ROW_COUNT),
    "skewed_catalog": lambda rng: rng.choice(rng.lognormal(7, 1, 300).astype(int), ROW_COUNT),
    "round_amounts": lambda rng: draw_codes(rng, 100, 999, 60) * 50,
    "heaped": lambda rng: mix_values(
        rng, 0.7, rng.integers(10, 99, ROW_COUNT) * 10, rng.integers(100, 999, ROW_COUNT)
    ),
    "counts": lambda rng: rng.negative_binomial(1, 0.01, ROW_COUNT),
    "uniform": lambda rng: rng.integers(100, 999, ROW_COUNT),
    "narrow_uniform": lambda rng: rng.integers(200, 550, ROW_COUNT),
    "ages": lambda rng: rng.integers(18, 90, ROW_COUNT),
    "years": lambda rng: draw_codes(rng, 1800, 2020, 40),
    "durations": lambda rng: rng.integers(2, 160, ROW_COUNT) * 60,
    "converted_units": lambda rng: (rng.integers(100, 300, ROW_COUNT) * 25.4).astype(int),
    "reciprocals": lambda rng: 60_000 // rng.integers(61, 120, ROW_COUNT),
    "salaries": lambda rng: rng.integers(30_000, 99_999, 500)[KEYS],
    "business_days": lambda rng: 43_000 + rng.integers(0, 60, ROW_COUNT) * 7 + rng.integers(0, 5, ROW_COUNT),
    "visit_days": lambda rng: np.sort(draw_codes(rng, 1000, 9999, 50).reshape(500, 8)).ravel(),
}


def infer_codec(values, label="x", key="id", **other_columns):
    table = pd.DataFrame({label: values, **other_columns})
    schema, _ = infer_stored_schema(table.assign(id=KEYS) if key else table, key=key)
    return schema.child.codecs[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", CODES)
@pytest.mark.parametrize("key", ["id", None])
def test_codes_decode_only_to_existing_values(name, key):
    values = pd.Series(CODES[name](np.random.default_rng(0)))

    codec = infer_codec(values, key=key)

    assert codec.metadata.kind == "category"
    decoded = decode_cells(codec, range(len(codec.metadata.labels)))
    assert set(decoded) - {-1, "(other)"} <= set(values.dropna())


@pytest.mark.parametrize("name", QUANTITIES)
def test_quantities_stay_numbers(name):
    assert infer_codec(QUANTITIES[name](np.random.default_rng(0))).metadata.kind == "number"


def test_repeated_rows_without_key_are_no_recurrence():
    assert infer_codec(QUANTITIES["salaries"](np.random.default_rng(0)), key=None).metadata.kind == "number"


@pytest.mark.parametrize(
    ("label", "name", "expected_kind"),
    [
        ("product_no", "skewed_catalog", "category"),
        ("billing_zip", "salaries", "category"),
        ("items_per_store", "counts", "number"),
        ("line_number", "counts", "number"),
        ("unit_price", "products", "number"),
    ],
)
def test_label_adds_evidence(label, name, expected_kind):
    values = (CODES | QUANTITIES)[name](np.random.default_rng(0))

    assert infer_codec(values, label).metadata.kind == expected_kind


def test_values_that_other_columns_are_computed_from_stay_numbers():
    rng = np.random.default_rng(0)
    values = draw_codes(rng, 1000, 9999, 100)
    quantities = rng.integers(1, 5, ROW_COUNT)
    balances = pd.Series(values * rng.choice([-1, 1], ROW_COUNT)).groupby(KEYS).cumsum()
    attributes = pd.Series(values).map({value: rng.normal(value, 1000) for value in set(values)})

    assert infer_codec(values, y=values * quantities).metadata.kind == "number"
    assert infer_codec(values, y=balances).metadata.kind == "number"
    assert infer_codec(values, y=quantities, z=attributes).metadata.kind == "category"
