"""The diffusion schedulers over a window of latent rows. In both, t runs from 0 (noise) to 1 (data).

Latents are (batch, rows, channels). The (batch, rows) `is_overlap` marks rows that the previous window has
finished: they are inputs only. `make_training_pair` returns noisy latents, their (batch,) t and the DiT's
target. `sample` denoises the other rows of `initial`, which hold noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tabdit._nn.random import TrainingRng, derive_seeds, generate_random_bits, to_normal
from tabdit._nn.schedulers import ddpm, flow

Denoiser = Callable[[Tensor, float], Tensor]


@dataclass
class FlowScheduler:
    flow_end_time: float

    def make_training_pair(
        self, latents: Tensor, is_overlap: Tensor, rng: TrainingRng
    ) -> tuple[Tensor, Tensor, Tensor]:
        noise = rng.sample_normal(*latents.shape)
        t = self.flow_end_time * rng.sample_uniform(len(latents))
        row_times = torch.where(is_overlap, self.flow_end_time, t[:, None])
        noisy_latents = flow.interpolate_path(latents, noise, row_times[..., None])
        return noisy_latents, t, latents - noise

    def sample(
        self, denoiser: Denoiser, initial: Tensor, is_overlap: Tensor, seeds: Tensor, step_count: int
    ) -> Tensor:
        def predict_velocity(latents: Tensor, t: float) -> Tensor:
            return denoiser(latents, t) * ~is_overlap[..., None]

        return flow.integrate_flow(predict_velocity, initial, self.flow_end_time, step_count)


class DDPMScheduler:
    def __init__(self, step_count: int) -> None:
        self.step_count = step_count
        self.alpha_cumprod = ddpm.compute_alpha_cumprod(step_count)

    def make_training_pair(
        self, latents: Tensor, is_overlap: Tensor, rng: TrainingRng
    ) -> tuple[Tensor, Tensor, Tensor]:
        noise = rng.sample_normal(*latents.shape)
        steps = 1 + (self.step_count * rng.sample_uniform(len(latents))).long()
        steps = steps.clamp(max=self.step_count)
        row_steps = steps[:, None] * ~is_overlap
        alpha_bars = latents.new_tensor(self.alpha_cumprod)[row_steps]
        noisy_latents = ddpm.add_noise(latents, noise, alpha_bars[..., None])
        return noisy_latents, 1 - steps / self.step_count, noise

    def sample(
        self, denoiser: Denoiser, initial: Tensor, is_overlap: Tensor, seeds: Tensor, step_count: int
    ) -> Tensor:
        def restore_overlap(latents: Tensor) -> Tensor:
            return torch.where(is_overlap[..., None], initial, latents)

        def predict_noise(latents: Tensor, step: int) -> Tensor:
            return denoiser(restore_overlap(latents), 1 - step / self.step_count)

        def sample_noise(step: int) -> Tensor:
            random_bits = generate_random_bits(derive_seeds(seeds, step), initial[0].numel())
            return to_normal(random_bits).view_as(initial)

        latents = ddpm.run_reverse_process(
            predict_noise, initial, self.alpha_cumprod, step_count, sample_noise
        )
        return restore_overlap(latents)
