from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tabdit._program.cells import MAX_ABS_CELL, MISSING, POSITIVE_INFINITY
from tests._codecs.round_trips import assert_round_trips, decode_cells, fit_column_codec

INTEGERS = np.random.default_rng(0).integers(-5000, 50_000, 400)


@pytest.mark.parametrize(
    ("values", "step", "origin"),
    [
        (INTEGERS / 100, "0.01", "0"),
        ((INTEGERS / 100).astype("float32"), "0.01", "0"),
        ((INTEGERS / 100).astype("float32").astype("float64"), "0.01", "0"),
        (INTEGERS * 5, "5", "0"),
        (INTEGERS * 5 + 2, "5", "2"),
        (INTEGERS / 4, "0.25", "0"),
        ((np.abs(INTEGERS) * 100 + 99) / 100, "1", "0.99"),
        (INTEGERS / 1e9, "1e-9", "0"),
        (np.array([float(f"{integer}e-30") for integer in INTEGERS]), "1e-30", "0"),
        (np.array([float(f"{integer}e15") for integer in INTEGERS]), "1e15", "0"),
        (np.array([float(f"{integer}e100") for integer in INTEGERS]), "1e100", "0"),
        (INTEGERS + 1e15, "1", "0"),
        ((INTEGERS + 10**14) / 100, "0.01", "0"),
        ((INTEGERS * 1009 + 52 * 10**8) / 1e8, "0.00001009", "0.00000447"),
        (np.tile([0, 50, 100], 50), "50", "0"),
        ([10, 30, 70], "1", "0"),
        ([Decimal("1.50"), Decimal("2.25"), Decimal("-0.01")], "0.01", "0"),
    ],
)
def test_grid_step_and_origin_are_inferred(values, step, origin):
    metadata = assert_round_trips(values, "number", "number").metadata
    assert (metadata.step, metadata.origin) == (Fraction(step), Fraction(origin))


@pytest.mark.parametrize(
    "values",
    [
        np.iinfo("int64").max - np.abs(INTEGERS),
        np.iinfo("int64").min + np.abs(INTEGERS),
        np.iinfo("uint64").max - np.abs(INTEGERS).astype("uint64"),
        pd.array([2**62 + 1, None, 2**62 + 4], "Int64"),
        pd.Series([10**20 + 1, 10**20 + 2], dtype=object),
    ],
)
def test_long_integers_round_trip(values):
    cells = assert_round_trips(values, "number", "number").encode(pd.Series(values))
    assert np.abs(cells[cells != MISSING]).max() <= MAX_ABS_CELL


def test_full_int64_range_loses_only_last_digit():
    values = pd.Series([np.iinfo("int64").min, -12345, 0, 777, np.iinfo("int64").max])
    codec = fit_column_codec(values)
    decoded = decode_cells(codec, codec.encode(values))
    assert decoded.dtype == "int64"
    assert (
        max(
            abs(actual - expected) for actual, expected in zip(decoded.tolist(), values.tolist(), strict=True)
        )
        < 10
    )


@pytest.mark.parametrize(
    "values",
    [
        np.cumsum(INTEGERS / 100),
        np.append(INTEGERS / 100, [0.1 + 0.2, 0.1 + 0.2 - 0.3]),
        np.append(INTEGERS / 100, np.full(100, np.pi)),
        np.cumsum(np.append(INTEGERS, -INTEGERS[::-1]) / 100),
    ],
)
def test_rounding_error_does_not_affect_grid(values):
    codec = fit_column_codec(values)
    assert codec.metadata.step == Fraction(1, 100)
    np.testing.assert_array_equal(decode_cells(codec, codec.encode(pd.Series(values))), values.round(2))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("center", "spread"), [(0, 1), (0, 1e-12), (52, 0.01), (0, 1e20)])
def test_floats_without_grid_keep_six_digits_of_spread(center, spread, dtype):
    values = pd.Series(np.random.default_rng(1).normal(center, spread, 500).astype(dtype))
    codec = fit_column_codec(values)
    cells = codec.encode(values)
    np.testing.assert_allclose(decode_cells(codec, cells), values, atol=spread * 1e-6, rtol=2e-7)
    assert np.ptp(cells) < 1e9


def test_only_common_floats_are_stored_exactly():
    values = pd.Series([1 / 3, np.pi, np.inf] * 5 + [np.e])
    codec = fit_column_codec(values, min_entities=5)
    decoded = decode_cells(codec, codec.encode(values))
    assert decoded[:15].equals(values[:15])
    assert 0 < abs(decoded[15] - np.e) < 1e-6


def test_logarithmic_grid_preserves_order_and_digits():
    values = pd.Series(
        np.sort(np.exp(np.random.default_rng(0).normal(0, 30, 300)) * np.resize([1, -1, 0], 300))
    )
    codec = fit_column_codec(values)
    cells = codec.encode(values)
    assert codec.metadata.step is None
    assert (np.diff(cells) >= 0).all()
    np.testing.assert_allclose(decode_cells(codec, cells), values, rtol=1e-6)
    assert np.isfinite(decode_cells(codec, codec.metadata.representable_range)).all()
    assert_round_trips([1e-9, 1e15, -2.5, 0.0, np.inf, 1e308], "number")


def test_representable_range_matches_dtype():
    assert fit_column_codec(np.arange(0, 100, 5, dtype="uint8").repeat(2)).metadata.representable_range == (
        0,
        51,
    )
    prices = pd.Series([Decimal("1.25")], dtype=pd.ArrowDtype(pa.decimal128(4, 2)))
    assert fit_column_codec(prices).metadata.representable_range == (-9999, 9999)


def test_encode_rounds_and_clips_values_of_any_dtype():
    codec = fit_column_codec(np.arange(0, 100, 5, dtype="int8").repeat(2))
    new_values = pd.Series([12.4, 13, 1e30, None, np.inf])
    assert codec.encode(new_values).tolist() == [2, 3, 25, MISSING, POSITIVE_INFINITY]
    assert codec.encode(pd.Series(["10", "15"])).tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"Column 'x' of table 'child' held numbers.*'ten'.*to_numeric"):
        codec.encode(pd.Series(["ten"]))
