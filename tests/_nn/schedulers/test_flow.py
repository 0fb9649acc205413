import math

import pytest
import torch

from tabdit._nn.dit import DiTBlock
from tabdit._nn.embeddings import compute_sinusoidal_embedding
from tabdit._nn.schedulers.flow import apply_guidance, integrate_flow


def test_solver_has_second_order_convergence():
    # dz/dt = z cos t has the solution z(0) exp(sin t).
    def compute_error(step_count):
        end = integrate_flow(
            lambda z, t: z * math.cos(t), torch.ones(1, dtype=torch.float64), 0.8, step_count
        )
        return abs(end.item() - math.exp(math.sin(0.8)))

    assert compute_error(32) / compute_error(64) == pytest.approx(4, rel=0.1)


def test_exact_velocity_transports_noise_to_the_target_gaussian():
    mean = 3.0
    scale = 0.5

    def compute_velocity(z, t):
        variance = (t * scale) ** 2 + (1 - t) ** 2
        return mean + (t * scale**2 - (1 - t)) / variance * (z - t * mean)

    noise = torch.linspace(-3, 3, 13)
    torch.testing.assert_close(
        integrate_flow(compute_velocity, noise, 1, 64), mean + scale * noise, atol=0.01, rtol=0
    )


def test_guidance_extrapolates_from_the_unconditional_velocity():
    conditional = torch.tensor(3.0)
    unconditional = torch.tensor(1.0)

    assert [apply_guidance(conditional, unconditional, scale).item() for scale in (0, 1, 4)] == [1, 3, 9]


def test_dit_block_is_initialized_to_the_identity():
    rows = torch.linspace(-1, 1, 2 * 5 * 16).view(2, 5, 16)
    rotation = compute_sinusoidal_embedding(torch.arange(5), 8).chunk(2, -1)
    mask = torch.ones(2, 1, 1, 5, dtype=torch.bool)

    torch.testing.assert_close(DiTBlock(16, head_count=2)(rows, torch.ones(2, 16), rotation, mask), rows)
