"""The row VAE's default encoder."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tabdit._config import Config
from tabdit._nn.embeddings import SumEmbedding
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.random import TrainingRng
from tabdit._program.model_spec import ModelSpec

# The end channel of a latent row has this value in end-of-series rows, and 0 in data rows.
END_OF_SERIES_VALUE = 2.0
_LOG_SCALE_RANGE = (-4, 1)

# Returns sampled (batch, rows, channels) latents and their summed KL divergence from the prior.
RowEncoder = Callable[[WindowBatch, TrainingRng], tuple[Tensor, Tensor]]


class MlpEncoder(nn.Module):
    """Encodes each row independently, from its first tokens and normal scores."""

    def __init__(self, spec: ModelSpec, config: Config, has_end_channel: bool) -> None:
        super().__init__()
        width = config.head_width
        self.has_end_channel = has_end_channel
        # The last field, which ends the series, is not encoded.
        self.embedding = SumEmbedding([field.vocabulary.size + 1 for field in spec.fields[:-1]], width)
        self.layers = nn.Sequential(
            nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 2 * config.latent_size)
        )

    def forward(self, batch: WindowBatch, rng: TrainingRng) -> tuple[Tensor, Tensor]:
        tokens = batch.tokens[:-1]
        scores = batch.normal_scores[:-1]
        if not self.has_end_channel:
            # An end-of-series row is encoded as a row in which all fields are inactive.
            table_sizes = self.embedding.offsets.diff(append=tokens.new_tensor([len(self.embedding.table)]))
            inactive_tokens = table_sizes[:, None, None] - 1
            tokens = tokens.where(batch.is_row, inactive_tokens)
            scores = scores * batch.is_row
        embeddings = self.embedding(tokens.flatten(1).T, scores.flatten(1).T)
        mean, log_scale = self.layers(embeddings).float().chunk(2, -1)
        log_scale = (log_scale - 1).clamp(*_LOG_SCALE_RANGE)
        return sample_posterior(batch, mean, log_scale, rng, self.has_end_channel)


def sample_posterior(
    batch: WindowBatch, mean: Tensor, log_scale: Tensor, rng: TrainingRng, has_end_channel: bool
) -> tuple[Tensor, Tensor]:
    """Return the result of a `RowEncoder`, given the (batch * rows, latent) parameters of a Gaussian."""
    mean = mean.unflatten(0, batch.is_row.shape)
    log_scale = log_scale.unflatten(0, batch.is_row.shape)
    latents = mean + log_scale.exp() * rng.sample_normal(*mean.shape)
    divergence = (mean**2 + (2 * log_scale).exp() - 1) / 2 - log_scale
    if not has_end_channel:
        return latents, divergence.sum()
    is_row = batch.is_row[..., None]
    latents = torch.cat([latents * is_row, END_OF_SERIES_VALUE * ~is_row], -1)
    return latents, (divergence * is_row).sum()
