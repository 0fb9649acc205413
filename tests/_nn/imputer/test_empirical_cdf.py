import numpy as np
from scipy.stats import norm

from tabdit._nn.imputer.empirical_cdf import EmpiricalCdf, to_normal_scores
from tabdit._program.vocabulary import Vocabulary


def test_cdf_matches_the_cells_that_the_tokens_represent():
    # One exact value lies inside a bin and one between bins. The bounds truncate the outer bins.
    vocabulary = Vocabulary(
        (12, 50), (7, 3, 5, 20, 30), 5, 129, bin_starts=(0, 10, 100), bin_widths=(10, 10, 100)
    )
    cells = np.concatenate([[12] * 7, [50] * 3, range(5, 10), *[range(10, 20)] * 2, range(100, 130)])
    points = np.array([-(2**61), *range(-3, 210), 2**61])

    np.testing.assert_allclose(
        EmpiricalCdf(vocabulary).compute_probability_below(points), (cells < points[:, None]).mean(axis=1)
    )


def test_cdf_of_exact_values_is_a_step_function():
    cdf = EmpiricalCdf(Vocabulary((-2, 0, 9), (1, 2, 5), -2, 9))
    np.testing.assert_allclose(
        cdf.compute_probability_below(np.array([-2, -1, 0, 1, 9, 10])), np.array([0, 1, 1, 3, 3, 8]) / 8
    )


def test_scores_are_normal_quantiles_and_finite_at_the_ends():
    np.testing.assert_allclose(to_normal_scores(norm.cdf([-2, 0, 1.5])), [-2, 0, 1.5], atol=1e-12)
    low, high = to_normal_scores(np.array([0, 1 + 1e-12]))
    assert 5 < high == -low < np.inf
