import numpy as np
import pytest
import torch
from scipy import special, stats

from tabdit._nn.random import TrainingRng
from tabdit._nn.schedulers import ddpm
from tabdit._nn.schedulers.processes import DDPMScheduler

ALPHA_CUMPROD = ddpm.compute_alpha_cumprod(200)
# A Gaussian mixture.
WEIGHTS = torch.tensor([0.3, 0.7])
MEANS = torch.tensor([-2.0, 1.5])
SCALES = torch.tensor([0.3, 0.6])


def test_schedule_matches_ho_et_al_and_ends_in_noise_for_any_step_count():
    reference = np.array(ddpm.compute_alpha_cumprod(1000))

    betas = 1 - reference[1:] / reference[:-1]
    np.testing.assert_allclose(betas[[0, -1]], [1e-4, 0.02])
    np.testing.assert_allclose(ALPHA_CUMPROD, reference[::5], atol=0.005)
    assert all(0 < ddpm.compute_alpha_cumprod(step_count)[-1] < 1e-3 for step_count in (5, 20, 200))


@pytest.mark.parametrize(("step", "earlier_step"), [(2, 1), (100, 99), (200, 199), (120, 40)])
def test_posterior_matches_numerical_bayes_rule(step, earlier_step):
    data = 1.3
    noisy = -0.4
    alpha_bar = ALPHA_CUMPROD[step]
    earlier_alpha_bar = ALPHA_CUMPROD[earlier_step]
    alpha = alpha_bar / earlier_alpha_bar
    values = np.linspace(-8, 8, 100_001)
    log_prior = stats.norm.logpdf(values, earlier_alpha_bar**0.5 * data, (1 - earlier_alpha_bar) ** 0.5)
    log_likelihood = stats.norm.logpdf(noisy, alpha**0.5 * values, (1 - alpha) ** 0.5)
    probabilities = special.softmax(log_prior + log_likelihood)
    mean = probabilities @ values
    variance = probabilities @ (values - mean) ** 2

    posterior = ddpm.compute_posterior(data, noisy, alpha_bar, earlier_alpha_bar)

    assert posterior == pytest.approx((mean, variance))


def predict_exact_noise(noisy, t):
    """Return the expected noise in a noisy sample of the mixture."""
    alpha_bar = ALPHA_CUMPROD[round(200 * (1 - t))]
    offsets = noisy[..., None] - alpha_bar**0.5 * MEANS
    variances = alpha_bar * SCALES**2 + 1 - alpha_bar
    responsibilities = (WEIGHTS.log() - variances.log() / 2 - offsets**2 / (2 * variances)).softmax(-1)
    return (1 - alpha_bar) ** 0.5 * (responsibilities * offsets / variances).sum(-1)


def compute_mixture_cdf(values):
    return stats.norm.cdf(values[:, None], MEANS.numpy(), SCALES.numpy()) @ WEIGHTS.numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("step_count", "tolerance"), [(200, 0.02), (50, 0.04)])
def test_sampler_recovers_a_gaussian_mixture(step_count, tolerance):
    noise = torch.randn(100, 100, 1, generator=torch.Generator().manual_seed(0))
    is_overlap = torch.zeros(100, 100, dtype=torch.bool)

    sample = DDPMScheduler(200).sample(predict_exact_noise, noise, is_overlap, torch.arange(100), step_count)

    assert stats.ks_1samp(sample.flatten().numpy(), compute_mixture_cdf).statistic < tolerance


@pytest.mark.slow
def test_training_pair_follows_the_forward_process_and_keeps_overlap_rows_clean():
    latents = torch.full((4000, 2, 1), 1.5)
    is_overlap = torch.tensor([True, False]).expand(4000, 2)
    rng = TrainingRng(0, torch.device("cpu"))

    noisy, t, target = DDPMScheduler(200).make_training_pair(latents, is_overlap, rng)

    steps = (200 * (1 - t)).round().long()
    alpha_bars = torch.tensor(ALPHA_CUMPROD)[steps, None]
    assert steps.unique().tolist() == list(range(1, 201))
    torch.testing.assert_close(noisy[:, 1], alpha_bars.sqrt() * 1.5 + (1 - alpha_bars).sqrt() * target[:, 1])
    assert (noisy[:, 0] == 1.5).all()
