import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from tabdit._encoding.signals.additivity import is_noise_additive

WHITE, SOURCE, STEPS = np.random.default_rng(0).normal(size=(3, 20_000))
CLEAN = 4 * gaussian_filter1d(SOURCE, 4)
DRIFT = STEPS.cumsum()


@pytest.mark.parametrize("noise", [WHITE, DRIFT, np.where(WHITE > 2, np.nan, WHITE), 100 + WHITE**3])
def test_independent_noise_is_additive(noise):
    assert is_noise_additive(CLEAN, CLEAN + noise)


@pytest.mark.parametrize(
    "noisy",
    [2 * CLEAN + WHITE, np.roll(CLEAN, 3) + 0.2 * DRIFT, CLEAN.clip(-1, 1), CLEAN * (1 + WHITE)],
    ids=["gain", "delay", "clipping", "multiplicative"],
)
def test_distortion_is_not_additive(noisy):
    assert not is_noise_additive(CLEAN, noisy)
