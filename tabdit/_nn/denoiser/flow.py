"""The flow that samples the difference between a clean window and its posterior mean."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.denoiser.backbone import CONDITION_SIZE, FrameTransformer
from tabdit._nn.denoiser.mean import Posterior
from tabdit._nn.denoiser.transforms import FrameTransform
from tabdit._nn.embeddings import SINUSOID_SIZE, compute_sinusoidal_embedding, make_zero_init_linear

_WIDTH = 64
_LAYER_COUNT = 1
# Stretches t from [0, 1] to a range that the sinusoidal embedding resolves.
_TIME_SCALE = 10


def compute_window_errors(posterior: Posterior) -> Tensor:
    """Return the (batch, channels, 1) predicted root mean square error, in `posterior.amplitudes`."""
    frame_weights = posterior.is_frame / posterior.is_frame.sum(1, keepdim=True)
    variances = posterior.error_scales.square().mean(-1) * frame_weights[..., None]
    return variances.sum(1).sqrt()[..., None]


class ResidualFlow(nn.Module):
    """Starts from the exact velocity for independent normal coefficients of the predicted scales.

    Residuals are divided by `compute_window_errors`, so their variance is near 1.
    """

    def __init__(self, frames: FrameTransform, channel_count: int, context_width: int) -> None:
        super().__init__()
        self.frames = frames
        coefficient_count = channel_count * frames.frame_size
        self.context_projection = nn.Linear(context_width, _WIDTH)
        self.input_projection = nn.Linear(coefficient_count, _WIDTH)
        self.time_projection = nn.Linear(SINUSOID_SIZE, CONDITION_SIZE)
        self.transformer = FrameTransformer(_WIDTH, _LAYER_COUNT)
        self.output_projection = make_zero_init_linear(_WIDTH, 2 * coefficient_count)

    def forward(self, state: Tensor, t: Tensor, posterior: Posterior, phase: int) -> tuple[Tensor, Tensor]:
        """Return the coefficients of the velocity at the (batch,) times `t`, and their typical errors.

        `state` is (batch, channels, samples). Both results are like `posterior.error_scales`.
        """
        condition = F.silu(self.time_projection(compute_sinusoidal_embedding(_TIME_SCALE * t)))
        t = t[:, None, None, None]
        scales = posterior.error_scales / compute_window_errors(posterior)[:, None]
        state_scales = ((t * scales) ** 2 + (1 - t) ** 2).sqrt()
        standardized = self.frames.compute_coefficients(state, phase) / state_scales
        context = self.context_projection(F.layer_norm(posterior.hidden, posterior.hidden.shape[-1:]))
        signal_fractions = t * scales / state_scales
        hidden = self.input_projection((standardized * signal_fractions).flatten(2)) + context
        hidden = self.transformer(hidden, condition, posterior.is_frame)
        gains, offsets = self.output_projection(hidden).unflatten(-1, (2, *scales.shape[2:])).unbind(2)

        gaussian_velocity = (t * scales**2 - (1 - t)) / state_scales * standardized
        velocity_scales = scales / state_scales
        corrections = torch.addcmul(offsets, gains, standardized) * signal_fractions
        return gaussian_velocity + velocity_scales * corrections, velocity_scales
