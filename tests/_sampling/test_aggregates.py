"""The reweighting that shares a total between the rows of a series."""

import numpy as np
import pytest
from scipy import special, stats

from tabdit._program.series_rules import Increments
from tabdit._sampling.series.aggregates import make_remainder_bias


@pytest.mark.parametrize("later_count", [1, 4])
def test_gamma_increments_get_beta_distributed_shares_of_their_total(later_count):
    # Given their sum, one of n independent Gamma(a) variables has a Beta(a, (n - 1) a) share of it.
    shape = 3
    mean = 2000
    total = (later_count + 1) * mean
    cells = np.arange(total + 1)
    increments = Increments(low=0, high=total, dispersion=1 / shape)
    compute_bias = make_remainder_bias(
        increments, np.array([total]), np.array([later_count]), np.array([mean])
    )

    (bias,) = compute_bias(np.array([0]), cells[None], cells[None] + 1)

    posterior = special.softmax(stats.gamma.logpdf(cells + 0.5, shape, scale=mean / shape) + bias)
    expected = stats.beta.cdf(cells / total, shape, later_count * shape)
    np.testing.assert_allclose(posterior.cumsum(), expected, atol=0.002)
