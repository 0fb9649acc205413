import numpy as np
import pytest
import torch
from scipy.stats import logistic

from tabdit._nn.decoder.predictor_mixture import PredictorDistribution

CENTER = 10**15
OFFSETS = np.arange(-8, 21)


def make_distribution(row_count, min_offset, max_offset):
    values = (0.0, CENTER, 1.5, 4.0, min_offset, max_offset)
    return PredictorDistribution(*(torch.full((row_count, 1), value) for value in values))


@pytest.mark.parametrize(("min_offset", "max_offset"), [(-3, 15), (0, 0)])
def test_masses_and_samples_follow_the_truncated_logistic_distribution(min_offset, max_offset):
    expected = logistic.cdf(OFFSETS + 0.5, 1.5, 4) - logistic.cdf(OFFSETS - 0.5, 1.5, 4)
    expected *= (min_offset <= OFFSETS) & (max_offset >= OFFSETS)
    expected /= expected.sum()
    uniform = (torch.arange(10_000)[:, None] + 0.5) / 10_000

    log_masses = make_distribution(len(OFFSETS), min_offset, max_offset).compute_log_masses(
        CENTER + torch.tensor(OFFSETS)[:, None], 1
    )
    samples = make_distribution(len(uniform), min_offset, max_offset).sample_candidates(uniform)

    np.testing.assert_allclose(log_masses.exp()[:, 0], expected, atol=1e-6)
    frequencies = (samples.numpy() - CENTER == OFFSETS).mean(0)
    np.testing.assert_allclose(frequencies, expected, atol=2e-4)
