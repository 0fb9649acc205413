"""A unique column stays unique, and measurements that happen to be distinct stay numbers."""

import itertools
import string

import numpy as np
import pandas as pd
import pytest

from tabdit._codecs.base import DecodingContext
from tests._codecs.round_trips import decode_cells, fit_column_codec

LETTER_PAIRS = ["".join(pair) for pair in itertools.product(string.ascii_uppercase, repeat=2)]


def draw_distinct(low, high, count):
    return low + np.random.default_rng(0).choice(high - low, count, replace=False)


def decode_batch(codec, first_row, row_count):
    cells = np.zeros(row_count, np.int64)
    context = DecodingContext(cells[:, None], [], first_row + np.arange(row_count), first_row, 0)
    return codec.decode_column(cells, context, 0)


@pytest.mark.parametrize(
    "values",
    [
        draw_distinct(1000, 9999, 400),
        draw_distinct(10_000, 99_999, 600),
        draw_distinct(0, 100_000, 1000),
        draw_distinct(100_000, 999_999, 300),
        draw_distinct(100_000, 999_999, 300).astype(str),
        draw_distinct(0, 30_000, 800).astype(np.int16),
        np.append(draw_distinct(10**7, 10**8, 300), np.nan),
        draw_distinct(1, 500, 200) * 10,
        LETTER_PAIRS[330:400],  # contains "NA"
        ["North", "South", "East", "West", "Center"],
    ],
)
def test_unique_column_is_unique_across_batches(values):
    codec = fit_column_codec(values, min_entities=5)

    assert codec.metadata.kind == "identifier"
    sample = pd.concat([decode_batch(codec, first_row, 2000) for first_row in (0, 2000, 4000)])
    assert sample.nunique() == 6000
    assert codec.null_marker is None


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=1000),
        np.random.default_rng(0).normal(5e7, 1e7, 1000).astype(int),
        np.random.default_rng(0).lognormal(15, 1, 500).astype(int),
        np.random.default_rng(0).integers(2, 100, 1000).cumsum(),
        draw_distinct(20_000, 90_000, 100),
        draw_distinct(1_600_000_000, 1_600_050_000, 1000),
    ],
)
def test_distinct_measurements_stay_numbers(values):
    assert len(set(values)) == len(values)
    assert fit_column_codec(values, min_entities=5).metadata.kind == "number"


@pytest.mark.parametrize(
    "values",
    [
        pd.cut(np.arange(30), 3),
        pd.interval_range(0, 30),
        -(2**63) + draw_distinct(0, 10**12, 30),
        -(2**63) + np.arange(30),
        np.array([-(2**63), 0, 2**63 - 1]),
        (-(2**31) + draw_distinct(0, 10**9, 30)).astype(np.int32),
    ],
)
def test_any_column_can_be_declared_as_identifier(values):
    codec = fit_column_codec(values, "identifier")

    sample = decode_cells(codec, np.zeros(5000))

    assert sample.notna().all()
    assert not set(sample) & set(values)
