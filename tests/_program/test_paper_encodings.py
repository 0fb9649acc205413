"""The paper's encodings of numbers and dates."""

import numpy as np
import pandas as pd
import pytest

from tabdit import Config
from tabdit._encoding.preparation import prepare_tables
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.expressions import Constant
from tabdit._program.paper_encodings import DigitEncoding, make_observed_query
from tabdit._program.queries import FieldQuery


def encode_cell(encoding, cell):
    """Return the tokens of `cell`, and the cell that they decode to."""
    cells = np.array([cell])
    tokens = []

    def record_token(query):
        tokens.append(query.observed_codes.item())
        return query.observed_codes

    decoded = encoding.resolve_cells(np.zeros_like(cells), make_observed_query(0, cells), record_token)
    return tokens, decoded.item()


def decode_tokens(encoding, tokens, low, high):
    """Return the cell from `low` to `high` that results if each token is clipped to its field's bounds."""
    zero = np.zeros(1, np.int64)
    cell_query = FieldQuery(
        0, np.array([low]), np.array([high]), np.array([True]), np.array([False]), observed_codes=zero
    )

    def clip_token(query):
        return np.clip(tokens[query.field], query.low, query.high)

    return encoding.resolve_cells(zero, cell_query, clip_token).item()


@pytest.mark.parametrize(
    ("number", "tokens", "decoded"),
    [
        (35967, [4, 3, 5, 9, 6], 35960),  # the first two are the examples in section 4.1 of the paper
        (35, [1, 3, 5, 0, 0], 35),
        (0, [0, 0, 0, 0, 0], 0),
        (1000, [3, 1, 0, 0, 0], 1000),
    ],
)
def test_number_is_encoded_as_magnitude_and_four_digits(number, tokens, decoded):
    encoding = DigitEncoding(Constant(0), 0, (0, 10**9))

    assert encode_cell(encoding, number)[0] == tokens
    assert decode_tokens(encoding, tokens, 0, 10**9) == decoded


def test_signed_column_starts_with_a_sign_token():
    encoding = DigitEncoding(Constant(0), 0, (-(10**6), 10**6))

    assert encode_cell(encoding, -35967)[0] == [1, 4, 3, 5, 9, 6]
    assert encode_cell(encoding, 35)[0] == [0, 1, 3, 5, 0, 0]
    assert decode_tokens(encoding, [1, 4, 3, 5, 9, 6], -(10**6), 10**6) == -35960


def test_padding_digits_are_ignored():
    assert decode_tokens(DigitEncoding(Constant(0), 0, (0, 10**9)), [1, 3, 5, 7, 7], 0, 10**9) == 35


def test_random_tokens_decode_within_bounds():
    rng = np.random.default_rng(0)
    encoding = DigitEncoding(Constant(0), 0, (-(10**7), 10**7))
    for _ in range(300):
        low, high = np.sort(rng.integers(-(10**7), 10**7, 2) // 10 ** rng.integers(7, size=2))

        assert low <= decode_tokens(encoding, rng.integers(10, size=6), low, high) <= high


@pytest.mark.parametrize(
    ("values", "tokens"),
    [
        (np.arange(35, 435) / 10, [1, 3, 5, 0, 0]),  # 3.5 is 35 steps of 0.1
        (np.arange(400) % 7 + 1, [1]),  # a low-cardinality column is categorical
        (pd.date_range("2024-02-29", periods=400), [2024, 2, 29]),
        (pd.date_range("2023-12-31 23:00", periods=400, freq="h"), [2023, 12, 31, 23]),
    ],
    ids=["decimals", "weekdays", "days", "hours"],
)
def test_paper_preset_selects_the_published_encoding(values, tokens):
    options = {"key": None, "time": None, "column_types": None, "rules": None, "policy": PrivacyPolicy(1)}
    _, tables = prepare_tables(pd.DataFrame({"x": values}), None, preset=Config.paper(), **options)
    data, spec = tables["child"]
    (encoding,) = spec.program.steps[0].encodings
    first_cell = data.cells[0, 0]

    assert encode_cell(encoding, first_cell) == (tokens, first_cell)
