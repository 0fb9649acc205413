import numpy as np
import pytest

from tabdit._encoding.vocabularies import fit_numeric_vocabulary
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.vocabulary import NO_CLUSTER

CENTERS = np.array([3_612_000, 4_005_000, 4_399_000, 4_756_000, 5_230_000, 5_771_000])


def fit_vocabulary(codes, privacy_units=None):
    units = np.arange(len(codes)) if privacy_units is None else privacy_units
    return fit_numeric_vocabulary(codes.astype(np.int64), units, PrivacyPolicy(5), finds_clusters=True)


def make_clustered_codes(spread):
    return CENTERS.repeat(200) + np.random.default_rng(0).normal(0, spread, 1200).astype(np.int64)


@pytest.mark.parametrize("spread", [500, 5000])
def test_each_cluster_gets_narrow_bins_and_its_own_index(spread):
    codes = make_clustered_codes(spread)

    vocabulary = fit_vocabulary(codes)

    center_tokens = vocabulary.to_tokens(CENTERS)
    assert len({vocabulary.bin_clusters[token] for token in center_tokens} - {NO_CLUSTER}) == len(CENTERS)
    assert (vocabulary.token_widths[center_tokens] <= 20 * spread).all()
    codes = codes[(codes >= vocabulary.low) & (codes <= vocabulary.high)]
    tokens = vocabulary.to_tokens(codes)
    offsets = codes - vocabulary.token_starts[tokens]
    assert ((offsets >= 0) & (offsets < vocabulary.token_widths[tokens])).all()


def test_bins_do_not_locate_a_rare_value_next_to_a_cluster():
    codes = make_clustered_codes(2000)

    first, second = (fit_vocabulary(np.r_[codes, [rare] * 3]) for rare in (4_721_000, 4_793_000))

    assert first.bin_clusters
    assert first == second


def test_repeated_values_of_single_entities_are_not_clusters():
    assert fit_vocabulary(make_clustered_codes(500), np.arange(1200) // 50).bin_clusters == ()


@pytest.mark.parametrize("rounding", [1, 500])
def test_smooth_and_round_values_keep_their_bins(rounding):
    codes = np.random.default_rng(0).lognormal(11, 1, 5000) // rounding * rounding

    assert fit_vocabulary(codes).bin_clusters == ()
