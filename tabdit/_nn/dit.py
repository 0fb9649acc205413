"""The diffusion transformer over a window of latent rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.embeddings import (
    POSITION_FEATURE_COUNT,
    SINUSOID_SIZE,
    ParentEncoder,
    compute_position_features,
    compute_sinusoidal_embedding,
    make_zero_init_linear,
)
from tabdit._nn.layers import DropoutFunction, compute_attention, skip_dropout
from tabdit._nn.random import TrainingRng
from tabdit._nn.schedulers.flow import compute_path_variance
from tabdit._program.model_spec import ModelSpec

# Rows per token. As with image patches, the cost of attention falls with the square of this.
_PATCH_SIZE = 4
# Stretches t from [0, 1] to a range that the sinusoidal embedding resolves.
_TIME_SCALE = 10


def _apply_rotary_embedding(values: Tensor, rotation: tuple[Tensor, ...]) -> Tensor:
    sin, cos = rotation
    first_half, second_half = values.chunk(2, -1)
    return torch.cat([first_half * cos - second_half * sin, first_half * sin + second_half * cos], -1)


def embed_flow_times(t: Tensor) -> Tensor:
    """Return the (batch, SINUSOID_SIZE) features of the (batch,) flow times `t`."""
    return compute_sinusoidal_embedding(_TIME_SCALE * t)


def apply_adaptive_layer_norm(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(hidden, hidden.shape[-1:]), 1 + scale)


class DiTBlock(nn.Module):
    """Attention and an MLP with adaLN-Zero, which initializes the block to the identity."""

    def __init__(
        self, width: int, head_count: int, mlp_ratio: int = 2, activation: type[nn.Module] = nn.SiLU
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.qkv_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_ratio * width), activation(), nn.Linear(mlp_ratio * width, width)
        )
        self.modulation = make_zero_init_linear(width, 6 * width)

    def forward(
        self,
        hidden: Tensor,
        condition: Tensor,
        rotation: tuple[Tensor, ...],
        mask: Tensor | None,
        dropout: DropoutFunction = skip_dropout,
    ) -> Tensor:
        """Transform (batch, tokens, width) `hidden` under a (batch, width) `condition`.

        `rotation` holds the (tokens, head size / 2) sines and cosines of the rotary embedding, or is empty.
        """
        series_count, token_count, _ = hidden.shape
        scale, shift, gate, mlp_scale, mlp_shift, mlp_gate = self.modulation(condition)[:, None].chunk(6, -1)
        projected = self.qkv_projection(apply_adaptive_layer_norm(hidden, shift, scale))
        projected = projected.view(series_count, token_count, 3, self.head_count, -1)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        if rotation:
            queries = _apply_rotary_embedding(queries, rotation)
            keys = _apply_rotary_embedding(keys, rotation)
        attended = compute_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
        hidden = hidden + gate * dropout(self.output_projection(attended))
        normalized = apply_adaptive_layer_norm(hidden, mlp_shift, mlp_scale)
        return hidden + mlp_gate * dropout(self.mlp(normalized))


def make_padding_mask(start_positions: Tensor, max_lengths: Tensor, row_count: int) -> Tensor:
    """Return the (batch, 1, 1, row_count) attention mask: False for padding, but never for the first row."""
    row_indices = torch.arange(row_count, device=start_positions.device)
    is_in_series = start_positions[:, None] + row_indices < max_lengths[:, None]
    return (is_in_series | (row_indices == 0))[:, None, None]


class DiT(nn.Module):
    def __init__(self, spec: ModelSpec, config: Config, channel_count: int, predicts_velocity: bool) -> None:
        super().__init__()
        width = config.dit_width
        self.predicts_velocity = predicts_velocity
        self.head_size = width // config.dit_heads
        self.parent_encoder = ParentEncoder(spec.parent_vocabularies, width, config.parent_dropout)
        self.null_parent_embedding = nn.Parameter(torch.zeros(width))
        self.time_embedding = nn.Sequential(
            nn.Linear(SINUSOID_SIZE, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.input_projection = nn.Linear(_PATCH_SIZE * (channel_count + 1) + POSITION_FEATURE_COUNT, width)
        self.blocks = nn.ModuleList(DiTBlock(width, config.dit_heads) for _ in range(config.dit_layers))
        self.output_projection = make_zero_init_linear(width, _PATCH_SIZE * channel_count)

    def forward(
        self,
        latents: Tensor,
        t: Tensor,
        parent_embeddings: Tensor,
        start_positions: Tensor,
        max_lengths: Tensor,
        is_overlap: Tensor,
        rng: TrainingRng | None = None,
    ) -> Tensor:
        """Predict the velocity of, or the noise in, (batch, rows, channels) `latents`.

        `t`, `start_positions` and `max_lengths` are (batch,), and `parent_embeddings` is (batch, width).
        The (batch, rows) `is_overlap` marks the rows that the previous window has finished.
        """
        series_count, row_count, channel_count = latents.shape
        patch_offsets = torch.arange(0, row_count, _PATCH_SIZE, device=latents.device)
        mask = make_padding_mask(start_positions, max_lengths, row_count)
        rows = torch.cat([latents, is_overlap[..., None]], -1) * mask[:, 0].mT
        padded_rows = F.pad(rows, (0, 0, 0, -row_count % _PATCH_SIZE))
        patches = padded_rows.view(series_count, len(patch_offsets), -1)

        condition = self.time_embedding(embed_flow_times(t)) + parent_embeddings
        position_features = compute_position_features(start_positions[:, None] + patch_offsets, max_lengths)
        hidden = self.input_projection(torch.cat([patches, position_features], -1))
        hidden = hidden + condition[:, None].to(hidden.dtype)
        rotation = compute_sinusoidal_embedding(patch_offsets, self.head_size).to(hidden.dtype).chunk(2, -1)
        for block in self.blocks:
            hidden = block(hidden, F.silu(condition), rotation, mask[..., ::_PATCH_SIZE])
        output = self.output_projection(hidden).float().view(series_count, -1, channel_count)[:, :row_count]
        if not self.predicts_velocity:
            return output

        # Add the exact velocity for standard normal data, so that the network learns only the residual.
        t = t[:, None, None]
        variance = compute_path_variance(t)
        gaussian_velocity = (2 * t - 1) / variance * latents
        return gaussian_velocity + output / variance.sqrt()
