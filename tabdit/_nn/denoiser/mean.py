"""The network that estimates the posterior mean of a window, and the scale of its error."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.denoiser.backbone import CONDITION_SIZE, FrameTransformer
from tabdit._nn.denoiser.inputs import SignalWindows, TrainingWindows
from tabdit._nn.denoiser.transforms import FrameTransform, interpolate_missing
from tabdit._nn.denoiser.wiener import WienerFilter
from tabdit._nn.embeddings import (
    SINUSOID_SIZE,
    SumEmbedding,
    compute_sinusoidal_embedding,
    make_zero_init_linear,
)

# In standard deviations of the clean signal.
_MIN_AMPLITUDE = 0.01
# In amplitudes of the window.
_MIN_SCALE = 1e-3
_MAX_LOG_SCALE_RATIO = 5
# Makes the parent as large an input as the statistics of the window.
_PARENT_EMBEDDING_SCALE = 4


@dataclass
class LinearEstimate:
    samples: Tensor  # (batch, channels, samples)
    amplitudes: Tensor  # (batch, channels, 1), the unit of `coefficients`
    # (2, batch, frames, channels, frame size), of the centered estimate and of what the filter removed
    coefficients: Tensor
    statistics: Tensor  # (batch, 3 * channels)


@dataclass
class Posterior:
    mean: Tensor  # (batch, channels, samples)
    amplitudes: Tensor  # (batch, channels, 1), the unit of `error_scales`
    error_scales: Tensor  # (batch, frames, channels, frame size), the standard deviation of each coefficient
    hidden: Tensor  # (batch, frames, width)
    is_frame: Tensor  # (batch, frames); False for padding


def _compute_rms(values: Tensor, dimensions: int | tuple[int, ...]) -> Tensor:
    return values.square().mean(dimensions, keepdim=True).sqrt()


class MeanNetwork(nn.Module):
    """Corrects a Wiener filter with a gain and an offset for each frame and frequency."""

    # The root mean squares on the training data. Both end in (channels, frame size).
    coefficient_scales: Tensor
    linear_error_scales: Tensor

    def __init__(
        self,
        frames: FrameTransform,
        window: int,
        channel_count: int,
        width: int,
        layer_count: int,
        parent_sizes: Sequence[int],
    ) -> None:
        super().__init__()
        self.frames = frames
        self.wiener_filter = WienerFilter(window, channel_count)
        self.register_buffer("coefficient_scales", torch.ones(2, 1, 1, channel_count, frames.frame_size))
        self.register_buffer("linear_error_scales", torch.ones(1, 1, channel_count, frames.frame_size))
        feature_count = 4 * channel_count * frames.frame_size
        self.input_projection = nn.Linear(feature_count, width)
        self.position_projection = make_zero_init_linear(SINUSOID_SIZE, width)
        self.statistics_projection = nn.Linear(3 * channel_count, CONDITION_SIZE)
        self.parent_embedding = SumEmbedding(parent_sizes, CONDITION_SIZE)
        self.condition_projection = nn.Linear(CONDITION_SIZE, width)
        self.transformer = FrameTransformer(width, layer_count)
        self.output_projection = make_zero_init_linear(width, feature_count)

    @torch.no_grad()
    def fit_statistics(self, batches: Sequence[TrainingWindows], independent_count: float) -> None:
        """Fit the Wiener filter, and the scales that standardize the network's inputs and outputs."""
        self.wiener_filter.fit([(batch.inputs.noisy, batch.clean) for batch in batches], independent_count)
        coefficient_scales = []
        error_scales = []
        for batch in batches:
            estimate = self._compute_linear_estimate(batch.inputs, batch.phase)
            errors = ((batch.clean - estimate.samples) / estimate.amplitudes).nan_to_num()
            coefficient_scales.append(_compute_rms(estimate.coefficients, (1, 2)))
            error_scales.append(_compute_rms(self.frames.compute_coefficients(errors, batch.phase), (0, 1)))
        self.coefficient_scales.copy_(torch.stack(coefficient_scales).mean(0) + _MIN_SCALE)
        self.linear_error_scales.copy_(torch.stack(error_scales).mean(0) + _MIN_SCALE)

    def forward(self, windows: SignalWindows, phase: int) -> Posterior:
        estimate = self._compute_linear_estimate(windows, phase)
        standardized = estimate.coefficients / self.coefficient_scales
        noisy_coefficients = estimate.coefficients.sum(0) / self.coefficient_scales.sum(0)
        log_powers = (noisy_coefficients.square() + 1e-4).log() / 3 + 1
        is_missing = self.frames.split_frames(windows.noisy.isnan().float(), phase)
        # Linear up to about 2, and a square root beyond.
        compressed = standardized * (1 + standardized.square() / 4).sqrt().rsqrt()
        features = torch.stack([*compressed, log_powers, is_missing], 2).flatten(2)

        patch_size = self.frames.patch_size
        frame_centers = torch.arange(features.shape[1], device=features.device) * patch_size - phase
        is_frame = frame_centers - patch_size < windows.lengths[:, None]
        parent_embeddings = self.parent_embedding(windows.parents.tokens, windows.parents.normal_scores)
        parent_embeddings = _PARENT_EMBEDDING_SCALE * parent_embeddings
        sinusoids = compute_sinusoidal_embedding(frame_centers / (2 * patch_size))
        # The product gives each kind of parent its own mean waveform, which a sum would not.
        positions = self.position_projection(sinusoids * (1 + parent_embeddings[:, None]))
        condition = F.silu(self.statistics_projection(estimate.statistics) + parent_embeddings)
        hidden = self.input_projection(features) + self.condition_projection(condition)[:, None]
        hidden = hidden.addcmul(positions, windows.is_series_start[:, None, None].float())
        hidden = self.transformer(hidden, condition, is_frame)

        outputs = self.output_projection(hidden).unflatten(-1, (4, *is_missing.shape[2:]))
        estimate_gains, remainder_gains, offsets, log_scales = outputs.unbind(2)
        # A unit of any output changes the result by at most the linear estimate's typical error.
        gain_inputs = standardized * self.coefficient_scales.minimum(self.linear_error_scales)
        corrections = (offsets * self.linear_error_scales).addcmul(estimate_gains, gain_inputs[0])
        corrections = corrections.addcmul(remainder_gains, gain_inputs[1])
        mean = estimate.samples + estimate.amplitudes * self.frames.synthesize_samples(corrections, phase)
        log_scales = _MAX_LOG_SCALE_RATIO * (log_scales / _MAX_LOG_SCALE_RATIO).tanh()
        error_scales = self.linear_error_scales * log_scales.exp() + _MIN_SCALE
        return Posterior(mean, estimate.amplitudes, error_scales, hidden, is_frame)

    def _compute_linear_estimate(self, windows: SignalWindows, phase: int) -> LinearEstimate:
        sample_counts = windows.noisy.shape[-1] - windows.noisy.isnan().sum(-1, keepdim=True)
        is_absent = sample_counts == 0
        noisy = interpolate_missing(windows.noisy)
        samples = self.wiener_filter(noisy, is_absent)
        sample_weights = windows.is_sample / windows.lengths[:, None, None]
        parts = torch.stack([samples, noisy - samples])
        levels = (parts * sample_weights).sum(-1, keepdim=True)
        parts = parts - levels
        deviations = ((parts.square() * sample_weights).sum(-1, keepdim=True) + _MIN_AMPLITUDE**2).sqrt()
        # The other terms bound the targets where the filter finds no signal, or has few samples or none.
        amplitudes = deviations[0] + 0.05 * deviations[1].clamp(max=2) + 2 / (sample_counts + 1)
        amplitudes = amplitudes + is_absent * self.wiener_filter.level_deviations
        coefficients = self.frames.compute_coefficients(
            (parts / amplitudes).flatten(0, 1), phase, "replicate"
        )
        statistics = torch.cat([levels[0], *deviations.log()], 1).flatten(1)
        return LinearEstimate(
            samples, amplitudes, coefficients.unflatten(0, (2, -1)), 3 * (statistics / 3).tanh()
        )
