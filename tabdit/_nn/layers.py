"""Shared layers, most of them for transformers over the tokens of one row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.embeddings import compute_table_offsets, make_embedding_table
from tabdit._nn.random import TrainingRng

DropoutFunction = Callable[[Tensor], Tensor]


class LogitLinear(nn.Linear):
    """A linear layer whose outputs are token logits. The optimizer never trains it with Muon."""


@dataclass
class KeyValueCache:
    """A layer's keys and values for incremental decoding, as (2, rows, heads, tokens, head size)."""

    self_attention: Tensor | None = None
    cross_attention: Tensor | None = None


def skip_dropout(values: Tensor) -> Tensor:
    return values


def make_dropout(module: nn.Module, rng: TrainingRng | None, rate: float) -> DropoutFunction:
    if rng is None or not module.training or not rate:
        return skip_dropout
    return lambda values: rng.apply_dropout(values, rate)


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Apply attention to (batch, heads, tokens, head size) inputs. `mask` is False for excluded keys."""
    if queries.device.type == "cpu" and queries.dtype == torch.bfloat16:
        # For bfloat16 on a CPU, two matrix products train four times faster than the fused kernel.
        logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        if mask is not None:
            logits = logits.masked_fill(~mask, -1e4)
        return logits.softmax(-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values, mask)


class TokenEmbedding(nn.Module):
    """One embedding table per position in the row, which makes a positional embedding unnecessary."""

    offsets: Tensor

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("offsets", compute_table_offsets(sizes), persistent=False)
        self.table = make_embedding_table(sum(sizes), width, 0.3)

    def forward(self, tokens: Tensor, start_position: int = 0) -> Tensor:
        """Return the (rows, tokens, width) embeddings of `tokens`, which begin at `start_position`."""
        offsets = self.offsets[start_position : start_position + tokens.shape[1]]
        return F.embedding(tokens + offsets, self.table)


class Attention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query_projection = nn.Linear(width, width)
        self.key_value_projection = nn.Linear(width, 2 * width)
        self.output_projection = nn.Linear(width, width)

    def compute_keys_and_values(self, source: Tensor) -> Tensor:
        """Project (rows, tokens, width) `source` to (2, rows, heads, tokens, head size)."""
        projected = self.key_value_projection(source)
        return projected.unflatten(-1, (2, self.head_count, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, hidden: Tensor, keys_and_values: Tensor, mask: Tensor | None = None) -> Tensor:
        queries = self.query_projection(hidden).unflatten(-1, (self.head_count, -1)).transpose(1, 2)
        attended = compute_attention(queries, keys_and_values[0], keys_and_values[1], mask)
        return self.output_projection(attended.transpose(1, 2).flatten(2))


class TransformerLayer(nn.Module):
    """A pre-norm layer: self-attention, optional cross-attention, and an MLP."""

    def __init__(self, width: int, head_count: int, *, has_cross_attention: bool = False) -> None:
        super().__init__()
        norm_count = 3 if has_cross_attention else 2
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(norm_count))
        self.self_attention = Attention(width, head_count)
        if has_cross_attention:
            self.cross_attention = Attention(width, head_count)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(
        self,
        hidden: Tensor,
        dropout: DropoutFunction = skip_dropout,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """Transform (rows, tokens, width) `hidden`, with cross-attention to `memory`. Updates `cache`."""
        cache = cache or KeyValueCache()
        normalized = self.norms[0](hidden)
        keys_and_values = self.self_attention.compute_keys_and_values(normalized)
        if cache.self_attention is not None:
            keys_and_values = torch.cat([cache.self_attention, keys_and_values], 3)
        cache.self_attention = keys_and_values
        hidden = hidden + dropout(self.self_attention(normalized, keys_and_values, mask))
        if memory is not None:
            if cache.cross_attention is None:
                cache.cross_attention = self.cross_attention.compute_keys_and_values(memory)
            hidden = hidden + dropout(self.cross_attention(self.norms[1](hidden), cache.cross_attention))
        return hidden + dropout(self.mlp(self.norms[-1](hidden)))


class RowTransformer(nn.Module):
    """Maps a row's token embeddings to one vector of `output_size` per group of consecutive tokens."""

    def __init__(self, group_sizes: Sequence[int], output_size: int, config: Config) -> None:
        super().__init__()
        self.dropout_rate = config.dropout
        self.split_sizes = [group_size * config.width for group_size in group_sizes]
        self.layers = nn.ModuleList(
            TransformerLayer(config.width, config.vae_heads) for _ in range(config.vae_layers)
        )
        self.norm = nn.LayerNorm(config.width)
        self.output_projections = nn.ModuleList(nn.Linear(size, output_size) for size in self.split_sizes)

    def forward(self, hidden: Tensor, rng: TrainingRng | None) -> Tensor:
        """Map (rows, tokens, width) `hidden` to (rows, groups * output_size)."""
        dropout = make_dropout(self, rng, self.dropout_rate)
        for layer in self.layers:
            hidden = layer(hidden, dropout)
        groups = self.norm(hidden).flatten(1).split(self.split_sizes, -1)
        vectors = [
            projection(group) for projection, group in zip(self.output_projections, groups, strict=True)
        ]
        return torch.cat(vectors, -1).float()
