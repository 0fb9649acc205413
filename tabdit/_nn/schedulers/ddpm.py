"""Denoising diffusion as in Ho et al. (2020): noise prediction and a Gaussian reverse process."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from torch import Tensor

# Predicts the noise in noisy data, given the one-based diffusion step.
NoisePredictor = Callable[[Tensor, int], Tensor]

_REFERENCE_STEP_COUNT = 1000


def compute_alpha_cumprod(step_count: int) -> list[float]:
    """Return alpha-bar at steps 0 to `step_count`: the linear 1,000-step schedule, rescaled in length."""
    betas = (np.linspace(1e-4, 0.02, step_count) * _REFERENCE_STEP_COUNT / step_count).clip(max=0.999)
    return [1.0, *np.cumprod(1 - betas).tolist()]


def add_noise(data: Tensor, noise: Tensor, alpha_bar: Tensor) -> Tensor:
    return alpha_bar.sqrt() * data + (1 - alpha_bar).sqrt() * noise


def compute_posterior(
    data: Tensor, noisy: Tensor, alpha_bar: float, earlier_alpha_bar: float
) -> tuple[Tensor, float]:
    """Return the mean and variance at `earlier_alpha_bar`, given `data` and `noisy` at `alpha_bar`."""
    alpha = alpha_bar / earlier_alpha_bar
    data_term = earlier_alpha_bar**0.5 * (1 - alpha) * data
    noisy_term = alpha**0.5 * (1 - earlier_alpha_bar) * noisy
    mean = (data_term + noisy_term) / (1 - alpha_bar)
    variance = (1 - alpha) * (1 - earlier_alpha_bar) / (1 - alpha_bar)
    return mean, variance


def run_reverse_process(
    predict_noise: NoisePredictor,
    noisy: Tensor,
    alpha_cumprod: list[float],
    step_count: int,
    sample_noise: Callable[[int], Tensor],
) -> Tensor:
    """Denoise `noisy` in at most `step_count` evenly spaced steps. `sample_noise` gives a step's noise."""
    last_step = len(alpha_cumprod) - 1
    steps = np.linspace(last_step, 0, min(step_count, last_step) + 1).round().astype(int).tolist()
    for step, earlier_step in pairwise(steps):
        alpha_bar = alpha_cumprod[step]
        data = (noisy - (1 - alpha_bar) ** 0.5 * predict_noise(noisy, step)) / alpha_bar**0.5
        mean, variance = compute_posterior(data, noisy, alpha_bar, alpha_cumprod[earlier_step])
        noisy = mean + variance**0.5 * sample_noise(step)
    return noisy
