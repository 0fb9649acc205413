import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from tabdit.metrics import novelty_score
from tabdit.metrics._inputs import build_comparison
from tabdit.metrics._novelty import measure_novelty

BANK_OPTIONS = {"key": "client_id", "random_state": 0}


def perturb_series(child):
    """Add noise to the numbers and dates, drop 5% of the rows, and assign new keys."""
    rng = np.random.default_rng(0)
    return child.assign(
        client_id=child["client_id"] + 50_000,
        date=child["date"] + pd.to_timedelta(rng.integers(-1, 2, len(child)), unit="D"),
        amount=child["amount"] * rng.normal(1, 0.05, len(child)),
        balance=child["balance"] * rng.normal(1, 0.05, len(child)),
    )[rng.random(len(child)) > 0.05]


@pytest.mark.slow
@pytest.mark.parametrize("holdout_size", [30, 120])
def test_new_series_score_high_and_copies_score_low(real, other, holdout, holdout_size):
    options = {"holdout": holdout.child[holdout.child["client_id"] <= 2000 + holdout_size], **BANK_OPTIONS}
    assert novelty_score(real.child, other.child, **options) > 0.94
    assert novelty_score(real.child, real.child, **options) == pytest.approx(0)
    assert novelty_score(real.child, perturb_series(real.child), **options) < 0.1


def test_score_matches_fraction_of_noisy_copies(real, other, holdout):
    copies = perturb_series(real.child[real.child["client_id"] <= 12])
    sample = pd.concat([other.child, copies])
    copy_fraction = copies["client_id"].nunique() / sample["client_id"].nunique()
    assert novelty_score(real.child, sample, holdout=holdout.child, **BANK_OPTIONS) == pytest.approx(
        1 - copy_fraction, abs=0.03
    )


def make_dated_series(starts, lengths, first_key, rng):
    positions = np.concatenate([np.arange(length) for length in lengths])
    return pd.DataFrame(
        {
            "id": first_key + np.repeat(np.arange(len(lengths)), lengths),
            "date": pd.to_datetime(np.repeat(starts, lengths) + 7 * positions, unit="D"),
            "amount": rng.normal(size=len(positions)),
        }
    )


@pytest.mark.parametrize("copy_count", [0, 30])
def test_series_with_the_dates_of_real_parents_are_copies_only_with_their_values(copy_count):
    rng = np.random.default_rng(0)
    starts = rng.integers(5000, size=(2, 200))
    lengths = rng.integers(6, 40, size=(2, 200))
    train, sample = (make_dated_series(starts[0], lengths[0], 0, rng) for _ in range(2))
    holdout = make_dated_series(starts[1], lengths[1], 200, rng)
    sample["amount"] = sample["amount"].mask(
        sample["id"] < copy_count, train["amount"] + sample["amount"] / 20
    )
    novelty = measure_novelty(build_comparison(train, sample, "id", "date", holdout=holdout), rng)
    assert novelty.has_copies == (copy_count > 0)
    assert novelty.score.value == pytest.approx(1 - copy_count / 200, abs=0.03)
    assert len(set(novelty.suspected_ids) ^ set(range(copy_count))) <= 3


def test_one_exact_copy_among_distinct_rows_is_found():
    train, holdout, sample = map(pd.DataFrame, np.random.default_rng(0).normal(size=(3, 400, 20)))
    sample.iloc[7] = train.iloc[100]
    data = build_comparison(train, sample, None, None, holdout=holdout)
    assert measure_novelty(data, np.random.default_rng(0)).suspected_ids == (7,)


def test_frequent_rows_are_not_copies():
    rng = np.random.default_rng(0)
    train, holdout, new_rows = (pd.DataFrame(rng.poisson(2, (size, 4))) for size in (2000, 500, 2000))
    assert novelty_score(train, new_rows, holdout=holdout, random_state=0) > 0.85
    assert novelty_score(train, train, holdout=holdout, random_state=0) == pytest.approx(0)


def test_low_variance_sample_is_not_a_copy():
    rng = np.random.default_rng(0)
    train, holdout, new_rows = (pd.DataFrame(rng.normal(size=(size, 6))) for size in (800, 200, 500))
    assert novelty_score(train, new_rows / 2, holdout=holdout, random_state=0) > 0.95


def test_missing_or_overlapping_holdout_raises(real, other):
    with pytest.raises(ValueError, match="other entities as `holdout`"):
        novelty_score(real.child, other.child, holdout=real.child, **BANK_OPTIONS)
    with pytest.raises(TypeError, match="holdout is None"):
        novelty_score(real.child, other.child, holdout=None, **BANK_OPTIONS)


@pytest.mark.parametrize("seed", range(4))
def test_small_training_bias_is_tolerated(seed):
    rng = np.random.default_rng(seed)
    train, holdout, new_rows = (rng.normal(size=(size, 4)) for size in (2100, 900, 3000))
    is_nearer = KDTree(train).query(new_rows)[0] < KDTree(holdout).query(new_rows)[0]
    # 73% instead of 70% are nearest to a training row, though none is derived from one.
    biased_sample = new_rows[is_nearer | (rng.random(len(new_rows)) < 0.86)]
    train, biased_sample, holdout = map(pd.DataFrame, (train, biased_sample, holdout))
    novelty = measure_novelty(build_comparison(train, biased_sample, None, None, holdout=holdout), rng)
    assert novelty.score.value > 0.97
    assert not novelty.has_copies


def test_few_copies_are_found_despite_frequent_chance_matches():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3500, 8))
    rows[::2] = np.pad(rng.integers(40, size=(1750, 2)), [(0, 0), (0, 6)])
    train, holdout, new_rows = map(pd.DataFrame, np.split(rows, [2000, 2500]))
    for copy_count in (0, 50):
        data = build_comparison(train, pd.concat([new_rows, train[:copy_count]]), None, None, holdout=holdout)
        assert measure_novelty(data, rng).has_copies == (copy_count > 0)


@pytest.mark.parametrize("mean", [0, 2])
def test_table_with_few_unique_rows_scores_high(mean):
    rng = np.random.default_rng(0)
    train, holdout, new_rows = (pd.DataFrame(rng.poisson(mean, (size, 2))) for size in (600, 12, 600))
    assert novelty_score(train, new_rows, holdout=holdout, random_state=0) > 0.97
