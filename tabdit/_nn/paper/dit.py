"""The paper's denoiser: the DiT of Peebles and Xie, over a series' latent rows or one row's columns."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.dit import DiTBlock, apply_adaptive_layer_norm, make_padding_mask
from tabdit._nn.embeddings import make_zero_init_linear
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.layers import RowTransformer, TokenEmbedding, make_dropout
from tabdit._nn.random import TrainingRng
from tabdit._program.model_spec import ModelSpec

_TIME_EMBEDDING_SIZE = 256
_MIN_FREQUENCY = 1e-4


def compute_positional_encoding(values: Tensor, size: int) -> Tensor:
    """Return the (..., size) sinusoidal encoding of Vaswani et al."""
    frequencies = _MIN_FREQUENCY ** (torch.arange(0, size, 2, device=values.device) / size)
    angles = values[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


class ParentTransformer(nn.Module):
    """Encodes the parent row with the architecture of a VAE tower. It is trained with the DiT."""

    def __init__(self, spec: ModelSpec, config: Config) -> None:
        super().__init__()
        table_sizes = [vocabulary.size + 1 for vocabulary in spec.parent_vocabularies]
        self.embedding = TokenEmbedding(table_sizes, config.width)
        self.output_size = config.dit_width
        self.transformer = (
            RowTransformer([len(table_sizes)], self.output_size, config) if table_sizes else None
        )

    def forward(self, parents: ParentFeatures, rng: TrainingRng | None = None) -> Tensor:
        if self.transformer is None:
            return parents.normal_scores.new_zeros(len(parents.normal_scores), self.output_size)
        return self.transformer(self.embedding(parents.tokens), rng)


class OriginalDiT(nn.Module):
    """Splits each latent row into `vectors_per_row` tokens. `forward` has the signature of `DiT.forward`."""

    def __init__(self, spec: ModelSpec, config: Config, channel_count: int, vectors_per_row: int) -> None:
        super().__init__()
        width = config.dit_width
        vector_size = channel_count // vectors_per_row
        self.config = config
        self.vectors_per_row = vectors_per_row
        self.parent_encoder = ParentTransformer(spec, config)
        self.null_parent_embedding = nn.Parameter(torch.zeros(width))
        self.time_embedding = nn.Sequential(
            nn.Linear(_TIME_EMBEDDING_SIZE, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.input_projection = nn.Linear(vector_size, width)
        # Marks the finished rows at the start of a later window. A series within one window has none.
        self.overlap_embedding = nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(
            DiTBlock(width, config.dit_heads, mlp_ratio=4, activation=nn.GELU)
            for _ in range(config.dit_layers)
        )
        self.modulation = make_zero_init_linear(width, 2 * width)
        self.output_projection = make_zero_init_linear(width, vector_size)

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
        diffusion_steps = (1 - t) * self.config.diffusion_steps
        step_features = compute_positional_encoding(diffusion_steps, _TIME_EMBEDDING_SIZE)
        condition = F.silu(self.time_embedding(step_features) + parent_embeddings)

        hidden = self.input_projection(latents.unflatten(-1, (self.vectors_per_row, -1)))
        hidden = hidden + is_overlap[..., None, None] * self.overlap_embedding
        hidden = hidden.flatten(1, 2)  # (batch, tokens, width)
        token_count = hidden.shape[1]
        token_starts = self.vectors_per_row * start_positions
        positions = token_starts[:, None] + torch.arange(token_count, device=hidden.device)
        hidden = hidden + compute_positional_encoding(positions, self.config.dit_width)

        mask = make_padding_mask(token_starts, self.vectors_per_row * max_lengths, token_count)
        dropout = make_dropout(self, rng, self.config.dropout)
        for block in self.blocks:
            hidden = block(hidden, condition, (), mask, dropout)
        shift, scale = self.modulation(condition)[:, None].chunk(2, -1)
        normalized = apply_adaptive_layer_norm(hidden, shift, scale)
        return self.output_projection(normalized).float().view_as(latents)
