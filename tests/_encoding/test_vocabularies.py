import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdit._encoding.length_classes import fit_geometric_classes
from tabdit._encoding.vocabularies import fit_categorical_vocabulary, fit_numeric_vocabulary
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_vocabulary(codes):
    return fit_numeric_vocabulary(np.asarray(codes, np.int64), np.arange(len(codes)), PrivacyPolicy(5))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(-MAX_ABS_CELL, MAX_ABS_CELL) | st.integers(-2000, 2000), min_size=1, max_size=60),
    st.integers(1, 30),
)
def test_every_code_within_bounds_lies_in_its_token(values, repeats):
    codes = np.repeat(np.array(values, np.int64), repeats)
    vocabulary = fit_vocabulary(codes)
    codes = codes[(codes >= vocabulary.low) & (codes <= vocabulary.high)]

    tokens = vocabulary.to_tokens(codes)

    offsets = codes - vocabulary.token_starts[tokens]
    assert ((offsets >= 0) & (offsets < vocabulary.token_widths[tokens])).all()
    assert (np.diff(vocabulary.to_normal_scores(np.sort(codes))) >= -1e-5).all()


def test_first_token_holds_magnitude_and_two_leading_digits(rng):
    vocabulary = fit_vocabulary(rng.integers(1_000, 99_999, 50_000))

    token = vocabulary.to_tokens(np.array([35_967]))

    assert (vocabulary.token_starts[token], vocabulary.token_widths[token]) == (35_000, 1_000)


def test_normal_scores_of_gaussian_codes_match_z_scores(rng):
    vocabulary = fit_vocabulary(rng.normal(5_000, 700, 50_000).round())

    np.testing.assert_allclose(
        vocabulary.to_normal_scores(np.array([3_600, 5_000, 5_700])), [-2, 0, 1], atol=0.15
    )


def test_exact_value_token_requires_support(rng):
    codes = np.concatenate([rng.integers(10**5, 10**6, 3_000), [456_789] * 200, [654_321] * 200])
    privacy_units = np.concatenate([np.arange(3_200), [7] * 200])

    assert fit_numeric_vocabulary(codes, privacy_units, PrivacyPolicy(5)).exact_values == (456_789,)


@pytest.mark.parametrize(("step", "pair_count"), [(1, 1), (500, 3)])
def test_digit_pairs_cover_nonuniform_digits(step, pair_count, rng):
    assert fit_vocabulary(rng.integers(10**6, 10**7, 20_000) // step * step).digit_pair_count == pair_count


def test_unknown_categories_get_out_of_vocabulary_token():
    vocabulary = fit_categorical_vocabulary(np.array([2, 5, 5]))

    assert vocabulary.to_tokens(np.array([5, 2, 3, UNKNOWN])).tolist() == [1, 0, 2, 2]


def test_length_classes_separate_zero_and_stay_within_privacy_bounds():
    lengths = np.concatenate([[0] * 30, [60] * 50, np.arange(50, 150), [9_000]])

    classes = fit_geometric_classes(lengths, PrivacyPolicy(5))

    assert classes.max_lengths[0] == 0
    assert classes.series_counts[0] == 30
    # The fifth shortest and the fifth longest of the non-empty series.
    assert classes.min_lengths[1] == 54
    assert classes.max_lengths[-1] == 146
    assert list(np.bincount(classes.classify_lengths(lengths))) == list(classes.series_counts)
