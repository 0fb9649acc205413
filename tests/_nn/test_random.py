import numpy as np
import torch
from scipy import stats

from tabdit._nn.random import derive_seeds, generate_random_bits, sample_categorical, to_normal, to_uniform


def test_random_bits_match_splitmix64():
    # The generator's published first outputs for the seed 0.
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]

    assert generate_random_bits(torch.zeros(1, dtype=torch.long), 3)[0].tolist() == [
        bits % 2**63 for bits in expected
    ]


def test_consecutive_seeds_give_independent_normals():
    draws = to_normal(generate_random_bits(derive_seeds(torch.arange(20_000), 7), 2)).numpy()

    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef([draws[1:, 0], draws[:-1, 0], draws[1:, 1]]) - np.eye(3)).max() < 0.03


def test_sample_categorical_matches_probabilities_and_skips_zeros():
    probabilities = torch.tensor([0, 0.2, 0, 0.8, 0])
    bits = torch.cat([torch.tensor([0, 2**63 - 1]), generate_random_bits(torch.tensor([1]), 20_000)[0]])

    indices = sample_categorical(probabilities.expand(len(bits), -1), to_uniform(bits)[:, None])

    frequencies = torch.bincount(indices, minlength=5) / len(bits)
    torch.testing.assert_close(frequencies, probabilities, atol=0, rtol=0.05)
