import numpy as np
import pandas as pd
import pytest
import torch

from tabdit._nn.denoiser.transforms import FrameTransform, interpolate_missing
from tabdit._nn.denoiser.wiener import WienerFilter

GENERATOR = torch.Generator().manual_seed(0)


@pytest.mark.parametrize("phase", range(4))
def test_overlap_add_inverts_the_frame_transform(phase):
    frames = FrameTransform(4)
    values = torch.randn(2, 3, 20, generator=GENERATOR)
    restored = frames.synthesize_samples(frames.compute_coefficients(values, phase), phase)
    torch.testing.assert_close(restored, values)


def test_interpolation_matches_pandas():
    values = torch.randn(20, 6, generator=GENERATOR)
    values[values > -0.5] = torch.nan
    expected = pd.DataFrame(values.numpy()).interpolate(axis=1, limit_direction="both").fillna(0)
    np.testing.assert_allclose(interpolate_missing(values), expected, atol=1e-6)


def test_wiener_filter_averages_two_measurements_of_one_white_signal():
    clean = torch.randn(4000, 1, 8, generator=GENERATOR).expand(-1, 2, -1)
    noisy = clean + torch.randn(clean.shape, generator=GENERATOR)
    wiener_filter = WienerFilter(8, 2)
    wiener_filter.fit([(noisy, clean)], len(clean))
    # With unit variances, the posterior mean is the sum of n measurements over n + 1.
    torch.testing.assert_close(wiener_filter.gains, torch.full((8, 2, 2), 1 / 3), atol=0.04, rtol=0)
    torch.testing.assert_close(wiener_filter.marginal_gains, torch.full((8, 1, 2), 1 / 2), atol=0.04, rtol=0)
