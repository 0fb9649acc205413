"""The flow-matching DiT over the channels of dense columns.

The flow's state is a window's half-whitened deviation from its Gaussian mean. Without whitening, the loss
would ignore the fine noise of a signal, and with full whitening it would ignore the shape.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.dit import DiTBlock, embed_flow_times
from tabdit._nn.embeddings import (
    POSITION_FEATURE_COUNT,
    SINUSOID_SIZE,
    FieldEmbedding,
    ParentEncoder,
    compute_position_features,
    compute_sinusoidal_embedding,
    make_embedding_table,
    make_zero_init_linear,
)
from tabdit._nn.random import TrainingRng
from tabdit._nn.schedulers.flow import integrate_flow, interpolate_path
from tabdit._nn.signal.gaussian import GaussianBasis, SignalGaussian
from tabdit._nn.signal.windows import SignalLayout, SignalWindows, find_condition_fields
from tabdit._program.model_spec import ModelSpec

_WIDTH = 64
_LAYER_COUNT = 3
_HEAD_COUNT = 4
_FIELD_EMBEDDING_SIZE = 8
_SOLVER_STEPS = 16
_MAX_INNOVATION = 5


class _FlowCondition(NamedTuple):
    """The inputs of the velocity that do not depend on the flow's time or state."""

    basis: GaussianBasis
    mean: Tensor  # (batch, new values)
    context: Tensor  # (batch, context values)
    innovations: Tensor  # (batch, context values)
    token_embeddings: Tensor  # (batch, tokens, width)
    parent_embeddings: Tensor  # (batch, width)


def _compute_path_variances(basis: GaussianBasis, t: Tensor) -> Tensor:
    """Return the (batch, new values) variances of the state along the eigenvectors, at (batch,) times `t`."""
    # Half-whitened data have the original's standard deviations as their variances.
    return t[:, None] ** 2 * basis.standard_deviations + (1 - t[:, None]) ** 2


class SignalDiT(nn.Module):
    def __init__(self, spec: ModelSpec, config: Config) -> None:
        super().__init__()
        self.layout = layout = SignalLayout(spec)
        self.gaussian = SignalGaussian(layout)
        self.patch_size = layout.patch_rows * layout.channel_count
        self.field_embeddings = nn.ModuleList(
            FieldEmbedding(spec.fields[field].vocabulary, _FIELD_EMBEDDING_SIZE)
            for field in find_condition_fields(spec)
        )
        self.parent_encoder = ParentEncoder(spec.parent_vocabularies, _WIDTH, config.parent_dropout)
        self.time_embedding = nn.Sequential(
            nn.Linear(SINUSOID_SIZE, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH)
        )
        # For the tokens of a window that starts its series, and then for those of one that continues it.
        self.token_table = make_embedding_table(2 * layout.window_tokens, _WIDTH)
        self.position_projection = make_zero_init_linear(POSITION_FEATURE_COUNT, _WIDTH)
        row_feature_count = layout.channel_count + _FIELD_EMBEDDING_SIZE
        self.condition_projection = nn.Linear(layout.patch_rows * row_feature_count, _WIDTH)
        self.input_projection = nn.Linear(2 * self.patch_size, _WIDTH)
        self.blocks = nn.ModuleList(DiTBlock(_WIDTH, _HEAD_COUNT) for _ in range(_LAYER_COUNT))
        self.output_projection = make_zero_init_linear(_WIDTH, self.patch_size)

    def compute_loss(self, windows: SignalWindows, rng: TrainingRng) -> tuple[Tensor, int]:
        """Return the summed squared error of the velocity, and its number of terms."""
        values = self.gaussian.sample_complete_values(windows, rng)
        context_size = windows.context_rows * self.layout.channel_count
        condition = self._make_condition(windows, values[:, :context_size], rng)
        data = condition.basis.rescale_values(values[:, context_size:] - condition.mean, -0.5)
        noise = rng.sample_normal(*data.shape)
        # Stratified flow times reduce the variance of the gradient.
        t = (rng.sample_uniform(1) + torch.arange(len(data), device=data.device) / len(data)) % 1
        gaussian_velocity, residual = self._predict_velocity(
            interpolate_path(data, noise, t[:, None]), t, condition
        )
        return (gaussian_velocity + residual - (data - noise)).square().sum(), data.numel()

    def sample_channels(self, windows: SignalWindows, context: Tensor, noise: Tensor) -> Tensor:
        """Return the (batch, new rows, channels) channels that follow the (batch, rows, channels) `context`.

        `noise` has the shape of the result. `windows.channels` is not read.
        """
        condition = self._make_condition(windows, context.flatten(1))

        basis = condition.basis

        # The solver integrates the state in the eigenbasis, divided by its standard deviation on the Gaussian
        # path. That leaves only the residual velocity, so arbitrarily fine noise keeps its variance.
        # With t = sin(angle), the steps shorten toward the end, where that noise is resolved.
        def predict_derivative(standardized: Tensor, angle: float) -> Tensor:
            t = standardized.new_full((len(standardized),), math.sin(angle))
            path_deviations = _compute_path_variances(basis, t).sqrt()
            _, residual = self._predict_velocity(
                (standardized * path_deviations) @ basis.eigenvectors.T, t, condition
            )
            return math.cos(angle) * (residual @ basis.eigenvectors) / path_deviations

        initial = noise.flatten(1) @ basis.eigenvectors
        standardized = integrate_flow(predict_derivative, initial, math.pi / 2, _SOLVER_STEPS)
        deviations = (standardized * basis.standard_deviations) @ basis.eigenvectors.T
        return (condition.mean + deviations).view_as(noise)

    def _make_condition(
        self, windows: SignalWindows, context: Tensor, rng: TrainingRng | None = None
    ) -> _FlowCondition:
        window_count, row_count, _ = windows.channels.shape
        field_features = context.new_zeros(window_count * row_count, _FIELD_EMBEDDING_SIZE)
        for index, embedding in enumerate(self.field_embeddings):
            tokens = windows.tokens[..., index].flatten()
            field_features = field_features + embedding(tokens, windows.normal_scores[..., index].flatten())
        row_features = torch.cat([~windows.is_continuous.flatten(0, 1), field_features], -1)

        patch_offsets = torch.arange(0, row_count, self.layout.patch_rows, device=context.device)
        token_count = len(patch_offsets)
        positions = windows.start_positions[:, None] + patch_offsets
        token_table = self.token_table.chunk(2)[int(windows.context_rows > 0)]
        token_embeddings = (
            self.condition_projection(row_features.view(window_count, token_count, -1))
            + self.position_projection(compute_position_features(positions, windows.lengths))
            + token_table[:token_count]
        )
        basis = self.gaussian.get_basis(windows.context_rows, row_count)
        innovations = self.gaussian.compute_innovations(context).clamp(-_MAX_INNOVATION, _MAX_INNOVATION)
        parent_embeddings = self.parent_encoder(windows.parents, rng)
        return _FlowCondition(
            basis, basis.compute_mean(context), context, innovations, token_embeddings, parent_embeddings
        )

    def _predict_velocity(self, state: Tensor, t: Tensor, condition: _FlowCondition) -> tuple[Tensor, Tensor]:
        """Return the Gaussian and the residual velocity at (batch, new values) `state` and (batch,) `t`."""
        eigenvectors = condition.basis.eigenvectors
        variances = condition.basis.standard_deviations
        times = t[:, None]
        normalized = state @ eigenvectors / _compute_path_variances(condition.basis, t)
        gaussian_velocity = ((times * variances - (1 - times)) * normalized) @ eigenvectors.T
        posterior_mean = condition.mean + (times * variances**1.5 * normalized) @ eigenvectors.T

        fine_values = torch.cat([condition.innovations, state], 1)
        coarse_values = torch.cat([condition.context, posterior_mean], 1)
        patches = torch.stack([fine_values, coarse_values], -1).view(len(state), -1, 2 * self.patch_size)
        hidden = self.input_projection(patches) + condition.token_embeddings
        modulation = F.silu(self.time_embedding(embed_flow_times(t)) + condition.parent_embeddings)
        token_indices = torch.arange(hidden.shape[1], device=hidden.device)
        rotation = compute_sinusoidal_embedding(token_indices, _WIDTH // _HEAD_COUNT).chunk(2, -1)
        for block in self.blocks:
            hidden = block(hidden, modulation, rotation, None)
        return gaussian_velocity, self.output_projection(hidden).flatten(1)[:, condition.context.shape[1] :]
