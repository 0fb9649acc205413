"""Embeddings of positions, fields and parent rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.random import TrainingRng
from tabdit._program.vocabulary import NO_CLUSTER, Vocabulary

SINUSOID_SIZE = 32
POSITION_FEATURE_COUNT = 2 * SINUSOID_SIZE + 2
_LOG_FREQUENCY_RANGE = (0.7, -5)
# sigmoid(1.7 * x) approximates the standard normal CDF.
_LOGISTIC_CDF_SCALE = 1.7
_MAX_PARENT_EXACT_VALUES = 16
_BIN_GROUP_COUNT = 12


def compute_sinusoidal_embedding(values: Tensor, size: int = SINUSOID_SIZE) -> Tensor:
    """Return (..., size) features of `values`: the sines, followed by the cosines."""
    frequencies = torch.linspace(*_LOG_FREQUENCY_RANGE, size // 2, device=values.device).exp()
    angles = values[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


def compute_position_features(positions: Tensor, max_lengths: Tensor) -> Tensor:
    """Encode the distances of (batch, rows) `positions` from 0 and from the (batch,) `max_lengths`."""
    remaining_rows = (max_lengths[:, None] - 1 - positions).clamp(min=0)
    distances = torch.stack([positions, remaining_rows], -1)
    sinusoids = compute_sinusoidal_embedding(distances).flatten(-2)
    return torch.cat([sinusoids, distances.log1p() / 2 - 1], -1)  # (batch, rows, POSITION_FEATURE_COUNT)


def quantize_normal_scores(scores: Tensor, bucket_count: int) -> Tensor:
    """Map normal scores to indices of approximately equiprobable buckets."""
    quantiles = torch.sigmoid(_LOGISTIC_CDF_SCALE * scores)
    return (quantiles * bucket_count).long().clamp(max=bucket_count - 1)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    # On a CPU, the backward pass of gather takes a quarter of the time of F.embedding's.
    return table.gather(0, indices[:, None].expand(-1, table.shape[1]))


def make_embedding_table(row_count: int, width: int, scale: float = 0.1) -> nn.Parameter:
    return nn.Parameter(torch.randn(row_count, width) * scale)


def compute_table_offsets(sizes: Sequence[int]) -> Tensor:
    """Return the first row of each embedding table in their concatenation."""
    row_counts = torch.tensor(sizes, dtype=torch.long)
    return row_counts.cumsum(0) - row_counts


def make_zero_init_linear(input_size: int, output_size: int) -> nn.Linear:
    layer = nn.Linear(input_size, output_size)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class FieldEmbedding(nn.Module):
    """The embedding of a field's first token, plus its normal score times a learned direction."""

    token_groups: Tensor  # (tokens + 1,) each token's row in the table; the last token is the inactive one

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        # Adjacent bins share a vector. One vector per bin would let the network identify training series.
        exact_count = len(vocabulary.exact_values)
        bin_scores = torch.tensor(vocabulary.token_edge_scores[exact_count:]).mean(-1)
        bin_groups = exact_count + quantize_normal_scores(bin_scores, _BIN_GROUP_COUNT)
        inactive_group = exact_count + _BIN_GROUP_COUNT
        if vocabulary.bin_clusters:
            clusters = torch.tensor(vocabulary.bin_clusters)
            bin_groups = torch.where(clusters == NO_CLUSTER, bin_groups, inactive_group + 1 + clusters)
        token_groups = torch.cat([torch.arange(exact_count), bin_groups, torch.tensor([inactive_group])])
        self.register_buffer("token_groups", token_groups, persistent=False)
        # The clusters of a number act as categories.
        scale = 0.03 if vocabulary.is_ordered and not vocabulary.bin_clusters else 0.15
        self.table = make_embedding_table(inactive_group + 1 + vocabulary.cluster_count, width, scale)
        self.score_direction = make_embedding_table(1, width, 0.25) if vocabulary.is_ordered else None
        self.table_scale = 1.0  # see `TiedCategoryHead`

    def forward(self, tokens: Tensor, scores: Tensor) -> Tensor:
        """Return the (rows, width) embedding of (rows,) `tokens` and normal `scores`."""
        embeddings = gather_rows(self.table, self.token_groups[tokens])
        if self.score_direction is None:
            return embeddings if self.table_scale == 1 else self.table_scale * embeddings
        return torch.addcmul(embeddings, scores[:, None], self.score_direction)


class SumEmbedding(nn.Module):
    """The sum of the embeddings of several fields."""

    offsets: Tensor

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("offsets", compute_table_offsets(sizes), persistent=False)
        self.table = make_embedding_table(sum(sizes), width)
        self.score_directions = make_embedding_table(len(sizes), width, 0.2)

    def forward(self, tokens: Tensor, scores: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        """Return the (rows, width) embedding. All arguments are (rows, fields)."""
        if dropout_mask is not None:
            scores = scores * dropout_mask
        score_embeddings = scores @ self.score_directions
        if not len(self.offsets):
            return score_embeddings
        token_embeddings = F.embedding_bag(
            tokens + self.offsets, self.table, mode="sum", per_sample_weights=dropout_mask
        )
        return score_embeddings + token_embeddings


class ParentEncoder(nn.Module):
    """Embeds a parent row. Quantization, noise and column dropout keep it from identifying the entity."""

    vocabulary_sizes: Tensor
    is_bucketed: Tensor

    def __init__(
        self, vocabularies: Sequence[Vocabulary], width: int, dropout_rate: float, bucket_count: int = 8
    ) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.bucket_count = bucket_count
        sizes = [vocabulary.size for vocabulary in vocabularies]
        is_bucketed = [_needs_buckets(vocabulary) for vocabulary in vocabularies]
        self.register_buffer("vocabulary_sizes", torch.tensor(sizes, dtype=torch.long), persistent=False)
        self.register_buffer("is_bucketed", torch.tensor(is_bucketed, dtype=torch.bool), persistent=False)
        # Each column has one more token, for a missing value.
        table_sizes = [
            (bucket_count if has_buckets else size) + 1
            for size, has_buckets in zip(sizes, is_bucketed, strict=True)
        ]
        self.embedding = SumEmbedding(table_sizes, width)
        self.residual_projection = nn.Linear(width, width)

    def forward(self, parents: ParentFeatures, rng: TrainingRng | None = None) -> Tensor:
        scores = parents.normal_scores
        dropout_mask = None
        if rng is not None and self.training:
            scores = scores + rng.sample_normal(*scores.shape) * (scores != 0) / self.bucket_count
            dropout_mask = rng.sample_dropout_mask(scores.shape, self.dropout_rate)
        is_missing = parents.tokens == self.vocabulary_sizes
        buckets = torch.where(
            is_missing, self.bucket_count, quantize_normal_scores(scores, self.bucket_count)
        )
        tokens = torch.where(self.is_bucketed, buckets, parents.tokens)
        embeddings = self.embedding(tokens, scores, dropout_mask)  # (batch, width)
        # The parent affects too few rows to counter weight decay, so the skip connection has no matrix.
        return embeddings + self.residual_projection(F.silu(embeddings))


def _needs_buckets(vocabulary: Vocabulary) -> bool:
    has_many_values = vocabulary.size > _MAX_PARENT_EXACT_VALUES or bool(vocabulary.bin_starts)
    return vocabulary.is_ordered and has_many_values
