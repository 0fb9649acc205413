import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from tabdit._privacy import accounting, mechanisms
from tabdit._privacy.adaptive_bins import release_bins
from tabdit._privacy.histograms import HistogramBudget


def compute_exact_gaussian_epsilon(noise_scale, delta):
    """Theorem 8 of Balle and Wang (2018)."""
    mu = 1 / noise_scale

    def compute_excess_delta(epsilon):
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu) - delta

    return brentq(compute_excess_delta, 0, 100)


@pytest.mark.parametrize("noise_scale", [1, 5, 50])
def test_accountants_bound_the_exact_gaussian_mechanism_closely(noise_scale):
    exact_epsilon = compute_exact_gaussian_epsilon(noise_scale, 1e-6)

    # 100 full batches with ten times the noise are one Gaussian mechanism.
    sgd_epsilon = accounting.compute_sgd_epsilon(10 * noise_scale, 1.0, 100, 1e-6)
    zcdp_epsilon = accounting.compute_zcdp_epsilon(0.5 / noise_scale**2, 1e-6)

    assert exact_epsilon <= sgd_epsilon <= 1.15 * exact_epsilon
    assert exact_epsilon <= zcdp_epsilon <= 1.15 * exact_epsilon


def test_subsampled_epsilon_is_just_below_the_moments_accountant():
    # Abadi et al. (2016), section 3.1, report 1.26. The later conversion from Rényi DP is a fifth tighter.
    assert 1.0 < accounting.compute_sgd_epsilon(4, 0.01, 10_000, 1e-5) < 1.26


@pytest.mark.parametrize("epsilon", [0.1, 8])
def test_noise_searches_spend_nearly_all_of_the_budget(epsilon):
    noise_multiplier = accounting.find_noise_multiplier(epsilon, 1e-6, 0.05, 300)
    rho = accounting.find_zcdp_budget(epsilon, 1e-6)

    assert 0.98 * epsilon < accounting.compute_sgd_epsilon(noise_multiplier, 0.05, 300, 1e-6) <= epsilon
    assert 0.98 * epsilon < accounting.compute_zcdp_epsilon(rho, 1e-6) <= epsilon


def test_noise_has_the_accounted_scale_and_ignores_global_seeds():
    def release_zeros():
        np.random.seed(0)  # noqa: NPY002
        return mechanisms.release_sum(np.zeros(20_000), 3.0)

    assert release_zeros().std() == pytest.approx(3, rel=0.04)
    assert not np.array_equal(release_zeros(), release_zeros())
    assert mechanisms.release_histogram(np.zeros(1500, int), 0.5 / 10**2).std() == pytest.approx(10, rel=0.12)


def test_frequent_keys_are_sorted_and_exclude_those_of_one_entity():
    counts = {"z\0\ud800": 500, "a": 500} | {f"unique {index}": 1 for index in range(300)}

    assert list(mechanisms.release_frequent_keys(counts, 0.01, 1e-12)) == ["a", "z\0\ud800"]


def test_histograms_count_each_entity_once_and_cannot_exceed_the_budget():
    budget = HistogramBudget(max_rho=1e4, max_delta=1e-6)
    bin_indices = np.array([0] * 100 + [1, 1])
    entity_indices = np.array([7] * 100 + [3, 9])

    assert budget.count_bins(bin_indices, entity_indices, 2, 0.6).counts.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="exceeds the remaining budget"):
        budget.count_bins(bin_indices, entity_indices, 2, 0.6)


def test_adaptive_bins_find_a_narrow_range_and_a_frequent_value():
    values = np.concatenate([np.arange(20_000, 20_500).repeat(10), np.full(2000, 20_321), [10**15]])

    bins = release_bins(HistogramBudget(0.5, 1e-6), values, np.arange(len(values)), share=1)

    assert bins.edges[bins.counts.argmax()] == 20_321
    assert bins.edges[bins.counts.argmax() + 1] == 20_322
    assert (
        bins.counts[(bins.edges[:-1] >= 19_900) & (bins.edges[1:] <= 20_600)].sum() > 0.95 * bins.counts.sum()
    )
